import functools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _activations, _arguments, _chat, _core, _edits, _embed, _translate
from ._core import Error
from ._store import tap_names
from ._tokenizer import Tokenizer
from ._translate_document import DocumentTranslation, Progress, translate_document, translate_file


@dataclass(frozen=True)
class Generation:
    text: str  # empty if the model has no tokenizer
    ids: list[int]  # new tokens only, without the stop token
    finish_reason: str | None  # "stop", "length" or "context"; None while a stream is going
    # How the output was reached is no part of it, so equality ignores these.
    drafted_tokens: int = field(default=0, compare=False)  # guesses that were verified
    accepted_tokens: int = field(default=0, compare=False)  # those of them that are in `ids`
    cached_tokens: int = field(default=0, compare=False)  # of the prompt, which were not computed again


@dataclass(frozen=True)
class ChatReply(Generation):
    """Here `text` is the answer alone. `ids` cover the reasoning and its marks too."""

    reasoning: str = ""  # what the model thought before it answered
    tool_calls: list[dict[str, Any]] = field(default_factory=list)  # each has an "id", and a "function"

    @property
    def message(self) -> dict[str, Any]:
        """The reply as a message, to append to the chat."""
        parts = {"reasoning_content": self.reasoning, "tool_calls": self.tool_calls}
        return {"role": "assistant", "content": self.text} | {key: part for key, part in parts.items() if part}


def _generation(native: _core.Generation) -> Generation:
    return Generation(
        native.text,
        native.ids,
        native.finish_reason or None,
        native.drafted_tokens,
        native.accepted_tokens,
        native.cached_tokens,
    )


def _stop_strings(value: object) -> list[str]:
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [_arguments.text("stop", item) for item in items]


def _options(given: dict[str, Any], defaults: _core.GenerateOptions | None = None) -> _core.GenerateOptions:
    """The engine holds the defaults, and judges the values."""
    options = defaults or _core.GenerateOptions()
    for name, value in given.items():
        if name in ("max_tokens", "min_tokens", "top_k", "beams"):
            setattr(options, name, _arguments.integer(name, value))
        elif name == "repetition_penalty" and value is None:
            options.repetition_penalty = None
        elif name in ("temperature", "top_p", "min_p", "repetition_penalty"):
            setattr(options, name, _arguments.number(name, value))
        elif name == "seed":
            if value is not None:
                options.seed = _arguments.integer(name, value, range(2**64))
        elif name == "cache_scope":
            options.cache_scope = _arguments.text(name, value)
        elif name == "schema":
            options.schema = None if value is None else _chat.schema_json(value)
        elif name == "regex":
            options.regex = None if value is None else _arguments.text(name, value)
        elif name == "edits":
            options.edits = _edits.native(value)
        elif name == "stop":
            options.stop = [] if value is None else _stop_strings(value)
        else:
            raise Error(f"{name} is not an option. help(strop.Model.generate) lists them")
    return options


class Stream(Iterator[str]):
    """The text of a generation, in pieces of whole characters. Other calls to the model may come in between."""

    def __init__(self, native: _core.Stream, has_edits: bool) -> None:
        self._native = native
        self._lock = threading.RLock()
        # An edit's function may read the result on a thread that the lock's holder waits for. It gets this copy.
        self._latest = native.result() if has_edits else None

    def __next__(self) -> str:
        with self._lock:
            while (piece := self._native.next()) is not None:
                if self._latest is not None:
                    self._latest = self._native.result()
                if piece:
                    return piece
        raise StopIteration

    @property
    def result(self) -> Generation:
        """Everything generated so far."""
        if self._latest is None:
            self._lock.acquire()
        elif not self._lock.acquire(blocking=False):
            return _generation(self._latest)
        try:
            return _generation(self._native.result())
        finally:
            self._lock.release()


