"""The forms in which the decoder families are published, their policies, and the settings that are refused."""

import json
import re
import shutil

import numpy as np
import pytest
from comparison import assert_close
from recorded import MODELS, NAMES, Recorded, restate

import strop

SEPARATE = {
    "mixtral": ("block_sparse_moe", "mlp", "w1", "w3", "w2"),
    "qwen3-moe": ("mlp", "mlp", "gate_proj", "up_proj", "down_proj"),
    "qwen3_5-moe": ("mlp", "mlp", "gate_proj", "up_proj", "down_proj"),
    "lfm2-moe": ("feed_forward", "feed_forward", "w1", "w3", "w2"),
}


def matrices(strop_cli, folder, weights="exact") -> list[dict]:
    return json.loads(strop_cli("inspect", folder, "-w", weights, "--json").stdout)["matrices"]


@pytest.mark.parametrize("name", SEPARATE)
def test_experts_may_be_fused(tmp_path, strop_cli, name):
    stored, module, *projections = SEPARATE[name]
    recorded = Recorded.read(name)
    layers = {found[1] for key in recorded.tensors if (found := re.match(rf"(.*)\.{stored}\.experts\.0\.", key))}
    assert layers
    for layer in layers:
        gate, up, down = (
            np.stack([recorded.tensors.pop(f"{layer}.{stored}.experts.{index}.{part}.weight") for index in range(5)])
            for part in projections
        )
        recorded.tensors[f"{layer}.{module}.experts.gate_up_proj"] = np.concatenate([gate, up], axis=1)
        recorded.tensors[f"{layer}.{module}.experts.down_proj"] = down
    recorded.tensors = {key.replace(stored, module): values for key, values in recorded.tensors.items()}
    recorded.assert_matches(recorded.write(tmp_path))
    assert [row["name"] for row in matrices(strop_cli, tmp_path)] == [
        row["name"] for row in matrices(strop_cli, MODELS / name)
    ]


@pytest.mark.parametrize(
    ("name", "renamed"),
    [
        (
            "granitemoe",
            {
                "input_linear.weight": "experts.gate_up_proj",
                "output_linear.weight": "experts.down_proj",
                ".layer.": ".",
            },
        ),
        ("gpt-neox", {"embed_out.": "lm_head."}),
    ],
)
def test_names_as_transformers_has_them_in_memory(tmp_path, name, renamed):
    recorded = Recorded.read(name)
    for old, new in renamed.items():
        assert any(old in key for key in recorded.tensors)
        recorded.tensors = {key.replace(old, new): values for key, values in recorded.tensors.items()}
    recorded.assert_matches(recorded.write(tmp_path))


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5-moe"])
def test_qwen3_5_beside_its_vision_tower_and_draft_head(tmp_path, name):
    recorded = Recorded.read(name)
    stop = recorded.greedy[6]
    text = recorded.config | {"eos_token_id": stop, "attn_output_gate": True, "mlp_only_layers": []}
    text["rope_parameters"] |= {"mrope_interleaved": True, "mrope_section": [1, 1, 0]}
    recorded.config = {"model_type": text["model_type"].removesuffix("_text"), "text_config": text, "vision_config": {}}
    recorded.tensors = {
        re.sub(r"^model\.(language_model\.)?", "model.language_model.", key): values
        for key, values in recorded.tensors.items()
    }
    for key in ["model.visual.blocks.9.norm1.weight", "mtp.layers.0.input_layernorm.weight"]:
        recorded.tensors[key] = np.full(3, np.nan, np.float32)
    model = strop.load(recorded.write(tmp_path, shards=2))
    assert_close(model.logits(recorded.ids)[recorded.rows], recorded.logits)
    assert model.generate(recorded.ids, 20).ids == recorded.greedy[: recorded.greedy.index(stop)]


