"""Trained Pythia against transformers in fp32, and with STROP_LARGE_MODELS=1 two chat models of a billion weights."""

import os

import pytest
import random_models
import transformers
from chat_templates import CHATS, user
from comparison import assert_close

import strop

TEXT = "The barber drew the razor along the strop 12 times.\n\n    Grüße aus Köln! Then he"
LARGE = pytest.mark.skipif(not os.environ.get("STROP_LARGE_MODELS"), reason="set STROP_LARGE_MODELS=1; it takes 9 GB")
CHAT_MODELS = [
    pytest.param(name, marks=LARGE)
    for name in ("ibm-granite/granite-3.1-1b-a400m-instruct", "allenai/OLMo-2-0425-1B-Instruct")
]


@pytest.mark.parametrize("name", ["EleutherAI/pythia-160m", *CHAT_MODELS])
def test_logits_and_greedy_ids(name):
    model, tokenizer = strop.load(name), transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.encode(TEXT)
    assert model.tokenizer.encode(TEXT) == prompt
    result = model.generate(prompt, 12)
    assert result.text == tokenizer.decode(result.ids)
    ids = prompt + result.ids[:-1]
    expected = random_models.logits(random_models.load(name), ids)
    assert_close(model.logits(ids), expected)
    assert expected[len(prompt) - 1 :].argmax(dim=1).tolist() == result.ids


@pytest.mark.parametrize("name", CHAT_MODELS)
def test_chat(name):
    model, tokenizer = strop.load(name), transformers.AutoTokenizer.from_pretrained(name)
    for chat in CHATS[:4]:
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert model.tokenizer.apply_chat_template(chat, True, tokenize=True) == ids
    question = [user("What is the capital of France? Answer in one word.")]
    answer = model.generate(model.tokenizer.apply_chat_template(question, True, tokenize=True), 20)
    assert "Paris" in answer.text and answer.finish_reason == "stop"
