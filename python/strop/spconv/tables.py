"""Modules that take or give a list of sparse tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .._core import Error
from . import functional
from .core import SparseConvTensor
from .modules import SparseModule


class _Table(SparseModule):
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size

    def _listed(self, tensors: Sequence[SparseConvTensor]) -> Sequence[SparseConvTensor]:
        if not (isinstance(tensors, Sequence) and tensors and all(isinstance(x, SparseConvTensor) for x in tensors)):
            raise Error(f"{type(self).__name__} takes a list of at least one SparseConvTensor, found {tensors!r:.80}")
        return tensors

    def _aligned_features(self, tensors: Sequence[SparseConvTensor]) -> list[torch.Tensor]:
        grids = [[x.batch_size, *x.spatial_shape] for x in self._listed(tensors)]
        if any(grid != grids[0] for grid in grids):
            raise Error(f"{type(self).__name__} needs one batch size and grid, found {grids}")
        for x in tensors[1:]:
            tensors[0]._check_same_voxels(x, type(self).__name__)
        return [x.features for x in tensors]


class JoinTable(_Table):
    """Puts the channels of tensors with the same indices side by side."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        features = torch.cat(self._aligned_features(input), dim=1)
        return input[0].replace_feature(features)


class AddTable(_Table):
    """Adds tensors with the same indices."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first, *others = features = self._aligned_features(input)
        if any(other.shape != first.shape for other in others):
            raise Error(f"AddTable needs features of one shape, found {[list(x.shape) for x in features]}")
        # Even one tensor gives new features, which a later layer may change in place.
        return input[0].replace_feature(sum(others, first) if others else first.clone())


class AddTableMisaligned(_Table):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return functional.sparse_add(*self._listed(input))


class ConcatTable(SparseModule):
    """Gives its input to each of its modules, and lists their results."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        modules: list[Any] = list(self._modules.values())
        return [module(input) for module in modules]

    def input_spatial_size(self, out_size: Any) -> Any:
        first: Any = self._modules["0"]
        return first.input_spatial_size(out_size)
