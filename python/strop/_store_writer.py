"""Appends arrays of any framework to a store."""

import threading
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core
from ._core import Error


def _on_host(value: Any) -> Any:
    """A torch tensor may come straight from a hook: with a gradient, or on a GPU."""
    return value.detach().cpu() if hasattr(value, "detach") and hasattr(value, "cpu") else value


def _floats(name: str, value: Any) -> tuple[NDArray[Any], str]:
    """The values, with bfloat16 as its bits, and the name of their type."""
    value = _on_host(value)
    if not isinstance(value, np.ndarray) and value is not None and (bits := _core.bfloat16_bits(value)) is not None:
        return bits, "bf16"
    values = np.asarray(value) if hasattr(value, "addressable_shards") else _arguments.array(name, value)  # JAX
    if values.dtype.name == "bfloat16":
        return values.view(np.uint16), "bf16"
    if values.dtype.kind != "f":
        raise Error(f"{name} must hold floating-point values, found {values.dtype}")
    if values.dtype == np.float16:
        return values, "f16"
    try:
        with np.errstate(over="raise"):
            return values.astype(np.float32, copy=False), "f32"
    except FloatingPointError:
        raise Error(f"{name} has a value that overflows float32") from None


def _label(name: str, value: Any, dtype: type[np.signedinteger[Any]], rows: int) -> NDArray[Any]:
    if value is None:
        return np.empty(0, dtype)
    given = _arguments.array(name, _on_host(value))
    given = np.full(rows, given) if given.ndim == 0 else given.reshape(-1)
    if given.size != rows or (rows > 0 and given.dtype.kind not in "iu"):
        raise Error(f"{name} must be one integer or {rows}, one for each row, found {given.size} of {given.dtype}")
    narrowed = given.astype(dtype)
    if (wrapped := given[narrowed != given]).size > 0:
        raise Error(f"{name} has the value {wrapped[0]}, which is out of range for {narrowed.dtype}")
    return narrowed


class StoreWriter:
    """Made by `Store.create`. Leaving its `with` block closes it, or abandons it if there is an exception."""

    def __init__(self, writer: _core.StoreWriter, taps: Mapping[str, int]) -> None:
        self._writer = writer
        self._taps = dict(taps)
        self._lock = threading.Lock()
        self._rows = writer.resumed_rows
        self._closed = False

    @property
    def rows(self) -> int:
        """The rows so far. After resuming, it is the number of the row to go on with."""
        return self._rows

    @property
    def committed_rows(self) -> int:
        """The rows that are safe on disk."""
        return self._writer.committed_rows

    @property
    def finished(self) -> bool:
        """True once closed, and at once if the resumed store was whole already."""
        return self._writer.finished

    def append(
        self, rows: Mapping[str, Any], *, tokens: Any = None, documents: Any = None, positions: Any = None
    ) -> None:
        """Adds an array of shape [..., width] for every tap. A label is one integer for each row, or one for all.

        The arrays are converted before this returns, and written in the background. If a value does not fit the
        store's type, none of the rows is taken.
        """
        if not isinstance(rows, Mapping) or rows.keys() != self._taps.keys():
            found = list(rows) if isinstance(rows, Mapping) else type(rows).__name__
            raise Error(f"append needs a dict with the taps {list(self._taps)}, found {found}")
        taps = []
        for name, width in self._taps.items():
            values, dtype = _floats(f"tap {name}", rows[name])
            if values.shape[-1:] != (width,):
                raise Error(f"tap {name} must have shape [rows, {width}], found {list(values.shape)}")
            taps.append((np.require(values.reshape(-1, width), requirements=["C", "A"]).view(np.uint8), dtype))
        counts = {name: len(values) for name, (values, _) in zip(self._taps, taps, strict=True)}
        count = min(counts.values())
        if count != max(counts.values()):
            raise Error(f"every tap needs the same number of rows, found {counts}")
        labels = (
            _label("tokens", tokens, np.int32, count),
            _label("documents", documents, np.int64, count),
            _label("positions", positions, np.int32, count),
        )
        with self._lock:
            if self._closed:
                raise Error("the writer is closed")
            self._writer.append(taps, *labels)
            self._rows += count

    def close(self) -> None:
        """Commits the remaining rows and marks the store as finished."""
        try:
            with self._lock:
                if not self._closed:
                    self._writer.finish()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Leaves the store unfinished, to be resumed. Full shards stay, and the rows after them are dropped."""
        with self._lock:
            self._closed = True
            self._writer.abandon()

    def __enter__(self) -> "StoreWriter":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self.close()
        else:
            self.abandon()

    def __del__(self) -> None:
        if not self._closed and not self.finished:
            warnings.warn("a store's writer was never closed, so its last rows are dropped", stacklevel=1)
