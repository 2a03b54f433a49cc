"""The comparison on which every claim of parity rests."""

import numpy as np

TOLERANCE = 1e-4


def assert_close(found, expected, tolerance: float = TOLERANCE) -> None:
    """Every element must be within `tolerance` of the reference, relative to the largest magnitude in its row."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape, f"shape {found.shape}, expected {expected.shape}"
    assert expected.size > 0, "nothing to compare"
    assert np.isfinite(expected).all(), "the reference is not finite"
    assert np.isfinite(found).all(), "the result is not finite"
    allowed = tolerance * np.abs(expected).max(axis=-1, keepdims=True)
    excess = np.abs(found - expected) - allowed
    worst = tuple(int(index) for index in np.unravel_index(excess.argmax(), excess.shape))
    assert excess[worst] <= 0, (
        f"at {worst}: {found[worst]}, expected {expected[worst]} within {allowed[worst[:-1]].item():.3g}; "
        f"{(excess > 0).sum()} of {excess.size} elements differ"
    )
