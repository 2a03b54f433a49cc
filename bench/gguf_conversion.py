"""Writes a Llama or GPT-2 checkpoint as unquantised GGUF, without a vocabulary: the benchmarks pass token ids."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from side_by_side import BenchError

# GPT-2 stores these as [inputs, outputs].
CONV1D_SUFFIXES = ("c_attn.weight", "c_proj.weight", "c_fc.weight")


def float_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Without GPT-2's attention masks. The safetensors library cannot give bf16 to NumPy."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        if entry["dtype"] not in ("BF16", "F32"):
            raise BenchError(f"{path}: {name} is {entry['dtype']}, and this converter reads only BF16 and F32")
        word, shift = ("<u2", 16) if entry["dtype"] == "BF16" else ("<u4", 0)
        bits = np.memmap(path, word, "r", 8 + length + entry["data_offsets"][0], tuple(entry["shape"]))
        yield name, (np.array(bits, np.uint32) << shift).view(np.float32)


def interleave_halves(weight: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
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


def describe_llama(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> gguf.TensorNameMap:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])


def convert(folder: Path, target: Path, as_f32: bool) -> None:
    """With bf16 weights llama.cpp rounds activations to bf16 too, so a reference file needs `as_f32`."""
    config = json.loads((folder / "config.json").read_text())
    is_gpt2 = config["model_type"] == "gpt2"
    if not is_gpt2 and (config["model_type"] != "llama" or config.get("rope_scaling") or "rope_theta" not in config):
        raise BenchError(f"{folder}: this converter reads only GPT-2, and Llama with rope_theta and no RoPE scaling")
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    names = describe_gpt2(writer, config) if is_gpt2 else describe_llama(writer, config)
    rotated_heads = {"q_proj": config.get("num_attention_heads"), "k_proj": config.get("num_key_value_heads")}
    for name, stored in float_tensors(folder / "model.safetensors"):
        heads = rotated_heads.get(name.split(".")[-2])
        values = interleave_halves(stored, heads) if heads else stored
        if name.endswith(CONV1D_SUFFIXES):
            values = values.T.copy()
        gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if gguf_name is None:
            raise BenchError(f"{folder}: GGUF has no name for {name}")
        if as_f32 or values.ndim == 1:
            writer.add_tensor(gguf_name, values)
        else:
            bits = (values.view(np.uint32) >> 16).astype(np.uint16)
            writer.add_tensor(gguf_name, bits.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
