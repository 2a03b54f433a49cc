"""The sparse tensor."""

import copy
import enum
import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import sparse
from .._core import Error
from . import _duplicates


class ConvAlgo(enum.Enum):
    """Accepted wherever spconv takes it. There is only one algorithm here."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


def expand_nd(ndim: int, val: int | Sequence[int]) -> list[int]:
    """A number for each axis."""
    _, values = sparse._per_axis({"ndim": [ndim] * ndim, "a layer's size": val})
    if len(values) != ndim:
        raise Error(f"the sizes of a {ndim}D layer need {ndim} entries each, found {values}")
    return values


def scatter_nd(indices: torch.Tensor, updates: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Zeros of that shape, with `updates` at the rows of `indices`."""
    grid = updates.new_zeros(tuple(shape))
    grid[indices.long().unbind(dim=-1)] = updates
    return grid


class SparseConvTensor:
    """Rows of `features` at `indices` (batch first), and the neighbour maps made so far, by `indice_key`."""

    def __init__(
        self,
        features: torch.Tensor,
        indices: torch.Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        grid: torch.Tensor | None = None,
        voxel_num: torch.Tensor | None = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self.spatial_shape = [int(size) for size in spatial_shape]
        if indices.ndim != 2 or indices.shape[1] != len(self.spatial_shape) + 1:
            raise Error(
                f"indices has shape {list(indices.shape)}, but spatial_shape {self.spatial_shape} needs "
                f"[voxels, {len(self.spatial_shape) + 1}] with the batch index first"
            )
        self._features = features
        self.indices = indices
        self.batch_size = batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict
        # Models copy these from tensor to tensor. Nothing here reads them.
        self.grid = torch.empty(0) if grid is None else grid
        self.voxel_num = voxel_num
        self.benchmark = benchmark
        self.benchmark_record: dict[Any, Any] = {}
        self.force_algo = force_algo
        self.thrust_allocator = self._timer = self.int8_scale = None

    @classmethod
    def from_dense(cls, x: torch.Tensor) -> "SparseConvTensor":
        """The voxels of `x` [batch, *spatial_shape, channels] that are not all zero."""
        live = (x != 0).any(dim=-1)
        return cls(x[live], live.nonzero().int(), x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> torch.Tensor:
        return self._features

    @features.setter
    def features(self, value: torch.Tensor) -> None:
        raise Error("features cannot be assigned. Use x = x.replace_feature(new_features)")

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @property
    def is_quantized(self) -> bool:
        return bool(self.features.is_quantized)

    def q_scale(self) -> float:
        if not self.is_quantized:
            raise Error("the features are not quantised, so they have no scale")
        return float(self.features.q_scale())

    def dequantize(self) -> "SparseConvTensor":
        return self.replace_feature(self.features.dequantize())

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self.features)

    def select_by_index(self, valid_indices: torch.Tensor) -> "SparseConvTensor":
        """Those rows, without the maps, which were made for all rows."""
        result = self.replace_feature(self.features[valid_indices])
        result.indices, result.indice_dict = self.indices[valid_indices], {}
        return result

    def shadow_copy(self) -> "SparseConvTensor":
        result = copy.copy(self)
        result.spatial_shape = [int(size) for size in self.spatial_shape]
        return result

    def replace_feature(self, feature: torch.Tensor) -> "SparseConvTensor":
        result = self.shadow_copy()
        result._features = feature
        return result

    def find_indice_pair(self, key: object) -> Any:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> torch.Tensor:
        limits = self.indices.new_tensor([self.batch_size, *self.spatial_shape])
        for row in ((self.indices < 0) | (self.indices >= limits)).any(dim=1).nonzero()[:1, 0].tolist():
            raise Error(f"indices row {row} is {self.indices[row].tolist()}, which is out of range {limits.tolist()}")
        grid = scatter_nd(self.indices, self.features, (self.batch_size, *self.spatial_shape, *self.features.shape[1:]))
        _duplicates.refuse(len(self.indices) - len(self._cell_numbers().unique()))
        return grid.movedim(-1, 1).contiguous() if channels_first else grid

    def __add__(self, other: "SparseConvTensor | torch.Tensor") -> "SparseConvTensor":
        if not isinstance(other, SparseConvTensor):
            return self.replace_feature(self.features + other)
        self._check_same_voxels(other, "a sum")
        return self.replace_feature(self.features + other.features)

    __radd__ = __add__

    def _cell_numbers(self) -> torch.Tensor:
        """Each row's place in the dense grid."""
        strides = [math.prod(self.spatial_shape[axis:]) for axis in range(len(self.spatial_shape) + 1)]
        return (self.indices.long() * torch.tensor(strides, device=self.indices.device)).sum(dim=1)

    def _check_same_voxels(self, other: "SparseConvTensor", purpose: str) -> None:
        if other.indices is not self.indices and not torch.equal(self.indices, other.indices):
            raise Error(
                f"{purpose} pairs rows by their position, but the two tensors' indices differ ({len(self.indices)} and "
                f"{len(other.indices)} voxels). spconv.pytorch.functional.sparse_add adds by coordinate"
            )

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"
