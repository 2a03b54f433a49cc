"""Tests and measures each GPU back end that this machine can run, and writes a report.

The exit status is 0 if a GPU was found and no step failed. A step whose tools are missing does not change it, and nor
does a speed target, which is for an H100.
"""

import argparse
import dataclasses
import math
import platform
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.common.side_by_side import BenchError, escape, positive, progress, results_folder, save_results, table
from bench.gpu.steps import Outcome, Steps

TITLES = {
    "device": "Device",
    "ops": "Op suite",
    "parity": "Model parity",
    "decode": "Decoding",
    "prefill": "Prefill against PyTorch",
    "gemm": "Tuned GEMM",
    "sparse": "Sparse convolution",
    "translator": "ModernBERT translator",
    "sanitizer": "compute-sanitizer",
    "validation": "Validation layer",
}
# Each device's steps and their seconds. The limits let one that hangs leave time for the others. Vulkan's allow for a
# laptop, whose driver also has to compile every shader.
LIMITS: dict[str, dict[str, float]] = {
    "cuda": {
        "device": 30,
        "ops": 90,
        "parity": 150,
        "decode": 90,
        "prefill": 150,
        "gemm": 90,
        "sparse": 40,
        "translator": 150,
        "sanitizer": math.inf,
    },
    "vulkan": {"device": 90, "ops": 600, "parity": 240, "decode": 400, "gemm": 200, "sparse": 90, "validation": 600},
}
ALL_SECONDS = {"cuda": 570, "vulkan": 1800}


def run_steps(steps: Steps, options: argparse.Namespace) -> Iterator[tuple[str, Outcome]]:
    end = time.monotonic() + (options.seconds or ALL_SECONDS[steps.device_name])
    for key, seconds in LIMITS[steps.device_name].items():
        if key != "device" and key not in options.steps:
            continue
        start = time.monotonic()
        steps.deadline = end if options.seconds else min(start + seconds, end)
        try:
            outcome = getattr(steps, key)()
        except (BenchError, OSError) as error:
            outcome = Outcome("FAILED", str(error))
        outcome.seconds = time.monotonic() - start
        # A GPU that opens and then fails is a finding. One that is not there is none, unless it was named.
        if (
            key == "device"
            and not options.device
            and "cannot be used" in outcome.summary
            and "check at start-up" not in outcome.summary
        ):
            outcome.status = "NOT RUN"
        yield TITLES[key], outcome
        if key == "device" and outcome.status != "passed":
            return


def section(steps: Steps, outcomes: dict[str, Outcome]) -> str:
    rows = [
        {"Step": title, "Status": one.status, "Seconds": f"{one.seconds:.0f}", "Result": one.summary}
        for title, one in outcomes.items()
    ]
    note = "The sizes are tiny, so the figures mean nothing.\n\n" if steps.rehearsal else ""
    return f"\n## {steps.device_name}\n\n{note}{table(rows)}"


def check(options: argparse.Namespace) -> bool:
    devices = [Steps(options, name) for name in ([options.device] if options.device else LIMITS)]
    options.output.mkdir(parents=True, exist_ok=True)
    options.work.mkdir(parents=True, exist_ok=True)
    (options.output / "log.txt").write_text("")
    results: dict[str, dict[str, Outcome]] = {}
    sections = {"": f"# GPU check\n\n{escape(platform.platform())}\n"}
    for steps in devices:
        outcomes = results[steps.device_name] = {}
        for title, outcome in run_steps(steps, options):
            progress(f"{steps.device_name}: {title}: {outcome.status}: {outcome.summary}")
            outcomes[title] = outcome
            sections[steps.device_name] = section(steps, outcomes)
            figures = {
                name: {step: dataclasses.asdict(one) for step, one in own.items()} for name, own in results.items()
            }
            save_results(options.output, figures, "".join(sections.values()))
    print("".join(sections.values()), end="")
    progress(f"\nThe report is the folder {options.output}")
    statuses = {one.status for own in results.values() for one in own.values()}
    return "passed" in statuses and "FAILED" not in statuses


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    add("-o", "--output", type=results_folder, default="gpu-report", help="the report's folder (default gpu-report)")
    add("--device", choices=LIMITS, help="only this one, which must then be there")
    add("--kit", type=Path, required=True, help="a build folder with the tests, or what `scripts/gpu-check pack` made")
    add("--work", type=Path, required=True, help="keeps the random checkpoints, 3.2 GB")
    add("--steps", nargs="+", choices=TITLES, default=TITLES, metavar="STEP", help="only some of: " + ", ".join(TITLES))
    add("--rounds", type=positive, default=3, help="of each comparison with PyTorch (default 3)")
    add("--seconds", type=positive, help="for all steps of a device (default 570 for cuda, 1800 for vulkan)")
    add("--rehearse", action="store_true", help="use tiny sizes, a few tests and, for cuda, the stand-in")
    try:
        sys.exit(0 if check(parser.parse_args()) else 1)
    except (BenchError, OSError) as error:
        sys.exit(f"gpu-check: {error}")
