"""strop.sparse against dense float64 convolution, and `strop bench sparse`."""

import itertools
import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strop
from strop import sparse

seeded = settings(max_examples=120, derandomize=True, deadline=None, database=None)


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    strop.set_threads(None)


def random_coords(rng, shape, share):
    return rng.permutation(np.argwhere(rng.random(shape) < share)).astype(np.int32)


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def densify(coords, features, shape):
    grid = np.zeros((*shape, features.shape[1]))
    grid[tuple(coords.T)] = features
    return grid


def windows(padded_shape, kernel, stride, dilation):
    """For each tap, the slice of a padded grid that it reads."""
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(padded_shape[1:-1], tap, kernel, stride, dilation, strict=True)
        yield tap, (slice(None), *(slice(t * d, n - (k - 1 - t) * d, s) for n, t, k, s, d in axes))


def dense_conv(grid, weight, stride, padding, dilation):
    padded = np.pad(grid, [(0, 0), *((p, p) for p in padding), (0, 0)])
    taps = windows(padded.shape, weight.shape[1:-1], stride, dilation)
    return sum(padded[window] @ weight[(slice(None), *tap)].T.astype(np.float64) for tap, window in taps)


def dense_transposed(grid, weight, shape, stride, padding, dilation):
    padded = np.zeros((shape[0], *(n + 2 * p for n, p in zip(shape[1:], padding, strict=True)), len(weight)))
    for tap, window in windows(padded.shape, weight.shape[1:-1], stride, dilation):
        padded[window] += grid @ weight[(slice(None), *tap)].T.astype(np.float64)
    return padded[(slice(None), *(slice(p, p + n) for n, p in zip(shape[1:], padding, strict=True)))]


def assert_close(found, expected):
    assert found.shape == expected.shape
    rounding = 2**-11 if found.dtype == np.float16 else 0
    np.testing.assert_allclose(found, expected, rtol=rounding, atol=3e-6 * np.abs(expected).max(initial=1))


@st.composite
def layers(draw, kernels):
    axes = draw(st.sampled_from([3, 2, 1, 4]))

    def per_axis(values):
        return draw(st.tuples(*[st.sampled_from(values)] * axes))

    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = (draw(st.integers(1, 3)), *per_axis([1, 2, 4, 7, 8, 9, 13] if axes < 4 else [1, 2, 5]))
    coords = random_coords(rng, shape, draw(st.sampled_from([0.3, 0.02, 0.1, 1.0])))
    inputs, outputs = (draw(st.sampled_from([16, 1, 3, 19, 40, 48] if axes < 4 else [3, 1])) for _ in range(2))
    kernels = kernels if axes < 4 else [k for k in kernels if k < 4]
    features = normal(rng, len(coords), inputs).astype(draw(st.sampled_from([np.float32, np.float16])))
    weight = normal(rng, outputs, *per_axis(kernels), inputs).astype(draw(st.sampled_from([np.float32, np.float16])))
    return rng, shape, coords, features, weight, per_axis([1, 2, 3]), per_axis([1, 2, 3]), per_axis([0, 1, 2, 5])


