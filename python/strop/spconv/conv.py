"""The convolution layers. Parameters have spconv 2's names and shapes, so its state dicts load as they are."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from .. import _core, sparse
from .._core import Error
from . import _maps
from .core import ConvAlgo, SparseConvTensor
from .modules import SparseModule

_PerAxis = int | Sequence[int]


class _Inference(torch.autograd.Function):
    """Lets a model run outside torch.no_grad(), and fails only once a gradient is wanted."""

    @staticmethod
    def forward(ctx: Any, compute: Callable[[], torch.Tensor], *inputs: torch.Tensor | None) -> torch.Tensor:
        return compute()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> None:
        raise Error("strop.spconv only runs inference and computes no gradient. Train with spconv itself")


class SparseConvolution(SparseModule):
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
    ) -> None:
        super().__init__(name)
        if groups != 1 or transposed or ndim not in (2, 3):
            raise Error("strop.spconv has 2D and 3D layers only, without groups and not transposed")
        # TRELLIS passes padding=None to submanifold layers, which have no use for it.
        sizes = {"kernel_size": kernel_size, "stride": stride, "padding": 0 if padding is None else padding}
        _, *lists = sparse._per_axis({"ndim": [ndim] * ndim, **sizes, "dilation": dilation})
        if any(len(values) != ndim for values in lists):
            raise Error(f"kernel_size, stride, padding and dilation need {ndim} entries each, found {lists}")
        self.kernel_size, self.stride, self.padding, self.dilation = lists
        self.ndim, self.in_channels, self.out_channels, self.groups = ndim, in_channels, out_channels, groups
        self.subm, self.transposed, self.inverse, self.indice_key = subm, transposed, inverse, indice_key
        self.output_padding, self.algo, self.fp32_accum = output_padding, algo or ConvAlgo.Native, fp32_accum
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (subm or math.prod(self.stride) == 1)
        if self.conv1x1 and not subm and any(self.padding):
            raise Error(f"a layer with one tap and stride 1 takes no padding, found {self.padding}")
        self.weight = nn.Parameter(torch.empty(out_channels, *self.kernel_size, in_channels))
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        if record_voxel_count and not subm and not inverse:
            self.register_buffer("max_num_voxels_during_training", torch.zeros(1, dtype=torch.int32))
        self._packed: tuple[object, sparse.PackedWeight] | None = None
        self.reset_parameters()

    bias: nn.Parameter | None

    def reset_parameters(self) -> None:
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join([f"{self.in_channels}, {self.out_channels}", *(f"{n}={getattr(self, n)!r}" for n in names)])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_packed": None}

    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        self._check_input(input)
        output = input.shadow_copy()
        neighbors = self._route(input, output)
        output._features = _Inference.apply(
            lambda: self._convolve(input.features.detach(), neighbors), input.features, self.weight, self.bias
        )
        return output if add_input is None else output + add_input

    def _check_input(self, x: SparseConvTensor) -> None:
        if not isinstance(x, SparseConvTensor):
            raise Error(f"{type(self).__name__} takes a SparseConvTensor, found {type(x).__name__}")
        for name, tensor in (("features", x.features), ("indices", x.indices), ("weight", self.weight)):
            if tensor.device.type != "cpu":
                raise Error(f"{name} is on {tensor.device}, but strop.spconv runs on the CPU. Move it with .cpu()")
        if x.features.shape != (len(x.indices), self.in_channels) or x.indices.shape[1] != self.ndim + 1:
            raise Error(
                f"features and indices have shapes {list(x.features.shape)} and {list(x.indices.shape)}, but this "
                f"layer needs [voxels, {self.in_channels}] and [voxels, {self.ndim + 1}]"
            )

    def _route(self, x: SparseConvTensor, output: SparseConvTensor) -> sparse.Neighbors:
        """Finds the map, and gives `output` its coordinates."""
        if self.conv1x1:
            # Each row meets only itself, whatever its coordinates are. spconv ignores the key here too.
            line = torch.zeros(len(x.indices), self.ndim + 1, dtype=torch.int32, device="cpu")
            line[:, -1] = torch.arange(len(line), device="cpu")
            return sparse.neighbors(line, self.kernel_size)
        data: _maps.IndiceData | None = x.find_indice_pair(self.indice_key)
        output.indice_dict = dict(x.indice_dict)
        if data is not None:
            _maps.check_reuse(data, self, x)
        elif self.inverse:
            raise Error(f"no strided layer before this inverse layer had indice_key {self.indice_key!r}")
        else:
            data = _maps.make(self, x)
            if self.indice_key is not None:
                output.indice_dict[self.indice_key] = data
        if self.inverse:
            output.indices, output.spatial_shape = data.indices.clone(), list(data.spatial_shape)
            return data.neighbors.inverse()
        if not self.subm:
            output.indices, output.spatial_shape = data.out_indices.clone(), list(data.out_spatial_shape)
        return data.neighbors

    def _convolve(self, features: torch.Tensor, neighbors: sparse.Neighbors) -> torch.Tensor:
        if features.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise Error(f"features must be float32, float16 or bfloat16, found {features.dtype}")
        words = sparse._empty(len(neighbors.coords), self.out_channels, f"i{features.element_size()}")
        out = torch.from_numpy(words).view(features.dtype).detach()
        sparse.conv(
            features, neighbors, self._packed_weight(), None if self.bias is None else self.bias.detach(), out=out
        )
        return out

    def _packed_weight(self) -> sparse.PackedWeight:
        weight = self.weight.detach()
        # A tensor's version counter misses writes through `.data`, so the bytes are hashed.
        stamp = (weight.dtype, weight.shape, _core.fingerprint(sparse._floats("weight", weight)))
        packed = self._packed
        if packed is None or packed[0] != stamp:
            if self.conv1x1:
                # spconv reads these bytes as [in, out], whatever the shape says, and checkpoints depend on it.
                weight = weight.reshape(self.in_channels, self.out_channels).T.reshape(weight.shape)
            packed = self._packed = (stamp, sparse.PackedWeight(weight))
        return packed[1]


class _Strided(SparseConvolution):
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
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        shared = (self._axes, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        super().__init__(
            *shared,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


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


class SparseConv2d(_Strided):
    _axes = 2


class SparseConv3d(_Strided):
    _axes = 3


class SubMConv2d(_Submanifold):
    _axes = 2


class SubMConv3d(_Submanifold):
    _axes = 3


class SparseInverseConv2d(_Inverse):
    _axes = 2


class SparseInverseConv3d(_Inverse):
    _axes = 3
