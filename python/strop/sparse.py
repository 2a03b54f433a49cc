"""Sparse convolution in 2D and 3D: make a neighbour map once, then pass it to `conv` for each layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core
from ._core import Error

__all__ = ["Neighbors", "PackedWeight", "conv", "convert_weight", "neighbors", "strided_neighbors"]

_PerAxis = int | Sequence[int]
_Array = Any  # anything with DLPack or the buffer protocol


@dataclass(frozen=True, eq=False)
class Neighbors:
    """Which input row meets which output row under each tap. From `neighbors` or `strided_neighbors`."""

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
        """Leads from a strided map's outputs back to its inputs, in their order. It shares this map's memory."""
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

    `coords` holds rows of (batch, z, y, x) in any order. For (batch, y, x), give any per-axis argument as a pair.
    `spatial_shape` and `batch_size` only bound the coordinates.
    """
    per_axis = {"kernel_size": kernel_size, "dilation": dilation}
    return _make_map(coords, per_axis, spatial_shape, batch_size, allow_duplicates)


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
    return _make_map(coords, per_axis, spatial_shape, batch_size, allow_duplicates)


class PackedWeight:
    """A copy of a weight of shape [out, *kernel_size, in] in the kernels' layout, for `conv` to reuse."""

    def __init__(self, weight: _Array) -> None:
        self._packed = _core.SparseWeights(_floats("weight", weight))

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
    if not isinstance(neighbors, Neighbors):
        raise Error(f"neighbors must come from strop.sparse.neighbors, found {type(neighbors).__name__}")
    rows = _floats("features", features)
    if rows.ndim != 2:
        raise Error(f"features has shape {list(rows.shape)}, expected [voxels, channels]")
    packed = weight if isinstance(weight, PackedWeight) else PackedWeight(weight)
    channels = packed.shape[0]
    offsets = np.zeros(channels, np.float32) if bias is None else _widened(_floats("bias", bias))
    if offsets.shape != (channels,):
        raise Error(
            f"bias has shape {list(offsets.shape)}, but a weight of shape {list(packed.shape)} needs [{channels}]"
        )
    if out is None:
        dtype = rows.dtype if rows.dtype != np.uint16 else features.dtype if _is_bfloat16(features) else np.float32
        out = _empty(neighbors._map.output_rows, channels, dtype)
    _core.sparse_conv(rows, neighbors._map, packed._packed, offsets, _writable(out), _arguments.text("device", device))
    return out  # type: ignore[no-any-return]


def convert_weight(weight: _Array, layout: str, kernel_size: _PerAxis | None = None) -> NDArray[Any]:
    """Rearranges another library's weight as [out, *kernel_size, in].

    `layout` is "spconv2", "spconv1" ([*kernel, in, out]), "torch" ([out, in, *kernel]), or "minkowski" or "torchsparse"
    ([taps, in, out], first axis fastest). The last two need `kernel_size` unless the kernel is a cube.
    With stride 1, spconv 2 reads a one-tap weight's bytes as [in, out]; "spconv2" undoes that and changes no other.
    """
    values = _view("weight", weight)
    if values.dtype == np.uint16:
        values = weight if _is_bfloat16(weight) else _widened(values)
    if layout in ("minkowski", "torchsparse"):
        return _from_tap_list(values, layout, kernel_size)
    if layout not in ("spconv2", "spconv1", "torch"):
        raise Error(f"layout must be spconv2, spconv1, torch, minkowski or torchsparse, found {layout!r}")
    if values.ndim not in (4, 5):
        raise Error(f"weight has shape {list(values.shape)}, but the {layout} layout has 4 axes in 2D and 5 in 3D")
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


def _make_map(
    coords: _Array, per_axis: dict[str, Any], shape: Sequence[int] | None, batch_size: int | None, duplicates: bool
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
    strided = "stride" in per_axis
    made = _core.Neighbors(source[0], geometry, strided)
    target = (made.strided_coords.reshape(-1, len(kernel) + 1), tuple(made.strided_shape)) if strided else source
    return Neighbors(made, kernel, *target, source)


def _coords(value: _Array, axes: int) -> NDArray[np.int32]:
    coords = _arguments.array("coords", value)
    if axes in (2, 3) and (coords.ndim != 2 or coords.shape[1] != axes + 1):
        message = f"coords has shape {list(coords.shape)}, expected [voxels, {axes + 1}] with the batch index first"
        if coords.shape[1:] == (axes,):
            message += ". If the batch column is missing, add a column of zeros"
        raise Error(message + ("; for 2D, give kernel_size as a pair" if coords.shape[1:] == (3,) else ""))
    if coords.ndim != 2 or (coords.size > 0 and coords.dtype.kind not in "iu"):
        raise Error(f"coords must be rows of integers, found {coords.dtype} of shape {list(coords.shape)}")
    narrowed = np.require(coords, np.int32, ["C", "A"])
    if coords.dtype != np.int32 and (wrapped := np.flatnonzero((narrowed != coords).any(axis=1))).size > 0:
        raise Error(f"coords row {wrapped[0]} is {coords[wrapped[0]].tolist()}, which is out of range for int32")
    return narrowed


def _is_bfloat16(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name == "bfloat16"


def _view(name: str, value: _Array) -> NDArray[Any]:
    """Floats, with bfloat16 as its bits in uint16."""
    if _is_bfloat16(value):
        return np.asarray(value).view(np.uint16)
    if getattr(value, "requires_grad", False):
        raise Error(f"{name} requires a gradient, but Strop only runs inference. Pass {name}.detach()")
    if not isinstance(value, np.ndarray) and value is not None and (bits := _core.bfloat16_bits(value)) is not None:
        return bits
    values = _arguments.array(name, value)
    if values.dtype.kind != "f":
        raise Error(f"{name} must be float32, float16 or bfloat16, found {values.dtype}")
    return values


def _floats(name: str, value: _Array) -> NDArray[Any]:
    values = _view(name, value)
    dtype = values.dtype if values.dtype in (np.float16, np.uint16) else np.float32
    return np.require(values, dtype, ["C", "A"])


def _widened(values: NDArray[Any]) -> NDArray[np.float32]:
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)


def _empty(rows: int, channels: int, dtype: Any) -> NDArray[Any]:
    """Starts on a cache line, because the kernels sum in place. Unlike torch, NumPy asks for huge pages."""
    size = rows * channels * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray((rows, channels), dtype, memory, -memory.ctypes.data % 64)


def _writable(out: _Array) -> NDArray[Any]:
    values = None if isinstance(out, list | tuple) else _view("out", out)
    if values is None or values.dtype not in (np.float32, np.float16, np.uint16) or values.ndim != 2:
        raise Error("out must be a two-dimensional array of float32, float16 or bfloat16")
    if not values.flags.carray:
        raise Error("out must be contiguous, aligned and writable")
    return values
