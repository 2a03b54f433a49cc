"""Strop beside llama.cpp: speed on random weights of real shapes, and KL divergence on trained weights.

Start it with llama_cpp_compare.sh, which installs both. Example:

    bench/llama_cpp_compare.sh --text wikitext.txt -o results
"""

import argparse
import dataclasses
import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

from random_checkpoints import LLAMA_SHAPES, random_checkpoint
from side_by_side import (
    BenchError,
    Figures,
    Rounds,
    call_in_process,
    escape,
    positive,
    progress,
    run_json,
    run_rounds,
    save_results,
    show,
    table,
)

PEER_FORMATS = {"q8": "Q8_0", "q4": "Q4_0"}
PEER_SETTINGS = {"llama.cpp, flash attention": True, "llama.cpp, plain attention": False}
PHASES = ("prefill", "decode")
# Beyond this the two engines are not running the same model, and no comparison means anything.
LARGEST_UNQUANTISED_KL = 1e-4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="folder for results.json and results.md")
    add("--shapes", nargs="*", choices=LLAMA_SHAPES, default=list(LLAMA_SHAPES), help="none: measure quality only")
    add("--formats", nargs="+", choices=PEER_FORMATS, default=list(PEER_FORMATS))
    add("--rounds", type=positive, default=6)
    add("--threads", type=positive, default=2)
    add("--prompt", type=positive, default=256, help="tokens of prefill")
    add("--tokens", type=positive, default=32, help="tokens decoded after the prefill")
    add("--text", type=Path, help="UTF-8 text for the KL divergence; without it, speed only")
    add("--trained", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="bf16 Llama checkpoint for the KL divergence")
    add("--windows", type=positive, default=8, help="pieces of the text to score")
    add("--window-tokens", type=positive, default=512)
    add("--work", type=Path, default=Path(__file__).parents[1] / "build/bench", help="keeps weights (7 GB for all)")
    add("--strop", default="strop", help="the executable")
    add("--strop-python", default=sys.executable, help="a Python that imports strop")
    options = parser.parse_args()
    if options.text and not options.text.is_file():
        parser.error(f"--text {options.text} is not a file")
    if not options.text and not options.shapes:
        parser.error("nothing to measure: give --text or a shape")
    return options


def peer_file(checkpoint: Path, folder: Path, file_type: str, threads: int, source_type: str = "BF16") -> Path:
    """The checkpoint as GGUF in `folder`, made on first use."""
    target = folder / f"{file_type}.gguf"
    if target.exists():
        return target
    if file_type == source_type:
        progress(f"writing {target}")
        call_in_process("llama_cpp_peer.convert", folder=checkpoint, target=target, as_f32=file_type == "F32")
    else:
        source = peer_file(checkpoint, folder, source_type, threads, source_type)
        progress(f"writing {target}")
        call_in_process("llama_cpp_peer.quantize", source=source, target=target, file_type=file_type, threads=threads)
    return target


def measure_quality(options: argparse.Namespace) -> dict[str, Any]:
    checkpoint = Path(run_json([options.strop, "inspect", options.trained, "--json"])["folder"])
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.work) as scratch:
        common = {"reference": scratch, "threads": options.threads}

        def score_peer(file_type: str) -> Any:
            path = peer_file(checkpoint, Path(scratch), file_type, options.threads, source_type="F32")
            return call_in_process("llama_cpp_peer.score", path=path, length=options.window_tokens, **common)

        def score_strop(weights: str) -> Any:
            progress(f"scoring Strop {weights}")
            sizes = run_json([options.strop, "inspect", checkpoint, "-w", weights, "--json"])["sizes"]
            scores = call_in_process(
                "divergence.score_strop", options.strop_python, model=checkpoint, weights=weights, **common
            )
            return {**scores, "weight_bytes": sizes["packed_bytes"]}

        progress("recording Strop's exact logits")
        extent = {"text": options.text, "windows": options.windows, "length": options.window_tokens}
        call_in_process("divergence.record_reference", options.strop_python, model=checkpoint, **extent, **common)
        scores = {"llama.cpp F32": score_peer("F32")}
        if not (found := scores["llama.cpp F32"]["mean_kl"]) <= LARGEST_UNQUANTISED_KL:
            raise BenchError(f"unquantised llama.cpp disagrees with exact: KL {found} > {LARGEST_UNQUANTISED_KL}")
        for weights in options.formats:
            scores[f"Strop {weights}"] = score_strop(weights)
            scores[f"llama.cpp {PEER_FORMATS[weights]}"] = score_peer(PEER_FORMATS[weights])
    tokens = options.windows * options.window_tokens
    return {"model": options.trained, "text": options.text.name, "tokens": tokens, "scores": scores}


def strop_round(checkpoint: Path, weights: str, options: argparse.Namespace) -> Figures:
    lengths = ["--prompt", options.prompt, "--tokens", options.tokens, "--rounds", 1]
    loading = ["-w", weights, "--device", "cpu", "-t", options.threads]
    report = run_json([options.strop, "bench", "decode", checkpoint, *loading, *lengths, "--json"])
    return {
        **{phase: report[phase]["tokens_per_second"]["median"] for phase in PHASES},
        **{f"{phase}_share": report[phase]["share_of_ceiling"]["median"] for phase in PHASES},
        "weight_bytes": report["memory"]["packed_bytes"],
        "peak_bytes": report["memory"]["peak_bytes"],
    }


