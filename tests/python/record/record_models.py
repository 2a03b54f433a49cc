"""Records tests/data/models: tiny random checkpoints, and what transformers computes from them in fp32.

Usage: PYTHONPATH=tests/python/support python tests/python/record/record_models.py [NAME...]

Beside each checkpoint, config.minimal.json omits the keys that have their default, and reference.bin holds, in the
safetensors format:
  ids     I32 [n]          the prompt
  rows    I32 [r]          the positions whose logits were kept: all of them, unless the prompt is long
  logits  F32 [r, vocab]
  greedy  I32 [steps]      the greedy continuation of the whole prompt
"""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import random_models
import tokenizers
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).parents[2] / "data" / "models"
STEPS = 20
LONG = 630  # the continuation crosses 640, the end of a cache page
LONG_ROWS = [0, 1, 63, 64, 127, 128, 129, 149, 150, 151, 255, 256, 257, 300, 383, 384, 406, 511, 512, 513, 600, 629]
TOKENIZER_TEXT = "The razor is drawn along the strop, and then the other way, until the edge is keen. Grüße, 世界! " * 3


@dataclass
class Recipe:
    model_type: str
    settings: dict
    dtype: torch.dtype = torch.bfloat16
    length: int = 27
    tokenizer: bool = False


def gpt2(**settings) -> dict:
    return {"vocab_size": 67, "n_embd": 20, "n_head": 2, "n_layer": 2, "n_positions": 64} | settings


def llama(**settings) -> dict:
    sizes = {"vocab_size": 67, "hidden_size": 24, "intermediate_size": 37, "num_hidden_layers": 2}
    return sizes | {"num_attention_heads": 2, "num_key_value_heads": 1} | settings


def rope(kind: str, context: int = 256, **parameters) -> dict:
    parameters = {"rope_type": kind, "rope_theta": 500.0} | parameters
    return llama(head_dim=20, max_position_embeddings=context, rope_parameters=parameters)


def gemma(pattern: str, **settings) -> dict:
    layer_types = ["sliding_attention" if letter == "s" else "full_attention" for letter in pattern]
    return llama(num_hidden_layers=len(pattern), layer_types=layer_types, head_dim=10, hidden_size=20) | settings


def small(**settings) -> dict:
    return llama(hidden_size=16, intermediate_size=19, pad_token_id=None) | settings


def qwen3_5(**settings) -> dict:
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 6, "head_dim": 16}
    return small(**heads, linear_value_head_dim=5) | settings


def granite(**settings) -> dict:
    multipliers = {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.7}
    return small(**multipliers, logits_scaling=2.5) | settings


def granite_hybrid(**settings) -> dict:
    return granite(mamba_n_heads=4, mamba_d_state=6, mamba_chunk_size=16, shared_intermediate_size=13) | settings


def phi3(**settings) -> dict:
    return small(hidden_size=32, num_attention_heads=4, num_key_value_heads=2) | settings


NEOX = {"vocab_size": 67, "hidden_size": 16, "intermediate_size": 19, "num_hidden_layers": 2, "num_attention_heads": 2}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 11}
LOCAL_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 3, "intermediate_size": 11}
SHORT_CONTEXT = 300  # enough for a prompt of several chunks

