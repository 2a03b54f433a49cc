"""Strop's exact predictions in the file that llama-perplexity reads, and Strop's own scores against that file.

So both engines are scored on the same tokens, the same positions and the same reference. These are run as workers.
"""

from pathlib import Path
from typing import Any

import numpy as np

from bench.quantize.divergence import log_softmax, spread_windows

MARK = b"_logits_"
# A log-probability is held in 16 bits, down to this far below the likeliest token's.
RANGE = 24
# llama-perplexity leaves tokens that are less likely than this out of the sum.
LEAST_LOG_PROBABILITY = -16


def row_type(vocab_size: int) -> np.dtype[Any]:
    return np.dtype([("scale", "<f4"), ("lowest", "<f4"), ("steps", "<u2", vocab_size + vocab_size % 2)])


def scored(length: int) -> slice:
    """The positions whose predictions count: a window's second half."""
    return slice(length // 2, length - 1)


def windows_of(model: str, text: str, windows: int, length: int) -> list[list[int]]:
    """Each starts with what the tokenizer puts before a text, such as BOS."""
    import strop

    tokenizer = strop.Tokenizer(model)
    opening = tokenizer.encode("")[:1]
    ids = tokenizer.encode(Path(text).read_text(encoding="utf-8-sig"), add_special_tokens=False)
    return [opening + window for window in spread_windows(ids, windows, length - len(opening))]


def excerpt(model: str, text: str, windows: int, length: int, target: str) -> None:
    """Writes windows that are spread evenly over a text, and a little more, since a partial window is not read."""
    import strop

    tokenizer = strop.Tokenizer(model)
    chosen = windows_of(model, text, windows, length + 8)
    joined = "".join(tokenizer.decode(window, skip_special_tokens=True) for window in chosen)
    Path(target).write_text(joined, encoding="utf-8")


def record(model: str, text: str, windows: int, length: int, target: str, threads: int) -> None:
    import strop

    chosen = windows_of(model, text, windows, length)
    exact = strop.load(model, weights="exact", device="cpu", threads=threads)
    with Path(target).open("wb") as file:
        file.write(MARK + np.array([length, exact.vocab_size, windows, *np.ravel(chosen)], "<i4").tobytes())
        for window in chosen:
            expected = log_softmax(exact.logits(window)[scored(length)])
            rows = np.zeros(len(expected), row_type(exact.vocab_size))
            rows["scale"], rows["lowest"] = RANGE / 65535, expected.max(axis=1) - RANGE
            steps = np.rint((expected - rows["lowest"][:, None]) / rows["scale"][:, None])
            rows["steps"][:, : exact.vocab_size] = steps.clip(0, 65535)
            rows.tofile(file)


def score(model: str, weights: str, references: dict[str, str], threads: int) -> dict[str, dict[str, float]]:
    import strop

    loaded, scores = strop.load(model, weights=weights, device="cpu", threads=threads), {}
    for name, path in references.items():
        divergences = []
        with Path(path).open("rb") as file:
            length, vocab_size, windows = np.fromfile(file, "<i4", 3, offset=len(MARK)).tolist()
            for window in np.fromfile(file, "<i4", windows * length).reshape(windows, length):
                logits = loaded.logits(window.tolist())[scored(length)]
                for row, found in zip(np.fromfile(file, row_type(vocab_size), len(logits)), logits, strict=True):
                    expected = row["scale"] * row["steps"][:vocab_size] + row["lowest"]
                    counted = expected > LEAST_LOG_PROBABILITY
                    divergences.append(float((np.exp(expected) * (expected - log_softmax(found)))[counted].sum()))
        error = np.std(divergences, ddof=1) / np.sqrt(len(divergences))
        scores[name] = {"mean_kl": float(np.mean(divergences)), "error": float(error)}
    return scores
