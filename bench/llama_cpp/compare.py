"""Strop beside llama.cpp: speed on random weights of real shapes, and KL divergence on trained weights.

Start it with bench/llama_cpp/compare.sh, which installs both. Example:

    bench/llama_cpp/compare.sh --text wikitext.txt -o results

The parts:

    quality  KL divergence of each format on trained weights
    speed    prefill and decode, for each shape and format
    gemma    the same on Gemma 4 E2B's shape at q4, once a tiny Gemma 4 gives the same logits in both engines
    families the same on trained Granite 3.1 1B, which has experts, and on the shape of Qwen3.5 0.8B, a hybrid
    depth    decode at q4 with --depth tokens already in the cache
    busy     decode at q4 beside one other busy process
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.common.random_checkpoints import LLAMA_SHAPES
from bench.common.side_by_side import (
    call_in_process,
    positive,
    results_folder,
    run_json,
    run_script,
    save_results,
)
from bench.llama_cpp.files import PEER_FORMATS, link_trained
from bench.llama_cpp.quality import check_conversion, measure_quality
from bench.llama_cpp.report import failures, to_markdown
from bench.llama_cpp.speed import measure_busy, measure_depth, measure_speed

PARTS = ("quality", "speed", "gemma", "families", "depth", "busy")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md")
    add("--parts", nargs="+", choices=PARTS, help="default: all that the other options allow")
    add("--shapes", nargs="*", choices=LLAMA_SHAPES, default=list(LLAMA_SHAPES), help="none: measure quality only")
    add("--formats", nargs="+", choices=PEER_FORMATS, default=list(PEER_FORMATS), help="for speed and quality")
    add("--rounds", type=positive, default=6)
    add("--threads", type=positive, default=2)
    add("--prompt", type=positive, default=256, help="tokens of prefill")
    add("--tokens", type=positive, default=32, help="tokens decoded after the prefill")
    add("--depth", type=positive, default=4096, help="tokens in the cache for the part depth")
    add("--text", type=Path, help="UTF-8 text for the KL divergence; without it, speed only")
    add("--trained", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="bf16 Llama checkpoint for the KL divergence")
    add("--windows", type=positive, default=8, help="pieces of the text to score")
    add("--window-tokens", type=positive, default=512)
    add("--work", type=Path, default=Path(__file__).parents[2] / "build/bench", help="keeps weights (21 GB for all)")
    add("--strop", default="strop", help="the executable")
    add("--strop-python", default=sys.executable, help="a Python that imports strop")
    options = parser.parse_args()
    if options.text and not options.text.is_file():
        parser.error(f"--text {options.text} is not a file")
    possible = {"quality": options.text, "speed": options.shapes, "depth": options.shapes, "busy": options.shapes}
    if options.parts is None:
        options.parts = [part for part in PARTS if possible.get(part, options.shapes)]
    if not options.parts or not all(possible.get(part, True) for part in options.parts):
        parser.error("nothing to measure: quality needs --text, and speed, depth and busy need a shape")
    return options


def measure(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yields the results so far after each case."""
    peer = call_in_process("bench.llama_cpp.peer.describe")
    machine = run_json([options.strop, "bench", "machine", "-t", options.threads, "--json"])
    results = {"machine": machine["machine"], "ceilings": machine["ceilings"], "peer": peer}
    results |= {"prompt": options.prompt, "tokens": options.tokens, "rounds": options.rounds}
    results |= {"quality": None, "speed": [], "gemma_check": None, "depth": [], "busy": []}
    if "quality" in options.parts:
        results["quality"] = measure_quality(options)
    yield results
    for shape in options.shapes if "speed" in options.parts else []:
        for weights in options.formats:
            results["speed"].append(measure_speed(shape, weights, options))
            yield results
    if "gemma" in options.parts:
        results["gemma_check"] = check_conversion("gemma-4-tiny", options)
        results["speed"].append(measure_speed("gemma-4-e2b", "q4", options))
        yield results
    if "families" in options.parts:
        link_trained("ibm-granite/granite-3.1-1b-a400m-instruct", options.work / "granite-3.1-1b-a400m", options.strop)
        for tiny, shape in (("granitemoe-tiny", "granite-3.1-1b-a400m"), ("qwen3.5-tiny", "qwen3.5-0.8b")):
            check = check_conversion(tiny, options)
            results["speed"].append(measure_speed(shape, "q4", options) | {"conversion_check": check})
            yield results
    for part, measure_part in (("depth", measure_depth), ("busy", measure_busy)):
        for shape in options.shapes if part in options.parts else []:
            results[part].append(measure_part(shape, "q4", options))
            yield results


def compare(options: argparse.Namespace) -> bool:
    """Saves the results as they come. False if a round failed."""
    options.work.mkdir(parents=True, exist_ok=True)
    for results in measure(options):
        save_results(options.output, results, to_markdown(results))
    print(to_markdown(results), end="")
    return not failures(results)


if __name__ == "__main__":
    run_script(lambda: 0 if compare(parse_arguments()) else 1)
