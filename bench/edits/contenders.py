"""Patches every layer and position of one prompt with another's residual stream. Each runs in a process of its own."""

import functools
import importlib.metadata
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import strop

TAP = "blocks.{}.hook_resid_pre"


def timed(package: str, sweep: Callable[[], Any]) -> dict[str, Any]:
    """`sweep` gives the answers' logits, as [layers, positions, answers]."""
    start = time.perf_counter()
    logits = sweep()
    seconds = time.perf_counter() - start
    version = strop.__version__ if package == "strop" else importlib.metadata.version(package)
    return {"seconds": seconds, "logits": logits.tolist(), "version": version}


class Strop:
    def __init__(self, model: str, threads: int, clean: list[int], corrupted: list[int], answers: list[int]) -> None:
        self.model = strop.load(model, threads=threads)
        self.clean, self.corrupted, self.answers = clean, corrupted, answers

    def sweep(self) -> Any:
        values = self.model.activations(self.clean, TAP.format("*"))
        positions = range(len(self.clean))
        patches = [strop.Edit(tap, "set", rows[at], at) for tap, rows in values.items() for at in positions]
        logits = self.model.patch_sweep(self.corrupted, patches, tokens=self.answers)
        return np.reshape(logits, (len(values), len(positions), -1))

    def turn(self) -> dict[str, Any]:
        return timed("strop", self.sweep)


class Lens:
    """Without gradients, and with the head on the last position only."""

    def __init__(self, model: str, threads: int, clean: list[int], corrupted: list[int], answers: list[int]) -> None:
        import torch
        from transformer_lens.model_bridge import TransformerBridge

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self.torch = torch
        self.model = TransformerBridge.boot_transformers(model, device="cpu")
        self.clean, self.corrupted, self.answers = torch.tensor([clean]), torch.tensor([corrupted]), answers
        self.taps = [TAP.format(layer) for layer in range(self.model.cfg.n_layers)]
        self.positions = torch.arange(len(clean))

    def cache(self, ids: Any) -> Any:
        return self.model.run_with_cache(ids, names_filter=self.taps, logits_to_keep=1)[1]

    def patch(self, values: Any, hook: Any, clean: Any, first: int) -> Any:
        values[first + self.positions, self.positions] = clean[0]
        return values

    def with_hooks(self, layers: int) -> Any:
        """A batch has a copy of the prompt for each position of so many layers."""
        clean, count = self.cache(self.clean), len(self.positions)
        results = []
        for first in range(0, len(self.taps), layers):
            hooks = [
                (tap, functools.partial(self.patch, clean=clean[tap], first=index * count))
                for index, tap in enumerate(self.taps[first : first + layers])
            ]
            batch = self.corrupted.repeat(len(hooks) * count, 1)
            logits = self.model.run_with_hooks(batch, fwd_hooks=hooks, logits_to_keep=1, use_cache=False)
            results.append(logits[:, -1, self.answers])
        return self.torch.cat(results).unflatten(0, (-1, count))

    def by_blocks(self) -> Any:
        """Skips the layers before the patch, which `start_at_layer` would still compute."""
        clean, corrupted, count = self.cache(self.clean), self.cache(self.corrupted), len(self.positions)
        mask = self.torch.full((1, 1, count, count), -self.torch.inf).triu(1)
        results = []
        for layer, tap in enumerate(self.taps):
            values = self.patch(corrupted[tap].repeat(count, 1, 1), None, clean[tap], 0)
            for block in self.model.blocks[layer:]:
                output = block(values, attention_mask=mask)
                values = output[0] if isinstance(output, tuple) else output
            results.append(self.model.unembed(self.model.ln_final(values[:, -1:]))[:, 0, self.answers])
        return self.torch.stack(results)

    def turn(self, layers: int | None) -> dict[str, Any]:
        return timed("transformer-lens", self.by_blocks if layers is None else lambda: self.with_hooks(layers))
