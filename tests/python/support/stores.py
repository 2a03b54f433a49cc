"""What the store's tests share. Run as a script, it records tests/data/stores, which is done once for each version."""

import ctypes
import ctypes.util
import functools
import json
import sys
from pathlib import Path

import numpy as np

import strop

SAMPLES = Path(__file__).parents[2] / "data" / "stores"
DTYPES = ["f32", "f16", "bf16", "q8"]
TAPS = {"wide": 203, "narrow": 3}


def values(rows: int, width: int) -> np.ndarray:
    """Full mantissas, and no random generator, whose stream NumPy may change."""
    numbers = np.arange(rows * width, dtype=np.uint64)
    return ((numbers * numbers * 2654435761 % 1000003) / 250000.75 - 2).astype(np.float32).reshape(rows, width)


def labels(rows: int) -> dict[str, np.ndarray]:
    """Documents of seven rows that start with token 1."""
    numbers = np.arange(rows)
    return {"tokens": np.where(numbers % 7, numbers + 10, 1), "documents": numbers // 7, "positions": numbers % 7}


def append(writer: strop.StoreWriter, rows: int, chosen: object = slice(None)) -> None:
    """Appends the chosen rows of the standard content with that many rows."""
    taps = {name: values(rows, width)[chosen] for name, width in TAPS.items()}
    writer.append(taps, **{name: label[chosen] for name, label in labels(rows).items()})


def create(path: Path, dtype: str = "f32", **options: object) -> strop.StoreWriter:
    usual = {"settings": {"model": "none"}, "special_tokens": [1], "shard_rows": 16}
    return strop.Store.create(path, TAPS, dtype, **usual | options)


def make(path: Path, rows: int = 100, dtype: str = "f32", **options: object) -> strop.Store:
    with create(path, dtype, **options) as writer:
        append(writer, rows)
    return strop.Store(path)


def contents(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def header_of(shard: Path) -> tuple[int, dict]:
    """Where the data starts, and the tensors."""
    data = shard.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return start, json.loads(data[8:start])


@functools.cache
def _xxhash() -> ctypes.CDLL:
    library = ctypes.CDLL(ctypes.util.find_library("xxhash"))
    library.XXH3_64bits.restype = ctypes.c_uint64
    return library


def xxh3(data: bytes) -> int:
    return _xxhash().XXH3_64bits(data, ctypes.c_size_t(len(data)))


def row_hash(row: bytes) -> int:
    """As docs/reference/formats.md describes it."""
    if len(row) <= 128:
        return xxh3(row)
    words = np.frombuffer(row + bytes(-len(row) % 64), "<u8")
    keyed = words ^ np.resize(np.array([xxh3(bytes([n])) for n in range(128)], "<u8"), len(words))
    terms = (keyed & 0xFFFFFFFF) * (keyed >> 32)
    products = np.zeros(4, "<u8")
    for first in range(0, len(words), 128):
        products = (products << 7 | products >> 57) + terms[first : first + 128].reshape(-1, 4).sum(axis=0)
    return xxh3(words.reshape(-1, 4).sum(axis=0).tobytes() + products.tobytes())


def edit_manifest(folder: Path, old: str, new: str) -> None:
    """Also renews its checksum."""
    body = (folder / "manifest.json").read_text().partition(' "checksum"')[0]
    assert old in body
    body = body.replace(old, new)
    (folder / "manifest.json").write_text(f'{body} "checksum": "{xxh3(body.encode()):016x}"\n}}\n')


def widen(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def decode_q8(packed: np.ndarray, width: int) -> np.ndarray:
    """As docs/reference/store.md describes it."""
    blocks, count = -(-width // 32), min(width, max(4, -(-width // 64)))
    tail = packed[:, width + width % 2 :].copy().view(np.uint16)
    scales, outliers, columns = np.split(tail, [blocks, blocks + count], axis=1)
    rows = packed[:, :width].view(np.int8) * widen(scales).repeat(32, axis=1)[:, :width]
    np.put_along_axis(rows, columns, widen(outliers), axis=1)
    return rows


if __name__ == "__main__":
    for dtype in DTYPES:
        make(SAMPLES / f"v{sys.argv[1]}-{dtype}", 6, dtype, shard_rows=4)
