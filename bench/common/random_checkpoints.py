"""Checkpoints with the shapes of real models and random weights, for measuring speed."""

import argparse
import functools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.common.side_by_side import atomically, progress

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
}


def gemma4(sliding_in_a_row: int, repeats: int, **settings: Any) -> dict[str, Any]:
    layer_types = (["sliding_attention"] * sliding_in_a_row + ["full_attention"]) * repeats
    return {
        "architectures": ["Gemma4ForCausalLM"],
        "model_type": "gemma4_text",
        "dtype": "bfloat16",
        "vocab_size": 262144,
        "num_hidden_layers": len(layer_types),
        "layer_types": layer_types,
        "sliding_window": 512,
        "num_attention_heads": 8,
        "head_dim": 256,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 256,
        "final_logit_softcapping": 30.0,
        "use_double_wide_mlp": False,
        **settings,
    }


E2B = {"hidden_size": 1536, "intermediate_size": 6144, "num_key_value_heads": 1, "use_double_wide_mlp": True}
E4B = {"hidden_size": 2560, "intermediate_size": 10240, "num_key_value_heads": 2}
TINY = E2B | {
    "vocab_size": 512,
    "vocab_size_per_layer_input": 512,
    "hidden_size": 64,
    "intermediate_size": 96,
    "sliding_window": 24,
    "num_attention_heads": 2,
    "head_dim": 16,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 32,
}

QWEN3_5 = {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "dtype": "bfloat16",
    "tie_word_embeddings": True,
    "max_position_embeddings": 262144,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e7,
    "partial_rotary_factor": 0.25,
    "vocab_size": 248320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "full_attention_interval": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}
SMALL_SIZES = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4}

# Llama 3.2's RoPE scaling is left out: it changes the angles, not the work.
LLAMA_SHAPES: dict[str, dict[str, Any]] = {
    "smollm2-135m": {
        **LLAMA,
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "rope_theta": 100000.0,
    },
    "llama-3.2-1b": {
        **LLAMA,
        "vocab_size": 128256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "rope_theta": 500000.0,
    },
}
SHAPES = LLAMA_SHAPES | {
    "12x1024": {
        **LLAMA,
        "vocab_size": 32000,
        "hidden_size": 1024,
        "intermediate_size": 2816,
        "num_hidden_layers": 12,
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "rope_theta": 10000.0,
    },
    "28x1024": {
        **LLAMA,
        "vocab_size": 151936,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "rope_theta": 1000000.0,
    },
    "gemma-4-e2b": gemma4(4, 7, num_kv_shared_layers=20, **E2B),
    "gemma-4-e4b": gemma4(5, 7, num_kv_shared_layers=18, **E4B),
    # E2B's structure at a size that checks a conversion in a second.
    "gemma-4-tiny": gemma4(2, 3, num_kv_shared_layers=3, **TINY),
    "qwen3.5-0.8b": QWEN3_5,
    # These two check a conversion, likewise.
    "qwen3.5-tiny": QWEN3_5 | SMALL_SIZES | {"linear_num_key_heads": 2, "linear_num_value_heads": 2},
    "granitemoe-tiny": {
        **LLAMA,
        **SMALL_SIZES,
        "architectures": ["GraniteMoeForCausalLM"],
        "model_type": "granitemoe",
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_local_experts": 8,
        "num_experts_per_tok": 3,
        "rope_theta": 1.5e6,
        "attention_multiplier": 0.125,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "logits_scaling": 0.75,
    },
}

VALUES_AT_A_TIME = 1 << 22


def gemma4_layer_shapes(config: Mapping[str, Any], index: int) -> dict[str, tuple[int, ...]]:
    width, ple = config["hidden_size"], config["hidden_size_per_layer_input"]
    head = config["head_dim" if config["layer_types"][index] == "sliding_attention" else "global_head_dim"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    shares_kv = index >= config["num_hidden_layers"] - config["num_kv_shared_layers"]
    inner = config["intermediate_size"] * (2 if shares_kv and config["use_double_wide_mlp"] else 1)
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.q_norm": (head,),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "pre_feedforward_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "post_feedforward_layernorm": (width,),
        "per_layer_input_gate": (ple, width),
        "per_layer_projection": (width, ple),
        "post_per_layer_input_norm": (width,),
    }
    if not shares_kv:
        layer |= {"self_attn.k_proj": (keys, width), "self_attn.k_norm": (head,), "self_attn.v_proj": (keys, width)}
    return {f"{name}.weight": shape for name, shape in layer.items()} | {"layer_scalar": (1,)}


def gemma4_shapes(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    width, ple, layers = config["hidden_size"], config["hidden_size_per_layer_input"], config["num_hidden_layers"]
    shapes = {
        "model.embed_tokens.weight": (config["vocab_size"], width),
        "model.embed_tokens_per_layer.weight": (config["vocab_size"], layers * ple),
        "model.per_layer_model_projection.weight": (layers * ple, width),
        "model.per_layer_projection_norm.weight": (ple,),
        "model.norm.weight": (width,),
    }
    for index in range(layers):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in gemma4_layer_shapes(config, index).items()}
    return shapes


