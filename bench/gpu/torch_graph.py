from collections.abc import Callable
from typing import Any


def as_graph(compute: Callable[[], Any], device: str) -> Callable[[], Any]:
    """Captures PyTorch's work in one CUDA graph, and returns what replays it. On the CPU it stays eager."""
    import torch

    if device != "cuda":
        return compute
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(3):
            compute()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = compute()

    def replay() -> Any:
        graph.replay()
        return output

    return replay