@pytest.mark.parametrize(
    ("name", "dropped", "added"),
    [
        ("gpt-neox-serial", ["rope_parameters"], {"rotary_pct": 0.75, "rotary_emb_base": 300}),
        (
            "granitemoehybrid",
            ["time_step_limit"],
            {"layer_types": ["mamba", "attention", "mamba"], "position_embedding_type": "nope"},
        ),
        ("granitemoehybrid", [], {"time_step_limit": [0.0, float("inf")]}),
        (
            "lfm2",
            ["layer_types", "tie_word_embeddings"],
            {"block_ff_dim": 19, "intermediate_size": 5, "tie_embedding": False},
        ),
        ("qwen3-moe", ["num_local_experts"], {"num_experts": 5}),
        ("smollm3", ["layer_types", "no_rope_layers"], {}),
    ],
)
def test_keys_as_published_configs_spell_them(tmp_path, name, dropped, added):
    recorded = Recorded.read(name)
    recorded.config = {key: value for key, value in recorded.config.items() if key not in dropped} | added
    recorded.assert_matches(recorded.write(tmp_path))


@pytest.mark.parametrize("rope_type", ["longrope", "su", "yarn"])
def test_the_long_context_takes_the_other_frequencies_at_every_position(tmp_path, strop_cli, rope_type):
    recorded = Recorded.read("phi3-long")
    rope = recorded.config["rope_parameters"]
    rope |= {"rope_type": rope_type, "short_factor": rope["long_factor"], "long_factor": rope["short_factor"]}
    short, long = (strop.load(recorded.write(tmp_path), long_context=asked) for asked in (False, True))
    assert (short.context_length, long.context_length) == (300, 2400)
    assert_close(long.logits(recorded.ids), recorded.logits)
    assert np.abs(short.logits(recorded.ids) - recorded.logits).max() > 0.01
    assert long.logits(recorded.ids * 20)[:27].tobytes() == long.logits(recorded.ids).tobytes()
    with pytest.raises(strop.Error, match=r"540 tokens.*300.*--long-context.*2400"):
        short.generate(recorded.ids * 20)
    report = json.loads(strop_cli("inspect", tmp_path, "--long-context", "--json").stdout)
    assert report["dimensions"]["context_length"] == 2400


def test_a_capture_and_a_sweep_take_the_long_context(tmp_path, ask):
    model = shutil.copytree(MODELS / "phi3-long", tmp_path / "model")
    shutil.copy(MODELS / "llama" / "tokenizer.json", model)
    text, tap = tmp_path / "ids.jsonl", "blocks.0.hook_resid_post"
    text.write_text(json.dumps({"input_ids": Recorded.read("phi3-long").ids * 15}))
    strop.capture(model, text, tap, tmp_path / "store", context=400, long_context=True)
    with pytest.raises(strop.Error, match="300"):
        strop.capture(model, text, tap, tmp_path / "short", context=400)
    options = ("--text", text, "-w", "q8", "--context", 400, "--rounds", 1)
    short, long = (ask("sweep", model, *options, "-o", tmp_path / "sweep", *more) for more in ([], ["--long-context"]))
    assert short["context"] <= 300 < long["context"]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        *[(name, "is_causal", False) for name in ("gpt2", "llama", "gemma2", "gemma4-moe", "qwen3_5")],
        ("llama", "per_layer_config", {"0": {"intermediate_size": 5}}),
        ("gemma3", "per_layer_config", {"0": {"head_dim": 4}}),
        ("gemma2", "use_bidirectional_attention", True),
        ("gemma4-moe", "top_k_experts", 6),
        ("gpt-neox", "num_key_value_heads", 1),
        ("gpt-neox", "rope_parameters", {"partial_rotary_factor": 0.2}),
        ("gpt-oss", "swiglu_limit", 5.0),
        ("gpt-oss", "swiglu_alpha", 1.0),
        ("gpt-oss", "num_local_experts", 0),
        ("granitemoe", "mlp_bias", True),
        ("granitemoehybrid", "time_step_limit", [0.001, 0.1]),
        ("granitemoehybrid", "position_embedding_type", "alibi"),
        ("granitemoehybrid", "mamba_n_heads", 5),
        ("granitemoehybrid", "mamba_d_head", 3),
        ("lfm2", "block_use_swiglu", False),
        ("lfm2", "layer_types", ["conv", "sliding_attention", "conv"]),
        ("mistral", "attention_bias", True),
        ("mixtral", "num_experts_per_tok", 6),
        ("olmo2", "clip_qkv", 8.0),
        ("olmo2", "rope_parameters", {"partial_rotary_factor": 0.5}),
        ("phi3", "lm_head_bias", True),
        ("phi3", "rope_parameters", {"rope_type": "longrope", "short_factor": [1], "long_factor": [1]}),
        ("qwen3_5", "attn_output_gate", False),
        ("qwen3_5", "output_gate_type", "sigmoid"),
        ("qwen3_5", "linear_num_key_heads", 3),
        ("qwen3_5", "linear_key_head_dim", 1 << 24),
        ("qwen3_5", "layer_types", ["linear_attention"]),
        ("qwen3_5-moe", "mlp_only_layers", [0]),
        ("smollm3", "no_rope_layers", [1, 1]),
    ],
    ids=str,
)
def test_what_cannot_be_run_is_refused_by_its_key(tmp_path, name, key, value):
    recorded = Recorded.read(name)
    recorded.config[key] = value
    with pytest.raises(strop.Error, match=rf"config\.json: {key}\b"):
        strop.load(recorded.write(tmp_path))


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_and_a_second_turn_give_the_tokens_of_a_fresh_model(name):
    ids = Recorded.read(name).ids
    prompts = [ids[:9], ids[:20], ids[3:8]]
    model, fresh = (strop.load(MODELS / name, weights="q8", threads=1) for _ in range(2))
    found = model.generate_batch(prompts, 6)
    prompts.append(prompts[1] + found[1].ids + ids[:4])
    found.append(model.generate(prompts[-1], 6))
    assert found[-1].cached_tokens >= 25
    for prompt, result in zip(prompts, found, strict=True):
        fresh.clear_cache()
        assert result.ids == fresh.generate(prompt, 6).ids


