"""Compares the activation store with numpy.memmap, safetensors, zarr and plain sequential writes.

Needs strop, safetensors, torch and zarr: pip install . -r scripts/requirements/live.txt
"""

import argparse
import functools
import importlib.metadata
import os
import shutil
from pathlib import Path
from typing import Any

from bench.common import side_by_side
from bench.common.side_by_side import Rounds, call_in_process, positive, results_folder, run_script, show

# Each contender's way of reading, and its data.
WARM = {
    "Strop": ("strop", "strop"),
    "Strop, resident": ("strop resident", "strop"),
    "Strop, not mapped": ("strop unmapped", "strop"),
    "Strop, as float32": ("strop f32", "strop"),
    "numpy.memmap": ("memmap", "raw"),
    "numpy.memmap, threads and a reused output": ("memmap take", "raw"),
    "safetensors, row slices": ("safetensors slices", "safetensors"),
    "safetensors, torch and a reused output": ("safetensors torch", "safetensors"),
    "zarr, sharded 8-row chunks": ("zarr", "zarr-plain-8"),
    "zarr, 4,096-row chunks": ("zarr", "zarr-plain-4096"),
    "zarr zstd, sharded 8-row chunks": ("zarr", "zarr-zstd-8"),
}
COLD = {name: WARM[name] for name in ("Strop", "numpy.memmap")}
WRITERS = {"Strop": "strop", "Strop, from float32": "strop from f32", "plain writes and fsync": "plain"}
PARTS = ("warm", "cold", "write", "memory")


def prepare(arguments: argparse.Namespace, name: str) -> Path:
    path: Path = arguments.data / f"{arguments.rows}x{arguments.width}" / name
    if not path.exists():
        side_by_side.progress(f"  making {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        call_in_process("bench.store.contenders.make_data", path=path, rows=arguments.rows, width=arguments.width)
    return path


def compare_reads(arguments: argparse.Namespace, warm: bool) -> Rounds:
    names = ("rows", "width", "batches", "batch_size", "threads", "seconds")
    shared = {name: getattr(arguments, name) for name in names}
    turn = functools.partial(call_in_process, "bench.store.contenders.time_reads", warm=warm, **shared)
    contenders = {
        name: functools.partial(turn, how=how, path=prepare(arguments, data))
        for name, (how, data) in (WARM if warm else COLD).items()
        if arguments.match is None or any(word in name for word in ("Strop", *arguments.match))
    }
    return side_by_side.run_rounds(contenders, arguments.rounds)


def compare_writes(arguments: argparse.Namespace, scratch: Path) -> Rounds:
    turn = functools.partial(
        call_in_process, "bench.store.contenders.time_write", path=scratch / "written", rows=arguments.rows
    )
    contenders = {name: functools.partial(turn, how=how, width=arguments.width) for name, how in WRITERS.items()}
    return side_by_side.run_rounds(contenders, arguments.rounds)


def measure_memory(arguments: argparse.Namespace, scratch: Path) -> list[dict[str, int]]:
    results = []
    for rows in (arguments.rows, 10 * arguments.rows):
        shape = {"path": scratch / str(rows), "rows": rows, "width": arguments.width}
        peak = functools.partial(call_in_process, "bench.store.contenders.peak_memory", batch_size=arguments.batch_size)
        results.append({"rows": rows} | {how: peak(how=how, **shape) for how in ("write", "shuffled pass")})
    return results


def rate_table(rounds: Rounds, part: str) -> str:
    rows = []
    for name in rounds.turns:
        row = {"contender": name, "stored GB/s": show(rounds.spread(name, "rate"), 3, 1e-9)}
        row["Strop's speed-up"] = show(rounds.ratio("Strop", name, "rate"))
        if part == "warm":
            row["speed-up when resident"] = show(rounds.ratio("Strop, resident", name, "rate"))
            row["third pass, GB/s"] = show(rounds.spread(name, "third"), 3, 1e-9)
            row["third pass, speed-up"] = show(rounds.ratio("Strop", name, "third"))
        if part == "write":
            row["CPU seconds"] = show(rounds.spread(name, "cpu"))
        rows.append(row)
    return side_by_side.table(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md"
    )
    parser.add_argument("--data", type=Path, required=True, help="folder on the disk to measure; inputs are kept in it")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--match", nargs="+", help="read only with the peers whose names hold one of these words")
    parser.add_argument("--rows", type=positive, default=100_000)
    parser.add_argument("--width", type=positive, default=4096)
    parser.add_argument("--batches", type=positive, default=24)
    parser.add_argument("--batch-size", type=positive, default=4096)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="a slow reader stops at the first batch after this")
    parser.add_argument("-t", "--threads", type=positive, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    if arguments.batches * arguments.batch_size > arguments.rows or not arguments.seconds > 0:
        parser.error("the batches must not need more than --rows, and --seconds must be positive")

    versions = {name: importlib.metadata.version(name) for name in ("numpy", "safetensors", "torch", "zarr")}
    results: dict[str, Any] = {"settings": {k: str(v) for k, v in vars(arguments).items()}, "versions": versions}
    markdown = f"{arguments.rows} x {arguments.width} f16, {arguments.threads} threads; median [min, max]\n"
    errors = []
    scratch = arguments.data / f"scratch-{os.getpid()}"
    scratch.mkdir(parents=True)
    try:
        for part in arguments.parts:
            if part == "memory":
                results[part] = measure_memory(arguments, scratch)
                shown = [{k: v if k == "rows" else f"{v / 1e6:.0f} MB" for k, v in r.items()} for r in results[part]]
                markdown += f"\nPeak resident memory:\n\n{side_by_side.table(shown)}"
                continue
            rounds = compare_writes(arguments, scratch) if part == "write" else compare_reads(arguments, part == "warm")
            results[part] = vars(rounds)
            errors += rounds.errors()
            title = "Writing" if part == "write" else f"Random batches, {part}"
            markdown += f"\n{title}:\n\n{rate_table(rounds, part)}"
            side_by_side.save_results(arguments.output, results, markdown)  # an interrupted run keeps its parts
    finally:
        shutil.rmtree(scratch)
    markdown += "".join(f"\n- {side_by_side.escape(error)}" for error in errors)
    side_by_side.save_results(arguments.output, results, markdown)
    print(markdown)
    return 1 if errors else 0


if __name__ == "__main__":
    run_script(main)
