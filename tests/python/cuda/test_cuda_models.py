"""The commands and the package with the device cuda, over the host stand-in. tests/cuda has the numerical tests."""

import numpy as np
import pytest
from recorded_translators import DATA
from stand_in import QUICK, run_python

import strop

LLAMA = DATA / "models" / "llama"
TRANSLATOR = DATA / "modernbert_translator"
ON_CUDA = ["--device", "cuda"]


@pytest.mark.parametrize("options", [[], ["--no-graphs"]])
def test_run_continues_as_on_the_cpu(stand_in, options):
    command = ["run", LLAMA, "a b a b a b a", "-n", 12]
    on_cuda, on_cpu = stand_in(*command, *ON_CUDA, *options), stand_in(*command)
    assert (on_cuda["device"], on_cpu["device"]) == ("cuda", "cpu")
    assert on_cuda["ids"] == on_cpu["ids"]


def test_translate_gives_the_cpu_s_text(stand_in):
    command = ["translate", TRANSLATOR, "abc", "-n", 10]
    assert stand_in(*command, *ON_CUDA)["text"] == stand_in(*command)["text"]


def test_a_layer_is_measured_without_the_other_layers_weights(stand_in):
    report = stand_in("bench", "layers", LLAMA, "--tokens", 3, "--rounds", 1, *QUICK, *ON_CUDA)
    assert "host stand-in" in str(report["machine"])


def test_a_sweep_names_the_gpu_that_it_timed(stand_in, tmp_path):
    (tmp_path / "text.txt").write_text("one line and another\n")
    sizes = ["--tokens", 4, "--context", 4, "--rounds", 1, *QUICK]
    report = stand_in(
        "sweep", LLAMA, "--text", tmp_path / "text.txt", "-w", "q4", "-o", tmp_path / "out", *sizes, *ON_CUDA
    )
    assert "host stand-in" in str(report["machine"])


def test_python_loads_and_captures(built, tmp_path):
    (tmp_path / "corpus.txt").write_text("one line\nand another\n")
    tap = "blocks.1.hook_resid_post"
    code = f"""
model, folder = {str(LLAMA)!r}, {str(tmp_path)!r}
np.save(folder + "/logits", strop.load(model, device="cuda", graphs=False).logits([5, 1, 9]))
strop.capture(model, folder + "/corpus.txt", [{tap!r}], folder + "/cuda", dtype="f32", device="cuda")
"""
    run_python(code, PYTHONPATH=built / "stand_in")
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), strop.load(LLAMA).logits([5, 1, 9]), atol=1e-4)
    expected = strop.capture(LLAMA, tmp_path / "corpus.txt", [tap], tmp_path / "cpu", dtype="f32")
    rows = np.arange(len(expected))
    np.testing.assert_allclose(strop.Store(tmp_path / "cuda").read(tap, rows), expected.read(tap, rows), atol=1e-4)


def test_python_passes_the_device_on(tmp_path):
    (tmp_path / "corpus.txt").write_text("one line\n")
    with pytest.raises(strop.Error, match="abacus"):
        strop.capture(LLAMA, tmp_path / "corpus.txt", ["blocks.1.hook_resid_post"], tmp_path / "out", device="abacus")
