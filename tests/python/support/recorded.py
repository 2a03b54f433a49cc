"""Reads the recorded checkpoints, and writes altered copies of them, with NumPy alone."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from comparison import assert_close

import strop

MODELS = Path(__file__).parents[2] / "data" / "models"
NAMES = sorted(folder.name for folder in MODELS.iterdir() if folder.is_dir())
INDEX = "model.safetensors.index.json"

# NumPy has no bf16, so here uint16 stands for it.
DTYPES = {
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "F64": "<f8",
    "I32": "<i4",
    "I64": "<i8",
    "I8": "i1",
    "U8": "u1",
    "BOOL": "?",
}


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header, data = json.loads(content[8 : 8 + length]), content[8 + length :]
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]]).reshape(entry["shape"]).copy()
        for name, entry in header.items()
    }


def write_safetensors(path: Path, tensors: dict[str, np.ndarray], misalignment: int = 0) -> None:
    header, data = {}, b""
    for name, values in tensors.items():
        dtype = next(spelling for spelling, numpy_type in DTYPES.items() if values.dtype == numpy_type)
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [len(data), len(data) + values.nbytes]}
        data += values.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + misalignment)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def restate(values: np.ndarray, dtype: str) -> np.ndarray:
    """The values of a bf16 tensor in another type. The recorded ones are exact in all three."""
    assert values.dtype == DTYPES["BF16"]
    return values if dtype == "BF16" else (values.astype("<u4") << 16).view("<f4").astype(DTYPES[dtype])


@dataclass
class Recorded:
    """A checkpoint in memory, with the outputs of transformers. record_models.py describes them."""

    config: dict
    tensors: dict[str, np.ndarray]
    ids: list[int]
    rows: list[int]
    logits: np.ndarray
    greedy: list[int]

    @classmethod
    def read(cls, name: str, config: str = "config.json") -> "Recorded":
        reference = read_safetensors(MODELS / name / "reference.bin")
        return cls(
            config=json.loads((MODELS / name / config).read_text()),
            tensors=read_safetensors(MODELS / name / "model.safetensors"),
            logits=reference.pop("logits"),
            **{key: values.tolist() for key, values in reference.items()},
        )

    def write(self, folder: Path, shards: int = 1, misalignment: int = 0) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        files = [f"model-{number + 1:05}-of-{shards:05}.safetensors" for number in range(shards)]
        if shards == 1:
            files = ["model.safetensors"]
        weight_map = {name: files[number % shards] for number, name in enumerate(self.tensors)}
        for file in files:
            tensors = {name: values for name, values in self.tensors.items() if weight_map[name] == file}
            write_safetensors(folder / file, tensors, misalignment)
        if shards > 1:
            (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
        return folder

    def assert_matches(self, folder: Path | str) -> None:
        model = strop.load(folder)
        assert_close(model.logits(self.ids)[self.rows], self.logits)
        assert model.generate(self.ids, max_tokens=len(self.greedy)).ids == self.greedy