def compare_phase(rounds: Rounds, phase: str) -> dict[str, Any]:
    # Taking the peer's better setting after the fact can only favour the peer.
    speeds = {name: rounds.spread(name, phase) for name in PEER_SETTINGS}
    best = max(speeds, key=lambda name: speed["median"] if (speed := speeds[name]) else float("inf"))
    return {
        "strop": rounds.spread("Strop", phase),
        "strop_share_of_ceiling": rounds.spread("Strop", f"{phase}_share"),
        "peer": speeds[best],
        "peer_setting": best,
        "ratio": rounds.ratio("Strop", best, phase),
    }


def measure_speed(shape: str, weights: str, options: argparse.Namespace) -> dict[str, Any]:
    checkpoint = random_checkpoint(shape, options.work)
    path = peer_file(checkpoint, options.work / f"{shape}-gguf", PEER_FORMATS[weights], options.threads)
    lengths = {"prompt": options.prompt, "tokens": options.tokens, "threads": options.threads}
    contenders = {"Strop": functools.partial(strop_round, checkpoint, weights, options)}
    for name, flash in PEER_SETTINGS.items():
        contenders[name] = functools.partial(
            call_in_process, "llama_cpp_peer.measure_speed", path=path, flash_attention=flash, **lengths
        )
    progress(f"timing {shape} at {weights}")
    rounds = run_rounds(contenders, options.rounds)
    return {
        "shape": shape,
        "weights": weights,
        **{phase: compare_phase(rounds, phase) for phase in PHASES},
        "strop_bytes": rounds.turns["Strop"][0].get("weight_bytes"),
        "peer_bytes": rounds.turns[next(iter(PEER_SETTINGS))][0].get("weight_bytes"),
        "errors": rounds.errors(),
        "rounds": dataclasses.asdict(rounds),
    }


def megabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:.0f}"


def speed_row(case: Figures, phase: str, scores: Figures) -> dict[str, object]:
    figures, weights, peer_format = case[phase], case["weights"], PEER_FORMATS[case["weights"]]
    names = (f"Strop {weights}", f"llama.cpp {peer_format}")
    return {
        "Shape": case["shape"],
        "Formats": f"{weights} / {peer_format}",
        "Phase": phase,
        "Strop, tokens/s": show(figures["strop"], 1),
        "llama.cpp, tokens/s": show(figures["peer"], 1),
        "Paired ratio": show(figures["ratio"]),
        "Strop, % of ceiling": show(figures["strop_share_of_ceiling"], 0, 100),
        "Peer's attention": "flash" if PEER_SETTINGS[figures["peer_setting"]] else "plain",
        "MB": f"{megabytes(case['strop_bytes'])} / {megabytes(case['peer_bytes'])}",
        "Mean KL": " / ".join(f"{scores[name]['mean_kl']:.4f}" for name in names) if scores else "not measured",
    }


def to_markdown(results: Figures) -> str:
    machine, ceilings, quality = results["machine"], results["ceilings"], results["quality"]
    scores = quality["scores"] if quality else {}
    blocks = [
        "# Strop and llama.cpp\n",
        f"{escape(machine['cpu'])}, {machine['threads']} threads. Strop {machine['version']} on {machine['isa']}; "
        f"llama.cpp from llama-cpp-python {results['peer']['llama_cpp_python']}. "
        f"Ceilings: {show(ceilings['read_bytes_per_second'], 1, 1e-9)} GB/s read, "
        f"{show(ceilings['fp32_flops_per_second'], 0, 1e-9)} GFLOP/s fp32, "
        f"{show(ceilings['int8_ops_per_second'], 0, 1e-9)} GOP/s int8.\n",
    ]
    if results["speed"]:
        blocks += [
            "## Speed\n",
            f"Random weights; {results['prompt']} tokens of prefill, then {results['tokens']} decoded. "
            f"Median [min, max] of {results['rounds']} rounds. A ratio above 1 means that Strop is faster. "
            "Pairs are Strop / llama.cpp. KL is measured on the trained model, whatever the row's shape.\n",
            table([speed_row(case, phase, scores) for case in results["speed"] for phase in PHASES]),
            *(f"Failed: {escape(error)}\n" for case in results["speed"] for error in case["errors"]),
        ]
    if quality:
        rows = [
            {
                "Weights": name,
                "MB": megabytes(score["weight_bytes"]),
                "Mean KL": f"{score['mean_kl']:.3g}",
                "Same top token": f"{score['same_top_token']:.1%}",
            }
            for name, score in scores.items()
        ]
        about = f"{escape(quality['model'])} on {quality['tokens']} tokens of {escape(quality['text'])}"
        blocks += ["## Quality\n", f"{about}, against Strop `exact`. KL divergence is in nats.\n", table(rows)]
    return "\n".join(blocks)


def compare(options: argparse.Namespace) -> bool:
    """Saves the results as they come. False if a round failed."""
    peer = call_in_process("llama_cpp_peer.describe")
    machine = run_json([options.strop, "bench", "machine", "-t", options.threads, "--json"])
    results = {"machine": machine["machine"], "ceilings": machine["ceilings"], "peer": peer, "speed": []}
    results |= {"prompt": options.prompt, "tokens": options.tokens, "rounds": options.rounds}
    results["quality"] = measure_quality(options) if options.text else None
    save_results(options.output, results, to_markdown(results))
    for shape in options.shapes:
        for weights in options.formats:
            results["speed"].append(measure_speed(shape, weights, options))
            save_results(options.output, results, to_markdown(results))
    print(to_markdown(results), end="")
    return not any(case["errors"] for case in results["speed"])


if __name__ == "__main__":
    try:
        sys.exit(0 if compare(parse_arguments()) else 1)
    except (BenchError, OSError) as failure:
        sys.exit(f"llama_cpp_compare: {failure}")
