"""The voxel generators of `spconv.utils`, which take and give the tensors of `cumm.tensorview`."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from .._core import Error
from . import _generator
from .tensorview import Tensor, get_numpy_view

__all__ = [
    "CPU_ONLY_BUILD",
    "Point2VoxelCPU1d",
    "Point2VoxelCPU2d",
    "Point2VoxelCPU3d",
    "Point2VoxelCPU4d",
    "nullcontext",
]

CPU_ONLY_BUILD = True


class _Point2Voxel(_generator.Generator):
    """`clear_voxels` changes nothing: a result never holds points of an earlier cloud."""

    _axes: int

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        self.calc_meta_data(vsize_xyz, coors_range_xyz)
        super().__init__(vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel)

    @classmethod
    def calc_meta_data(cls, vsize_xyz: Sequence[float], coors_range_xyz: Sequence[float]) -> _generator.MetaData:
        data = _generator.meta_data(vsize_xyz, coors_range_xyz)
        if len(vsize_xyz) != cls._axes:
            raise Error(f"vsize_xyz has {len(vsize_xyz)} entries, but {cls.__name__} needs {cls._axes}")
        return data

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        """Each voxel's points, its (z, y, x), and its count of points."""
        return tuple(map(Tensor, self._generate(get_numpy_view(points), empty_mean=False)[0]))

    def point_to_voxel_empty_mean(self, points: Any, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        """The same, with a voxel's mean in its unused slots."""
        return tuple(map(Tensor, self._generate(get_numpy_view(points), empty_mean=True)[0]))

    @classmethod
    def point_to_voxel_static(cls, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        """Writes into the caller's tensors, whose shapes give the limits."""
        return cls._generate_into(False, *args, **kwargs)

    @classmethod
    def point_to_voxel_empty_mean_static(cls, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        return cls._generate_into(True, *args, **kwargs)

    @classmethod
    def _generate_into(
        cls,
        empty_mean: bool,
        points: Any,
        voxels: Any,
        indices: Any,
        num_per_voxel: Any,
        densehashdata: Any,
        points_voxel_id: Any,
        vsize: Sequence[float],
        grid_size: Sequence[int],
        grid_stride: Sequence[int],
        coors_range: Sequence[float],
        clear_voxels: bool = True,
    ) -> tuple[Tensor, ...]:
        rows, ids = get_numpy_view(points), get_numpy_view(points_voxel_id)
        slots, coords, counts = buffers = [get_numpy_view(tensor) for tensor in (voxels, indices, num_per_voxel)]
        shapes = [list(array.shape) for array in (*buffers, ids)]
        if slots.ndim != 3 or shapes[1:] != [[len(slots), cls._axes], [len(slots)], [len(rows)]]:
            raise Error(
                "voxels, indices, num_per_voxel and points_voxel_id need the shapes [voxels, slots, channels], "
                f"[voxels, {cls._axes}], [voxels] and [points], found {shapes}"
            )
        most_voxels, most_points, channels = slots.shape
        generator = cls(vsize[::-1], _generator.reversed_range(coors_range), channels, most_voxels, most_points)
        if generator.grid_size != list(grid_size):
            raise Error(f"grid_size is {list(grid_size)}, but vsize and coors_range give {generator.grid_size}")
        arrays, ids[:] = generator._generate(rows, empty_mean)
        made = len(arrays[0])
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer[:made], buffer[made:] = array, 0
        return tuple(Tensor(buffer[:made]) for buffer in buffers)


class Point2VoxelCPU1d(_Point2Voxel):
    _axes = 1


class Point2VoxelCPU2d(_Point2Voxel):
    _axes = 2


class Point2VoxelCPU3d(_Point2Voxel):
    _axes = 3


class Point2VoxelCPU4d(_Point2Voxel):
    _axes = 4