RECIPES = {
    "gemma2": Recipe(
        "gemma2",
        small(
            num_hidden_layers=3,
            head_dim=10,
            sliding_window=9,
            query_pre_attn_scalar=6,
            attn_logit_softcapping=3.0,
            tie_word_embeddings=False,
        ),
        length=LONG,
    ),
    "gemma4-moe": Recipe(
        "gemma4_text",
        gemma(
            "sf",
            sliding_window=5,
            global_head_dim=16,
            hidden_size_per_layer_input=0,
            tie_word_embeddings=False,
            enable_moe_block=True,
            num_experts=5,
            top_k_experts=2,
            moe_intermediate_size=9,
        ),
    ),
    "gpt-neox": Recipe("gpt_neox", NEOX | {"hidden_size": 32}, torch.float16),
    "gpt-neox-serial": Recipe(
        "gpt_neox",
        NEOX | {"use_parallel_residual": False, "attention_bias": False, "rotary_pct": 0.75, "rotary_emb_base": 300},
    ),
    "gpt-oss": Recipe(
        "gpt_oss",
        small(**LOCAL_EXPERTS, num_attention_heads=4, num_key_value_heads=2, head_dim=8, sliding_window=20),
        length=LONG,
    ),
    "granite": Recipe("granite", granite(attention_bias=True, mlp_bias=True)),
    "granitemoe": Recipe("granitemoe", granite(**LOCAL_EXPERTS)),
    "granitemoehybrid": Recipe(
        "granitemoehybrid",
        granite_hybrid(**LOCAL_EXPERTS, num_hidden_layers=3, layer_types=["mamba", "attention", "mamba"]),
        length=LONG,
    ),
    "granitemoehybrid-dense": Recipe(
        "granitemoehybrid",
        granite_hybrid(
            num_local_experts=0,
            layer_types=["mamba", "attention"],
            position_embedding_type="rope",
            mamba_n_groups=2,
            mamba_d_conv=3,
            mamba_conv_bias=False,
            mamba_proj_bias=True,
        ),
    ),
    "granitemoehybrid-no-attention": Recipe("granitemoehybrid", granite_hybrid(num_local_experts=0)),
    "lfm2": Recipe(
        "lfm2",
        small(
            num_hidden_layers=3,
            full_attn_idxs=[1],
            conv_bias=True,
            block_multiple_of=7,
            block_ffn_dim_multiplier=1.5,
            tie_word_embeddings=False,
        ),
    ),
    "lfm2-moe": Recipe(
        "lfm2_moe",
        small(
            **EXPERTS,
            num_hidden_layers=3,
            num_dense_layers=1,
            layer_types=["conv", "full_attention", "conv"],
            routed_scaling_factor=1.5,
        ),
    ),
    "mixtral": Recipe("mixtral", small(**LOCAL_EXPERTS, sliding_window=12)),
    "olmo2": Recipe("olmo2", small(num_attention_heads=4, num_key_value_heads=2, attention_bias=True)),
    "phi3": Recipe("phi3", phi3(sliding_window=7)),
    "phi3-long": Recipe(
        "phi3",
        phi3(
            max_position_embeddings=8 * SHORT_CONTEXT,
            original_max_position_embeddings=SHORT_CONTEXT,
            rope_parameters={
                "rope_type": "longrope",
                "rope_theta": 500.0,
                "partial_rotary_factor": 0.75,
                "short_factor": [1.1, 1.4, 2.0],
                "long_factor": [1.5, 4.0, 9.0],
            },
        ),
    ),
    "qwen3-moe": Recipe("qwen3_moe", small(**EXPERTS, num_hidden_layers=3, mlp_only_layers=[1])),
    "qwen3-moe-options": Recipe(
        "qwen3_moe",
        small(**EXPERTS, decoder_sparse_step=2, norm_topk_prob=True, use_sliding_window=True, sliding_window=6),
    ),
    "qwen3_5": Recipe("qwen3_5_text", qwen3_5(num_hidden_layers=4), length=LONG),
    "qwen3_5-moe": Recipe(
        "qwen3_5_moe_text",
        qwen3_5(
            **EXPERTS,
            shared_expert_intermediate_size=13,
            layer_types=["full_attention", "linear_attention"],
            attention_bias=True,
            linear_num_value_heads=2,
            linear_value_head_dim=40,
            rope_parameters={
                "rope_type": "yarn",
                "rope_theta": 500.0,
                "partial_rotary_factor": 0.5,
                "factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        ),
    ),
    "smollm3": Recipe(
        "smollm3", small(num_hidden_layers=4, use_sliding_window=True, sliding_window=6, tie_word_embeddings=False)
    ),
    "gemma3": Recipe(
        "gemma3_text",
        gemma(
            "ssfs",
            sliding_window=9,
            query_pre_attn_scalar=14,
            final_logit_softcapping=7.0,
            tie_word_embeddings=False,
            rope_parameters={
                "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
                "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 9000.0},
            },
        ),
        length=LONG,
    ),
    "gemma4-dense": Recipe(
        "gemma4_text",
        gemma(
            "sfsf",
            sliding_window=5,
            num_attention_heads=4,
            num_key_value_heads=2,
            global_head_dim=16,
            num_global_key_value_heads=1,
            attention_k_eq_v=True,
            tie_word_embeddings=False,
            hidden_size_per_layer_input=0,
        ),
        length=LONG,
    ),
    "gemma4-ple": Recipe(
        "gemma4_text",
        gemma(
            "ssfssf",
            vocab_size=283,
            sliding_window=20,
            global_head_dim=24,
            vocab_size_per_layer_input=283,
            hidden_size_per_layer_input=7,
            num_kv_shared_layers=3,
            use_double_wide_mlp=True,
            final_logit_softcapping=9.0,
        ),
        length=LONG,
        tokenizer=True,
    ),
    "gpt2": Recipe("gpt2", gpt2(), torch.float32),
    "gpt2-options": Recipe(
        "gpt2",
        gpt2(n_layer=3, n_inner=35, scale_attn_by_inverse_layer_idx=True, layer_norm_epsilon=1e-3, n_positions=660),
        length=LONG,
    ),
    "gpt2-untied": Recipe(
        "gpt2", gpt2(tie_word_embeddings=False, scale_attn_weights=False, activation_function="gelu"), torch.float16
    ),
    "llama": Recipe(
        "llama", llama(vocab_size=283, hidden_size=36, num_attention_heads=6, num_key_value_heads=2), tokenizer=True
    ),
    "llama-bias": Recipe(
        "llama", llama(num_key_value_heads=2, attention_bias=True, mlp_bias=True, rms_norm_eps=1e-4), torch.float32
    ),
    "llama-tied": Recipe("llama", llama(tie_word_embeddings=True, head_dim=64), length=LONG),
    "llama-rope-linear": Recipe("llama", rope("linear", factor=3.0)),
    "llama-rope-llama3": Recipe(
        "llama",
        rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64),
    ),
    "llama-rope-yarn": Recipe("llama", rope("yarn", factor=4.0, original_max_position_embeddings=64)),
    "llama-rope-yarn-options": Recipe(
        "llama",
        rope(
            "yarn",
            factor=4.0,
            original_max_position_embeddings=64,
            beta_fast=6.0,
            beta_slow=2.0,
            truncate=False,
            mscale=1.5,
            mscale_all_dim=0.5,
        ),
    ),
    "mistral": Recipe(
        "mistral", llama(num_attention_heads=16, num_key_value_heads=8, head_dim=4, sliding_window=5), torch.float16
    ),
    "mistral-long": Recipe("mistral", llama(sliding_window=150), length=LONG),
    "qwen2": Recipe("qwen2", llama(sliding_window=4, max_window_layers=0, tie_word_embeddings=True)),
    "qwen2-window": Recipe(
        "qwen2", llama(num_hidden_layers=3, use_sliding_window=True, sliding_window=7, max_window_layers=1), length=LONG
    ),
    "qwen2-layer-types": Recipe(
        "qwen2", llama(use_sliding_window=True, sliding_window=6, layer_types=["sliding_attention", "full_attention"])
    ),
    "qwen3": Recipe("qwen3", llama(hidden_size=22, num_attention_heads=4, num_key_value_heads=2, head_dim=18)),
    "qwen3-wide-head": Recipe("qwen3", llama(hidden_size=14, head_dim=128, attention_bias=True)),
}


def write_tokenizer(folder: Path, vocab_size: int) -> None:
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocab_size, special_tokens=["<|end|>"], initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([TOKENIZER_TEXT], trainer)
    assert tokenizer.get_vocab_size() == vocab_size
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


def record(folder: Path, recipe: Recipe) -> None:
    # A near tie would make the greedy ids depend on rounding, and a loop would test little.
    for seed in range(100):
        shutil.rmtree(folder, ignore_errors=True)
        random_models.save(random_models.random_model(recipe.model_type, seed, **recipe.settings), folder, recipe.dtype)
        model = random_models.load(folder)
        generator = torch.Generator().manual_seed(seed)
        ids = torch.randint(model.config.vocab_size, (recipe.length,), generator=generator).tolist()
        greedy, margin = random_models.greedy(model, ids, STEPS)
        if margin > 2e-3 and len(set(greedy)) >= 8:
            break
    else:
        raise RuntimeError(f"{folder.name}: no seed gives a varied continuation without near ties")

    rows = LONG_ROWS if recipe.length == LONG else list(range(recipe.length))
    integers = {"ids": ids, "rows": rows, "greedy": greedy}
    reference = {name: torch.tensor(values, dtype=torch.int32) for name, values in integers.items()}
    save_file(reference | {"logits": random_models.logits(model, ids)[rows]}, folder / "reference.bin")
    (folder / "config.minimal.json").write_text(json.dumps(random_models.without_defaults(folder)) + "\n")
    (folder / "generation_config.json").unlink()
    if recipe.tokenizer:
        write_tokenizer(folder, model.config.vocab_size)
    print(f"{folder.name}: seed {seed}, {sum(file.stat().st_size for file in folder.iterdir())} bytes")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or RECIPES:
        record(FOLDER / name, RECIPES[name])
