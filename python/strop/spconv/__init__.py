"""Torch modules for inference that stand in for `spconv.pytorch`."""

import sys as _sys
import types as _types
from importlib.machinery import ModuleSpec as _ModuleSpec

from .._core import Error as _Error

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        "strop.spconv needs PyTorch: pip install torch. strop.sparse works without it", name=_error.name
    ) from _error

from . import conv, core, modules
from ._maps import allow_duplicates
from .conv import SparseConv2d, SparseConv3d, SparseInverseConv2d, SparseInverseConv3d, SubMConv2d, SubMConv3d
from .core import ConvAlgo, SparseConvTensor
from .modules import Identity, SparseBatchNorm, SparseIdentity, SparseModule, SparseReLU, SparseSequential, ToDense

__all__ = [
    "ConvAlgo",
    "Identity",
    "SparseBatchNorm",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseIdentity",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "ToDense",
    "allow_duplicates",
    "conv",
    "core",
    "install",
    "modules",
]


def install() -> None:
    """Makes `import spconv.pytorch` give this package. Call it before the model's code is imported."""
    this = _sys.modules[__name__]
    if _sys.modules.get("spconv.pytorch") is this:
        return
    if _sys.modules.get("spconv") is not None:
        raise _Error("spconv is imported already. Call strop.spconv.install() before importing the model's code")
    root, constants = _types.ModuleType("spconv"), _types.ModuleType("spconv.constants")
    # OpenPCDet reads the version, and then sets a GPU option among the constants.
    vars(root).update(__version__="2.3.8", __path__=[], pytorch=this, core=core, constants=constants)
    vars(root).update(ConvAlgo=ConvAlgo, __spec__=_ModuleSpec("spconv", None, is_package=True))
    _sys.modules.update({"spconv": root, "spconv.constants": constants, "spconv.core": core, "spconv.pytorch": this})
    _sys.modules.update({f"spconv.pytorch.{name}": getattr(this, name) for name in ("conv", "core", "modules")})
