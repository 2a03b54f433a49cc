"""Makes a layer's neighbour map, or finds it under the layer's `indice_key`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from .. import sparse
from .._core import Error
from .core import SparseConvTensor

if TYPE_CHECKING:
    from .conv import SparseConvolution

_duplicates_allowed = False


@dataclass(frozen=True)
class IndiceData:
    """An entry of `indice_dict`. It keeps its own copies of the indices, so that a change in place is noticed."""

    neighbors: sparse.Neighbors
    indices: torch.Tensor
    out_indices: torch.Tensor
    spatial_shape: list[int]
    out_spatial_shape: list[int]
    is_subm: bool
    ksize: list[int]
    dilation: list[int]

    def __deepcopy__(self, memo: object) -> "IndiceData":
        return self


def make(layer: "SparseConvolution", x: SparseConvTensor) -> IndiceData:
    shape, batch_size, indices = x.spatial_shape, x.batch_size, x.indices.clone()
    if layer.subm:
        neighbors = sparse.neighbors(
            indices,
            layer.kernel_size,
            layer.dilation,
            spatial_shape=shape,
            batch_size=batch_size,
            allow_duplicates=True,
        )
    else:
        geometry = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
        neighbors = sparse.strided_neighbors(indices, shape, *geometry, batch_size=batch_size, allow_duplicates=True)
    _refuse_duplicates(neighbors.duplicates)
    out_indices = indices if layer.subm else torch.from_numpy(neighbors.coords.copy())
    out_shape = list(neighbors.spatial_shape or shape)
    return IndiceData(
        neighbors, indices, out_indices, list(shape), out_shape, layer.subm, layer.kernel_size, layer.dilation
    )


def check_reuse(data: IndiceData, layer: "SparseConvolution", x: SparseConvTensor) -> None:
    key = f"indice_key {layer.indice_key!r}"
    if layer.inverse and data.is_subm:
        raise Error(f"{key} is a submanifold layer's, but an inverse layer needs the key of a strided one")
    if not layer.inverse and not (layer.subm and data.is_subm):
        raise Error(f"{key} is in use already, and only submanifold layers share a map. Give this layer its own key")
    if layer.kernel_size != data.ksize or (layer.subm and layer.dilation != data.dilation):
        raise Error(
            f"{key} was made for kernel_size {data.ksize} and dilation {data.dilation}, but this layer has "
            f"{layer.kernel_size} and {layer.dilation}. Give it another key"
        )
    if list(x.spatial_shape) != data.out_spatial_shape or not torch.equal(x.indices, data.out_indices):
        raise Error(
            f"{key} was made for other coordinates ({len(data.out_indices)} in a grid of {data.out_spatial_shape}) "
            f"than this tensor's ({len(x.indices)} in {list(x.spatial_shape)}). Use a key for each set of voxels"
        )


def allow_duplicates(allowed: bool = True) -> None:
    """Treats repeated coordinates as spconv's CPU build does, which finds only the first of each as a neighbour."""
    global _duplicates_allowed
    _duplicates_allowed = allowed


def _refuse_duplicates(count: int) -> None:
    if count > 0 and not _duplicates_allowed:
        raise Error(
            f"{count} rows of indices are duplicates, whose features a neighbour search would miss. Merge duplicate "
            "voxels first, or call strop.spconv.allow_duplicates() to get spconv's results"
        )
