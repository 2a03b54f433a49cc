"""From a point cloud to voxels. strop.sparse exports these names."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core, _features
from ._core import Error


class Voxels:
    """Which points lie in which voxel, from `voxelize`. Voxels are numbered in the order of their first points."""

    def __init__(self, voxels: _core.Voxels, spatial_shape: Sequence[int]) -> None:
        self._voxels = voxels
        self.spatial_shape = tuple(spatial_shape)
        """The cells on each axis, as (z, y, x)."""
        self.coords = voxels.coords.reshape(-1, len(spatial_shape))
        """A row of (z, y, x) for each voxel."""
        self.counts = voxels.counts
        """How many points each voxel kept."""
        self.voxel_of_point = voxels.voxel_of_point
        """For each point its voxel, even if that was full, or -1 if it has none."""
        self.points_outside = voxels.points_outside
        self.points_past_max_voxels = voxels.points_past_max_voxels
        self.points_past_max_points = voxels.points_past_max_points

    def __len__(self) -> int:
        return len(self.counts)

    def batch_coords(self, batch_index: int = 0) -> NDArray[np.int32]:
        """`coords` with a batch index in front, as the maps take them."""
        return np.insert(self.coords, 0, _arguments.integer("batch_index", batch_index), axis=1)

    def gather(self, values: _features.Array, fill: str = "zero") -> NDArray[np.float32]:
        """Each voxel's rows of `values`, which may be the points themselves, as [voxels, slots, channels].

        There are `max_points` slots, or without that limit as many as the fullest voxel needs. Unused slots hold
        "zero" or the voxel's "mean".
        """
        if _arguments.text("fill", fill) not in ("zero", "mean"):
            raise Error(f"fill must be zero or mean, found {fill!r}")
        rows = _float32(values)
        out = np.empty((len(self), self._voxels.slots, rows.shape[1]), np.float32)
        self._voxels.gather(rows, fill == "mean", out)
        return out

    def mean(self, values: _features.Array) -> NDArray[np.float32]:
        """The mean of each voxel's kept rows of `values`, as [voxels, channels]."""
        rows = _float32(values)
        out = np.empty((len(self), rows.shape[1]), np.float32)
        self._voxels.mean(rows, out)
        return out


def voxelize(
    points: _features.Array,
    voxel_size: Sequence[float],
    point_range: Sequence[float],
    *,
    max_voxels: int | None = None,
    max_points: int | None = None,
) -> Voxels:
    """Sorts `points` [rows, channels], whose first channels are (x, y, z), into the cells of a grid.

    `voxel_size` is (x, y, z) too, and `point_range` holds the lower bounds and then the upper ones. `max_voxels` keeps
    the voxels that the points reach first, and `max_points` each voxel's first points.
    """
    grid = _core.VoxelGrid(numbers("the voxel size", voxel_size), numbers("the point range", point_range))
    positions = _features.view("points", points)
    if positions.ndim != 2:
        raise Error(f"points has shape {list(positions.shape)}, expected [points, channels]")
    # Rounding float64 first would move points across the boundaries of cells.
    exact: NDArray[Any] = positions if positions.itemsize > 4 else _features.widened(positions)
    exact = np.require(exact, np.float64 if exact.itemsize > 4 else np.float32, ["C", "A"])
    made = _core.Voxels(exact, grid, _limit("max_voxels", max_voxels), _limit("max_points", max_points))
    return Voxels(made, grid.spatial_shape)


def numbers(name: str, values: Iterable[Any]) -> list[float]:
    array = _arguments.array(name, values)
    if array.ndim != 1 or array.dtype.kind not in "fiu":
        raise Error(f"{name} must be a sequence of numbers, found {values!r:.80}")
    return [float(value) for value in array]


def _limit(name: str, value: int | None) -> int | None:
    return None if value is None else _arguments.integer(name, value)


def _float32(values: _features.Array) -> NDArray[np.float32]:
    return _features.widened(_features.matrix("values", values))
