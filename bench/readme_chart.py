"""Draws the README's chart of Strop's speed over llama.cpp's, from the few figures in docs/benchmarks/speed.json.

Given the results.json of llama_cpp_compare.py, or those of several parts, it first replaces these figures:

    python3 bench/readme_chart.py results/results.json
"""

import argparse
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from side_by_side import BenchError, Figures, atomically

NAMES = {"smollm2-135m": "SmolLM2-135M", "llama-3.2-1b": "Llama 3.2 1B", "gemma-4-e2b": "Gemma 4 E2B"}
# An image cannot know the page's colour, so each of these has a contrast of 4 or more on white and on near-black.
INK = "#717b86"
COLOURS = {"decode": "#2f7fd8", "prefill": "#c4610f"}
WIDTH, BARS_LEFT, BARS_WIDTH, ROW = 840, 290, 340, 24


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


def text(x: float, y: float, content: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}"{style}>{escape(content)}</text>'


def speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{1 if tokens_per_second < 100 else 0}f}"


def draw(headline: Figures) -> str:
    bars, bold = headline["bars"], ' font-weight="600"'
    most = math.ceil(2 * max(1, *(bar["max"] for bar in bars))) / 2

    def x_of(ratio: float) -> float:
        return BARS_LEFT + BARS_WIDTH * ratio / most

    title = "Strop's speed as a multiple of llama.cpp's"
    shapes, y = [text(0, 20, title, style=f'{bold} font-size="17"')], 24
    shapes += [text(x_of(1), 52, "llama.cpp = 1", "middle"), text(WIDTH, 52, "tokens/s, Strop and llama.cpp", "end")]
    for phase, colour in COLOURS.items():
        if rows := [bar for bar in bars if bar["phase"] == phase]:
            y += ROW + 4
            shapes.append(text(0, y, phase.capitalize(), style=f'{bold} fill="{colour}"'))
        for bar in rows:
            y += ROW
            length, low, high = x_of(bar["median"]) - BARS_LEFT, x_of(bar["min"]), x_of(bar["max"])
            shapes += [
                text(0, y, bar["label"]),
                f'<rect x="{BARS_LEFT}" y="{y - 13}" width="{length:.1f}" height="16" fill="{colour}" opacity="0.5"/>',
                f'<path d="M{low:.1f} {y - 9}v8m0-4H{high:.1f}m0-4v8" stroke="{colour}" stroke-width="1.5"/>',
                text(high + 8, y, f"{bar['median']:.2f}×", style=f'{bold} fill="{colour}"'),
                text(WIDTH - 64, y, speed(bar["strop"]), "end"),
                text(WIDTH, y, speed(bar["peer"]), "end"),
            ]
    shapes.append(f'<path d="M{x_of(1):.1f} 58V{y + 10}" stroke="{INK}" stroke-width="1.5" stroke-dasharray="4 3"/>')
    notes = [
        "Random weights of each shape; q8 against Q8_0 and q4 against Q4_0. Median and range of paired rounds.",
        f"{headline['cpu']}, {headline['threads']} threads. "
        f"Strop on {headline['strop_isa']}; {headline['peer']} on {headline['peer_isa']}.",
    ]
    shapes += [text(0, y + 34 + 18 * line, note, style=' font-size="12.5"') for line, note in enumerate(notes)]
    size = f'width="{WIDTH + 8}" height="{y + 60}" viewBox="-4 0 {WIDTH + 8} {y + 60}"'
    look = f'font-family="Helvetica, Arial, sans-serif" font-size="14" fill="{INK}"'
    head = [f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {look}>', f"<title>{escape(title)}</title>"]
    return "\n".join([*head, *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="*", type=Path, help="none: draw the figures that speed.json has")
    parser.add_argument(
        "--folder", type=Path, default=Path(__file__).parents[1] / "docs/benchmarks", help="of speed.json and .svg"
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
        raise SystemExit(f"readme_chart: this is no results.json of llama_cpp_compare.py ({failure!r})") from None
