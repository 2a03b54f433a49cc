"""The names of spconv 2.3.8 and cumm that have no stand-in, and what each says when it is used."""

from collections.abc import Callable
from typing import Any, NoReturn

from .._core import Error

BOXES = "It has no operations on boxes"
BUFFERS = "A generator keeps no buffers. Use the tensors that it returns"
BUILD = "It has none of spconv's own kernels, settings or tools"
CUMM = "Of cumm it has only what a voxel generator needs. Work on numpy_view() instead"
GPU = "Its voxel generators work on the CPU. Use Point2VoxelCPU3d on tensors in main memory, or PointToVoxel"
INT8 = "It has no int8 layers. Run the model in float32, float16 or bfloat16"
MAPS = "Its neighbour maps have another form. Use the layers, or the maps and operations of strop.sparse"
VERSION_1 = "That is spconv 1's voxel generator. Use Point2VoxelCPU3d"

# By module and reason. These can be imported, since code often imports what it never uses.
_PLACEHOLDERS = {
    "spconv": {BUILD: "AlgoHint build"},
    "spconv.constants": {
        BUILD: """AllocKeys BOOST_ROOT DISABLE_JIT EDITABLE_INSTALLED NDIM_DONT_CARE PACKAGE_NAME PACKAGE_ROOT
        SPCONV_BWD_SPLITK SPCONV_CPP_GEMM SPCONV_CPP_INDICE_PAIRS SPCONV_CPP_INDICE_PAIRS_IGEMM SPCONV_DEBUG_CPP_ONLY
        SPCONV_DEBUG_NVRTC_KERNELS SPCONV_DEBUG_SAVE_PATH SPCONV_DEBUG_WEIGHT SPCONV_DIRECT_TABLE_HASH_SIZE_SCALE
        SPCONV_DO_SORT SPCONV_INT8_DEBUG SPCONV_NVRTC_MODE"""
    },
    "spconv.core": {
        BUILD: """ALL_IMPGEMM_PARAMS ALL_NATIVE_PARAMS AlgoHint IMPLGEMM_AMPERE_PARAMS IMPLGEMM_SIMT_PARAMS
        IMPLGEMM_TURING_PARAMS IMPLGEMM_VOLTA_PARAMS SHUFFLE_AMPERE_PARAMS SHUFFLE_SIMT_PARAMS SHUFFLE_TURING_PARAMS
        SHUFFLE_VOLTA_PARAMS"""
    },
    "spconv.cppconstants": {
        BUILD: "BUILD_CUMM_VERSION BUILD_PCCM_VERSION COMPILED_CUDA_ARCHS COMPILED_CUDA_GEMM_ARCHS"
    },
    "spconv.utils": {
        BOXES: """BoxOps non_max_suppression_cpu rbbox_intersection rbbox_iou rbbox_iou_loss
        rotate_non_max_suppression_cpu"""
    },
    "spconv.pytorch": {BUILD: "constants cppcore interpreter", INT8: "quantization", MAPS: "hash"},
    "spconv.pytorch.conv": {BUILD: "SparseConvolutionBase"},
    "spconv.pytorch.core": {
        BUILD: "SpConvTensorMeta ThrustSortAllocator",
        MAPS: "ImplicitGemmIndiceData IndiceData",
    },
    "spconv.pytorch.functional": {
        BUILD: "identity_decorator",
        MAPS: """SparseAvgPoolImplicitGemmFunction SparseConvFunction SparseImplicitGemmFunction
        SparseInverseConvFunction SparseMaxPoolFunction SparseMaxPoolImplicitGemmFunction SubMConvFunction
        implicit_gemm indice_avgpool_implicit_gemm indice_conv indice_inverse_conv indice_maxpool
        indice_maxpool_implicit_gemm indice_subm_conv""",
    },
    "spconv.pytorch.modules": {BUILD: "PrintCurrentTime PrintTensorMeta"},
    "spconv.pytorch.ops": {
        BUILD: "CONV CONV_CPP DEBUG DEBUG_INT64_HASH_K GEMM GEMM_CPP INT32_MAX maximum_value_int_",
        MAPS: """fused_indice_conv get_indice_pairs get_indice_pairs_implicit_gemm global_pool_rearrange implicit_gemm
        implicit_gemm_backward indice_avgpool_implicit_gemm indice_avgpool_implicit_gemm_backward indice_conv
        indice_conv_backward indice_maxpool indice_maxpool_backward indice_maxpool_implicit_gemm
        indice_maxpool_implicit_gemm_backward""",
    },
    "cumm": {CUMM: "common constants conv core_cc cudasim dtypes gemm"},
    "cumm.tensorview": {
        CUMM: """ALL_TV_TENSOR_DTYPES CUDAEvent CUDAKernelTimer Context KernelTimer LaunchParam MetalModule
        NPDTYPE_TO_TENSOR_MAP NVRTCArgBaseType NVRTCArgMeta NVRTCKernelMeta NVRTCModule NVRTCProgram
        TENSOR_TO_NPDTYPE_MAP bfloat16 cat_first_axis check_cuda_error cufilt custom16 custom32 custom48 custom64
        custom80 custom96 custom128 div_up from_blob from_blob_strided from_const_blob from_const_blob_strided gemm
        get_compute_capability measure_and_print measure_and_print_cpu measure_duration measure_duration_cpu
        nullcontext numpy_view tf32 tvdtype_bitsize tvdtype_itemsize unknown utils zeros_managed"""
    },
}
# spconv's CPU build lacks these too. Pipelines try to import them, and choose another generator if that fails.
_OTHER_GENERATORS = {
    "VoxelGenerator": VERSION_1,
    "VoxelGeneratorV2": VERSION_1,
    **{f"Point2VoxelGPU{axes}d": GPU for axes in (1, 2, 3, 4)},
}


def message(name: str, reason: str) -> str:
    return f"strop.spconv does not have {name}. {reason}"


class _Placeholder(type):
    """A class that raises Error when it, or a subclass, is put to any use."""

    _message: str

    def _refuse(cls, *args: object, **kwargs: object) -> NoReturn:
        raise Error(cls._message)

    __call__ = __bool__ = __iter__ = __getitem__ = __index__ = _refuse

    def __getattr__(cls, name: str) -> NoReturn:
        # Python's own tools probe for private names.
        raise (AttributeError if name.startswith("_") else Error)(cls._message)


def module_getattr(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of the stand-in for `module`."""
    placeholders = {
        name: _Placeholder(name, (), {"_message": message(f"{module}.{name}", reason)})
        for reason, names in _PLACEHOLDERS.get(module, {}).items()
        for name in names.split()
    }

    def lookup(name: str) -> Any:
        if name in placeholders:
            return placeholders[name]
        if module == "spconv.utils" and name in _OTHER_GENERATORS:
            # `from ... import` would replace the text of an AttributeError.
            raise ImportError(message(f"{module}.{name}", _OTHER_GENERATORS[name]), name=module)
        raise AttributeError(message(f"{module}.{name}", "It stands in for spconv 2.3.8"))

    return lookup


def module_error(module: str) -> ModuleNotFoundError:
    reasons = {"cumm": CUMM, "spconv.pytorch.quantization": INT8, "spconv.pytorch.hash": MAPS}
    reason = next((text for prefix, text in reasons.items() if module.startswith(prefix)), BUILD)
    return ModuleNotFoundError(message(f"the module {module}", reason), name=module)
