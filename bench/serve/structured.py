"""What a schema adds to the time of decoding, and to the time before the first token.

The model has random weights in a shape close to Qwen3-0.6B's. Its 151,936 tokens are real ones: all of SmolLM2's, and
then XLM-RoBERTa's most frequent. Each schema keeps it writing, and each run has a new grammar, so no mask is reused.
"""

import argparse
import functools
import json
import statistics
import time
from pathlib import Path
from typing import Any

import strop
from bench.common.random_checkpoints import SHAPES, random_checkpoint
from bench.common.side_by_side import (
    positive,
    progress,
    results_folder,
    run_script,
    save_results,
    show,
    spread_of,
    table,
)

SHAPE = "28x1024"
PROMPT = [1, 2, 3]
FREE = "none"


def list_of(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": item, "minItems": 100}


FIELDS = {
    "name": {"type": "string", "maxLength": 30},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "born": {"type": "string", "format": "date"},
    "role": {"enum": ["admin", "editor", "reader"]},
    "active": {"type": "boolean"},
}
SCHEMAS = {
    FREE: None,
    "records": list_of({"type": "object", "properties": FIELDS, "required": list(FIELDS)}),
    "strings": list_of({"type": "string"}),
    "strings with a maxLength": list_of({"type": "string", "maxLength": 2000}),
    "strings with a pattern": list_of({"type": "string", "pattern": "^[A-Za-z ]{1,60}$"}),
}


def write_tokenizer(folder: Path) -> None:
    """It has no merges, since the prompt is given as ids."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    spelling = {byte: chr(byte) for byte in printable} | {byte: chr(256 + i) for i, byte in enumerate(others)}
    english, many = (
        strop.Tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct"),
        strop.Tokenizer("FacebookAI/xlm-roberta-base"),
    )
    tokens = dict.fromkeys([*spelling.values(), *(english.token(id) for id in range(english.vocab_size))])
    for id in range(many.vocab_size):
        if len(tokens) < SHAPES[SHAPE]["vocab_size"]:
            tokens["".join(spelling[byte] for byte in many.token(id).replace("▁", " ").encode())] = None
    model = {"type": "BPE", "vocab": {token: id for id, token in enumerate(tokens)}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model, "decoder": {"type": "ByteLevel"}}))


def time_run(model: strop.Model, schema: dict[str, Any] | None, tokens: int, **options: Any) -> tuple[float, float]:
    """Seconds for a run of one token, and for each further token of a longer run."""
    times = []
    for count in (1, tokens + 1):
        start = time.perf_counter()
        model.generate(PROMPT, count, schema=schema, **options)
        times.append(time.perf_counter() - start)
    return times[0], (times[1] - times[0]) / tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="where the checkpoint is kept")
    parser.add_argument("-w", "--weights", default="q4")
    parser.add_argument("-t", "--threads", type=positive, default=2)
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--tokens", type=positive, default=40)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("-o", "--output", type=results_folder, help="a folder for results.json and results.md")
    arguments = parser.parse_args()
    folder = random_checkpoint(SHAPE, arguments.work)
    write_tokenizer(folder)
    model = strop.load(folder, weights=arguments.weights, threads=arguments.threads, draft="none")
    run = functools.partial(time_run, model, temperature=arguments.temperature)
    run(None, 4)
    first_ever = run(SCHEMAS["records"], 1)[0]
    names = list(SCHEMAS)
    rounds = []
    for number in range(arguments.rounds):
        progress(f"round {number + 1} of {arguments.rounds}")
        order = names[number % len(names) :] + names[: number % len(names)]
        rounds.append({name: run(SCHEMAS[name], arguments.tokens, seed=number) for name in order})
    rows = [
        {
            "Schema": name,
            "ms for a token": show(spread_of([times[name][1] for times in rounds]), 2, 1000),
            "Slower by, %": show(spread_of([times[name][1] / times[FREE][1] - 1 for times in rounds]), 1, 100),
            "Added before the first, ms": show(
                spread_of([times[name][0] - times[FREE][0] for times in rounds]), 1, 1000
            ),
        }
        for name in names
    ]
    added = first_ever - statistics.median(times[FREE][0] for times in rounds)
    markdown = f"{table(rows)}\nA model's first schema, which also indexes its tokens, added {1000 * added:.0f} ms.\n"
    print(markdown, end="")
    if arguments.output:
        save_results(arguments.output, {"seconds": rounds, "first_schema_seconds": added}, markdown)


if __name__ == "__main__":
    run_script(main, strop.Error)
