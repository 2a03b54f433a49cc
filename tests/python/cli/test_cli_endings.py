"""How every command ends when its reader goes away, its output's disk is full, or a signal comes."""

import os
import re
import shutil
import signal

import pytest
from commands import CALLS, files_below


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        yield pipe


def test_every_command_has_a_call(strop_cli):
    def commands_below(*group):
        listed = strop_cli(*group, "--help").stdout.partition("Commands:\n")[2].partition("Example:")[0]
        names = re.findall(r"^  (\S+)", listed, re.MULTILINE)
        return [command for name in names for command in commands_below(*group, name)] or [" ".join(group)]

    assert sorted(commands_below()) == sorted(CALLS)


@pytest.mark.parametrize("command", CALLS)
def test_a_closed_pipe_is_a_quiet_success(samples, closed_pipe, tmp_path, command):
    done = samples.run(command, tmp_path, stdout=closed_pipe)
    assert done.returncode == 0 and "strop: " not in done.stderr, done.stderr
    assert os.listdir(tmp_path) == ["out"] * ("-o out" in CALLS[command] or command == "tune install")


@pytest.mark.parametrize("command", CALLS)
def test_a_full_disk_is_an_error(samples, tmp_path, command):
    with open("/dev/full", "wb") as full:
        done = samples.run(command, tmp_path, stdout=full)
    assert done.returncode == 1
    assert re.match("strop: .*standard output: No space left", done.stderr.splitlines()[-1])


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version(strop_cli, closed_pipe, option):
    done = strop_cli(option, stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (0, "")
    with open("/dev/full", "wb") as full:
        assert strop_cli(option, stdout=full).returncode == 1


def test_a_closed_pipe_hides_no_failure(strop_cli, samples, closed_pipe, tmp_path):
    shard = next(shutil.copytree(samples.paths["store"], tmp_path / "store").glob("shard-*"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"x")
    done = strop_cli("store", "verify", shard.parent, stdout=closed_pipe)
    assert done.returncode == 1 and shard.name in done.stderr
    assert (
        samples.run("bench sparse", tmp_path, "--case", "5000x8", "--occupancy", 1, stdout=closed_pipe).returncode == 1
    )


@pytest.mark.parametrize("command", CALLS)
def test_ctrl_c_at_the_first_write(samples, fault, tmp_path, command):
    done = samples.run(command, tmp_path, env=fault(int(signal.SIGINT), 1))
    assert done.returncode == (0 if command == "serve" else -signal.SIGINT)
    assert "fault: " in done.stderr and "strop: " not in done.stderr
    assert not list(tmp_path.glob("strop-bench-*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", ["quantize", "store export", "bench store", "bench capture"])
def test_a_signal_leaves_no_large_unfinished_files(samples, fault, tmp_path, command, number):
    previous = signal.signal(number, signal.SIG_DFL)  # nohup would pass on an ignored SIGHUP
    try:
        done = samples.run(command, tmp_path, env=fault(int(number), 2))
    finally:
        signal.signal(number, previous)
    assert (done.returncode, done.stdout, files_below(tmp_path)) == (-number, "", {})
