"""Records tests/data/gguf: tiny random models as llama.cpp's own converter and quantiser write them.

Usage: PYTHONPATH=tests/python/support:LLAMA_CPP:LLAMA_CPP/gguf-py python tests/python/record/record_gguf.py [NAME...]

LLAMA_CPP is llama.cpp's source, and llama-cpp-python must be installed. reference.bin holds, in the safetensors format,
the prompt `ids` and for each file the logits that transformers computes from its dequantised weights.
"""

import ctypes
import json
import logging
import os
import sys
import tempfile
from pathlib import Path

import conversion
import foreign_recipes
import gguf
import llama_cpp
import numpy as np
import torch
from safetensors.torch import load_file, save_file

FOLDER = Path(__file__).parents[2] / "data" / "gguf"
FILE_TYPES = {
    "gemma4": "Q5_0",
    "gpt-oss": "MXFP4_MOE",
    "gpt2": "Q4_1",
    "granite": "Q5_1",
    "llama": "Q8_0",
    "llama-wide": "Q4_K_M",
    "qwen3": "IQ4_NL",
}
CONVERTER_OPTIONS = {"qwen2": {"fuse_qkv": True}, "granite": {"fuse_qkv": True}}


def convert(model: torch.nn.Module, work: Path, options: dict) -> Path:
    model.save_pretrained(work)
    config = json.loads((work / "config.json").read_text())
    # The converter reads these as transformers 4 wrote them.
    config |= {"n_ctx": config.get("n_positions"), "rotary_pct": 0.25} if "gpt" in config["model_type"] else {}
    if config["model_type"] == "granitemoehybrid":
        config["layer_types"] = ["attention" if "full" in kind else "mamba" for kind in config["layer_types"]]
    vocabulary = {"model": {"vocab": list(range(config["vocab_size"]))}, "added_tokens": []}
    (work / "tokenizer.json").write_text(json.dumps(vocabulary))
    kind = conversion.get_model_class(config["architectures"][0])
    kind.no_mtp = True
    converter = kind(work, gguf.LlamaFileType.ALL_F32, work / "f32.gguf", hparams=config, model_name="tiny", **options)
    converter.set_vocab = lambda: converter.gguf_writer.add_tokenizer_model("none")
    converter.write()
    return work / "f32.gguf"


def quantize(source: Path, target: Path, file_type: str) -> None:
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{file_type}")
    settings.nthread = 1
    assert llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(settings)) == 0


def dequantized(name: str, path: Path, work: Path, **changes) -> torch.nn.Module:
    """The model with the file's values. Converting one whose weights are their own numbers tells where each went."""
    model = foreign_recipes.build(name, **changes)
    values = torch.nn.utils.parameters_to_vector(model.parameters())
    assert len(values) < 2**24
    torch.nn.utils.vector_to_parameters(torch.arange(len(values), dtype=torch.float32), model.parameters())
    numbered = gguf.GGUFReader(convert(model, work, CONVERTER_OPTIONS.get(name, {})))
    places = {tensor.name: np.array(tensor.data) for tensor in numbered.tensors}
    for tensor in gguf.GGUFReader(path).tensors:
        if tensor.tensor_type != gguf.GGMLQuantizationType.F32:
            found = gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float32)
            values[places[tensor.name].ravel().astype(np.int64)] = torch.from_numpy(found.ravel())
    torch.nn.utils.vector_to_parameters(values, model.parameters())
    return model


def record(name: str, path: Path, file_type: str, **changes) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as work:
        model = foreign_recipes.build(name, **changes)
        quantize(convert(model, Path(work), CONVERTER_OPTIONS.get(name, {})), path, file_type)
        return foreign_recipes.logits(dequantized(name, path, Path(work), **changes))


if __name__ == "__main__":
    torch.set_num_threads(1)
    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    FOLDER.mkdir(exist_ok=True)
    known = load_file(FOLDER / "reference.bin") if sys.argv[1:] else {}
    for chosen in sys.argv[1:] or foreign_recipes.RECIPES:
        known[chosen] = record(chosen, FOLDER / f"{chosen}.gguf", FILE_TYPES.get(chosen, "Q4_0"))
    save_file(foreign_recipes.references(known), FOLDER / "reference.bin")
