"""Writing and reading a store from Python."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import stores
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from stores import DTYPES, TAPS, contents, make, values

import strop

TOLERANCE = {"f32": 0, "f16": 2**-10, "bf16": 2**-7, "q8": 2**-6}  # for values below 2


def round_trip(path, rows, dtype):
    with strop.Store.create(path, {"x": rows.shape[-1]}, dtype) as writer:
        writer.append({"x": rows})
    return strop.Store(path).read("x", slice(None))


def visited(store, batch_size, **options):
    return [rows.tolist() for _, rows in store.batches("narrow", batch_size, with_rows=True, **options)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make(tmp_path_factory.mktemp("store"), 300)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_and_labels_come_back(tmp_path, dtype):
    store = make(tmp_path, 50, dtype)
    assert (len(store), store.taps, store.dtype, store.finished) == (50, TAPS, dtype, True)
    chosen = [49, 0, 15, 16, 17, 17, 3, *range(50)]
    for name, width in TAPS.items():
        rows = store.read(name, chosen)
        assert rows.dtype == np.float32
        np.testing.assert_allclose(rows, values(50, width)[chosen], rtol=0, atol=TOLERANCE[dtype])
        assert store.read(name, []).shape == (0, width)
    for name, label in stores.labels(50).items():
        np.testing.assert_array_equal(getattr(store.labels(chosen), name), label[chosen])


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_and_safetensors_read_the_shards(tmp_path, dtype):
    store = make(tmp_path, 40, dtype)
    shards = sorted(tmp_path.glob("*.safetensors"))
    assert len(shards) == 3
    stored = store.read("wide", slice(None), "stored")
    for number, shard in enumerate(shards):
        expected = stored[16 * number : 16 * number + 16]
        tensors = dict(safetensors.deserialize(shard.read_bytes()))
        assert bytes(tensors["wide"]["data"]) == expected.tobytes()
        assert np.frombuffer(tensors["strop.document"]["data"], np.int64)[0] == 16 * number // 7
        start, header = stores.header_of(shard)
        assert all((start + header[name]["data_offsets"][0]) % 4096 == 0 for name in TAPS)
        mapped = np.memmap(shard, stored.dtype, "r", start, tuple(header["wide"]["shape"]))
        np.testing.assert_array_equal(mapped, expected)
    decode = {"bf16": stores.widen, "q8": lambda packed: stores.decode_q8(packed, 203)}.get(dtype, np.float32)
    np.testing.assert_array_equal(decode(stored), store.read("wide", slice(None)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("version", [1, 2])
def test_every_version_opens_whole(tmp_path, dtype, version):
    sample, fresh = strop.Store(stores.SAMPLES / f"v{version}-{dtype}"), make(tmp_path, 6, dtype, shard_rows=4)
    sample.verify()
    np.testing.assert_allclose(sample.read("wide", range(6)), values(6, 203), rtol=0, atol=TOLERANCE[dtype])
    np.testing.assert_array_equal(sample.labels(range(6)), fresh.labels(range(6)))
    np.testing.assert_array_equal(next(sample.batches("wide", 6, seed=5)), next(fresh.batches("wide", 6, seed=5)))
    assert (contents(fresh.path) == contents(sample.path)) == (version == 2)


def test_an_unfinished_version_1_store_resumes_as_it_was_begun(tmp_path):
    folder = shutil.copytree(stores.SAMPLES / "v1-unfinished", tmp_path / "store")
    with stores.create(folder, None, shard_rows=4, resume=True) as writer:
        assert writer.rows == 4
        stores.append(writer, 6, slice(4, 6))
    assert contents(folder) == contents(stores.SAMPLES / "v1-f16")
    merged = strop.Store.merge([folder], tmp_path / "merged")
    assert contents(merged.path) == contents(stores.SAMPLES / "v2-f16")


@pytest.mark.parametrize("width", [32, 33, 1024])
def test_checksums_are_as_documented(tmp_path, width):
    round_trip(tmp_path, values(5, width), "f32")
    shard = tmp_path / "shard-0000000.safetensors"
    (start, header), tensors = stores.header_of(shard), load_file(shard)
    whole = stores.xxh3(shard.read_bytes()[: start + header["strop.checksum.0"]["data_offsets"][0]])
    assert json.loads((tmp_path / "manifest.json").read_text())["shard_checksums"] == [f"{whole:016x}"]
    for column, name in enumerate([*strop.Store(tmp_path).taps, "strop.document", "strop.token", "strop.position"]):
        expected = [
            (stores.row_hash(tensors[name][row].tobytes()) + whole + 5 * column + row) % 2**32 for row in range(5)
        ]
        assert tensors[f"strop.checksum.{column}"].view(np.uint32).tolist() == expected


def test_the_default_type_loses_nothing(tmp_path):
    rows = np.array([[2e-8, 1e-30, 1e30, 1 / 3]], np.float32)
    with strop.Store.create(tmp_path, {"x": 4}) as writer:
        writer.append({"x": rows})
    np.testing.assert_array_equal(strop.Store(tmp_path).read("x", [0]), rows)


def test_f16_rounds_as_numpy_does_and_keeps_what_is_not_finite(tmp_path):
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((64, 45)) * 10.0 ** rng.uniform(-9, 4, (64, 45))).astype(np.float32)
    rows[0, :5] = [np.nan, np.inf, -np.inf, 65504, -0.0]
    np.testing.assert_array_equal(round_trip(tmp_path, rows, "f16"), rows.astype(np.float16))


@pytest.mark.parametrize(("row", "column"), [(0, 0), (10, 202), (39, 100)])
def test_f16_overflow_names_the_tap_and_takes_no_row(tmp_path, row, column):
    rows = {name: values(40, width) for name, width in TAPS.items()}
    rows["wide"][row, column] = -70000
    with stores.create(tmp_path / "a", "f16") as writer:
        stores.append(writer, 30, slice(5))
        with pytest.raises(strop.Error, match=rf"tap wide has the value -70000 in row {row} .*65504.*bf16"):
            writer.append(rows)
        stores.append(writer, 30, slice(5, 30))
    assert contents(tmp_path / "a") == contents(make(tmp_path / "b", 30, "f16").path)
    assert round_trip(tmp_path / "c", rows["wide"], "bf16")[row, column] == pytest.approx(-70000, rel=2**-8)


@pytest.mark.parametrize("channels", [[5], [100, 101, 102, 103], [0, 64, 138, 378, 447, 481, 482, 767]])
def test_q8_survives_outlier_channels(tmp_path, channels):
    rows = np.random.default_rng(0).standard_normal((50, 768), dtype=np.float32)
    rows[:, channels] *= 1e5
    error = round_trip(tmp_path, rows, "q8") - rows
    assert np.sqrt(np.mean(np.delete(error, channels, axis=1) ** 2)) < 0.006
    assert np.abs(error[:, channels] / rows[:, channels]).max() <= 2**-8
    assert strop.Store(tmp_path).read("x", [0], "stored").nbytes == 768 * 9 // 8


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_q8_refuses_what_it_cannot_hold(tmp_path, value):
    with pytest.raises(strop.Error, match="tap x has the value"):
        round_trip(tmp_path, np.array([[1, value]], np.float32), "q8")


def test_any_array_layout_is_accepted(tmp_path):
    rows = values(12, 10).astype(np.float16)
    forms = [rows.reshape(3, 4, 10), np.asfortranarray(rows), rows.astype(">f8"), rows.repeat(2, 1)[:, ::2]]
    with strop.Store.create(tmp_path, {"x": 10}, "f32") as writer:
        for form in [*forms, rows.tolist(), rows[:0]]:
            writer.append({"x": form})
    store = strop.Store(tmp_path)
    np.testing.assert_array_equal(store.read("x", slice(None)), np.tile(rows, (5, 1)))
    assert [label.tolist() for label in store.labels([7])] == [[-1]] * 3


def test_names_and_settings_stay_text(tmp_path):
    name = 'a"\\/\n名前' + "\x01" * 200
    with strop.Store.create(tmp_path, {name: 2}, "f32", settings={name: name}) as writer:
        writer.append({name: values(1, 2)})
    assert strop.Store(tmp_path).settings == json.loads((tmp_path / "manifest.json").read_text())["settings"]
    assert strop.Store(tmp_path).settings == {name: name}
    np.testing.assert_array_equal(safetensors.numpy.load_file(next(tmp_path.glob("shard*")))[name], values(1, 2))


def test_an_empty_store(tmp_path):
    store = make(tmp_path, 0)
    store.verify()
    assert (len(store), list(store.batches("wide", 4))) == (0, [])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 400), st.integers(0, 2**64 - 1), st.integers(1, 5), st.integers(0, 12), st.integers(1, 3))
def test_batches_are_one_permutation_however_it_is_divided(store, size, seed, ranks, start, step):
    whole = visited(store, size, seed=seed)
    assert sorted(sum(whole, [])) == list(range(300))
    assert sum(whole, []) == visited(store, 300, seed=seed)[0]
    assert all(len(batch) == size for batch in whole[:-1])
    for rank in range(ranks):
        share = {"seed": seed, "rank": rank, "world_size": ranks}
        assert visited(store, size, start=start, step=step, **share) == whole[rank::ranks][start::step]
        assert visited(store, size, drop_last=True, **share) == whole[rank::ranks][: 300 // size // ranks]
        assert len(store.batches("wide", size, start=start, **share)) == len(whole[rank::ranks][start:])


def test_batches_hold_their_rows_even_if_they_are_kept(tmp_path):
    store = make(tmp_path, 2000, shard_rows=300)
    for batch, rows in list(store.batches(list(TAPS), 250, with_rows=True)):
        for name, width in TAPS.items():
            np.testing.assert_array_equal(batch[name], values(2000, width)[rows])
    np.testing.assert_array_equal(np.concatenate(list(store.scan("wide", 700))), values(2000, 203))


def test_the_shuffle_is_global_and_never_changes(tmp_path, store):
    with strop.Store.create(tmp_path, {"narrow": 1}) as writer:
        writer.append({"narrow": np.zeros((100_000, 1))})
    for seed in range(3):
        order = np.array(visited(strop.Store(tmp_path), 100_000, seed=seed)[0])
        # Chi-squared, for place against row and for one row against the next: 99 or fewer degrees of freedom.
        for other in (np.arange(100_000), np.roll(order, 1)):
            assert 40 < ((np.histogram2d(order, other, 10)[0] - 1000) ** 2 / 1000).sum() < 150
    assert visited(store, 8, seed=0)[0] == [220, 264, 45, 187, 256, 100, 198, 219]
    assert visited(store, 8, seed=1)[0] != visited(store, 8, seed=0)[0]


@pytest.mark.parametrize("seed", [None, 3])
def test_special_tokens_and_early_positions_can_be_left_out(store, seed):
    for options, least in (({"skip_special": True}, 1), ({"min_position": 3}, 3)):
        batches = visited(store, 32, seed=seed, **options)
        assert sorted(sum(batches, [])) == [row for row in range(300) if row % 7 >= least]
        assert all(len(batch) == 32 for batch in batches[:-1])
        assert visited(store, 32, seed=seed, start=2, **options) == batches[2:]


def test_cold_reads_and_threads_give_the_same_rows(tmp_path):
    store = make(tmp_path, 5000, shard_rows=1024)
    order = np.random.default_rng(0).permutation(5000)
    for shard in tmp_path.glob("shard*"):
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda rows: store.read("wide", rows), np.array_split(order, 3)))
    np.testing.assert_array_equal(np.concatenate(parts), values(5000, 203)[order])


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_large_reads_are_the_same_on_every_pass(tmp_path, dtype):
    """Outputs of 16 MiB bypass the caches, and later passes copy from maps."""
    store = make(tmp_path, 600, dtype, shard_rows=256)
    order = np.random.default_rng(0).integers(0, 600, 42_000)
    for wanted in ("stored", None):
        expected = strop.Store(tmp_path).read("wide", slice(None), wanted)
        for rows in (order, order, order[:50]):
            assert np.array_equal(store.read("wide", rows, wanted), expected[rows])
    os.truncate(tmp_path / "shard-0000001.safetensors", 100_000)
    with pytest.raises(strop.Error, match="shard-0000001.safetensors: cannot read"):
        store.read("wide", order)


def resident_kib(folder):
    pattern = rf"{re.escape(str(folder))}/shard-.*?^Rss: +(\d+)"
    return sum(map(int, re.findall(pattern, Path("/proc/self/smaps").read_text(), re.DOTALL | re.MULTILINE)))


def make_warm(folder, rows=600):
    make(folder, rows, "f32", shard_rows=256)
    for shard in folder.glob("shard-*"):
        shard.read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("resident", "shuffled", "mapped"),
    [(None, True, [True, True]), (None, False, [False, True]), (True, False, [True, True]), (False, True, [False] * 2)],
)
def test_which_passes_keep_shards_resident(tmp_path, resident, shuffled, mapped):
    make_warm(tmp_path)
    store = pickle.loads(pickle.dumps(strop.Store(tmp_path, resident=resident)))
    order = np.random.default_rng(0).permutation(600) if shuffled else np.arange(600).reshape(-1, 20)[::-1].ravel()
    for expected in mapped:
        for rows in np.split(order, 2):
            assert np.array_equal(store.read("wide", rows), values(600, 203)[rows])
        assert (resident_kib(tmp_path) > 0) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_first_passes_map_at_most_a_gibibyte_together(tmp_path):
    def opened(name, megabytes):
        """Only its first shard is real, and the others are holes."""
        folder = tmp_path / name
        make_warm(folder, 256)
        size, checksum = (folder / "shard-0000000.safetensors").stat().st_size, '"0000000000000000"'
        shards = (megabytes << 20) // size
        stores.edit_manifest(folder, '"rows": 256', f'"rows": {256 * shards}')
        stores.edit_manifest(folder, '"\n ],\n', f'",{",".join([checksum] * (shards - 1))}],\n')
        for number in range(1, shards):
            with (folder / f"shard-{number:07}.safetensors").open("wb") as shard:
                shard.truncate(size)
        return strop.Store(folder)

    def is_mapped(store):
        store.read("wide", range(255, -1, -1))
        return resident_kib(store.path) > 0

    first, second, third = (opened(name, 400) for name in "abc")
    assert [is_mapped(first), is_mapped(second), is_mapped(third)] == [True, True, False]
    del first
    assert is_mapped(third)


def test_many_more_shards_than_descriptors(tmp_path):
    make(tmp_path, 150, shard_rows=1)
    script = """import resource, sys, strop
resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))
strop.set_threads(2)
store = strop.Store(sys.argv[1])
store.verify()
print(sum(len(batch) for batch in store.batches("wide", 150)), "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "150 False\n"


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_a_pickle_refuses_a_store_that_has_grown(tmp_path):
    writer = stores.create(tmp_path)
    pickled = pickle.dumps(strop.Store(tmp_path))
    assert len(pickle.loads(pickled)) == 0
    with writer:
        stores.append(writer, 5)
    with pytest.raises(strop.Error, match="has 5 rows now"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.read("wid", [0]), "no tap named .*wide, narrow"),
        (lambda s: s.read("wide", [300]), "row 300 is out of range"),
        (lambda s: s.labels([-1]), "row -1 is out of range"),
        (lambda s: s.read("wide", [0.5]), "integers"),
        (lambda s: s.read("wide", [0], np.float16), "stored type, which is f32"),
        (lambda s: s.read("wide", [0], "int3"), "unknown dtype"),
        (lambda s: s.batches("wide", 0), "batch_size"),
        (lambda s: s.batches("wide", 1, rank=2, world_size=2), "rank must be below"),
        (lambda s: s.batches(None, 1), "must be a list"),
        (lambda s: strop.Store(s.path / "none"), "no such folder"),
        (lambda s: strop.Store(s.path.parent), "no manifest.json"),
    ],
)
def test_bad_reads_are_explained(store, call, message):
    with pytest.raises(strop.Error, match=message):
        call(store)


