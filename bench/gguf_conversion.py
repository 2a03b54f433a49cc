"""Writes a Llama checkpoint as unquantised GGUF, without a vocabulary: the benchmarks pass token ids."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from side_by_side import BenchError


def bf16_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.uint16]]]:
    """Mapped bit patterns. The safetensors library cannot give bf16 to NumPy."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise BenchError(f"{path}: {name} is {entry['dtype']}, and this converter reads only BF16")
        yield name, np.memmap(path, "<u2", "r", 8 + length + entry["data_offsets"][0], tuple(entry["shape"]))


def interleave_halves(weight: NDArray[np.uint16], heads: int) -> NDArray[np.uint16]:
    """Hugging Face's RoPE pairs row i of a head with row i + half; llama.cpp's pairs neighbouring rows."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def describe(writer: gguf.GGUFWriter, config: Mapping[str, Any]) -> None:
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def convert(folder: Path, target: Path, as_f32: bool) -> None:
    """With bf16 weights llama.cpp rounds activations to bf16 too, so a reference file needs `as_f32`."""
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling") or "rope_theta" not in config:
        raise BenchError(f"{folder}: this converter reads only Llama with rope_theta and no RoPE scaling")
    writer = gguf.GGUFWriter(target, "llama")
    describe(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, stored in bf16_tensors(folder / "model.safetensors"):
        heads = rotated_heads.get(name.split(".")[-2])
        bits = interleave_halves(stored, heads) if heads else stored
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            raise BenchError(f"{folder}: GGUF has no name for {name}")
        if as_f32 or bits.ndim == 1:
            writer.add_tensor(gguf_name, (bits.astype(np.uint32) << 16).view(np.float32))
        else:
            writer.add_tensor(gguf_name, bits.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
