"""Strop runs Hugging Face checkpoints on tuned kernels."""

import os as _os
import sys as _sys

from . import _arguments, _core, distributed, sparse
from ._capture import capture
from ._core import Error
from ._edits import Edit
from ._embed import EmbedderInfo
from ._matmul import matmul
from ._model import ChatReply, Generation, Model, Stream, load
from ._store import Store
from ._store_writer import StoreWriter
from ._tokenizer import Tokenizer
from ._translate import Translation
from ._translate_document import DocumentLoss, DocumentTranslation

__all__ = [
    "ChatReply",
    "DocumentLoss",
    "DocumentTranslation",
    "Edit",
    "EmbedderInfo",
    "Error",
    "Generation",
    "Model",
    "Store",
    "StoreWriter",
    "Stream",
    "Tokenizer",
    "Translation",
    "capture",
    "distributed",
    "isa",
    "load",
    "matmul",
    "set_threads",
    "sparse",
]
__version__ = _core.version()

if _sys.executable:
    _core.set_hub_client_folder(_os.fsencode(_os.path.dirname(_sys.executable)))


def isa() -> str:
    """The kernel table in use: the best that the CPU runs, unless the environment variable STROP_ISA names one."""
    return _core.isa()


def set_threads(n: int | None) -> None:
    """Sets the thread count of later work that names none. 0 or None: one thread for each available core."""
    _core.set_threads(0 if n is None else _arguments.integer("threads", n))
