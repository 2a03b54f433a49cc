"""Voxels, and sparse convolution and pooling on one to four axes: make a map once, then pass it to each layer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core, _features
from ._core import Error
from ._voxels import Voxels, voxelize

__all__ = [
    "Neighbors",
    "PackedWeight",
    "Voxels",
    "conv",
    "convert_weight",
    "global_pool",
    "merging_neighbors",
    "neighbors",
    "pool",
    "strided_neighbors",
    "transposed_neighbors",
    "voxelize",
]

_PerAxis = int | Sequence[int]
_Array = _features.Array


@dataclass(frozen=True, eq=False)
class Neighbors:
    """Which input row meets which output row under each tap. From `neighbors` and its kin."""

    _map: _core.Neighbors = field(repr=False)
    kernel_size: tuple[int, ...]
    coords: NDArray[np.int32] = field(repr=False)
    """Of the output rows."""
    spatial_shape: tuple[int, ...] | None
    """Of the output's grid, if it is known."""
    _input: tuple[NDArray[np.int32], tuple[int, ...] | None] = field(repr=False)

    @property
    def pairs(self) -> int:
        """A convolution multiplies this many rows by a tap's matrix."""
        return self._map.pairs

    @property
    def nbytes(self) -> int:
        return self._map.bytes

    @property
    def duplicates(self) -> int:
        """Input rows that repeat an earlier row's coordinates."""
        return self._map.duplicates

    def inverse(self) -> "Neighbors":
        """Leads from the outputs back to the inputs, in their order, in this map's memory. Not for submanifold maps."""
        return Neighbors(self._map.inverse(), self.kernel_size, *self._input, (self.coords, self.spatial_shape))


def neighbors(
    coords: _Array,
    kernel_size: _PerAxis = 3,
    dilation: _PerAxis = 1,
    *,
    spatial_shape: Sequence[int] | None = None,
    batch_size: int | None = None,
    allow_duplicates: bool = False,
) -> Neighbors:
    """The map of a submanifold convolution, whose output rows are its input rows.

    `coords` holds rows of (batch, z, y, x) in any order. For 1, 2 or 4 axes, give any per-axis argument as a
    sequence of that length. `spatial_shape` and `batch_size` only bound the coordinates.
    """
    per_axis = {"kernel_size": kernel_size, "dilation": dilation}
    return _make_map(_core.Neighbors.submanifold, coords, per_axis, spatial_shape, batch_size, allow_duplicates)


def strided_neighbors(
    coords: _Array,
    spatial_shape: Sequence[int],
    kernel_size: _PerAxis = 3,
    stride: _PerAxis = 2,
    padding: _PerAxis = 0,
    dilation: _PerAxis = 1,
    *,
    batch_size: int | None = None,
    allow_duplicates: bool = False,
) -> Neighbors:
    """The map of a strided convolution. It has an output wherever an input reaches one, in sorted order."""
    per_axis = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    return _make_map(_core.Neighbors.strided, coords, per_axis, spatial_shape, batch_size, allow_duplicates)


def transposed_neighbors(
    coords: _Array,
    spatial_shape: Sequence[int],
    kernel_size: _PerAxis = 3,
    stride: _PerAxis = 2,
    padding: _PerAxis = 0,
    dilation: _PerAxis = 1,
    output_padding: _PerAxis = 0,
    *,
    batch_size: int | None = None,
    allow_duplicates: bool = False,
) -> Neighbors:
    """The map of a transposed convolution, whose grid has the size that torch's would have. Its outputs are sorted.

    A tap takes an input to `coordinate * stride - padding + tap * dilation`.
    """
    per_axis = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    per_axis["output_padding"] = output_padding
    return _make_map(_core.Neighbors.transposed, coords, per_axis, spatial_shape, batch_size, allow_duplicates)


def merging_neighbors(coords: _Array, spatial_shape: Sequence[int], *, batch_size: int | None = None) -> Neighbors:
    """Leads all rows with equal coordinates to one output, so that `pool` merges them. Its outputs are sorted."""
    return _make_map(_core.Neighbors.merging, coords, {"kernel_size": 1}, spatial_shape, batch_size, duplicates=True)


class PackedWeight:
    """A copy of a weight of shape [out, *kernel_size, in] in the kernels' layout, for `conv` to reuse."""

    def __init__(self, weight: _Array) -> None:
        self._packed = _core.SparseWeights(_features.floats("weight", weight))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._packed.shape)


