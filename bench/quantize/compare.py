"""Quality against size: `strop quantize` beside ik_llama.cpp's formats with an importance matrix.

Both are scored by mean KL divergence from Strop's exact logits, on prose, news and code that neither was calibrated on.
Each point's result is kept, so a run that was stopped goes on where it was. Example:

    python -m bench.quantize.compare HuggingFaceTB/SmolLM2-1.7B-Instruct --peer ik_llama.cpp/build/bin \\
        --importance-text train.txt --prose prose.txt --news news.txt --code code.txt -o results
"""

import argparse
import hashlib
import json
import math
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
    run_script,
    save_results,
    table,
)
from bench.quantize.ik_llama import IkLlama

TEXTS = ("prose", "news", "code")
WINDOW_TOKENS = 512
# The peer rounds its activations to 16 bits. A wrong conversion scores a hundred times as much.
LARGEST_UNQUANTISED_KL = 0.003


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("model", help="a trained decoder: a folder or a hub name")
    add("-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md")
    for name in TEXTS:
        add(f"--{name}", type=Path, required=True, help=f"UTF-8 {name} to score")
    add("--windows", type=positive, default=4, help=f"pieces of {WINDOW_TOKENS} tokens to score in each text")
    add("--peer", type=Path, help="the folder of ik_llama.cpp's binaries")
    add("--importance-text", type=Path, help="UTF-8 text for the peer's importance matrix")
    add("--gguf", type=Path, help="the model as an unquantised GGUF file (SmolLM and GPT-2 need none)")
    add("--formats", nargs="*", default=["IQ4_KS", "Q4_K_M", "IQ3_K", "IQ4_XS", "IQ3_S"], help="the peer's")
    add("--match", nargs="*", default=["IQ4_KS", "Q4_K_M", "IQ3_K"], help="those in whose bytes Strop is measured")
    add("--bits", nargs="*", default=[], help="more budgets for Strop")
    add("--rounded", nargs="*", default=[], help="policies to measure as -w rounds them, without calibration")
    add("--importance-tokens", type=positive, default=8192, help="for the peer's importance matrix")
    add("--threads", type=positive, default=2)
    add("--work", type=Path, default=Path(__file__).parents[2] / "build/bench", help="keeps logits and results")
    add("--strop", default="strop", help="the executable")
    add("--strop-python", default=sys.executable, help="a Python that imports strop")
    options = parser.parse_args()
    if options.formats and not (options.peer and options.importance_text):
        parser.error("the peer's formats need --peer and --importance-text; for Strop alone, give an empty --formats")
    if options.importance_text in [getattr(options, name) for name in TEXTS]:
        parser.error("--importance-text must not be one of the scored texts")
    return options


def digest(*parts: object) -> str:
    contents = (part.read_bytes() if isinstance(part, Path) else str(part).encode() for part in parts)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:12]


