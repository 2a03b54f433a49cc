"""The writers and readers that bench/store/compare.py times. Each call runs in a process of its own."""

import os
import resource
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Read = Callable[[NDArray[np.int64]], Any]
PERIOD = 4099  # row r holds row r % PERIOD of one random block; a prime, so that a wrong shard does not pass


def block(width: int) -> NDArray[np.float16]:
    return np.random.default_rng(0).standard_normal((PERIOD, width), dtype=np.float32).astype(np.float16)


def pieces(source: NDArray[Any], rows: int) -> Iterator[NDArray[Any]]:
    return (source[: rows - first] for first in range(0, rows, len(source)))


def files_of(path: Path) -> list[Path]:
    return [file for file in [path, *path.rglob("*")] if file.is_file()]


def write_plain(path: Path, source: NDArray[Any], rows: int) -> None:
    with path.open("wb") as file:
        for piece in pieces(source, rows):
            file.write(piece.data)
        file.flush()
        os.fsync(file.fileno())


def write_strop(path: Path, source: NDArray[Any], rows: int) -> None:
    import strop

    with strop.Store.create(path, {"x": source.shape[1]}, dtype="f16") as writer:
        for piece in pieces(source, rows):
            writer.append({"x": piece})


def make_data(path: str, rows: int, width: int) -> None:
    """The name of `path` says which: raw, strop, safetensors, or zarr-CODEC-CHUNK_ROWS."""
    target, source = Path(path), block(width)
    partial = target.with_suffix(".partial")
    if target.name in ("raw", "strop"):
        shutil.rmtree(partial, ignore_errors=True)
        (write_plain if target.name == "raw" else write_strop)(partial, source, rows)
    elif target.name == "safetensors":
        from safetensors.numpy import save_file

        save_file({"x": np.resize(source, (rows, width))}, partial)
    else:
        import zarr

        _, codec, chunk = target.name.split("-")
        array = zarr.create_array(
            partial,
            shape=(rows, width),
            dtype="float16",
            chunks=(int(chunk), width),
            shards=(4096, width) if int(chunk) < 4096 else None,
            compressors=[zarr.codecs.ZstdCodec(level=1)] if codec == "zstd" else None,
            overwrite=True,
        )
        for first in range(0, rows, 4096):
            array[first : first + 4096] = source[np.arange(first, min(rows, first + 4096)) % PERIOD]
    partial.rename(target)
    os.sync()


def open_reader(how: str, path: Path, rows: int, width: int, batch_size: int, threads: int) -> Read:
    if how.startswith("strop"):
        import strop

        strop.set_threads(threads)
        store = strop.Store(path, resident={"strop resident": True, "strop unmapped": False}.get(how))
        return lambda numbers: store.read("x", numbers, None if how == "strop f32" else "stored")
    if how == "zarr":
        import zarr

        array = zarr.open_array(path, mode="r")
        return lambda numbers: array.oindex[numbers]
    if how.startswith("safetensors"):
        import safetensors

        if how == "safetensors slices":
            view = safetensors.safe_open(path, "numpy").get_slice("x")
            return lambda numbers: np.concatenate([view[row : row + 1] for row in numbers.tolist()])
        import torch

        torch.set_num_threads(threads)
        tensor = safetensors.safe_open(path, "pt").get_tensor("x")
        kept = torch.empty(batch_size, width, dtype=torch.float16)
        return lambda numbers: torch.index_select(tensor, 0, torch.from_numpy(numbers), out=kept).numpy()

    mapped = np.memmap(path, np.float16, "r", shape=(rows, width))
    if how == "memmap":
        return lambda numbers: mapped[numbers]
    out, pool = np.empty((batch_size, width), np.float16), ThreadPoolExecutor(threads)

    def take(numbers: NDArray[np.int64]) -> NDArray[np.float16]:
        shares = np.array_split(numbers, threads), np.array_split(out, threads)
        list(pool.map(lambda some, target: np.take(mapped, some, 0, target, "clip"), *shares))
        return out

    return take


def set_cache(path: Path, warm: bool) -> None:
    piece = bytearray(8 << 20)
    for name in files_of(path):
        with name.open("rb", buffering=0) as file:
            if not warm:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while warm and file.readinto(piece):
                pass


def holds_rows(values: NDArray[Any], source: NDArray[Any], numbers: NDArray[np.int64]) -> bool:
    """Row by row, since a whole expected batch takes longer to build than any reader needs."""
    pairs = zip(values, (numbers % PERIOD).tolist(), strict=True)
    return all(row.tobytes() == source[number].tobytes() for row, number in pairs)


def time_reads(
    how: str, path: str, rows: int, width: int, batches: int, batch_size: int, threads: int, warm: bool, seconds: float
) -> dict[str, float]:
    """Times a fresh reader's first pass, which stops early after `seconds`, and if it is warm and quick, its third."""
    expected = block(width).astype(np.float32) if how == "strop f32" else block(width)
    order = np.random.default_rng(1).permutation(rows)[: batches * batch_size].reshape(batches, batch_size)
    set_cache(Path(path), warm)
    read = open_reader(how, Path(path), rows, width, batch_size, threads)

    def one_pass(check: bool) -> float:
        done, spent = 0, 0.0
        while done < batches and spent < seconds:
            start = time.perf_counter()
            values = read(order[done])
            spent += time.perf_counter() - start
            if check and not holds_rows(values, expected, order[done]):
                raise ValueError(f"{how} read batch {done} wrongly")
            done += 1
        return done * batch_size * width * 2 / spent

    rates = [one_pass(check=True)]
    if warm and rates[0] * seconds > 4 * batch_size * width * 2:
        rates += [one_pass(check=how.startswith("strop")), one_pass(check=False)]  # Strop reads again by another route
    return {"rate": rates[0], "third": rates[-1]}


def time_write(how: str, path: str, rows: int, width: int) -> dict[str, float]:
    target, source = Path(path), block(width)
    values = source.astype(np.float32) if how == "strop from f32" else source
    write = write_plain if how == "plain" else write_strop
    write(target, values, 1)  # imports are not timed
    shutil.rmtree(target) if target.is_dir() else target.unlink()
    start, cpu = time.perf_counter(), time.process_time()
    write(target, values, rows)
    figures = {"rate": rows * width * 2 / (time.perf_counter() - start), "cpu": time.process_time() - cpu}
    shutil.rmtree(target) if target.is_dir() else target.unlink()
    os.sync()
    return figures


def peak_memory(how: str, path: str, rows: int, width: int, batch_size: int) -> int:
    """Peak resident bytes of a process that writes a store, or that makes one shuffled pass over all of it."""
    import strop

    if how == "write":
        write_strop(Path(path), block(width), rows)
    elif sum(len(batch) for batch in strop.Store(path).batches("x", batch_size)) != rows:
        raise ValueError("the pass did not give every row")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
