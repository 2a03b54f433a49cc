"""Strop's counterpart of llama_cpp_peer.Timer, run as a worker, for decoding after a prompt that is read only once."""

import time

import numpy as np

import strop


class Timer:
    """Plain decoding through the Python package. Unlike the peer's, its time includes choosing each token."""

    def __init__(self, path: str, weights: str, prompt: int, tokens: int, threads: int) -> None:
        self.model = strop.load(path, weights=weights, device="cpu", threads=threads, draft="none")
        # The cache keeps all but the last of these, so each generated token costs one step.
        self.ids = np.random.default_rng(0).integers(self.model.vocab_size, size=prompt + 1, dtype=np.int32)
        self.tokens = tokens
        self.steps(2)

    def steps(self, count: int) -> int:
        return len(self.model.generate(self.ids, max_tokens=count, min_tokens=count).ids)

    def decode(self, seconds: float) -> float:
        """Tokens per second after the cached prompt, over at least `seconds`."""
        self.steps(1)
        start, count = time.perf_counter(), 0
        while count == 0 or time.perf_counter() - start < seconds:
            count += self.steps(self.tokens)
        return count / (time.perf_counter() - start)
