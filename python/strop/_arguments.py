"""Converts what callers pass into the exact types of the extension. Anything else raises Error."""

import numbers
import operator
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._core import Error

Path = str | bytes | os.PathLike[str]
TokenIds = Any  # a sequence of integers, or an array with DLPack or the buffer protocol

_INT32 = range(-(2**31), 2**31)


def integer(name: str, value: Any, allowed: range = _INT32) -> int:
    try:
        result = operator.index(value)
    except TypeError:
        raise Error(f"{name} must be an integer, found {type(value).__name__}") from None
    if result not in allowed:
        raise Error(f"{name} is out of range: {result}")
    return result


def number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise Error(f"{name} must be a number, found {type(value).__name__}")
    try:
        return float(value)
    except OverflowError:
        raise Error(f"{name} is too large for a float") from None


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise Error(f"{name} must be a str, found {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise Error(f"{name} is not valid Unicode: character {error.start} is a lone surrogate") from None
    return value


def path(value: Path) -> bytes:
    try:
        return os.fsencode(os.path.expanduser(value))
    except (TypeError, ValueError):
        raise Error(f"expected a path or a hub name, found {value!r:.80}") from None


def array(name: str, value: object) -> NDArray[Any]:
    """A view if possible."""
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{name} cannot be read as an array in main memory: {error}") from None


def token_ids(value: TokenIds, vocab_size: int) -> NDArray[np.int32]:
    """A copy, so that no other thread can change the ids once they are checked."""
    if isinstance(value, str | bytes):
        raise Error(f"expected token ids, found {type(value).__name__}. Encode text with the tokenizer first")
    ids = array("ids", value)
    if ids.ndim != 1:
        raise Error(f"ids must be one sequence of integers, found {type(value).__name__} of shape {ids.shape}")
    if ids.size > 0 and ids.dtype.kind not in "iu":
        raise Error(f"ids must be integers of at most 64 bits, found {ids.dtype}")
    narrowed = ids.astype(np.int32, order="C")
    if (wrapped := ids[narrowed != ids]).size > 0:
        raise Error(f"token id {wrapped[0]} is outside the vocabulary of {vocab_size} tokens")
    return narrowed
