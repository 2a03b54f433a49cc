"""Fresh random Gemmas against transformers: real head sizes, defaults of the config classes, and real towers."""

import json
import random

import pytest
import random_models
import torch
import transformers
from comparison import TOLERANCE, assert_close

import strop

SIZES = {"vocab_size": 150, "hidden_size": 40, "intermediate_size": 50, "num_hidden_layers": 7}
PLE = {"vocab_size_per_layer_input": 150}
SMALL_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "sliding_window": 33}
SMALL_GEMMA4 = SIZES | SMALL_HEADS | {"global_head_dim": 32, "final_logit_softcapping": 12.0}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def assert_agrees(folder, reference, length):
    prompt = random.Random(0).choices(range(3, SIZES["vocab_size"]), k=length)
    model = strop.load(folder)
    steps = model.generate(prompt, max_tokens=12, min_tokens=12).ids
    ids = prompt + steps[:-1]
    expected = random_models.logits(reference, ids)
    assert_close(model.logits(ids), expected)
    for row, chosen in zip(expected[-12:], steps, strict=True):
        assert row[2:].max() - row[chosen] <= TOLERANCE * row.abs().max()  # id 1 may be the banned stop token


@pytest.mark.parametrize(
    ("model_type", "settings", "length"),
    [
        ("gemma3_text", SIZES, 40),
        ("gemma3_text", SIZES | {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}, 4200),
        ("gemma4_text", SIZES | PLE, 540),
        ("gemma4_unified_text", SIZES | {"num_attention_heads": 4, "head_dim": 8, "global_head_dim": 16}, 1100),
    ],
)
def test_defaults_of_the_config_class(tmp_path, model_type, settings, length):
    reference = random_models.random_model(model_type, 0, **settings)
    # Gemma 4 leaves it to the gains to scale attention. With gains near 1 and heads of 512, the scores are so large
    # that transformers' own fp32 logits are 2e-4 from its fp64 ones.
    for name, gain in reference.named_parameters():
        if model_type == "gemma4_text" and name.endswith("k_norm.weight"):
            gain *= 2 / len(gain) ** 0.5
    random_models.save(reference, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(settings | {"model_type": model_type}))
    assert strop.load(tmp_path).context_length == reference.config.max_position_embeddings
    assert_agrees(tmp_path, reference, length)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_hidden_layers": 12, "num_kv_shared_layers": 5, "hidden_size_per_layer_input": 24},
        {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0},
        {"attention_k_eq_v": True, "num_kv_shared_layers": 1, "use_double_wide_mlp": True},
        {"attention_bias": True, "tie_word_embeddings": False, "hidden_activation": "silu", "rms_norm_eps": 1e-2},
        {
            "rope_parameters": {
                "sliding_attention": {"rope_type": "linear", "rope_theta": 700.0, "factor": 2.0},
                "full_attention": {
                    "rope_type": "proportional",
                    "rope_theta": 900.0,
                    "partial_rotary_factor": 0.6,
                    "factor": 3.0,
                },
            }
        },
    ],
    ids=lambda settings: "-".join(settings),
)
def test_variants_of_gemma4(tmp_path, settings):
    reference = random_models.random_model("gemma4_text", 1, **SMALL_GEMMA4 | PLE | settings)
    random_models.save(reference, tmp_path, torch.bfloat16)
    assert_agrees(tmp_path, reference, 400)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        (
            "gemma3",
            {
                "text_config": SIZES | SMALL_HEADS | {"final_logit_softcapping": 12.0},
                "vision_config": TOWER | {"image_size": 28, "patch_size": 7},
                "mm_tokens_per_image": 4,
            },
        ),
        (
            "gemma4",
            {
                "text_config": SMALL_GEMMA4 | PLE | {"num_kv_shared_layers": 1},
                "vision_config": TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8},
                "audio_config": TOWER | {"output_proj_dims": 8},
            },
        ),
        ("gemma4_unified", {"text_config": SMALL_GEMMA4 | {"attention_k_eq_v": True}}),
    ],
)
def test_a_multimodal_checkpoint(tmp_path, model_type, settings):
    reference = random_models.random_model(model_type, 2, **settings)
    assert isinstance(reference, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(reference.config)])
    random_models.save(reference, tmp_path, torch.bfloat16)
    assert_agrees(tmp_path, reference, 300)
