"""The contenders of bench/sparse/compare.py. Each runs in its own process, on the cases that were saved in a folder."""

import ctypes
import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pairs = list[tuple[Array, Array]]
# Takes coords, resolution, features and weight. Gives the calls to time: "map", and one or more convolutions.
Setup = Callable[[Array, int, Array, Array], dict[str, Callable[[], Any]]]

CENTRE = 13


def numpy_pairs(coords: Array, resolution: int) -> Pairs:
    """Each tap's (input rows, output rows). The queries are sorted too, which makes the search several times faster."""
    side = resolution + 2
    keys = coords @ np.array([side**3, side**2, side, 1])
    order = np.argsort(keys)
    keys = keys[order]
    padded = np.append(keys, -(side**3))
    pairs = []
    for z, y, x in itertools.product((-1, 0, 1), repeat=3):
        if (offset := (z * side + y) * side + x) == 0:
            pairs.append((order, order))
            continue
        wanted = keys + offset
        places = np.searchsorted(keys, wanted)
        hits = np.flatnonzero(padded[places] == wanted)
        pairs.append((order[places[hits]], order[hits]))
    return pairs


def reference(coords: Array, resolution: int, features: Array, weight: Array) -> Array:
    """In float64."""
    taps = weight.reshape(len(weight), 27, -1).astype(np.float64)
    out = np.zeros((len(coords), len(weight)))
    for tap, (inputs, outputs) in enumerate(numpy_pairs(coords, resolution)):
        out[outputs] += features[inputs].astype(np.float64) @ taps[:, tap].T
    return out


def strop_setup(threads: int) -> Setup:
    import strop

    strop.set_threads(threads)

    def setup(coords: Array, resolution: int, features: Array, weight: Array) -> Any:
        neighbors, packed = strop.sparse.neighbors(coords), strop.sparse.PackedWeight(weight)
        return {
            "map": lambda: strop.sparse.neighbors(coords),
            "conv": lambda: strop.sparse.conv(features, neighbors, packed),
        }

    return setup


def torch_setup(threads: int) -> Setup:
    """The map is NumPy's."""
    import torch

    torch.set_num_threads(threads)

    def setup(coords: Array, resolution: int, features: Array, weight: Array) -> Any:
        rows = torch.from_numpy(features)
        taps = torch.from_numpy(weight).flatten(1, 3).permute(1, 2, 0).contiguous()
        pairs = [(torch.from_numpy(i), torch.from_numpy(o)) for i, o in numpy_pairs(coords, resolution)]

        def conv() -> Any:
            out = rows @ taps[CENTRE]
            for tap, (inputs, outputs) in enumerate(pairs):
                if tap != CENTRE:
                    out.index_add_(0, outputs, rows.index_select(0, inputs) @ taps[tap])
            return out

        return {"map": lambda: numpy_pairs(coords, resolution), "conv": conv}

    return setup


def spconv_setup(threads: int) -> Setup:
    """With several OpenMP threads spconv races. Its best correct setting leaves the threads to MKL's matmul alone."""
    import torch
    from spconv.pytorch import ConvAlgo, ops

    torch.set_num_threads(threads)
    set_openmp_threads = ctypes.CDLL(None).omp_set_num_threads

    def setup(coords: Array, resolution: int, features: Array, weight: Array) -> Any:
        indices, rows, filters = map(torch.from_numpy, (coords, features, weight))
        geometry = ([resolution] * 3, ConvAlgo.Native, [3] * 3, [1] * 3, [1] * 3, [1] * 3, [0] * 3)

        def make_map() -> Any:
            return ops.get_indice_pairs(indices, 1, *geometry, subm=True)

        _, pairs, counts = make_map()

        def conv(openmp_threads: int) -> Any:
            set_openmp_threads(openmp_threads)
            return ops.indice_conv(rows, filters, pairs, counts, len(rows), subm=True)

        return {"conv": lambda: conv(1), "racing": lambda: conv(threads), "map": make_map}

    return setup


SETUPS = {"strop": strop_setup, "torch": torch_setup, "spconv": spconv_setup}


def median_seconds(call: Callable[[], Any], at_least: float) -> float:
    times: list[float] = []
    while sum(times) < at_least:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def take_turn(contender: str, folder: str, cases: list[str], threads: int, seconds: float) -> dict[str, float]:
    """For each case, the seconds of each call, and each convolution's largest error against the reference."""
    setup = SETUPS[contender](threads)
    figures = {}
    for case in cases:
        with np.load(Path(folder) / f"{case}.npz") as data:
            calls = setup(data["coords"], int(data["resolution"]), data["features"], data["weight"])
            expected = data["expected"]
        for part, call in calls.items():
            result = call()
            if part != "map":
                figures[f"{case} {part} error"] = float(
                    np.abs(np.asarray(result) - expected).max() / np.abs(expected).max()
                )
            del result
            figures[f"{case} {part}"] = median_seconds(call, seconds)
    return figures