@seeded
@given(layers([3, 1, 5]), st.booleans())
def test_submanifold_matches_dense(layer, with_bias):
    rng, shape, coords, features, weight, dilation, _, _ = layer
    kernel = weight.shape[1:-1]
    bias = normal(rng, len(weight)) if with_bias else None
    found = sparse.conv(features, sparse.neighbors(coords, kernel, dilation), weight, bias)
    padding = [k // 2 * d for k, d in zip(kernel, dilation, strict=True)]
    expected = dense_conv(densify(coords, features, shape), weight, [1] * len(kernel), padding, dilation)
    assert found.dtype == features.dtype
    assert_close(found, expected[tuple(coords.T)] + (bias if with_bias else 0))


@seeded
@given(layers([3, 2, 1, 4]))
def test_strided_and_inverse_match_dense(layer):
    rng, shape, coords, features, weight, dilation, stride, padding = layer
    kernel = weight.shape[1:-1]
    padding = [
        max(p, (d * (k - 1) + 2 - n) // 2) for p, d, k, n in zip(padding, dilation, kernel, shape[1:], strict=True)
    ]
    geometry = (stride, padding, dilation)
    down = sparse.strided_neighbors(coords, shape[1:], kernel, *geometry)
    reached = dense_conv(densify(coords, np.ones((len(coords), 1)), shape), np.ones((1, *kernel, 1)), *geometry)[..., 0]
    assert (down.spatial_shape, down.pairs) == (reached.shape[1:], reached.sum())
    np.testing.assert_array_equal(down.coords, np.argwhere(reached))
    bias = normal(rng, len(weight))
    coarse = sparse.conv(features, down, weight, bias)
    assert_close(coarse, dense_conv(densify(coords, features, shape), weight, *geometry)[reached > 0] + bias)

    up, back = down.inverse(), normal(rng, features.shape[1], *kernel, len(weight))
    expected = dense_transposed(densify(down.coords, coarse, reached.shape), back, shape, *geometry)
    assert_close(sparse.conv(coarse, up, back), expected[tuple(coords.T)])
    assert up.spatial_shape == shape[1:]
    np.testing.assert_array_equal(up.coords, coords)


@seeded
@given(layers([3, 2, 1]), st.integers(-1, 2))
def test_transposed_matches_dense(layer, extra):
    rng, shape, coords, features, weight, dilation, stride, padding = layer
    kernel = weight.shape[1:-1]
    spans = [(n - 1) * s + d * (k - 1) + 1 for n, s, d, k in zip(shape[1:], stride, dilation, kernel, strict=True)]
    padding = [min(p, max(span - 2, 0) // 2) for p, span in zip(padding, spans, strict=True)]
    extras = [max(extra, 1 - span) for span in spans]
    up = sparse.transposed_neighbors(coords, shape[1:], kernel, stride, padding, dilation, extras)

    def spread(values, taps):
        whole = dense_transposed(
            densify(coords, values, shape), taps, (shape[0], *spans), stride, [0] * len(spans), dilation
        )
        kept = (slice(p, span - p + e) for p, span, e in zip(padding, spans, extras, strict=True))
        return np.pad(whole, [(0, 0), *[(0, 2)] * len(spans), (0, 0)])[(slice(None), *kept)]

    reached = spread(np.ones((len(coords), 1)), np.ones((1, *kernel, 1)))[..., 0]
    assert (up.spatial_shape, up.pairs) == (reached.shape[1:], reached.sum())
    np.testing.assert_array_equal(up.coords, np.argwhere(reached))
    assert_close(sparse.conv(features, up, weight), spread(features, weight)[reached > 0])


@seeded
@given(layers([3, 1]), st.sampled_from(["max", "mean", "sum"]), st.booleans())
def test_pooling_matches_dense(layer, reduction, submanifold):
    _, shape, coords, features, weight, dilation, stride, _ = layer
    kernel = weight.shape[1:-1]
    padding = [k // 2 * d for k, d in zip(kernel, dilation, strict=True)]
    if submanifold:
        neighbors, stride = sparse.neighbors(coords, kernel, dilation), [1] * len(kernel)
    else:
        neighbors = sparse.strided_neighbors(coords, shape[1:], kernel, stride, padding, dilation)
    grid = np.full((*shape, features.shape[1]), np.nan)
    grid[tuple(coords.T)] = features
    grid = np.pad(grid, [(0, 0), *((p, p) for p in padding), (0, 0)], constant_values=np.nan)
    taps = [grid[window][tuple(neighbors.coords.T)] for _, window in windows(grid.shape, kernel, stride, dilation)]
    found = sparse.pool(features, neighbors, reduction)
    assert found.dtype == features.dtype
    assert_close(found, getattr(np, f"nan{reduction}")(taps, axis=0))


@pytest.mark.parametrize("reduction", ["max", "mean", "sum"])
def test_pooling_many_rows_on_any_number_of_threads(reduction):
    rng = np.random.default_rng(3)
    coords = rng.integers(0, [3, 25, 25], (20_000, 3))
    coords[:, 0] *= 2
    features, reduce = normal(rng, len(coords), 5) - 4, getattr(np, reduction)

    def run(threads):
        strop.set_threads(threads)
        merged = sparse.merging_neighbors(coords, (25, 25))
        return (
            merged.coords,
            sparse.pool(features, merged, reduction),
            sparse.global_pool(features, coords, 5, reduction),
        )

    cells, merged, members = first = run(1)
    assert [array.tobytes() for array in run(3)] == [array.tobytes() for array in first]
    expected_cells, groups = np.unique(coords, axis=0, return_inverse=True)
    np.testing.assert_array_equal(cells, expected_cells)
    assert_close(merged, np.array([reduce(features[groups == group], axis=0) for group in range(len(cells))]))
    wide = features.astype(np.float64)
    assert_close(members[::2], np.array([reduce(wide[coords[:, 0] == member], axis=0) for member in (0, 2, 4)]))
    assert not members[1::2].any()


def test_pooling_keeps_nan_and_infinity_and_gives_zero_for_no_rows():
    coords, features = [[0, 0], [0, 1], [0, 4]], [[np.nan, 1, -np.inf], [1, np.nan, -np.inf], [5, 5, 5]]
    down = sparse.strided_neighbors(coords, [5], 2)  # Its windows end before the last voxel.
    expected = [np.nan, np.nan, -np.inf]
    np.testing.assert_array_equal(coarse := sparse.pool(features, down), [expected])
    np.testing.assert_array_equal(sparse.pool(coarse, down.inverse(), "mean"), [expected, expected, [0, 0, 0]])
    np.testing.assert_array_equal(sparse.global_pool(features, coords, 1), [[np.nan, np.nan, 5]])


def test_a_transposed_grid_may_fill_int32():
    top = 2**30 - 1
    up = sparse.transposed_neighbors([[0, top, 0, top, top], [3, 0, 0, 0, 0]], [top + 1] * 4, (1, 1, 1, 2), 2, 0, 1, -1)
    last = 2 * top
    assert (up.spatial_shape, up.coords.tolist()) == ((last, last, last, last + 1), [[3, 0, 0, 0, 0], [3, 0, 0, 0, 1]])
    up = sparse.transposed_neighbors([[0, top, top, top]], [top + 1] * 3, 1)
    assert up.coords.tolist() == [[0, last, last, last]]


def test_bits_depend_on_neither_threads_nor_order_nor_position():
    rng = np.random.default_rng(0)
    shape = (2, 40, 41, 42)
    coords = random_coords(rng, shape, 0.3)
    features, weight = normal(rng, len(coords), 16), sparse.PackedWeight(raw := normal(rng, 16, 3, 3, 3, 16))

    def run(coords, features, size=shape[1:]):
        down = sparse.strided_neighbors(coords, size, padding=1)
        coarse = sparse.conv(features, down, weight)
        return sparse.conv(features, sparse.neighbors(coords), weight), sparse.conv(coarse, down.inverse(), weight)

    first = np.hstack(run(coords, features))
    grid = densify(coords, features, shape)
    assert_close(first[:, :16], dense_conv(grid, raw, [1] * 3, [1] * 3, [1] * 3)[tuple(coords.T)])
    geometry = ([2] * 3, [1] * 3, [1] * 3)
    assert_close(
        first[:, 16:], dense_transposed(dense_conv(grid, raw, *geometry), raw, shape, *geometry)[tuple(coords.T)]
    )
    for threads in (1, 2, 5):
        strop.set_threads(threads)
        assert np.hstack(run(coords, features)).tobytes() == first.tobytes()
    order = np.lexsort(coords.T[::-1])
    assert np.hstack(run(coords[order], features[order])).tobytes() == first[order].tobytes()
    # So far out, keys need more than 64 bits.
    far = coords + np.int32(2**31 - 1 - 43 - 2)
    size = [2**31 - 2 - 44 + n for n in shape[1:]]
    assert np.hstack(run(far, features, size)).tobytes() == first.tobytes()


@pytest.mark.parametrize("count", [0, 1])
def test_no_voxel_and_one_voxel(count):
    coords, features = np.zeros((count, 4), np.int32), np.full((count, 1), 2, np.float32)
    weight = np.arange(27, dtype=np.float32).reshape(1, 3, 3, 3, 1)
    down = sparse.strided_neighbors(coords, (4, 4, 4), padding=1)
    for neighbors in (sparse.neighbors(coords), down, down.inverse()):
        np.testing.assert_array_equal(sparse.conv(features, neighbors, weight, [0.5]), np.full((count, 1), 26.5))


def test_infinity_reaches_only_neighbours():
    neighbors = sparse.neighbors([[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 2], [1, 0, 0, 0]])
    found = sparse.conv([[np.inf], [1], [1], [1]], neighbors, np.ones((1, 3, 3, 3, 1)))
    assert found[:, 0].tolist() == [np.inf, np.inf, 2, 1]


def test_views_and_out():
    rng = np.random.default_rng(1)
    coords = random_coords(rng, (1, 6, 6, 6), 0.4)
    features, weight = normal(rng, len(coords), 8)[:, ::2], normal(rng, 4, 3, 3, 3, 5).T
    expected = sparse.conv(features.copy(), sparse.neighbors(coords), weight.copy())
    out = np.empty_like(expected, np.float16)
    assert sparse.conv(features, sparse.neighbors(np.asfortranarray(coords, np.int64)), weight, out=out) is out
    np.testing.assert_array_equal(out, expected.astype(np.float16))


def test_weight_layouts():
    for kernel in ((3, 1, 5), (2, 3, 2), (3, 5)):
        weight = normal(np.random.default_rng(2), 4, *kernel, 6)
        last_fastest = list(itertools.product(*map(range, kernel)))
        first_fastest = sorted(last_fastest, key=lambda tap: tap[::-1])

        def stack(taps, weight=weight):
            return np.stack([weight[(slice(None), *tap)].T for tap in taps])

        layouts = {
            "spconv2": weight,
            "spconv1": stack(last_fastest).reshape(*kernel, 6, 4),
            "torch": stack(last_fastest).T.reshape(4, 6, *kernel),
            "minkowski": stack(first_fastest),
            "torchsparse": stack(first_fastest if len(first_fastest) % 2 else last_fastest),
        }
        for layout, values in layouts.items():
            np.testing.assert_array_equal(sparse.convert_weight(values, layout, kernel), weight, layout)
    assert sparse.convert_weight(np.ones((125, 2, 3)), "minkowski").shape == (3, 5, 5, 5, 2)
    one_tap, neighbors = np.arange(1.0, 7).reshape(3, 1, 1, 1, 2), sparse.neighbors([[0, 0, 0, 0]], 1)
    assert sparse.conv([[1.0, 10]], neighbors, one_tap).tolist() == [[21, 43, 65]]
    assert sparse.conv([[1.0, 10]], neighbors, sparse.convert_weight(one_tap, "spconv2")).tolist() == [[41, 52, 63]]


TWO = [[0, 1, 2, 3], [1, 4, 5, 6]]
ROWS, WEIGHT = np.ones((2, 4), np.float32), np.ones((4, 3, 3, 3, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "parts"),
    [
        (lambda: sparse.neighbors([*TWO, TWO[0]]), ["rows 0 and 2", "[0, 1, 2, 3]"]),
        (lambda: sparse.strided_neighbors([*TWO, TWO[1]], (8, 8, 8)), ["rows 1 and 2"]),
        (lambda: sparse.neighbors([*TWO, [0, 0, -1, 0]]), ["row 2", "negative"]),
        (lambda: sparse.neighbors([*TWO, [0, 0, 2**32, 0]]), ["row 2", "int32"]),
        (lambda: sparse.neighbors(TWO, spatial_shape=(8, 5, 8)), ["row 1", "below 5", "spatial_shape"]),
        (lambda: sparse.neighbors([[0, 1, 7]], spatial_shape=(8, 7)), ["row 0", "column 2 must be below 7"]),
        (lambda: sparse.neighbors(TWO, batch_size=1), ["row 1", "batch_size"]),
        (lambda: sparse.neighbors([[1, 2, 3]]), ["[1, 3]", "batch column"]),
        (lambda: sparse.neighbors(np.ones((2, 4))), ["integers", "float64"]),
        (lambda: sparse.neighbors(TWO, 2), ["odd"]),
        (lambda: sparse.neighbors(TWO, 1001), ["taps"]),
        (lambda: sparse.neighbors(TWO, 3.0), ["kernel_size", "integer"]),
        (lambda: sparse.neighbors(TWO, (3,) * 5), ["1 to 4 axes"]),
        (lambda: sparse.neighbors([[2**31 - 1] * 5], (3,) * 4), ["159 bits", "towards zero"]),
        (lambda: sparse.transposed_neighbors(TWO, (8, 8, 8), padding=9), ["padding leaves nothing"]),
        (lambda: sparse.transposed_neighbors(TWO, (8, 8, 2**30)), ["outgrows int32"]),
        (lambda: sparse.merging_neighbors(TWO, None), ["spatial_shape"]),
        (lambda: sparse.pool(ROWS[:1], sparse.neighbors(TWO)), ["[1, 4]", "2 rows"]),
        (lambda: sparse.pool(ROWS, sparse.neighbors(TWO), "min"), ["max, mean or sum", "min"]),
        (lambda: sparse.pool(ROWS, sparse.neighbors(TWO), out=ROWS), ["in place"]),
        (lambda: sparse.global_pool(ROWS, TWO, 1), ["row 1", "batch_size of 1"]),
        (lambda: sparse.global_pool(ROWS, TWO, 3, out=ROWS.copy()), ["[2, 4]", "[3, 4]"]),
        (lambda: sparse.neighbors(TWO, (3, 3, 3), (1, 1)), ["dilation is [1, 1]"]),
        (lambda: sparse.neighbors(TWO, 3, 0), ["dilation"]),
        (lambda: sparse.neighbors(TWO).inverse(), ["no inverse"]),
        (lambda: sparse.strided_neighbors(TWO, (8, 8, 8), 9), ["does not fit"]),
        (lambda: sparse.conv(ROWS[:1], sparse.neighbors(TWO), WEIGHT), ["[1, 4]", "[2, 4]"]),
        (lambda: sparse.conv(ROWS[:, :3], sparse.neighbors(TWO), WEIGHT), ["[2, 3]", "[4, 3, 3, 3, 4]"]),
        (lambda: sparse.conv(ROWS, sparse.neighbors(TWO, 5), WEIGHT), ["[4, 3, 3, 3, 4]", "[5, 5, 5]"]),
        (lambda: sparse.conv(ROWS, sparse.neighbors(TWO), WEIGHT[0, 0]), ["[3, 3, 4]"]),
        (lambda: sparse.conv(ROWS, sparse.neighbors(TWO), WEIGHT[:0]), ["[0, 3, 3, 3, 4]"]),
        (lambda: sparse.conv(ROWS, sparse.neighbors(TWO), WEIGHT, ROWS), ["bias", "[2, 4]", "[4]"]),
        (lambda: sparse.conv(ROWS.astype(np.uint16), sparse.neighbors(TWO), WEIGHT), ["features", "uint16"]),
        (lambda: sparse.conv(ROWS, TWO, WEIGHT), ["neighbors", "list"]),
        (lambda: sparse.conv(ROWS, sparse.neighbors(TWO), WEIGHT, out=ROWS), ["in place"]),
        (lambda: sparse.conv(ROWS, sparse.neighbors(TWO), WEIGHT, out=ROWS[:1].copy()), ["[1, 4]", "[2, 4]"]),
        (lambda: sparse.conv(ROWS, sparse.neighbors(TWO), WEIGHT, out=ROWS.copy("F")), ["contiguous"]),
        (lambda: sparse.convert_weight(np.ones((9, 2, 2)), "minkowski"), ["[9, 2, 2]", "kernel_size"]),
        (lambda: sparse.convert_weight(WEIGHT, "onnx"), ["onnx"]),
    ],
)
def test_errors_name_the_row_or_the_shapes(call, parts):
    with pytest.raises(strop.Error) as caught:
        call()
    assert all(part in str(caught.value) for part in parts), caught.value


def run_python(script):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("make", ["neighbors(coords)", "strided_neighbors(coords, [1024] * 3, padding=1)"])
def test_two_million_voxels_need_little_beyond_their_data(make):
    spare = run_python(f"""
        import numpy as np, strop
        def resident(field):
            return 1024 * int(open("/proc/self/status").read().split(field)[1].split()[0])
        before, count = resident("VmRSS:"), 2_000_000
        coords = np.zeros((count, 4), np.int32)
        for first in range(0, count, 10_000):
            cells = np.arange(first, first + 10_000) * 0x9E3779B1 % 2**30
            coords[first : first + 10_000, 1:] = np.stack(np.unravel_index(cells, [1024] * 3), 1)
        features = np.ones((count, 4), np.float32)
        neighbors = strop.sparse.{make}
        out = strop.sparse.conv(features, neighbors, np.ones((4, 3, 3, 3, 4), np.float32))
        assert out.sum(dtype=np.float64) == 16 * neighbors.pairs
        print(resident("VmHWM:") - before - coords.nbytes - features.nbytes - out.nbytes - neighbors.nbytes)
    """)
    assert int(spare) < 100e6


def test_a_signal_interrupts_a_convolution():
    written = run_python("""
        import signal, numpy as np, strop
        strop.set_threads(1)
        neighbors = strop.sparse.neighbors(np.argwhere(np.ones((1, 40, 40, 40))), 7)
        weight = strop.sparse.PackedWeight(np.ones((128, 7, 7, 7, 128), np.float32))
        features, out = np.ones((64000, 128), np.float32), np.zeros((64000, 128), np.float32)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            strop.sparse.conv(features, neighbors, weight, out=out)
        except KeyboardInterrupt:
            print(out[-1, 0])
    """)
    assert written == "0.0\n"


def test_bench_reports_a_failed_case_and_compares_files(strop_cli, tmp_path):
    quick = ["--rounds", 1, "--sample-ms", 0, "--json"]
    done = strop_cli("bench", "sparse", "--case", "5000x8", "--case", "8x16", "--occupancy", 1, *quick)
    assert done.returncode == 1 and "5000x8" in done.stderr
    report = json.loads(done.stdout)
    assert ["error" in case for case in report["cases"]] == [True, False, True, False]
    full = report["cases"][1]
    assert (full["voxels"], full["taps_per_voxel"]) == (512, 22**3 / 512)
    assert full["useful_flops_per_second"] == pytest.approx(2 * 22**3 * 16 * 16 / full["conv_seconds"])

    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for path in paths:
        path.write_text(json.dumps(report | {"machine": report["machine"] | {"cpu": path.stem}}))
    rows = json.loads(strop_cli("bench", "sparse", "--compare", *paths, "--json").stdout)["cases"]
    assert [(row["cpu"], row.get("voxels")) for row in rows[:4]] == [("a", None), ("b", None), ("a", 512), ("b", 512)]
    paths[1].write_text("{}")
    refused = strop_cli("bench", "sparse", "--compare", *paths)
    assert refused.returncode == 1 and "b.json" in refused.stderr
    for arguments in (["--occupancy", 0], ["--case", "64"], ["--compare"]):
        assert strop_cli("bench", "sparse", *arguments).returncode == 2
