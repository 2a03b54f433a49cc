"""A rehearsal of scripts/gpu-check on the host stand-in."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


def test_every_step_but_the_sanitizer_runs(strop_executable, tmp_path):
    built = Path(strop_executable).parent / "tests"
    if not (built / "strop_stand_in").exists():
        pytest.skip("the stand-in is only in a build with the C++ tests")
    root = Path(__file__).parents[3]
    command = [
        sys.executable,
        "-m",
        "bench.gpu.check",
        "--kit",
        built,
        "--rehearse",
        built,
        "--work",
        tmp_path,
        "-o",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=root, check=False)
    steps = json.loads((tmp_path / "results.json").read_text())
    assert (steps.pop("compute-sanitizer")["status"], done.returncode) == ("NOT RUN", 1)
    assert len(steps) == 8
    assert all(step["status"] in ("passed", "target met", "target missed") for step in steps.values()), done.stderr
