"""The activation store."""

import math
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core
from ._core import Error
from ._store_writer import StoreWriter

# NumPy has no bf16, so that comes as its bits; q8 comes as its packed rows.
NUMPY_TYPES = {"f32": "float32", "f16": "float16", "bf16": "uint16", "q8": "uint8"}
_FILE_FORMATS = ("raw", "npy", "safetensors")  # in the order of ExportFormat
_COUNT = range(2**63)
_POSITIVE = range(1, 2**63)
_SEED = range(2**64)


class Labels(NamedTuple):
    """Where rows came from; -1 where the writer did not say."""

    tokens: NDArray[np.int32]
    documents: NDArray[np.int64]
    positions: NDArray[np.int32]


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise Error(f"{name} must be a list, found {type(values).__name__}")
    return list(values)


def _items(name: str, values: Any) -> list[tuple[str, Any]]:
    if not isinstance(values, Mapping):
        raise Error(f"{name} must be a dict, found {type(values).__name__}")
    return [(_arguments.text(f"a key of {name}", key), value) for key, value in values.items()]


def _above_zero(name: str, value: object) -> float:
    if not 0 < (number := _arguments.number(name, value)) < math.inf:
        raise Error(f"{name} must be a finite number above 0, found {number}")
    return number


def tap_names(taps: str | Sequence[str]) -> list[str]:
    return [
        _arguments.text("a tap's name", name) for name in ([taps] if isinstance(taps, str) else _listed("taps", taps))
    ]


