"""Each contender loads its model once, in its own process, and then embeds the same lines, tokenising included."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


class Contender:
    def __init__(self, name: str, model: str, lines: list[str], threads: int) -> None:
        self._lines = lines
        self._embed: Callable[[list[str], int], Any]
        if name == "strop":
            import strop

            ours = strop.load(model, threads=threads)
            self._version = strop.__version__
            self._embed = lambda texts, _batch: ours.embed(texts, truncate=True)
        else:
            import sentence_transformers
            import torch

            torch.set_num_threads(threads)
            peer = sentence_transformers.SentenceTransformer(model, device="cpu")
            self._version = f"{sentence_transformers.__version__}, torch {torch.__version__}"
            self._embed = lambda texts, batch: peer.encode(texts, batch_size=batch)

    def turn(self, batch: int, save: str) -> dict[str, Any]:
        self._embed(self._lines[:32], batch)
        start = time.perf_counter()
        vectors = self._embed(self._lines, batch)
        seconds = time.perf_counter() - start
        np.save(Path(save), vectors)
        return {"texts_per_second": len(self._lines) / seconds, "version": self._version}
