"""Checkpoints with the shapes of real models and random weights, for measuring speed."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from side_by_side import atomically, progress

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
}

# Llama 3.2's RoPE scaling is left out: it changes the angles, not the work.
SHAPES: dict[str, dict[str, Any]] = {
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

VALUES_AT_A_TIME = 1 << 22


def tensor_shapes(config: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    width, inner = config["hidden_size"], config["intermediate_size"]
    kv_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (kv_width, width),
        "self_attn.v_proj": (kv_width, width),
        "self_attn.o_proj": (width, width),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"model.embed_tokens.weight": (config["vocab_size"], width), "model.norm.weight": (width,)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}
    return shapes


def write_weights(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Writes bf16 safetensors piece by piece. The library's writer would hold every tensor, and NumPy has no bf16."""
    header, offset = {}, 0
    for name, shape in shapes.items():
        end = offset + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for shape in shapes.values():
            # These keep activations near 1, far from overflow and from slow subnormals.
            mean, deviation = (1.0, 0.1) if len(shape) == 1 else (0.0, shape[1] ** -0.5)
            for left in range(math.prod(shape), 0, -VALUES_AT_A_TIME):
                values = random.standard_normal(min(left, VALUES_AT_A_TIME), dtype=np.float32) * deviation + mean
                file.write((values.view(np.uint32) >> 16).astype("<u2").tobytes())


def random_checkpoint(shape: str, work: Path) -> Path:
    """The checkpoint's folder under `work`, made on first use."""
    folder = work / shape
    if not (folder / "model.safetensors").exists():
        progress(f"making random weights of the shape of {shape}")
        with atomically(folder / "model.safetensors") as partial:
            (folder / "config.json").write_text(json.dumps(SHAPES[shape], indent=1))
            write_weights(partial, tensor_shapes(SHAPES[shape]))
    return folder
