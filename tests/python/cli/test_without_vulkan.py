"""The same binary serves a machine without Vulkan."""

import subprocess
import sys

import pytest
from recorded import MODELS

RUN = ["run", MODELS / "llama", "The razor", "-n", 2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="hides the loader as Linux finds it")


def test_the_loader_is_not_linked(strop_executable):
    assert "libvulkan" not in subprocess.check_output(["ldd", strop_executable], text=True)


def test_without_the_loader_only_the_device_vulkan_is_refused(strop_cli, tmp_path):
    (tmp_path / "libvulkan.so.1").touch()
    hidden = {"LD_LIBRARY_PATH": str(tmp_path), "STROP_VULKAN_LOADER": ""}
    assert strop_cli(*RUN, env=hidden).returncode == 0
    done = strop_cli(*RUN, "--device", "vulkan", env=hidden)
    assert (done.returncode, done.stdout) == (1, "")
    assert "the device vulkan cannot be used" in done.stderr and "libvulkan1" in done.stderr


@pytest.mark.parametrize(
    ("library", "reason"), [("absent.so", "cannot be loaded: absent.so"), ("libm.so.6", "is not one")]
)
def test_a_named_loader_has_to_be_one(strop_cli, library, reason):
    done = strop_cli(*RUN, "--device", "vulkan", env={"STROP_VULKAN_LOADER": library})
    assert done.returncode == 1 and reason in done.stderr
