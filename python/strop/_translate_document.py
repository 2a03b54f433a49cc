import warnings
from collections.abc import Callable
from dataclasses import dataclass

from . import _arguments, _core
from ._core import Error

Progress = Callable[[float], object]


@dataclass(frozen=True)
class DocumentLoss:
    """A passage that did not come through whole."""

    line: int  # where it starts in the source, from 1
    incomplete_sentences: int
    unknown_characters: int
    untranslated: bool  # it is left as it was, since its translation was empty or would break the markup


@dataclass(frozen=True)
class DocumentTranslation:
    text: str
    source_tokens: int
    output_tokens: int
    losses: tuple[DocumentLoss, ...]


def _format(name: str) -> _core.DocumentFormat:
    known = _core.document_format_named(_arguments.text("format", name))
    if known is None:
        raise Error(f"format must be srt, vtt, ass, markdown, html or text, found {name!r:.40}")
    return known


def _reporter(progress: Progress | None) -> Callable[[float], None]:
    if progress is not None and not callable(progress):
        raise Error(f"progress must be a function, found {type(progress).__name__}")

    def report(done: float) -> None:
        if progress is not None:
            progress(done)

    return report


def _result(native: _core.DocumentTranslation) -> DocumentTranslation:
    losses = tuple(
        DocumentLoss(loss.line, loss.incomplete_sentences, loss.unknown_characters, loss.untranslated)
        for loss in native.losses
    )
    if losses:
        warnings.warn(
            f"{len(losses)} of the document's passages did not come through whole, first that at line "
            f"{losses[0].line}. The result's losses list them",
            RuntimeWarning,
            stacklevel=4,
        )
    return DocumentTranslation(native.text, native.source_tokens, native.output_tokens, losses)


def translate_document(
    model: _core.Model, content: str | bytes, format: str, options: _core.TranslateOptions, progress: Progress | None
) -> DocumentTranslation:
    encoded = content if isinstance(content, bytes) else _arguments.text("content", content).encode()
    return _result(_core.translate_document(model, encoded, _format(format), options, _reporter(progress)))


def translate_file(
    model: _core.Model,
    path: _arguments.Path,
    output: _arguments.Path | None,
    format: str | None,
    options: _core.TranslateOptions,
    progress: Progress | None,
) -> DocumentTranslation:
    target = None if output is None else _arguments.path(output)
    chosen = None if format is None else _format(format)
    return _result(_core.translate_file(model, _arguments.path(path), target, chosen, options, _reporter(progress)))
