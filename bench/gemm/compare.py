"""strop.matmul, untuned, beside MKL (through torch) and OpenBLAS (through NumPy). Example:

pip install . torch
python -m bench.gemm.compare -o results
"""

import argparse
import dataclasses
import functools
import math
import random
import re
import statistics

from bench.common.side_by_side import (
    Figures,
    Rounds,
    call_in_process,
    escape,
    positive,
    results_folder,
    run_json,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)

PEERS = ("MKL", "OpenBLAS")
STANDARD = "32x32x32 128x128x128 512x512x512 1024x1024x1024 256x1024x128 1024x128x256 127x193x61 513x257x129"


def drawn_shapes(seed: int, count: int) -> list[str]:
    """Sides are log-uniform from 32 to 2048. In every second shape one side, in turn, is from 1 to 16 instead."""
    generator = random.Random(seed)

    def side(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    return [
        "x".join(str(side(1, 16) if i % 2 and axis == i // 2 % 3 else side(32, 2048)) for axis in range(3))
        for i in range(count)
    ]


def shape_argument(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*x[1-9]\d*x[1-9]\d*", text):
        raise argparse.ArgumentTypeError("must be MxNxK, such as 128x256x64")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md")
    add("--shapes", nargs="*", type=shape_argument, default=STANDARD.split(), help="each MxNxK")
    add("--drawn", type=int, default=18, help="further shapes, drawn at random")
    add("--seed", type=int, default=0, help="of the drawn shapes")
    add("--rounds", type=positive, default=6)
    add("--threads", type=positive, default=2)
    add("--sample-ms", type=positive, default=20)
    add("--strop", default="strop", help="the executable, which measures the peak")
    return parser.parse_args()


def to_markdown(title: str, shapes: list[str], rounds: Rounds) -> str:
    rows, ratios = [], []
    for shape in shapes:
        against = [rounds.ratio("Strop", peer, shape) for peer in PEERS]
        worst = min(against, key=lambda ratio: ratio["median"] if ratio else 0)
        ratios.append(worst["median"] if worst else math.nan)
        speeds = {name: show(rounds.spread(name, shape), 0) for name in ("Strop", *PEERS)}
        share = show(rounds.ratio("Strop", "peak", shape), 0, 100)
        rows.append({"MxNxK": shape, **speeds, "Over the faster peer": show(worst), "% of peak": share})
    summary = f"Geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}."
    return f"## {title}\n\n{table(rows)}\n{'INCOMPLETE' if rounds.errors() else summary}\n"


def compare(options: argparse.Namespace) -> bool:
    groups = {"Given shapes": options.shapes, "Drawn shapes": drawn_shapes(options.seed, options.drawn)}
    shapes = [shape for group in groups.values() for shape in group]

    def peak() -> Figures:
        report = run_json([options.strop, "bench", "machine", "-t", options.threads, "--rounds", 3, "--json"])
        gigaflops = report["ceilings"]["fp32_flops_per_second"]["median"] / 1e9
        return {"machine": report["machine"], **dict.fromkeys(shapes, gigaflops)}

    turn = functools.partial(
        call_in_process,
        "bench.gemm.contenders.measure",
        shapes=shapes,
        threads=options.threads,
        sample_ms=options.sample_ms,
    )
    contenders = {name: functools.partial(turn, library=name) for name in ("Strop", *PEERS)}
    rounds = run_rounds({"peak": peak, **contenders}, options.rounds)
    versions = "; ".join(f"{name}: {rounds.turns[name][0].get('version')}" for name in contenders)
    markdown = "\n".join(
        [
            "# fp32 GEMM\n",
            f"{escape(rounds.turns['peak'][0].get('machine', {}).get('cpu', 'Unknown CPU'))}, {options.threads} "
            f"threads. {escape(versions)}. GFLOP/s, each library called from Python with a ready output; "
            f"median [min, max] of {options.rounds} rounds.\n",
            *(to_markdown(title, group, rounds) for title, group in groups.items() if group),
            *(f"Failed: {escape(error)}\n" for error in rounds.errors()),
        ]
    )
    save_results(options.output, dataclasses.asdict(rounds), markdown)
    print(markdown, end="")
    return not rounds.errors()


if __name__ == "__main__":
    run_script(lambda: 0 if compare(parse_arguments()) else 1)
