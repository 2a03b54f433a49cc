"""`strop store` and `strop bench store`."""

import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import stores
from stores import TAPS, contents, make

import strop


@pytest.fixture
def succeed(strop_cli):
    def run(*arguments):
        result = strop_cli(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def make_part(path, index, count, owns, **options):
    """The part of the standard 100 rows whose documents `owns` chooses."""
    with stores.create(path, "q8", **{"part": (index, count)} | options) as writer:
        stores.append(writer, 100, owns(stores.labels(100)["documents"]))
    return path


def test_info(tmp_path, succeed, strop_cli):
    make(tmp_path, 40, "bf16", settings={"model": "a\x1b[2Jb"})
    info = succeed("store", "info", tmp_path)
    assert (info["rows"], info["shards"], info["dtype"], info["finished"]) == (40, 3, "bf16", True)
    assert {tap["name"]: tap["width"] for tap in info["taps"]} == TAPS
    assert info["settings"] == {"model": "a\x1b[2Jb"}
    assert info["bytes"] == sum(shard.stat().st_size for shard in tmp_path.glob("shard*"))
    text = strop_cli("store", "info", tmp_path).stdout
    assert "narrow" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("owner", [lambda document: document % 3, lambda document: document // 9 * 2])
def test_merged_parts_equal_a_store_written_whole(tmp_path, succeed, owner):
    parts = [make_part(tmp_path / str(i), i, 3, lambda documents, i=i: owner(documents) == i) for i in (2, 0, 1)]
    assert succeed("store", "merge", *parts, "-o", tmp_path / "merged")["rows"] == 100
    assert contents(tmp_path / "merged") == contents(make(tmp_path / "whole", 100, "q8").path)
    assert len(list(tmp_path.iterdir())) == 5


def test_merging_other_stores_keeps_their_documents_apart(tmp_path):
    first, second = make(tmp_path / "a", 20), make(tmp_path / "b", 10, shard_rows=3)
    merged = strop.Store.merge([first.path, second.path], tmp_path / "merged")
    assert merged.labels(slice(None)).documents.tolist() == [0] * 7 + [1] * 7 + [2] * 6 + [3] * 7 + [4] * 3
    np.testing.assert_array_equal(merged.read("wide", slice(20, 30)), second.read("wide", slice(None)))


def test_merge_refuses_what_does_not_belong_together(tmp_path, strop_cli):
    make_part(tmp_path / "0", 0, 2, lambda documents: documents < 5)
    for name, options in {
        "1": {},
        "damaged": {},
        "other": {"settings": {"model": "x"}},
        "of3": {"part": (1, 3)},
    }.items():
        make_part(tmp_path / name, 1, 2, lambda documents: documents >= 5, **options)
    make_part(tmp_path / "overlapping", 1, 2, lambda documents: documents >= 4)
    stores.create(tmp_path / "unfinished", "q8", part=(1, 2)).abandon()
    make(tmp_path / "whole", 5, "q8")
    with (tmp_path / "damaged" / "shard-0000002.safetensors").open("r+b") as file:
        file.seek(4100)
        file.write(b"damage")
    before = sorted(tmp_path.iterdir())
    for names, message in [
        ("0", "part 1/2 of this capture is missing"),
        ("0 1 1", "both are part 1/2"),
        ("0 other", 'setting model is "x", not "none"'),
        ("0 of3", "part is 1/3, not 1/2"),
        ("0 whole", "part is the whole"),
        ("whole whole", "repeats"),
        ("0 unfinished", "is unfinished"),
        ("0 damaged", "shard-0000002.safetensors: the shard is damaged"),
        ("0 overlapping", "document 4 is also in"),
    ]:
        result = strop_cli("store", "merge", *names.split(), "-o", "merged", cwd=tmp_path)
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert "exists already" in strop_cli("store", "merge", "0", "1", "-o", "whole", cwd=tmp_path).stderr
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize(("dtype", "in_npy"), [("f32", "f32"), ("f16", "f16"), ("bf16", "f32"), ("q8", "f32")])
@pytest.mark.parametrize("seed", [None, 5])
def test_exports_hold_the_rows_in_the_order_of_batches(tmp_path, succeed, dtype, in_npy, seed):
    store = make(tmp_path / "store", 41, dtype)
    _, order = next(store.batches("wide", 41, seed, with_rows=True))

    def export(name, *options):
        shuffle = [] if seed is None else ["--seed", seed]
        return succeed("store", "export", store.path, "-o", tmp_path / name, *options, *shuffle)["dtype"]

    assert export("a.npy", "--tap", "wide") == in_npy
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy", mmap_mode="r"), store.read("wide", order))
    export("tokens.npy", "--tap", "strop.token")
    np.testing.assert_array_equal(np.load(tmp_path / "tokens.npy"), stores.labels(41)["tokens"][order])
    kept = export("a.bin", "--tap", "narrow", "--format", "raw")
    assert kept == ("f32" if dtype == "q8" else dtype)
    assert (tmp_path / "a.bin").read_bytes() == store.read("narrow", order, kept).tobytes()

    assert store.export(tmp_path / "a.safetensors", dtype="f32", seed=seed) == "f32"
    tensors = safetensors.numpy.load_file(tmp_path / "a.safetensors")
    for name in TAPS:
        np.testing.assert_array_equal(tensors[name], store.read(name, order))
    np.testing.assert_array_equal(tensors["strop.document"], order // 7)
    assert safetensors.safe_open(tmp_path / "a.safetensors", "numpy").metadata() == {"model": "none"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-o out.npy", 1, "holds one tap"),
        ("-o out.npy --tap none", 1, "no tap named"),
        ("-o out.safetensors --dtype f16", 1, "stored type"),
        ("-o store/manifest.json --format raw --tap wide", 1, "exists already"),
        ("-o out.csv", 2, "--format"),
    ],
)
def test_a_refused_export_writes_nothing(tmp_path, strop_cli, arguments, status, message):
    before = contents(make(tmp_path / "store", 5).path)
    result = strop_cli("store", "export", "store", *arguments.split(), cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["store"]
    assert contents(tmp_path / "store") == before


def test_bench_measures_each_kind_of_work_and_tidies_up(tmp_path, succeed):
    size = ["--rows", 300, "--width", 100, "--batch-size", 64, "--rounds", 1]
    results = succeed("bench", "store", "--dir", tmp_path, "--dtype", "q8", *size)["results"]
    rates = {result["name"]: result["bytes_per_second"]["median"] for result in results}
    assert {"write", "scan, warm", "scan, cold", "random batches, warm", "random batches, cold"} < rates.keys()
    assert min(rates.values()) > 0
    assert not any(tmp_path.iterdir())
