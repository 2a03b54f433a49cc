"""matmul, sparse convolution, the tuner and the benchmarks with the device cuda, over the host stand-in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from stand_in import QUICK, run_python

import strop

SHAPES = ["--shape", "20x36x17"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def replayed(stand_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    search = stand_in("tune", "search", *SHAPES, "--device", "cuda", "--budget", 0.5, "-o", folder)
    return folder, search, stand_in("tune", "replay", folder, "--device", "cuda", "-o", folder / "replay", *QUICK)


def test_matmul_and_conv_agree_with_the_cpu(built):
    code = """
random = np.random.default_rng(0)
a, b, w = (random.standard_normal(shape, np.float32) for shape in [(50, 7), (9, 7), (5, 3, 3, 3, 7)])
np.testing.assert_allclose(strop.matmul(a, b.T, device="cuda"), a @ b.T, atol=1e-5)
near = strop.sparse.neighbors(np.argwhere(np.ones((1, 2, 5, 5))))
np.testing.assert_allclose(strop.sparse.conv(a, near, w, device="cuda"), strop.sparse.conv(a, near, w), atol=1e-4)
"""
    run_python(code, PYTHONPATH=built / "stand_in")


def test_without_a_gpu_python_gives_the_reason():
    code = """
import pytest
one = np.ones((1, 1), np.float32)
with pytest.raises(strop.Error, match="cuda cannot be used: .*(driver|nvcc)"):
    strop.matmul(one, one, device="cuda")
with pytest.raises(strop.Error, match="cuda cannot be used: .*(driver|nvcc)"):
    strop.sparse.conv(one, strop.sparse.neighbors([[0, 0, 0, 0]], 1), one.reshape([1] * 5), device="cuda")
"""
    run_python(code, **NO_GPU)


@pytest.mark.parametrize(("device", "message"), [("gpu", "unknown device"), (0, "must be a str")])
def test_a_bad_device_is_refused(device, message):
    with pytest.raises(strop.Error, match=message):
        strop.matmul(np.ones((1, 1), np.float32), np.ones((1, 1), np.float32), device=device)


@pytest.mark.parametrize("command", [["bench", "machine"], ["bench", "sparse"], ["tune", "search", *SHAPES, "-o", "o"]])
def test_without_a_gpu_a_command_exits_1_with_the_reason(strop_cli, tmp_path, command):
    done = strop_cli(*command, "--device", "cuda", env=NO_GPU, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "cuda cannot be used" in done.stderr and ("driver" in done.stderr or "nvcc" in done.stderr)


def test_the_search_checks_and_times_candidates(replayed):
    _, search, _ = replayed
    assert (search["target"]["device"], search["machine"]["gpu"]) == ("cuda", "host stand-in")
    candidates = search["matmuls"][0]["candidates"]
    assert len({json.dumps(one["schedule"]) for one in candidates}) == len(candidates) == 18
    assert not any(one["failure"] for one in candidates)
    assert any(one["speedups"] for one in candidates)


def test_replay_sets_both_clocks_beside_cublas(replayed):
    _, _, report = replayed
    assert (report["status"], report["vendor"]) == ("complete", "cuBLASLt")
    for clock in ("throughput", "latency"):
        assert report[clock][0]["selected_over_vendor"]["median"] > 0
    assert report["throughput"][0]["matmuls_per_call"] > 1


def test_an_installed_tuning_serves_only_its_device(built, stand_in, strop_cli, replayed, tmp_path):
    folder, _, _ = replayed
    installed = Path(stand_in("tune", "install", folder / "replay", env={"STROP_CACHE": str(tmp_path)})["path"])
    assert list(tmp_path.iterdir()) == [installed] == [tmp_path / "tuning-cuda.json"]
    tuning = json.loads(installed.read_text())
    tuning["entries"][0]["verdict"] = "faster"
    code = """
a, b = np.ones((20, 17), np.float32), np.ones((17, 36), np.float32)
assert (strop.matmul(a, b) == 17).all() and (strop.matmul(a, b, device="cuda") == 17).all()
"""
    for changes, warning in [({}, False), ({"cpu": "older"}, True)]:
        installed.write_text(json.dumps(tuning | changes))
        errors = run_python(code, PYTHONPATH=built / "stand_in", STROP_CACHE=tmp_path)
        assert "another GPU (older" in errors if warning else errors == ""
    assert "another device" in strop_cli("tune", "replay", folder, "--device", "cpu", "-o", tmp_path / "o").stderr


def test_the_tuner_refuses_what_a_gpu_lacks(stand_in, replayed, tmp_path):
    search = ["tune", "search", *SHAPES, "--device", "cuda", "-o", tmp_path, "--config", tmp_path / "config.json"]
    (tmp_path / "config.json").write_text('[{"tile_rows": 7}]')
    assert "no kernel of this GPU" in stand_in(*search)["matmuls"][0]["candidates"][1]["failure"]
    (tmp_path / "config.json").write_text('[{"prefetch": 8}]')
    assert "is not a field" in stand_in(*search, status=1)
    assert "not --model" in stand_in(*search, "--model", "any", status=2)
    assert "cuBLASLt" in stand_in("tune", "replay", replayed[0], "--vendor", "libblas.so", "-o", tmp_path, status=2)


def test_benchmarks_use_the_gpus_ceilings(stand_in):
    once = ["--device", "cuda", "--rounds", 1, *QUICK]
    ceilings = stand_in("bench", "machine", *once)["ceilings"]
    assert ceilings["read_bytes_per_second"]["median"] > 0 and "int8_ops_per_second" not in ceilings
    report = stand_in("bench", "sparse", "--case", "6x8", *once)
    assert report["status"] == "complete"
    assert all(case["with_copies_seconds"] > 0 and case["conv_seconds"] > 0 for case in report["cases"])


def test_the_gpu_check_fails_clearly_without_a_kit_or_a_gpu(strop_executable, tmp_path):
    def check(*options):
        root = Path(__file__).parents[3]
        folders = ["--kit", tmp_path, "--work", tmp_path, "-o", tmp_path]
        hidden = os.environ | NO_GPU | {"STROP_VULKAN_LOADER": str(tmp_path / "absent")}
        command = [sys.executable, "-m", "bench.gpu.check", *folders, *options]
        done = subprocess.run(command, capture_output=True, text=True, env=hidden, cwd=root, check=False)
        assert done.returncode == 1
        return done.stderr

    assert "scripts/gpu-check pack" in check()
    (tmp_path / "tests").mkdir()
    for name in ("strop", "tests/strop_gpu_tests"):
        (tmp_path / name).symlink_to(strop_executable)
    said = check()
    for device in ("cuda", "vulkan"):
        assert f"{device}: Device: NOT RUN" in said and f"{device} cannot be used" in said
    assert "cuda: Device: FAILED" in check("--device", "cuda")
    assert "cuda cannot be used" in (tmp_path / "results.md").read_text()
