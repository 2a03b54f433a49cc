"""One GGUF file in Strop and in llama.cpp: prefill, decoding, the time to start, and peak memory."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from bench.common.side_by_side import (
    BenchError,
    Figures,
    call_in_process,
    positive,
    results_folder,
    run_json,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)
from bench.llama_cpp.speed import PHASES, compare_figure, peer_timers, strop_round, time_workers

# The peer's time is taken inside Python, so that it leaves out the interpreter's start.
PEER_START = """
import sys, time
from bench.llama_cpp import peer
start = time.perf_counter()
session = peer.Session(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), True)
session.decode([peer.make_batch([1], 0)])
print(time.perf_counter() - start)
"""


def watched(command: Sequence[object]) -> tuple[str, float, int]:
    """A command's output, its seconds, and its peak resident bytes."""
    start = time.perf_counter()
    arguments = [str(part) for part in command]
    with subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read().decode(errors="replace")
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise BenchError(f"{arguments[0]} ended with status {os.waitstatus_to_exitcode(status)}")
    return output, time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def strop_start(options: argparse.Namespace) -> Figures:
    _, seconds, peak = watched([options.strop, "run", options.file, "a", "--raw", "-n", 1, "-t", options.threads])
    return {"seconds": seconds, "peak_bytes": peak}


def peer_start(options: argparse.Namespace) -> Figures:
    length = options.prompt + options.tokens
    output, _, peak = watched([sys.executable, "-c", PEER_START, options.file, length, options.threads])
    return {"seconds": float(output), "peak_bytes": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a GGUF file with a tokenizer")
    parser.add_argument("-o", "--output", type=results_folder, help="a folder for results.json and results.md")
    parser.add_argument("--strop", default="strop", help="the executable")
    parser.add_argument("-t", "--threads", type=positive, default=2)
    parser.add_argument("--prompt", type=positive, default=256, help="tokens to prefill")
    parser.add_argument("--tokens", type=positive, default=32, help="tokens to decode")
    parser.add_argument("--rounds", type=positive, default=3)
    options = parser.parse_args()

    peer = call_in_process("bench.llama_cpp.peer.describe")
    sizes = run_json([options.strop, "inspect", options.file, "--json"])["sizes"]
    speeds = time_workers(
        peer_timers(options.file, options.prompt, options),
        lambda worker: worker.call("both_phases"),
        options.rounds,
        Strop=lambda: strop_round(options.file, "exact", options),
    )
    starts = run_rounds({"Strop": lambda: strop_start(options), "peer": lambda: peer_start(options)}, options.rounds)

    phases = {phase: compare_figure(speeds, phase) for phase in PHASES}
    rows = [
        {
            "": f"{name}, tokens/s",
            "Strop": show(p["strop"], 1),
            "llama.cpp": show(p["peer"], 1),
            "ratio": show(p["ratio"]),
        }
        for name, p in phases.items()
    ]
    for label, figure, scale in [
        ("to the first token, s", "seconds", 1),
        ("peak memory by then, GB", "peak_bytes", 1e-9),
    ]:
        own, other = (show(starts.spread(name, figure), scale=scale) for name in ("Strop", "peer"))
        rows.append({"": label, "Strop": own, "llama.cpp": other, "ratio": show(starts.ratio("Strop", "peer", figure))})
    floor = options.file.stat().st_size + (options.prompt + options.tokens) * sizes["kv_bytes_per_token"]
    share = show(speeds.spread("Strop", "peak_bytes"), scale=1 / floor)
    report = (
        f"{table(rows)}\nStrop's peak memory in the timed passes is {share} "
        f"times the file and the KV cache. llama.cpp's peak includes Python. Its features: {peer['isa']}.\n"
    )
    print(report, *speeds.errors(), *starts.errors(), sep="\n")
    if options.output:
        results = {"peer": peer, **phases, "speeds": speeds.turns, "starts": starts.turns}
        save_results(options.output, results, report)
    sys.exit(1 if speeds.errors() or starts.errors() else 0)


if __name__ == "__main__":
    run_script(main)
