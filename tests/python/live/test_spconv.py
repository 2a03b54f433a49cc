"""strop.spconv against torch's dense convolution and spconv's CPU build."""

import copy
import pickle
import subprocess
import sys

import pytest
import spconv.pytorch as real
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import strop
import strop.spconv as ours


@pytest.fixture(autouse=True)
def one_torch_thread():
    """spconv's CPU build may race."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def voxels(shape, channels, share=0.2):
    indices = (torch.rand(shape) < share).nonzero().int()
    return torch.randn(len(indices), channels), indices[torch.randperm(len(indices))], list(shape[1:]), shape[0]


def run_real(model, arguments):
    # In eval mode spconv's CPU build refuses a bias.
    for module in model.eval().modules():
        module.training = isinstance(module, real.conv.SparseConvolution)
    with torch.no_grad():
        return model(real.SparseConvTensor(*arguments))


class UNet(nn.Module):
    def __init__(self, library, axes):
        super().__init__()
        names = ("SubMConv", "SparseConv", "SparseInverseConv")
        same, down, up = (getattr(library, f"{name}{axes}d") for name in names)
        flat, flat_stride = (3, 1, 1)[:axes], (2, 1, 1)[:axes]
        self.stem = library.SparseSequential(
            same(4, 16, 5, bias=False, indice_key="stem"),
            nn.BatchNorm1d(16),
            nn.ReLU(),
            same(16, 16, 3, indice_key="a"),
        )
        self.inner = library.SparseSequential(
            down=down(16, 24, 3, 2, 1, indice_key="down"),
            relu=nn.ReLU(inplace=True),
            dilated=same(24, 24, 3, padding=1, dilation=2),
            flatten=down(24, 32, flat, flat_stride, indice_key="flat"),
            mix=same(32, 20, 1),
            unflatten=up(20, 24, flat, "flat"),
            up=up(24, 16, 3, "down", bias=False),
        )
        self.head = library.SparseSequential(same(32, 8, 3, indice_key="a"), down(8, 6, 1), down(6, 3, 1, 2))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x.replace_feature(torch.cat([x.features, self.inner(x).features], dim=1)))


@pytest.mark.parametrize("shape", [(2, 17, 20, 23), (3, 30, 41)])
def test_a_unet_matches_spconv_after_loading_its_state_dict(shape):
    reference, model = UNet(real, len(shape) - 1), UNet(ours, len(shape) - 1).eval()
    model.load_state_dict(reference.state_dict())
    arguments = voxels(shape, 4)
    expected, found = run_real(reference, arguments), model(ours.SparseConvTensor(*arguments))
    assert sorted(found.indices.tolist()) == sorted(expected.indices.tolist())
    assert found.indice_dict.keys() == expected.indice_dict.keys()
    torch.testing.assert_close(found.dense(), expected.dense(), rtol=0, atol=2e-6)
    empty = model(ours.SparseConvTensor(*voxels(shape, 4, share=0)))
    assert (empty.features.shape, empty.spatial_shape) == ((0, 3), found.spatial_shape)


def triples(*values):
    return st.tuples(*[st.sampled_from(values)] * 3)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.booleans(),
    triples(3, 5, 1).filter(lambda kernel: kernel != (1, 1, 1)),
    triples(1, 2, 3),
    triples(0, 1, 2),
    triples(1, 2),
    st.sampled_from([torch.float32, torch.float16, torch.bfloat16]),
)
def test_layers_match_dense_conv3d(subm, kernel, stride, padding, dilation, dtype):
    features, *rest = voxels((2, 9, 10, 11), 11)
    x = ours.SparseConvTensor(features.to(dtype), *rest)
    layer = (ours.SubMConv3d if subm else ours.SparseConv3d)(11, 19, kernel, stride, padding, dilation).to(dtype)
    with torch.inference_mode():
        y = layer(x)
        geometry = (1, "same", dilation) if subm else (stride, padding, dilation)
        dense = torch.conv3d(x.dense().double(), layer.weight.movedim(-1, 1).double(), layer.bias.double(), *geometry)
    assert (y.features.dtype, y.spatial_shape) == (dtype, list(dense.shape[2:]))
    expected = dense.movedim(1, -1)[y.indices.long().unbind(1)]
    torch.testing.assert_close(y.features.double(), expected, rtol=torch.finfo(dtype).eps / 2, atol=3e-6)


def test_duplicates_are_refused_unless_spconvs_results_are_asked_for(request):
    _, indices, *rest = voxels((1, 8, 8, 8), 4)
    indices = torch.cat([indices, indices[:30], indices[:10]])
    arguments = (torch.randn(len(indices), 4), indices, *rest)
    reference, model = UNet(real, 3), UNet(ours, 3).eval()
    model.load_state_dict(reference.state_dict())
    with pytest.raises(strop.Error, match="40 rows of indices are duplicates"):
        model(ours.SparseConvTensor(*arguments))
    ours.allow_duplicates()
    request.addfinalizer(lambda: ours.allow_duplicates(False))
    found = model(ours.SparseConvTensor(*arguments))
    torch.testing.assert_close(found.dense(), run_real(reference, arguments).dense(), rtol=0, atol=2e-6)


def test_one_tap_reads_its_weight_as_spconv_does():
    layer = ours.SubMConv3d(2, 3, 1, bias=False)
    layer.weight.data = torch.arange(1.0, 7).reshape(3, 1, 1, 1, 2)
    x = ours.SparseConvTensor(torch.tensor([[1.0, 10]]), torch.zeros(1, 4, dtype=torch.int32), [1, 1, 1], 1)
    assert layer(x).features.tolist() == [[41, 52, 63]]


def test_maps_and_packed_weights_are_reused_but_never_stale():
    layer = ours.SubMConv3d(4, 4, 3, bias=False, indice_key="a")
    x = ours.SparseConvTensor(*voxels((1, 6, 6, 6), 4))
    first, packed = layer(x), layer._packed
    assert layer(first).indice_dict["a"] is first.indice_dict["a"] and layer._packed is packed and not x.indice_dict
    layer.weight.data.mul_(2)
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(twin(x).features, 2 * first.features)


def test_misuse_is_a_clear_error():
    x = ours.SubMConv3d(4, 4, 3, indice_key="a")(ours.SparseConvTensor(*voxels((1, 6, 6, 6), 4)))
    moved = x.shadow_copy()
    moved.indices = x.indices.flip(0)
    calls = {
        "no gradient": lambda: x.features.sum().backward(),
        r"kernel_size \[3, 3, 3\]": lambda: ours.SubMConv3d(4, 4, 5, indice_key="a")(x),
        "other coordinates": lambda: ours.SubMConv3d(4, 4, 3, indice_key="a")(moved),
        "in use already": lambda: ours.SparseConv3d(4, 4, 3, indice_key="a")(x),
        "key of a strided one": lambda: ours.SparseInverseConv3d(4, 4, 3, "a")(x),
        "no strided layer": lambda: ours.SparseInverseConv3d(4, 4, 3, "b")(x),
        r"\[voxels, 5\]": lambda: ours.SubMConv3d(5, 4, 3)(x),
        "batch index first": lambda: ours.SparseConvTensor(x.features, x.indices[:, 1:], [6, 6, 6], 1),
        r"row \d+ is .* out of range": lambda: ours.SparseConvTensor(x.features, x.indices, [6, 6, 3], 1).dense(),
        "on meta": lambda: ours.SubMConv3d(4, 4, 3).to("meta")(x),
        "imported already": ours.install,
        r"features.detach\(\)": lambda: strop.sparse.conv(x.features, strop.sparse.neighbors(x.indices), None),
    }
    for message, call in calls.items():
        with pytest.raises(strop.Error, match=message):
            call()


def test_strop_sparse_reads_bfloat16_tensors():
    features, indices, _, _ = voxels((1, 6, 6, 6), 8)
    features, weight = features.bfloat16(), torch.randn(8, 3, 3, 3, 5).bfloat16().transpose(0, -1)
    neighbors = strop.sparse.neighbors(indices)
    expected = strop.sparse.conv(features.float(), neighbors, weight.float())
    assert (strop.sparse.conv(features, neighbors, weight) == expected).all()


MODEL_CODE = """
import sys, strop
assert "torch" not in sys.modules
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
"""


def test_install_lets_model_code_run_unchanged():
    done = subprocess.run([sys.executable, "-c", MODEL_CODE], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
