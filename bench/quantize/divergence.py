"""Mean KL divergence from Strop's `exact` logits. The functions that import strop are run as workers."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.common.side_by_side import BenchError

Logits = NDArray[np.float32]


def log_softmax(logits: Logits) -> Logits:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    result: Logits = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result


def kl_divergence(reference: Logits, other: Logits) -> NDArray[np.float64]:
    """KL(reference || other) of each row, in nats. A row at a time stays in cache, and fp32 is good to about 1e-6."""
    rows = zip(map(log_softmax, reference), map(log_softmax, other), strict=True)
    return np.array([(np.exp(p) * (p - q)).sum() for p, q in rows], np.float64)


def compare_with_reference(reference: str, logits_of: Callable[[list[int]], Logits]) -> dict[str, float]:
    """Scores every position of every window that `record_reference` saved."""
    windows = np.load(Path(reference) / "ids.npy")
    divergences, agreements = [], []
    for index, ids in enumerate(windows):
        expected, found = np.load(Path(reference) / f"logits-{index}.npy"), logits_of(ids.tolist())
        divergences.append(kl_divergence(expected, found))
        agreements.append(expected.argmax(axis=-1) == found.argmax(axis=-1))
    return {"mean_kl": float(np.mean(divergences)), "same_top_token": float(np.mean(agreements))}


def spread_windows(ids: list[int], windows: int, length: int) -> list[list[int]]:
    if len(ids) < windows * length:
        raise BenchError(f"the text has {len(ids)} tokens; {windows} windows of {length} need {windows * length}")
    stride = len(ids) // windows
    return [ids[index * stride : index * stride + length] for index in range(windows)]


def record_reference(model: str, text: str, windows: int, length: int, reference: str, threads: int) -> None:
    """Saves `exact` logits for windows spread evenly over a text file."""
    import strop

    ids = strop.Tokenizer(model).encode(Path(text).read_text(encoding="utf-8-sig"), add_special_tokens=False)
    record_windows(model, spread_windows(ids, windows, length), reference, threads)


def record_windows(model: str, windows: list[list[int]], reference: str, threads: int) -> None:
    import strop

    np.save(Path(reference) / "ids.npy", windows)
    exact = strop.load(model, weights="exact", device="cpu", threads=threads)
    for index, window in enumerate(windows):
        np.save(Path(reference) / f"logits-{index}.npy", exact.logits(window))


def score_strop(model: str, weights: str, reference: str, threads: int) -> dict[str, float]:
    import strop

    return compare_with_reference(reference, strop.load(model, weights=weights, device="cpu", threads=threads).logits)
