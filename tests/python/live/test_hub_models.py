"""Trained models from the hub against transformers in fp32."""

import json
import sysconfig

import pytest
import random_models
import torch
import transformers
from comparison import assert_close

import strop

PROMPTS = ["The capital of France is", "def fibonacci(n):\n    ", "Grüße aus Köln! 1, 2, 3,"]
PASSAGE = " ".join(f"On day {day}, the barber honed {day * 7 % 13} razors and swept the floor." for day in range(20))
STEPS = 24


@pytest.fixture(scope="module", params=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def name(request) -> str:
    return request.param


@pytest.fixture(scope="module")
def model(name) -> strop.Model:
    return strop.load(name)


@pytest.fixture(scope="module")
def reference(name):
    return random_models.load(name)


@pytest.fixture(scope="module")
def tokenizer(name):
    return transformers.AutoTokenizer.from_pretrained(name)


def test_logits(model, reference, tokenizer):
    ids = tokenizer.encode(PASSAGE)
    assert len(ids) > 256
    assert model.tokenizer.encode(PASSAGE) == ids
    assert_close(model.logits(ids), random_models.logits(reference, ids))


@pytest.mark.parametrize("prompt", PROMPTS)
def test_greedy_text(strop_cli, name, model, reference, tokenizer, prompt):
    ids = torch.tensor([tokenizer.encode(prompt)])
    expected = reference.generate(ids, max_new_tokens=STEPS, do_sample=False)[0, ids.shape[1] :].tolist()
    if expected[-1] == reference.generation_config.eos_token_id:
        expected.pop()
    result = model.generate(prompt, max_tokens=STEPS)
    assert result.ids == expected
    assert result.text == tokenizer.decode(expected)
    assert json.loads(strop_cli("run", name, prompt, "-n", STEPS, "--raw", "--json").stdout)["text"] == result.text


def test_the_real_client_fills_an_empty_cache(strop_cli, tmp_path):
    arguments = ["tokenize", "openai-community/gpt2", "Hello world"]
    first = strop_cli(*arguments, env={"HF_HUB_CACHE": str(tmp_path), "PATH": sysconfig.get_path("scripts")})
    assert first.returncode == 0 and "downloading" in first.stderr, first.stderr
    fetched = {file.name for file in tmp_path.glob("*/snapshots/*/*")}
    assert fetched == {"config.json", "tokenizer.json", "tokenizer_config.json"}
    second = strop_cli(*arguments, env={"HF_HUB_CACHE": str(tmp_path), "PATH": ""})
    assert (second.stdout, second.returncode) == (first.stdout, 0)
    assert "download" not in second.stderr and "incomplete" not in second.stderr
