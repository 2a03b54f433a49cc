"""What every comparison with a peer needs: contenders in their own processes, paired rounds, and reports.

Run as a script, this is the worker that `call_in_process` or `Worker` starts.
"""

import argparse
import contextlib
import importlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypedDict

Figures = Mapping[str, Any]
RESULTS_MARK = "<!-- From a benchmark of Strop, which replaces this file and results.json when it runs again. -->\n"


class BenchError(Exception):
    """A contender or a check failed."""


class Spread(TypedDict):
    median: float
    min: float
    max: float


def spread_of(values: Sequence[float]) -> Spread:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def positive(text: str) -> int:
    """An argparse type."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def results_folder(text: str) -> Path:
    """An argparse type: a folder in which a benchmark would replace only a benchmark's results."""
    folder = Path(text)
    report = folder / "results.md"
    if not (report.is_file() and report.read_bytes().endswith(RESULTS_MARK.encode())):
        for name in ("results.json", "results.md"):
            if (folder / name).exists():
                raise argparse.ArgumentTypeError(f"{folder / name} would be overwritten. Choose another folder")
    return folder


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_json(command: Sequence[object], request: str = "") -> Any:
    """Runs a command that prints one JSON value."""
    arguments = [str(part) for part in command]
    try:
        done = subprocess.run(arguments, input=request, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise BenchError(f"cannot start {arguments[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise BenchError(f"{' '.join(arguments)} ended with status {done.returncode}: {done.stderr[-1000:].strip()}")
    return json.loads(done.stdout)


def call_in_process(function: str, python: str = sys.executable, **arguments: object) -> Any:
    """Calls `bench.area.module.function` in a fresh process. Arguments and result travel as JSON.

    The process has ended when this returns, so its threads cannot spin while the next contender is timed.
    """
    return run_json([python, __file__, function], json.dumps(arguments, default=str))


class Worker:
    """An instance of `bench.area.module.Class` in a process of its own, for a set-up too slow to repeat each round.

    The first call starts it, so that a failed set-up is a failed turn. Close it to end the process.
    """

    # Thread pools spin for some milliseconds after a call, and would slow the next contender.
    REST_SECONDS = 0.1

    def __init__(self, kind: str, python: str = sys.executable, **arguments: object) -> None:
        self._command = [python, __file__, kind, "--stay"]
        self._arguments = arguments
        self._process: subprocess.Popen[str] | None = None
        self._resources = contextlib.ExitStack()
        self._log = self._resources.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115

    def call(self, method: str, **arguments: object) -> Any:
        if self._process is None:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, text=True
            )
            self._resources.enter_context(self._process)
            self._resources.callback(self._process.kill)
            self._exchange(self._process, self._arguments)
        result = self._exchange(self._process, [method, arguments])
        time.sleep(self.REST_SECONDS)
        return result

    def _exchange(self, process: subprocess.Popen[str], request: object) -> Any:
        if process.poll() is None:
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            if process.stdout and (reply := process.stdout.readline()):
                return json.loads(reply)
        status = process.wait()
        self._log.seek(0)
        raise BenchError(f"{self._command[2]} ended with status {status}: {self._log.read()[-1000:].strip()}")

    def close(self) -> None:
        self._resources.close()


@dataclass(frozen=True)
class Rounds:
    """Each contender's figures, round by round. A failed turn is kept as {"error": message}."""

    orders: list[list[str]]
    turns: dict[str, list[Figures]]

    def errors(self) -> list[str]:
        return [
            f"{name}, round {number}: {turn['error']}"
            for name, turns in self.turns.items()
            for number, turn in enumerate(turns, 1)
            if "error" in turn
        ]

    def values(self, name: str, figure: str) -> list[float]:
        """Empty if any of the contender's rounds failed: a summary of the rest would hide the failure."""
        turns = self.turns[name]
        return [] if any("error" in turn for turn in turns) else [turn[figure] for turn in turns]

    def spread(self, name: str, figure: str) -> Spread | None:
        values = self.values(name, figure)
        return spread_of(values) if values else None

    def ratio(self, name: str, baseline: str, figure: str) -> Spread | None:
        """The contender's figure over the baseline's, paired by round."""
        own, other = self.values(name, figure), self.values(baseline, figure)
        return spread_of([a / b for a, b in zip(own, other, strict=True)]) if own and other else None


def run_rounds(contenders: Mapping[str, Callable[[], Figures]], rounds: int) -> Rounds:
    """Gives each contender one turn a round, in rotated order."""
    names = list(contenders)
    result = Rounds([], {name: [] for name in names})
    for number in range(rounds):
        first = number % len(names)
        result.orders.append(names[first:] + names[:first])
        for name in result.orders[-1]:
            progress(f"  round {number + 1} of {rounds}: {name}")
            try:
                result.turns[name].append(contenders[name]())
            except BenchError as error:
                result.turns[name].append({"error": str(error)})
    return result


def show(spread: Spread | None, digits: int = 2, scale: float = 1) -> str:
    if spread is None:
        return "INCOMPLETE"
    median, low, high = (f"{value * scale:.{digits}f}" for value in (spread["median"], spread["min"], spread["max"]))
    return f"{median} [{low}, {high}]"


def escape(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    return re.sub(r"([\\`*_<>|&~#$!@(])", r"\\\1", "".join(c if c.isprintable() else " " for c in text))


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """A Markdown table whose columns are the first row's keys."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *([str(row[key]) for key in rows[0]] for row in rows)]
    return "".join("| " + " | ".join(escape(cell) for cell in line) + " |\n" for line in lines)


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a path to write, which becomes `path` on success, so an interrupted run leaves nothing half made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_results(folder: Path, results: Mapping[str, Any], markdown: str) -> None:
    files = {"results.md": f"{markdown}\n{RESULTS_MARK}", "results.json": json.dumps(results, indent=1) + "\n"}
    for name, text in files.items():
        with atomically(folder / name) as partial:
            partial.write_text(text, encoding="utf-8")


def run_script(main: Callable[[], int | None], *failures: type[Exception]) -> NoReturn:
    """Exits with what `main` returns. A failed contender, check or file gives a message and no traceback."""
    expected: tuple[type[Exception], ...] = (BenchError, OSError, UnicodeError, *failures)
    try:
        sys.exit(main())
    except expected as failure:
        sys.exit(f"error: {failure}")


def serve_calls(name: str, stay: bool) -> None:
    module, attribute = name.rsplit(".", 1)
    replies = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        made = getattr(importlib.import_module(module), attribute)(**json.loads(sys.stdin.readline()))
        print(json.dumps(None if stay else made), file=replies, flush=True)
        for line in sys.stdin:
            method, arguments = json.loads(line)
            print(json.dumps(getattr(made, method)(**arguments)), file=replies, flush=True)


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    serve_calls(sys.argv[1], stay="--stay" in sys.argv)