class Comparison:
    """One model's reference logits and points, each made on first use."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.checkpoint = run_json([options.strop, "inspect", options.model, "--json"])["folder"]
        texts = [getattr(options, name) for name in TEXTS]
        self.work: Path = (
            options.work / f"{Path(options.model).name}-{digest(self.checkpoint, options.windows, *texts)}"
        )
        self.build = digest(Path(shutil.which(options.strop) or options.strop))

    def in_strop(self, function: str, **arguments: object) -> Any:
        return call_in_process(f"bench.quantize.{function}", self.options.strop_python, **arguments)

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        path = self.work / name
        if not path.exists():
            progress(f"making {path}")
            with atomically(path) as partial:
                make(partial)
        return path

    def kept(self, name: str, compute: Callable[[], Figures]) -> Any:
        return json.loads(self.made(f"{name}.json", lambda path: path.write_text(json.dumps(compute()))).read_text())

    def reference(self, text: str) -> Path:
        extent = {"text": getattr(self.options, text), "windows": self.options.windows, "length": WINDOW_TOKENS}
        common = {"model": self.checkpoint, "threads": self.options.threads}
        return self.made(
            f"{text}.logits", lambda path: self.in_strop("reference.record", target=path, **extent, **common)
        )

    def score_strop(self, model: object, weights: str) -> Any:
        references = {text: self.reference(text) for text in TEXTS}
        return self.in_strop(
            "reference.score", model=model, weights=weights, references=references, threads=self.options.threads
        )

    def calibrated(self, name: str, *budget: object) -> Any:
        def measure() -> Figures:
            with tempfile.TemporaryDirectory(dir=self.work) as scratch:
                command = [self.options.strop, "quantize", self.checkpoint, *budget, "-t", self.options.threads]
                report = run_json([*command, "-o", scratch, "--json"])
                scores = self.score_strop(scratch, "exact")
            return {"bytes": report["sizes"]["folder_bytes"], "scores": scores, "report": report}

        return {"engine": "Strop", "name": name, **self.kept(f"strop-{self.build}-{digest(*budget)}", measure)}

    def rounded(self, policy: str) -> Any:
        def measure() -> Figures:
            sizes = run_json([self.options.strop, "inspect", self.checkpoint, "-w", policy, "--json"])["sizes"]
            return {"bytes": sizes["packed_bytes"], "scores": self.score_strop(self.checkpoint, policy)}

        point = self.kept(f"strop-{self.build}-{digest(policy)}", measure)
        return {"engine": "Strop, uncalibrated", "name": f"-w {policy}", **point}

    def unquantised(self, peer: IkLlama) -> Path:
        def convert(path: Path) -> None:
            from bench.llama_cpp import gguf_conversion

            gguf_conversion.convert(Path(self.checkpoint), path, as_f32=False, with_tokenizer=True)

        source: Path = self.options.gguf or self.made("original.gguf", convert)
        found = self.kept(f"original-{digest(str(source))}", lambda: peer.score(source, self.reference("news")))
        if not found["mean_kl"] <= LARGEST_UNQUANTISED_KL:
            raise BenchError(f"{source} is not the same model: unquantised, its KL divergence is {found['mean_kl']}")
        return source

    def peer_format(self, name: str) -> Any:
        options = self.options
        peer = IkLlama(options.peer, options.threads, WINDOW_TOKENS)
        key = digest(options.peer / "llama-quantize", options.importance_text, options.importance_tokens)
        windows = math.ceil(options.importance_tokens / WINDOW_TOKENS)
        extent = {"text": options.importance_text, "windows": windows, "length": WINDOW_TOKENS}

        def measure() -> Figures:
            source = self.unquantised(peer)
            text = self.made(
                f"importance-{key}.txt",
                lambda path: self.in_strop("reference.excerpt", model=self.checkpoint, target=path, **extent),
            )
            importance = self.made(f"importance-{key}.dat", lambda path: peer.collect_importance(source, text, path))
            with tempfile.TemporaryDirectory(dir=self.work) as scratch:
                target = Path(scratch) / "model.gguf"
                peer.quantize(source, importance, name, target)
                scores = {kind: peer.score(target, self.reference(kind)) for kind in TEXTS}
                return {"bytes": target.stat().st_size, "scores": scores}

        return {"engine": "ik_llama.cpp", "name": name, **self.kept(f"peer-{key}-{name}", measure)}


def news_and_code(point: Figures) -> float:
    """Prose is left out of the headline, because the peer's importance matrix usually comes from prose."""
    return float(point["scores"]["news"]["mean_kl"] + point["scores"]["code"]["mean_kl"]) / 2


def row_of(point: Figures) -> dict[str, object]:
    scores = point["scores"]
    return {
        "Engine": point["engine"],
        "Weights": point["name"],
        "MB": f"{point['bytes'] / 1e6:,.1f}",
        **{text.title(): f"{scores[text]['mean_kl']:.4f} ± {scores[text]['error']:.4f}" for text in TEXTS},
        "News and code": f"{news_and_code(point):.4f}",
        "Over the peer's": f"{point['ratio']:.2f}" if "ratio" in point else "",
    }


def compare(options: argparse.Namespace) -> None:
    """Saves the results as they come."""
    comparison, points = Comparison(options), []
    comparison.work.mkdir(parents=True, exist_ok=True)
    tokens = options.windows * (WINDOW_TOKENS // 2 - 1)
    heading = (
        f"# Quality against size\n\n{escape(options.model)}. Mean KL divergence from the exact model in nats, with its "
        f"standard error if tokens were independent, over {tokens} tokens of each text.\n\n"
    )

    def add(point: Figures) -> str:
        points.append(point)
        points.sort(key=lambda known: -known["bytes"])
        markdown = heading + table([row_of(known) for known in points])
        save_results(options.output, {"model": options.model, "tokens": tokens, "points": points}, markdown)
        return markdown

    markdown = ""
    for bits in options.bits:
        markdown = add(comparison.calibrated(f"--bits {bits}", "--bits", bits))
    for policy in options.rounded:
        markdown = add(comparison.rounded(policy))
    for name in options.formats:
        markdown = add(theirs := comparison.peer_format(name))
        if name in options.match:
            ours = comparison.calibrated(f"--size of {name}", "--size", theirs["bytes"])
            markdown = add({**ours, "ratio": news_and_code(ours) / news_and_code(theirs)})
    print(markdown, end="")


if __name__ == "__main__":
    run_script(lambda: compare(parse_arguments()))
