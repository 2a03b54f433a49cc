"""Strop's server with several clients together, against llama.cpp's batched decoding of as many sequences.

Both read the prompts and then decode the same number of tokens. llama.cpp runs through its C API, with no HTTP and no
sampling, in each of its settings; the fastest is the peer. Strop does not draft.
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench.common.side_by_side import (
    BenchError,
    Figures,
    Worker,
    call_in_process,
    progress,
    results_folder,
    run_json,
    run_rounds,
    run_script,
    save_results,
    show,
    table,
)
from bench.llama_cpp.files import converted
from bench.serve.clients import Clients, add_workload_options
from bench.serve.served import add_server_options, served

FILE_TYPES = ("Q4_0", "Q4_K_M")
SPEED = "tokens_per_second"


def peer_files(options: argparse.Namespace) -> dict[str, Path]:
    """Made on first use."""
    folder = options.work / f"{Path(options.model).name}-gguf"
    files = {file_type: folder / f"{file_type}.gguf" for file_type in options.file_types}
    if missing := {file_type: path for file_type, path in files.items() if not path.exists()}:
        checkpoint = Path(run_json([options.strop, "inspect", options.model, "--json"])["folder"])
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            source = converted(checkpoint, Path(scratch) / "BF16.gguf", as_f32=False)
            for file_type, path in missing.items():
                progress(f"writing {path}")
                call_in_process(
                    "bench.llama_cpp.peer.quantize",
                    source=source,
                    target=path,
                    file_type=file_type,
                    threads=options.threads,
                )
    return files


def peer_workers(files: dict[str, Path], options: argparse.Namespace) -> dict[str, Worker]:
    workers = {}
    for file_type, flash, unified in itertools.product(files, (True, False), (False, True)):
        name = f"llama.cpp {file_type}, {'flash' if flash else 'plain'} attention, "
        name += "one cache" if unified else "a cache each"
        workers[name] = Worker(
            "bench.llama_cpp.peer.BatchTimer",
            path=files[file_type],
            sequences=options.clients,
            prompt=options.prompt,
            tokens=options.tokens,
            threads=options.threads,
            flash_attention=flash,
            unified_cache=unified,
        )
    return workers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_server_options(parser, "HuggingFaceTB/SmolLM2-1.7B-Instruct")
    add_workload_options(parser)
    parser.add_argument("--file-types", nargs="+", choices=FILE_TYPES, default=FILE_TYPES)
    parser.add_argument("--work", type=Path, default=Path("build/bench"), help="a folder for the GGUF files")
    parser.add_argument("--prepare", action="store_true", help="only make the GGUF files")
    parser.add_argument("-o", "--output", type=results_folder, help="a folder for results.json and results.md")
    options = parser.parse_args()
    peer = call_in_process("bench.llama_cpp.peer.describe")
    files = peer_files(options)
    if options.prepare:
        return
    workers = peer_workers(files, options)
    with contextlib.ExitStack() as stack:
        clients = Clients(stack.enter_context(served(options, "--draft", "none")), options)
        contenders: dict[str, Callable[[], Figures]] = {"Strop": lambda: clients.turn(options.clients)}
        for name, worker in workers.items():
            stack.callback(worker.close)
            contenders[name] = functools.partial(worker.call, "turn")
        rounds = run_rounds(contenders, options.rounds)
    # Taking the peer's best setting after the fact can only favour the peer.
    best = max(workers, key=lambda name: speed["median"] if (speed := rounds.spread(name, SPEED)) else float("inf"))
    markdown = table([{"Engine": name, "Tokens/s": show(rounds.spread(name, SPEED), 1)} for name in contenders])
    markdown += f"\nStrop over {best}: {show(rounds.ratio('Strop', best, SPEED))}\n"
    markdown += f"\nllama-cpp-python {peer['llama_cpp_python']}, {peer['isa']}\n"
    print(markdown, end="")
    if options.output:
        settings = {name: str(value) for name, value in vars(options).items()}
        results = {"options": settings, "peer": peer, "rounds": dataclasses.asdict(rounds)}
        save_results(options.output, results, markdown)
    if errors := rounds.errors():
        raise BenchError("\n".join(errors))


if __name__ == "__main__":
    run_script(main)
