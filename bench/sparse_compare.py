"""Compares sparse convolution and its neighbour map with spconv's CPU build, torch and NumPy.

Needs strop, torch and spconv: pip install . -r scripts/requirements/live.txt
"""

import argparse
import functools
import importlib.metadata
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import side_by_side
import sparse_contenders
from side_by_side import Rounds, show, spread_of

SIZES = ((32, 64), (64, 64), (64, 128), (128, 128))
TOLERANCE = 1e-5
# The contenders that each figure is set against. With several, the faster in each round counts.
RATIOS = {
    "conv vs faster peer": ("conv", ["torch", "spconv"]),
    "map vs NumPy": ("map", ["torch"]),
    "map vs spconv": ("map", ["spconv"]),
}


def save_case(folder: Path, pattern: str, resolution: int, channels: int, occupancy: float, order: str) -> str:
    rng = np.random.default_rng(0)
    if pattern == "uniform":
        live = rng.random([resolution] * 3) < occupancy
    else:
        distance = np.linalg.norm(np.indices([resolution] * 3) + 0.5 - resolution / 2, axis=0)
        live = (distance >= resolution / 2 - 1.25) & (distance <= resolution / 2)
    coords = np.ascontiguousarray(np.argwhere(live[None]), np.int32)
    if order == "shuffled":
        coords = rng.permutation(coords)
    features = rng.standard_normal((len(coords), channels), dtype=np.float32)
    weight = rng.standard_normal((channels, 3, 3, 3, channels), dtype=np.float32)
    expected = sparse_contenders.reference(coords, resolution, features, weight).astype(np.float32)
    name = f"{pattern} {resolution}x{channels}"
    np.savez(
        folder / f"{name}.npz",
        coords=coords,
        resolution=resolution,
        features=features,
        weight=weight,
        expected=expected,
    )
    return name


def speedups(rounds: Rounds, figure: str, peers: Sequence[str]) -> list[float]:
    """By round."""
    fastest = map(min, zip(*(rounds.values(peer, figure) for peer in peers), strict=True))
    return [peer / own for peer, own in zip(fastest, rounds.values("strop", figure), strict=True)]


def summarize(rounds: Rounds, cases: Sequence[str]) -> str:
    times = [("strop", "conv", "Strop conv"), ("torch", "conv", "torch conv"), ("spconv", "conv", "spconv conv")]
    times += [("strop", "map", "Strop map"), ("torch", "map", "NumPy map"), ("spconv", "map", "spconv map")]
    milliseconds = [
        {"case": case}
        | {
            label: f"{1e3 * statistics.median(rounds.values(name, f'{case} {part}')):.2f}"
            for name, part, label in times
        }
        for case in cases
    ]
    ratios = {
        case: {label: speedups(rounds, f"{case} {part}", peers) for label, (part, peers) in RATIOS.items()}
        for case in cases
    }
    ratios["geometric mean"] = {
        label: [statistics.geometric_mean(row) for row in zip(*(ratios[case][label] for case in cases), strict=True)]
        for label in RATIOS
    }
    rows = [
        {"case": case} | {label: show(spread_of(values)) for label, values in row.items()}
        for case, row in ratios.items()
    ]
    return (
        f"Milliseconds, medians:\n\n{side_by_side.table(milliseconds)}\n"
        f"Speed-ups, median [min, max] of paired rounds:\n\n{side_by_side.table(rows)}"
    )


def wrong_results(rounds: Rounds, name: str, cases: Sequence[str]) -> list[str]:
    errors = {case: np.max(rounds.values(name, f"{case} error"), initial=0) for case in cases}
    return [f"{name}, {case}: relative error {error:.1e}" for case, error in errors.items() if not error <= TOLERANCE]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True, help="folder for results.json and results.md")
    parser.add_argument("-t", "--threads", type=int, default=0, help="default: one for each available core")
    parser.add_argument("--occupancy", type=float, default=0.10)
    parser.add_argument("--order", choices=["shuffled", "sorted"], default="shuffled", help="of the rows")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.15, help="shortest length of a measurement")
    parser.add_argument("--strop", default="strop", help="the executable, which describes the machine")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not arguments.seconds > 0 or not 0 < arguments.occupancy <= 1:
        parser.error("--rounds and --seconds must be positive, and --occupancy above 0 and at most 1")

    probe = [arguments.strop, "bench", "machine", "--json", "--rounds", 1, "-t", arguments.threads]
    machine = side_by_side.run_json(probe)["machine"]
    with tempfile.TemporaryDirectory() as folder:
        cases = [
            save_case(Path(folder), pattern, *size, arguments.occupancy, arguments.order)
            for pattern in ("uniform", "surface")
            for size in SIZES
        ]
        turn = functools.partial(
            side_by_side.call_in_process, "sparse_contenders.take_turn", folder=folder, cases=cases
        )
        contenders = {
            name: functools.partial(turn, contender=name, threads=machine["threads"], seconds=arguments.seconds)
            for name in sparse_contenders.SETUPS
        }
        rounds = side_by_side.run_rounds(contenders, arguments.rounds)

    failures = rounds.errors() + wrong_results(rounds, "strop", cases)
    # A peer that is wrong is still timed: leaving it out could only flatter Strop.
    notes = failures + wrong_results(rounds, "torch", cases) + wrong_results(rounds, "spconv", cases)
    versions = {} if failures else {name: importlib.metadata.version(name) for name in ("numpy", "spconv", "torch")}
    markdown = side_by_side.escape(f"{machine['cpu']}, {machine['threads']} threads, {arguments.order} rows") + "\n\n"
    markdown += "INCOMPLETE\n" if failures else summarize(rounds, cases)
    markdown += "".join(f"\n- {side_by_side.escape(note)}" for note in notes) + "\n"
    settings = {"occupancy": arguments.occupancy, "order": arguments.order, "versions": versions}
    side_by_side.save_results(arguments.output, {"machine": machine, **settings, **vars(rounds)}, markdown)
    print(markdown)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except side_by_side.BenchError as error:
        sys.exit(str(error))
