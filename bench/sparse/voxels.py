"""Compares the voxel generators with those of spconv's CPU build, on 120,000 points.

Needs strop, torch and spconv: pip install . -r scripts/requirements/live.txt
"""

import argparse
import contextlib
import functools
import hashlib
import importlib
import importlib.metadata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.common import side_by_side
from bench.common.side_by_side import Rounds, positive, results_folder, run_script, show
from bench.sparse.contenders import Array, median_seconds

BEAMS, AZIMUTHS = 64, 1875


def street() -> Array:
    """The sweep of a spinning lidar, beam after beam. It hits level ground, or walls from 5 to 70 m away."""
    rng = np.random.default_rng(0)
    pitch = np.radians(np.linspace(2, -24.8, BEAMS))[:, None]
    azimuth = np.linspace(-np.pi, np.pi, AZIMUTHS)
    walls = np.repeat(rng.uniform(5, 70, AZIMUTHS // 25), 25)
    reach = np.minimum(walls, 1.73 / np.tan(np.maximum(-pitch, 1e-3))) + rng.normal(0, 0.02, (BEAMS, AZIMUTHS))
    columns = [reach * np.cos(azimuth), reach * np.sin(azimuth), reach * np.tan(pitch), rng.random(reach.shape)]
    return np.stack(columns, axis=-1).reshape(-1, 4).astype(np.float32)


def shuffled_street() -> Array:
    return np.random.default_rng(1).permutation(street())


def cube() -> Array:
    return np.random.default_rng(2).random((BEAMS * AZIMUTHS, 4), np.float32)


@dataclass(frozen=True)
class Case:
    cloud: Callable[[], Array]
    size: tuple[float, ...]
    bounds: tuple[float, ...]
    max_voxels: int
    max_points: int


# The first four have OpenPCDet's settings. In the last, spconv's table of all cells fits into a core's cache.
WAYMO = (-75.2, -75.2, -2, 75.2, 75.2, 4)
CASES = {
    "KITTI voxels": Case(street, (0.05, 0.05, 0.1), (0, -40, -3, 70.4, 40, 1), max_voxels=40_000, max_points=5),
    "KITTI pillars": Case(street, (0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), max_voxels=40_000, max_points=32),
    "Waymo voxels": Case(street, (0.1, 0.1, 0.15), WAYMO, max_voxels=150_000, max_points=5),
    "Waymo voxels, shuffled": Case(shuffled_street, (0.1, 0.1, 0.15), WAYMO, max_voxels=150_000, max_points=5),
    "32 cubed": Case(cube, (1 / 32,) * 3, (0, 0, 0, 1, 1, 1), max_voxels=32**3, max_points=5),
}
GENERATORS = ("Point2VoxelCPU3d", "PointToVoxel")


class Contender:
    """Both run the same code, one of them after install(). The making of a generator is not timed."""

    def __init__(self, name: str, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        if name == "strop":
            import strop.spconv

            strop.spconv.install()
            strop.set_threads(threads)

    def take_turn(self, seconds: float) -> dict[str, object]:
        import torch

        tensorview, on_numpy, on_torch = map(
            importlib.import_module, ("cumm.tensorview", "spconv.utils", "spconv.pytorch.utils")
        )
        figures: dict[str, object] = {}
        for label, case in CASES.items():
            points, arguments = case.cloud(), (case.size, case.bounds, 4, case.max_voxels, case.max_points)
            calls: list[Callable[[], Any]] = [
                functools.partial(on_numpy.Point2VoxelCPU3d(*arguments).point_to_voxel, tensorview.from_numpy(points)),
                functools.partial(on_torch.PointToVoxel(*arguments), torch.from_numpy(points)),
            ]
            for generator, call in zip(GENERATORS, calls, strict=True):
                arrays = [tensor.numpy() for tensor in call()]
                figures[f"{label} voxels"] = len(arrays[0])
                figures[f"{label} {generator} digest"] = hashlib.sha256(b"".join(map(bytes, arrays))).hexdigest()
                figures[f"{label} {generator}"] = median_seconds(call, seconds)
        return figures


def different_results(rounds: Rounds) -> list[str]:
    figures = [f"{label} {generator}" for label in CASES for generator in GENERATORS]
    digests = {
        figure: {d for name in rounds.turns for d in rounds.values(name, f"{figure} digest")} for figure in figures
    }
    return [f"{figure}: the voxels differ" for figure, found in digests.items() if len(found) > 1]


def summarize(rounds: Rounds) -> str:
    rows = [
        {
            "case": label,
            "voxels": rounds.values("strop", f"{label} voxels")[0],
            "generator": generator,
            "Strop, ms": show(rounds.spread("strop", f"{label} {generator}"), scale=1e3),
            "spconv, ms": show(rounds.spread("spconv", f"{label} {generator}"), scale=1e3),
            "speed-up": show(rounds.ratio("spconv", "strop", f"{label} {generator}")),
        }
        for generator in GENERATORS
        for label in CASES
    ]
    return side_by_side.table(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md"
    )
    parser.add_argument("-t", "--threads", type=int, default=0, help="default: one for each available core")
    parser.add_argument("--rounds", type=positive, default=6)
    parser.add_argument("--seconds", type=float, default=0.1, help="shortest length of a measurement")
    parser.add_argument("--strop", default="strop", help="the executable, which describes the machine")
    arguments = parser.parse_args()
    if not arguments.seconds > 0:
        parser.error("--seconds must be positive")

    probe = [arguments.strop, "bench", "machine", "--json", "--rounds", 1, "-t", arguments.threads]
    machine = side_by_side.run_json(probe)["machine"]
    with contextlib.ExitStack() as stack:
        turns: dict[str, Callable[[], side_by_side.Figures]] = {}
        for name in ("strop", "spconv"):
            worker = side_by_side.Worker("bench.sparse.voxels.Contender", name=name, threads=machine["threads"])
            stack.callback(worker.close)
            turns[name] = functools.partial(worker.call, "take_turn", seconds=arguments.seconds)
        rounds = side_by_side.run_rounds(turns, arguments.rounds)

    failures = rounds.errors() + different_results(rounds)
    versions = {} if failures else {name: importlib.metadata.version(name) for name in ("numpy", "spconv", "torch")}
    markdown = side_by_side.escape(f"{machine['cpu']}, {machine['threads']} threads") + "\n\n"
    markdown += "INCOMPLETE\n" if failures else summarize(rounds)
    markdown += "".join(f"\n- {side_by_side.escape(failure)}" for failure in failures) + "\n"
    side_by_side.save_results(arguments.output, {"machine": machine, "versions": versions, **vars(rounds)}, markdown)
    print(markdown)
    return 1 if failures else 0


if __name__ == "__main__":
    run_script(main)