@pytest.mark.parametrize("name", ["qwen3_5-moe", "granitemoehybrid", "lfm2-moe"])
def test_policies_reach_experts_and_recurrent_layers_and_spare_the_gates(strop_cli, name):
    def formats(weights):
        return {(row["class"], row["format"]) for row in matrices(strop_cli, MODELS / name, weights)}

    assert formats("q4,mlp=q8") >= {("experts", "q8"), ("recurrent", "q4"), ("gates", "bf16")}
    assert formats("experts=q4,recurrent=q8") >= {("experts", "q4"), ("recurrent", "q8"), ("global_attention", "bf16")}
    assert {found for kind, found in formats("*=q4") if kind == "gates"} == {"bf16"}


@pytest.mark.parametrize("name", NAMES)
def test_eight_bits_cost_about_as_much_as_noise_of_their_size(tmp_path, name):
    """Such narrow random models magnify any error, each by a factor of its own."""
    recorded = Recorded.read(name)
    random = np.random.default_rng(0)
    for key, values in recorded.tensors.items():
        values = restate(values, "F32") if values.dtype == np.uint16 else values.astype(np.float32)
        step = np.abs(values).max(axis=-1, keepdims=True) / 127 if values.ndim > 1 else 0
        recorded.tensors[key] = (values + step * random.uniform(-0.5, 0.5, values.shape)).astype(np.float32)

    def error(model):
        # A router may choose another expert for a few tokens.
        return np.median(np.linalg.norm(model.logits(recorded.ids)[recorded.rows] - recorded.logits, axis=1))

    rounded = strop.load(MODELS / name, weights="q8", kv="q8,keys.nope=f16")
    assert 0 < error(rounded) < 4 * error(strop.load(recorded.write(tmp_path)))


def test_the_taps_of_a_router():
    recorded = Recorded.read("mixtral")
    names = ["layers.1.post_attention_layernorm", *(f"blocks.1.mlp.hook_expert_{x}" for x in ("indices", "weights"))]
    inputs, indices, weights = map(strop.load(MODELS / "mixtral").activations(recorded.ids, names).get, names)
    logits = inputs @ restate(recorded.tensors["model.layers.1.block_sparse_moe.gate.weight"], "F32").T
    best = np.argsort(-logits, axis=1)[:, :3]
    assert (indices == best).all()
    chosen = np.exp(np.take_along_axis(logits, best, axis=1))
    assert_close(weights, chosen / chosen.sum(axis=1, keepdims=True))
