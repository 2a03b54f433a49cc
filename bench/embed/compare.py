"""Times embedding the lines of a file: Strop by default, and sentence-transformers at its best batch size.

Example: python -m bench.embed.compare sentence-transformers/all-MiniLM-L6-v2 --input news.en.txt -o results
"""

import argparse
import contextlib
import functools
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench.common.side_by_side import (
    BenchError,
    Worker,
    positive,
    results_folder,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)

FIGURE = "texts_per_second"
TOLERANCE = 1e-4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder or a hub name")
    parser.add_argument("--input", type=Path, required=True, help="UTF-8 with one text on each line")
    parser.add_argument(
        "-o", "--output", type=results_folder, required=True, help="receives results.json and results.md"
    )
    parser.add_argument(
        "--batches", type=positive, nargs="+", default=[16, 32, 64], help="the peer's batch sizes, each tried once"
    )
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    return parser.parse_args()


def compare(arguments: argparse.Namespace, scratch: Path, workers: contextlib.ExitStack) -> int:
    lines = arguments.input.read_text(encoding="utf-8-sig").splitlines()
    settings = {"model": arguments.model, "threads": arguments.threads}
    ours, peer = (
        workers.enter_context(
            contextlib.closing(Worker("bench.embed.contenders.Contender", name=name, lines=lines, **settings))
        )
        for name in ("strop", "peer")
    )
    found, expected = scratch / "ours.npy", scratch / "peer.npy"
    trials = {batch: peer.call("turn", batch=batch, save=expected)[FIGURE] for batch in arguments.batches}
    best = max(trials, key=lambda batch: trials[batch])
    rival = f"sentence-transformers, batch {best}"
    contenders = {
        "Strop": functools.partial(ours.call, "turn", batch=0, save=found),
        rival: functools.partial(peer.call, "turn", batch=best, save=expected),
    }
    rounds = run_rounds(contenders, arguments.rounds)

    failures = rounds.errors()
    error = None
    if not failures:
        a, b = np.load(found), np.load(expected)
        error = float((np.abs(a - b) / np.abs(b).max(-1, keepdims=True)).max())
        if not error <= TOLERANCE:
            failures.append(f"the vectors differ by {error:.2g}")
    rows = [
        {
            "contender": name,
            "version": rounds.turns[name][0].get("version", ""),
            "texts per second": show(rounds.spread(name, FIGURE), 0),
            "Strop over it": show(rounds.ratio("Strop", name, FIGURE)) if name == rival else "",
            "largest difference": f"{error:.1e}" if name == rival and error is not None else "",
        }
        for name in contenders
    ]
    tried = table([{"the peer's batch": batch, "texts per second": f"{rate:.0f}"} for batch, rate in trials.items()])
    markdown = f"{table(rows)}\n{tried}" + ("\n" + table([{"FAILED": text} for text in failures]) if failures else "")
    results = {
        "settings": settings | {"input": str(arguments.input), "texts": len(lines)},
        "trials": trials,
        "orders": rounds.orders,
        "turns": rounds.turns,
        "error": error,
        "failures": failures,
    }
    save_results(arguments.output, results, markdown)
    print(markdown, end="")
    return 1 if failures else 0


def main() -> int:
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as workers:
            return compare(arguments, Path(scratch), workers)
    except (BenchError, OSError, UnicodeDecodeError) as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    run_script(main)
