"""Translators for compare.py. Each goes from text to text, with the same beams and the same length cap."""

import json
import os
import sys
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.common.side_by_side import BenchError, Figures


@dataclass(frozen=True)
class Setup:
    model: str
    prefix: str
    beams: int
    threads: int
    batch: int  # CTranslate2's, for a whole file
    converted: str  # CTranslate2's copy of the model
    url: str | None
    served_model: str


Translator = tuple[str, Callable[[list[str]], list[str]]]  # a version, and the work


def cap(source_tokens: int) -> int:
    return 3 * source_tokens + 10


def load_strop(setup: Setup, weights: str) -> Translator:
    import strop

    model = strop.load(setup.model, weights, threads=setup.threads, draft="none")
    return strop.__version__, lambda lines: [r.text for r in model.translations(lines, setup.prefix, setup.beams)]


def convert(model: str, folder: str) -> None:
    import ctranslate2

    partial = ctranslate2.converters.TransformersConverter(model).convert(folder + ".partial", force=True)
    Path(partial).rename(folder)


def load_ctranslate2(setup: Setup, compute_type: str) -> Translator:
    # Both would import torch, which takes seconds and brings a second OpenMP runtime.
    sys.modules["torch"] = None  # type: ignore[assignment]
    import ctranslate2
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
    model = ctranslate2.Translator(setup.converted, compute_type=compute_type, intra_threads=setup.threads)

    def translate(lines: list[str]) -> list[str]:
        sources = [tokenizer.convert_ids_to_tokens(tokenizer.encode(setup.prefix + line)) for line in lines]
        # Its cap holds for a whole call, so each batch of similar lengths is a call.
        order = sorted(range(len(lines)), key=lambda index: len(sources[index]))
        outputs = [""] * len(lines)
        for first in range(0, len(order), setup.batch):
            indices = order[first : first + setup.batch]
            batch = [sources[index] for index in indices]
            results = model.translate_batch(batch, beam_size=setup.beams, max_decoding_length=cap(len(batch[-1])))
            for index, result in zip(indices, results, strict=True):
                ids = tokenizer.convert_tokens_to_ids(result.hypotheses[0])
                outputs[index] = tokenizer.decode(ids, skip_special_tokens=True)
        return outputs

    return ctranslate2.__version__, translate


def load_transformers(setup: Setup, _: str) -> Translator:
    import torch
    import transformers

    torch.set_num_threads(setup.threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(setup.model, dtype=torch.float32).eval()

    def translate(line: str) -> str:
        inputs = tokenizer(setup.prefix + line, return_tensors="pt")
        ids = model.generate(**inputs, num_beams=setup.beams, max_new_tokens=cap(inputs.input_ids.shape[1]))
        return str(tokenizer.decode(ids[0], skip_special_tokens=True))

    return transformers.__version__, lambda lines: [translate(line) for line in lines]


def load_server(setup: Setup, _: str) -> Translator:
    def translate(line: str) -> str:
        messages = [{"role": "user", "content": setup.prefix + line}]
        body = json.dumps({"model": setup.served_model, "messages": messages, "temperature": 0}).encode()
        request = urllib.request.Request(f"{setup.url}/chat/completions", body, {"Content-Type": "application/json"})
        if key := os.environ.get("TRANSLATION_API_KEY"):
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        with urllib.request.urlopen(request, timeout=120) as reply:
            return str(json.load(reply)["choices"][0]["message"]["content"]).strip()

    return setup.served_model, lambda lines: [translate(line) for line in lines]


LOADERS = {
    "strop": load_strop,
    "ctranslate2": load_ctranslate2,
    "transformers": load_transformers,
    "server": load_server,
}


def measure(contender: str, setup: dict[str, Any], lines: list[str], warm: list[str], whole_file: bool) -> Figures:
    """`contender` is like "strop:q8"."""
    engine, _, variant = contender.partition(":")
    version, translate = LOADERS[engine](Setup(**setup), variant)
    batches = [lines] if whole_file else [[line] for line in lines]
    for batch in [warm] if whole_file else [[line] for line in warm]:
        translate(batch)
    outputs, times = [], []
    for batch in batches:
        start = time.perf_counter()
        outputs += translate(batch)
        times.append((time.perf_counter() - start) * 1000)
    if len(outputs) != len(lines):
        raise BenchError(f"{contender} gave {len(outputs)} outputs for {len(lines)} lines")
    return {"version": version, "outputs": outputs, "ms": times}
