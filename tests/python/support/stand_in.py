"""For tests over the CUDA stand-in. Its fixtures are in conftest.py."""

import os
import subprocess
import sys

QUICK = ["--samples", "1", "--sample-ms", "0", "--warmup-ms", "0"]


def run_python(code: str, **env: object) -> str:
    """Returns standard error."""
    environment = os.environ | {name: str(value) for name, value in env.items()}
    command = [sys.executable, "-c", "import numpy as np, strop, strop.sparse\n" + code]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr
