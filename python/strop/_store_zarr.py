"""Exports a store through the zarr package. `strop store export` starts `main`."""

import contextlib
import errno
import fcntl
import json
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from ._core import Error
from ._store import NUMPY_TYPES, Store, open_quietly

_CHUNK_BYTES = 1 << 20
_CHUNKS_IN_SHARD = 32
_LABELS = {"strop.token": "int32", "strop.document": "int64", "strop.position": "int32"}  # in the order of Labels


def _write_group(store: Store, folder: Path, taps: list[str], dtype: str, seed: int | None, zstd: bool) -> None:
    import zarr

    group = zarr.create_group(folder, zarr_format=3, attributes=store.settings)
    compressors = [zarr.codecs.ZstdCodec()] if zstd else None
    for name in taps:
        row = store.read(name, [0] if len(store) else [], dtype)
        chunk = max(1, min(_CHUNK_BYTES // (row.shape[1] * row.itemsize), len(store)))
        shard = chunk * _CHUNKS_IN_SHARD
        array = group.create_array(
            name,
            shape=(len(store), row.shape[1]),
            dtype=NUMPY_TYPES[dtype],
            chunks=(chunk, row.shape[1]),
            shards=(shard, row.shape[1]),
            compressors=compressors,
        )
        for number, values in enumerate(store.batches(name, shard, seed, dtype=dtype)):
            array[number * shard : number * shard + len(values)] = values

    chunk = max(1, min(_CHUNK_BYTES // 8, len(store)))
    arrays = [
        group.create_array(name, shape=(len(store),), dtype=kind, chunks=(chunk,), compressors=compressors)
        for name, kind in _LABELS.items()
    ]
    for number, (_, rows) in enumerate(store.batches([], chunk, seed, with_rows=True)):
        for array, labels in zip(arrays, store.labels(rows), strict=True):
            array[number * chunk : number * chunk + len(rows)] = labels


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some file systems do not flush folders.
        if not path.is_dir() or error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
            raise
    finally:
        os.close(descriptor)


def _require_unused(output: Path) -> None:
    if os.path.lexists(output):
        raise Error(f"{output}: it exists already. Remove it, or choose another name")


@contextlib.contextmanager
def _staged(output: Path) -> Iterator[Path]:
    """A place in OUTPUT.partial, which is taken over from a killed export and removed at the end."""
    folder = output.with_name(f"{output.name}.partial")
    group = folder / ".strop-group"
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"{output}: another process is writing it. Wait for it, or choose another name") from None
        except OSError:
            pass  # This file system has no locks.
        try:
            shutil.rmtree(group, ignore_errors=True)
            yield group
        finally:
            shutil.rmtree(group, ignore_errors=True)
            with contextlib.suppress(OSError):
                folder.rmdir()


def export_zarr(store: Store, output: Path, taps: list[str], dtype: str, seed: int | None, zstd: bool) -> str:
    try:
        import zarr
    except ImportError:
        raise Error("zarr export needs the zarr package, version 3. Run: pip install 'zarr>=3'") from None
    if int(zarr.__version__.split(".")[0]) < 3:
        raise Error(f"zarr export needs zarr 3, found {zarr.__version__}. Run: pip install 'zarr>=3'")
    _require_unused(output)
    dtype = dtype or ("f16" if store.dtype == "f16" else "f32")
    store._reader.require_intact()
    try:
        with _staged(output) as group:
            _write_group(store, group, list(dict.fromkeys(taps or store.taps)), dtype, seed, zstd)
            # zarr reads a chunk that a crash has lost as zeros, so all are on disk before the group has its name.
            for path in [*group.rglob("*"), group]:
                _flush(path)
            _require_unused(output)
            group.rename(output)
        _flush(output.parent)
    except (OSError, ValueError) as error:
        raise Error(f"{output}: zarr cannot write it: {error}") from None
    return dtype


class _Signalled(BaseException):
    pass


def _stop(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    raise _Signalled(number)


def main(folder: str, output: str, format: str, dtype: str, seed: str, style: str, *taps: str) -> None:
    # As in the executable, the unfinished folder is removed before a signal ends the process.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        _export_and_report(folder, output, format, dtype, seed, style, taps)
    except Error as error:
        sys.exit(f"strop: {error}")
    except _Signalled as stop:
        signal.raise_signal(stop.args[0])


def _export_and_report(
    folder: str, output: str, format: str, dtype: str, seed: str, style: str, taps: tuple[str, ...]
) -> None:
    store = open_quietly(folder)
    written = store.export(output, format, taps=taps, dtype=dtype or None, seed=int(seed) if seed else None)
    result = {"path": output, "format": format, "rows": len(store), "dtype": written}
    text = json.dumps(result) if style == "json" else "\n".join(f"{key:8}{value}" for key, value in result.items())
    try:
        # Unbuffered, or Python would try again at exit and complain.
        os.write(sys.stdout.fileno(), os.fsencode(text + "\n"))
    except BrokenPipeError:
        pass
    except OSError as error:
        raise Error(f"cannot write to standard output: {error.strerror}") from None
