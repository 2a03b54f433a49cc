"""The ModernBERT translator's full shape, with random weights, in Strop and in eager PyTorch. Example:

pip install . torch transformers
python -m bench.translate.modernbert -o results

Each line is new random ids, and is decoded greedily for a fixed number of steps. The first run writes 1.5 GB to --work.
"""

import argparse
import dataclasses
import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.common.side_by_side import (
    BenchError,
    atomically,
    call_in_process,
    escape,
    positive,
    results_folder,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)

# The PyTorch model is the one that the tests compare with.
sys.path.append(str(Path(__file__).parents[2] / "tests" / "python" / "support"))

ENCODER = {
    "vocab_size": 102400,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 25,
    "num_attention_heads": 12,
}
DECODER = {"vocab": 22935, "ffn": 4096, "bridge_hidden": 2048, "max_tgt": 512, "max_src_tokens": 256}
WARM_LINES = 3
# Of the largest logit in a row.
TOLERANCES = {"exact": 1e-4, "q8": 0.1}


def write_checkpoint(folder: str) -> None:
    import modernbert_translator
    from safetensors.torch import save_file

    modernbert_translator.write_configs(Path(folder), ENCODER, **DECODER)
    with atomically(Path(folder) / "model.safetensors") as partial:
        # With larger weights, 25 random layers would amplify any rounding until no check could tell it from a fault.
        save_file(modernbert_translator.random_weights(Path(folder), seed=0, size=0.5), partial)


def measure(contender: str, folder: str, sources: list[list[int]], steps: int, threads: int) -> dict[str, Any]:
    """Also gives the logits for the first source, to be checked."""
    generate: Callable[[list[int]], list[int]]
    decoder_ids = list(range(1, 1 + steps))
    if contender == "pytorch":
        import modernbert_translator
        import torch

        torch.set_num_threads(threads)
        reference = modernbert_translator.load(Path(folder))
        version, logits = torch.__version__, reference.logits(sources[0], decoder_ids)
        generate = torch.inference_mode()(lambda ids: reference.generate(ids, steps, steps))
    else:
        import strop

        model = strop.load(folder, weights=contender, threads=threads, draft="none")
        version, logits = strop.__version__, model.logits(sources[0], decoder_ids=decoder_ids)

        def generate(ids: list[int]) -> list[int]:
            return model.generate(ids, max_tokens=steps, min_tokens=steps).ids

    times = []
    for ids in sources:
        start = time.perf_counter()
        output = generate(ids)
        times.append(1000 * (time.perf_counter() - start))
        if len(output) != steps:
            raise BenchError(f"{contender} gave {len(output)} tokens, not {steps}")
    ms = times[WARM_LINES:]
    return {"version": version, "p50_ms": statistics.median(ms), "ms": ms, "logits": logits.tolist()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md")
    add("--work", type=Path, default=Path("build/bench"), help="keeps the random checkpoint")
    add("--weights", nargs="+", default=["q8", "exact"], help="Strop's formats")
    add("--tokens-in", type=positive, default=12)
    add("--tokens-out", type=positive, default=9)
    add("--lines", type=positive, default=10, help="timed in each turn")
    add("--rounds", type=positive, default=5)
    add("--threads", type=positive, default=2)
    return parser.parse_args()


def compare(options: argparse.Namespace) -> bool:
    folder = options.work / "modernbert-translator"
    if not (folder / "model.safetensors").exists():
        call_in_process("bench.translate.modernbert.write_checkpoint", folder=folder)
    shape = (WARM_LINES + options.lines, options.tokens_in)
    sources = np.random.default_rng(0).integers(4, ENCODER["vocab_size"], shape).tolist()
    logits: dict[str, Any] = {}

    def turn(name: str) -> dict[str, Any]:
        arguments = {"folder": folder, "sources": sources, "steps": options.tokens_out, "threads": options.threads}
        figures: dict[str, Any] = call_in_process("bench.translate.modernbert.measure", contender=name, **arguments)
        logits[name] = np.array(figures.pop("logits"))
        return figures

    names = ["pytorch", *options.weights]
    rounds = run_rounds({name: functools.partial(turn, name) for name in names}, options.rounds)
    failures = rounds.errors()
    errors: dict[str, float] = {}
    for name in logits if "pytorch" in logits else []:
        expected = logits["pytorch"]
        errors[name] = float((np.abs(logits[name] - expected).max(axis=1) / np.abs(expected).max(axis=1)).max())
        if not errors[name] <= TOLERANCES.get(name, np.inf):
            failures.append(f"{name}: its logits are off by {errors[name]:.2g}")

    rows = [
        {
            "Contender": name if name == "pytorch" else f"strop {name}",
            "Version": rounds.turns[name][0].get("version", ""),
            "p50, ms": show(rounds.spread(name, "p50_ms"), 1),
            "Times as fast as PyTorch": show(rounds.ratio("pytorch", name, "p50_ms")),
            "Largest error in the logits": f"{errors.get(name, np.nan):.1e}",
        }
        for name in names
    ]
    markdown = "\n".join(
        [
            "# The ModernBERT translator's shape, with random weights\n",
            f"{options.tokens_in} tokens in, {options.tokens_out} out; threads: {options.threads}. "
            f"Median [min, max] of {options.rounds} rounds; ratios are paired by round.\n",
            table(rows),
            *(f"Failed: {escape(failure)}\n" for failure in failures),
        ]
    )
    save_results(options.output, {"errors": errors, **dataclasses.asdict(rounds)}, markdown)
    print(markdown, end="")
    return not failures


if __name__ == "__main__":
    run_script(lambda: 0 if compare(parse_arguments()) else 1)
