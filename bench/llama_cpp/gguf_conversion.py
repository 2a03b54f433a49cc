"""Writes the benchmarks' checkpoints as unquantised GGUF, with no vocabulary: benchmarks pass token ids."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from bench.common.side_by_side import BenchError

# GPT-2 stores these as [inputs, outputs].
CONV1D_SUFFIXES = ("c_attn.weight", "c_proj.weight", "c_fc.weight")
# llama.cpp takes these only as f32, like every vector.
F32_SUFFIXES = ("ffn_gate_inp.weight", "ssm_conv1d.weight")


def mapped_tensors(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """Without GPT-2's attention masks. bf16 comes as uint16: the safetensors library cannot give it to NumPy."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        if entry["dtype"] not in ("BF16", "F32"):
            raise BenchError(f"{path}: {name} is {entry['dtype']}, and this converter reads only BF16 and F32")
        word = "<u2" if entry["dtype"] == "BF16" else "<f4"
        yield name, np.memmap(path, word, "r", 8 + length + entry["data_offsets"][0], tuple(entry["shape"]))


def widened(values: NDArray[Any]) -> NDArray[np.float32]:
    return np.array(values) if values.dtype == np.float32 else (np.array(values, np.uint32) << 16).view(np.float32)


def float_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    return ((name, widened(values)) for name, values in mapped_tensors(path))


