"""strop.spconv's voxel generators against spconv's."""

import pickle

import cumm.tensorview as real_tv
import numpy as np
import pytest
import spconv.pytorch.utils as real_torch
import spconv.utils as real
import torch

import strop
from strop.spconv import generators, tensorview, utils

pytestmark = pytest.mark.filterwarnings("ignore:a cloud has more than max_num_voxels")


def case(axes, dtype=np.float32, count=20_000):
    """Half of the points lie on a boundary, or one step beside it."""
    rng = np.random.default_rng(axes)
    size, lower, upper = np.array([[0.05, 0.16, 0.1, 0.3], [0, -3.968, -3, -1], [7.04, 3.968, 1, 1]])[:, :axes]
    points = rng.normal(0, 2, (count, axes + 1))
    points[::2, :axes] = lower + size * np.round((points[::2, :axes] - lower) / size)
    points = points.astype(dtype)
    points[::6] = np.nextafter(points[::6], -np.inf)
    points[1::50, :axes], points[3::50, :axes] = lower, upper
    points[5::50, axes - 1] = rng.choice([np.nan, np.inf, -np.inf, 3e38], len(points[5::50]))
    return points, (size.tolist(), [*lower, *upper], axes + 1)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


@pytest.mark.parametrize("axes", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("limits", [(30_000, 4), (100, 1)])
def test_voxels_and_their_order_equal_spconvs(axes, dtype, limits):
    points, grid = case(axes, dtype)
    ours, theirs = (getattr(library, f"Point2VoxelCPU{axes}d")(*grid, *limits) for library in (generators, real))
    assert (ours.grid_size, ours.calc_meta_data(*grid[:2])) == (theirs.grid_size, theirs.calc_meta_data(*grid[:2]))
    on_torch, theirs_on_torch = (library.PointToVoxel(*grid, *limits) for library in (utils, real_torch))
    for name in ("vsize", "grid_size", "grid_stride", "coors_range", "ndim"):
        assert getattr(on_torch, name) == getattr(theirs_on_torch, name)
    for cloud in (points, points[:0], points[5:6]):
        expected = theirs.point_to_voxel(real_tv.from_numpy(cloud))
        assert_same(ours.point_to_voxel(tensorview.from_numpy(cloud)), expected)
        assert_same(pickle.loads(pickle.dumps(ours)).point_to_voxel(real_tv.from_numpy(cloud)), expected)
    cloud = torch.from_numpy(points)
    assert_same(on_torch.generate_voxel_with_id(cloud), theirs_on_torch.generate_voxel_with_id(cloud))
    assert_same(on_torch(cloud), theirs_on_torch(cloud))


def test_a_range_that_ends_in_the_middle_of_a_cell_gives_spconvs_grid():
    for size in (0.4, 0.08, 0.016, 2):
        grid = ([size, size], [0, -0.3, 1, 0.7])
        assert generators.Point2VoxelCPU2d.calc_meta_data(*grid) == real.Point2VoxelCPU2d.calc_meta_data(*grid)


def test_the_static_method_fills_the_callers_tensors_as_spconvs_does():
    points, (size, bounds, channels) = case(2)

    def run(library, tv):
        meta = library.Point2VoxelCPU2d.calc_meta_data(size, bounds)
        buffers = [tv.full([9000, 3, channels], 7), tv.zeros([9000, 2], tv.int32), tv.zeros([9000], np.int32)]
        table, ids = tv.full(meta[1], -1, tv.int32), tv.empty([len(points)], tv.int64)
        made = library.Point2VoxelCPU2d.point_to_voxel_static(tv.from_numpy(points), *buffers, table, ids, *meta)
        return *made, *buffers, ids

    assert_same(run(generators, tensorview), run(real, real_tv))


def test_unused_slots_get_their_own_voxels_mean():
    """spconv adds the mean of the voxel before to each sum, and so gives 4.5 for the second."""
    points, arguments = np.array([[0.5], [1.5], [4], [4]], np.float32), ([2], [0, 10], 1, 5, 3)
    expected = [[0.5, 1.5, 1], [4, 4, 4]]
    slots = generators.Point2VoxelCPU1d(*arguments).point_to_voxel_empty_mean(points)[0]
    assert slots.numpy()[..., 0].tolist() == expected
    assert utils.PointToVoxel(*arguments)(torch.from_numpy(points), empty_mean=True)[0][..., 0].tolist() == expected
    buffers = [np.zeros(shape) for shape in ((5, 3, 1), (5, 1), 5, 0, 4)]
    meta = generators.Point2VoxelCPU1d.calc_meta_data(*arguments[:2])
    generators.Point2VoxelCPU1d.point_to_voxel_empty_mean_static(points, *buffers, *meta)
    assert buffers[0][:2, :, 0].tolist() == expected
    theirs = real.Point2VoxelCPU1d(*arguments).point_to_voxel_empty_mean(real_tv.from_numpy(points))[0]
    assert theirs.numpy()[..., 0].tolist() == [expected[0], [4, 4, 4.5]]


def test_a_result_survives_the_next_cloud_and_a_full_generator_warns():
    generator = generators.Point2VoxelCPU3d([1e-3] * 3, [0] * 3 + [1e6] * 3, 3, 1, 2)  # 10^27 cells
    first = generator.point_to_voxel(tensorview.from_numpy(np.ones((2, 3), np.float32)))[0].numpy_view()
    with pytest.warns(RuntimeWarning, match="max_num_voxels=1"):
        second = generator.point_to_voxel(np.eye(3, dtype=np.float32), clear_voxels=False)[0].numpy_view()
    assert (first.tolist(), second.tolist()) == ([[[1] * 3] * 2], [[[1, 0, 0], [0] * 3]])


def test_features_go_back_to_the_points_as_in_spconv():
    ids = torch.tensor([2, -1, 0, 2])
    for features, invalid in ((torch.randn(3, 2, 2), 0), (torch.arange(3), -1)):
        found = utils.gather_features_by_pc_voxel_id(features, ids, invalid)
        assert torch.equal(found, real_torch.gather_features_by_pc_voxel_id(features, ids, invalid))
    assert utils.gather_features_by_pc_voxel_id(torch.zeros(0, 1), ids[1:2], 9).tolist() == [[9]]


def test_results_go_to_the_generators_device():
    points, grid = case(3, count=100)
    made = utils.PointToVoxel(*grid, 100, 2, torch.device("meta"))(torch.from_numpy(points).requires_grad_())
    assert [tensor.device.type for tensor in made] == ["meta"] * 3


def test_misuse_is_a_clear_error():
    points, grid = case(3, count=10)
    calls = {
        r"\[10, 3\].*\[points, 4\]": lambda: generators.Point2VoxelCPU3d(*grid, 5, 5).point_to_voxel(points[:, :3]),
        "Point2VoxelCPU2d needs 2": lambda: generators.Point2VoxelCPU2d(*grid, 5, 5),
        "max_num_voxels": lambda: utils.PointToVoxel(*grid, -1, 5),
        "torch tensor": lambda: utils.PointToVoxel(*grid, 5, 5)(points),
        "cannot put the voxels on cuda:99": lambda: utils.PointToVoxel(*grid, 5, 5, torch.device("cuda:99")),
        "work on the CPU": lambda: tensorview.from_numpy(points).cuda(),
        "have 2 rows": lambda: utils.gather_features_by_pc_voxel_id(torch.zeros(2), torch.tensor([2])),
    }
    for message, call in calls.items():
        with pytest.raises(strop.Error, match=message):
            call()
