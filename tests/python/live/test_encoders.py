"""Trained encoders beside sentence-transformers, and their tokenizers beside transformers."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers
from comparison import assert_close
from huggingface_hub import hf_hub_download
from recorded_encoders import LONG, SHORT
from sentence_transformers import CrossEncoder, SentenceTransformer

import strop

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How do I keep a razor sharp?"
PASSAGES = [
    "The train to Hamburg leaves at nine.",
    "Draw the blade along a leather strop before each shave, and hone it twice a year.",
    "Occam's razor prefers the simpler explanation.",
]
TEXTS = [*PASSAGES, *SHORT, 2 * LONG]


def test_vectors_match():
    model = strop.load(EMBEDDER)
    assert (model.embedder.width, model.embedder.max_tokens) == (384, 256)
    assert_close(model.embed(TEXTS, truncate=True), SentenceTransformer(EMBEDDER).encode(TEXTS))


def test_scores_match():
    scores = strop.load(RERANKER).rerank(QUERY, TEXTS, truncate=True)
    assert_close(scores, CrossEncoder(RERANKER).predict([(QUERY, text) for text in TEXTS]))
    assert scores[: len(PASSAGES)].argmax() == 1


@pytest.mark.parametrize(("weights", "least"), [("q8", 0.9995), ("q4", 0.95)])
def test_quantised_vectors_point_the_same_way(weights, least):
    exact, rounded = (strop.load(EMBEDDER, weights=chosen).embed(PASSAGES) for chosen in ("exact", weights))
    assert least < np.sum(exact * rounded, axis=1).min() < 1


@pytest.mark.parametrize("file", ["tokenizer.json", "vocab.txt"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"do_lower_case": False}, {"strip_accents": False, "tokenize_chinese_chars": False}],
    ids=["own", "cased", "accents"],
)
def test_wordpiece_matches(file, settings, tmp_path):
    shutil.copy(hf_hub_download(EMBEDDER, file), tmp_path)
    config = json.loads(Path(hf_hub_download(EMBEDDER, "tokenizer_config.json")).read_text())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | settings))
    ours, reference = strop.Tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    lines = [*TEXTS, "a [MASK] b [sep] ##ing", "x" * 100]
    if folder := os.environ.get("STROP_TEXT_DIR"):
        lines += [line for path in sorted(Path(folder).glob("news*.txt")) for line in path.read_text().splitlines()]
    for line, ids in zip(lines, reference(lines).input_ids, strict=True):
        assert ours.encode(line) == ids, line
