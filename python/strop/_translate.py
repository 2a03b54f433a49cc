import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from . import _arguments, _core
from ._core import Error

Glossary = Mapping[str, str] | str | os.PathLike[str]


@dataclass(frozen=True)
class Translation:
    text: str
    finish_reason: str  # "stop"; "length" or "context" if a sentence was cut off
    source_tokens: int
    output_tokens: int
    unknown_characters: int = 0  # the model has no token for them, and each shows as U+FFFD
    incomplete_sentences: int = 0  # cut off, looping or empty even at the second try
    alternatives: tuple[str, ...] = ()


def _glossary_pairs(glossary: Glossary) -> list[tuple[str, str]]:
    if isinstance(glossary, str | os.PathLike):
        return _core.read_glossary(_arguments.path(glossary))
    if not isinstance(glossary, Mapping):
        raise Error(f"glossary must be a dict or a path, found {type(glossary).__name__}")
    return [
        (_arguments.text("a glossary's term", term), _arguments.text(f"glossary[{term!r}]", translation))
        for term, translation in glossary.items()
    ]


def native_options(
    prefix: str = "",
    beams: int | None = None,
    *,
    source: str | None = None,
    target: str | None = None,
    max_tokens: int | None = None,
    split_sentences: bool = True,
    protect: str | Iterable[str] = (),
    glossary: Glossary | None = None,
    alternatives: int = 0,
    **unknown: object,
) -> _core.TranslateOptions:
    for name in unknown:
        raise Error(f"{name} is not an option. help(strop.Model.translate) lists them")
    positive = range(1, 2**31)
    options = _core.TranslateOptions()
    options.prefix = _arguments.text("prefix", prefix)
    options.source = "" if source is None else _arguments.text("source", source)
    options.target = "" if target is None else _arguments.text("target", target)
    options.beams = 0 if beams is None else _arguments.integer("beams", beams, positive)
    options.max_tokens = 0 if max_tokens is None else _arguments.integer("max_tokens", max_tokens, positive)
    options.split_sentences = bool(split_sentences)
    patterns = protect if isinstance(protect, Iterable) and not isinstance(protect, str) else [protect]
    options.protect = [_arguments.text("protect", pattern) for pattern in patterns]
    options.glossary = [] if glossary is None else _glossary_pairs(glossary)
    options.alternatives = _arguments.integer("alternatives", alternatives, range(2**31))
    return options


def translation_of(result: _core.Translation) -> Translation:
    return Translation(
        text=result.text,
        finish_reason=result.finish_reason,
        source_tokens=result.source_tokens,
        output_tokens=result.output_tokens,
        unknown_characters=result.unknown_characters,
        incomplete_sentences=result.incomplete_sentences,
        alternatives=tuple(result.alternatives),
    )


def translations(model: _core.Model, texts: Iterable[str], options: _core.TranslateOptions) -> list[Translation]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise Error(f"texts must be a list of strings, found {type(texts).__name__}. Put a single text in a list")
    checked = [_arguments.text(f"texts[{index}]", text) for index, text in enumerate(texts)]
    return [translation_of(result) for result in _core.translate(model, checked, options)]


def texts_of(results: list[Translation]) -> list[str]:
    """Plain strings cannot say what they lack, so a warning does."""
    for count, problem in (
        ("incomplete_sentences", "were cut off, repeat themselves or have a sentence left untranslated"),
        ("unknown_characters", "have U+FFFD for a character that the model cannot write"),
    ):
        if flawed := [index for index, result in enumerate(results) if getattr(result, count)]:
            warnings.warn(
                f"{len(flawed)} of {len(results)} translations {problem}, first that of texts[{flawed[0]}]. "
                f"Model.translations gives each one's {count}",
                RuntimeWarning,
                stacklevel=3,
            )
    return [result.text for result in results]
