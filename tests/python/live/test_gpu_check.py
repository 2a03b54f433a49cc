"""A rehearsal of scripts/gpu-check: CUDA's steps on the host stand-in."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_every_step_but_the_sanitizer_runs(strop_executable, tmp_path):
    built = Path(strop_executable).parent
    if not (built / "tests" / "strop_stand_in").exists():
        pytest.skip("the stand-in is only in a build with the C++ tests")
    options = ["--kit", built, "--rehearse", "--device", "cuda", "--work", tmp_path, "-o", tmp_path]
    command = [sys.executable, "-m", "bench.gpu.check", *options]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3], check=False)
    steps = json.loads((tmp_path / "results.json").read_text())["cuda"]
    assert steps.pop("compute-sanitizer")["status"] == "NOT RUN"
    assert len(steps) == 8
    assert all(step["status"] in ("passed", "target met", "target missed") for step in steps.values()), done.stderr
    assert done.returncode == 0
