"""Fresh random models against transformers, with shapes larger and more varied than the recorded ones."""

import json
import random

import parity
import pytest
import random_models
import torch
import transformers
from comparison import TOLERANCE, assert_close
from recorded import MODELS, NAMES, Recorded

import strop

FAMILIES = ["gpt2", "llama", "mistral", "qwen2", "qwen3"]
ROPES = [
    {"rope_type": "default"},
    {"rope_type": "linear", "factor": 2.5},
    {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    {"rope_type": "yarn", "factor": 4.0},
    {"rope_type": "yarn", "factor": 4.0, "attention_factor": 1.3, "beta_fast": 16.0},
]


def draw_settings(family: str, seed: int) -> dict:
    draw = random.Random(f"{family} {seed}")
    common = {"vocab_size": draw.randint(100, 700), "tie_word_embeddings": seed % 2 == 0}
    head_dim = draw.choice([8, 26, 32, 64, 80, 128])
    if family == "gpt2":
        heads = draw.randint(1, 3)
        return common | {
            "n_embd": heads * head_dim,
            "n_head": heads,
            "n_layer": 2,
            "n_inner": draw.choice([None, 77]),
            "activation_function": ["gelu_new", "gelu", "relu", "gelu_pytorch_tanh", "silu"][seed % 5],
        }
    kv_heads = draw.randint(1, 2)
    heads = kv_heads * draw.choice([1, 2, 3, 7])
    rope = ROPES[seed % len(ROPES)] | {"rope_theta": draw.choice([1e4, 5e5])}
    if rope["rope_type"] in ("llama3", "yarn"):
        rope["original_max_position_embeddings"] = 256
    window = draw.choice([1, 33, 128, 257])
    qwen = {"use_sliding_window": True, "sliding_window": window, "max_window_layers": draw.randint(0, 2)}
    particular = {
        "llama": {"attention_bias": draw.random() < 0.5, "mlp_bias": draw.random() < 0.5},
        "mistral": {"sliding_window": window if seed else None},
        "qwen2": qwen,
        "qwen3": qwen,
    }
    sizes = {
        "hidden_size": heads * draw.randint(9, 24),
        "intermediate_size": draw.randint(50, 300),
        "num_hidden_layers": 2,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
        "max_position_embeddings": 1024,
    }
    return common | sizes | particular[family] | {"rope_parameters": rope}


@pytest.fixture(scope="module")
def scalar():
    with parity.process_with("scalar") as process:
        yield process


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_steps(tmp_path, scalar, family, seed):
    reference = random_models.random_model(family, seed, **draw_settings(family, seed))
    random_models.save(reference, tmp_path, [torch.float32, torch.bfloat16, torch.float16][seed % 3])
    prompt = random.Random(seed).choices(range(reference.config.vocab_size), k=[3, 120, 250, 300, 380][seed])

    model = strop.load(tmp_path)
    steps = model.generate(prompt, max_tokens=12).ids
    ids = prompt + steps[:-1]
    expected = random_models.logits(reference, ids)
    assert_close(model.logits(torch.tensor(ids)), expected)
    assert_close(scalar.submit(parity.logits, tmp_path, ids).result(), expected)
    for row, chosen in zip(expected[-12:], steps, strict=True):
        assert row.max() - row[chosen] <= TOLERANCE * row.abs().max()


@pytest.mark.parametrize("family", FAMILIES)
def test_defaults_of_the_config_class(tmp_path, family):
    """Only the sizes are given. Heads, window, context and stop id are too large or rare for the recorded models."""
    sizes = {"vocab_size": 50, "hidden_size": 192, "num_hidden_layers": 1, "intermediate_size": 16}
    if family == "gpt2":
        sizes = {"n_embd": 24, "n_layer": 1}
    defaults = transformers.AutoConfig.for_model(family, **sizes)
    reference = random_models.random_model(family, 0, **sizes)
    random_models.save(reference, tmp_path)
    (tmp_path / "generation_config.json").unlink()
    (tmp_path / "config.json").write_text(json.dumps(sizes | {"model_type": family}))

    model = strop.load(tmp_path)
    assert model.context_length == defaults.max_position_embeddings
    assert_close(model.logits(range(40)), random_models.logits(reference, list(range(40))))

    # At this temperature every token of a small vocabulary soon comes up.
    sampled = model.generate([0], max_tokens=600, temperature=1e6, seed=0)
    if family != "gpt2":
        assert set(sampled.ids).isdisjoint([defaults.eos_token_id])
        assert (sampled.finish_reason == "stop") == (defaults.eos_token_id is not None)


@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3"])
def test_the_default_window(tmp_path, family):
    sizes = {"vocab_size": 50, "hidden_size": 8, "num_hidden_layers": 1, "intermediate_size": 8, "head_dim": 8}
    sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    if family != "mistral":
        sizes |= {"use_sliding_window": True, "max_window_layers": 0}
    reference = random_models.random_model(family, 0, **sizes)
    random_models.save(reference, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(sizes | {"model_type": family}))
    ids = random.Random(0).choices(range(50), k=reference.config.sliding_window + 200)
    assert_close(strop.load(tmp_path).logits(ids), random_models.logits(reference, ids))


def test_longrope_past_the_original_context():
    ids = random.Random(0).choices(range(67), k=400)
    expected = random_models.logits(random_models.load(MODELS / "phi3-long"), ids)
    assert_close(strop.load(MODELS / "phi3-long", long_context=True).logits(ids), expected)


@pytest.mark.parametrize("name", NAMES)
def test_the_recorded_references_are_still_those_of_transformers(name):
    recorded = Recorded.read(name)
    logits = random_models.logits(random_models.load(MODELS / name), recorded.ids)
    assert_close(recorded.logits, logits[recorded.rows])
    minimal = Recorded.read(name, config="config.minimal.json").config
    assert random_models.without_defaults(MODELS / name) == minimal
