"""What a program sees after strop.spconv.install(), in a process of its own."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "lidar_backbone.py"
PYTORCH = "conv core functional identity modules ops pool spatial tables utils"
MODULES = [
    *["spconv", "spconv.constants", "spconv.core", "spconv.utils", "spconv.pytorch", "cumm.tensorview"],
    *(f"spconv.pytorch.{name}" for name in PYTORCH.split()),
]


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def public_names(name):
    """The classes and functions that spconv's module defines, or that a package exports."""
    module = importlib.import_module(name)
    homes = (name, "spconv.") if hasattr(module, "__path__") else (name,)
    members = {key: value for key, value in vars(module).items() if callable(value) and not key.startswith("_")}
    return [key for key, value in members.items() if (getattr(value, "__module__", None) or "").startswith(homes)]


PROGRAM = """
import json, sys, strop
assert "torch" not in sys.modules
if sys.argv[2] == "cumm first":
    import cumm.tensorview
import strop.spconv
strop.spconv.install()
strop.spconv.install()

import importlib.util, spconv, torch
assert importlib.util.find_spec("spconv") and float(spconv.__version__[2:]) >= 2.2
spconv.constants.SPCONV_USE_DIRECT_TABLE = False
import spconv.pytorch as spconv
from spconv.core import ConvAlgo
from spconv.pytorch.conv import SparseConvolution

coords = torch.tensor([[0, 1, 2, 3], [0, 1, 2, 4]], dtype=torch.int32)
x = spconv.SparseConvTensor(torch.ones(2, 1), coords, list(coords.max(0)[0] + 1)[1:], 1)
layer = spconv.SubMConv3d(8, 2, 3, dilation=1, bias=True, indice_key="res", algo=ConvAlgo.MaskImplicitGemm).half()
y = spconv.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size, x.grid, x.voxel_num, x.indice_dict)
y._features = torch.ones(2, 8).half()
for name in "benchmark benchmark_record thrust_allocator _timer force_algo int8_scale".split():
    setattr(y, name, getattr(x, name))
assert spconv is strop.spconv and spconv.modules.is_spconv_module(layer) and isinstance(layer, SparseConvolution)
assert layer(y).dense().shape == (1, 2, 2, 3, 5)

def failure(kind, code):
    try:
        exec(code)
    except kind as error:
        return str(error)
    raise AssertionError(code)

import numpy as np
import cumm.tensorview as tv
assert (tv is strop.spconv.tensorview) == (sys.argv[2] != "cumm first")
assert "spconv 1" in failure(ImportError, "from spconv.utils import VoxelGeneratorV2")
assert "on the CPU" in failure(ImportError, "from spconv.utils import Point2VoxelGPU3d")
from spconv.utils import Point2VoxelCPU3d
generator = Point2VoxelCPU3d([1, 1, 1], np.float32([0, 0, 0, 4, 4, 4]), 3, 10, 2)
points = np.float32([[1, 2, 3]])
assert generator.point_to_voxel(tv.from_numpy(points))[1].numpy().tolist() == [[3, 2, 1]]

for module, names in json.loads(sys.argv[1]).items():
    for name in names:
        exec(f"from {module} import {name} as found")
        if isinstance(found, strop.spconv._missing._Placeholder):
            assert f"does not have {module}.{name}." in failure(strop.Error, "found()")
assert "int8" in failure(ModuleNotFoundError, "import spconv.pytorch.quantization")
assert "int8" in failure(strop.Error, "spconv.quantization.get_default_spconv_qconfig_mapping")
if sys.argv[2] != "cumm first":
    assert "voxel generator needs" in failure(ModuleNotFoundError, "import cumm.tensorview.gemm")
assert "spconv.algo" in failure(ModuleNotFoundError, "from spconv.algo import CONV")
assert "strop.sparse" in failure(strop.Error, "class Mine(spconv.functional.SubMConvFunction): pass\\nMine.apply()")
assert "strop.sparse" in failure(AttributeError, "layer(y).indice_dict['res'].indice_pairs")
assert "keeps no buffers" in failure(AttributeError, "generator.densehashdata")
assert "2.3.8" in failure(AttributeError, "spconv.SubMConv5d")
"""


def test_model_code_runs_unchanged_and_each_public_name_works_or_says_that_it_is_missing():
    names = {module: public_names(module) for module in MODULES}
    assert "SparseAvgPool3d" in names["spconv.pytorch"] and "get_indice_pairs" in names["spconv.pytorch.ops"]
    run_python("-c", PROGRAM, json.dumps(names), "alone")


def test_cumm_stays_if_it_was_imported_first():
    run_python("-c", PROGRAM, "{}", "cumm first")


def test_the_example_labels_the_points_of_a_sweep(tmp_path):
    points = [[0.01, 0.01, 0.01, 1], [0.02, 0.02, 0.02, 1], [9, 9, 1, 0], [500, 0, 0, 0]]
    np.float32(points).tofile(tmp_path / "sweep.bin")
    assert run_python(EXAMPLE, tmp_path / "sweep.bin").splitlines() == [
        "4 points fill 2 voxels of a grid of [40, 1024, 1024]",
        "3 points have a label, and 1 lie outside the grid",
    ]
