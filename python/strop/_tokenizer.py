import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from . import _arguments, _core


def _plain(value: Any) -> Any:
    """For what JSON lacks: other mappings, and pydantic models such as the messages of the openai package."""
    if isinstance(value, Mapping):
        return dict(value)
    if callable(getattr(value, "model_dump", None)):
        return value.model_dump()
    raise TypeError(f"found {type(value).__name__}")


class Tokenizer:
    """A tokenizer.json, with the ids of Hugging Face's `tokenizers`. All calls are thread-safe."""

    def __init__(self, path_or_name: _arguments.Path) -> None:
        """`path_or_name` is a checkpoint folder, a tokenizer.json or SentencePiece file, or a hub name."""
        self._native = _core.load_tokenizer(_arguments.path(path_or_name))

    @classmethod
    def _wrap(cls, native: _core.Tokenizer) -> "Tokenizer":
        tokenizer = cls.__new__(cls)
        tokenizer._native = native
        return tokenizer

    @property
    def vocab_size(self) -> int:
        """One more than the largest id, added tokens included."""
        return self._native.vocab_size

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._native.encode(_arguments.text("text", text), bool(add_special_tokens))

    def decode(self, ids: _arguments.TokenIds, skip_special_tokens: bool = False) -> str:
        """Bytes that spell no character become U+FFFD."""
        return self._native.decode(_arguments.token_ids(ids, self.vocab_size), bool(skip_special_tokens))

    def token(self, id: int) -> str:
        """The vocabulary's spelling of an id, such as "Ġthe"."""
        return self._native.token(_arguments.integer("id", id))

    @functools.cached_property
    def _chat_template(self) -> _core.ChatTemplate:
        return _core.ChatTemplate(self._native)

    def apply_chat_template(
        self, messages: Sequence[Mapping[str, Any]], add_generation_prompt: bool = True, **variables: Any
    ) -> str:
        """The prompt for a chat, as transformers renders it. Encode it with `add_special_tokens=False`.

        Further keywords, such as `tools` or `enable_thinking`, become the template's variables.
        """
        if variables.pop("tokenize", False):
            raise _core.Error("tokenize is not supported. Call encode(text, add_special_tokens=False) on the result")
        for option in ("chat_template", "continue_final_message"):
            if variables.get(option):
                raise _core.Error(f"{option} is not supported. Leave it out")
        variables |= {"messages": messages, "add_generation_prompt": bool(add_generation_prompt)}
        try:
            text = json.dumps(variables, ensure_ascii=False, allow_nan=False, default=_plain)
        except (RecursionError, TypeError, ValueError) as error:
            raise _core.Error(f"messages and variables must hold only what JSON can: {error}") from None
        return self._chat_template.render_json(_arguments.text("a message", text))
