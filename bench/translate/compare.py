"""Strop's translation beside CTranslate2, eager transformers and an OpenAI-style server. Example:

pip install . ctranslate2 transformers torch sacrebleu
python -m bench.translate.compare google-t5/t5-small --prefix "translate English to German: " \\
    --input news.en.txt --references news.de.txt -o results

The lines are dealt out over the rounds, so each contender translates each line once. With --whole-file, each round is
the whole file in batches. The key for --url, if it needs one, is read from TRANSLATION_API_KEY.
"""

import argparse
import dataclasses
import hashlib
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.common.side_by_side import (
    BenchError,
    Figures,
    Rounds,
    call_in_process,
    escape,
    positive,
    progress,
    results_folder,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)
from bench.translate.contenders import LOADERS, Setup

CONTENDERS = ["strop:q8", "ctranslate2:int8", "strop:exact", "ctranslate2:float32", "transformers"]


def contender_argument(text: str) -> str:
    engine, _, variant = text.partition(":")
    if engine not in LOADERS or bool(variant) != (engine in ("strop", "ctranslate2")):
        raise argparse.ArgumentTypeError("must be strop:WEIGHTS, ctranslate2:TYPE, transformers or server")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("model", help="a checkpoint folder or a hub name")
    add("--input", type=Path, required=True, help="UTF-8, one text on each line")
    add("--references", type=Path, help="their translations, for chrF")
    add("-o", "--output", type=results_folder, required=True, help="folder for results.json and results.md")
    add("--work", type=Path, default=Path("build/bench"), help="keeps CTranslate2's copy of the model")
    add("--contenders", nargs="*", type=contender_argument, default=CONTENDERS)
    add("--url", help="adds an OpenAI-style server, such as http://127.0.0.1:8080/v1")
    add("--served-model", help="the model's name on that server (default: MODEL)")
    add("--prefix", default="")
    add("--beams", type=positive, default=1)
    add("--lines", type=positive, help="use only this many, evenly spaced")
    add("--warm", type=positive, default=20, help="untimed lines before each turn")
    add("--whole-file", action="store_true", help="measure throughput")
    add("--batch", type=positive, default=32, help="CTranslate2's batch size for --whole-file")
    add("--rounds", type=positive, default=4)
    add("--threads", type=positive, default=2)
    options = parser.parse_args()
    options.contenders = list(dict.fromkeys(options.contenders + ["server"] * bool(options.url)))
    if not options.contenders or ("server" in options.contenders and not options.url):
        parser.error("name a contender, and give --url for a server")
    return options


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")


def prepare(options: argparse.Namespace) -> Setup:
    converted = options.work / f"ctranslate2-{hashlib.sha256(options.model.encode()).hexdigest()[:16]}"
    if any(name.startswith("ctranslate2") for name in options.contenders) and not converted.exists():
        call_in_process("bench.translate.contenders.convert", model=options.model, folder=converted)
    url = options.url and options.url.rstrip("/")
    served = options.served_model or options.model
    return Setup(options.model, options.prefix, options.beams, options.threads, options.batch, converted, url, served)


def summarize(name: str, rounds: Rounds, shares: list[list[int]], references: list[str] | None) -> dict[str, Any]:
    turns = rounds.turns[name]
    if any("error" in turn for turn in turns):
        return {}
    outputs = {
        i: text
        for share, turn in zip(shares, turns, strict=True)
        for i, text in zip(share, turn["outputs"], strict=True)
    }
    times = [ms for turn in turns for ms in turn["ms"]]
    summary = {
        "version": turns[0]["version"],
        "p50_ms": statistics.median(times),
        "p90_ms": float(np.percentile(times, 90)),
        "lines_per_second": 1000 * sum(map(len, shares)) / sum(times),
    }
    if "transformers" in rounds.turns and (theirs := rounds.values("transformers", "outputs")):
        own = np.concatenate([turn["outputs"] for turn in turns])
        summary["percent_as_transformers"] = 100 * float(np.mean(own == np.concatenate(theirs)))
    if references is not None:
        import sacrebleu

        summary["chrf"] = sacrebleu.corpus_chrf(list(outputs.values()), [[references[i] for i in outputs]]).score
    return summary


def to_markdown(options: argparse.Namespace, rounds: Rounds, summaries: dict[str, dict[str, Any]]) -> str:
    columns = {"Lines a second": "lines_per_second", "chrF": "chrf", "% as transformers": "percent_as_transformers"}
    if not options.whole_file:
        columns = {"p50, ms": "p50_ms", "p90, ms": "p90_ms"} | columns
    rows = [
        {"Contender": name, "Version": summary.get("version", "INCOMPLETE")}
        | {title: f"{summary[key]:.2f}" if key in summary else "" for title, key in columns.items()}
        | {
            f"Time over that of {own}": show(rounds.ratio(name, own, "p50_ms"))
            for own in summaries
            if own.startswith("strop")
        }
        for name, summary in summaries.items()
    ]
    return "\n".join(
        [
            f"# Translation with {escape(options.model)}\n",
            f"{'The whole file' if options.whole_file else 'One line at a time'}; beams: {options.beams}; threads: "
            f"{options.threads}. Ratios are of p50, paired by round: median [min, max] of {len(rounds.orders)}.\n",
            table(rows),
            *(f"Failed: {escape(error)}\n" for error in rounds.errors()),
        ]
    )


def compare(options: argparse.Namespace) -> bool:
    lines = read_lines(options.input)
    references = options.references and read_lines(options.references)
    if references is not None and len(references) != len(lines):
        raise BenchError(f"{options.references} has {len(references)} lines, and {options.input} has {len(lines)}")
    chosen = [index for index, line in enumerate(lines) if line.strip()]
    if not chosen:
        raise BenchError(f"{options.input} has no text")
    if options.lines:
        chosen = chosen[:: max(len(chosen) // options.lines, 1)][: options.lines]
    count = options.rounds if options.whole_file else min(options.rounds, len(chosen))
    shares = [chosen if options.whole_file else chosen[number::count] for number in range(count)]
    setup = dataclasses.asdict(prepare(options))

    def contender(name: str) -> Callable[[], Figures]:
        remaining = iter(shares)

        def turn() -> Figures:
            figures = call_in_process(
                "bench.translate.contenders.measure",
                contender=name,
                setup=setup,
                lines=[lines[index] for index in next(remaining)],
                warm=[lines[index] for index in chosen[: options.warm]],
                whole_file=options.whole_file,
            )
            p50 = statistics.median(figures["ms"])
            progress(f"    {p50:.1f} ms")
            return {"p50_ms": p50, **figures}

        return turn

    rounds = run_rounds({name: contender(name) for name in options.contenders}, count)
    summaries = {name: summarize(name, rounds, shares, references) for name in options.contenders}
    markdown = to_markdown(options, rounds, summaries)
    save_results(options.output, {"summaries": summaries, "lines": shares, **dataclasses.asdict(rounds)}, markdown)
    print(markdown, end="")
    return not rounds.errors()


if __name__ == "__main__":
    run_script(lambda: 0 if compare(parse_arguments()) else 1)
