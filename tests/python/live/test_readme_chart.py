"""The README's chart, which needs matplotlib."""

import importlib
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest


@pytest.fixture
def chart(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    return importlib.import_module("bench.llama_cpp.readme_chart")


def run(**parts):
    machine = {"cpu": "<$CPU$>", "threads": 2, "isa": "avx2"}
    return {"machine": machine, "peer": {"llama_cpp_python": "1", "isa": "AVX2"}, "speed": [], "depth": []} | parts


def case(ratio, **more):
    spread = ratio and {"median": ratio, "min": ratio, "max": ratio}
    figures = {"ratio": spread, "strop": spread, "peer": spread}
    return [{"shape": "llama-3.2-1b", "weights": "q4", "decode": figures, **more}]


def test_each_ratio_is_drawn_to_scale(chart):
    headline = chart.headline_of([run(speed=case(9)), run(speed=case(3), depth=case(0.75, depth=4096))])
    (axes,) = chart.plot(headline).axes
    assert [bar.get_width() for bar in axes.patches] == [3, 0.75] and axes.get_xlim()[0] == 0
    svg = chart.draw(headline)
    texts = set(ET.fromstring(svg).itertext())
    assert {"3.00×", "0.75×", "Llama 3.2 1B, q4, after 4,096 tokens"} <= texts
    assert any(text.startswith("<$CPU$>, 2 threads") for text in texts)
    assert chart.draw(headline) == svg


def test_a_failed_round_is_refused(chart):
    with pytest.raises(chart.BenchError, match="failed"):
        chart.headline_of([run(speed=case(None))])
