import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments
from ._core import Error, try_matmul

_allocate = functools.partial(np.empty, dtype=np.float32)


def matmul(a: Any, b: Any, out: Any = None, *, device: str = "cpu") -> NDArray[np.float32]:
    """The product of two float32 matrices. With `out`, it is written there and `out` is returned.

    Rows may be strided. Any other layout, and an `out` that overlaps an input, costs a copy.
    With device="cuda" or "vulkan", the operands are copied to the GPU and the result back.
    """
    if device != "cpu":
        device = _arguments.text("device", device)
    result = try_matmul(a, b, out, _allocate, device)
    return result if result is not None else _convert_and_multiply(a, b, out, device)


def _matrix(name: str, value: object) -> NDArray[np.float32]:
    array = _arguments.array(name, value)
    if array.ndim != 2:
        raise Error(f"{name} must be a matrix, found shape {array.shape}")
    if array.dtype != np.float32:
        raise Error(f"{name} must be float32, found {array.dtype}. Convert it with astype")
    return array


def _convert_and_multiply(a: Any, b: Any, out: Any, device: str) -> Any:
    a, b = (np.require(_matrix(name, value), requirements=["C", "A"]) for name, value in (("a", a), ("b", b)))
    if a.shape[1] != b.shape[0]:
        raise Error(f"a has shape {a.shape} and b has shape {b.shape}, but a's columns must equal b's rows")
    if out is None:
        return try_matmul(a, b, None, _allocate, device)

    target = _matrix("out", out)
    if target.shape != (a.shape[0], b.shape[1]):
        raise Error(f"the product has shape {(a.shape[0], b.shape[1])}, but out has shape {target.shape}")
    if not target.flags.writeable or (target is not out and target.flags.owndata):
        raise Error("out must be a writable array")
    if try_matmul(a, b, target, _allocate, device) is None:
        target[...] = try_matmul(a, b, None, _allocate, device)
    return out