def _shaped(data: NDArray[np.uint8], rows: int, dtype: str, width: int) -> NDArray[Any]:
    values = data.view(NUMPY_TYPES[dtype])
    return values.reshape(rows, values.size // rows if rows else width)


class Batches(Iterator[Any]):
    """One pass over a store. Its length is the number of batches that are left."""

    def __init__(self, batches: _core.StoreBatches, taps: str | list[str], dtype: str, with_rows: bool) -> None:
        self._batches, self._taps, self._dtype, self._with_rows = batches, taps, dtype, with_rows
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._batches.remaining

    def __next__(self) -> Any:
        with self._lock:
            batch = self._batches.next()
        if batch is None:
            raise StopIteration
        blocks, rows = batch
        arrays = [block.view(NUMPY_TYPES[self._dtype]).reshape(len(rows), -1) for block in blocks]
        values = arrays[0] if isinstance(self._taps, str) else dict(zip(self._taps, arrays, strict=True))
        return (values, rows) if self._with_rows else values


class Store:
    """The rows that a store had committed when it was opened. Threads may share it, and it can be pickled.

    Mapping cached shards is faster than copying them, but counts as resident memory. A first shuffled pass maps up to
    1 GiB of stores in a process, and later passes a store of up to a quarter of RAM. `resident=True` allows that
    quarter from the first pass, and `resident=False` maps nothing.
    """

    def __init__(self, path: _arguments.Path, *, resident: bool | None = None) -> None:
        self._open(path, resident)
        if not self.finished:
            warnings.warn(
                f"{self.path}: the store is unfinished, and has only the {len(self)} rows committed so far. "
                "Wait for its writer, or run that again to resume",
                stacklevel=2,
            )

    def _open(self, path: _arguments.Path, resident: bool | None) -> None:
        self._resident = None if resident is None else bool(resident)
        # Kept, and pickled too, so that no later epoch or loader worker reads a whole tap for them again.
        self._median_norms: dict[str, float] = {}
        self._rows_above: dict[tuple[str, float], NDArray[np.int64]] = {}
        self._reader = _core.StoreReader(_arguments.path(path), self._resident)
        layout = self._reader.layout
        self.path = Path(os.fsdecode(_arguments.path(path))).absolute()
        self.taps: dict[str, int] = dict(layout.taps)
        self.dtype: str = layout.dtype
        self.settings: dict[str, str] = layout.settings
        self.special_tokens: list[int] = layout.special_tokens
        self.finished: bool = self._reader.finished

    @staticmethod
    def create(
        path: _arguments.Path,
        taps: Mapping[str, int],
        dtype: str | None = None,
        *,
        settings: Mapping[str, str] | None = None,
        special_tokens: Iterable[int] = (),
        shard_rows: int | None = None,
        part: tuple[int, int] | None = None,
        resume: bool = False,
    ) -> StoreWriter:
        """Starts a store in a new or empty folder. `taps` maps names to widths; `dtype` is f32, f16, bf16 or q8.

        The default type is that of the store that is resumed, or else f32, which loses nothing.
        With `resume`, a store of the same arguments is continued from `writer.rows`. `part` is (index, count).
        """
        layout = _core.StoreLayout()
        layout.taps = [
            (name, _arguments.integer(f"the width of {name}", n, _COUNT)) for name, n in _items("taps", taps)
        ]
        if dtype is None:
            begun = resume and os.path.exists(os.path.join(_arguments.path(path), b"manifest.json"))
            dtype = open_quietly(path).dtype if begun else "f32"
        layout.dtype = _arguments.text("dtype", dtype)
        pairs = _items("settings", {} if settings is None else settings)
        layout.settings = {key: _arguments.text(f"setting {key}", value) for key, value in pairs}
        layout.special_tokens = [_arguments.integer("a token", n) for n in _listed("special_tokens", special_tokens)]
        if shard_rows is not None:
            layout.shard_rows = _arguments.integer("shard_rows", shard_rows, _POSITIVE)
        if part is not None:
            numbers = [_arguments.integer("part", number) for number in _listed("part", part)]
            if len(numbers) != 2:
                raise Error(f"part must be (index, count), found {numbers}")
            layout.set_part(*numbers)
        return StoreWriter(_core.StoreWriter(_arguments.path(path), layout, bool(resume)), dict(layout.taps))

    @staticmethod
    def merge(stores: Iterable[_arguments.Path], output: _arguments.Path) -> "Store":
        """Joins the parts of a capture, or stores with the same settings, in a new or empty folder."""
        _core.merge_stores([_arguments.path(store) for store in _listed("stores", stores)], _arguments.path(output))
        return Store(output)

    def __len__(self) -> int:
        return self._reader.rows

    def __repr__(self) -> str:
        state = "" if self.finished else "unfinished, "
        return f"<strop.Store {str(self.path)!r}: {state}{len(self)} rows of {self.dtype}, taps {self.taps}>"

    def __reduce__(self) -> tuple[Any, ...]:
        known = {"_median_norms": self._median_norms, "_rows_above": self._rows_above}
        return _reopen, (self.path, len(self), self._reader.digest, self._resident), known

    def read(self, name: str, rows: Any, dtype: Any = None) -> NDArray[Any]:
        """A tap's values for a sequence or a slice of row numbers, as float32 [len(rows), width].

        `dtype="stored"`, or the stored type's name, skips the conversion: bf16 then comes as uint16, and q8 as bytes.
        """
        numbers, wanted = self._row_numbers(rows), self._dtype_name(dtype)
        data = self._reader.read(_arguments.text("name", name), numbers, wanted)
        return _shaped(data, len(numbers), wanted, self.taps[name])

    def labels(self, rows: Any) -> Labels:
        """The token id, document and position of each of these rows."""
        return Labels(*self._reader.labels(self._row_numbers(rows)))

    def median_norm(self, name: str) -> float:
        """The median Euclidean norm of a tap's rows, or of a sample of 16,384 that depends only on their number."""
        if _arguments.text("name", name) not in self._median_norms:
            self._median_norms[name] = self._reader.median_norm(name)
        return self._median_norms[name]

    def rows_above_norm(self, name: str, limit: float) -> NDArray[np.int64]:
        """The numbers of the rows whose norm is above `limit` or is NaN. The first call reads the whole tap."""
        key = _arguments.text("name", name), _above_zero("limit", limit)
        if key not in self._rows_above:
            self._rows_above[key] = self._reader.rows_above_norm(*key)
        return self._rows_above[key].copy()

    def batches(
        self,
        name: str | Sequence[str],
        batch_size: int,
        seed: int | None = 0,
        start: int = 0,
        *,
        dtype: Any = None,
        rank: int = 0,
        world_size: int = 1,
        step: int = 1,
        drop_last: bool = False,
        skip_special: bool = False,
        min_position: int = 0,
        max_norm_ratio: float | None = None,
        skip_rows: Any = (),
        with_rows: bool = False,
    ) -> Batches:
        """Every row once, in an order that depends only on the seed and the number of rows; None keeps stored order.

        Several names give dicts of arrays. The ranks take the batches in turn, and of its own a rank takes every
        `step`th from number `start`. `drop_last` gives every rank the same number of full batches. `with_rows` gives
        (values, row numbers).

        These leave rows out before shuffling: `skip_special`; `min_position`, which in a capture counts from the start
        of a window; `max_norm_ratio`, for norms above that many times the median, in any of the named taps; and
        `skip_rows`, which holds row numbers.
        """
        options = _core.BatchOptions()
        options.batch_size = _arguments.integer("batch_size", batch_size, _POSITIVE)
        options.seed = None if seed is None else _arguments.integer("seed", seed, _SEED)
        options.start = _arguments.integer("start", start, _COUNT)
        options.rank = _arguments.integer("rank", rank, _COUNT)
        options.world_size = _arguments.integer("world_size", world_size, _POSITIVE)
        options.step = _arguments.integer("step", step, _POSITIVE)
        options.drop_last = bool(drop_last)
        options.skip_tokens = self.special_tokens if skip_special else []
        options.min_position = _arguments.integer("min_position", min_position, range(2**31))
        names, wanted = tap_names(name), self._dtype_name(dtype)
        skipped = [self._row_numbers(skip_rows, "skip_rows")]
        if max_norm_ratio is not None:
            skipped += [self._outliers(tap, _above_zero("max_norm_ratio", max_norm_ratio)) for tap in names]
        options.set_skip_rows(np.concatenate(skipped))
        batches = _core.StoreBatches(self._reader, names, wanted, options)
        return Batches(batches, name if isinstance(name, str) else names, wanted, with_rows)

    def scan(self, name: str | Sequence[str], batch_size: int = 4096, **options: Any) -> Batches:
        """`batches` in stored order."""
        return self.batches(name, batch_size, seed=None, **options)

    def verify(self) -> None:
        """Reads every byte, and raises Error, naming the shard, if one is damaged or holds NaN or infinity."""
        self._reader.verify()

    def export(
        self,
        path: _arguments.Path,
        format: str | None = None,
        *,
        taps: str | Sequence[str] = (),
        dtype: Any = None,
        seed: int | None = None,
    ) -> str:
        """Checks the store and writes it as raw, npy, safetensors, zarr or zarr-zstd; by default, by the extension.

        A seed gives the order of `batches`. Returns the type written: the stored one if the format has it, else f32.
        """
        output = Path(os.fsdecode(_arguments.path(path)))
        format = output.suffix[1:] if format is None else format
        wanted = "" if dtype is None else self._dtype_name(dtype)
        seed = None if seed is None else _arguments.integer("seed", seed, _SEED)
        if format in ("zarr", "zarr-zstd"):
            from ._store_zarr import export_zarr

            return export_zarr(self, output, tap_names(taps), wanted, seed, zstd=format == "zarr-zstd")
        if format not in _FILE_FORMATS:
            raise Error(f"format must be raw, npy, safetensors, zarr or zarr-zstd, found {format!r:.40}")
        return self._reader.export(os.fsencode(output), _FILE_FORMATS.index(format), tap_names(taps), wanted, seed)

    def _outliers(self, name: str, ratio: float) -> NDArray[np.int64]:
        if len(self) == 0:
            return np.empty(0, np.int64)
        if not 0 < (median := self.median_norm(name)) < math.inf:
            raise Error(f"the median norm of {name} is {median}, so max_norm_ratio cannot tell its outliers")
        return self.rows_above_norm(name, ratio * median)

    def _dtype_name(self, dtype: Any) -> str:
        if dtype is None:
            return "f32"
        # Takes NumPy's and torch's types by their names.
        name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
        if name in ("stored", NUMPY_TYPES[self.dtype]):
            return self.dtype
        return {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}.get(name, name)

    def _row_numbers(self, rows: Any, name: str = "rows") -> NDArray[np.int64]:
        if isinstance(rows, slice):
            try:
                return np.arange(*rows.indices(len(self)), dtype=np.int64)
            except (TypeError, ValueError) as error:
                raise Error(f"{name} is not a usable slice: {error}") from None
        numbers = _arguments.array(name, rows)
        if numbers.ndim != 1 or (numbers.size > 0 and numbers.dtype.kind not in "iu"):
            raise Error(f"{name} must be a sequence of integers, found {numbers.dtype} of shape {list(numbers.shape)}")
        return np.require(numbers, np.int64, ["C", "A"])


def open_quietly(path: _arguments.Path, resident: bool | None = None) -> Store:
    """For a caller who knows already whether the store is finished."""
    store = Store.__new__(Store)
    store._open(path, resident)
    return store


def _reopen(path: Path, rows: int, digest: int, resident: bool | None) -> Store:
    store = open_quietly(path, resident)
    # With another length, this process would shuffle differently from its peers.
    if len(store) != rows:
        raise Error(f"{path}: the store has {len(store)} rows now, and had {rows}. Wait until its writer has finished")
    if store._reader.digest != digest:
        raise Error(f"{path}: the store has been rewritten since it was opened. Open it again")
    return store
