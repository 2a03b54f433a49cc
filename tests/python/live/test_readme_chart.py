"""The README's chart, which needs matplotlib."""

import importlib
import xml.etree.ElementTree as ET
from pathlib import Path


def point(engine, name, megabytes, news, code):
    scores = {"prose": {"mean_kl": 9}, "news": {"mean_kl": news}, "code": {"mean_kl": code}}
    return {"engine": engine, "name": name, "bytes": megabytes * 10**6, "scores": scores}


def test_each_point_is_drawn_at_its_size_and_its_mean_of_news_and_code(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    chart = importlib.import_module("bench.quantize.readme_chart")
    points = [point("Strop", "--bits 4", 900, 0.01, 0.03), point("ik_llama.cpp", "<$Q4$>", 950, 0.04, 0.06)]
    headline = chart.headline_of({"model": "owner/model", "tokens": 100, "points": points})
    (axes,) = chart.plot(headline).axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[900, 0.02]], [[950, 0.05]]]
    svg = chart.draw(headline)
    assert {"<$Q4$>", "Quality against size: model"} <= set(ET.fromstring(svg).itertext())
    assert chart.draw(headline) == svg
