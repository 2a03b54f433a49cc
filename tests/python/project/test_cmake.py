"""CMake as a user meets it: with system packages missing, and through find_package(strop)."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from recorded import MODELS

import strop

ROOT = Path(__file__).parents[3]
EXAMPLE = ROOT / "examples" / "find_package"

debian_names = pytest.mark.skipif(sys.platform != "linux", reason="expects the advice for Linux")


def cmake(*arguments: object, check: bool = True) -> subprocess.CompletedProcess:
    done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True, timeout=600, check=False)
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    return done


def advised(source: Path, build: Path, *options: str) -> set[str]:
    """The packages in the one command that a failed configuration prints."""
    errors = cmake("-S", source, "-B", build, "-GNinja", *options, check=False).stderr
    assert errors.count("CMake Error") == 1, errors
    (line,) = re.findall(r"^ +apt-get update && apt-get install (.*)$", errors, re.MULTILINE)
    return set(line.split())


def listed(*purposes: str) -> set[str]:
    """The packages that the scripts install for these purposes."""
    script = 'source "$0" && packages_for "$@"'
    return set(subprocess.check_output(["bash", "-c", script, ROOT / "scripts/setup.sh", *purposes], text=True).split())


@pytest.fixture(scope="module")
def prefix(strop_executable, tmp_path_factory) -> Path:
    """The build under test, installed and then moved."""
    build = Path(strop_executable).parent
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("the executable is not in a build folder")
    folder = tmp_path_factory.mktemp("install")
    cmake("--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved prefix")


@debian_names
def test_one_command_installs_just_what_is_missing(tmp_path):
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"]
    assert advised(ROOT, tmp_path, *hidden) == {"libfmt-dev", "libcli11-dev"}


@debian_names
def test_cmake_looks_for_every_library_that_the_scripts_install(tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY", "PACKAGE")]
    hidden += [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}"]
    hidden += [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("PkgConfig", "Python")]
    missing = advised(ROOT, tmp_path, "-DSTROP_BUILD_PYTHON=ON", *hidden)
    assert missing == listed("build", "python") - {"g++", "cmake", "ninja-build", "glslc"}


@debian_names
@pytest.mark.parametrize("named", ["", "x86_64-linux-gnu-g++ -pthread"])
def test_without_a_compiler_every_package_is_advised(tmp_path, monkeypatch, named):
    monkeypatch.setenv("CXX", named)
    options = [f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}", "-DCMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH=OFF"]
    assert advised(ROOT, tmp_path, *options) == listed("build")


def test_the_example_uses_the_installed_package(prefix, tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    cmake("-S", source, "-B", tmp_path / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    cmake("--build", tmp_path / "build")
    expected = strop.load(MODELS / "llama").generate("The razor", max_tokens=20).text
    output = subprocess.check_output([tmp_path / "build" / "continue_text", MODELS / "llama", "The razor"])
    assert output.decode() == expected + "\n"
    assert strop.__version__ in subprocess.check_output([prefix / "bin" / "strop", "--version"], text=True)


def test_the_installed_package_names_no_path_of_this_machine(prefix):
    files = list(prefix.glob("**/cmake/strop/*"))
    assert files
    for file in files:
        assert not re.findall(rf"{re.escape(str(ROOT))}|{re.escape(str(prefix.parent))}|/usr/\S+", file.read_text())


@debian_names
def test_the_installed_package_advises_too(prefix, tmp_path):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"]
    assert advised(EXAMPLE, tmp_path, *options) == {"libfmt-dev"}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA toolkit")
def test_an_nvcc_that_rejects_the_compiler_leaves_cuda_out(tmp_path, monkeypatch):
    # nvcc's own check of the host compiler reads this macro.
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-Xcompiler=-U__GNUC__,-D__GNUC__=99")
    said = " ".join(cmake("-S", ROOT, "-B", tmp_path, "-GNinja").stderr.split())
    assert "CUDA is left out" in said and "unsupported GNU version" in said
    assert "STROP_CUDA:BOOL=OFF" in (tmp_path / "CMakeCache.txt").read_text()
    assert "nvcc cannot" in " ".join(cmake("-S", ROOT, "-B", tmp_path, "-DSTROP_CUDA=ON", check=False).stderr.split())
