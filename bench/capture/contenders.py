"""The contenders of bench/capture/compare.py. Each function runs in a process of its own."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Residuals = Sequence[Sequence[Any]]  # [sequence][layer]: an array of [tokens, width]


def timed_pass(run: Callable[[NDArray[np.int64]], Residuals], ids: str, save: str | None) -> dict[str, float]:
    """Warms up on one sequence, and times all. `save` receives the residuals."""
    sequences = np.load(ids)
    run(sequences[:1])
    start = time.perf_counter()
    residuals = run(sequences)
    seconds = time.perf_counter() - start
    if save:
        np.save(save, np.array([[np.asarray(layer) for layer in layers] for layers in residuals]))
    return {"tokens_per_second": sequences.size / seconds}


def strop_pass(model: str, ids: str, threads: int, save: str | None) -> dict[str, Any]:
    import strop

    loaded = strop.load(model, threads=threads)

    def run(sequences: NDArray[np.int64]) -> Residuals:
        return [list(loaded.activations(row, "blocks.*.hook_resid_post").values()) for row in sequences]

    return timed_pass(run, ids, save) | {"version": strop.__version__}


def in_batches(forward: Callable[[Any], list[Any]], batch: int) -> Callable[[NDArray[np.int64]], Residuals]:
    import torch

    def run(sequences: NDArray[np.int64]) -> Residuals:
        with torch.inference_mode():
            batches = [forward(part) for part in torch.from_numpy(sequences).split(batch)]
        return [[layer[row] for layer in layers] for layers in batches for row in range(len(layers[0]))]

    return run


class LastTapReached(Exception):
    pass


def transformers_pass(model: str, ids: str, threads: int, save: str | None, batch: int) -> dict[str, Any]:
    """Forward hooks on the blocks, with no KV cache, final norm or head."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    loaded = transformers.AutoModel.from_pretrained(model, dtype=torch.float32, attn_implementation="sdpa").eval()
    blocks = loaded.h if hasattr(loaded, "h") else loaded.layers
    kept: list[Any] = []

    def keep(block: Any, _inputs: Any, output: Any) -> None:
        kept.append(output[0] if isinstance(output, tuple) else output)
        if block is blocks[-1]:
            raise LastTapReached

    def forward(tokens: Any) -> list[Any]:
        kept.clear()
        try:
            loaded(tokens, use_cache=False)
        except LastTapReached:
            return kept.copy()
        raise RuntimeError("the last block did not run")

    for block in blocks:
        block.register_forward_hook(keep)
    version = f"transformers {transformers.__version__}, torch {torch.__version__}"
    return timed_pass(in_batches(forward, batch), ids, save) | {"version": version}


def transformer_lens_pass(model: str, ids: str, threads: int, save: str | None, batch: int) -> dict[str, Any]:
    from importlib.metadata import version

    import torch
    from transformer_lens.model_bridge import TransformerBridge

    torch.set_num_threads(threads)
    loaded = TransformerBridge.boot_transformers(model, device="cpu", dtype=torch.float32)
    names = [f"blocks.{layer}.hook_out" for layer in range(loaded.cfg.n_layers)]

    def forward(tokens: Any) -> list[Any]:
        _, cache = loaded.run_with_cache(tokens, names_filter=names, stop_at_layer=len(names))
        return [cache[name] for name in names]

    return timed_pass(in_batches(forward, batch), ids, save) | {"version": version("transformer-lens")}