def conv(
    features: _Array,
    neighbors: Neighbors,
    weight: _Array,
    bias: _Array = None,
    *,
    out: _Array = None,
    device: str = "cpu",
) -> NDArray[Any]:
    """Cross-correlates `features` [rows, in] with `weight` [out, *kernel_size, in], or with a PackedWeight.

    Sums are fp32. The result is float16 or ml_dtypes' bfloat16 if `features` is, and otherwise float32. With `out`,
    a contiguous array of any of the three types, the result is written there and `out` is returned.
    On a GPU `device`, the features are copied there and the result back; the map and a PackedWeight stay.
    """
    checked, rows = _checked_map(neighbors), _features.matrix("features", features)
    packed = weight if isinstance(weight, PackedWeight) else PackedWeight(weight)
    channels = packed.shape[0]
    offsets = np.zeros(channels, np.float32) if bias is None else _features.widened(_features.floats("bias", bias))
    if offsets.shape != (channels,):
        raise Error(
            f"bias has shape {list(offsets.shape)}, but a weight of shape {list(packed.shape)} needs [{channels}]"
        )
    if out is None:
        out = _features.result_for(features, rows, (checked.output_rows, channels))
    _core.sparse_conv(
        rows, checked, packed._packed, offsets, _features.writable(out), _arguments.text("device", device)
    )
    return out  # type: ignore[no-any-return]


def pool(features: _Array, neighbors: Neighbors, reduction: str = "max", *, out: _Array = None) -> NDArray[Any]:
    """The "max", "mean" or "sum" of the rows that reach each output. Empty cells take no part.

    It runs on the CPU. Types and `out` are as for `conv`.
    """
    checked, rows = _checked_map(neighbors), _features.matrix("features", features)
    if out is None:
        out = _features.result_for(features, rows, (checked.output_rows, rows.shape[1]))
    _core.sparse_pool(rows, checked, _reduction(reduction), _features.writable(out))
    return out  # type: ignore[no-any-return]


def global_pool(
    features: _Array, coords: _Array, batch_size: int, reduction: str = "max", *, out: _Array = None
) -> NDArray[Any]:
    """Reduces all rows of each member of the batch, to [batch_size, channels]. A member without rows gives zeros."""
    rows = _features.matrix("features", features)
    shape = (_arguments.integer("batch_size", batch_size, range(1, 2**31)), rows.shape[1])
    if out is None:
        out = _features.result_for(features, rows, shape)
    target = _features.writable(out)
    if target.shape != shape:
        raise Error(f"the output has shape {list(target.shape)}, but the result has {list(shape)}")
    _core.sparse_global_pool(rows, _int32_rows(coords)[:, 0].copy(), _reduction(reduction), target)
    return out  # type: ignore[no-any-return]


def convert_weight(weight: _Array, layout: str, kernel_size: _PerAxis | None = None) -> NDArray[Any]:
    """Rearranges another library's weight as [out, *kernel_size, in].

    `layout` is "spconv2", "spconv1" ([*kernel, in, out]), "torch" ([out, in, *kernel]), or "minkowski" or "torchsparse"
    ([taps, in, out], first axis fastest). The last two need `kernel_size` unless the kernel is a cube.
    With stride 1, spconv 2 reads a one-tap weight's bytes as [in, out]; "spconv2" undoes that and changes no other.
    """
    values = _features.view("weight", weight)
    if values.dtype == np.uint16:
        values = weight if _features.is_bfloat16(weight) else _features.widened(values)
    if layout in ("minkowski", "torchsparse"):
        return _from_tap_list(values, layout, kernel_size)
    if layout not in ("spconv2", "spconv1", "torch"):
        raise Error(f"layout must be spconv2, spconv1, torch, minkowski or torchsparse, found {layout!r}")
    if not 3 <= values.ndim <= 6:
        raise Error(f"weight has shape {list(values.shape)}, but the {layout} layout has 2 axes beside the kernel's")
    if layout == "spconv1":
        values = np.moveaxis(values, -1, 0)
    elif layout == "torch":
        values = np.moveaxis(values, 1, -1)
    elif math.prod(values.shape[1:-1]) == 1:
        values = values.reshape(values.shape[::-1]).T
    return np.ascontiguousarray(values)


