"""The pooling layers. Empty cells take no part in a maximum or a mean."""

import torch

from .. import sparse
from . import _native
from ._maps import MappedLayer
from ._maps import PerAxis as _PerAxis
from .core import ConvAlgo, SparseConvTensor
from .modules import SparseModule


class _Pool(MappedLayer):
    _reduction: str

    def __init__(
        self,
        ndim: int,
        kernel_size: _PerAxis = 3,
        stride: _PerAxis | None = 1,
        padding: _PerAxis = 0,
        dilation: _PerAxis = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        geometry = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
        super().__init__(
            ndim, *geometry, subm=subm, indice_key=indice_key, record_voxel_count=record_voxel_count, name=name
        )
        self.algo = algo or ConvAlgo.Native

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        output = input.shadow_copy()
        output._features = _native.pool(input.features, self._route(input, output), self._reduction)
        return output


class SparseMaxPool(_Pool):
    """The maximum may be negative, as by default on spconv's GPU build. Its CPU build gives 0 there."""

    _reduction = "max"


class SparseAvgPool(_Pool):
    _reduction = "mean"


class _WithAxes(_Pool):
    _axes: int

    def __init__(
        self,
        kernel_size: _PerAxis,
        stride: _PerAxis | None = None,
        padding: _PerAxis = 0,
        dilation: _PerAxis = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        shared = (self._axes, kernel_size, stride, padding, dilation, indice_key)
        super().__init__(*shared, algo=algo, record_voxel_count=record_voxel_count, name=name)


class SparseMaxPool1d(_WithAxes, SparseMaxPool):
    _axes = 1


class SparseMaxPool2d(_WithAxes, SparseMaxPool):
    _axes = 2


class SparseMaxPool3d(_WithAxes, SparseMaxPool):
    _axes = 3


class SparseMaxPool4d(_WithAxes, SparseMaxPool):
    _axes = 4


class SparseAvgPool1d(_WithAxes, SparseAvgPool):
    _axes = 1


class SparseAvgPool2d(_WithAxes, SparseAvgPool):
    _axes = 2


class SparseAvgPool3d(_WithAxes, SparseAvgPool):
    _axes = 3


class SparseGlobalMaxOrAvgPool(SparseModule):
    """Gives a dense tensor [batch_size, channels]. A member of the batch without voxels gives zeros."""

    def __init__(self, is_mean: bool, name: str | None = None) -> None:
        super().__init__(name)
        self.is_mean = is_mean

    def forward(self, input: SparseConvTensor) -> torch.Tensor:
        _native.check_input(type(self).__name__, input)

        def reduce(features: torch.Tensor, out: torch.Tensor) -> None:
            sparse.global_pool(features, input.indices, input.batch_size, "mean" if self.is_mean else "max", out=out)

        return _native.run(reduce, input.features, (input.batch_size, input.features.shape[1]))


class SparseGlobalAvgPool(SparseGlobalMaxOrAvgPool):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(is_mean=True, name=name)


class SparseGlobalMaxPool(SparseGlobalMaxOrAvgPool):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(is_mean=False, name=name)


ALL_POOL_LAYERS = {SparseMaxPool, SparseAvgPool, *_WithAxes.__subclasses__()}
