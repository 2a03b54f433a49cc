"""Times a sweep of patches over every layer and position of GPT-2: Strop, and TransformerLens at its best batch size.

Example: python -m bench.edits.patching -o results
"""

import argparse
import contextlib
import functools
import sys

import numpy as np

import strop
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

MODEL = "openai-community/gpt2"
CLEAN = "<|endoftext|>When John and Mary went to the store, John gave the bag to"
CORRUPTED = "<|endoftext|>When John and Mary went to the store, Mary gave the bag to"
ANSWERS = " Mary John"
TOLERANCE = 1e-4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "-o", "--output", type=results_folder, required=True, help="receives results.json and results.md"
    )
    parser.add_argument(
        "--layers",
        type=positive,
        nargs="+",
        default=[1, 3, 12],
        help="layers in one of the peer's batches, each tried once",
    )
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    return parser.parse_args()


def compare(arguments: argparse.Namespace, workers: contextlib.ExitStack) -> int:
    encode = strop.Tokenizer(MODEL).encode
    settings = {"model": MODEL, "threads": arguments.threads}
    settings |= {"clean": encode(CLEAN), "corrupted": encode(CORRUPTED), "answers": encode(ANSWERS)}
    ours, peer = (
        workers.enter_context(contextlib.closing(Worker(f"bench.edits.contenders.{name}", sys.executable, **settings)))
        for name in ("Strop", "Lens")
    )
    found = np.array(ours.call("turn")["logits"])
    errors = {}

    def checked(layers: int | None) -> float:
        turn = peer.call("turn", layers=layers)
        expected = np.array(turn["logits"])
        errors[str(layers)] = error = float((np.abs(found - expected) / np.abs(expected).max(-1, keepdims=True)).max())
        if not error <= TOLERANCE:
            raise BenchError(f"the logits differ by {error:.2g}")
        return float(turn["seconds"])

    checked(None)
    trials = {layers: checked(layers) for layers in arguments.layers}
    best = min(trials, key=lambda layers: trials[layers])
    contenders = {
        "Strop": functools.partial(ours.call, "turn"),
        f"TransformerLens, hooks, batch {best * found.shape[1]}": functools.partial(peer.call, "turn", layers=best),
        "TransformerLens, a loop over its later blocks": functools.partial(peer.call, "turn", layers=None),
    }
    rounds = run_rounds(contenders, arguments.rounds)
    failures = rounds.errors()
    rows = [
        {
            "contender": name,
            "version": rounds.turns[name][0].get("version", ""),
            "seconds": show(rounds.spread(name, "seconds")),
            "times Strop's": "" if name == "Strop" else show(rounds.ratio(name, "Strop", "seconds")),
        }
        for name in contenders
    ]
    tried = table(
        [{"the peer's batch": layers * found.shape[1], "seconds": f"{took:.2f}"} for layers, took in trials.items()]
    )
    markdown = f"{table(rows)}\n{tried}\nThe logits differ by at most {max(errors.values()):.1e}.\n"
    markdown += "\n" + table([{"FAILED": text} for text in failures]) if failures else ""
    results = {"settings": settings, "trials": trials, "orders": rounds.orders, "turns": rounds.turns, "errors": errors}
    save_results(arguments.output, results | {"failures": failures}, markdown)
    print(markdown, end="")
    return 1 if failures else 0


def main() -> int:
    arguments = parse_arguments()
    try:
        with contextlib.ExitStack() as workers:
            return compare(arguments, workers)
    except (BenchError, strop.Error) as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    run_script(main)
