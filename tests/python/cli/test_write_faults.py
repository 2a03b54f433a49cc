"""Every write, flush and rename of every command that leaves files is spoilt in turn."""

import itertools
import json
import os
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from commands import files_below

import strop

SIGINT = int(signal.SIGINT)
STATUS = {"error": 1, "kill": -signal.SIGKILL, SIGINT: -SIGINT}


@dataclass
class Attempt:
    files: dict[str, bytes]  # without those that are marked as unfinished
    unfinished: list[str]
    renamed: bool  # whether any rename came before the fault


@pytest.fixture
def attempts(samples, fault, tmp_path):
    """Starts from a copy of tmp_path/"start" each time, and yields what the command left in tmp_path/"work"."""
    start, work = tmp_path / "start", tmp_path / "work"
    start.mkdir()

    def spoilt_runs(command, kind):
        """The next few run while one is being judged."""
        parent = Path(tempfile.mkdtemp(dir=tmp_path))

        def run(number):
            folder = shutil.copytree(start, parent / str(number))
            return folder, samples.run(command, folder, env=fault(kind, number))

        with ThreadPoolExecutor(2) as pool:
            coming = [pool.submit(run, number) for number in (1, 2)]
            for number in itertools.count(3):
                folder, done = coming.pop(0).result()
                coming.append(pool.submit(run, number))
                shutil.rmtree(work, ignore_errors=True)
                folder.rename(work)
                yield done

    def attempt_each(command, kind):
        calls = []
        for done in spoilt_runs(command, kind):
            reached = [line.removeprefix("fault: ") for line in done.stderr.splitlines() if line.startswith("fault: ")]
            if not reached:
                break
            # A shard that cannot be written past the page cache is written through it.
            retried = kind == "error" and reached == ["write"] and command in ("capture", "store merge")
            assert done.returncode in (STATUS[kind], 0 if retried else None), (calls, done.stderr)
            if done.returncode == 1:
                assert done.stderr.splitlines()[-1].startswith("strop: ") and "No space left" in done.stderr
            files = files_below(work)
            unfinished = [name for name in files if "partial" in name or ".strop-lock" in name]
            yield Attempt({name: files[name] for name in files.keys() - unfinished}, unfinished, "rename" in calls)
            calls += reached
        assert done.returncode == 0, done.stderr
        assert {"write", "fsync", "rename"} <= set(calls)

    return attempt_each


@pytest.fixture
def repeat(samples, tmp_path):
    """Runs the command without a fault, and returns all the files."""

    def run(command, folder="work", status=0):
        (tmp_path / folder).mkdir(exist_ok=True)
        done = samples.run(command, tmp_path / folder)
        assert done.returncode == status, done.stderr
        return files_below(tmp_path / folder)

    return run


@pytest.mark.parametrize("kind", STATUS)
@pytest.mark.parametrize("exists", [False, True])
def test_quantize(attempts, repeat, tmp_path, kind, exists):
    whole = repeat("quantize", folder="clean")
    if exists:
        (tmp_path / "start/out").mkdir()
    seen = []
    for attempt in attempts("quantize", kind):
        assert kind == "kill" or not attempt.unfinished
        if "out/config.json" in attempt.files:
            assert attempt.files == whole
        else:
            assert not attempt.files or (exists and kind == "kill")
        if kind == "kill" and attempt not in seen:
            seen.append(attempt)
            assert repeat("quantize", status=int(attempt.files == whole)) == whole


def test_quantize_takes_over_only_its_own_files(attempts, samples, tmp_path):
    (tmp_path / "start/out").mkdir()
    assert any(attempt.files for attempt in attempts("quantize", "kill"))
    (tmp_path / "work/out/notes.txt").write_text("mine")
    assert "not empty" in samples.run("quantize", tmp_path / "work").stderr
    assert files_below(tmp_path / "work") == {"out/notes.txt": b"mine"}


def test_quantize_with_trials_on_disk(strop_cli, samples, fault, tmp_path):
    words = samples.words("quantize {llama} --bits 6 --calibrate {text} --calibration-tokens 16 -t 1 -o out")
    for number in range(1, 12):
        done = strop_cli(*words, cwd=tmp_path, env=fault("error", number))
        assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "scratch: cannot write it" in done.stderr


@pytest.mark.parametrize("kind", ["error", "kill"])
@pytest.mark.parametrize("resumes", [False, True])
def test_capture(attempts, repeat, tmp_path, kind, resumes):
    whole = repeat("capture", folder="clean")
    store = tmp_path / "work/out"

    def rows():
        return len(strop.Store(store)) if (store / "manifest.json").exists() else 0

    if resumes:
        assert any(rows() > 0 for _ in attempts("capture", "kill"))
        shutil.copytree(store, tmp_path / "start/out")
    seen = []
    for attempt in attempts("capture", kind):
        assert kind == "kill" or resumes or not attempt.unfinished
        assert rows() >= 5 * resumes
        assert all(content == whole[name] for name, content in attempt.files.items() if "shard" in name)
        if attempt not in seen:
            seen.append(attempt)
            assert repeat("capture") == whole


@pytest.mark.parametrize(
    ("command", "kind"),
    [("store merge", "error"), ("store merge", "kill"), *(("store export", kind) for kind in STATUS)],
)
def test_store_commands(attempts, repeat, command, kind):
    whole = repeat(command, folder="clean")
    seen = []
    for attempt in attempts(command, kind):
        assert attempt.files in ({}, whole)
        assert kind == "kill" or command == "store merge" or not attempt.unfinished
        if attempt not in seen:
            seen.append(attempt)
            assert repeat(command, status=int(attempt.files == whole)) == whole


def is_whole(name, content):
    if name.endswith(".json"):
        return bool(json.loads(content))
    return content.endswith(b"\n")


@pytest.mark.parametrize("kind", ["error", "kill"])
@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize("command", ["sweep", "tune search", "tune replay", "tune install", "bench latency"])
def test_results(attempts, repeat, command, older, kind):
    finished = repeat(command, folder="start" if older else "clean")
    before = finished if older else {}
    seen = []
    for attempt in attempts(command, kind):
        assert kind == "kill" or not attempt.unfinished
        assert attempt.renamed or attempt.files == before
        assert attempt.files.keys() >= before.keys()
        assert all(is_whole(name, content) for name, content in attempt.files.items())
        if command == "tune replay" and attempt.files:
            assert json.loads(attempt.files["out/tuning.json"])["entries"][0]["verdict"]
        # Timings differ from run to run, so states are told apart by what has changed.
        state = {name for name in attempt.files if attempt.files[name] != before.get(name)}, set(attempt.unfinished)
        state += (b'"complete":true' in attempt.files.get("out/tuning.json", b""),)
        if state not in seen:
            seen.append(state)
            after = repeat(command)
            assert after.keys() == finished.keys()
            assert command != "tune search" or json.loads(after["out/tuning.json"])["complete"]


@pytest.mark.parametrize("kind", ["error", "kill"])
def test_a_replay_into_the_search_folder_keeps_its_results(attempts, repeat, samples, tmp_path, kind):
    search = files_below(shutil.copytree(samples.paths["searched"], tmp_path / "start/out"))
    for _ in attempts("tune replay", kind):
        after = repeat("tune replay")
        assert [after[f"out/search-{name}"] for name in search if "results" in name] == [
            search[name] for name in search if "results" in name
        ]


def test_a_pipe_is_not_replaced_by_a_file(samples, tmp_path):
    os.mkfifo(tmp_path / "out")
    done = samples.run("bench latency", tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "not a regular file" in done.stderr and (tmp_path / "out").is_fifo()
