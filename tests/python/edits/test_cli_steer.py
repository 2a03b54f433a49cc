import struct

import numpy as np
import pytest
from recorded import MODELS, write_safetensors

import strop

LLAMA = MODELS / "llama"
TAP = "blocks.1.hook_resid_post"
RUN = ["run", LLAMA, "5,9,21", "--ids", "-n", 12]


@pytest.fixture(scope="module")
def model():
    return strop.load(LLAMA)


@pytest.fixture(scope="module")
def vector(model):
    width = model.activations([5], TAP)[TAP].shape[1]
    return np.random.default_rng(0).standard_normal(width).astype(np.float16).astype(np.float32)


def control_vector(name: str, values: np.ndarray) -> bytes:
    entry = struct.pack("<Q", len(name)) + name.encode() + struct.pack("<IQIQ", 1, len(values), 0, 0)
    header = b"GGUF" + struct.pack("<IQQ", 3, 1, 0) + entry
    return header + bytes(-len(header) % 32) + values.tobytes()


def test_every_kind_of_file_steers_as_an_edit_does(ask, model, vector, tmp_path):
    expected = model.generate([5, 9, 21], 12, edits=[strop.Edit(TAP, "add", -2 * vector)]).ids
    assert expected != model.generate([5, 9, 21], 12).ids
    for dtype in ("f2", "f4", "f8"):
        np.save(tmp_path / dtype, vector.astype(dtype))
    write_safetensors(tmp_path / "one.safetensors", {"vector": vector[None]})
    write_safetensors(tmp_path / "a=b.safetensors", {TAP: vector})
    (tmp_path / "control.gguf").write_bytes(control_vector("direction.1", vector))
    named = [f"{TAP}={tmp_path / file}" for file in ("f2.npy", "f4.npy", "f8.npy", "one.safetensors")]
    for source in (*named, tmp_path / "a=b.safetensors", tmp_path / "control.gguf"):
        assert ask(*RUN, "--steer", source, "--steer-scale", -2)["ids"] == expected
    assert ask(*RUN, "--steer", named[0], "--steer", named[1], "--steer-scale", -1)["ids"] == expected


def test_a_wrong_file_is_named(strop_cli, vector, tmp_path):
    np.save(tmp_path / "good", vector)
    np.save(tmp_path / "short", vector[:3])
    np.save(tmp_path / "whole", vector.astype(np.int64))
    np.savez(tmp_path / "archive", vector)
    good = (tmp_path / "good.npy").read_bytes()
    (tmp_path / "cut.npy").write_bytes(good[:-4])
    (tmp_path / "header.npy").write_bytes(good[:40])
    for source, message in [
        ("good.npy", "Give it as TAP=FILE"),
        ("resid=good.npy", 'no tap "resid"'),
        (f"{TAP}=short.npy", f"{TAP}: its value has the shape [3]"),
        (f"{TAP}=whole.npy", "Save them as float32"),
        (f"{TAP}=archive.npz", "it is an archive"),
        (f"{TAP}=cut.npy", "ends before its values do"),
        (f"{TAP}=header.npy", "header is damaged"),
        (f"{TAP}=missing.npy", "missing.npy"),
    ]:
        done = strop_cli(*RUN, "--steer", source, cwd=tmp_path)
        assert done.returncode == 1 and message in done.stderr, done.stderr
    assert strop_cli(*RUN, "--steer-scale", 2).returncode == 2
