from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core
from ._core import Error


@dataclass(frozen=True)
class EmbedderInfo:
    is_reranker: bool
    width: int  # of a vector; 1 for a reranker
    max_tokens: int  # of a text or a pair, with the prompt and the special tokens
    prompts: dict[str, str]  # by name


def info(model: _core.Model) -> EmbedderInfo | None:
    found = _core.embedder_info(model)
    if found is None:
        return None
    return EmbedderInfo(found.is_reranker, found.width, found.max_tokens, found.prompts)


def options(
    prompt_name: str | None, prompt: str | None, truncate: bool, dimensions: int | None = None
) -> _core.EmbedOptions:
    native = _core.EmbedOptions()
    if prompt_name is not None:
        native.prompt_name = _arguments.text("prompt_name", prompt_name)
    if prompt is not None:
        native.prompt = _arguments.text("prompt", prompt)
    native.truncate = bool(truncate)
    native.dimensions = 0 if dimensions is None else _arguments.integer("dimensions", dimensions, range(1, 2**31))
    return native


def _listed(texts: object) -> list[Any]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise Error(f"texts must be a list, found {type(texts).__name__}. Put a single text in one: [text]")
    return list(texts)


def _strings(texts: list[Any]) -> list[str]:
    return [_arguments.text(f"text {number} of {len(texts)}", text) for number, text in enumerate(texts, 1)]


def embed(model: _core.Model, texts: object, native: _core.EmbedOptions) -> NDArray[np.float32]:
    listed = _listed(texts)
    if listed and all(isinstance(item, Iterable) and not isinstance(item, str | bytes) for item in listed):
        return _core.embed_ids(model, [_arguments.token_ids(ids, model.vocab_size) for ids in listed], native)
    return _core.embed(model, _strings(listed), native)


def rerank(model: _core.Model, query: str, texts: object, native: _core.EmbedOptions) -> NDArray[np.float32]:
    return _core.rerank(model, _arguments.text("query", query), _strings(_listed(texts)), native).reshape(-1)
