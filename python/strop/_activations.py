"""The arguments and results of `Model.activations` and `Model.unembed`."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core
from ._core import Error


def _is_matrix(value: object) -> bool:
    return getattr(value, "ndim", None) == 2


def is_batch(ids: object) -> bool:
    if isinstance(ids, str | bytes) or not isinstance(ids, Sequence):
        return _is_matrix(ids)
    first = ids[0] if ids else None
    return isinstance(first, Sequence) or (not isinstance(first, numbers.Number) and getattr(first, "ndim", 0) > 0)


def members(name: str, batch: Any) -> list[Any]:
    return list(_arguments.array(name, batch) if _is_matrix(batch) else batch)


def decoder_inputs(decoder_ids: _arguments.TokenIds, of_batch: bool, vocab_size: int) -> list[NDArray[np.int32]]:
    if decoder_ids is None:
        return []
    if of_batch and not is_batch(decoder_ids):
        raise Error("ids are a batch, so decoder_ids must have a sequence for each of its inputs")
    inputs = members("decoder_ids", decoder_ids) if of_batch else [decoder_ids]
    return [_arguments.token_ids(each, vocab_size) for each in inputs]


def by_tap(results: list[list[tuple[str, NDArray[np.float32]]]], ids: object, decoder_ids: object) -> dict[str, Any]:
    lists: dict[str, list[NDArray[np.float32]]] = {}
    while results:
        for name, values in results.pop(0):
            lists.setdefault(name, []).append(values)
    if _is_matrix(ids) and (decoder_ids is None or _is_matrix(decoder_ids)):
        # Each list is let go as it is stacked, so that only one tap is ever held twice.
        return {name: np.stack(lists.pop(name)) for name in list(lists)}
    return lists


def unembed(model: _core.Model, rows: object) -> NDArray[np.float32]:
    given, width = _arguments.array("rows", rows), _core.residual_width(model)
    if given.dtype.kind not in "fiu":
        raise Error(f"rows must hold real numbers, found {given.dtype}")
    if given.shape[-1:] != (width,):
        raise Error(f"rows must have the model's width, {width}, as their last dimension; found shape {given.shape}")
    flat = given.astype(np.float32, order="C").reshape(-1, width)
    out = np.empty((len(flat), model.vocab_size), np.float32)
    _core.unembed(model, flat, out)
    return out.reshape(*given.shape[:-1], model.vocab_size)
