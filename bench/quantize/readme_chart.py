"""Draws the README's chart of quality against size, from a results.json of bench.quantize.compare.

It needs matplotlib. The figures that it draws are saved beside the chart, as quality.json:

    python -m bench.quantize.readme_chart results/results.json
"""

import argparse
import io
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from bench.common.side_by_side import Figures, atomically, run_script
from bench.quantize.compare import news_and_code

TITLE = "Quality against size"
# An image cannot know the page's colour, so this has a contrast of 4 or more on white and on near-black.
INK = "#717b86"
STYLES = {"Strop": ("#2f81f7", "o-"), "Strop, uncalibrated": ("#2f81f7", "x"), "ik_llama.cpp": ("#d9822b", "s")}


def headline_of(results: Figures) -> Figures:
    points = [
        {key: point[key] for key in ("engine", "name", "bytes")} | {"mean_kl": round(news_and_code(point), 5)}
        for point in results["points"]
    ]
    return {"model": results["model"], "tokens": 2 * results["tokens"], "points": points}


def plot(headline: Figures) -> Figure:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.add_subplot(yscale="log")
    for engine, (colour, style) in STYLES.items():
        points = [point for point in headline["points"] if point["engine"] == engine]
        places = [(point["bytes"] / 1e6, point["mean_kl"]) for point in points]
        if places:
            label = f"{engine}, with an importance matrix" if engine == "ik_llama.cpp" else engine
            axes.plot(*zip(*places, strict=True), style, color=colour, label=label)
        for point, place in zip(points, places, strict=True):
            if engine != "Strop":
                axes.annotate(point["name"], place, xytext=(6, 3), textcoords="offset points", size=9)
    axes.set_title(f"{TITLE}: {Path(headline['model']).name}", loc="left", weight="bold")
    axes.set_xlabel("MB", color=INK)
    axes.set_ylabel("mean KL divergence on news and code\n(lower is better)", color=INK)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(which="both", colors=INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(INK)
    axes.margins(0.13)
    axes.grid(color=INK, alpha=0.2)
    axes.legend(frameon=False)
    return figure


def draw(headline: Figures) -> str:
    """The same figures give the same bytes, and text stays text."""
    svg = io.StringIO()
    with matplotlib.rc_context():
        matplotlib.rc("svg", fonttype="none", hashsalt="strop")
        matplotlib.rc("text", color=INK, parse_math=False)
        matplotlib.rc("font", **{"sans-serif": ["Helvetica", "Arial", "DejaVu Sans"]})
        metadata = {"Title": TITLE, "Date": None, "Creator": None}
        plot(headline).savefig(svg, format="svg", transparent=True, metadata=metadata)
    return svg.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="?", type=Path, help="none: draw the figures that quality.json has")
    parser.add_argument(
        "--folder", type=Path, default=Path(__file__).parents[2] / "docs/benchmarks", help="of quality.json and .svg"
    )
    options = parser.parse_args()
    figures = options.folder / "quality.json"
    if options.results:
        with atomically(figures) as partial:
            partial.write_text(json.dumps(headline_of(json.loads(options.results.read_text())), indent=1) + "\n")
    with atomically(options.folder / "quality.svg") as partial:
        partial.write_text(draw(json.loads(figures.read_text())), encoding="utf-8")


if __name__ == "__main__":
    run_script(main)
