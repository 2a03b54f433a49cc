"""A weight file that is overwritten under a loaded model gives an error that names it, or makes no difference."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from recorded import MODELS
from serving import serving

import strop

IDS = [3, 1, 4, 1, 5]
REQUEST = {"prompt": "a", "max_tokens": 4, "temperature": 0}


def overwrite(file):
    content = bytearray(file.read_bytes())
    half = len(content) // 2
    content[half:] = bytes(len(content) - half)
    file.write_bytes(content)


def cut_short(file):
    os.truncate(file, 0)


@pytest.fixture
def quantized(strop_cli, tmp_path):
    assert strop_cli("quantize", MODELS / "llama", "-w", "q4", "--no-calibrate", "-o", tmp_path / "q").returncode == 0
    return tmp_path / "q"


@pytest.mark.parametrize("change", [overwrite, cut_short])
def test_a_server_answers_with_an_error_and_lives_on(strop_executable, quantized, change):
    with serving(strop_executable, quantized) as server:
        assert server.post("/v1/completions", REQUEST).status == 200
        change(quantized / "model.safetensors")
        for _ in range(2):
            answer = server.post("/v1/completions", REQUEST)
            assert answer.status >= 400
            assert "model.safetensors: the file changed" in answer.json["error"]["message"]


@pytest.mark.parametrize("change", ["open(file, 'wb').close()", "open(file, 'r+b').write(bytes(20000))"])
def test_python_raises(quantized, change):
    program = f"""
import sys, strop
model, file = strop.load(sys.argv[1]), sys.argv[1] + "/model.safetensors"
{change}
for call in (model.logits, model.generate):
    try:
        call([1, 2])
    except strop.Error as error:
        print(error)
"""
    command = [sys.executable, "-X", "faulthandler", "-c", program, quantized]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.count(f"{quantized}/model.safetensors: the file changed") == 2


def test_rows_that_stay_on_disk(tmp_path):
    folder = shutil.copytree(MODELS / "gemma4-ple", tmp_path / "model")
    model = strop.load(folder)
    overwrite(folder / "model.safetensors")
    with pytest.raises(strop.Error, match=r"model\.safetensors: the file changed"):
        model.logits(IDS)


def test_weights_that_were_copied_need_their_file_no_more(tmp_path):
    folder = shutil.copytree(MODELS / "llama", tmp_path / "model")
    model = strop.load(folder, "q8")
    cut_short(folder / "model.safetensors")
    assert np.array_equal(model.logits(IDS), strop.load(MODELS / "llama", "q8").logits(IDS))


def test_replacing_by_a_rename_is_safe(quantized):
    model = strop.load(quantized)
    expected = model.logits(IDS)
    (quantized / "new").write_bytes(b"other")
    (quantized / "new").replace(quantized / "model.safetensors")
    assert np.array_equal(model.logits(IDS), expected)
