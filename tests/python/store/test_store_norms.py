"""Leaving out rows of outlying norm."""

import pickle

import numpy as np
import pytest

import strop

HUGE = {"a": [0, 17, 18, 999], "b": [18, 500]}


def write(path, taps, dtype="f32", **options):
    widths = {name: rows.shape[1] for name, rows in taps.items()}
    numbers = np.arange(len(taps["a"])) + options.pop("first", 0)
    with strop.Store.create(path, widths, dtype, special_tokens=[1], shard_rows=128, **options) as writer:
        writer.append(taps, tokens=numbers, documents=numbers // 10, positions=numbers % 10)
    return strop.Store(path)


@pytest.fixture
def taps():
    generator = np.random.default_rng(0)
    made = {name: generator.standard_normal((1000, width), np.float32) for name, width in [("a", 45), ("b", 7)]}
    for name, rows in HUGE.items():
        made[name][rows] *= 100
    return made


def visited(store, names, **options):
    return np.concatenate([rows for _, rows in store.batches(names, 64, with_rows=True, **options)]).tolist()


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "q8"])
def test_norms_are_numpys_of_the_stored_values(tmp_path, taps, dtype):
    store = write(tmp_path, taps, dtype)
    norms = np.linalg.norm(store.read("a", slice(None)).astype(np.float64), axis=1)
    assert store.median_norm("a") == pytest.approx(np.median(norms), rel=1e-12)
    assert store.rows_above_norm("a", 7).tolist() == np.flatnonzero(norms > 7).tolist()


def test_the_median_of_a_large_store_is_not_that_of_its_start(tmp_path):
    store = write(tmp_path / "store", {"a": np.arange(1, 2, 1 / 20_000)[:, None]})
    assert store.median_norm("a") == pytest.approx(1.5, abs=0.01)


def test_outliers_are_left_out_before_shuffling_and_rows_keep_their_labels(tmp_path, taps):
    store = write(tmp_path, taps)
    assert sorted(visited(store, "a", max_norm_ratio=10)) == sorted(set(range(1000)) - {*HUGE["a"]})
    options = {"max_norm_ratio": 10, "skip_special": True, "min_position": 1, "skip_rows": [7, 3, 7, 17]}
    left_out = {*HUGE["a"], *HUGE["b"], 1, *range(0, 1000, 10), 3, 7}
    batches = list(store.batches(["a", "b"], 64, with_rows=True, **options))
    assert {len(rows) for _, rows in batches[:-1]} == {64}
    assert sorted(visited(store, ["a", "b"], **options)) == sorted(set(range(1000)) - left_out)
    for values, rows in batches:
        assert np.array_equal(values["a"], taps["a"][store.labels(rows).tokens])
    assert visited(store, ["a", "b"], start=5, **options) == visited(store, ["a", "b"], **options)[5 * 64 :]


def test_a_merged_store_gives_the_same_order(tmp_path, taps):
    halves = [{name: rows[first : first + 500] for name, rows in taps.items()} for first in (0, 500)]
    parts = [write(tmp_path / str(i), half, part=(i, 2), first=500 * i).path for i, half in enumerate(halves)]
    merged, whole = strop.Store.merge(parts, tmp_path / "merged"), write(tmp_path / "whole", taps)
    assert visited(merged, "a", max_norm_ratio=1.1) == visited(whole, "a", max_norm_ratio=1.1)


def test_a_worker_does_not_read_the_tap_again(tmp_path, taps):
    store = write(tmp_path, taps)
    store.batches("a", 10, max_norm_ratio=10)
    worker = pickle.loads(pickle.dumps(store))
    (tmp_path / "shard-0000003.safetensors").unlink()
    assert len(worker.batches("a", 1, max_norm_ratio=10)) == 996


def test_rows_that_are_not_finite_are_outliers(tmp_path, taps):
    taps["a"][5, 44], taps["a"][6, 0] = np.nan, -np.inf
    store = write(tmp_path, taps)
    assert store.rows_above_norm("a", 10 * store.median_norm("a")).tolist() == sorted([*HUGE["a"], 5, 6])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a", {"max_norm_ratio": 0}, "max_norm_ratio must be a finite number above 0"),
        ("a", {"max_norm_ratio": float("nan")}, "max_norm_ratio must be"),
        ("a", {"skip_rows": [1000]}, "row 1000 of skip_rows"),
        ("a", {"skip_rows": [-1]}, "row -1 of skip_rows"),
        ("a", {"skip_rows": [True]}, "skip_rows must be a sequence of integers"),
        ("b", {"max_norm_ratio": 10}, "median norm of b is 0"),
        ("c", {"max_norm_ratio": 10}, "no tap named"),
    ],
)
def test_bad_limits_are_refused(tmp_path, taps, name, options, message):
    taps["b"][:600] = 0
    with pytest.raises(strop.Error, match=message):
        write(tmp_path, taps).batches(name, 10, **options)
