"""Draws the README's chart of Strop's speed over llama.cpp's, from the few figures in docs/benchmarks/speed.json.

Given the results.json of bench/llama_cpp/compare.py, or those of several parts, it first replaces these figures:

    pip install matplotlib
    python3 -m bench.llama_cpp.readme_chart results/results.json
"""

import argparse
import io
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.common.side_by_side import BenchError, Figures, atomically

NAMES = {"smollm2-135m": "SmolLM2-135M", "llama-3.2-1b": "Llama 3.2 1B", "gemma-4-e2b": "Gemma 4 E2B"}
NAMES |= {"granite-3.1-1b-a400m": "Granite 3.1 1B", "qwen3.5-0.8b": "Qwen3.5 0.8B"}
# An image cannot know the page's colour, so each of these has a contrast of 4 or more on white and on near-black.
INK = "#717b86"
COLOURS = {"decode": "#2f7fd8", "prefill": "#c4610f"}
TITLE = "Strop's speed as a multiple of llama.cpp's"


def bar_of(label: str, phase: str, figures: Figures) -> dict[str, Any]:
    if figures["ratio"] is None:
        raise BenchError(f"{label}: a round of {phase} failed, so it has no figure. Measure it again")
    speeds = {engine: round(figures[engine]["median"], 1) for engine in ("strop", "peer")}
    return {"phase": phase, "label": label, **speeds, **{key: round(x, 3) for key, x in figures["ratio"].items()}}


def bars_of(results: Figures) -> Iterator[dict[str, Any]]:
    for case in results["speed"] + results["depth"]:
        label = f"{NAMES[case['shape']]}, {case['weights']}"
        label += f", after {case['depth']:,} tokens" if "depth" in case else ""
        yield from (bar_of(label, phase, case[phase]) for phase in COLOURS if phase in case)


def setting_of(results: Figures) -> dict[str, Any]:
    machine, peer = results["machine"], results["peer"]
    return {
        "cpu": machine["cpu"],
        "threads": machine["threads"],
        "strop_isa": machine["isa"],
        "peer": f"llama-cpp-python {peer['llama_cpp_python']}",
        "peer_isa": peer["isa"],
    }


def headline_of(runs: Sequence[Figures]) -> dict[str, Any]:
    """Where two runs have the same case, the later one counts."""
    if any(setting_of(run) != setting_of(runs[0]) for run in runs):
        raise BenchError("these results come from different machines or settings, so one chart cannot hold them")
    bars = {(bar["phase"], bar["label"]): bar for run in runs for bar in bars_of(run)}
    if not bars:
        raise BenchError("these results hold no speed. Run the part speed, gemma or depth")
    return {**setting_of(runs[0]), "bars": list(bars.values())}


def speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{1 if tokens_per_second < 100 else 0}f}"


def plot(headline: Figures) -> Figure:
    # Each phase has a row for its heading, and then one for each bar.
    rows: list[tuple[str, Figures | None]] = []
    for phase in COLOURS:
        if bars := [bar for bar in headline["bars"] if bar["phase"] == phase]:
            rows += [(phase, bar) for bar in (None, *bars)]
    height = 0.26 * len(rows) + 1.2
    figure = Figure(figsize=(8.8, height))
    axes = figure.add_axes((0.34, 0.6 / height, 0.42, 1 - 1.2 / height))
    axes.set(xlim=(0, max(1, *(bar["max"] for bar in headline["bars"]))), ylim=(len(rows) - 0.5, -0.5))
    axes.set_axis_off()

    def write(x: float, y: float, content: str, **style: Any) -> None:
        """`x` is a share of the figure's width, and `y` a row."""
        axes.annotate(
            content, (x, y), xycoords=("figure fraction", "data"), annotation_clip=False, va="center", **style
        )

    for row, (phase, bar) in enumerate(rows):
        colour = COLOURS[phase]
        if bar is None:
            write(0.005, row, phase.capitalize(), color=colour, weight="bold")
            continue
        spread = [[bar["median"] - bar["min"]], [bar["max"] - bar["median"]]]
        axes.barh(row, bar["median"], 0.66, color=colour, alpha=0.5, xerr=spread, ecolor=colour, capsize=3)
        ratio = f"{bar['median']:.2f}×"
        axes.annotate(
            ratio, (bar["max"], row), (6, 0), textcoords="offset points", va="center", color=colour, weight="bold"
        )
        write(0.005, row, bar["label"])
        write(0.92, row, speed(bar["strop"]), ha="right")
        write(0.995, row, speed(bar["peer"]), ha="right")
    axes.axvline(1, ymax=1 - 1 / len(rows), color=INK, linestyle="--")
    axes.text(1, 0, "llama.cpp = 1", ha="center", va="center")
    write(0.995, 0, "tokens/s, Strop and llama.cpp", ha="right")
    write(0.005, -1.8, TITLE, size=13, weight="bold")
    notes = (
        "Random weights of each shape; q8 against Q8_0 and q4 against Q4_0. Median and range of paired rounds.\n"
        f"{headline['cpu']}, {headline['threads']} threads. "
        f"Strop on {headline['strop_isa']}; {headline['peer']} on {headline['peer_isa']}."
    )
    write(0.005, len(rows) + 0.8, notes, size=9)
    return figure


def svg_of(make: Callable[[], Figure], title: str) -> str:
    """The same figures give the same bytes, and text stays text."""
    svg = io.StringIO()
    with matplotlib.rc_context():
        matplotlib.rc("svg", fonttype="none", hashsalt="strop")
        matplotlib.rc("text", color=INK, parse_math=False)
        matplotlib.rc("font", **{"sans-serif": ["Helvetica", "Arial", "DejaVu Sans"]})
        metadata = {"Title": title, "Date": None, "Creator": None}
        make().savefig(svg, format="svg", transparent=True, metadata=metadata)
    return svg.getvalue()


def draw(headline: Figures) -> str:
    return svg_of(lambda: plot(headline), TITLE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="*", type=Path, help="none: draw the figures that speed.json has")
    parser.add_argument(
        "--folder", type=Path, default=Path(__file__).parents[2] / "docs/benchmarks", help="of speed.json and .svg"
    )
    options = parser.parse_args()
    if options.results:
        headline = headline_of([json.loads(path.read_text()) for path in options.results])
        with atomically(options.folder / "speed.json") as partial:
            partial.write_text(json.dumps(headline, indent=1) + "\n")
    with atomically(options.folder / "speed.svg") as partial:
        partial.write_text(draw(json.loads((options.folder / "speed.json").read_text())), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as failure:
        raise SystemExit(f"readme_chart: {failure}") from None
    except (KeyError, TypeError, ValueError) as failure:
        raise SystemExit(f"readme_chart: this is no results.json of bench/llama_cpp/compare.py ({failure!r})") from None
