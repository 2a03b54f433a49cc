"""Paired timings of Strop and llama.cpp on random weights: plain, deep in a context, and beside a busy process."""

import argparse
import contextlib
import dataclasses
import functools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bench.common.side_by_side import Figures, Rounds, Worker, progress, run_json, run_rounds
from bench.llama_cpp.files import random_pair

PEER_SETTINGS = {"llama.cpp, flash attention": True, "llama.cpp, plain attention": False}
PHASES = ("prefill", "decode")
# Many of the scheduler's time slices.
DECODE_SECONDS = 1.0
# It ends by itself if its parent is killed.
SPIN = "import os, sys\nprint(flush=True)\nwhile os.getppid() == int(sys.argv[1]):\n    sum(range(1 << 20))"


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    """One thread of arithmetic at normal priority, on whichever core the system gives it."""
    with subprocess.Popen([sys.executable, "-c", SPIN, str(os.getpid())], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield
        finally:
            process.kill()


def peer_timers(path: Path, prompt: int, options: argparse.Namespace) -> dict[str, Worker]:
    lengths = {"prompt": prompt, "tokens": options.tokens, "threads": options.threads}
    return {
        name: Worker("bench.llama_cpp.peer.Timer", path=path, flash_attention=flash, **lengths)
        for name, flash in PEER_SETTINGS.items()
    }


def all_timers(shape: str, weights: str, prompt: int, options: argparse.Namespace) -> dict[str, Worker]:
    checkpoint, path = random_pair(shape, weights, options.work, options.threads)
    lengths = {"prompt": prompt, "tokens": options.tokens, "threads": options.threads}
    strop = Worker(
        "bench.llama_cpp.strop_timer.Timer", options.strop_python, path=checkpoint, weights=weights, **lengths
    )
    return {"Strop": strop, **peer_timers(path, prompt, options)}


def time_workers(
    workers: Mapping[str, Worker], turn: Callable[[Worker], Figures], rounds: int, **others: Callable[[], Figures]
) -> Rounds:
    with contextlib.ExitStack() as stack:
        for worker in workers.values():
            stack.callback(worker.close)
        return run_rounds(others | {name: functools.partial(turn, w) for name, w in workers.items()}, rounds)


def compare_figure(rounds: Rounds, figure: str) -> dict[str, Any]:
    # Taking the peer's better setting after the fact can only favour the peer.
    speeds = {name: rounds.spread(name, figure) for name in PEER_SETTINGS}
    best = max(speeds, key=lambda name: speed["median"] if (speed := speeds[name]) else float("inf"))
    return {
        "strop": rounds.spread("Strop", figure),
        "peer": speeds[best],
        "peer_setting": best,
        "ratio": rounds.ratio("Strop", best, figure),
    }


def case_of(shape: str, weights: str, rounds: Rounds, **figures: object) -> dict[str, Any]:
    raw = dataclasses.asdict(rounds)
    return {"shape": shape, "weights": weights, **figures, "errors": rounds.errors(), "rounds": raw}


def strop_round(checkpoint: Path, weights: str, options: argparse.Namespace) -> Figures:
    lengths = ["--prompt", options.prompt, "--tokens", options.tokens, "--rounds", 1]
    loading = ["-w", weights, "--device", "cpu", "-t", options.threads]
    report = run_json([options.strop, "bench", "decode", checkpoint, *loading, *lengths, "--json"])
    return {
        **{phase: report[phase]["tokens_per_second"]["median"] for phase in PHASES},
        **{f"{phase}_share": report[phase]["share_of_ceiling"]["median"] for phase in PHASES},
        "decode_bytes": report["decode"]["work_per_second"]["median"],
        "weight_bytes": report["memory"]["packed_bytes"],
        "peak_bytes": report["memory"]["peak_bytes"],
    }


def measure_speed(shape: str, weights: str, options: argparse.Namespace) -> dict[str, Any]:
    checkpoint, path = random_pair(shape, weights, options.work, options.threads)
    progress(f"timing {shape} at {weights}")
    rounds = time_workers(
        peer_timers(path, options.prompt, options),
        lambda worker: worker.call("both_phases"),
        options.rounds,
        Strop=functools.partial(strop_round, checkpoint, weights, options),
    )
    phases = {
        phase: compare_figure(rounds, phase) | {"strop_share_of_ceiling": rounds.spread("Strop", f"{phase}_share")}
        for phase in PHASES
    }
    strop_bytes, peer_bytes = (rounds.turns[name][0].get("weight_bytes") for name in ("Strop", min(PEER_SETTINGS)))
    return case_of(shape, weights, rounds, **phases, strop_bytes=strop_bytes, peer_bytes=peer_bytes)


def measure_depth(shape: str, weights: str, options: argparse.Namespace) -> dict[str, Any]:
    """Each engine fills its cache once, and steps back to it for every turn."""
    timers = all_timers(shape, weights, options.depth, options)
    sizes = run_json([options.strop, "inspect", options.work / shape, "-w", weights, "--json"])["sizes"]
    step_bytes = sizes["read_bytes_per_token"] + options.depth * sizes["kv_bytes_per_token"]

    def ceiling() -> Figures:
        report = run_json([options.strop, "bench", "machine", "-t", options.threads, "--rounds", 1, "--json"])
        return {"decode": report["ceilings"]["read_bytes_per_second"]["median"] / step_bytes}

    progress(f"timing {shape} at {weights} after {options.depth} tokens")
    rounds = time_workers(
        timers,
        lambda worker: {"decode": worker.call("decode", seconds=DECODE_SECONDS)},
        options.rounds,
        ceiling=ceiling,
    )
    decode = compare_figure(rounds, "decode") | {"strop_share_of_ceiling": rounds.ratio("Strop", "ceiling", "decode")}
    return case_of(shape, weights, rounds, depth=options.depth, step_bytes=step_bytes, decode=decode)


def alone_and_busy(worker: Worker) -> Figures:
    alone = worker.call("decode", seconds=DECODE_SECONDS / 2)
    with busy_process():
        busy = worker.call("decode", seconds=DECODE_SECONDS)
    return {"alone": alone, "decode": busy, "slowdown": alone / busy}


def measure_busy(shape: str, weights: str, options: argparse.Namespace) -> dict[str, Any]:
    timers = all_timers(shape, weights, options.prompt, options)
    progress(f"timing {shape} at {weights} beside a busy process")
    rounds = time_workers(timers, alone_and_busy, options.rounds)
    decode = compare_figure(rounds, "decode")
    slowdowns = {"strop": rounds.spread("Strop", "slowdown"), "peer": rounds.spread(decode["peer_setting"], "slowdown")}
    return case_of(shape, weights, rounds, decode=decode, slowdown=slowdowns)
