"""The wheel of scripts/wheel. Run this with the Python of an environment that it is installed in."""

import json
import re
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import pytest
from lavapipe import lavapipe
from recorded import MODELS

import strop

COMMAND = Path(sys.executable).parent / "strop"
PACKAGE = Path(strop.__file__).parent
BUNDLED = PACKAGE.parent / "strop.libs"
# What the manylinux standard lets a wheel expect.
ON_EVERY_SYSTEM = re.compile(r"lib(c|m|z|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


@pytest.fixture
def elsewhere(tmp_path, monkeypatch) -> Path:
    """Leaves the checkout, with nothing on PATH."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def test_auditwheel_accepts_it():
    assert re.search(r"^Tag: .*-manylinux_", distribution("strop").read_text("WHEEL"), re.MULTILINE)


@pytest.mark.parametrize("binary", [PACKAGE / "bin" / "strop", Path(strop._core.__file__)], ids=["command", "module"])
def test_its_libraries_are_bundled(binary):
    loaded = re.findall(r"(\S+) => (\S+)", subprocess.check_output(["ldd", binary], text=True))
    folders = {Path(path).resolve().parent for name, path in loaded if not ON_EVERY_SYSTEM.match(name)}
    assert folders == {BUNDLED.resolve()}


def test_each_library_has_its_licence():
    licences = {file.stem: file.read_text() for file in distribution("strop").files if "licenses" in file.parts}
    names = [library.name.rpartition("-")[0] for library in BUNDLED.iterdir()]
    names += ["nlohmann-json", "CLI11", "nanobind", "robin-map", "Vulkan-Headers"]
    if b"-arch sm_80" in (PACKAGE / "bin" / "strop").read_bytes():
        names.append("cudart")
    for name in names:
        assert "copyright" in licences[name].lower()
    assert "TERMS AND CONDITIONS" in licences["Apache-2.0"]


def test_the_command_downloads_through_a_link_from_an_inactive_environment(elsewhere, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(elsewhere / "empty"))
    (elsewhere / "strop").symlink_to(COMMAND)
    output = subprocess.check_output(["strop", "tokenize", "openai-community/gpt2", "Hello world", "--json"])
    assert json.loads(output)["ids"] == [15496, 995]


def test_the_package_downloads_from_an_inactive_environment(elsewhere, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(elsewhere / "empty"))
    assert list(strop.Tokenizer("openai-community/gpt2").encode("Hello world")) == [15496, 995]


def test_the_command_and_the_package_run_a_hub_model(elsewhere):
    output = subprocess.check_output([COMMAND, "run", "openai-community/gpt2", "One, two,", "-n", "3"], text=True)
    assert output.rstrip("\n") == strop.load("openai-community/gpt2").generate("One, two,", 3).text == " three, four"


@pytest.mark.skipif(not lavapipe(), reason="needs lavapipe, which scripts/test-vulkan installs")
def test_it_holds_the_vulkan_back_end(elsewhere, monkeypatch):
    for name, value in lavapipe().items():
        monkeypatch.setenv(name, value)
    expected = strop.load(MODELS / "llama").generate("The razor", 5).ids
    assert strop.load(MODELS / "llama", device="vulkan").generate("The razor", 5).ids == expected


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", b"no such \xff/"], []])
def test_the_launcher_changes_nothing(arguments):
    def outcome(command: Path):
        done = subprocess.run([command, *arguments], capture_output=True, check=False)
        return done.returncode, done.stdout, done.stderr

    assert outcome(COMMAND) == outcome(PACKAGE / "bin" / "strop")
