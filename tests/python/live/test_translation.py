"""T5 models against transformers: fresh random ones with drawn generation settings, and trained ones."""

import json
import random

import pytest
import random_translators
import transformers
from comparison import assert_close
from recorded_translators import NAMES, TRANSLATORS, reference

import strop

PREFIX = "translate English to German: "
LINES = ["The barber, Mr. Smith, paid $12.50 for a new razor.", '"It isn\'t sharp," he said.']


@pytest.mark.parametrize("seed", range(6))
def test_random_models_and_settings(tmp_path, seed):
    draw = random.Random(seed)
    vocab_size = draw.randint(150, 400)
    sizes = {
        "vocab_size": vocab_size,
        "d_model": draw.randint(30, 90),
        "d_kv": draw.choice([8, 26, 64]),
        "d_ff": draw.randint(40, 130),
        "num_heads": draw.randint(1, 4),
        "num_layers": 2,
        "feed_forward_proj": ["relu", "gated-gelu", "gelu"][seed % 3],
        "tie_word_embeddings": seed < 3,
    }
    random_translators.write_random(tmp_path, ["t5", "mt5"][seed % 2], seed, own_head=True, **sizes)
    settings = {
        "decoder_start_token_id": 0,
        "eos_token_id": draw.sample(range(vocab_size), 6),
        "num_beams": 2,
        "length_penalty": draw.choice([0.0, 0.6, 2.0]),
        "early_stopping": draw.choice([False, True, "never"]),
        "min_length": draw.randint(0, 6),
        "no_repeat_ngram_size": draw.randint(0, 3),
        "repetition_penalty": draw.choice([1.0, 1.3]),
    }
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    theirs, model = random_translators.load(tmp_path), strop.load(tmp_path)

    ids, decoder_ids = (draw.choices(range(vocab_size), k=length) for length in (draw.choice([1, 33, 290]), 140))
    assert_close(model.logits(ids, decoder_ids=decoder_ids), random_translators.logits(theirs, ids, decoder_ids))
    for beams in (1, 2, 5):
        assert model.generate(ids, 20, beams=beams).ids == random_translators.generate(theirs, ids, 20, beams)


@pytest.mark.parametrize("name", NAMES)
def test_the_recorded_references_are_still_those_of_transformers(name):
    recorded = reference(name)
    theirs = random_translators.load(TRANSLATORS / name)
    logits = random_translators.logits(theirs, recorded["ids"].tolist(), recorded["decoder_ids"].tolist())
    assert_close(recorded["logits"], logits[recorded["rows"]])


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_trained_models(name):
    model, theirs = strop.load(name), random_translators.load(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for beams, line in zip((1, 4), LINES, strict=True):
        ids = random_translators.generate(theirs, tokenizer.encode(PREFIX + line), 40, beams)
        assert model.translate([line], PREFIX, beams) == [tokenizer.decode(ids, skip_special_tokens=True)]
    assert model.translate([" ".join(LINES[:1] * 2)], PREFIX) == [" ".join(model.translate(LINES[:1] * 2, PREFIX))]
