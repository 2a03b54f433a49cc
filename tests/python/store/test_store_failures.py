"""A store under kills, full disks, rival writers and damage."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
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
    assert (writer.committed_rows, strop.Store(tmp_path).finished) == (32, False)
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
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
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
