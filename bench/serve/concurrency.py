"""Through the server: clients together against one after another, and a stream's pauses while a long prompt is read.

Drafting is off, since answers to random prompts repeat themselves and would be guessed too well.
"""

import argparse
import dataclasses

from bench.common.side_by_side import (
    BenchError,
    positive,
    results_folder,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)
from bench.serve.clients import Clients, add_workload_options, pauses_beside_a_prompt
from bench.serve.served import add_server_options, served

IN_TURN, TOGETHER, BESIDE = "one after another", "together", "beside a long prompt"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_server_options(parser, "HuggingFaceTB/SmolLM2-1.7B-Instruct")
    add_workload_options(parser)
    parser.add_argument("--long-prompt", type=positive, default=2000, help="tokens")
    parser.add_argument("-o", "--output", type=results_folder, help="a folder for results.json and results.md")
    options = parser.parse_args()
    with served(options, "--draft", "none") as server:
        clients = Clients(server, options)
        contenders = {
            IN_TURN: lambda: clients.turn(1),
            TOGETHER: lambda: clients.turn(options.clients),
            BESIDE: lambda: pauses_beside_a_prompt(server, options.long_prompt),
        }
        rounds = run_rounds(contenders, options.rounds)
    speed = "tokens_per_second"
    figures = {
        f"{options.clients} clients one after another, tokens/s": rounds.spread(IN_TURN, speed),
        f"{options.clients} clients together, tokens/s": rounds.spread(TOGETHER, speed),
        "Together over one after another": rounds.ratio(TOGETHER, IN_TURN, speed),
        f"Longest pause while {options.long_prompt:,} tokens are read, s": rounds.spread(BESIDE, "longest_pause"),
        "Time to read them, s": rounds.spread(BESIDE, "prompt_seconds"),
    }
    markdown = table([{"Figure": name, "Median [min, max]": show(value)} for name, value in figures.items()])
    print(markdown, end="")
    if options.output:
        settings = {name: str(value) for name, value in vars(options).items()}
        save_results(options.output, {"options": settings, "rounds": dataclasses.asdict(rounds)}, markdown)
    if errors := rounds.errors():
        raise BenchError("\n".join(errors))


if __name__ == "__main__":
    run_script(main)
