"""`strop pull`, `strop list`, and completion in the shells themselves."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from commands import CALLS
from recorded import MODELS
from terminal import on_terminal

COMMIT = "0" * 40


def add_to_cache(cache, name, model="llama"):
    root = cache / f"models--{name.replace('/', '--')}"
    (root / "refs").mkdir(parents=True)
    (root / "refs" / "main").write_text(COMMIT)
    return shutil.copytree(MODELS / model, root / "snapshots" / COMMIT)


@pytest.fixture(scope="module")
def env(tmp_path_factory, strop_executable):
    cache = tmp_path_factory.mktemp("hub")
    add_to_cache(cache, "owner/tiny")
    add_to_cache(cache, "gpt2", "gpt2")
    (add_to_cache(cache, "owner/unfinished") / "model.safetensors").unlink()
    (add_to_cache(cache, "owner/damaged") / "config.json").write_text("{")
    (add_to_cache(cache, "owner/pictures") / "config.json").write_text('{"model_type": "vit"}')
    add_to_cache(cache, "owner/$(touch injected)")
    (cache / "datasets--owner--texts").mkdir()
    path = f"{Path(strop_executable).parent}:{os.environ['PATH']}"
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1", "PATH": path}


def test_list_shows_the_models_that_are_whole(strop_cli, ask, env):
    models = ask("list", env=env)["models"]
    assert [(model["name"], model["architecture"]) for model in models] == [("gpt2", "gpt2"), ("owner/tiny", "llama")]
    assert models[1]["bytes"] == (MODELS / "llama" / "model.safetensors").stat().st_size
    assert strop_cli("list", "--names", env=env).stdout == "gpt2\nowner/tiny\n"
    assert re.search(r"owner/tiny +llama +[\d.]+ [kM]B", strop_cli("list", env=env).stdout)


def test_list_without_a_cache(strop_cli, tmp_path):
    done = strop_cli("list", env={"HF_HUB_CACHE": str(tmp_path / "absent")})
    assert (done.returncode, done.stdout) == (0, "") and "strop pull" in done.stderr


def test_pull_fetches_what_running_needs(strop_cli, ask, tmp_path):
    staged = add_to_cache(tmp_path / "staged", "owner/new").parents[1]
    (staged / "trees").mkdir()
    files = {file.name: {} for file in (MODELS / "llama").iterdir()}
    (staged / "trees" / f"{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": files}))
    (tmp_path / "hf").write_text(f'#!/bin/sh\nmkdir -p "$HF_HUB_CACHE" && cp -r {staged} "$HF_HUB_CACHE"\n')
    (tmp_path / "hf").chmod(0o755)
    env = {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert strop_cli("pull", "owner/new", env=env).stdout == f"{tmp_path}/cache/{staged.name}/snapshots/{COMMIT}\n"
    (tmp_path / "hf").write_text("#!/bin/sh\nexit 1\n")
    assert ask("run", "owner/new", "a", "-n", 1, env=env)["ids"]
    assert strop_cli("list", "--names", env=env).stdout == "owner/new\n"


def test_pull_says_what_cannot_run(strop_cli, env):
    for name, named in [("owner/pictures", "does not run"), ("owner/absent", "HF_HUB_OFFLINE")]:
        done = strop_cli("pull", name, env=env)
        assert (done.returncode, done.stdout) == (1, "") and named in done.stderr


SHELLS = {
    "bash": (["--norc"], "source <(strop completion bash)"),
    "zsh": (["-f"], "autoload compinit; compinit -D -u; source <(strop completion zsh)"),
}
COMPLETED = {
    "ser": "serve",
    "bench dec": "bench decode",
    "run --temp": "run --temperature",
    "bench decode x --sample-": "bench decode x --sample-ms",
    "run own": "run owner/tiny",
    "run loc": "run local",
    "run x --input pro": "run x --input prompts.txt",
}


@pytest.fixture
def working_folder(tmp_path, monkeypatch):
    (tmp_path / "local").mkdir()
    (tmp_path / "prompts.txt").touch()
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key(shell, env, working_folder):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    arguments, set_up = SHELLS[shell]
    with on_terminal(shell, *arguments, env=env | {"HOME": str(working_folder)}) as terminal:
        terminal.type(f"{set_up}; echo rea''dy\r", rb"ready.*\x1b\[\?2004h")
        for typed, completed in COMPLETED.items():
            shown = terminal.type(f"strop {typed}\t\x01echo go''t \r", rb"got strop.*\x1b\[\?2004h")
            assert re.search(r"got strop (.*?)/?\r", shown)[1] == completed
    assert not (working_folder / "injected").exists()


def test_fish(env, working_folder):
    if not shutil.which("fish"):
        pytest.skip("fish is not installed")
    script = "strop completion fish | source; for line in $argv; complete -C $line; end"
    lines = [f"strop {typed}" for typed in COMPLETED]
    command = ["fish", "--no-config", "-c", script, *lines]
    offered = subprocess.check_output(command, env=os.environ | env | {"HOME": str(working_folder)}, text=True)
    words = [line.partition("\t")[0].rstrip("/") for line in offered.splitlines()]
    assert words == [completed.split()[-1] for completed in COMPLETED.values()]


def test_every_option_of_every_command_is_offered(strop_cli):
    script = strop_cli("completion", "bash").stdout
    for command in CALLS:
        helped = re.findall(r"^  (-\S+)", strop_cli(*command.split(), "--help").stdout, re.MULTILINE)
        offered = re.search(rf"'strop {command}'\).* flags=\((.*?)\)", script)[1]
        assert offered.split() == ",".join(helped).split(",")
    assert "bash, zsh or fish" in strop_cli("completion", "csh").stderr
