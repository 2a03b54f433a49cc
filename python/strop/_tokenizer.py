import functools
from typing import Any, Literal, overload

from . import _arguments, _chat, _core


class Tokenizer:
    """A checkpoint's tokenizer, with the ids of transformers' AutoTokenizer. All calls are thread-safe."""

    def __init__(self, path_or_name: _arguments.Path, revision: str | None = None) -> None:
        """`path_or_name` is a checkpoint folder, a tokenizer.json, SentencePiece or GGUF file, or a hub name."""
        self._native = _core.load_tokenizer(
            _arguments.path(path_or_name), "" if revision is None else _arguments.text("revision", revision)
        )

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

    @overload
    def apply_chat_template(
        self,
        messages: _chat.Messages,
        add_generation_prompt: bool | None = None,
        *,
        tokenize: Literal[False] = False,
        **variables: Any,
    ) -> str: ...

    @overload
    def apply_chat_template(
        self,
        messages: _chat.Messages,
        add_generation_prompt: bool | None = None,
        *,
        tokenize: Literal[True],
        **variables: Any,
    ) -> list[int]: ...

    def apply_chat_template(
        self,
        messages: _chat.Messages,
        add_generation_prompt: bool | None = None,
        *,
        tokenize: bool = False,
        **variables: Any,
    ) -> str | list[int]:
        """The prompt for a chat, as transformers renders it.

        With `tokenize=True` it is the ids to give a model, in which the messages' text stays text. Encoding the
        string instead would turn a control token that a message spells out into that token.

        The prompt opens the assistant's turn, unless `add_generation_prompt` is false or `continue_final_message=True`
        ends it inside the last message. Further keywords, such as `tools` or `enable_thinking`, become the template's
        variables.
        """
        text = _chat.variables_json(messages, variables | {"add_generation_prompt": add_generation_prompt})
        return self._chat_template.encode_json(text) if tokenize else self._chat_template.render_json(text)
