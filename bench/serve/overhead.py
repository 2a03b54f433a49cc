"""What HTTP adds to the time of translating one line.

Each line is translated in this process and through a `strop serve` process, back to back and in rotated order. The
figure is the median of the paired differences. It includes the client: a bare socket, unless a row names another.
"""

import argparse
import contextlib
import functools
import http.client
import json
import re
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import strop
from bench.common.side_by_side import (
    BenchError,
    positive,
    progress,
    results_folder,
    run_script,
    save_results,
    show,
    spread_of,
    table,
)

DIRECT = "in process"
# Short, so that the noise of the translation itself stays below what is being measured.
LINES = ["Thank you.", "Wait for me!", "Who is there?", "It is late.", "Come here."] * 10
# The model's threads spin for a while after a call, and would slow the other process.
REST_SECONDS = 0.002


@contextlib.contextmanager
def server(arguments: argparse.Namespace) -> Iterator[int]:
    command = [arguments.strop, "serve", arguments.model, "--port", "0", "--json", "--beams", "1", "--draft", "none"]
    command += ["-w", arguments.weights, "-t", str(arguments.threads), "--prefix", arguments.prefix]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            if not (ready := process.stdout.readline()):
                raise BenchError("the server did not start")
            yield json.loads(ready)["port"]
        finally:
            process.terminate()


def post(connection: socket.socket, path: str, body: object, end: bytes) -> bytes:
    """The reply, with its head, once it ends with `end`."""
    payload = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(payload)}\r\n\r\n"
    connection.sendall(head.encode() + payload)
    reply = b""
    while not reply.endswith(end):
        reply += (more := connection.recv(65536))
        if not more or not reply.startswith(b"HTTP/1.1 200"):
            raise BenchError(f"the server answered {reply!r}")
    return reply


def contenders(arguments: argparse.Namespace, port: int) -> dict[str, Callable[[str], str]]:
    model = strop.load(arguments.model, weights=arguments.weights, threads=arguments.threads, draft="none")
    address = ("127.0.0.1", port)
    kept = socket.create_connection(address)
    library = http.client.HTTPConnection(*address)

    def libre(connection: socket.socket, line: str) -> str:
        reply = post(connection, "/translate", {"q": line}, b"}\n")
        return str(json.loads(reply.partition(b"\r\n\r\n")[2])["translatedText"])

    def libre_afresh(line: str) -> str:
        with socket.create_connection(address) as connection:
            return libre(connection, line)

    def libre_by_library(line: str) -> str:
        library.request("POST", "/translate", json.dumps({"q": line}).encode())
        return str(json.load(library.getresponse())["translatedText"])

    def chat(line: str) -> str:
        body = {"messages": [{"role": "user", "content": line}], "stream": True}
        events = re.findall(rb"data: (\{.*)", post(kept, "/v1/chat/completions", body, b"\r\n0\r\n\r\n"))
        return "".join(json.loads(event)["choices"][0]["delta"].get("content", "") for event in events)

    return {
        DIRECT: lambda line: model.translate([line], prefix=arguments.prefix, beams=1)[0],
        "/translate": functools.partial(libre, kept),
        "/translate, new connection": libre_afresh,
        "/translate, Python's http.client": libre_by_library,
        "chat, streamed": chat,
    }


def time_round(ways: dict[str, Callable[[str], str]], lines: list[str], number: int) -> dict[str, list[float]]:
    names = list(ways)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for index, line in enumerate(lines):
        first = (index + number) % len(names)
        results = set()
        for name in names[first:] + names[:first]:
            time.sleep(REST_SECONDS)
            start = time.perf_counter()
            results.add(ways[name](line))
            seconds[name].append(time.perf_counter() - start)
        if len(results) != 1:
            raise BenchError(f"line {index + 1} has different translations: {results}")
    return seconds


def summary(name: str, rounds: list[dict[str, list[float]]]) -> dict[str, Any]:
    added = [statistics.median(a - b for a, b in zip(each[name], each[DIRECT], strict=True)) for each in rounds]
    return {
        "Path": name,
        "Median ms a line": show(spread_of([statistics.median(each[name]) for each in rounds]), scale=1000),
        "Added ms": "" if name == DIRECT else show(spread_of(added), scale=1000),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, help="a UTF-8 file with a sentence on each line (default: short ones)")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prefix", default="translate English to German: ")
    parser.add_argument("-w", "--weights", default="q8")
    parser.add_argument("-t", "--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=4)
    parser.add_argument("--strop", default="strop", help="the executable")
    parser.add_argument("-o", "--output", type=results_folder, help="a folder for results.json and results.md")
    arguments = parser.parse_args()
    lines = arguments.input.read_text(encoding="utf-8-sig").splitlines() if arguments.input else LINES
    if not lines:
        parser.error(f"{arguments.input} has no lines")
    with server(arguments) as port:
        ways = contenders(arguments, port)
        time_round(ways, lines[:2], 0)
        rounds = []
        for number in range(arguments.rounds):
            progress(f"round {number + 1} of {arguments.rounds}")
            rounds.append(time_round(ways, lines, number))
    markdown = table([summary(name, rounds) for name in ways])
    print(markdown, end="")
    if arguments.output:
        save_results(arguments.output, {"model": arguments.model, "seconds": rounds}, markdown)


if __name__ == "__main__":
    run_script(main, strop.Error)
