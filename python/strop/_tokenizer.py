from . import _arguments, _core


class Tokenizer:
    """A tokenizer.json, with the ids of Hugging Face's `tokenizers`. All calls are thread-safe."""

    def __init__(self, path_or_name: _arguments.Path) -> None:
        """`path_or_name` is a checkpoint folder, a tokenizer.json file or a hub name."""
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
