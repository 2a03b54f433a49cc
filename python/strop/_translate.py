import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from . import _arguments, _core
from ._core import Error


@dataclass(frozen=True)
class Translation:
    text: str
    finish_reason: str  # "stop"; "length" or "context" if a sentence was cut off
    source_tokens: int
    output_tokens: int


def translations(
    model: _core.Model,
    texts: Iterable[str],
    prefix: str = "",
    beams: int | None = None,
    *,
    source: str | None = None,
    target: str | None = None,
    max_tokens: int | None = None,
    split_sentences: bool = True,
    **unknown: object,
) -> list[Translation]:
    for name in unknown:
        raise Error(f"{name} is not an option. help(strop.Model.translate) lists them")
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise Error(f"texts must be a list of strings, found {type(texts).__name__}. Put a single text in a list")
    positive = range(1, 2**31)
    results = _core.translate(
        model,
        [_arguments.text(f"texts[{index}]", text) for index, text in enumerate(texts)],
        _arguments.text("prefix", prefix),
        "" if source is None else _arguments.text("source", source),
        "" if target is None else _arguments.text("target", target),
        0 if beams is None else _arguments.integer("beams", beams, positive),
        0 if max_tokens is None else _arguments.integer("max_tokens", max_tokens, positive),
        bool(split_sentences),
    )
    return [Translation(r.text, r.finish_reason, r.source_tokens, r.output_tokens) for r in results]


def texts_of(results: list[Translation]) -> list[str]:
    """Plain strings cannot say that they were cut off, so a warning does."""
    cut = [index for index, result in enumerate(results) if result.finish_reason != "stop"]
    if cut:
        warnings.warn(
            f"{len(cut)} of {len(results)} translations were cut off at their length limit, first that of "
            f"texts[{cut[0]}]. Model.translations gives each one's finish_reason",
            RuntimeWarning,
            stacklevel=3,
        )
    return [result.text for result in results]
