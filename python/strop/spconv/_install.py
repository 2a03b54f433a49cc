"""Puts this package's modules in the place of spconv's and cumm's."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from .._core import Error
from . import (
    _missing,
    conv,
    core,
    functional,
    generators,
    identity,
    modules,
    ops,
    pool,
    spatial,
    tables,
    tensorview,
    utils,
)


def _module(name: str, **members: object) -> ModuleType:
    module = ModuleType(name)
    # As a package, it sends the search for a submodule on to _MissingModules.
    vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
    return module


_pytorch = sys.modules["strop.spconv"]
# Programs set these too, which changes nothing.
_constants = _module(
    "spconv.constants",
    ALL_WEIGHT_IS_KRSC=True,
    FILTER_HWIO=False,
    SAVED_WEIGHT_LAYOUT="",
    SPCONV_ALLOW_TF32=False,
    SPCONV_FX_TRACE_MODE=False,
    SPCONV_USE_DIRECT_TABLE=True,
)
_CHILDREN = {
    "constants": _constants,
    "core": _module("spconv.core", ConvAlgo=core.ConvAlgo),
    "cppconstants": _module("spconv.cppconstants", CPU_ONLY_BUILD=True, HAS_BOOST=False),
    "pytorch": _pytorch,
    "utils": generators,
}
_SPCONV = {
    "spconv": _module(
        "spconv", __version__="2.3.8", SPCONV_VERSION_NUMBERS=[2, 3, 8], ConvAlgo=core.ConvAlgo, **_CHILDREN
    ),
    **{f"spconv.{name}": module for name, module in _CHILDREN.items()},
    **{
        module.__name__.replace("strop.spconv", "spconv.pytorch"): module
        for module in (conv, core, functional, identity, modules, ops, pool, spatial, tables, utils)
    },
}
_CUMM = {"cumm": _module("cumm", tensorview=tensorview), "cumm.tensorview": tensorview}


class _MissingModules:
    """An import finder, which says why a module below a stand-in cannot be had."""

    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> None:
        root = fullname.partition(".")[0]
        stand_in = _SPCONV.get(root) or _CUMM.get(root)
        if stand_in is not None and sys.modules.get(root) is stand_in:
            raise _missing.module_error(fullname)


def explain_missing_names() -> None:
    for name, module in (_SPCONV | _CUMM).items():
        vars(module)["__getattr__"] = _missing.module_getattr(name)


def install() -> None:
    """Makes `import spconv` and `import cumm.tensorview` give stand-ins. Call it before the model's code is imported.

    If cumm itself is imported already, it stays, and the voxel generators take its tensors.
    """
    if sys.modules.get("spconv.pytorch") is _pytorch:
        return
    if sys.modules.get("spconv") is not None:
        raise Error("spconv is imported already. Call strop.spconv.install() before importing the model's code")
    sys.modules.update(_SPCONV)
    if sys.modules.get("cumm") is None:
        sys.modules.update(_CUMM)
    sys.meta_path.insert(0, _MissingModules)