def _from_tap_list(values: NDArray[Any], layout: str, kernel_size: _PerAxis | None) -> NDArray[Any]:
    taps = values[None] if values.ndim == 2 else values
    if taps.ndim != 3:
        raise Error(f"weight has shape {list(values.shape)}, but the {layout} layout is [taps, in, out]")
    kernel = _per_axis({"kernel_size": round(len(taps) ** (1 / 3)) if kernel_size is None else kernel_size})[0]
    if min(kernel, default=0) < 1 or math.prod(kernel) != len(taps):
        raise Error(f"weight has shape {list(values.shape)}, which is not a kernel of {kernel}. Pass its kernel_size")
    if layout == "torchsparse" and len(taps) % 2 == 0:
        # TorchSparse numbers an even count of taps with the last axis fastest.
        return np.ascontiguousarray(np.moveaxis(taps.reshape(*kernel, *taps.shape[1:]), -1, 0))
    # Reversing every axis gives [out, in, *kernel].
    return np.ascontiguousarray(np.moveaxis(taps.reshape(*kernel[::-1], *taps.shape[1:]).T, 1, -1))


def _per_axis(arguments: dict[str, Any]) -> list[list[int]]:
    """Repeats single numbers for as many axes as the first sequence has, or for three."""
    read: list[int | list[int]] = []
    for name, value in arguments.items():
        try:
            read.append([_arguments.integer(name, item) for item in value])
        except TypeError:
            read.append(_arguments.integer(name, value))
        if read[-1] == []:
            raise Error(f"{name} is empty. Give one number, or one for each axis")
    axes = next((len(value) for value in read if isinstance(value, list)), 3)
    return [value if isinstance(value, list) else [value] * axes for value in read]


def _checked_map(neighbors: Neighbors) -> _core.Neighbors:
    if not isinstance(neighbors, Neighbors):
        raise Error(f"neighbors must come from strop.sparse.neighbors, found {type(neighbors).__name__}")
    return neighbors._map


def _reduction(name: str) -> _core.Reduction:
    if _arguments.text("reduction", name) not in _core.Reduction.__members__:
        raise Error(f"reduction must be max, mean or sum, found {name!r}")
    return _core.Reduction[name]


def _make_map(
    make: Callable[[NDArray[np.int32], _core.Geometry], _core.Neighbors],
    coords: _Array,
    per_axis: dict[str, Any],
    shape: Sequence[int] | None,
    batch_size: int | None,
    duplicates: bool,
) -> Neighbors:
    geometry = _core.Geometry()
    if shape is not None:
        per_axis = per_axis | {"spatial_shape": shape}
    for name, values in zip(per_axis, _per_axis(per_axis), strict=True):
        setattr(geometry, name, values)
    if batch_size is not None:
        geometry.batch_size = _arguments.integer("batch_size", batch_size)
    geometry.allow_duplicates = bool(duplicates)
    kernel = tuple(geometry.kernel_size)
    source = (_coords(coords, len(kernel)), tuple(geometry.spatial_shape) or None)
    made = make(source[0], geometry)
    made_shape = tuple(made.strided_shape)
    target = (made.strided_coords.reshape(-1, len(kernel) + 1), made_shape) if made_shape else source
    return Neighbors(made, kernel, *target, source)


def _coords(value: _Array, axes: int) -> NDArray[np.int32]:
    coords = _arguments.array("coords", value)
    if axes <= 4 and (coords.ndim != 2 or coords.shape[1] != axes + 1):
        message = f"coords has shape {list(coords.shape)}, expected [voxels, {axes + 1}] with the batch index first"
        if coords.shape[1:] == (axes,):
            message += ". If the batch column is missing, add a column of zeros"
        if coords.ndim == 2 and 2 <= coords.shape[1] <= 5:
            message += f". For {coords.shape[1] - 1}D, give kernel_size as a sequence of that length"
        raise Error(message)
    return _int32_rows(coords)


def _int32_rows(value: _Array) -> NDArray[np.int32]:
    coords = _arguments.array("coords", value)
    if coords.ndim != 2 or coords.shape[1] == 0 or (coords.size > 0 and coords.dtype.kind not in "iu"):
        raise Error(f"coords must be rows of integers, found {coords.dtype} of shape {list(coords.shape)}")
    narrowed = np.require(coords, np.int32, ["C", "A"])
    if coords.dtype != np.int32 and (wrapped := np.flatnonzero((narrowed != coords).any(axis=1))).size > 0:
        raise Error(f"coords row {wrapped[0]} is {coords[wrapped[0]].tolist()}, which is out of range for int32")
    return narrowed
