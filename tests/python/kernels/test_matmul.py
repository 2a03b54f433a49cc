import signal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strop


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def assert_is_product(result, a, b):
    assert result.dtype == np.float32
    assert result.shape == (a.shape[0], b.shape[1])
    np.testing.assert_allclose(result, a.astype(np.float64) @ b.astype(np.float64), rtol=1e-4, atol=1e-4)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 200), st.integers(0, 200), st.integers(0, 200))
def test_any_shape_matches_float64(m, n, k):
    a, b = uniform(m, k), uniform(k, n, seed=1)
    assert_is_product(strop.matmul(a, b), a, b)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(513, 257, 129), (1, 3000, 700), (3000, 1, 700), (9, 1100, 1100), (2500, 5, 300), (20, 20, 9000)]
)
def test_bits_depend_on_neither_threads_nor_other_rows(m, n, k):
    a, b = uniform(m, k), uniform(k, n, seed=1)
    whole = strop.matmul(a, b)
    assert_is_product(whole, a, b)
    np.testing.assert_array_equal(strop.matmul(a[-1:], b), whole[-1:])
    try:
        for threads in (1, 3):
            strop.set_threads(threads)
            np.testing.assert_array_equal(strop.matmul(a, b), whole)
    finally:
        strop.set_threads(None)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), np.float32, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:20, :20],
        lambda x: x[::2, ::2],
        lambda x: x[:20, :20].T,
        lambda x: x[19::-1, :20],
        lambda x: np.broadcast_to(x[0, :20], (20, 20)),
        lambda x: unaligned(x[:20, :20]),
    ],
)
def test_inputs_may_have_any_layout(view):
    a, b = view(uniform(40, 40)), view(uniform(40, 40, seed=1))
    assert_is_product(strop.matmul(a, b), a, b)


def test_takes_dlpack_and_buffers():
    a, b, out = uniform(5, 7), uniform(7, 3), np.zeros((5, 3), np.float32)
    strop.matmul(OnlyDlpack(a), memoryview(b), out=OnlyDlpack(out))
    assert_is_product(out, a, b)


def test_out_may_be_strided_transposed_or_an_input():
    a, b = uniform(20, 20), uniform(20, 20, seed=1)
    frame = np.full((20, 30), np.nan, np.float32)
    for out in (frame[:, 5:25], np.empty((20, 20), np.float32).T):
        assert strop.matmul(a, b, out=out) is out
        assert_is_product(out, a, b)
    assert np.isnan(frame).sum() == 200
    shared = a.copy()
    assert_is_product(strop.matmul(shared, b, out=shared), a, b)


def test_nan_reaches_only_its_own_row():
    a, b = uniform(9, 40), uniform(40, 21)
    a[4, 39] = np.nan
    assert np.isnan(strop.matmul(a, b)).sum(axis=1).tolist() == [0, 0, 0, 0, 21, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("a", "b", "out", "message"),
    [
        (uniform(2, 3), uniform(4, 5), None, r"\(2, 3\).*\(4, 5\)"),
        (uniform(3), uniform(3, 2), None, r"a must be a matrix, found shape \(3,\)"),
        (uniform(2, 3), np.zeros((3, 2)), None, "b must be float32, found float64"),
        (None, uniform(3, 2), None, "a must be a matrix"),
        (uniform(2, 3), uniform(3, 2), uniform(3, 2), r"\(2, 2\).*\(3, 2\)"),
        (uniform(2, 3), uniform(3, 2), np.zeros((2, 2)), "out must be float32"),
        (uniform(2, 3), uniform(3, 2), np.frombuffer(bytes(16), np.float32).reshape(2, 2), "writable"),
        (uniform(2, 3), uniform(3, 2), list(uniform(2, 2)), "writable"),
    ],
)
def test_bad_arguments_are_named(a, b, out, message):
    with pytest.raises(strop.Error, match=message):
        strop.matmul(a, b, out)


# Against a matrix of this side, a slice of the product has 2,048 rows.
SLICED = 4096


def test_a_product_of_several_slices_is_whole():
    a, b = uniform(2050, SLICED), uniform(SLICED, SLICED, seed=1)
    assert np.array_equal(strop.matmul(a, b)[2046:], strop.matmul(a[2046:], b))


def test_a_signal_stops_a_large_product():
    a, out = np.zeros((2, 20 * 2048, SLICED), np.float32)
    out[[0, -1]] = 1
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            strop.matmul(a, a[:SLICED], out=out)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert out[-1].all()
