"""`strop tune` and `--tuning`, as a user meets them."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import strop

DATA = Path(__file__).parents[2] / "data"
MODEL = DATA / "models" / "llama"
QUICK = ("--samples", 1, "--sample-ms", 0, "--warmup-ms", 0)


@pytest.fixture(scope="module")
def searched(strop_cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    result = strop_cli(
        "tune", "search", "--shape", "9x33x17", "--model", MODEL, "-w", "q4", "--budget", 0.3, "-t", 2, "-o", folder
    )
    assert result.returncode == 0, result.stderr
    assert "q4 256x37x36" in result.stdout
    assert "\r" not in result.stderr
    return folder / "tuning.json"


@pytest.fixture(scope="module")
def replayed(strop_cli, searched):
    folder = searched.parent / "replay"
    result = strop_cli("tune", "replay", searched, "-o", folder, "--json", *QUICK)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == json.loads((folder / "results.json").read_text())
    return folder / "tuning.json"


@pytest.fixture
def run(strop_cli):
    def generate(*arguments, **options):
        return strop_cli("run", MODEL, "a", "--raw", "-n", 3, "-w", "q4", *arguments, **options)

    return generate


def test_replay_reports_the_vendor_and_where_there_is_none(replayed):
    results = json.loads((replayed.parent / "results.json").read_text())
    gemm, packed = results["throughput"][:2]
    assert "OpenBLAS" in results["vendor_note"]
    assert gemm["selected_over_vendor"]["min"] <= gemm["selected_over_vendor"]["median"]
    assert "vendor" not in packed
    assert "no vendor" in (replayed.parent / "results.md").read_text()


def test_replay_without_a_vendor_into_the_search_folder(strop_cli, tmp_path):
    assert strop_cli("tune", "search", "--shape", "4x4x4", "--budget", 0.01, "-o", tmp_path).returncode == 0
    result = strop_cli("tune", "replay", tmp_path, "-o", tmp_path, "--vendor", "none", *QUICK)
    assert result.returncode == 0, result.stderr
    assert "only default and selected are compared" in result.stdout
    assert json.loads((tmp_path / "search-results.json").read_text())["kind"] == "search"


@pytest.mark.parametrize(
    ("source", "message"),
    [('extern "C" void cblas_sgemm() {}', "9x33x17 is INCOMPLETE"), ("int other;", "no cblas_sgemm"), ("", "load")],
)
def test_a_bad_vendor_fails_the_replay(strop_cli, searched, tmp_path, source, message):
    if source:
        compiler = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libbad.so"]
        subprocess.run(compiler, input=source, text=True, check=True)
    arguments = ("--vendor", "libbad.so", "--shape", "9x33x17", *QUICK)
    result = strop_cli("tune", "replay", searched, "-o", "out", *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert message in result.stderr
    if "INCOMPLETE" in message:
        assert "| INCOMPLETE |" in (tmp_path / "out" / "results.md").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ("search",),
        ("search", "--shape", "4x4"),
        ("search", "--shape", "4x4x4", "--budget", "nan"),
        ("search", "--shape", "4x4x4", "-w", "q4"),
        ("replay", "tuning.json", "--rounds", 4),
    ],
)
def test_bad_usage(strop_cli, tmp_path, arguments):
    assert strop_cli("tune", *arguments, "-o", tmp_path / "out").returncode == 2
    assert not (tmp_path / "out").exists()


def test_ctrl_c_then_resume_with_a_bar_on_a_terminal(strop_executable, strop_cli, tmp_path):
    arguments = ["tune", "search", "--shape", "24x24x24", "-o", str(tmp_path)]

    def candidates():
        results = tmp_path / "results.json"
        return json.loads(results.read_text())["matmuls"][0]["candidates"] if results.exists() else []

    screen, terminal = pty.openpty()
    with subprocess.Popen([strop_executable, *arguments, "--budget", "600"], stderr=terminal) as search:
        while search.poll() is None and not candidates():
            time.sleep(0.01)
        search.send_signal(signal.SIGINT)
    assert b"% searching 24x24x24" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    saved = [candidate["speedups"] for candidate in candidates()]

    assert "unfinished" in strop_cli("tune", "replay", tmp_path, "-o", tmp_path / "replay").stderr
    result = strop_cli(*arguments, "--budget", 0.001)
    assert result.returncode == 0
    assert "Resuming" in result.stderr
    assert [candidate["speedups"] for candidate in candidates()] == saved


def test_the_tuning_option(run, searched, replayed, tmp_path):
    untuned = run("-t", 2).stdout
    stale = DATA / "tuning" / "version-1.json"
    for tuning, warning in [(replayed, None), (searched, "not been replayed"), (stale, "stale")]:
        result = run("-t", 2, "--tuning", tuning)
        assert (result.returncode, result.stdout) == (0, untuned)
        assert result.stderr.count("warning") == (warning is not None)
        assert warning is None or warning in result.stderr
    (tmp_path / "cut.json").write_text(replayed.read_text()[:200])
    result = run("--tuning", tmp_path / "cut.json")
    assert result.returncode == 1
    assert "cut.json" in result.stderr
    with pytest.raises(strop.Error, match=r"cut\.json"):
        strop.load(MODEL, tuning=tmp_path / "cut.json")


def test_an_installed_tuning(strop_cli, run, replayed, tmp_path):
    env = {"STROP_CACHE": "", "XDG_CACHE_HOME": str(tmp_path)}
    assert strop_cli("tune", "install", replayed, env=env).returncode == 0
    assert "warning" not in run("-t", 2, env=env).stderr
    assert "threads (2, not 1)" in run("-t", 1, env=env).stderr
    (tmp_path / "strop" / "tuning.json").write_text("{")
    result = run(env=env)
    assert (result.returncode, result.stderr.count("warning")) == (0, 1)
    assert "warning" not in run("--tuning", "none", env=env).stderr


def test_bench_decode_names_the_tuning_in_use(strop_cli, replayed, tmp_path):
    def bench(verdict, *arguments):
        tuning = json.loads(replayed.read_text())
        tuning["entries"] = [entry | {"verdict": verdict} for entry in tuning["entries"]]
        (tmp_path / "tuning.json").write_text(json.dumps(tuning))
        options = ("--prompt", 2, "--tokens", 1, "--rounds", 1, "-t", 2, *QUICK, *arguments)
        return strop_cli("bench", "decode", MODEL, *options, env={"STROP_CACHE": str(tmp_path)}).stdout

    assert str(tmp_path / "tuning.json") in bench("faster")
    assert json.loads(bench("faster", "--tuning", "none", "--json"))["tuning"] is None
    assert json.loads(bench("slower", "--json"))["tuning"] is None


def test_matmul_reads_the_installed_tuning(replayed, tmp_path):
    tuning = json.loads(replayed.read_text())
    tuning["entries"][0]["verdict"] = "faster"
    (tmp_path / "tuning.json").write_text(json.dumps(tuning))
    program = """
import numpy, strop
for threads in (2, 1, 1):
    strop.set_threads(threads)
    assert (strop.matmul(numpy.ones((9, 17), "f"), numpy.ones((17, 33), "f")) == 17).all()
"""
    env = os.environ | {"STROP_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, check=True)
    assert result.stderr.count("warning") == 1
    assert "threads (2, not 1)" in result.stderr
