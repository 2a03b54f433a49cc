from collections.abc import Sequence

from . import _arguments, _core, _corpus, _edits
from ._core import Error
from ._model import Model
from ._store import Store, tap_names

_DEFAULT_LOADING = (b"exact", "", 0, "auto", True, False, "", b"")


def capture(
    model: Model | _arguments.Path,
    input: _corpus.Corpus,
    taps: str | Sequence[str],
    output: _arguments.Path,
    *,
    dtype: str = "bf16",
    context: int | None = None,
    skip_special: bool = False,
    prepend_bos: bool = False,
    shard: tuple[int, int] = (0, 1),
    format: str = "auto",
    field: str | None = None,
    source: str | None = None,
    target: str | None = None,
    shard_rows: int | None = None,
    edits: _edits.Edits = None,
    edits_name: str | None = None,
    weights: _arguments.Path = "exact",
    kv: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    graphs: bool = True,
    long_context: bool = False,
    revision: str | None = None,
    adapter: _arguments.Path | None = None,
) -> Store:
    """`strop capture`: stores the taps' values for a corpus. The same call again resumes.

    `input` is a file, a folder, a list of `pathlib.Path`, or any iterable of documents, such as a dataset. A document
    is a string, token ids, a list of chat messages, or a dict with one of those under `field`.
    `model` is a `Model`, or else it and the options from `weights` on are as for `load`.
    `edits` apply to every window. If one is a function, resuming and sharding need an `edits_name` that stands for it.
    `shard` is (I, N), and `source` and `target` are --from and --to.
    """
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise Error(f"shard must be a pair (I, N), found {shard!r:.80}")
    options = _core.CaptureOptions()
    options.taps = tap_names(taps)
    options.dtype = _arguments.text("dtype", dtype)
    options.context = 0 if context is None else _arguments.integer("context", context, range(1, 2**31))
    options.skip_special = bool(skip_special)
    options.prepend_bos = bool(prepend_bos)
    options.part, options.parts = (_arguments.integer("shard", number) for number in shard)
    options.format = _arguments.text("format", format)
    options.field = "" if field is None else _arguments.text("field", field)
    options.source = "" if source is None else _arguments.text("source", source)
    options.target = "" if target is None else _arguments.text("target", target)
    options.shard_rows = 0 if shard_rows is None else _arguments.integer("shard_rows", shard_rows, range(1, 2**31))
    options.edits = _edits.native(edits)
    options.edits_name = "" if edits_name is None else _arguments.text("edits_name", edits_name)
    options.set_output(_arguments.path(output))
    loading = (
        _arguments.path(weights),
        "" if kv is None else _arguments.text("kv", kv),
        0 if threads is None else _arguments.integer("threads", threads),
        _arguments.text("device", device),
        bool(graphs),
        bool(long_context),
        "" if revision is None else _arguments.text("revision", revision),
        b"" if adapter is None else _arguments.path(adapter),
    )
    if isinstance(model, Model) and loading != _DEFAULT_LOADING:
        raise Error("this model is loaded already. Give weights, kv, threads, device and the like to strop.load")
    corpus = _corpus.Source(input, options.field or None)
    if corpus.files is not None:
        options.set_files(corpus.files, lambda path: _corpus.in_batches(_corpus.parquet_documents(path, field or None)))
    elif format != "auto":
        raise Error("format describes files, and this input is not read from any. Leave it out")
    else:
        options.set_documents(_corpus.in_batches(corpus.documents))
    if isinstance(model, Model):
        _core.capture_loaded(model._native, options)
    else:
        _core.capture(_arguments.path(model), options, *loading)
    return Store(output)
