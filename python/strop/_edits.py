"""Changes to a model's activations, and sweeps over many of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core
from ._core import Error

Indices = int | Iterable[int]


def _indices(name: str, value: Any) -> list[int]:
    several = isinstance(value, Iterable) and getattr(value, "ndim", 1) != 0 and not isinstance(value, str | bytes)
    items = list(value) if several else [value]
    if any(isinstance(item, bool) or "bool" in str(getattr(item, "dtype", "")) for item in items):
        raise Error(f"{name} must be integers, and not a mask. Convert it with np.flatnonzero")
    return [_arguments.integer(f"each of {name}", item) for item in items]


def _floats(name: str, value: Any) -> NDArray[np.float32]:
    if hasattr(value, "detach"):
        value = value.detach().float().cpu()
    array = _arguments.array(name, value)
    if array.dtype.kind not in "fiub":
        raise Error(f"{name} must hold real numbers, found {type(value).__name__} of {array.dtype}")
    with np.errstate(over="ignore"):
        return array.astype(np.float32, order="C")


def _on_bytes(function: Callable[..., Any], kind: str, with_positions: bool) -> Callable[..., bytes]:
    def call(tap: bytearray, positions: bytearray, shape: bytearray, values: bytearray) -> bytes:
        rows = np.frombuffer(values, np.float32).reshape(np.frombuffer(shape, np.uintp))
        # The engine copies as many bytes back, whatever the function does to its own array.
        given = rows.copy()
        returned = function(given, np.frombuffer(positions, np.intc)) if with_positions else function(given)
        name = f"the edit of {tap.decode()}: its function's result"
        if returned is None and kind != "set":
            raise Error(f'{name} is None, and "{kind}" needs an array')
        result = _floats(name, given if returned is None else returned)
        if result.shape != rows.shape:
            raise Error(f"{name} has the shape {list(result.shape)}, but it was given {list(rows.shape)}")
        return (result if kind == "set" else rows + result if kind == "add" else rows * result).tobytes()

    return call


class Edit:
    """A change to a tap's values, which everything after the tap sees.

        Edit("blocks.6.hook_resid_post", "add", vector)
        Edit("blocks.9.attn.hook_z", "scale", 0, heads=[6, 9])
        Edit("blocks.3.hook_resid_pre", "set", clean[[4]], positions=[4])
        Edit("blocks.8.hook_resid_post", autoencoder)

    `kind` is "add", "set" or "scale", and `value` a number, a [width] vector or a row for each position. Without
    `positions` the edit applies to every token, generated ones included. A negative position counts back from the end
    of the prompt. `*` in the tap stands for every layer.

    A function in place of the value gets float32 [rows, width], or [heads, rows, keys] of attention's scores and
    patterns, for the rows of one pass at a time. It returns the same shape. By itself it means "set", and may then
    change the rows in place and return None. `with_positions` gives it the rows' positions as a second argument.
    """

    def __init__(
        self,
        tap: str,
        kind: str | Callable[..., Any],
        value: Any = None,
        positions: Indices | None = None,
        heads: Indices | None = None,
        *,
        with_positions: bool = False,
    ) -> None:
        if callable(kind) and value is None:
            kind, value = "set", kind
        self.tap = _arguments.text("tap", tap)
        if not isinstance(kind, str) or kind not in _core.EditKind.__members__:
            raise Error(f'the edit of {tap}: its kind must be "add", "set" or "scale", found {kind!r:.80}')
        if value is None:
            raise Error(f"the edit of {tap}: it has no value. Give a number, a vector, rows or a function")
        self._kind = kind
        self._value: Any = value if callable(value) else _floats(f"the edit of {tap}: its value", value)
        self._positions = None if positions is None else _indices("positions", positions)
        self._heads = None if heads is None else _indices("heads", heads)
        self._with_positions = bool(with_positions)

    def __repr__(self) -> str:
        is_array = isinstance(self._value, np.ndarray) and self._value.ndim != 0
        value = f"<array of {list(self._value.shape)}>" if is_array else str(self._value)
        chosen = {"positions": self._positions, "heads": self._heads}
        rest = "".join(f", {name}={indices}" for name, indices in chosen.items() if indices is not None)
        return f"Edit({self.tap!r}, {self._kind!r}, {value}{rest})"

    def _native(self) -> _core.Edit:
        if not callable(self._value):
            return _core.value_edit(self.tap, _core.EditKind[self._kind], self._value, self._positions, self._heads)
        function = _on_bytes(self._value, self._kind, self._with_positions)
        return _core.function_edit(self.tap, function, self._positions, self._heads)


Edits = Edit | Iterable[Edit] | None


def native(edits: Edits) -> list[_core.Edit]:
    listed: Sequence[object] = [] if edits is None else list(edits) if isinstance(edits, Iterable) else [edits]
    converted = []
    for edit in listed:
        if not isinstance(edit, Edit):
            raise Error(f"edits must be a list of strop.Edit, and one is a {type(edit).__name__}")
        converted.append(edit._native())
    return converted


def native_by_input(edits: Any) -> list[list[_core.Edit]]:
    """One list for all the inputs of a batch, or a list for each."""
    listed = list(edits) if isinstance(edits, Iterable) else edits
    if isinstance(listed, list) and listed and all(isinstance(own, list | tuple) for own in listed):
        return [native(own) for own in listed]
    return [native(listed)]


def patch_sweep(
    model: _core.Model,
    ids: NDArray[np.int32],
    decoder_ids: NDArray[np.int32],
    variants: Iterable[Edits],
    positions: Indices,
    tokens: _arguments.TokenIds,
) -> NDArray[np.float32]:
    if not isinstance(variants, Iterable):
        raise Error(f"variants must be a list of edits, or of lists of them, found {type(variants).__name__}")
    listed = [native(variant) for variant in variants]
    wanted = _indices("positions", positions)
    chosen = _arguments.token_ids([] if tokens is None else _indices("tokens", tokens), model.vocab_size)
    if tokens is not None and len(chosen) == 0:
        raise Error("tokens is empty. Name those whose logits are wanted, or leave it out for all")
    out = np.empty((len(listed), len(wanted), len(chosen) or model.vocab_size), np.float32)
    _core.patch_sweep(model, ids, decoder_ids, listed, wanted, chosen, out)
    return out if isinstance(positions, Iterable) and getattr(positions, "ndim", 1) != 0 else out[:, 0]
