"""Tiny models for the recorders of other programs' files: their widths are whole blocks, and their settings are ones
that GGUF can state."""

import random_models
import torch

VOCABULARY = 40
IDS = [(7 * position + 3) % VOCABULARY for position in range(14)]
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "pad_token_id": None,
}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LOCAL_EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.7, "logits_scaling": 2.5}
MAMBA = GRANITE | {
    "layer_types": ["mamba", "attention"],
    "mamba_n_heads": 1,
    "mamba_d_state": 6,
    "mamba_chunk_size": 16,
    "shared_intermediate_size": 32,
}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 16,
}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.1, 1.4, 2.0], "long_factor": [1.5, 4.0, 9.0]}


def gemma(pattern: str, **settings) -> dict:
    types = ["sliding_attention" if letter == "s" else "full_attention" for letter in pattern]
    return {"num_hidden_layers": len(types), "layer_types": types, "head_dim": 8, "sliding_window": 5} | settings


# By name: the model type, and the settings that differ from SIZES.
RECIPES = {
    "gemma2": ("gemma2", gemma("sf", query_pre_attn_scalar=8, attn_logit_softcapping=3.0, final_logit_softcapping=7.0)),
    "gemma3": (
        "gemma3_text",
        gemma(
            "sssssf",
            query_pre_attn_scalar=8,
            rope_parameters={
                "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
                "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 9000.0},
            },
        ),
    ),
    "gemma4": (
        "gemma4_text",
        gemma(
            "sfsf",
            global_head_dim=16,
            vocab_size_per_layer_input=VOCABULARY,
            hidden_size_per_layer_input=8,
            num_kv_shared_layers=2,
            use_double_wide_mlp=True,
            final_logit_softcapping=9.0,
        ),
    ),
    "gemma4-moe": (
        "gemma4_text",
        gemma(
            "sf",
            global_head_dim=16,
            num_global_key_value_heads=1,
            attention_k_eq_v=True,
            hidden_size_per_layer_input=0,
            enable_moe_block=True,
            num_experts=3,
            top_k_experts=2,
            moe_intermediate_size=32,
        ),
    ),
    "gpt-oss": ("gpt_oss", LOCAL_EXPERTS | {"head_dim": 8, "sliding_window": 5, "max_position_embeddings": 131072}),
    "gpt2": ("gpt2", {}),
    "gpt-neox": ("gpt_neox", {"num_attention_heads": 2, "num_key_value_heads": 2}),
    "granite": ("granite", GRANITE),
    "granitemoe": ("granitemoe", GRANITE | LOCAL_EXPERTS),
    "granitemoehybrid": ("granitemoehybrid", MAMBA | LOCAL_EXPERTS | {"position_embedding_type": "nope"}),
    "granitemoehybrid-dense": (
        "granitemoehybrid",
        MAMBA | {"num_local_experts": 0, "num_experts_per_tok": 0, "position_embedding_type": "nope"},
    ),
    "lfm2": ("lfm2", {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}),
    "lfm2-moe": ("lfm2_moe", EXPERTS | {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1}),
    "llama": ("llama", {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True}),
    "llama-wide": ("llama", {"hidden_size": 256, "head_dim": 8, "tie_word_embeddings": True}),
    "mixtral": ("mixtral", LOCAL_EXPERTS),
    "olmo2": ("olmo2", {}),
    "phi3": (
        "phi3",
        {"original_max_position_embeddings": 64, "rope_parameters": LONG_ROPE | {"partial_rotary_factor": 0.75}},
    ),
    "qwen2": ("qwen2", {"rope_parameters": YARN, "tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "qwen3-moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3_5": ("qwen3_5_text", DELTA_NET),
    "qwen3_5-moe": ("qwen3_5_moe_text", DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 32}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
}


def build(name: str, **changes) -> torch.nn.Module:
    model_type, settings = RECIPES[name]
    return random_models.random_model(model_type, 0, **SIZES | settings | changes)


def logits(model: torch.nn.Module) -> torch.Tensor:
    return random_models.logits(model, IDS).detach().contiguous()


def references(logits_by_name: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return logits_by_name | {"ids": torch.tensor(IDS, dtype=torch.int32)}
