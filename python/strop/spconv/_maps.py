"""Makes a layer's neighbour map, or finds it under the layer's `indice_key`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from .. import sparse
from .._core import Error
from . import _duplicates, _missing, _native
from .core import SparseConvTensor, expand_nd
from .modules import SparseModule

_VOXEL_COUNT = "max_num_voxels_during_training"

PerAxis = int | Sequence[int]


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
    stride: list[int]
    padding: list[int]
    dilation: list[int]

    def __deepcopy__(self, memo: object) -> "IndiceData":
        return self

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_missing.message(f"IndiceData.{name}", _missing.MAPS))


class MappedLayer(SparseModule):
    """What convolution and pooling share: a kernel's geometry, and the map that it makes of a tensor."""

    transposed = False
    inverse = False
    output_padding: list[int]

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        padding: PerAxis,
        dilation: PerAxis,
        *,
        subm: bool,
        indice_key: str | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        if ndim not in (1, 2, 3, 4):
            raise Error(f"a sparse layer has 1 to 4 axes, found {ndim}")
        self.kernel_size, self.stride = expand_nd(ndim, kernel_size), expand_nd(ndim, stride)
        self.padding, self.dilation = expand_nd(ndim, padding), expand_nd(ndim, dilation)
        self.ndim, self.subm, self.indice_key, self.record_voxel_count = ndim, subm, indice_key, record_voxel_count
        if record_voxel_count and not subm:
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))

    def get_max_num_voxels(self) -> torch.Tensor | None:
        """The most output rows so far, with `record_voxel_count`."""
        return self._buffers.get(_VOXEL_COUNT)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any, **options: Any) -> None:
        # A checkpoint may have been saved without the count.
        if (count := self.get_max_num_voxels()) is not None:
            state_dict.setdefault(prefix + _VOXEL_COUNT, torch.zeros_like(count))
        super()._load_from_state_dict(state_dict, prefix, *rest, **options)

    def _check_input(self, x: SparseConvTensor) -> None:
        _native.check_input(type(self).__name__, x)
        if x.indices.shape[1] != self.ndim + 1:
            raise Error(f"indices has shape {list(x.indices.shape)}, but this layer needs [voxels, {self.ndim + 1}]")

    def _route(self, x: SparseConvTensor, output: SparseConvTensor) -> sparse.Neighbors:
        """Finds the map, and gives `output` its coordinates."""
        data: IndiceData | None = x.find_indice_pair(self.indice_key)
        output.indice_dict = dict(x.indice_dict)
        if data is not None:
            _check_reuse(data, self, x)
        elif self.inverse:
            raise Error(f"no strided layer before this inverse layer had indice_key {self.indice_key!r}")
        else:
            data = _make(self, x)
            if self.indice_key is not None:
                output.indice_dict[self.indice_key] = data
        if self.inverse:
            output.indices, output.spatial_shape = data.indices.clone(), list(data.spatial_shape)
            return data.neighbors.inverse()
        if not self.subm:
            output.indices, output.spatial_shape = data.out_indices.clone(), list(data.out_spatial_shape)
        if (count := self.get_max_num_voxels()) is not None:
            with torch.inference_mode():  # The layer may have been made in that mode.
                count.clamp_(min=len(output.indices))
        return data.neighbors


def _make(layer: MappedLayer, x: SparseConvTensor) -> IndiceData:
    shape, indices = x.spatial_shape, x.indices.clone()
    geometry = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    options: dict[str, Any] = {"batch_size": x.batch_size, "allow_duplicates": True}
    if layer.subm:
        neighbors = sparse.neighbors(indices, layer.kernel_size, layer.dilation, spatial_shape=shape, **options)
    elif layer.transposed:
        # spconv's grid does not grow with the dilation, and the layers that were trained after it expect that grid.
        axes = zip(layer.output_padding, layer.kernel_size, layer.dilation, strict=True)
        output_padding = [extra - (kernel - 1) * (dilation - 1) for extra, kernel, dilation in axes]
        neighbors = sparse.transposed_neighbors(indices, shape, *geometry, output_padding, **options)
    else:
        neighbors = sparse.strided_neighbors(indices, shape, *geometry, **options)
    _duplicates.refuse(neighbors.duplicates)
    return IndiceData(
        neighbors=neighbors,
        indices=indices,
        out_indices=indices if layer.subm else torch.from_numpy(neighbors.coords.copy()),
        spatial_shape=list(shape),
        out_spatial_shape=list(neighbors.spatial_shape or shape),
        is_subm=layer.subm,
        ksize=layer.kernel_size,
        stride=layer.stride,
        padding=layer.padding,
        dilation=layer.dilation,
    )


def _check_reuse(data: IndiceData, layer: MappedLayer, x: SparseConvTensor) -> None:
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
