"""The store with torch and zarr."""

import json
import os
import signal
import sys

import numpy as np
import pytest
import safetensors.torch
import stores
import torch
import zarr

import strop
from strop.torch import StoreDataset


def test_tensors_are_appended_and_bf16_rounds_as_in_torch(tmp_path):
    rows = torch.randn(2, 9, 45, generator=torch.Generator().manual_seed(0)) * 1e5
    with strop.Store.create(tmp_path, {"x": 45}, "bf16") as writer:
        writer.append({"x": rows.clone().requires_grad_()}, tokens=torch.arange(18).view(2, 9))
        writer.append({"x": rows.bfloat16().mT.contiguous().mT}, documents=7)
    expected = rows.bfloat16().view(18, 45).repeat(2, 1)
    assert torch.equal(safetensors.torch.load_file(tmp_path / "shard-0000000.safetensors")["x"], expected)
    (batch,) = StoreDataset(tmp_path, "x", 36, seed=None, dtype=torch.bfloat16)
    assert (batch.dtype, torch.equal(batch, expected)) == (torch.bfloat16, True)
    assert strop.Store(tmp_path).labels([17, 18]).documents.tolist() == [-1, 7]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 3])
def test_loader_workers_give_the_order_of_batches(tmp_path, workers):
    store = stores.make(tmp_path, 3000, shard_rows=1024)
    options = {"rank": 1, "world_size": 2, "skip_special": True}
    dataset = StoreDataset(store, "wide", 200, seed=4, **options)
    loader = torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=workers, persistent_workers=workers > 0)
    running = store.batches("wide", 1000)  # a fork must not mind a prefetch in the parent
    next(running)
    for epoch, start in ((0, 0), (1, 2)):
        dataset.set_epoch(epoch, start)
        expected = list(store.batches("wide", 200, 4 + epoch, start, **options))
        assert len(loader) == len(expected) == 6 - start
        for found, batch in zip(loader, expected, strict=True):
            np.testing.assert_array_equal(found, batch)


@pytest.mark.parametrize(("format", "dtype", "seed"), [("zarr", "f16", None), ("zarr-zstd", "q8", 2)])
def test_zarr_export(tmp_path, strop_cli, format, dtype, seed):
    store = stores.make(tmp_path / "store", 50, dtype)
    options = ["-o", tmp_path / "out", "--format", format, "--json", *([] if seed is None else ["--seed", seed])]
    env = {"PATH": os.path.dirname(sys.executable)}
    result = strop_cli("store", "export", store.path, *options, env=env)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["dtype"] == ("f16" if dtype == "f16" else "f32")

    group = zarr.open_group(tmp_path / "out", mode="r")
    _, order = next(store.batches("wide", 50, seed, with_rows=True))
    for name in stores.TAPS:
        np.testing.assert_array_equal(group[name][:], store.read(name, order))
    np.testing.assert_array_equal(group["strop.position"][:], order % 7)
    assert (group.metadata.zarr_format, group.attrs["model"]) == (3, "none")
    assert [type(codec).__name__ for codec in group["wide"].compressors] == ["ZstdCodec"] * (format == "zarr-zstd")
    with pytest.raises(strop.Error, match="exists already"):
        store.export(tmp_path / "out", format)


def test_zarr_export_ends_like_the_other_formats(tmp_path, strop_cli, fault):
    store = stores.make(tmp_path / "store", 50, "f16")

    def export(name, env=None, **options):
        env = {"PATH": os.path.dirname(sys.executable), "PYTHONDONTWRITEBYTECODE": "1"} | (env or {})
        done = strop_cli("store", "export", store.path, "-o", tmp_path / name, env=env, **options)
        return done.returncode, done.stderr

    assert export("a.zarr", fault(int(signal.SIGTERM), 3))[0] == -signal.SIGTERM
    assert os.listdir(tmp_path) == ["store"]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, open("/dev/full", "wb") as full:
        assert export("b.zarr", stdout=closed) == (0, "")
        assert export("c.zarr", stdout=full) == (1, "strop: cannot write to standard output: No space left on device\n")


def test_a_zarr_export_takes_over_what_a_killed_one_left(tmp_path, strop_cli, fault):
    store = stores.make(tmp_path / "store")
    env = {"PATH": os.path.dirname(sys.executable), "PYTHONDONTWRITEBYTECODE": "1"} | fault("kill", 3)
    assert strop_cli("store", "export", store.path, "-o", tmp_path / "out.zarr", env=env).returncode != 0
    assert sorted(os.listdir(tmp_path)) == ["out.zarr.partial", "store"]
    store.export(tmp_path / "out.zarr")
    assert sorted(os.listdir(tmp_path)) == ["out.zarr", "store"]


def test_a_zarr_export_is_on_disk_before_it_has_its_name(tmp_path, monkeypatch):
    store, output, flushed, fsync = stores.make(tmp_path / "store"), tmp_path / "out.zarr", set(), os.fsync

    def record(descriptor):
        if not output.exists():
            flushed.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    store.export(output)
    assert flushed >= {path.stat().st_ino for path in [output, *output.rglob("*")]}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.zarr", "store"]
