"""The parts of bench/ that need no peer."""

import argparse
import importlib
import math
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module


def test_rounds_rotate_pair_and_keep_failures(load):
    side_by_side = load("bench.common.side_by_side")

    def contender(*speeds):
        remaining = list(speeds)

        def turn():
            if (speed := remaining.pop(0)) is None:
                raise side_by_side.BenchError("crashed")
            return {"speed": speed}

        return turn

    contenders = {"a": contender(4, 1, 16), "b": contender(1, 1, 8), "c": contender(1, None, 1)}
    rounds = side_by_side.run_rounds(contenders, 3)
    assert ["".join(order) for order in rounds.orders] == ["abc", "bca", "cab"]
    assert rounds.ratio("a", "b", "speed") == {"median": 2, "min": 1, "max": 4}
    assert side_by_side.show(rounds.ratio("a", "c", "speed")) == "INCOMPLETE"
    assert rounds.errors() == ["c, round 2: crashed"]


def test_a_worker_returns_its_result_or_its_failure(load):
    side_by_side = load("bench.common.side_by_side")
    assert side_by_side.call_in_process("bench.common.side_by_side.spread_of", values=[3, 1, 2])["median"] == 2
    with pytest.raises(side_by_side.BenchError, match="no median"):
        side_by_side.call_in_process("bench.common.side_by_side.spread_of", values=[])


def test_a_staying_worker_keeps_its_state_and_then_its_failure(load):
    side_by_side = load("bench.common.side_by_side")
    worker = side_by_side.Worker("random.Random", x=0)
    assert [round(worker.call("random"), 3) for _ in range(2)] == [0.844, 0.758]
    for method in ("absent", "random"):
        with pytest.raises(side_by_side.BenchError, match="no attribute 'absent'"):
            worker.call(method)
    worker.close()


def test_only_a_benchmarks_results_are_replaced(load, tmp_path):
    side_by_side = load("bench.common.side_by_side")
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(argparse.ArgumentTypeError, match="overwritten"):
        side_by_side.results_folder(str(tmp_path))
    side_by_side.save_results(tmp_path / "new", {}, "")
    assert side_by_side.results_folder(str(tmp_path / "new")) == tmp_path / "new"


def test_table_cells_stay_text(load):
    assert load("bench.common.side_by_side").table([{"name": "a|<b>\nc"}]) == "| name |\n| --- |\n| a\\|\\<b\\> c |\n"


def test_kl_divergence_is_from_the_reference(load):
    reference, other = np.log(np.float32([[0.5, 0.5]])) + 1000, np.log(np.float32([[0.9, 0.1]]))
    expected = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert load("bench.quantize.divergence").kl_divergence(reference, other) == pytest.approx([expected], rel=1e-5)


def test_the_random_shapes_have_the_published_parameter_counts(load):
    checkpoints = load("bench.common.random_checkpoints")
    for name, published in {"smollm2-135m": 134_515_008, "llama-3.2-1b": 1_235_814_400}.items():
        assert sum(map(math.prod, checkpoints.tensor_shapes(checkpoints.SHAPES[name]).values())) == published
