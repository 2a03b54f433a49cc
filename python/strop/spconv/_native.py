"""Runs strop.sparse's operations on torch tensors."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _features, sparse
from .._core import Error
from .core import SparseConvTensor


class _Inference(torch.autograd.Function):
    """Lets a model run outside torch.no_grad(), and fails only once a gradient is wanted."""

    @staticmethod
    def forward(ctx: Any, compute: Callable[[], torch.Tensor], *inputs: torch.Tensor | None) -> torch.Tensor:
        return compute()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> None:
        raise Error("strop.spconv only runs inference and computes no gradient. Train with spconv itself")


def check_on_cpu(name: str, tensor: torch.Tensor) -> None:
    if tensor.device.type != "cpu":
        raise Error(f"{name} is on {tensor.device}, but strop.spconv runs on the CPU. Move it with .cpu()")


def check_input(taker: str, x: SparseConvTensor) -> None:
    if not isinstance(x, SparseConvTensor):
        raise Error(f"{taker} takes a SparseConvTensor, found {type(x).__name__}")
    check_on_cpu("features", x.features)
    check_on_cpu("indices", x.indices)
    if x.features.ndim != 2 or len(x.features) != len(x.indices):
        raise Error(f"features has shape {list(x.features.shape)}, but needs a row for each of {len(x.indices)} voxels")


def run(
    operation: Callable[[torch.Tensor, torch.Tensor], object],
    features: torch.Tensor,
    shape: tuple[int, int],
    *parameters: torch.Tensor | None,
) -> torch.Tensor:
    """Calls `operation(features, out)`, and returns `out`, which has that shape and the features' type."""
    if features.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise Error(f"features must be float32, float16 or bfloat16, found {features.dtype}")

    def compute() -> torch.Tensor:
        words = _features.empty(*shape, f"i{features.element_size()}")
        out = torch.from_numpy(words).view(features.dtype).detach()
        operation(features.detach(), out)
        return out

    result: torch.Tensor = _Inference.apply(compute, features, *parameters)
    return result


def pool(features: torch.Tensor, neighbors: sparse.Neighbors, reduction: str) -> torch.Tensor:
    shape = (len(neighbors.coords), features.shape[1])
    return run(lambda rows, out: sparse.pool(rows, neighbors, reduction, out=out), features, shape)
