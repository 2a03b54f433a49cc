"""Strop's speed beside ik_llama.cpp at its best settings, and beside llama.cpp on the same GGUF file.

Start it with bench/llama_cpp/compare.sh, which installs Strop and llama.cpp. Example:

    STROP_BENCH_SCRIPT=bench.llama_cpp.fastest_peer bench/llama_cpp/compare.sh --ik ik_llama.cpp/build/bin -o results

The parts:

    ik       q4 and q8 beside ik_llama.cpp's Q4_0 and Q8_0
    file     one Q4_K_M file in Strop and in llama.cpp
    formats  the bytes that each of Strop's formats reads in a second of decoding, beside q4
"""

import argparse
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.common.side_by_side import (
    Figures,
    call_in_process,
    positive,
    progress,
    results_folder,
    run_json,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)
from bench.llama_cpp.files import PEER_FORMATS, converted
from bench.llama_cpp.speed import PHASES, compare_figure, peer_timers, strop_round, time_workers

PARTS = ("ik", "file", "formats")
FORMATS = ("q4", "q6", "q5", "q3", "q2")
# Repacked weights, flash attention and huge pages.
IK_SETTINGS = ("-rtr 1 -fa 1", "-rtr 1 -fa 0", "-rtr 0 -fa 1", "-rtr 0 -fa 0", "-rtr 1 -fa 1 -thp 1")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md")
    add("--ik", type=Path, help="the folder that holds ik_llama.cpp's llama-bench")
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a bf16 Llama checkpoint")
    add("--formats", nargs="+", choices=PEER_FORMATS, default=list(PEER_FORMATS), help="for the part ik")
    add("--rounds", type=positive, default=3)
    add("--threads", type=positive, default=2)
    add("--prompt", type=positive, default=256, help="tokens of prefill")
    add("--tokens", type=positive, default=32, help="tokens decoded after the prefill")
    add("--work", type=Path, default=Path(__file__).parents[2] / "build/bench", help="keeps the GGUF files")
    add("--strop", default="strop", help="the executable")
    options = parser.parse_args()
    if "ik" in options.parts and not (options.ik and (options.ik / "llama-bench").is_file()):
        parser.error("the part ik needs --ik, a folder that holds llama-bench")
    return options


def gguf_file(checkpoint: Path, file_type: str, options: argparse.Namespace) -> Path:
    """Made by llama.cpp's quantiser on first use."""
    target: Path = options.work / f"{Path(options.model).name}-gguf" / f"{file_type}.gguf"
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=options.work) as scratch:
            source = converted(checkpoint, Path(scratch) / "BF16.gguf", as_f32=False)
            settings = {"file_type": file_type, "threads": options.threads}
            call_in_process("bench.llama_cpp.peer.quantize", source=source, target=target, **settings)
    return target


@dataclasses.dataclass(frozen=True)
class IkBench:
    binaries: Path
    model: Path
    threads: int

    def speeds(self, settings: str, *tests: object) -> Figures:
        common = ["-m", self.model, "-t", self.threads, "-r", 1, "-o", "json"]
        results = run_json([self.binaries / "llama-bench", *common, *settings.split(), *tests])
        return {"decode" if result["n_gen"] else "prefill": result["avg_ts"] for result in results}

    def try_settings(self, prompt: int, tokens: int) -> dict[str, Figures]:
        progress(f"trying the settings of ik_llama.cpp on {self.model.name}")
        return {settings: self.speeds(settings, "-p", prompt, "-n", tokens) for settings in IK_SETTINGS}

    def turn(self, settings: dict[str, str], prompt: int, tokens: int) -> Figures:
        """Like Strop, it decodes after the prompt."""
        decode = ["-n", 0, "-gp", f"{prompt},{tokens}"]
        if settings["prefill"] == settings["decode"]:
            return self.speeds(settings["decode"], "-p", prompt, *decode)
        prefill = self.speeds(settings["prefill"], "-p", prompt, "-n", 0)
        return {**prefill, **self.speeds(settings["decode"], "-p", 0, *decode)}


