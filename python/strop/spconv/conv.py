"""The convolution layers. Parameters have spconv 2's names and shapes, so its state dicts load as they are."""

import math
from typing import Any

import torch
from torch import nn

from .. import _core, _features, sparse
from .._core import Error
from . import _native
from ._maps import MappedLayer
from ._maps import PerAxis as _PerAxis
from .core import ConvAlgo, SparseConvTensor, expand_nd


class SparseConvolution(MappedLayer):
    """`algo`, `fp32_accum` and `large_kernel_fast_algo` change nothing: sums are always fp32."""

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: _PerAxis = 3,
        stride: _PerAxis = 1,
        padding: _PerAxis = 0,
        dilation: _PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: _PerAxis = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        # TRELLIS passes padding=None to submanifold layers, which have no use for it.
        geometry = (kernel_size, stride, 0 if padding is None else padding, dilation)
        counted = record_voxel_count and not inverse
        super().__init__(ndim, *geometry, subm=subm, indice_key=indice_key, record_voxel_count=counted, name=name)
        if groups != 1:
            raise Error(f"groups must be 1, as in spconv, found {groups}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.transposed, self.inverse, self.output_padding = transposed, inverse, expand_nd(ndim, output_padding)
        self.algo, self.fp32_accum = algo or ConvAlgo.Native, fp32_accum
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise Error(f"a layer with one tap and stride 1 takes no padding, found {self.padding}")
        self.weight = nn.Parameter(
            torch.empty(out_channels, *self.kernel_size, in_channels, device=device, dtype=dtype)
        )
        self.register_parameter("bias", nn.Parameter(self.weight.new_empty(out_channels)) if bias else None)
        self._packed: tuple[object, sparse.PackedWeight] | None = None
        self.reset_parameters()

    bias: nn.Parameter | None

    def reset_parameters(self) -> None:
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def is_inverseable(self) -> bool:
        return self.indice_key is not None and not self.subm

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_packed": None}

    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        self._check_input(input)
        output = input.shadow_copy()
        neighbors = self._route(input, output)

        def convolve(features: torch.Tensor, out: torch.Tensor) -> None:
            bias = None if self.bias is None else self.bias.detach()
            sparse.conv(features, neighbors, self._packed_weight(), bias, out=out)

        shape = (len(neighbors.coords), self.out_channels)
        output._features = _native.run(convolve, input.features, shape, self.weight, self.bias)
        return output if add_input is None else output + add_input

    def _check_input(self, x: SparseConvTensor) -> None:
        super()._check_input(x)
        _native.check_on_cpu("weight", self.weight)
        if x.features.shape[1] != self.in_channels:
            raise Error(
                f"features has shape {list(x.features.shape)}, but this layer needs [voxels, {self.in_channels}]"
            )

    def _route(self, x: SparseConvTensor, output: SparseConvTensor) -> sparse.Neighbors:
        if not self.conv1x1:
            return super()._route(x, output)
        if self.transposed:
            output.spatial_shape = [sum(pair) for pair in zip(x.spatial_shape, self.output_padding, strict=True)]
        # Each row meets only itself, whatever its coordinates are. spconv ignores the key here too.
        line = torch.zeros(len(x.indices), self.ndim + 1, dtype=torch.int32, device="cpu")
        line[:, -1] = torch.arange(len(line), device="cpu")
        return sparse.neighbors(line, self.kernel_size)

    def _packed_weight(self) -> sparse.PackedWeight:
        weight = self.weight.detach()
        # A tensor's version counter misses writes through `.data`, so the bytes are hashed.
        stamp = (weight.dtype, weight.shape, _core.fingerprint(_features.floats("weight", weight)))
        packed = self._packed
        if packed is None or packed[0] != stamp:
            if self.conv1x1:
                # spconv reads these bytes as [in, out], whatever the shape says, and checkpoints depend on it.
                weight = weight.reshape(self.in_channels, self.out_channels).T.reshape(weight.shape)
            packed = self._packed = (stamp, sparse.PackedWeight(weight))
        return packed[1]


class _Strided(SparseConvolution):
    _axes: int
    _transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _PerAxis,
        stride: _PerAxis = 1,
        padding: _PerAxis = 0,
        dilation: _PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shared = (self._axes, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        super().__init__(
            *shared,
            transposed=self._transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _Transposed(_Strided):
    _transposed = True


class _Submanifold(SparseConvolution):
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _PerAxis,
        stride: _PerAxis = 1,
        padding: _PerAxis = 0,
        dilation: _PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shared = (self._axes, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        super().__init__(*shared, subm=True, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name)


class _Inverse(SparseConvolution):
    _axes: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _PerAxis,
        indice_key: str,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shared = (self._axes, in_channels, out_channels, kernel_size)
        super().__init__(
            *shared, bias=bias, inverse=True, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum, name=name
        )


class SparseConv1d(_Strided):
    _axes = 1


class SparseConv2d(_Strided):
    _axes = 2


class SparseConv3d(_Strided):
    _axes = 3


class SparseConv4d(_Strided):
    _axes = 4


class SparseConvTranspose1d(_Transposed):
    _axes = 1


class SparseConvTranspose2d(_Transposed):
    _axes = 2


class SparseConvTranspose3d(_Transposed):
    _axes = 3


class SparseConvTranspose4d(_Transposed):
    _axes = 4


class SubMConv1d(_Submanifold):
    _axes = 1


class SubMConv2d(_Submanifold):
    _axes = 2


class SubMConv3d(_Submanifold):
    _axes = 3


class SubMConv4d(_Submanifold):
    _axes = 4


class SparseInverseConv1d(_Inverse):
    _axes = 1


class SparseInverseConv2d(_Inverse):
    _axes = 2


class SparseInverseConv3d(_Inverse):
    _axes = 3


class SparseInverseConv4d(_Inverse):
    _axes = 4


DEFAULT_SPARSE_CONV_TYPES = {
    SparseConv1d,
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvTranspose1d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseConvTranspose4d,
    SubMConv1d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
    SparseInverseConv1d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseInverseConv4d,
}
