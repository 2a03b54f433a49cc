"""Measures what a tuning gains end to end: `strop bench decode` with and without it, in alternating order."""

import argparse
import json
import statistics
import subprocess


def measure(strop: str, tuning: str, arguments: list[str]) -> dict[str, float]:
    command = [strop, "bench", "decode", *arguments, "--tuning", tuning, "--json"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    # A stale tuning only warns, and would be reported as no gain.
    if run.returncode != 0 or "warning" in run.stderr:
        raise SystemExit(run.stderr.strip())
    result = json.loads(run.stdout)
    return {phase: result[phase]["tokens_per_second"]["median"] for phase in ("prefill", "decode")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--strop", default="strop", help="the executable")
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument("tuning", help="a replayed tuning.json")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="MODEL and options for strop bench decode")
    options = parser.parse_args()
    if options.pairs < 1:
        parser.error("--pairs must be at least 1")

    default: list[dict[str, float]] = []
    tuned: list[dict[str, float]] = []
    for pair in range(options.pairs):
        for results, tuning in [(default, "none"), (tuned, options.tuning)][:: -1 if pair % 2 else 1]:
            results.append(measure(options.strop, tuning, options.arguments))

    print("| Phase | Default, tokens/s | Tuned, tokens/s | Tuned / default |\n|---|---|---|---|")
    for phase in ("prefill", "decode"):
        before, after = ([result[phase] for result in results] for results in (default, tuned))
        ratios = [a / b for a, b in zip(after, before, strict=True)]
        spread = f"{statistics.median(ratios):.2f} [{min(ratios):.2f}, {max(ratios):.2f}]"
        print(f"| {phase} | {statistics.median(before):.0f} | {statistics.median(after):.0f} | {spread} |")


if __name__ == "__main__":
    main()
