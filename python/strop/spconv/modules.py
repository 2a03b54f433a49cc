"""Containers, and wrappers that apply a dense module to a sparse tensor's features."""

from collections import OrderedDict
from typing import Any

from torch import nn

from .._core import Error
from .core import SparseConvTensor


class SparseModule(nn.Module):
    """SparseSequential hands a subclass the whole sparse tensor, and any other module only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


class SparseSequential(SparseModule):
    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        named = args[0].items() if len(args) == 1 and isinstance(args[0], OrderedDict) else ((None, m) for m in args)
        for name, module in [*named, *kwargs.items()]:
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise Error(f"SparseSequential has a module named {name!r} already")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> Any:
        return list(self._modules.values())[index]

    def forward(self, input: Any) -> Any:
        modules: list[Any] = list(self._modules.values())
        for module in modules:
            if is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif len(input.indices) > 0:
                input = input.replace_feature(module(input.features))
        return input


class _OnFeatures(nn.Module):
    """Goes before a dense module among the base classes."""

    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Any:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: Any) -> Any:
        x.grid = None
        return x


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule | _OnFeatures)


def is_sparse_conv(module: nn.Module) -> bool:
    from .conv import SparseConvolution

    return isinstance(module, SparseConvolution)


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = name
