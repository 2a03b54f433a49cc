"""The baseline of quantisation: every matrix rounded to 4.5 bits, 32 inputs at a time, by the block's extreme."""

import shutil
from pathlib import Path

import gguf
from safetensors.numpy import save_file

from bench.llama_cpp.gguf_conversion import CONV1D_SUFFIXES, float_tensors


def write_rounded(folder: str, target: str) -> None:
    """Saves a checkpoint of floats that went through the `gguf` package's Q4_0. Position tables stay, as in Strop."""
    q4 = gguf.GGMLQuantizationType.Q4_0
    tensors = {}
    for name, values in float_tensors(Path(folder) / "model.safetensors"):
        if values.ndim != 2 or name.endswith("wpe.weight"):
            tensors[name] = values
        elif name.endswith(CONV1D_SUFFIXES):
            tensors[name] = gguf.dequantize(gguf.quantize(values.T.copy(), q4), q4).T.copy()
        else:
            tensors[name] = gguf.dequantize(gguf.quantize(values, q4), q4)
    shutil.copyfile(Path(folder) / "config.json", Path(target) / "config.json")
    save_file(tensors, Path(target) / "model.safetensors")
