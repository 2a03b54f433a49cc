"""`strop quantize` beside llama.cpp with an importance matrix, and beside plain rounding, by KL divergence.

Both sides calibrate on the same windows from the first half of the text, and are scored on its second half.
Start it with bench/llama_cpp/compare.sh, which installs both. Example:

    STROP_BENCH_SCRIPT=bench.quantize.compare bench/llama_cpp/compare.sh --text wikitext.txt -o results
"""

import argparse
import hashlib
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.common.side_by_side import (
    BenchError,
    Figures,
    atomically,
    call_in_process,
    escape,
    positive,
    progress,
    results_folder,
    run_json,
    save_results,
    table,
)
from bench.llama_cpp.quality import LARGEST_UNQUANTISED_KL

PLAIN = "plain"
# The most that Strop's divergence may be, over each baseline's.
TARGETS = {"Q4_K_M": 0.8, "Q4_0": 0.8, "Q3_K_M": 0.8, PLAIN: 0.5}
WINDOW_TOKENS = 512
CALIBRATION_WINDOWS = 16


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md")
    add("--text", type=Path, required=True, help="UTF-8 text")
    add("--models", nargs="+", default=["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
    add("--baselines", nargs="+", choices=TARGETS, default=list(TARGETS))
    add("--baselines-only", action="store_true", help="only fill the cache of the baselines' scores")
    add("--every-size", action="store_true", help="quantise again even if a smaller folder meets the target")
    add("--windows", type=positive, default=8, help=f"pieces of {WINDOW_TOKENS} tokens to score")
    add("--threads", type=positive, default=2)
    add("--work", type=Path, default=Path(__file__).parents[2] / "build/bench", help="the cache (1.5 GB a model)")
    add("--strop", default="strop", help="the executable")
    add("--strop-python", default=sys.executable, help="a Python that imports strop")
    return parser.parse_args()


class Comparison:
    """One model's texts, reference logits and baselines, each made on first use."""

    def __init__(self, model: str, options: argparse.Namespace) -> None:
        self.options = options
        self.checkpoint = Path(run_json([options.strop, "inspect", model, "--json"])["folder"])
        text = options.text.read_text(encoding="utf-8-sig")
        key = hashlib.sha256(f"{self.checkpoint} {options.windows} {text}".encode()).hexdigest()[:12]
        self.work: Path = options.work / f"quantize-{Path(model).name}-{key}"
        self.calibration = self.work / "calibration.txt"
        self.scoring = {"reference": self.work, "threads": options.threads}
        self.windows = self.cached("windows", lambda: self.prepare(text))

    def cached(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.work / f"{name}.json"
        if not path.exists():
            progress(f"making {path}")
            with atomically(path) as partial:
                partial.write_text(json.dumps(compute()))
        return json.loads(path.read_text())

    def in_strop(self, function: str, **arguments: object) -> Any:
        return call_in_process(f"bench.quantize.divergence.{function}", self.options.strop_python, **arguments)

    def prepare(self, text: str) -> Any:
        """Records the reference, writes the calibration text and returns its windows of tokens."""
        evaluation = self.work / "evaluation.txt"
        evaluation.write_text(text[len(text) // 2 :], encoding="utf-8")
        common = {"model": self.checkpoint, "length": WINDOW_TOKENS}
        self.in_strop("record_reference", text=evaluation, windows=self.options.windows, **common, **self.scoring)
        first_half = text[: len(text) // 2]
        return self.in_strop("excerpt", text=first_half, windows=CALIBRATION_WINDOWS, target=self.calibration, **common)

    def score_gguf(self, path: Path) -> Any:
        return call_in_process("bench.llama_cpp.peer.score", path=path, length=WINDOW_TOKENS, **self.scoring)

    def score_peer(self, file_type: str) -> Any:
        source, importance, threads = self.work / "F32.gguf", self.work / "importance.npz", self.options.threads
        if not importance.exists():
            call_in_process("bench.llama_cpp.peer.convert", folder=self.checkpoint, target=source, as_f32=True)
            if not (found := self.score_gguf(source)["mean_kl"]) <= LARGEST_UNQUANTISED_KL:
                raise BenchError(f"unquantised llama.cpp disagrees with exact: KL {found} > {LARGEST_UNQUANTISED_KL}")
            call_in_process(
                "bench.llama_cpp.importance.collect",
                path=source,
                windows=self.windows,
                target=importance,
                threads=threads,
            )
        with tempfile.TemporaryDirectory(dir=self.work) as scratch:
            target = Path(scratch) / "model.gguf"
            settings = {"file_type": file_type, "threads": threads, "importance": importance}
            call_in_process("bench.llama_cpp.peer.quantize", source=source, target=target, **settings)
            return self.score_gguf(target)

    def score_plain(self) -> Any:
        with tempfile.TemporaryDirectory(dir=self.work) as scratch:
            call_in_process("bench.quantize.plain_rounding.write_rounded", folder=self.checkpoint, target=scratch)
            return self.in_strop("score_strop", model=scratch, weights="exact", **self.scoring)

    def baseline(self, name: str) -> Any:
        return self.cached(name, self.score_plain if name == PLAIN else lambda: self.score_peer(name))

    def strop_beside(self, name: str) -> Any:
        """Cached for this very executable."""
        build = hashlib.sha256(Path(shutil.which(self.options.strop) or "").read_bytes()).hexdigest()[:12]
        return self.cached(f"strop-{build}-{name}", lambda: self.score_strop(self.baseline(name)))

    def quantize(self, folder: Path, *arguments: object) -> Any:
        command = [self.options.strop, "quantize", self.checkpoint, "-t", self.options.threads, "-o", folder, "--json"]
        return run_json([*command, *arguments])

    def score_strop(self, baseline: Figures) -> Any:
        """At 4.5 bits, or with no more bytes of weights than the baseline has."""
        with tempfile.TemporaryDirectory(dir=self.work) as scratch:
            budget: list[object] = ["--bits", 4.5]
            if "weight_bytes" in baseline:
                # --size covers the whole folder, but the peer's count is of its tensors alone.
                sizes = self.quantize(Path(scratch) / "quick", "-w", "q8", "--no-calibrate")["sizes"]
                budget = ["--size", baseline["weight_bytes"] + sizes["folder_bytes"] - sizes["weight_file_bytes"]]
            folder = Path(scratch) / "calibrated"
            report = self.quantize(folder, *budget, "--calibrate", self.calibration)
            scores = self.in_strop("score_strop", model=folder, weights="exact", **self.scoring)
            return {**scores, "weight_bytes": (folder / "model.safetensors").stat().st_size, "report": report}


def meets_target(case: Figures) -> bool:
    ours, theirs = case["strop"], case["baseline"]
    fits = ours["weight_bytes"] <= theirs.get("weight_bytes", ours["weight_bytes"])
    return bool(fits and ours["mean_kl"] <= TARGETS[case["name"]] * theirs["mean_kl"])


def row_of(case: Figures) -> dict[str, object]:
    ours, theirs = case["strop"], case["baseline"]
    size = (
        "4.5 bits"
        if case["name"] == PLAIN
        else f"{ours['weight_bytes'] / 1e6:.1f} / {theirs['weight_bytes'] / 1e6:.1f} MB"
    )
    return {
        "Model": case["model"],
        "Baseline": case["name"],
        "Size": size,
        "Mean KL": f"{ours['mean_kl']:.4f} / {theirs['mean_kl']:.4f}",
        "Ratio": f"{ours['mean_kl'] / theirs['mean_kl']:.2f}",
        "Same top token": f"{ours['same_top_token']:.1%} / {theirs['same_top_token']:.1%}",
        "Target": f"{TARGETS[case['name']]}: {'met' if meets_target(case) else 'MISSED'}",
    }


def compare(options: argparse.Namespace) -> bool:
    """Saves the results as they come. False if a target was missed."""
    peer, cases, markdown = call_in_process("bench.llama_cpp.peer.describe"), [], ""
    for model in options.models:
        comparison = Comparison(model, options)
        baselines = {name: comparison.baseline(name) for name in options.baselines}
        if options.baselines_only:
            continue
        ours = None
        for name in sorted(baselines, key=lambda name: baselines[name].get("weight_bytes", 0)):
            case = {"model": model, "name": name, "baseline": baselines[name], "strop": ours}
            if ours is None or options.every_size or not meets_target(case):
                case["strop"] = ours = comparison.strop_beside(name)
            cases.append(case)
            markdown = (
                f"# Quantisation\n\nPairs are Strop / baseline. KL divergence from `exact` is in nats, over "
                f"{options.windows * WINDOW_TOKENS} tokens of {escape(options.text.name)}. llama.cpp is from "
                f"llama-cpp-python {peer['llama_cpp_python']}.\n\n{table([row_of(case) for case in cases])}"
            )
            save_results(options.output, {"peer": peer, "cases": cases}, markdown)
    print(markdown, end="")
    return all(meets_target(case) for case in cases)


if __name__ == "__main__":
    try:
        sys.exit(0 if compare(parse_arguments()) else 1)
    except (BenchError, OSError, UnicodeError) as failure:
        sys.exit(f"quantize_compare: {failure}")
