"""CPU time and peak memory of each command at a usual input and at ten times that. See docs/reference/limits.md.

The models are tiny, so that what is measured is the work around them. It needs GNU time.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench.common.random_checkpoints import LLAMA, tensor_shapes, write_weights
from bench.common.side_by_side import BenchError, positive, progress, run_script, table

DATA = Path(__file__).parents[2] / "tests" / "data"
MB = 1_000_000
TAP = "blocks.0.hook_resid_post"
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content | trim }}\n{% endfor %}<assistant>"


@dataclass
class Job:
    arguments: list[object]
    status: int = 0
    # For a server: the route, the body, the status of the reply, and how often it is sent.
    requests: tuple[str, object, int, int] | None = None


def prose(size: int) -> str:
    """Sentences of made-up words, about a hundred bytes to a line."""
    source = random.Random(0)
    words = ["".join(source.choices("etaoinshrdlu", k=source.randint(2, 8))) for _ in range(5000)]
    block = "".join(" ".join(source.choices(words, k=16)).capitalize() + ".\n" for _ in range(10_000))
    return (block * (size // len(block) + 1))[:size]


def one_line(size: int) -> str:
    return prose(size).replace("\n", " ")


def unbroken(size: int) -> str:
    return prose(size).replace(" ", "e").replace(".\n", "an").lower()


def chinese(size: int) -> str:
    return "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x5A00), k=size // 3)))


class Inputs:
    """Each public method prepares one job of a given size."""

    def __init__(self, strop: str, folder: Path) -> None:
        self.strop, self.folder, self.out = strop, folder, folder / "out"

    def _file(self, text: str, name: str = "text.txt") -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def _llama(self, layers: int = 2, context: int = 2048) -> Path:
        folder = self.folder / "llama"
        folder.mkdir()
        config = LLAMA | {"vocab_size": 283, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": layers}
        config |= {"num_attention_heads": 1, "num_key_value_heads": 1, "max_position_embeddings": context}
        (folder / "config.json").write_text(json.dumps(config | {"bos_token_id": None, "eos_token_id": None}))
        write_weights(folder / "model.safetensors", tensor_shapes(config))
        shutil.copy(DATA / "models" / "llama" / "tokenizer.json", folder)
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        return folder

    def _t5(self) -> Path:
        folder = Path(shutil.copytree(DATA / "translators" / "flan-t5", self.folder / "t5"))
        shutil.copy(DATA / "tokenizers" / "t5" / "tokenizer.json", folder)
        return folder

    def tokenize(self, size: int, tokenizer: str, text: Callable[[int], str]) -> Job:
        return Job(["tokenize", DATA / tokenizer, "--input", self._file(text(size))])

    def refused_prompt(self, size: int) -> Job:
        return Job(["run", self._llama(), "--input", self._file(prose(size)), "-t", 1], status=1)

    def prompt(self, size: int) -> Job:
        return Job(["run", self._llama(context=10**6), "--ids", "--input", self._file("1 " * size), "-n", 1, "-t", 1])

    def answer(self, size: int) -> Job:
        sampling = ["--temperature", 1, "--seed", 0, "--repetition-penalty", 1.1, "--stop", "THE END"]
        return Job(["run", self._llama(context=10**6), "Hello", "-n", size, "-t", 1, *sampling])

    def layers(self, size: int) -> Job:
        return Job(["run", self._llama(layers=size), "Hello", "-n", 2, "-t", 1])

    def header(self, size: int) -> Job:
        folder = self._llama()
        shapes = tensor_shapes(json.loads((folder / "config.json").read_text()))
        unread = {f"vision_tower.blocks.{i}.weight": (1,) for i in range(size)}
        write_weights(folder / "model.safetensors", shapes | unread)
        return Job(["run", folder, "Hello", "-n", 1, "-t", 1])

    def translate(self, size: int, text: Callable[[int], str]) -> Job:
        return Job(["translate", self._t5(), "--input", self._file(text(size)), "-n", 8, "-t", 1])

    def capture(self, size: int, text: Callable[[int], str] = prose) -> Job:
        return Job(["capture", self._llama(), "--input", self._file(text(size)), "--tap", TAP, "-o", self.out, "-t", 1])

    def store(self, size: int, command: str) -> Job:
        store = self.folder / "store"
        subprocess.run([self.strop, *map(str, self.capture(size).arguments)], check=True, capture_output=True)
        self.out.rename(store)
        export = ["--tap", TAP, "--shuffle", "-o", self.out / "rows.npy"]
        return Job(["store", command, store, *(export if command == "export" else [])])

    def quantize(self, size: int = 2 * MB, tokens: int = 8192) -> Job:
        text = ["--calibrate", self._file(prose(size)), "--calibration-tokens", tokens]
        return Job(["quantize", self._llama(), "--bits", 4.5, *text, "-o", self.out, "-t", 1])

    def sweep(self, size: int = MB, tokens: int = 2048) -> Job:
        text = ["--text", self._file(prose(size)), "--tokens", tokens]
        timing = ["--rounds", 1, "--sample-ms", 0, "--warmup-ms", 0]
        return Job(["sweep", self._llama(), *text, "-o", self.out, "-t", 1, *timing])

    def serve(self, size: int) -> Job:
        return Job(["serve", self._llama()], requests=("/v1/completions", {"prompt": "Hi", "max_tokens": 4}, 200, size))

    def messages(self, size: int) -> Job:
        # Past the context, so that the model has no share in it.
        body = {"messages": [{"role": "user", "content": "What is a strop for?"}] * size}
        return Job(["serve", self._llama()], requests=("/v1/chat/completions", body, 400, 20))

    def texts(self, size: int) -> Job:
        body = {"q": prose(40 * size).split(" ")[:size]}
        return Job(["serve", self._t5(), "-n", 8], requests=("/translate", body, 200, 1))


def cases() -> Iterator[tuple[str, int, Callable[[Inputs, int], Job]]]:
    """A name, the usual size, and what makes the job."""
    tokenizers = {
        "byte-level BPE": "tokenizers/llama3",
        "Gemma's BPE": "tokenizers/gemma",
        "Unigram": "tokenizers/t5",
        "SentencePiece": "translation_tokenizers/t5/spiece.model",
    }
    for kind, tokenizer in tokenizers.items():
        for name, text in {"prose": prose, "one word": unbroken, "Chinese": chinese}.items():
            yield f"`tokenize`, {kind}: bytes of {name}", MB, partial(Inputs.tokenize, tokenizer=tokenizer, text=text)
    yield "`run`: tokens of prompt", 2000, Inputs.prompt
    yield "`run`: tokens of answer", 1000, Inputs.answer
    yield "`run`: bytes of a prompt that is refused", 10 * MB, Inputs.refused_prompt
    yield "`run`: layers", 100, Inputs.layers
    yield "`run`: tensors in the header", 10_000, Inputs.header
    for name, text in {"lines": prose, "one line": one_line, "one word": unbroken}.items():
        yield f"`translate`: bytes in {name}", MB // 10, partial(Inputs.translate, text=text)
    yield "`capture`: bytes in lines", MB // 2, Inputs.capture
    yield "`capture`: bytes in one word", MB // 5, partial(Inputs.capture, text=unbroken)
    for command in ("verify", "export"):
        yield f"`store {command}`: bytes of text captured", MB // 2, partial(Inputs.store, command=command)
    yield "`quantize`: bytes of calibration text", 10 * MB, Inputs.quantize
    yield "`quantize`: calibration tokens", 8192, lambda inputs, size: inputs.quantize(tokens=size)
    yield "`sweep`: bytes of text", 10 * MB, Inputs.sweep
    yield "`sweep`: tokens scored", 2048, lambda inputs, size: inputs.sweep(tokens=size)
    yield "`serve`: requests", 1000, Inputs.serve
    yield "`serve`: messages for the template, 20 times", 1500, Inputs.messages
    yield "`serve`: texts in a translation request", 1000, Inputs.texts


def send_requests(port: int, route: str, body: object, status: int, count: int) -> None:
    for _ in range(count):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", route, json.dumps(body), {"Content-Type": "application/json"})
            reply = connection.getresponse()
            content = reply.read()
            if reply.status != status:
                raise BenchError(f"{route} gave {reply.status}: {content!r}")


def measure(inputs: Inputs, job: Job) -> tuple[float, float]:
    """Seconds of CPU and megabytes. A child of this process would count this one's memory, so time comes between."""
    shutil.rmtree(inputs.out, ignore_errors=True)
    inputs.out.mkdir()
    peak, notes = inputs.folder / "peak", inputs.folder / "notes"
    serving = ["--port", 0, "-t", 1, "--json"] if job.requests else []
    command = ["time", "-f", "%M", "-o", peak, inputs.strop, *job.arguments, *serving]
    with notes.open("w") as stderr:
        stdout = subprocess.PIPE if job.requests else subprocess.DEVNULL
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        if job.requests and process.stdout:
            send_requests(json.loads(process.stdout.readline())["port"], *job.requests)
    finally:
        if job.requests:
            os.killpg(process.pid, signal.SIGINT)  # time ignores it, and the server ends
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != job.status:
        raise BenchError(f"{job.arguments}: {notes.read_text()}")
    return usage.ru_utime + usage.ru_stime, int(peak.read_text().split()[-1]) * 1024 / MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strop", help="the executable")
    parser.add_argument("--only", default="", help="measure the cases whose names hold this text")
    parser.add_argument("--rounds", type=positive, default=3)
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on SIG_IGN to the server
    rows: list[dict[str, Any]] = []
    for name, usual, prepare in cases():
        if arguments.only not in name:
            continue
        figures = []
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                inputs = Inputs(arguments.strop, Path(folder))
                job = prepare(inputs, size)
                rounds = [measure(inputs, job) for _ in range(arguments.rounds)]
            figures.append([statistics.median(values) for values in zip(*rounds, strict=True)])
        (seconds, memory), (more_seconds, more_memory) = figures
        rows.append(
            {
                "Input": name,
                "Usual": f"{usual:,}",
                "CPU s": f"{seconds:.3f}",
                "At 10x": f"{more_seconds:.3f}",
                "Ratio": f"{more_seconds / seconds:.1f}",
                "Peak MB": f"{memory:.0f}",
                "MB at 10x": f"{more_memory:.0f}",
            }
        )
        progress(" | ".join(rows[-1].values()))
    print(table(rows))


if __name__ == "__main__":
    run_script(main)