class Model:
    """A checkpoint that `load` has read. Generations of several threads share each pass over the weights."""

    def __init__(self, native: _core.Model) -> None:
        self._native = native

    @property
    def vocab_size(self) -> int:
        return self._native.vocab_size

    @property
    def context_length(self) -> int:
        return self._native.context_length

    @property
    def tokenizer(self) -> Tokenizer:
        """Raises Error if the folder has none."""
        return Tokenizer._wrap(self._native.tokenizer())

    @property
    def is_encoder_decoder(self) -> bool:
        return self._native.is_encoder_decoder

    @property
    def languages(self) -> tuple[list[str], list[str]]:
        """What `translate` takes as `source` and as `target`. Empty where the model does not say."""
        return _core.languages(self._native)

    def logits(
        self, ids: str | _arguments.TokenIds, decoder_ids: _arguments.TokenIds = None, *, edits: _edits.Edits = None
    ) -> NDArray[np.float32]:
        """The logits after each token, as float32 [len(ids), vocab_size].

        An encoder-decoder model reads `ids` as its source, and gives the logits after each of `decoder_ids`.
        """
        prompt = self._prompt(ids)
        decoded = prompt if decoder_ids is None else _arguments.token_ids(decoder_ids, self.vocab_size)
        # The engine refuses a sequence past the context, so no memory is set aside for one.
        rows = len(decoded) if len(decoded) <= self.context_length else 0
        out = np.empty((rows, self.vocab_size), np.float32)
        if decoder_ids is None:
            self._native.logits(prompt, out, _edits.native(edits))
        else:
            self._native.decoder_logits(prompt, decoded, out, _edits.native(edits))
        return out

    @property
    def taps(self) -> list[str]:
        """What `activations` can return, under TransformerLens's names."""
        return _core.tap_names(self._native)

    def activations(
        self,
        ids: str | _arguments.TokenIds,
        taps: str | Sequence[str],
        decoder_ids: _arguments.TokenIds = None,
        *,
        edits: _edits.Edits | Iterable[Sequence[_edits.Edit]] = None,
    ) -> dict[str, Any]:
        """Each tap's values, as float32 [len(ids), width]. Nothing after the last tap is computed.

        `*` stands for every layer, and a module's path in transformers for its output. In an encoder-decoder model,
        the decoder's taps have a row for each of `decoder_ids`. Attention's scores and patterns are
        [heads, queries, keys].

        `ids` may be a batch. A list of texts or of id lists gives each tap a list of arrays, and an array
        [batch, tokens] gives it one array with the batch in front. `edits` then apply to every input, or are a list
        with a list of edits for each.
        """
        is_batch = _activations.is_batch(ids)
        prompts = [self._prompt(each) for each in (_activations.members("ids", ids) if is_batch else [ids])]
        targets = _activations.decoder_inputs(decoder_ids, is_batch, self.vocab_size)
        results = _core.activations(self._native, prompts, tap_names(taps), targets, _edits.native_by_input(edits))
        return _activations.by_tap(results, ids, decoder_ids) if is_batch else dict(results[0])

    def unembed(self, rows: object) -> NDArray[np.float32]:
        """The final norm and the head: rows of the residual stream, [..., width], as logits, [..., vocab_size]."""
        return _activations.unembed(self._native, rows)

    def patch_sweep(
        self,
        ids: str | _arguments.TokenIds,
        variants: Iterable[_edits.Edits],
        *,
        tokens: _arguments.TokenIds = None,
        positions: _edits.Indices = -1,
        decoder_ids: _arguments.TokenIds = None,
    ) -> NDArray[np.float32]:
        """The logits of one prompt under each of `variants`, which is an Edit or a list of them.

        The result is float32 [variants, tokens] for one position, by default the last, and [variants, positions,
        tokens] for a list of them. Without `tokens` it has the whole vocabulary. Variants run in batches, and each
        computes only the layers and positions from its first edit on.
        """
        decoded = _arguments.token_ids([] if decoder_ids is None else decoder_ids, self.vocab_size)
        return _edits.patch_sweep(self._native, self._prompt(ids), decoded, variants, positions, tokens)

    def lens(self, text: str | _arguments.TokenIds, output: _arguments.Path | None = None, *, title: str = "") -> str:
        """`strop lens`: one self-contained HTML page with the logit lens and each head's attention.

        It is also written to `output`, if that is given, where it replaces only an earlier page.
        """
        path = b"" if output is None else _arguments.path(output)
        return _core.lens_page(self._native, self._prompt(text), _arguments.text("title", title), path)

    @property
    def embedder(self) -> _embed.EmbedderInfo | None:
        """The width, the limit and the prompts of `embed` or `rerank`. None for a model that can do neither."""
        return _embed.info(self._native)

    def embed(
        self,
        texts: Iterable[str] | Iterable[_arguments.TokenIds],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        truncate: bool = False,
        dimensions: int | None = None,
    ) -> NDArray[np.float32]:
        """A vector for each text, as float32 [len(texts), width], pooled and normalised as the checkpoint says.

        `prompt_name` picks one of the checkpoint's prompts, such as "query", and `prompt` gives any other. A text that
        is longer than the model reads is an error, unless `truncate`. `dimensions` shortens the vectors of a model that
        was trained for that. Lists of token ids are read as they are, with their own special tokens.
        """
        return _embed.embed(self._native, texts, _embed.options(prompt_name, prompt, truncate, dimensions))

    def rerank(
        self,
        query: str,
        texts: Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        truncate: bool = False,
    ) -> NDArray[np.float32]:
        """How well each text answers the query, as float32 [len(texts)]. The options are those of `embed`."""
        return _embed.rerank(self._native, query, texts, _embed.options(prompt_name, prompt, truncate))

    def translate(self, texts: Iterable[str], prefix: str = "", beams: int | None = None, **options: Any) -> list[str]:
        """One translation for each text, the same alone and in any batch. It warns if one is not whole.

        `prefix` is put before each sentence. `beams` defaults to the checkpoint's own setting. Options:
            source=None, target=None    languages, for a model that knows several
            max_tokens=None             for each sentence; None is three times its tokens plus ten
            split_sentences=True        otherwise a line is cut only if the model cannot hold it
            protect=()                  regular expressions whose matches are kept, as placeholders and tags are
            glossary=None               fixed translations: a dict, or the path of a tab-separated file
            alternatives=0              the most other translations that `translations` gives for each text
        """
        return _translate.texts_of(self.translations(texts, prefix, beams, **options))

    def translations(
        self, texts: Iterable[str], prefix: str = "", beams: int | None = None, **options: Any
    ) -> list[_translate.Translation]:
        """Like `translate`, with each text's finish reason, token counts, losses and alternatives."""
        return _translate.translations(self._native, texts, _translate.native_options(prefix, beams, **options))

    def translate_document(
        self, content: str | bytes, format: str, *, progress: Progress | None = None, **options: Any
    ) -> DocumentTranslation:
        """Translates the text of a document, and keeps the rest. It warns if a passage did not come through whole.

        `format` is "srt", "vtt", "ass", "markdown", "html" or "text". `progress` is called with the share that is
        done, from 0 to 1. The options are those of `translate`.
        """
        return translate_document(self._native, content, format, _translate.native_options(**options), progress)

    def translate_file(
        self,
        path: _arguments.Path,
        output: _arguments.Path | None = None,
        *,
        format: str | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> DocumentTranslation:
        """Like `translate_document`, for a file whose extension gives its format. `output` is written atomically."""
        return translate_file(self._native, path, output, format, _translate.native_options(**options), progress)

    def generate(self, text_or_ids: str | _arguments.TokenIds, max_tokens: int = 64, **options: Any) -> Generation:
        """Continues a prompt by at most `max_tokens` tokens. An encoder-decoder model takes it as its source.

        Options, with their defaults:
            min_tokens=0            stop tokens are banned until this many are out
            temperature=0.0         0 is greedy
            top_k=0, top_p=1.0, min_p=0.0
            repetition_penalty=None None is the checkpoint's own, or 1
            seed=None               None draws a fresh one
            stop=None               a string or several; the text ends before the first
            schema=None             a JSON Schema that the text must satisfy; {} is any JSON
            regex=None              a regular expression that the whole text must match
            beams=1                 more need an encoder-decoder model, and no temperature
            cache_scope=""          calls with different scopes never reuse each other's prompts
            edits=None              a list of strop.Edit, for the prompt and for the new tokens
        """
        native_options = _options({"max_tokens": max_tokens} | options)
        return _generation(self._native.generate(self._prompt(text_or_ids), native_options))

    def generate_batch(
        self, prompts: Iterable[str | _arguments.TokenIds], max_tokens: int = 64, **options: Any
    ) -> list[Generation]:
        """What `generate` gives for each prompt, computed side by side."""
        if isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable):
            raise Error(f"prompts must be a list of texts or of token ids, found {type(prompts).__name__}")
        native_options = _options({"max_tokens": max_tokens} | options)
        listed = list(prompts)
        ids = []
        for number, prompt in enumerate(listed, 1):
            try:
                ids.append(self._prompt(prompt))
            except Error as error:
                raise Error(f"prompt {number} of {len(listed)}: {error}") from None
        return [_generation(native) for native in self._native.generate_batch(ids, native_options)]

    @property
    def parallel(self) -> int:
        """The most generations that run at once. Further ones wait."""
        return self._native.parallel

    def clear_cache(self) -> None:
        """Forgets the prompts that are kept for reuse."""
        self._native.clear_cache()

    def stream(self, text_or_ids: str | _arguments.TokenIds, max_tokens: int = 64, **options: Any) -> Stream:
        """Like `generate`, but yields the text as it is made."""
        native_options = _options({"max_tokens": max_tokens} | options)
        return Stream(self._native.stream(self._prompt(text_or_ids), native_options), "edits" in options)

    def chat(
        self,
        messages: _chat.Messages,
        tools: Sequence[Mapping[str, Any]] | None = None,
        *,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> ChatReply:
        """Answers messages such as [{"role": "user", "content": "Hi"}]. Their text never becomes a control token.

        The options are those of `generate`, with other defaults. Sampling is the checkpoint's, or else at a temperature
        of 0.8. `max_tokens` is 1024, or unlimited for a model that reasons. `chat_template_kwargs` are variables for
        the template, such as {"enable_thinking": False} or {"continue_final_message": True}.

        `tools` are functions for the model to call, each like {"name": ..., "description": ..., "parameters": SCHEMA}.
        `tool_choice` is "auto", "none", "required" or the name of one. The reply's `tool_calls` hold the calls.
        """
        native_tools = _chat.tool_options(tools, tool_choice, parallel_tool_calls)
        if not isinstance(chat_template_kwargs, Mapping | None):
            raise Error(f"chat_template_kwargs must be a dict, found {type(chat_template_kwargs).__name__}")
        variables = _chat.variables_json(messages, chat_template_kwargs or {})
        given = {name: value for name, value in options.items() if value is not None}
        native_options = _options(given, self._native_chat.defaults())
        if "max_tokens" not in given:
            native_options.max_tokens = max(native_options.max_tokens, native_options.min_tokens)
        reply = self._native_chat.reply(variables, native_options, native_tools)
        calls = [_chat.tool_call(call) for call in reply.tool_calls]
        return ChatReply(**vars(_generation(reply)), reasoning=reply.reasoning, tool_calls=calls)

    @functools.cached_property
    def _native_chat(self) -> _core.Chat:
        return _core.Chat(self._native)

    def _prompt(self, text_or_ids: str | _arguments.TokenIds) -> NDArray[np.int32]:
        ids = self._native.encode(_arguments.text("text", text_or_ids)) if isinstance(text_or_ids, str) else text_or_ids
        return _arguments.token_ids(ids, self.vocab_size)


def _name_or_path(name: str, value: str | os.PathLike[str]) -> bytes:
    return _arguments.path(value) if isinstance(value, os.PathLike) else _arguments.text(name, value).encode()


def load(
    path_or_name: _arguments.Path,
    weights: str | os.PathLike[str] = "exact",
    kv: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    tuning: _arguments.Path | None = None,
    ple_hot: int | None = None,
    ple_text: _arguments.Path | None = None,
    draft: str | os.PathLike[str] | None = "auto",
    draft_weights: str | os.PathLike[str] = "exact",
    graphs: bool = True,
    parallel: int | None = None,
    cache_mb: float | None = None,
    long_context: bool = False,
    revision: str | None = None,
    adapter: _arguments.Path | None = None,
) -> Model:
    """Loads a checkpoint folder, a GGUF file or a hub name, downloading what the Hugging Face cache lacks.

    `revision` is a hub name's branch, tag or commit. `adapter` is a LoRA adapter's folder or hub name; by default it is
    the one in the model's folder, if any, and "none" leaves that out.

    `weights` other than "exact" are quantised while loading: a format such as "q4", a list such as
    "q4,attention=q8", or a policy file. `kv` is the cache's type: by default "f32" with exact weights, else "f16".
    `threads` defaults to what `set_threads` chose. `tuning` is a tuning.json that `strop tune replay` wrote, or
    "none"; by default the installed one is used. `ple_hot` rows of Gemma 4's per-layer embeddings stay in memory:
    those of the most frequent tokens in the file `ple_text`, or else those most used.

    `draft` guesses tokens ahead, which gives the same output sooner: "lookup" in the text so far, a smaller model of
    the same vocabulary with `draft_weights`, or "none" or None. "auto" is lookup on the CPU.

    `device` is "cpu", "cuda", "vulkan", or "auto", which is the CPU. Without `graphs`, a GPU records no launches.

    At most `parallel` generations run at once, and their KV caches and the cached prompts take at most `cache_mb`
    megabytes. By default both follow the memory that is free.

    `long_context` gives a model with LongRoPE, such as Phi-3, its whole context, by the frequencies for long texts.
    """
    native = _core.load_model(
        _arguments.path(path_or_name),
        _name_or_path("weights", weights),
        "" if kv is None else _arguments.text("kv", kv),
        _arguments.text("device", device),
        0 if threads is None else _arguments.integer("threads", threads),
        b"" if tuning is None else _arguments.path(tuning),
        None if ple_hot is None else _arguments.integer("ple_hot", ple_hot),
        b"" if ple_text is None else _arguments.path(ple_text),
        b"none" if draft is None else _name_or_path("draft", draft),
        _name_or_path("draft_weights", draft_weights),
        bool(graphs),
        0 if parallel is None else _arguments.integer("parallel", parallel),
        0 if cache_mb is None else _arguments.number("cache_mb", cache_mb),
        bool(long_context),
        "" if revision is None else _arguments.text("revision", revision),
        b"" if adapter is None else _arguments.path(adapter),
    )
    return Model(native)