def interleave_halves(weight: NDArray[Any], heads: int) -> NDArray[Any]:
    """Hugging Face's RoPE pairs row i of a head with row i + half; llama.cpp's pairs neighbouring rows."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def describe_gpt2(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> gguf.TensorNameMap:
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_block_count(config["n_layer"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])


def describe_sizes(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> None:
    if config.get("rope_scaling") or "rope_theta" not in config:
        raise BenchError("this converter reads only a config with rope_theta and no RoPE scaling")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))


def describe_llama(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> gguf.TensorNameMap:
    describe_sizes(writer, config)
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])


def describe_granite_moe(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> gguf.TensorNameMap:
    describe_llama(writer, config)
    writer.add_expert_count(config["num_local_experts"])
    writer.add_expert_used_count(config["num_experts_per_tok"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.GRANITE_MOE, config["num_hidden_layers"])


def describe_qwen3_5(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> gguf.TensorNameMap:
    heads = config["linear_num_value_heads"]
    if config["linear_num_key_heads"] != heads:  # llama.cpp then wants the value heads in another order
        raise BenchError("this converter reads only a Qwen3.5 whose DeltaNet has as many key heads as value heads")
    describe_sizes(writer, config)
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(int(config["head_dim"] * config["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_full_attention_interval(config["full_attention_interval"])
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(config["linear_key_head_dim"])
    writer.add_ssm_group_count(heads)
    writer.add_ssm_time_step_rank(heads)
    writer.add_ssm_inner_size(heads * config["linear_value_head_dim"])
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35, config["num_hidden_layers"])


def describe_gemma4(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> gguf.TensorNameMap:
    """For the configs of random_checkpoints.py, which leave RoPE, epsilon and context at transformers' defaults."""
    if given := config.keys() & {"rope_parameters", "rms_norm_eps", "per_layer_config", "attention_k_eq_v"}:
        raise BenchError(f"this converter reads only a Gemma 4 without {', '.join(sorted(given))}")
    layers, shared, inner = config["num_hidden_layers"], config["num_kv_shared_layers"], config["intermediate_size"]
    sliding_head, global_head = config["head_dim"], config["global_head_dim"]
    writer.add_context_length(131072)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_embedding_length_per_layer_input(config["hidden_size_per_layer_input"])
    shared_inner = 2 * inner if config["use_double_wide_mlp"] else inner
    writer.add_feed_forward_length([inner] * (layers - shared) + [shared_inner] * shared)
    writer.add_block_count(layers)
    writer.add_shared_kv_layers(shared)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_final_logit_softcapping(config["final_logit_softcapping"])
    writer.add_sliding_window(config["sliding_window"])
    writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config["layer_types"]])
    for add in (writer.add_key_length, writer.add_value_length, writer.add_rope_dimension_count):
        add(global_head)
    for add in (writer.add_key_length_swa, writer.add_value_length_swa, writer.add_rope_dimension_count_swa):
        add(sliding_head)
    writer.add_rope_freq_base(1e6)
    writer.add_rope_freq_base_swa(1e4)
    # Global layers rotate a quarter of each head's pairs. llama.cpp divides the others' frequencies to nothing.
    divisors = np.full(global_head // 2, 1e30, np.float32)
    divisors[: global_head // 8] = 1
    writer.add_tensor("rope_freqs.weight", divisors)
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA4, layers)


ARCHITECTURES = {
    "gpt2": ("gpt2", describe_gpt2),
    "llama": ("llama", describe_llama),
    "gemma4_text": ("gemma4", describe_gemma4),
    "granitemoe": ("granitemoe", describe_granite_moe),
    "qwen3_5_text": ("qwen35", describe_qwen3_5),
}


def restated_tensors(path: Path, architecture: str) -> Iterator[tuple[str, NDArray[Any]]]:
    """With experts and recurrent layers in the form that llama.cpp has for them."""
    for name, values in mapped_tensors(path):
        if name.endswith("input_linear.weight"):
            for part, half in zip(("gate", "up"), np.split(values, 2, axis=1), strict=True):
                yield name.replace("input_linear", f"experts.{part}"), np.ascontiguousarray(half)
        elif name.endswith("A_log"):
            yield name, -np.exp(widened(values))
        elif name.endswith("conv1d.weight"):
            yield name, values[:, 0]
        elif architecture == "qwen35" and name.endswith("norm.weight") and "linear_attn" not in name:
            yield name, widened(values) + 1
        else:
            yield name.replace("dt_bias", "dt_proj.bias"), values


def describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Mapping[str, Any]) -> None:
    """Knows the byte-level BPE of GPT-2, and that of SmolLM, which splits digits first."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    splitter = tokenizer["pre_tokenizer"] or {}
    steps = " ".join(step.get("type", "") for step in splitter.get("pretokenizers", [splitter]))
    name = {"ByteLevel": "gpt-2", "Digits ByteLevel": "smollm"}.get(steps)
    if name is None:
        raise BenchError(f"{folder}: this converter does not know its tokenizer. Convert it with llama.cpp's")
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    tokens = {index: token for token, index in tokenizer["model"]["vocab"].items()} | added
    ids = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list([tokens.get(index, f"[PAD{index}]") for index in ids])
    writer.add_token_types([gguf.TokenType.CONTROL if index in added else gguf.TokenType.NORMAL for index in ids])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def convert(folder: Path, target: Path, as_f32: bool, with_tokenizer: bool = False) -> None:
    """With bf16 weights llama.cpp rounds activations to bf16 too, so a reference file needs `as_f32`.

    A bf16 matrix that needs no change goes from file to file, and is never held in memory.
    """
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] not in ARCHITECTURES:
        raise BenchError(f"{folder}: this converter reads only {', '.join(ARCHITECTURES)}")
    architecture, describe = ARCHITECTURES[config["model_type"]]
    writer = gguf.GGUFWriter(target, architecture)
    if with_tokenizer:
        describe_tokenizer(writer, folder, config)
    else:
        writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    names = describe(writer, config)
    rotated_heads = {"q_proj": config.get("num_attention_heads"), "k_proj": config.get("num_key_value_heads")}
    for name, stored in restated_tensors(folder / "model.safetensors", architecture):
        heads = rotated_heads.get(name.split(".")[-2]) if architecture in ("llama", "granitemoe") else None
        values = interleave_halves(stored, heads) if heads else stored
        if name.endswith(CONV1D_SUFFIXES):
            values = values.T.copy()
        gguf_name = names.get_name(name.replace("layer_scalar", "layer_scalar.weight"), (".weight", ".bias"))
        if gguf_name is None:
            raise BenchError(f"{folder}: GGUF has no name for {name}")
        if as_f32 or values.ndim == 1 or gguf_name.endswith(F32_SUFFIXES):
            writer.add_tensor(gguf_name, widened(values))
        else:
            bits = values if values.dtype == np.uint16 else (values.view(np.uint32) >> 16).astype(np.uint16)
            writer.add_tensor(gguf_name, bits.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
