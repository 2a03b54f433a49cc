"""Times keeping every block's output in fp32: Strop, transformers with forward hooks, and TransformerLens.

Example: python -m bench.capture.compare openai-community/gpt2 -o results
"""

import argparse
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.common.random_checkpoints import SHAPES, random_checkpoint
from bench.common.side_by_side import (
    BenchError,
    call_in_process,
    positive,
    results_folder,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)

FIGURE = "tokens_per_second"
TOLERANCE = 1e-4
# Every model that is worth timing has at least this many tokens.
VOCABULARY = 1000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help=f"a folder, a hub name, or random weights of a shape: {', '.join(SHAPES)}")
    parser.add_argument(
        "-o", "--output", type=results_folder, required=True, help="receives results.json and results.md"
    )
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="keeps random checkpoints")
    parser.add_argument("--lens-python", help="a Python that has TransformerLens, which pins its own transformers")
    parser.add_argument("--sequences", type=positive, default=8)
    parser.add_argument("--tokens", type=positive, default=512)
    parser.add_argument("--batches", type=positive, nargs="+", default=[1, 8], help="the peers' batch sizes")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    return parser.parse_args()


def worst_error(found: Path, expected: Path) -> float:
    """Relative to the largest magnitude in each row."""
    a, b = np.load(found), np.load(expected)
    return float((np.abs(a - b) / np.abs(b).max(-1, keepdims=True)).max()) if a.shape == b.shape else float("inf")


def compare(arguments: argparse.Namespace, scratch: Path) -> int:
    model = random_checkpoint(arguments.model, arguments.work) if arguments.model in SHAPES else arguments.model
    ids = scratch / "ids.npy"
    np.save(ids, np.random.default_rng(0).integers(VOCABULARY, size=(arguments.sequences, arguments.tokens)))
    saved: dict[str, Path] = {}

    def turn(name: str, function: str, **options: Any) -> Any:
        save = None if name in saved else saved.setdefault(name, scratch / f"{len(saved)}.npy")
        return call_in_process(
            f"bench.capture.contenders.{function}_pass",
            model=model,
            ids=ids,
            threads=arguments.threads,
            save=save,
            **options,
        )

    contenders: dict[str, Callable[[], Any]] = {"Strop": functools.partial(turn, "Strop", "strop")}
    peers = {"transformers": sys.executable} | (
        {"transformer_lens": arguments.lens_python} if arguments.lens_python else {}
    )
    for peer, python in peers.items():
        for batch in arguments.batches:
            name = f"{peer}, batch {batch}"
            contenders[name] = functools.partial(turn, name, peer, python=python, batch=batch)
    rounds = run_rounds(contenders, arguments.rounds)

    failures = rounds.errors()
    errors = {} if failures else {name: worst_error(saved["Strop"], saved[name]) for name in list(contenders)[1:]}
    failures += [
        f"Strop differs from {name} by {error:.2g}" for name, error in errors.items() if not error <= TOLERANCE
    ]
    rows = [
        {
            "contender": name,
            "version": rounds.turns[name][0].get("version", ""),
            "tokens per second": show(rounds.spread(name, FIGURE), 0),
            "Strop over it": "" if name == "Strop" else show(rounds.ratio("Strop", name, FIGURE)),
            "largest difference": f"{errors[name]:.1e}" if name in errors else "",
        }
        for name in contenders
    ]
    markdown = table(rows) + (table([{"FAILED": failure} for failure in failures]) if failures else "")
    settings = {key: str(value) if isinstance(value, Path) else value for key, value in vars(arguments).items()}
    results = {
        "settings": settings,
        "orders": rounds.orders,
        "turns": rounds.turns,
        "errors": errors,
        "failures": failures,
    }
    save_results(arguments.output, results, markdown)
    print(markdown, end="")
    return 1 if failures else 0


def main() -> int:
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return compare(arguments, Path(scratch))
    except BenchError as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    run_script(main)
