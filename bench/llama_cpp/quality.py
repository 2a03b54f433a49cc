"""How far each engine's logits are from Strop's `exact` ones."""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

from bench.common.random_checkpoints import SHAPES, random_checkpoint
from bench.common.side_by_side import BenchError, call_in_process, progress, run_json
from bench.llama_cpp.files import PEER_FORMATS, converted, quantized

# Beyond this the two engines are not running the same model, and no comparison means anything.
LARGEST_UNQUANTISED_KL = 1e-4


def score_unquantised(path: Path, **scoring: Any) -> Any:
    scores = call_in_process("bench.llama_cpp.peer.score", path=path, **scoring)
    if not (found := scores["mean_kl"]) <= LARGEST_UNQUANTISED_KL:
        raise BenchError(f"unquantised llama.cpp disagrees with exact: KL {found} > {LARGEST_UNQUANTISED_KL}")
    return scores


def check_conversion(shape: str, options: argparse.Namespace) -> Any:
    """Raises BenchError unless both engines give the same logits for random weights of a small shape."""
    length = 96
    ids = random.Random(0).choices(range(SHAPES[shape]["vocab_size"]), k=length)
    with tempfile.TemporaryDirectory(dir=options.work) as scratch:
        checkpoint = random_checkpoint(shape, Path(scratch))
        common = {"reference": scratch, "threads": options.threads}
        call_in_process(
            "bench.quantize.divergence.record_windows", options.strop_python, model=checkpoint, windows=[ids], **common
        )
        path = converted(checkpoint, Path(scratch) / "F32.gguf", as_f32=True)
        return score_unquantised(path, length=length, **common)


def measure_quality(options: argparse.Namespace) -> dict[str, Any]:
    checkpoint = Path(run_json([options.strop, "inspect", options.trained, "--json"])["folder"])
    with tempfile.TemporaryDirectory(dir=options.work) as scratch:
        common = {"reference": scratch, "threads": options.threads}

        def score_strop(weights: str) -> Any:
            progress(f"scoring Strop {weights}")
            sizes = run_json([options.strop, "inspect", checkpoint, "-w", weights, "--json"])["sizes"]
            scores = call_in_process(
                "bench.quantize.divergence.score_strop",
                options.strop_python,
                model=checkpoint,
                weights=weights,
                **common,
            )
            return {**scores, "weight_bytes": sizes["packed_bytes"]}

        progress("recording Strop's exact logits")
        extent = {"text": options.text, "windows": options.windows, "length": options.window_tokens}
        call_in_process(
            "bench.quantize.divergence.record_reference", options.strop_python, model=checkpoint, **extent, **common
        )
        source = converted(checkpoint, Path(scratch) / "F32.gguf", as_f32=True)
        scores = {"llama.cpp F32": score_unquantised(source, length=options.window_tokens, **common)}
        for weights in options.formats:
            scores[f"Strop {weights}"] = score_strop(weights)
            path = quantized(source, Path(scratch) / f"{weights}.gguf", weights, options.threads)
            scores[f"llama.cpp {PEER_FORMATS[weights]}"] = call_in_process(
                "bench.llama_cpp.peer.score", path=path, length=options.window_tokens, **common
            )
    tokens = options.windows * options.window_tokens
    return {"model": options.trained, "text": options.text.name, "tokens": tokens, "scores": scores}
