"""The suite that the GPU back ends share, on lavapipe and under Khronos's validation layer."""

import re
import subprocess
from pathlib import Path

import pytest

SHADERS = sorted((Path(__file__).parents[3] / "src/vulkan/shaders").glob("*.comp"))
SUBGROUP_SIZES = [4, 8, 16]
ONCE = ["--samples", 1, "--sample-ms", 0, "--warmup-ms", 0]


@pytest.fixture(scope="module")
def suites(request, start_suite, validated, tmp_path_factory):
    """They run side by side, because most of their time goes into compiling shaders on one thread."""
    started = {}
    for size in {item.callspec.params["size"] for item in request.session.items if "suites" in item.fixturenames}:
        # Mesa's cache does not tell all widths apart.
        folder = tmp_path_factory.mktemp(f"subgroups_of_{size}")
        env = {"LP_NATIVE_VECTOR_WIDTH": str(32 * size), "MESA_SHADER_CACHE_DIR": str(folder)}
        started[size] = start_suite("Gpu*", env | validated, folder / "log"), folder / "log", env
    yield started
    for process, _, _ in started.values():
        process.kill()
        process.wait()


@pytest.mark.parametrize("size", SUBGROUP_SIZES)
def test_the_suite_passes_and_the_layer_is_silent(suites, ask, size):
    process, log, env = suites[size]
    assert process.wait() == 0, log.read_text()
    assert int(re.search(r"PASSED +\] (\d+) tests", log.read_text())[1]) > 80
    assert "Validation" not in log.read_text()
    assert ask("bench", "machine", "--device", "vulkan", *ONCE, env=env)["machine"]["subgroup_size"] == size


@pytest.mark.parametrize(
    ("name", "message"), [("no_barriers", "SYNC-HAZARD"), ("invalid_call", "VUID-VkFenceCreateInfo")]
)
def test_the_layer_speaks_when_something_is_wrong(start_suite, validated, quirk, tmp_path, name, message):
    start_suite("GpuDriver.CopiesAndFills*", validated | quirk(name), tmp_path / "log").wait()
    assert re.search(f"Validation Error.*{message}", (tmp_path / "log").read_text())


def test_grids_are_cut_to_the_devices_limits(start_suite, quirk, tmp_path):
    process = start_suite("GpuGemm.MatmulTakes*:*/models_qwen3_5_moe_*", quirk("small_grid"), tmp_path / "log")
    assert process.wait() == 0 and "PASSED  ] 2 tests" in (tmp_path / "log").read_text(), (tmp_path / "log").read_text()


@pytest.mark.parametrize("shader", SHADERS, ids=lambda path: path.stem)
def test_a_shader_converts_to_metals_language(shader, tmp_path):
    """MoltenVK converts with the same library. No compiler for Metal has seen the result."""
    subprocess.check_call(["glslc", "--target-env=vulkan1.2", "-O", shader, "-o", tmp_path / "spirv"])
    metal = subprocess.check_output(["spirv-cross", "--msl", "--msl-version", "30000", tmp_path / "spirv"], text=True)
    assert "kernel void" in metal and "simd_" not in metal
    # Each `precise` operation becomes a call that is never optimised. These two have a few, outside their long loops.
    assert "optnone" not in metal or shader.stem in ("choose", "fp32_probe")
