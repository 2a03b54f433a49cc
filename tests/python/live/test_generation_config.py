"""A decoder-only checkpoint's own rules for decoding, against transformers' greedy ids."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers

import strop

PROMPT = [5, 9, 5, 9, 30, 12]


def with_rules(folder: Path, rules: dict) -> Path:
    shutil.copytree(Path(__file__).parents[2] / "data/models/gpt2", folder, dirs_exist_ok=True)
    (folder / "generation_config.json").write_text(json.dumps({"pad_token_id": 0} | rules))
    return folder


RULES = {
    "penalty": lambda _: {"repetition_penalty": 1.7},
    "ngrams": lambda _: {"no_repeat_ngram_size": 1},
    "prompt ngrams": lambda _: {"encoder_no_repeat_ngram_size": 1},
    "suppressed": lambda free: {"suppress_tokens": free[:3]},
    "suppressed first": lambda free: {"begin_suppress_tokens": free[:1]},
    "bad words": lambda free: {"bad_words_ids": [free[1:3]]},
    "new tokens": lambda free: {"eos_token_id": free[0], "min_new_tokens": 4},
    "length": lambda free: {"eos_token_id": free[0], "min_length": len(PROMPT) + 2},
    "forced end": lambda free: {"forced_eos_token_id": free[-1] + 1},
}


@pytest.mark.parametrize("name", RULES)
def test_greedy_ids_follow_the_checkpoints_rules(tmp_path, name):
    free = strop.load(with_rules(tmp_path, {})).generate(PROMPT, 40).ids
    rules = RULES[name](free)
    reference = transformers.AutoModelForCausalLM.from_pretrained(with_rules(tmp_path, rules), dtype=torch.float32)
    ids = torch.tensor([PROMPT])
    expected = reference.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=40)[
        0, len(PROMPT) :
    ].tolist()
    if expected[-1] == rules.get("eos_token_id"):
        expected.pop()
    assert expected and expected != free
    assert strop.load(tmp_path).generate(PROMPT, 40).ids == expected


def test_a_penalty_of_one_turns_the_checkpoints_off(tmp_path):
    free = strop.load(with_rules(tmp_path, {})).generate(PROMPT, 40)
    assert (
        strop.load(with_rules(tmp_path, {"repetition_penalty": 2})).generate(PROMPT, 40, repetition_penalty=1) == free
    )


def test_a_rule_that_is_not_run_stops_generation_but_not_logits(tmp_path):
    model = strop.load(with_rules(tmp_path, {"sequence_bias": [[[5], 1.0]]}))
    assert model.logits(PROMPT).shape[0] == len(PROMPT)
    with pytest.raises(strop.Error, match="sequence_bias"):
        model.generate(PROMPT)