def race_ik(checkpoint: Path, weights: str, options: argparse.Namespace) -> dict[str, Any]:
    peer = IkBench(options.ik, gguf_file(checkpoint, PEER_FORMATS[weights], options), options.threads)
    tried = peer.try_settings(options.prompt, options.tokens)
    settings = {phase: max((speeds[phase], flags) for flags, speeds in tried.items())[1] for phase in PHASES}
    contenders: dict[str, Callable[[], Figures]] = {
        "Strop": functools.partial(strop_round, checkpoint, weights, options),
        "ik": functools.partial(peer.turn, settings, options.prompt, options.tokens),
    }
    rounds = run_rounds(contenders, options.rounds)
    phases = {
        phase: {
            "strop": rounds.spread("Strop", phase),
            "peer": rounds.spread("ik", phase),
            "peer_setting": f"ik_llama.cpp {settings[phase]}",
            "ratio": rounds.ratio("Strop", "ik", phase),
            "share": rounds.spread("Strop", f"{phase}_share"),
        }
        for phase in PHASES
    }
    name = f"{weights} / {PEER_FORMATS[weights]}"
    return {"name": name, **phases, "tried": tried, "errors": rounds.errors(), "rounds": dataclasses.asdict(rounds)}


def race_on_one_file(checkpoint: Path, options: argparse.Namespace) -> dict[str, Any]:
    call_in_process("bench.llama_cpp.peer.describe")
    path = gguf_file(checkpoint, "Q4_K_M", options)
    rounds = time_workers(
        peer_timers(path, options.prompt, options),
        lambda worker: worker.call("both_phases"),
        options.rounds,
        Strop=functools.partial(strop_round, path, "exact", options),
    )
    phases = {
        phase: compare_figure(rounds, phase) | {"share": rounds.spread("Strop", f"{phase}_share")} for phase in PHASES
    }
    return {"name": "One Q4_K_M file", **phases, "errors": rounds.errors(), "rounds": dataclasses.asdict(rounds)}


def race_formats(checkpoint: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The head takes the format too and the prompt is short, so that next to nothing else is read."""
    brief = argparse.Namespace(**vars(options) | {"prompt": 1, "tokens": 16})
    contenders = {name: functools.partial(strop_round, checkpoint, f"{name},head={name}", brief) for name in FORMATS}
    rounds = run_rounds(contenders, options.rounds)
    rows = {
        name: {
            "tokens": rounds.spread(name, "decode"),
            "bytes": rounds.spread(name, "decode_bytes"),
            "ratio": rounds.ratio(name, "q4", "decode_bytes"),
        }
        for name in FORMATS
    }
    return {"rows": rows, "errors": rounds.errors(), "rounds": dataclasses.asdict(rounds)}


def errors_in(results: dict[str, Any]) -> list[str]:
    return [error for case in [*results["races"], results["formats"]] if case for error in case["errors"]]


def to_markdown(results: dict[str, Any]) -> str:
    races = [
        {
            "Weights": race["name"],
            "Phase": phase,
            "Strop": show(race[phase]["strop"], 1),
            "Peer": show(race[phase]["peer"], 1),
            "Paired ratio": show(race[phase]["ratio"]),
            "Strop's share of the ceiling, %": show(race[phase]["share"], 0, 100),
            "The peer's best settings": race[phase]["peer_setting"],
        }
        for race in results["races"]
        for phase in PHASES
    ]
    formats = [
        {
            "Format": name,
            "Tokens per second": show(row["tokens"], 1),
            "GB/s": show(row["bytes"], 1, 1e-9),
            "Paired ratio to q4": show(row["ratio"]),
        }
        for name, row in (results["formats"]["rows"] if results["formats"] else {}).items()
    ]
    failed = [{"Failed": error} for error in errors_in(results)]
    return "\n".join(table(rows) for rows in (races, formats, failed) if rows)


def measure(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yields the results so far after each case."""
    checkpoint = Path(run_json([options.strop, "inspect", options.model, "--json"])["folder"])
    machine = run_json([options.strop, "bench", "machine", "-t", options.threads, "--rounds", 1, "--json"])
    results = {"model": options.model, "machine": machine["machine"], "ceilings": machine["ceilings"]}
    results |= {"prompt": options.prompt, "tokens": options.tokens, "races": [], "formats": None}
    for weights in options.formats if "ik" in options.parts else []:
        results["races"].append(race_ik(checkpoint, weights, options))
        yield results
    if "file" in options.parts:
        results["races"].append(race_on_one_file(checkpoint, options))
        yield results
    if "formats" in options.parts:
        results["formats"] = race_formats(checkpoint, options)
        yield results


def compare(options: argparse.Namespace) -> bool:
    """Saves the results as they come. False if a round failed."""
    options.work.mkdir(parents=True, exist_ok=True)
    for results in measure(options):
        save_results(options.output, results, to_markdown(results))
    print(to_markdown(results), end="")
    return not errors_in(results)


if __name__ == "__main__":
    run_script(lambda: 0 if compare(parse_arguments()) else 1)
