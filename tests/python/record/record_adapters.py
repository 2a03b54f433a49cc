"""Records tests/data/adapters: LoRA adapters as peft saves them, for models of tests/data/models.

Usage: PYTHONPATH=tests/python/support python tests/python/record/record_adapters.py

It needs peft. reference.bin holds, in the safetensors format, the prompt `ids` and peft's logits for each adapter.
"""

import json
from pathlib import Path

import foreign_recipes
import peft
import random_models
import torch
from safetensors.torch import save_file

DATA = Path(__file__).parents[2] / "data"
# By name: the base, and the settings.
RECIPES = {
    "all-linear": ("llama", {"target_modules": "all-linear"}),
    "options": (
        "llama-bias",
        {
            "target_modules": ["q_proj", "v_proj", "down_proj"],
            "rank_pattern": {"v_proj": 5},
            "alpha_pattern": {r"layers\.1.*q_proj": 1},
            "use_rslora": True,
            "bias": "all",
            "lora_bias": True,
            "modules_to_save": ["norm"],
        },
    ),
    "tied-ends": ("qwen2", {"target_modules": ["embed_tokens", "lm_head"]}),
    "own-embedding": ("qwen2", {"target_modules": ["k_proj"], "modules_to_save": ["embed_tokens"]}),
    "own-head": ("qwen2", {"target_modules": ["k_proj"], "modules_to_save": ["lm_head"]}),
    "more-tokens": ("qwen2", {"target_modules": ["k_proj"]}),
    "conv1d": ("gpt2", {"target_modules": ["c_attn", "c_proj", "wpe"], "fan_in_fan_out": True}),
    "fused": ("phi3", {"target_modules": ["qkv_proj", "gate_up_proj"]}),
    "scaled-embedding": ("gemma3", {"target_modules": ["embed_tokens", "o_proj"]}),
    "recurrent": ("qwen3_5", {"target_modules": "all-linear"}),
}


def adapt(model: torch.nn.Module, folder: Path, **settings) -> torch.nn.Module:
    torch.manual_seed(0)
    more_tokens = folder.name == "more-tokens"
    if more_tokens:
        model.resize_token_embeddings(model.config.vocab_size + 3, mean_resizing=False)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=3, lora_alpha=6, **settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn(parameter.shape)
    adapted.save_pretrained(folder, save_embedding_layers=more_tokens)
    (folder / "README.md").unlink()
    return adapted.eval()


def record(name: str, base: str, settings: dict) -> torch.Tensor:
    folder = DATA / "adapters" / name
    logits = foreign_recipes.logits(adapt(random_models.load(DATA / "models" / base), folder, **settings))
    config = json.loads((folder / "adapter_config.json").read_text()) | {"base_model_name_or_path": base}
    (folder / "adapter_config.json").write_text(json.dumps(config) + "\n")
    return logits


if __name__ == "__main__":
    torch.set_num_threads(1)
    recorded = {name: record(name, *recipe) for name, recipe in RECIPES.items()}
    save_file(foreign_recipes.references(recorded), DATA / "adapters" / "reference.bin")
