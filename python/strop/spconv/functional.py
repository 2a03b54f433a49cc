"""Sums of sparse tensors whose voxels differ."""

import torch

from .. import sparse
from .._core import Error
from . import _native
from .core import SparseConvTensor


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Adds by coordinate, which merges duplicates too. The rows are sorted, and have no maps.

    If an operand has maps and holds every voxel, the result keeps its maps, and so its order.
    """
    _check_operands(tens)
    first = tens[0]
    merged = _merging(first, torch.cat([x.indices for x in tens]))
    features = _native.pool(torch.cat([x.features for x in tens]), merged, "sum")
    for x in tens:
        if x.indice_dict and len(x.indices) == len(features) and not (own := _merging(x, x.indices)).duplicates:
            # Without duplicates, the inverse only restores the order.
            return x.replace_feature(_native.pool(features, own.inverse(), "max"))
    result = first.replace_feature(features)
    result.indices, result.indice_dict = torch.from_numpy(merged.coords.copy()), {}
    return result


sparse_add_hash_based = sparse_add


def _merging(like: SparseConvTensor, indices: torch.Tensor) -> sparse.Neighbors:
    return sparse.merging_neighbors(indices, like.spatial_shape, batch_size=like.batch_size)


def _check_operands(tensors: tuple[SparseConvTensor, ...]) -> None:
    if not tensors:
        raise Error("sparse_add needs at least one tensor")
    for x in tensors:
        _native.check_input("sparse_add", x)
    shapes = [[x.batch_size, *x.spatial_shape, x.features.shape[1]] for x in tensors]
    if any(shape != shapes[0] for shape in shapes):
        raise Error(f"sparse_add needs one batch size, grid and channel count, found {shapes}")
