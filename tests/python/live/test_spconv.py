"""strop.spconv against torch's dense convolution and spconv's CPU build."""

import copy
import pickle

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
        flat, flat_stride = (3, 1, 1, 1)[:axes], (2, 1, 1, 1)[:axes]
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


@pytest.mark.parametrize("shape", [(2, 17, 20, 23), (3, 30, 41), (2, 300), (2, 9, 6, 7, 5)])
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
        "features is on meta": lambda: ours.SparseMaxPool3d(2)(x.replace_feature(x.features.to("meta"))),
        r"needs \[voxels, 3\]": lambda: ours.SparseMaxPool2d(2)(x),
        "computes no gradient": lambda: ours.SparseGlobalMaxPool()(x).sum().backward(),
        "a sum pairs rows": lambda: x + moved,
        "AddTable pairs rows": lambda: ours.AddTable()([x, moved]),
        "JoinTable pairs rows": lambda: ours.JoinTable()([x, moved]),
        "takes a list": lambda: ours.JoinTable()(x),
        "channel count": lambda: ours.functional.sparse_add(x, x.replace_feature(x.features[:, :1])),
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


SHAPES = [(2, 60), (2, 9, 12), (2, 7, 8, 9), (1, 5, 6, 5, 7)]


def assert_same_tensor(found, expected):
    assert found.spatial_shape == expected.spatial_shape
    assert sorted(found.indices.tolist()) == sorted(expected.indices.tolist())
    torch.testing.assert_close(found.dense(), expected.dense(), rtol=0, atol=2e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "geometry", [(2, 2, 0, 1), (3, 2, 1, 1), (3, 1, 0, 1), (3, 2, 1, 2), (1, 1, 0, 1), (1, 2, 0, 1)]
)
def test_transposed_layers_match_spconv(shape, geometry):
    reference, layer = (
        getattr(library, f"SparseConvTranspose{len(shape) - 1}d")(3, 5, *geometry) for library in (real, ours)
    )
    layer.load_state_dict(reference.state_dict())
    arguments = voxels(shape, 3)
    found = layer(ours.SparseConvTensor(*arguments))
    assert_same_tensor(found, run_real(reference, arguments))
    sizes = (arguments[2], layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    assert ours.ops.get_deconv_output_size(*sizes, layer.output_padding) == found.spatial_shape
    assert ours.ops.get_conv_output_size(*sizes) == real.ops.get_conv_output_size(*sizes)


def test_output_padding_and_the_inverse_of_a_transposed_layer_match_spconv():
    def make(library):
        options = {"output_padding": [1, 0], "transposed": True, "indice_key": "up", "record_voxel_count": True}
        up = library.conv.SparseConvolution(2, 3, 4, 3, 2, 1, **options)
        return library.SparseSequential(up, library.SparseInverseConv2d(4, 2, 3, "up"))

    reference, model, arguments = make(real), make(ours), voxels((2, 9, 12), 3)
    model.load_state_dict({name: value for name, value in reference.state_dict().items() if "max_num" not in name})
    assert_same_tensor(model[0](ours.SparseConvTensor(*arguments)), run_real(reference[0], arguments))
    assert_same_tensor(model(ours.SparseConvTensor(*arguments)), run_real(reference, arguments))
    assert model[0].get_max_num_voxels() == reference[0].get_max_num_voxels() > 0


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("geometry", [(2,), (3, 2, 1), (3, 1, 2, 2)])
def test_max_pooling_matches_spconv_but_keeps_negative_maxima(shape, geometry):
    axes, (features, *rest) = len(shape) - 1, voxels(shape, 3)

    def make(library):
        pool = getattr(library, f"SparseMaxPool{axes}d")(*geometry, indice_key="p")
        return library.SparseSequential(
            pool, nn.ReLU(), getattr(library, f"SparseInverseConv{axes}d")(3, 2, geometry[0], "p")
        )

    reference, model, x = make(real), make(ours), ours.SparseConvTensor(features, *rest)
    model.load_state_dict(reference.state_dict())
    assert_same_tensor(model(x), run_real(reference, (features, *rest)))
    # spconv's CPU build starts each maximum at 0, so it is given features that are all above that.
    raised = run_real(reference[0], (features.double() + 8, *rest))
    assert_same_tensor(model[0](x), raised.replace_feature((raised.features - 8).float()))


@pytest.mark.parametrize("shape", SHAPES[:3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_average_pooling_matches_dense_torch(shape, dtype):
    """spconv's CPU build has none. Its GPU build divides by the number of voxels in the window."""
    axes, (features, *rest) = len(shape) - 1, voxels(shape, 3)
    x, dense_pool = ours.SparseConvTensor(features.to(dtype), *rest), getattr(nn.functional, f"avg_pool{axes}d")
    layers = {2: getattr(ours, f"SparseAvgPool{axes}d")(3, 2, 1), 1: ours.pool.SparseAvgPool(axes, 3, subm=True)}
    for stride, layer in layers.items():
        sums, counts = (dense_pool(y.dense().double(), 3, stride, 1) for y in (x, x.replace_feature(features * 0 + 1)))
        found = layer(x)
        assert found.indices.tolist() == (x.indices if layer.subm else counts[:, 0].nonzero()).tolist()
        expected = (sums / counts).movedim(1, -1)[found.indices.long().unbind(1)]
        assert found.features.dtype == dtype
        torch.testing.assert_close(found.features.double(), expected, rtol=torch.finfo(dtype).eps / 2, atol=1e-6)


def test_global_pooling_matches_torch():
    """spconv's CPU build has none."""
    features, indices, shape, _ = voxels((3, 20, 20, 20), 5)
    x = ours.SparseConvTensor(features, indices, shape, 4)
    largest, means = ours.SparseGlobalMaxPool()(x), ours.SparseGlobalAvgPool()(x)
    members = [features[indices[:, 0] == member] for member in range(3)]
    assert torch.equal(largest[:3], torch.stack([rows.amax(dim=0) for rows in members]))
    torch.testing.assert_close(means[:3], torch.stack([rows.mean(dim=0) for rows in members]), rtol=0, atol=1e-7)
    assert not largest[3].any() and not means[3].any()


def test_tables_match_spconv():
    def make(library):
        def branches():
            return library.ConcatTable().add(library.Identity()).add(library.SubMConv2d(4, 4, 3))

        return library.SparseSequential(branches(), library.AddTable(), branches(), library.JoinTable())

    reference, model, arguments = make(real), make(ours), voxels((2, 9, 12), 4)
    model.load_state_dict(reference.state_dict())
    assert_same_tensor(model(ours.SparseConvTensor(*arguments)), run_real(reference, arguments))


def test_sparse_add_matches_spconv():
    operands = [voxels((2, 7, 8, 9), 3, share) for share in (0.2, 0.5, 0.1)]
    tensors = [ours.SparseConvTensor(*arguments) for arguments in operands]
    expected = real.functional.sparse_add(*(real.SparseConvTensor(*arguments) for arguments in operands))
    empty = ours.SparseConvTensor(*voxels((2, 7, 8, 9), 3, 0))
    for found in (ours.functional.sparse_add(*tensors, empty), ours.tables.AddTableMisaligned()(tensors)):
        assert torch.equal(found.indices, expected.indices)
        assert_same_tensor(found, expected)
    assert ours.functional.sparse_add(empty, empty).features.shape == (0, 3)


def test_sparse_add_keeps_maps_only_with_the_order_that_they_were_made_for():
    layer = ours.SubMConv3d(3, 3, 3, indice_key="a")
    whole = layer(ours.SparseConvTensor(*voxels((2, 7, 8, 9), 3)))
    part = whole.select_by_index(torch.arange(20, 0, -1))
    total = ours.functional.sparse_add(part, whole)
    assert torch.equal(total.indices, whole.indices) and total.indice_dict == whole.indice_dict != part.indice_dict
    assert torch.equal(total.dense(), whole.dense() + part.dense())
    assert not ours.functional.sparse_add(whole, ours.SparseConvTensor(*voxels((2, 7, 8, 9), 3))).indice_dict


def test_duplicates_can_be_added_or_removed():
    x = ours.SparseConvTensor(torch.tensor([[1.0], [2], [4]]), torch.tensor([[0, 5], [0, 3], [0, 5]]).int(), [8], 1)
    with pytest.raises(strop.Error, match="1 rows of indices are duplicates"):
        x.dense()
    for merged, expected in (
        (ours.functional.sparse_add(x), [[2], [5]]),
        (ours.spatial.RemoveDuplicate()(x), [[2], [1]]),
    ):
        assert (merged.indices.tolist(), merged.features.tolist()) == ([[0, 3], [0, 5]], expected)
