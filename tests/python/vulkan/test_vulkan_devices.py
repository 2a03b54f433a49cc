"""Choosing a device, and what users see when it fails them."""

import os
import subprocess
import sys

import pytest
from recorded import MODELS

RUN = ["run", MODELS / "llama", "The razor", "-n", 20]
ON_VULKAN = [*RUN, "--device", "vulkan"]
ONCE = ["--samples", 1, "--sample-ms", 0, "--warmup-ms", 0]


def python(code: str, env: dict[str, str] | None = None) -> str:
    start = f"import os, numpy as np, pytest, strop\nllama = {str(MODELS / 'llama')!r}\n"
    done = subprocess.run(
        [sys.executable, "-c", start + code], env=os.environ | (env or {}), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def refusal(strop_cli):
    def run(env: dict[str, str]) -> str:
        done = strop_cli(*ON_VULKAN, env=env)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        return done.stderr

    return run


@pytest.mark.parametrize("name", ["", "portable"])
def test_a_run_gives_the_cpus_text(ask, quirk, name):
    on_vulkan, by_default = ask(*ON_VULKAN, env=quirk(name)), ask(*RUN, env=quirk(name))
    assert (on_vulkan["device"], by_default["device"]) == ("vulkan", "cpu")
    assert on_vulkan["ids"] == by_default["ids"]


@pytest.mark.parametrize(
    ("wanted", "chosen"), [("", "Discrete"), ("0", "Discrete"), ("1", "Integrated"), ("toy SOFT", "Software")]
)
def test_the_best_gpu_is_chosen_unless_one_is_named(strop_cli, quirk, wanted, chosen):
    done = strop_cli(*ON_VULKAN, env=quirk("") | {"STROP_VULKAN_DEVICE": wanted})
    assert done.returncode == 0 and f"vulkan, Toy {chosen}" in done.stderr, done.stderr


@pytest.mark.parametrize("wanted", ["3", "radeon"])
def test_an_unknown_device_gets_the_list(refusal, quirk, wanted):
    message = refusal(quirk("") | {"STROP_VULKAN_DEVICE": wanted})
    assert "0 is Toy Discrete, 1 is Toy Integrated, 2 is Toy Software" in message


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("no_devices", "find no GPU"),
        ("old", "lacks Vulkan 1.2. STROP_VULKAN_DEVICE chooses another"),
        ("no_int64", "lacks the feature shaderInt64"),
        ("little_shared_memory", "lacks 32 KiB of shared memory"),
    ],
)
def test_a_gpu_that_will_not_do_is_refused_and_software_does_not_replace_it(refusal, quirk, name, reason):
    assert reason in refusal(quirk(name))


def test_without_a_driver_the_packages_are_named(refusal, tmp_path):
    assert "mesa-vulkan-drivers" in refusal({"VK_ICD_FILENAMES": str(tmp_path / "none.json")})


def test_a_gpu_that_computes_nothing_is_refused_at_the_start(strop_cli, quirk):
    done = strop_cli(*ON_VULKAN, env=quirk("idle"))
    assert done.returncode == 1 and "where the CPU gives" in done.stderr


def test_a_device_that_is_lost_at_any_wait_ends_the_command_with_the_reason(strop_cli, quirk):
    for wait in range(1, 200):
        done = strop_cli(*ON_VULKAN, env=quirk("") | {"VULKAN_LOST_AT": str(wait)})
        if done.returncode == 0:
            break
        assert done.returncode == 1 and "device was lost" in done.stderr, (wait, done.stderr)
    assert wait > 10 and done.stdout == strop_cli(*RUN).stdout


def test_a_lost_device_stays_lost_and_the_cpu_goes_on(quirk):
    code = """
model = strop.load(llama, device="vulkan")
os.environ["VULKAN_LOST_AT"] = "1"
one = np.ones((1, 1), np.float32)
for call in [lambda: model.generate("The", 5), lambda: strop.matmul(one, one, device="vulkan")]:
    with pytest.raises(strop.Error, match="device was lost"):
        call()
del model
assert strop.load(llama).generate("The", 5).ids
"""
    python(code, quirk(""))


@pytest.mark.parametrize("name", ["small_heap", "memory_taken"])
def test_too_little_memory_says_how_much_was_needed_and_the_device_goes_on(quirk, name):
    code = """
tall, one = np.ones((8 << 20, 4), np.float32), np.ones((4, 4), np.float32)
with pytest.raises(strop.Error, match="out of GPU memory: 128.0 MiB needed for matmul's a"):
    strop.matmul(tall, one, device="vulkan")
assert (strop.matmul(tall[:9], one, device="vulkan") == 4).all()
"""
    python(code, quirk(name))


def test_long_work_is_cut_into_short_submissions(quirk):
    code = """
strop.load(llama, device="vulkan")
os.environ["VULKAN_QUIRK"] = "idle"
square = np.ones((4096, 4096), np.float32)
strop.matmul(square, square, device="vulkan")
"""
    # That is 69 billion multiply-adds, which are noted and not run.
    assert python(code, quirk("")).count("dispatch\nsubmission") >= 7


def test_a_loop_that_lavapipe_cuts_short_is_an_error_and_not_a_wrong_sum():
    code = """
row = np.ones((1, 400_000), np.float32)
try:
    assert strop.matmul(row, row.T, device="vulkan") == row.size
except strop.Error as error:
    assert "ended a shader's loop early" in str(error)
assert strop.matmul(row[:, :9], row.T[:9], device="vulkan") == 9
"""
    python(code)


def test_a_forked_child_gets_an_error_and_does_not_hang():
    code = """
one = np.ones((1, 1), np.float32)
model = strop.load(llama, device="vulkan")
if os.fork() == 0:
    for call in [lambda: strop.matmul(one, one, device="vulkan"), lambda: model.logits([1])]:
        with pytest.raises(strop.Error, match="forked"):
            call()
    os._exit(0)
assert os.wait()[1] == 0 and strop.matmul(one, one, device="vulkan") == 1
"""
    python(code)


def test_threads_share_the_device(validated):
    code = """
from concurrent.futures import ThreadPoolExecutor
def work(seed):
    a = np.random.default_rng(seed).standard_normal((40, 40), np.float32)
    np.testing.assert_allclose(strop.matmul(a, a, device="vulkan"), a @ a, atol=1e-4)
    return strop.load(llama, device="vulkan").generate("The razor", 12).ids
with ThreadPoolExecutor(4) as pool:
    assert list(pool.map(work, range(8))) == 8 * [strop.load(llama).generate("The razor", 12).ids]
"""
    assert python(code, validated) == ""


def test_a_tuning_is_searched_for_replayed_and_installed(ask, strop_cli, tmp_path):
    on_vulkan = ["--device", "vulkan", "-o"]
    search = ask("tune", "search", "--shape", "20x36x17", "--budget", 0.5, *on_vulkan, tmp_path)
    assert search["target"]["device"] == "vulkan"
    ask("tune", "replay", tmp_path, *ONCE, *on_vulkan, tmp_path / "replay")
    assert strop_cli("tune", "install", tmp_path / "replay", env={"STROP_CACHE": str(tmp_path)}).returncode == 0
    assert (tmp_path / "tuning-vulkan.json").exists()
