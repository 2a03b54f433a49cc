"""Times decoding with a steering vector against decoding without one, on the same loaded model.

Example: python -m bench.edits.steering HuggingFaceTB/SmolLM2-135M-Instruct -w q4 -o results
"""

import argparse
import functools
import sys
import time

import numpy as np

import strop
from bench.common.side_by_side import (
    BenchError,
    positive,
    results_folder,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)

PROMPT = [1]
PLAIN = "no edit"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder or a hub name")
    parser.add_argument(
        "-o", "--output", type=results_folder, required=True, help="receives results.json and results.md"
    )
    parser.add_argument("-w", "--weights", default="exact")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=positive, default=8, help="in each turn")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=400)
    return parser.parse_args()


def workloads(model: strop.Model) -> dict[str, list[strop.Edit]]:
    values = model.activations(model.tokenizer.encode("The razor is keen"), "blocks.*.hook_resid_post")
    random = np.random.default_rng(0)
    vectors = {tap: random.normal(0, rows[-1].std(), rows.shape[1]).astype(np.float32) for tap, rows in values.items()}
    middle = list(vectors)[len(vectors) // 2]
    return {
        PLAIN: [],
        "a vector at one layer": [strop.Edit(middle, "add", vectors[middle])],
        "a vector at every layer": [strop.Edit(tap, "add", vector / 4) for tap, vector in vectors.items()],
        "a Python function at one layer": [strop.Edit(middle, lambda rows: rows + vectors[middle])],
    }


def compare(arguments: argparse.Namespace) -> None:
    settings = {name: getattr(arguments, name) for name in ("weights", "device", "threads")}
    model = strop.load(arguments.model, draft="none", **settings)

    def decode(edits: list[strop.Edit]) -> list[int]:
        return model.generate(PROMPT, arguments.tokens, min_tokens=arguments.tokens, edits=edits).ids

    def turn(edits: list[strop.Edit]) -> dict[str, float]:
        start = time.perf_counter()
        tokens = len(decode(edits))
        return {"milliseconds": 1e3 * (time.perf_counter() - start) / tokens}

    edited = workloads(model)
    plain, steered, everywhere, by_function = (decode(edits) for edits in edited.values())
    if plain in (steered, everywhere) or steered != by_function:
        raise BenchError("a vector changed no token, or other tokens than a function that adds it")
    rounds = run_rounds({name: functools.partial(turn, edits) for name, edits in edited.items()}, arguments.rounds)
    markdown = table(
        [
            {
                "edit": name,
                "ms per token": show(rounds.spread(name, "milliseconds")),
                "over no edit": "" if name == PLAIN else show(rounds.ratio(name, PLAIN, "milliseconds"), 3),
            }
            for name in edited
        ]
    )
    settings |= {"model": arguments.model, "tokens": arguments.tokens}
    save_results(arguments.output, {"settings": settings, "orders": rounds.orders, "turns": rounds.turns}, markdown)
    print(markdown, end="")


def main() -> int:
    try:
        compare(parse_arguments())
    except (BenchError, strop.Error) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    run_script(main)
