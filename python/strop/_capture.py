from collections.abc import Sequence

from . import _arguments, _core
from ._core import Error
from ._store import Store, tap_names


def capture(
    model: _arguments.Path,
    input: _arguments.Path,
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
    weights: _arguments.Path = "exact",
    kv: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    graphs: bool = True,
    long_context: bool = False,
    revision: str | None = None,
    adapter: _arguments.Path | None = None,
) -> Store:
    """`strop capture`: stores the taps' values for a file's documents. The same call again resumes.

    `model`, `long_context`, `revision` and `adapter` are as for `load`.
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
    _core.capture(
        _arguments.path(model),
        _arguments.path(input),
        _arguments.path(output),
        options,
        _arguments.path(weights),
        "" if kv is None else _arguments.text("kv", kv),
        0 if threads is None else _arguments.integer("threads", threads),
        _arguments.text("device", device),
        bool(graphs),
        bool(long_context),
        "" if revision is None else _arguments.text("revision", revision),
        b"" if adapter is None else _arguments.path(adapter),
    )
    return Store(output)
