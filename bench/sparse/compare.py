"""Compares sparse convolution and its neighbour map with spconv's CPU build, torch and NumPy.

Needs strop, torch and spconv: pip install . -r scripts/requirements/live.txt
"""

import argparse
import functools
import importlib.metadata
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.common import side_by_side
from bench.common.side_by_side import Rounds, results_folder, run_script, show, spread_of
from bench.sparse import contenders as sparse_contenders

SIZES = ((32, 64), (64, 64), (64, 128), (128, 128))
TOLERANCE = 1e-5
# Each column's contender and call.
COLUMNS = {
    "Strop": ("strop", "conv"),
    "torch": ("torch", "conv"),
    "spconv": ("spconv", "conv"),
    "spconv, racing": ("spconv", "racing"),
    "Strop map": ("strop", "map"),
    "NumPy map": ("torch", "map"),
    "spconv map": ("spconv", "map"),
}
# Strop's column, and those that it is set against. With several, the fastest in each round counts.
RATIOS = {
    "conv vs faster peer": ("Strop", ["torch", "spconv"]),
    "counting racing spconv": ("Strop", ["torch", "spconv", "spconv, racing"]),
    "map vs NumPy": ("Strop map", ["NumPy map"]),
    "map vs spconv": ("Strop map", ["spconv map"]),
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


def by_round(rounds: Rounds, case: str, column: str, suffix: str = "") -> list[float]:
    name, part = COLUMNS[column]
    return rounds.values(name, f"{case} {part}{suffix}")


def speedups(rounds: Rounds, case: str, own: str, peers: Sequence[str]) -> list[float]:
    columns = [by_round(rounds, case, column) for column in (own, *peers)]
    return [min(others) / seconds for seconds, *others in zip(*columns, strict=True)]


def summarize(rounds: Rounds, cases: Sequence[str]) -> str:
    milliseconds = [
        {"case": case}
        | {column: f"{1e3 * statistics.median(by_round(rounds, case, column)):.2f}" for column in COLUMNS}
        for case in cases
    ]
    ratios = {case: {label: speedups(rounds, case, *sides) for label, sides in RATIOS.items()} for case in cases}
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
    errors = {case: np.max(by_round(rounds, case, name, " error"), initial=0) for case in cases}
    return [f"{name}, {case}: relative error {error:.1e}" for case, error in errors.items() if not error <= TOLERANCE]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md"
    )
    parser.add_argument("-t", "--threads", type=int, default=0, help="default: one for each available core")
    parser.add_argument("--occupancy", type=float, default=0.10)
    parser.add_argument("--order", choices=["shuffled", "sorted"], default="shuffled", help="of the rows")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.1, help="shortest length of a measurement")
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
            side_by_side.call_in_process, "bench.sparse.contenders.take_turn", folder=folder, cases=cases
        )
        contenders = {
            name: functools.partial(turn, contender=name, threads=machine["threads"], seconds=arguments.seconds)
            for name in sparse_contenders.SETUPS
        }
        rounds = side_by_side.run_rounds(contenders, arguments.rounds)

    failures = rounds.errors() + [
        line for name in ("Strop", "torch", "spconv") for line in wrong_results(rounds, name, cases)
    ]
    notes = failures + wrong_results(rounds, "spconv, racing", cases)
    versions = {} if failures else {name: importlib.metadata.version(name) for name in ("numpy", "spconv", "torch")}
    markdown = side_by_side.escape(f"{machine['cpu']}, {machine['threads']} threads, {arguments.order} rows") + "\n\n"
    markdown += "INCOMPLETE\n" if failures else summarize(rounds, cases)
    markdown += "".join(f"\n- {side_by_side.escape(note)}" for note in notes) + "\n"
    settings = {"occupancy": arguments.occupancy, "order": arguments.order, "versions": versions}
    side_by_side.save_results(arguments.output, {"machine": machine, **settings, **vars(rounds)}, markdown)
    print(markdown)
    return 1 if failures else 0


if __name__ == "__main__":
    run_script(main)
