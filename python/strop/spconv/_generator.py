"""What spconv's two kinds of voxel generator share."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import _arguments, _core, _features, _voxels
from .._core import Error
from . import _missing

# The voxel size, the grid's size, its strides and the point range, each with z first.
MetaData = tuple[list[float], list[int], list[int], list[float]]
# Each voxel's points, its coordinates and its count.
Arrays = tuple[NDArray[np.float32], NDArray[np.int32], NDArray[np.int32]]


def reversed_range(bounds: Sequence[float]) -> list[float]:
    axes = len(bounds) // 2
    return [*bounds[:axes][::-1], *bounds[axes:][::-1]]


def _as_float32(name: str, values: Sequence[float]) -> list[float]:
    """spconv rounds them so, even for float64 points."""
    return [float(np.float32(value)) for value in _voxels.numbers(name, values)]


def meta_data(vsize_xyz: Sequence[float], coors_range_xyz: Sequence[float]) -> MetaData:
    sizes, bounds = _as_float32("vsize_xyz", vsize_xyz), _as_float32("coors_range_xyz", coors_range_xyz)
    shape = _core.VoxelGrid(sizes, bounds).spatial_shape
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return sizes[::-1], shape, strides, reversed_range(bounds)


class Generator:
    """It holds no buffer, so every result stays valid, and any thread or process may use it."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        self.vsize, self.grid_size, self.grid_stride, self.coors_range = meta_data(vsize_xyz, coors_range_xyz)
        self.ndim = len(self.vsize)
        positive = range(1, 2**31)
        self.num_point_features = _arguments.integer("num_point_features", num_point_features, positive)
        self.max_num_voxels = _arguments.integer("max_num_voxels", max_num_voxels, positive)
        self.max_num_points_per_voxel = _arguments.integer(
            "max_num_points_per_voxel", max_num_points_per_voxel, positive
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("voxels", "indices", "num_per_voxel", "densehashdata", "hashdata", "point_indice_data"):
            raise AttributeError(_missing.message(f"{type(self).__name__}.{name}", _missing.BUFFERS))
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _generate(self, points: Any, empty_mean: bool) -> tuple[Arrays, NDArray[np.int32]]:
        """The arrays, and each point's voxel."""
        shape = _features.view("points", points).shape
        if shape[1:] != (self.num_point_features,):
            raise Error(
                f"points has shape {list(shape)}, but num_point_features needs [points, {self.num_point_features}]"
            )
        voxels = _voxels.voxelize(
            points,
            self.vsize[::-1],
            reversed_range(self.coors_range),
            max_voxels=self.max_num_voxels,
            max_points=self.max_num_points_per_voxel,
        )
        if voxels.points_past_max_voxels:
            # The text has no count that varies, so that Python shows it once and not for every cloud.
            message = f"a cloud has more than max_num_voxels={self.max_num_voxels} voxels, and the rest are left out"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        gathered = voxels.gather(points, "mean" if empty_mean else "zero")
        return (gathered, voxels.coords.copy(), voxels.counts.copy()), voxels.voxel_of_point
