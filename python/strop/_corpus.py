"""Turns what a caller gives as a corpus into files, or into the documents that the engine reads."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _chat
from ._core import Error

Corpus = _arguments.Path | Iterable[Any]
# Text, a conversation as a JSON object, or token ids.
Document = str | bytes | NDArray[np.int32]

_USUAL_FIELDS = ("text", "input_ids", "messages")
# Columns that say more about a document's field.
_COMPANIONS = {"attention_mask", "tools"}


class Source:
    """A corpus is either `files`, or else None there and `documents`, which can be read once."""

    def __init__(self, corpus: Corpus, field: str | None) -> None:
        self.files: list[bytes] | None = None
        self.documents: Iterator[Document] = iter(())
        if isinstance(corpus, str | bytes | os.PathLike):
            self.files = [_arguments.path(corpus)]
            return
        _check_kind(corpus)
        entries = iter(_needed_columns_of(corpus, field))
        first = list(itertools.islice(entries, 1))
        is_list = isinstance(corpus, list | tuple)
        if any(isinstance(entry, os.PathLike) for entry in (corpus if is_list else first)):
            self.files = [_arguments.path(entry) for entry in itertools.chain(first, entries)]
        elif is_list and first and _look_like_file_names(list(itertools.islice(corpus, 64))):
            raise Error(
                f"the input begins with {first[0]!r:.80} and seems to name files, but a list of strings is read as "
                "documents. Give pathlib.Path objects to read the files, or iter(input) to capture the names as text"
            )
        else:
            self.documents = _documents(itertools.chain(first, entries), field, "document")


def _look_like_file_names(entries: list[object]) -> bool:
    """One mistyped name does not make the others text, nor does one word that is a file's name make them files."""
    return 2 * sum(map(_names_a_file, entries)) >= len(entries)


def _check_kind(corpus: object) -> None:
    kind = type(corpus).__name__
    if isinstance(corpus, Mapping):
        keys = ", ".join(str(key) for key in itertools.islice(corpus, 8))
        raise Error(f"the input is a {kind}. Give one of its splits or columns: {keys:.200}")
    if isinstance(corpus, Set):
        raise Error(f"the input is a {kind}, whose order differs from run to run. Give sorted(input)")
    if hasattr(corpus, "columns"):
        raise Error(f'the input is a {kind}, which gives columns and not rows. Give one column, such as input["text"]')
    if not isinstance(corpus, Iterable) and not hasattr(corpus, "__getitem__"):
        raise Error(f"the input must be a path, a list of paths or an iterable of documents, found {kind}")


def _names_a_file(entry: object) -> bool:
    return isinstance(entry, str) and (
        os.path.isfile(entry) or (os.sep in entry.strip(os.sep) and os.path.isdir(entry))
    )


def _field_in(keys: Iterable[Any], field: str | None) -> str:
    names = list(keys)
    for name in _USUAL_FIELDS if field is None else [field]:
        if name in names:
            return name
    if field is None and "role" in names:
        raise Error("it is a single message, and a conversation is a list of them. Give a list of conversations")
    listed = ", ".join(map(str, names))
    raise Error(f"it has no field {field or 'text'!r}. Name the one that holds the text with field= ({listed:.200})")


def _needed_columns(names: Sequence[str], field: str | None, source: str) -> list[str]:
    try:
        chosen = _field_in(names, field)
    except Error as error:
        raise Error(f"{source}: {error}") from None
    return [name for name in names if name == chosen or name in _COMPANIONS]


def _needed_columns_of(corpus: Any, field: str | None) -> Any:
    """A dataset of the `datasets` package would otherwise decode all of its columns, pictures too."""
    if not getattr(corpus, "column_names", None) or not hasattr(corpus, "select_columns"):
        return corpus
    # A transform may make its rows from any of the columns.
    if getattr(corpus, "format", {}).get("type") == "custom":
        return corpus
    return corpus.select_columns(_needed_columns(corpus.column_names, field, "the dataset"))


def _without_arrays(value: Any) -> Any:
    """pandas, and a dataset in NumPy's format, hold lists of messages as arrays of objects."""
    if isinstance(value, Mapping):
        return {key: _without_arrays(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _without_arrays(value.tolist())
    return [_without_arrays(entry) for entry in value] if isinstance(value, list | tuple) else value


def _ids(value: Any, mask: Any) -> NDArray[np.int32]:
    ids = _arguments.array("it", value)
    if ids.ndim != 1 or (ids.size > 0 and ids.dtype.kind not in "iu"):
        found = f"{type(value).__name__} of {ids.dtype} and shape {list(ids.shape)}" if ids.ndim else repr(value)
        raise Error(f"it must be a string, a list of token ids or a list of messages, found {found:.80}")
    if mask is not None:
        kept = _arguments.array("attention_mask", mask)
        if kept.shape != ids.shape:
            raise Error("attention_mask must be as long as input_ids")
        ids = ids[kept != 0]
    if (wrong := ids[(ids < 0) | (ids > np.iinfo(np.int32).max)]).size > 0:
        raise Error(f"{wrong[0]} is not a token id")
    return ids.astype(np.int32, order="C")


def _is_conversation(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_list and len(value) > 0 and (isinstance(value[0], Mapping) or hasattr(value[0], "model_dump"))


def _document(entry: Any, field: str | None) -> Document:
    value = entry.as_py() if hasattr(entry, "as_py") else entry  # an entry of an Arrow column
    record: Mapping[str, Any] = {}
    if isinstance(value, Mapping):
        record, field = value, _field_in(value, field)
        value = record[field]
    if isinstance(value, str):
        return _arguments.text("it", value)
    if _is_conversation(value):
        tools = _without_arrays(record.get("tools"))
        return _chat.variables_json(_without_arrays(value), {"tools": tools, "add_generation_prompt": False}).encode()
    return _ids(value, record.get("attention_mask") if field == "input_ids" else None)


def _documents(entries: Iterable[Any], field: str | None, label: str) -> Iterator[Document]:
    for number, entry in enumerate(entries):
        try:
            document = _document(entry, field)
        except Error as error:
            raise Error(f"{label} {number}: {error}") from None
        yield document


def parquet_documents(path: bytes, field: str | None) -> Iterator[Document]:
    name = os.fsdecode(path)
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise Error(f"{name}: Parquet needs pyarrow. Install it, or the extra strop[parquet]") from None
    try:
        # With these options a row group is read in pieces, and not whole.
        with (
            open(path, "rb") as file,
            pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table,
        ):
            columns = _needed_columns(table.schema_arrow.names, field, name)
            batches = table.iter_batches(256, columns=columns, use_threads=False)
            yield from _documents((row for batch in batches for row in batch.to_pylist()), field, f"{name}: row")
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise Error(f"{name}: it cannot be read as Parquet: {error}") from None


def in_batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    """Lists of about 64 kB."""
    batch: list[Document] = []
    size = 0
    for document in documents:
        batch.append(document)
        size += len(document) + 64
        if size >= 1 << 16:
            yield batch
            batch, size = [], 0
    yield batch


def json_line(document: Document) -> bytes:
    """The line of a JSON Lines file that gives the same document."""
    if isinstance(document, bytes):
        return document + b"\n"
    record = {"text": document} if isinstance(document, str) else {"input_ids": document.tolist()}
    return json.dumps(record).encode() + b"\n"
