import numpy as np
import pytest
from comparison import assert_close

REFERENCE = np.array([[1.0, -10.0, 0.0], [1000.0, 2.0, -3.0]])


def changed(index: tuple[int, int], value: float) -> np.ndarray:
    values = REFERENCE.copy()
    values[index] = value
    return values


def test_accepts_an_error_within_the_tolerance_of_the_largest_magnitude():
    assert_close(changed((0, 2), 0.9e-3), REFERENCE)
    assert_close(changed((1, 1), 2.09), REFERENCE)


@pytest.mark.parametrize("index", list(np.ndindex(2, 3)))
@pytest.mark.parametrize("error", [np.nan, np.inf, -np.inf, 0.11, -0.11])
def test_refuses_one_wrong_element(index, error):
    with pytest.raises(AssertionError):
        assert_close(changed(index, REFERENCE[index] + error), REFERENCE)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        pytest.param(changed((0, 1), 10.0), REFERENCE, id="wrong sign"),
        pytest.param(changed((0, 2), 1.1e-3), REFERENCE, id="small beside another row"),
        pytest.param(changed((0, 0), np.nan), changed((0, 0), np.nan), id="NaN in both"),
        pytest.param(REFERENCE, changed((0, 0), np.inf), id="infinite reference"),
        pytest.param(np.ones(3), np.ones((2, 3)), id="would broadcast"),
        pytest.param(np.ones((0, 3)), np.ones((0, 3)), id="empty"),
    ],
)
def test_refuses(found, expected):
    with pytest.raises(AssertionError):
        assert_close(found, expected)
