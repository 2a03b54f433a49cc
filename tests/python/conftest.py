import json
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest
from commands import Samples


@pytest.fixture(scope="session", autouse=True)
def empty_cache(tmp_path_factory: pytest.TempPathFactory) -> None:
    """Keeps the developer's installed tuning out of every test."""
    os.environ["STROP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def heed_ctrl_c() -> None:
    """A shell's background job starts with SIGINT ignored, and would pass that on to the processes under test."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def strop_executable() -> str:
    executable = os.environ.get("STROP_EXECUTABLE") or shutil.which("strop")
    if not executable:
        pytest.fail("no strop executable: set STROP_EXECUTABLE, or run scripts/test")
    return os.path.abspath(executable)


@pytest.fixture(scope="session")
def strop_cli(strop_executable: str) -> Callable[..., subprocess.CompletedProcess]:
    """Runs the executable: strop_cli("run", folder, "-n", 4, input="...", env={"NAME": "added"}).

    Output is captured as UTF-8 text, or as bytes with encoding=None. Other keywords go to subprocess.run.
    """

    def run(*arguments: object, env: dict[str, str] | None = None, **options) -> subprocess.CompletedProcess:
        options = {"encoding": "utf-8", "timeout": 120, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        command = [strop_executable, *(item if isinstance(item, bytes) else str(item) for item in arguments)]
        return subprocess.run(command, env=os.environ | (env or {}), check=False, **options)

    return run


@pytest.fixture(scope="session")
def built(strop_executable) -> Path:
    folder = Path(strop_executable).parent / "tests"
    if not (folder / "strop_stand_in").exists():
        pytest.skip("the stand-in is only in a build with the C++ tests")
    return folder


@pytest.fixture(scope="session")
def stand_in(built):
    def run(*arguments, status=0, env=None):
        command = [built / "strop_stand_in", *map(str, arguments), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), check=False)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if status == 0 else done.stderr

    return run


@pytest.fixture(scope="session")
def samples(tmp_path_factory, strop_cli) -> Samples:
    return Samples(tmp_path_factory.mktemp("samples"), strop_cli)


@pytest.fixture(scope="session")
def fault(built):
    """The environment that spoils a process's Nth write, flush or rename: see tests/support/preload/faults.cpp."""
    return lambda kind, call: {"LD_PRELOAD": str(built / "libfaults.so"), "FAULT": str(kind), "FAULT_AT": str(call)}


@pytest.fixture
def ask(strop_cli):
    def run(*arguments, **options):
        done = strop_cli(*arguments, "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
