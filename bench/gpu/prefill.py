"""PyTorch's prefill, for bench/gpu/check.py."""

import statistics
import time
from collections.abc import Callable
from typing import Any

from bench.common.side_by_side import BenchError
from bench.gpu.torch_graph import as_graph


def time_pytorch(folder: str, lengths: list[int], repeats: int, device: str) -> dict[str, Any]:
    """A Llama in bf16, from ids on the host to the last logits there: as transformers runs it, and as one graph."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(device)
    body = model.model

    def measure(length: int) -> dict[str, float]:
        prompt = torch.randint(model.config.vocab_size, (1, length), generator=torch.Generator().manual_seed(0))
        ids = prompt.to(device, copy=True)
        positions = torch.arange(length, device=device)[None]

        def eager() -> Any:
            return model(ids, logits_to_keep=1).logits

        # Under a capture the model would build a mask, and so lose its fastest attention. This also fills no cache.
        def layers_alone() -> Any:
            state = body.embed_tokens(ids)
            angles = body.rotary_emb(state, positions)
            for layer in body.layers:
                state = layer(state, position_embeddings=angles)
            return model.lm_head(body.norm(state[:, -1:]))

        def milliseconds(run: Callable[[], Any]) -> float:
            times = []
            for _ in range(2 * repeats):
                start = time.perf_counter()
                ids.copy_(prompt)
                run().cpu()
                times.append(1000 * (time.perf_counter() - start))
            return statistics.median(times[repeats:])

        graph = as_graph(layers_alone, device)
        expected = eager().float()
        if (graph() - expected).norm() > 0.05 * expected.norm():
            raise BenchError("PyTorch's graph does not give the logits of transformers")
        return {f"eager_ms_{length}": milliseconds(eager), f"graph_ms_{length}": milliseconds(graph)}

    figures: dict[str, Any] = {"version": torch.__version__, "transformers": transformers.__version__}
    for length in lengths:
        figures |= measure(length)
    return figures