def delta_net_shapes(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    width, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    convolved = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    return {
        "linear_attn.in_proj_qkv.weight": (convolved, width),
        "linear_attn.in_proj_z.weight": (values, width),
        "linear_attn.in_proj_b.weight": (heads, width),
        "linear_attn.in_proj_a.weight": (heads, width),
        "linear_attn.conv1d.weight": (convolved, 1, config["linear_conv_kernel_dim"]),
        "linear_attn.A_log": (heads,),
        "linear_attn.dt_bias": (heads,),
        "linear_attn.norm.weight": (config["linear_value_head_dim"],),
        "linear_attn.out_proj.weight": (width, values),
    }


def attention_shapes(config: Mapping[str, Any], index: int) -> dict[str, tuple[int, ...]]:
    is_qwen = config["model_type"] == "qwen3_5_text"
    if is_qwen and (index + 1) % config["full_attention_interval"] != 0:
        return delta_net_shapes(config)
    width, heads = config["hidden_size"], config["num_attention_heads"]
    head = config.get("head_dim", width // heads)
    shapes: dict[str, tuple[int, ...]] = {
        "q_proj": (heads * head * (2 if is_qwen else 1), width),
        "k_proj": (config["num_key_value_heads"] * head, width),
        "v_proj": (config["num_key_value_heads"] * head, width),
        "o_proj": (width, heads * head),
    }
    if is_qwen:
        shapes |= {"q_norm": (head,), "k_norm": (head,)}
    return {f"self_attn.{name}.weight": shape for name, shape in shapes.items()}


def mlp_shapes(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    if experts := config.get("num_local_experts"):
        return {
            "block_sparse_moe.router.layer.weight": (experts, width),
            "block_sparse_moe.input_linear.weight": (experts, 2 * inner, width),
            "block_sparse_moe.output_linear.weight": (experts, width, inner),
        }
    return {
        "mlp.gate_proj.weight": (inner, width),
        "mlp.up_proj.weight": (inner, width),
        "mlp.down_proj.weight": (width, inner),
    }


def tensor_shapes(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    if config["model_type"] == "gemma4_text":
        return gemma4_shapes(config)
    width = config["hidden_size"]
    shapes: dict[str, tuple[int, ...]] = {
        "model.embed_tokens.weight": (config["vocab_size"], width),
        "model.norm.weight": (width,),
    }
    for index in range(config["num_hidden_layers"]):
        layer = {"input_layernorm.weight": (width,), **attention_shapes(config, index)}
        layer |= {"post_attention_layernorm.weight": (width,), **mlp_shapes(config)}
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


def vector_mean(model_type: str, name: str) -> float:
    """Gains come to about 1, and a DeltaNet forgets over some dozens of tokens."""
    if name.endswith("A_log"):
        return -3.0
    return 0.0 if model_type == "qwen3_5_text" and not name.endswith("linear_attn.norm.weight") else 1.0


def write_weights(path: Path, shapes: Mapping[str, tuple[int, ...]], model_type: str = "llama") -> None:
    """Writes bf16 safetensors piece by piece. The library's writer would hold every tensor, and NumPy has no bf16."""
    header, offset = {}, 0
    for name, shape in shapes.items():
        end = offset + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    random = np.random.default_rng(0)

    # Drawing billions of values would take minutes, so each piece is a random stretch of one pool.
    @functools.cache
    def pool(mean: float, deviation: float) -> NDArray[np.uint16]:
        values = random.standard_normal(2 * VALUES_AT_A_TIME, dtype=np.float32) * deviation + mean
        return (values.view(np.uint32) >> 16).astype("<u2")

    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name, shape in shapes.items():
            # These keep activations near 1, far from overflow and from slow subnormals.
            mean, deviation = (vector_mean(model_type, name), 0.1) if len(shape) == 1 else (0.0, shape[-1] ** -0.5)
            for left in range(math.prod(shape), 0, -VALUES_AT_A_TIME):
                start = random.integers(VALUES_AT_A_TIME)
                file.write(pool(mean, deviation)[start : start + min(left, VALUES_AT_A_TIME)].data)


def random_checkpoint(shape: str, work: Path) -> Path:
    """The checkpoint's folder under `work`, made on first use."""
    folder = work / shape
    if not (folder / "model.safetensors").exists():
        progress(f"making random weights of the shape of {shape}")
        with atomically(folder / "model.safetensors") as partial:
            (folder / "config.json").write_text(json.dumps(SHAPES[shape], indent=1))
            write_weights(partial, tensor_shapes(SHAPES[shape]), SHAPES[shape]["model_type"])
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("work", type=Path, help="the checkpoint goes into a folder of the shape's name under this one")
    arguments = parser.parse_args()
    print(random_checkpoint(arguments.shape, arguments.work))
