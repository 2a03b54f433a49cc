"""Reads and makes the arrays of floats that strop.sparse passes to the extension."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core
from ._core import Error

Array = Any  # anything with DLPack or the buffer protocol


def is_bfloat16(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name == "bfloat16"


def view(name: str, value: Array) -> NDArray[Any]:
    """Floats, with bfloat16 as its bits in uint16."""
    if is_bfloat16(value):
        return np.asarray(value).view(np.uint16)
    if getattr(value, "requires_grad", False):
        raise Error(f"{name} requires a gradient, but Strop only runs inference. Pass {name}.detach()")
    if not isinstance(value, np.ndarray) and value is not None and (bits := _core.bfloat16_bits(value)) is not None:
        return bits
    values = _arguments.array(name, value)
    if values.dtype.kind != "f":
        raise Error(f"{name} must be float32, float16 or bfloat16, found {values.dtype}")
    return values


def floats(name: str, value: Array) -> NDArray[Any]:
    values = view(name, value)
    dtype = values.dtype if values.dtype in (np.float16, np.uint16) else np.float32
    return np.require(values, dtype, ["C", "A"])


def widened(values: NDArray[Any]) -> NDArray[np.float32]:
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float32, copy=False)


def empty(rows: int, channels: int, dtype: Any) -> NDArray[Any]:
    """Starts on a cache line, because the kernels sum in place. Unlike torch, NumPy asks for huge pages."""
    size = rows * channels * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray((rows, channels), dtype, memory, -memory.ctypes.data % 64)


def writable(out: Array) -> NDArray[Any]:
    values = None if isinstance(out, list | tuple) else view("out", out)
    if values is None or values.dtype not in (np.float32, np.float16, np.uint16) or values.ndim != 2:
        raise Error("out must be a two-dimensional array of float32, float16 or bfloat16")
    if not values.flags.carray:
        raise Error("out must be contiguous, aligned and writable")
    return values


def matrix(name: str, value: Array) -> NDArray[Any]:
    rows = floats(name, value)
    if rows.ndim != 2:
        raise Error(f"{name} has shape {list(rows.shape)}, expected [rows, channels]")
    return rows


def result_for(features: Array, rows: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    """An empty result in the type of `features`, which `rows` views, or in float32 if NumPy lacks that type."""
    dtype = rows.dtype if rows.dtype != np.uint16 else features.dtype if is_bfloat16(features) else np.float32
    return empty(*shape, dtype)
