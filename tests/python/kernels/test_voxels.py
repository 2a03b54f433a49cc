"""strop.sparse.voxelize against a loop over the points."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strop
from strop import sparse


def reference(points, size, bounds, max_voxels):
    """For each cell, in the order of first appearance, the rows of its points."""
    size, (lower, upper) = np.array(size, points.dtype), np.array(bounds, points.dtype).reshape(2, -1)
    shape = np.round((upper - lower) / size)
    cells = np.floor((points[:, : len(size)] - lower) / size)
    voxels = {}
    for row in np.flatnonzero(((cells >= 0) & (cells < shape)).all(axis=1)):
        cell = tuple(int(value) for value in cells[row, ::-1])
        if cell in voxels or len(voxels) != max_voxels:
            voxels.setdefault(cell, []).append(row)
    return voxels


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, 2**32),
    st.lists(st.sampled_from([0.1, 0.16, 0.3, 1.0]), min_size=1, max_size=4),
    st.sampled_from([300, 0, 1]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([None, 1, 20]),
    st.sampled_from([None, 1, 3]),
)
def test_voxels_match_a_loop(seed, size, count, dtype, max_voxels, max_points):
    rng, axes = np.random.default_rng(seed), len(size)
    bounds = [-0.4] * axes + [0.6] * axes
    points = rng.uniform(-0.5, 0.7, (count, axes + 2))
    points[::2, :axes] = -0.4 + size * rng.integers(0, 5, points[::2, :axes].shape)  # on boundaries
    points[5::20, 0] = rng.choice([np.nan, np.inf, -np.inf, 1e30], len(points[5::20]))
    points = points.astype(dtype)
    expected = reference(points, size, bounds, max_voxels)
    voxels = sparse.voxelize(points, size, bounds, max_voxels=max_voxels, max_points=max_points)

    assert voxels.batch_coords(2).tolist() == [[2, *cell] for cell in expected]
    owners, kept = np.full(count, -1), [points[rows[:max_points]].astype(np.float32) for rows in expected.values()]
    for voxel, rows in enumerate(expected.values()):
        owners[rows] = voxel
    np.testing.assert_array_equal(voxels.voxel_of_point, owners)
    assert voxels.counts.tolist() == [len(rows) for rows in kept]
    inside = sum(map(len, reference(points, size, bounds, None).values()))
    lost = (count - inside, inside - (owners >= 0).sum(), (owners >= 0).sum() - sum(map(len, kept)))
    assert (voxels.points_outside, voxels.points_past_max_voxels, voxels.points_past_max_points) == lost

    zeros, filled, means = voxels.gather(points), voxels.gather(points, "mean"), voxels.mean(points)
    assert zeros.shape == (len(kept), max_points or max(map(len, kept), default=0), axes + 2)
    for voxel, rows in enumerate(kept):
        np.testing.assert_allclose(means[voxel], rows.mean(axis=0, dtype=np.float64), rtol=1e-7)
        assert zeros[voxel, : len(rows)].tobytes() == filled[voxel, : len(rows)].tobytes() == rows.tobytes()
        assert not zeros[voxel, len(rows) :].any() and (filled[voxel, len(rows) :] == means[voxel]).all()


def test_results_depend_on_neither_threads_nor_the_size_of_the_grid(request):
    request.addfinalizer(lambda: strop.set_threads(None))
    points = np.random.default_rng(0).uniform(0, 40, (60_000, 4)).astype(np.float32)

    def run(threads, upper):
        strop.set_threads(threads)
        voxels = sparse.voxelize(points, [1, 1, 1], [0, 0, 0, upper, upper, upper], max_voxels=35_000, max_points=2)
        assert voxels.spatial_shape == (upper,) * 3 and len(voxels) == 35_000
        return [array.tobytes() for array in (voxels.coords, voxels.voxel_of_point, voxels.gather(points, "mean"))]

    assert run(1, 40) == run(3, 40) == run(2, 2_000_000_000)


def test_float64_points_keep_their_precision_far_from_the_origin():
    northings = 5_400_000.3 + np.array([[0.05], [0.15], [0.95]])
    voxels = sparse.voxelize(northings, [0.1], [5_400_000.3, 5_400_001.3])
    assert (voxels.spatial_shape, voxels.coords.tolist()) == ((10,), [[0], [1], [9]])


def test_arrays_outlive_their_voxels_and_any_layout_serves():
    points = np.asfortranarray([[0.5, 2.5, 9], [1.5, 0.5, 9]], np.float16)[:, :2]
    coords = sparse.voxelize(points, np.ones(2), (0, 0, 4, 4)).coords
    sparse.voxelize(points[::-1], np.ones(2), (0, 0, 4, 4))
    assert coords.tolist() == [[2, 0], [0, 1]]


POINTS, SIZE, RANGE = np.zeros((2, 3), np.float32), [1, 1, 1], [0, 0, 0, 4, 4, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sparse.voxelize(POINTS[:, :2], SIZE, RANGE), r"\[2, 2\].*3 coordinates"),
        (lambda: sparse.voxelize(POINTS[0], SIZE, RANGE), r"points has shape \[3\]"),
        (lambda: sparse.voxelize(POINTS.astype(int), SIZE, RANGE), "int64"),
        (lambda: sparse.voxelize(POINTS, 0.1, RANGE), "sequence of numbers"),
        (lambda: sparse.voxelize(POINTS, [1] * 5, RANGE), "1 to 4 axes"),
        (lambda: sparse.voxelize(POINTS, [1, 0, 1], RANGE), "entry 1 of the voxel size is 0"),
        (lambda: sparse.voxelize(POINTS, SIZE, RANGE[:4]), "4 entries.*needs 6"),
        (lambda: sparse.voxelize(POINTS, SIZE, [0, 4, 0, 4, 0, 4]), "axis 1.*lower bounds of all axes"),
        (lambda: sparse.voxelize(POINTS, SIZE, [0, 0, np.nan, 4, 4, 4]), "axis 2"),
        (lambda: sparse.voxelize(POINTS, [1, 1, 1e-9], RANGE), "int32"),
        (lambda: sparse.voxelize(POINTS, SIZE, RANGE, max_voxels=-1), "max_voxels must be at least 1"),
        (lambda: sparse.voxelize(POINTS, SIZE, RANGE, max_points=0), "max_points must be at least 1"),
        (lambda: sparse.voxelize(POINTS, SIZE, RANGE).mean(POINTS[:1]), "each of the 2 points"),
        (lambda: sparse.voxelize(POINTS, SIZE, RANGE).gather(POINTS, "max"), "zero or mean"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(strop.Error, match=message):
        call()
