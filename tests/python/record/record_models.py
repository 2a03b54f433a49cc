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


RECIPES = {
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
