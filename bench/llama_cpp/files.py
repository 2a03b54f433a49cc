"""The files that a comparison with llama.cpp runs on. Each is made on first use."""

import tempfile
from pathlib import Path

from bench.common.random_checkpoints import random_checkpoint
from bench.common.side_by_side import call_in_process, progress, run_json

PEER_FORMATS = {"q8": "Q8_0", "q4": "Q4_0"}


def converted(checkpoint: Path, target: Path, as_f32: bool) -> Path:
    progress(f"writing {target}")
    call_in_process("bench.llama_cpp.peer.convert", folder=checkpoint, target=target, as_f32=as_f32)
    return target


def quantized(source: Path, target: Path, weights: str, threads: int) -> Path:
    progress(f"writing {target}")
    file_type = PEER_FORMATS[weights]
    call_in_process("bench.llama_cpp.peer.quantize", source=source, target=target, file_type=file_type, threads=threads)
    return target


def link_trained(name: str, folder: Path, strop: str) -> None:
    """Puts a model of the hub where `random_pair` looks for the shape that `folder` is named after."""
    if not folder.exists():
        folder.unlink(missing_ok=True)  # a link to files that have left the hub's cache
        folder.symlink_to(run_json([strop, "inspect", name, "--json"])["folder"])


def random_pair(shape: str, weights: str, work: Path, threads: int) -> tuple[Path, Path]:
    """A checkpoint of random weights, and the same weights through llama.cpp's quantiser."""
    checkpoint = random_checkpoint(shape, work)
    target = work / f"{shape}-gguf" / f"{PEER_FORMATS[weights]}.gguf"
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            quantized(converted(checkpoint, Path(scratch) / "BF16.gguf", as_f32=False), target, weights, threads)
    return checkpoint, target
