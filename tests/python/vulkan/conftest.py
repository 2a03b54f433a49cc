"""These tests need the packages that scripts/test-vulkan installs, and run only when they are named."""

import os
import subprocess
from pathlib import Path

import pytest
from lavapipe import lavapipe


@pytest.fixture(scope="session", autouse=True)
def on_lavapipe(tmp_path_factory) -> None:
    assert lavapipe(), "lavapipe is not installed. Run scripts/test-vulkan"
    os.environ.update(lavapipe(), MESA_SHADER_CACHE_DIR=str(tmp_path_factory.mktemp("shaders")))


@pytest.fixture(scope="session")
def validated() -> dict[str, str]:
    """The layer writes its messages to standard output."""
    return {
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    }


@pytest.fixture(scope="session")
def test_folder(strop_executable) -> Path:
    return Path(strop_executable).parent / "tests"


@pytest.fixture(scope="session")
def quirk(test_folder):
    """The environment that disguises lavapipe: see tests/support/preload/vulkan_loader.cpp."""
    return lambda name: {"STROP_VULKAN_LOADER": str(test_folder / "libvulkan_loader.so"), "VULKAN_QUIRK": name}


@pytest.fixture(scope="session")
def start_suite(test_folder):
    def start(pattern: str, env: dict[str, str], log: Path) -> subprocess.Popen:
        command = [test_folder / "strop_gpu_tests", f"--gtest_filter={pattern}", "--gtest_brief=1"]
        with log.open("w") as output:
            env = os.environ | env | {"STROP_TEST_DEVICE": "vulkan"}
            return subprocess.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)

    return start