@pytest.mark.parametrize(
    ("taps", "options", "message"),
    [
        ({}, {}, "from 1 to"),
        ({"x": 0}, {}, "width of tap x"),
        ({"x": 70000}, {"dtype": "q8"}, "from 1 to 65536"),
        ({"strop.token": 1}, {}, "reserved"),
        ({"x": 1}, {"dtype": "f8"}, "f32, f16, bf16 or q8"),
        ({"x": 1}, {"shard_rows": 2**62}, "4 GiB"),
        ({"x": 1}, {"part": (2, 2)}, "no part 2 of 2"),
        ({"x": 1}, {"settings": {"a": 1}}, "setting a must be a str"),
    ],
)
def test_a_bad_layout_creates_nothing(tmp_path, taps, options, message):
    with pytest.raises(strop.Error, match=message):
        strop.Store.create(tmp_path / "new", taps, **options)
    assert not any(tmp_path.iterdir())


def test_bad_appends_are_explained_and_take_nothing(tmp_path):
    good = {name: values(2, width) for name, width in TAPS.items()}
    with stores.create(tmp_path) as writer:
        for rows, options, message in [
            ({"wide": good["wide"]}, {}, "needs a dict with the taps"),
            (good | {"narrow": values(2, 4)}, {}, r"shape \[rows, 3\]"),
            (good | {"narrow": values(1, 3)}, {}, "same number of rows"),
            (good | {"narrow": np.ones((2, 3), int)}, {}, "floating-point"),
            (good | {"narrow": np.full((2, 3), 1e300)}, {}, "overflows float32"),
            (good, {"tokens": [1, 2, 3]}, "one for each row"),
            (good, {"positions": [1, 2**40]}, "out of range"),
        ]:
            with pytest.raises(strop.Error, match=message):
                writer.append(rows, **options)
    with pytest.raises(strop.Error, match="closed"):
        writer.append(good)
    assert len(strop.Store(tmp_path)) == 0
