"""The results of bench/llama_cpp/compare.py as Markdown."""

from bench.common.side_by_side import Figures, escape, show, table
from bench.llama_cpp.files import PEER_FORMATS
from bench.llama_cpp.speed import PEER_SETTINGS, PHASES


def megabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:.0f}"


def paired_columns(case: Figures, phase: str) -> dict[str, object]:
    figures = case[phase]
    return {
        "Shape": case["shape"],
        "Formats": f"{case['weights']} / {PEER_FORMATS[case['weights']]}",
        "Phase": phase,
        "Strop, tokens/s": show(figures["strop"], 1),
        "llama.cpp, tokens/s": show(figures["peer"], 1),
        "Paired ratio": show(figures["ratio"]),
        "Peer's attention": "flash" if PEER_SETTINGS[figures["peer_setting"]] else "plain",
    }


def ceiling_row(case: Figures, phase: str) -> dict[str, object]:
    return paired_columns(case, phase) | {"Strop, % of ceiling": show(case[phase]["strop_share_of_ceiling"], 0, 100)}


def speed_row(case: Figures, phase: str, scores: Figures) -> dict[str, object]:
    names = (f"Strop {case['weights']}", f"llama.cpp {PEER_FORMATS[case['weights']]}")
    scored = all(name in scores for name in names)
    return ceiling_row(case, phase) | {
        "MB": f"{megabytes(case['strop_bytes'])} / {megabytes(case['peer_bytes'])}",
        "Mean KL": " / ".join(f"{scores[name]['mean_kl']:.4f}" for name in names) if scored else "not measured",
    }


def busy_row(case: Figures) -> dict[str, object]:
    return paired_columns(case, "decode") | {
        "Strop's slowdown": show(case["slowdown"]["strop"]),
        "llama.cpp's slowdown": show(case["slowdown"]["peer"]),
    }


def failures(results: Figures) -> list[str]:
    cases = [case for part in ("speed", "depth", "busy") for case in results[part]]
    return [f"{case['shape']} at {case['weights']}, {error}" for case in cases for error in case["errors"]]


def to_markdown(results: Figures) -> str:
    machine, ceilings, peer, quality = (results[key] for key in ("machine", "ceilings", "peer", "quality"))
    scores = quality["scores"] if quality else {}
    blocks = [
        "# Strop and llama.cpp\n",
        f"{escape(machine['cpu'])}, {machine['threads']} threads. Strop {machine['version']} on {machine['isa']}; "
        f"llama.cpp from llama-cpp-python {peer['llama_cpp_python']} on {escape(peer['isa'])}. "
        f"Ceilings: {show(ceilings['read_bytes_per_second'], 1, 1e-9)} GB/s read, "
        f"{show(ceilings['fp32_flops_per_second'], 0, 1e-9)} GFLOP/s fp32, "
        f"{show(ceilings['int8_ops_per_second'], 0, 1e-9)} GOP/s int8.\n",
        f"Speeds are on random weights, except Granite's: median [min, max] of {results['rounds']} rounds. "
        "A ratio above 1 means that Strop is faster. Pairs are Strop / llama.cpp.\n",
        *(f"Failed: {escape(failure)}\n" for failure in failures(results)),
    ]
    if results["speed"]:
        blocks += [
            "## Speed\n",
            f"{results['prompt']} tokens of prefill, then {results['tokens']} decoded. "
            "KL is measured on the trained model, whatever the row's shape.\n",
            table([speed_row(case, phase, scores) for case in results["speed"] for phase in PHASES]),
        ]
    if check := results["gemma_check"]:
        blocks += [f"On a tiny Gemma 4, unquantised llama.cpp is {check['mean_kl']:.2g} nats from Strop `exact`.\n"]
    if cases := results["depth"]:
        blocks += [f"## After {cases[0]['depth']} tokens\n", table([ceiling_row(case, "decode") for case in cases])]
    if cases := results["busy"]:
        about = "A slowdown is an engine's speed alone over its speed beside that process, paired by turn.\n"
        blocks += ["## Beside one busy process\n", about, table([busy_row(case) for case in cases])]
    if quality:
        rows = [
            {
                "Weights": name,
                "MB": megabytes(score["weight_bytes"]),
                "Mean KL": f"{score['mean_kl']:.3g}",
                "Same top token": f"{score['same_top_token']:.1%}",
            }
            for name, score in scores.items()
        ]
        about = f"{escape(quality['model'])} on {quality['tokens']} tokens of {escape(quality['text'])}"
        blocks += ["## Quality\n", f"{about}, against Strop `exact`. KL divergence is in nats.\n", table(rows)]
    return "\n".join(blocks)
