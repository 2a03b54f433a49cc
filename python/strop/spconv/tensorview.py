"""The part of `cumm.tensorview` that feeds a voxel generator: tensors in main memory, which are NumPy arrays inside."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._core import Error
from . import _missing

# cumm's numbers for the types.
float32, int32, int16, int8, float64, bool_, uint8, float16, int64, uint16, uint32, uint64 = range(12)
_TYPES = [np.dtype(code) for code in ("f4", "i4", "i2", "i1", "f8", "?", "u1", "f2", "i8", "u2", "u4", "u8")]
_CPU = -1
# cumm's is a package, and so the import of one of its modules can be explained.
__path__: list[str] = []


class Tensor:
    device = _CPU

    def __init__(self, array: NDArray[Any] | None = None) -> None:
        self._array = np.empty(0, np.float32) if array is None else array
        if not isinstance(self._array, np.ndarray) or self._array.dtype not in _TYPES:
            found = getattr(array, "dtype", type(array).__name__)
            raise Error(f"a tensor is made from a NumPy array of numbers, found {found}")

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def dtype(self) -> int:
        return _TYPES.index(self._array.dtype)

    def dim(self, axis: int) -> int:
        return self.shape[axis]

    def empty(self) -> bool:
        return self.size == 0

    def numpy(self) -> NDArray[Any]:
        """A copy."""
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._array

    def clone(self) -> "Tensor":
        return Tensor(self.numpy())

    cpu = clone

    def slice_first_axis(self, start: int, end: int) -> "Tensor":
        return self[start:end]

    def __getitem__(self, index: Any) -> "Tensor":
        return Tensor(np.asarray(self._array[index]))

    def cuda(self, *context: object) -> NoReturn:
        raise Error(_missing.message("Tensor.cuda", _missing.GPU))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_missing.message(f"Tensor.{name}", _missing.CUMM))


def from_numpy(arr: NDArray[Any]) -> Tensor:
    """Shares the array's memory."""
    return Tensor(arr)


def get_numpy_view(ten: Any) -> NDArray[Any]:
    """Of one of these tensors, of one of cumm's own, or of an array."""
    array = ten.numpy_view() if hasattr(ten, "numpy_view") else ten
    if not isinstance(array, np.ndarray):
        raise Error(f"expected a tensor from cumm.tensorview.from_numpy, found {type(ten).__name__}")
    return array


def full(shape: Sequence[int], val: float, dtype: Any = np.float32, device: int = _CPU) -> Tensor:
    if device != _CPU:
        raise Error(_missing.message(f"tensors on device {device}", _missing.GPU))
    if isinstance(dtype, int) and dtype not in range(len(_TYPES)):
        raise Error(_missing.message(f"tensors of type {dtype}", _missing.CUMM))
    return Tensor(np.full(shape, val, _TYPES[dtype] if isinstance(dtype, int) else dtype))


def zeros(shape: Sequence[int], dtype: Any = np.float32, device: int = _CPU) -> Tensor:
    return full(shape, 0, dtype, device)


empty = zeros


def is_cpu_only() -> bool:
    return True
