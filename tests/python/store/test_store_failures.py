"""A store under kills, full disks, rival writers and damage."""

import json
import os
import pickle
import random
import shutil
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import stores
from stores import contents, make, values

import strop

# Writes the standard rows in uneven pieces, and prints how many are committed after each.
WRITER = """import random, resource, sys, stores, strop
folder, rows, limit = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
taps = {name: stores.values(rows, width) for name, width in stores.TAPS.items()}
labels = stores.labels(rows)
with stores.create(folder, "bf16", resume=True) as writer:
    if limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    while writer.rows < rows:
        part = slice(writer.rows, writer.rows + random.Random(writer.rows).randint(1, 30))
        writer.append({k: v[part] for k, v in taps.items()}, **{k: v[part] for k, v in labels.items()})
        print(writer.committed_rows, flush=True)
"""


def start_writer(folder, rows, limit=0):
    paths = os.pathsep.join(filter(None, [str(Path(stores.__file__).parent), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", WRITER, folder, str(rows), str(limit)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | {"PYTHONPATH": paths}, **pipes)


def flip(path, bit):
    data = bytearray(path.read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    path.write_bytes(data)


def test_kills_lose_no_committed_row_and_change_no_byte(tmp_path):
    whole = make(tmp_path / "whole", 1000, "bf16")
    rng, lengths = random.Random(0), []
    for _ in range(6):
        with start_writer(tmp_path / "killed", 1000) as process:
            lines = [process.stdout.readline() for _ in range(rng.randint(3, 8))]
            time.sleep(rng.random() * 0.004)
            process.kill()
            promised = max(map(int, ("".join(lines) + process.stdout.read()).split()), default=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            store = strop.Store(tmp_path / "killed")
        store.verify()
        assert len(store) >= max([promised, *lengths])
        np.testing.assert_array_equal(store.read("wide", slice(None)), whole.read("wide", slice(len(store))))
        lengths.append(len(store))
    assert any(0 < length < 1000 for length in lengths)
    with start_writer(tmp_path / "killed", 1000) as process:
        assert process.communicate()[1] == ""
    assert contents(tmp_path / "killed") == contents(whole.path)


def test_a_full_disk_keeps_what_was_committed(tmp_path):
    with pytest.raises(KeyboardInterrupt), stores.create(tmp_path / "full", "bf16") as writer:
        stores.append(writer, 100, slice(40))
        raise KeyboardInterrupt
    before = contents(tmp_path / "full")
    for limit in (5000, 8192):
        with start_writer(tmp_path / "full", 100, limit) as process:
            error = process.communicate()[1]
        assert "shard-0000002.safetensors: cannot write it" in error
        assert "32 committed rows are safe" in error
        assert contents(tmp_path / "full") == before
    with stores.create(tmp_path / "full", "bf16", resume=True) as writer:
        stores.append(writer, 100, slice(writer.rows, None))
    assert contents(tmp_path / "full") == contents(make(tmp_path / "whole", 100, "bf16").path)


def test_resuming_touches_no_committed_shard_and_clears_leftovers(tmp_path):
    writer = stores.create(tmp_path)
    stores.append(writer, 48, slice(35))
    writer.abandon()
    with pytest.warns(UserWarning, match="unfinished.* 32 rows"):
        store = strop.Store(tmp_path)
    assert (writer.committed_rows, store.finished) == (32, False)
    assert "unfinished" in repr(store)
    before = {shard: shard.stat().st_mtime_ns for shard in tmp_path.glob("shard*")}
    for name in ("shard-0000002.safetensors", "shard-0000003.safetensors.partial", ".manifest.json.7-0.tmp", "notes"):
        (tmp_path / name).write_text("left")
    with stores.create(tmp_path, resume=True) as writer:
        assert writer.rows == 32
    assert {shard: shard.stat().st_mtime_ns for shard in tmp_path.glob("shard*")} == before
    assert len(contents(tmp_path)) == 4

    with stores.create(tmp_path, resume=True) as writer, pytest.raises(strop.Error, match="finished"):
        assert writer.finished
        stores.append(writer, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "q8"}, "dtype is f32, not q8"),
        ({"settings": {"model": "other"}}, 'setting model is "none", not "other"'),
        ({"settings": {"model": "none", "extra": ""}}, "setting extra is absent"),
        ({"special_tokens": []}, "special tokens"),
        ({"shard_rows": 8}, "rows in a shard is 16, not 8"),
        ({"part": (0, 2)}, "part is the whole, not 0/2"),
        ({"resume": False}, "exists here already"),
    ],
)
def test_other_settings_are_refused(tmp_path, options, message):
    before = contents(make(tmp_path, 20).path)
    with pytest.raises(strop.Error, match=message):
        stores.create(tmp_path, **{"resume": True} | options)
    assert contents(tmp_path) == before


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(strop.Error, match="holds thesis.tex"):
        stores.create(tmp_path, resume=True)
    assert contents(tmp_path) == {"thesis.tex": b"mine"}


def test_a_second_writer_is_refused(tmp_path):
    with stores.create(tmp_path, "bf16") as writer:
        with pytest.raises(strop.Error, match="another writer"):
            stores.create(tmp_path, "bf16", resume=True)
        with start_writer(tmp_path, 10) as process:
            assert "another writer" in process.communicate()[1]
        stores.append(writer, 10)
    assert len(strop.Store(tmp_path)) == 10


def test_a_writer_that_is_never_closed_warns(tmp_path):
    with pytest.warns(UserWarning, match="never closed"):
        stores.create(tmp_path)


def test_verify_finds_one_flipped_bit_anywhere(tmp_path):
    make(tmp_path, 40, "q8")
    rng = random.Random(0)
    for file in sorted(tmp_path.iterdir()):
        bits = 8 * file.stat().st_size
        for bit in [0, bits - 1, *rng.sample(range(bits), 60)]:
            flip(file, bit)
            with pytest.raises(strop.Error, match=file.name):
                strop.Store(tmp_path).verify()
            flip(file, bit)
    strop.Store(tmp_path).verify()


def test_the_command_names_every_bad_shard(tmp_path, strop_cli):
    make(tmp_path, 60)
    assert json.loads(strop_cli("store", "verify", tmp_path, "--json").stdout)["ok"]
    flip(tmp_path / "shard-0000001.safetensors", 8 * 5000)
    (tmp_path / "shard-0000003.safetensors").unlink()
    result = strop_cli("store", "verify", tmp_path, "--json")
    assert (result.returncode, json.loads(result.stdout)["ok"]) == (1, False)
    assert [f"shard-000000{number}" in result.stderr for number in range(4)] == [False, True, False, True]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda shard: shard.unlink(), "cannot open it"),
        (lambda shard: os.truncate(shard, 5000), "has 5000 bytes"),
        (lambda shard: shutil.copy(shard.with_name("shard-0000000.safetensors"), shard), "misplaced"),
    ],
)
def test_reading_a_bad_shard_is_an_error_and_skips_no_batch(tmp_path, damage, message):
    batches = make(tmp_path, 40).scan("wide", 32)
    shard = tmp_path / "shard-0000001.safetensors"
    original = shard.read_bytes()
    damage(shard)
    with pytest.raises(strop.Error, match=f"{shard.name}: .*{message}"):
        next(batches)
    shard.write_bytes(original)
    np.testing.assert_array_equal(np.concatenate(list(batches)), values(40, 203))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: "", "not valid JSON"),
        (lambda text: text[:100], "not valid JSON"),
        (lambda text: "[]", "must be an object"),
        (lambda text: '{"name": "a web app"}', "not the manifest"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "version 3.*Upgrade"),
        (lambda text: text.replace('"rows": 20', '"rows": 9000000000000'), "damaged or edited"),
    ],
)
def test_a_damaged_manifest_is_explained(tmp_path, edit, message):
    manifest = make(tmp_path, 20).path / "manifest.json"
    manifest.write_text(edit(manifest.read_text()))
    before = contents(tmp_path)
    for attempt in (strop.Store, lambda path: stores.create(path, resume=True)):
        with pytest.raises(strop.Error, match=f"manifest.json: .*{message}"):
            attempt(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("dtype", stores.DTYPES)
@pytest.mark.parametrize("resident", [False, True])
def test_no_read_gives_a_damaged_row(tmp_path, dtype, resident):
    sound = make(tmp_path, 96, dtype, shard_rows=48).read("wide", slice(None))
    shard, rng = tmp_path / "shard-0000001.safetensors", random.Random(0)
    start, header = stores.header_of(shard)
    for tensor in ("wide", "strop.checksum.0", "strop.token"):
        first, end = header[tensor]["data_offsets"]
        bit = rng.randrange(8 * (start + first + (end - first) // 4), 8 * (start + end))
        row = 48 + (bit // 8 - start - first) * 48 // (end - first)
        others = [other for other in range(96) if other != row]
        flip(shard, bit)
        store = strop.Store(tmp_path, resident=resident)
        # One row, all in order, some out of order, and enough to bypass the caches.
        for rows in ([row], range(96), range(95, -1, -1), [*range(95, -1, -1)] * 220):
            for wanted in (None, "stored"):
                with pytest.raises(strop.Error, match=f"{shard.name}: .* row {row} of"):
                    store.labels(rows) if tensor == "strop.token" else store.read("wide", rows, wanted)
        with pytest.raises(strop.Error, match=shard.name):
            list(store.batches("wide", 10, skip_special=tensor == "strop.token"))
        np.testing.assert_array_equal(store.read("wide", others), sound[others])
        flip(shard, bit)


def rewrite(folder, version):
    """Gives the first shard other sound rows of the same shape."""
    shard = folder / "shard-0000000.safetensors"
    if version == 1:
        return flip(shard, 8 * 4100)
    with stores.create(folder.with_name("other"), shard_rows=4) as writer:
        stores.append(writer, 12, slice(6, 12))
    shutil.copytree(folder.with_name("other"), folder, dirs_exist_ok=True)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("passes", [0, 1, 3])
@pytest.mark.parametrize("change", [rewrite, lambda folder, _: os.truncate(folder / "shard-0000000.safetensors", 0)])
def test_a_store_that_changes_under_its_reader_is_an_error(tmp_path, version, passes, change):
    store, rows = (
        strop.Store(shutil.copytree(stores.SAMPLES / f"v{version}-f32", tmp_path / "store")),
        [5, 3, 2, 1, 0, 0],
    )
    for _ in range(passes):
        store.read("wide", rows)
    change(store.path, version)
    with pytest.raises(strop.Error, match="shard-0000000.safetensors"):
        store.read("wide", rows[1:])


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_that_is_only_copied_over_still_reads(tmp_path, version):
    sample = stores.SAMPLES / f"v{version}-f32"
    store = strop.Store(shutil.copytree(sample, tmp_path / "store"), resident=True)
    before = store.read("wide", [3, 2, 1, 0])
    shutil.copytree(sample, store.path, dirs_exist_ok=True, copy_function=shutil.copy)
    np.testing.assert_array_equal(store.read("wide", [3, 2, 1, 0]), before)


def test_a_shard_that_is_cut_short_during_a_read_raises_no_signal(tmp_path):
    sound = make(tmp_path, 2000, shard_rows=2000).read("wide", slice(None))
    shard, rows = tmp_path / "shard-0000000.safetensors", np.random.default_rng(0).integers(0, 2000, 8000)
    original = shard.read_bytes()
    for delay in np.linspace(0.001, 0.01, 10):
        shard.write_bytes(original)
        store, cut = strop.Store(tmp_path, resident=True), threading.Timer(delay, os.truncate, (shard, 8192))
        cut.start()
        with pytest.raises(strop.Error, match=shard.name):
            while True:
                assert np.array_equal(store.read("wide", rows)[::97], sound[rows[::97]])
        cut.join()


def test_a_worker_refuses_a_store_that_was_rewritten(tmp_path):
    sent = pickle.dumps(make(tmp_path / "store", 6, shard_rows=4))
    rewrite(tmp_path / "store", 2)
    with pytest.raises(strop.Error, match="rewritten"):
        pickle.loads(sent)


@pytest.mark.parametrize(("dtype", "value"), [("f32", np.nan), ("f16", -np.inf), ("bf16", np.inf)])
def test_verify_finds_rows_that_are_not_finite_and_export_keeps_them(tmp_path, strop_cli, dtype, value):
    rows = {name: values(40, width) for name, width in stores.TAPS.items()}
    rows["wide"][21, 202] = value
    with stores.create(tmp_path / "store", dtype) as writer:
        writer.append(rows)
    store = strop.Store(tmp_path / "store")
    with pytest.raises(strop.Error, match="shard-0000001.*NaN or infinity.*row 21 of wide"):
        store.verify()
    assert strop_cli("store", "verify", store.path).returncode == 1
    store.export(tmp_path / "wide.npy", taps="wide")
    np.testing.assert_array_equal(np.load(tmp_path / "wide.npy")[21, 202], value)
