"""A `strop serve` process on loopback, and clients for it."""

import argparse
import contextlib
import http.client
import json
import os
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bench.common.side_by_side import BenchError, positive

PATIENCE_SECONDS = 1800


@dataclass(frozen=True)
class Served:
    pid: int
    port: int

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)

    def health(self) -> Any:
        with contextlib.closing(self.connect()) as connection:
            connection.request("GET", "/health")
            return json.load(connection.getresponse())

    def resident_bytes(self) -> int:
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)]))

    def stream(self, **options: object) -> Iterator[Mapping[str, Any]]:
        """A completion's events as they come. Each call has its own key, and so finds nothing cached."""
        with contextlib.closing(self.connect()) as connection:
            body = json.dumps({"stream": True, "temperature": 0, **options}).encode()
            connection.request("POST", "/v1/completions", body, {"Authorization": f"Bearer {uuid.uuid4()}"})
            with connection.getresponse() as response:
                if response.status != 200:
                    raise BenchError(f"the server answered {response.status}: {response.read()!r}")
                for line in response:
                    if line == b"data: [DONE]\n":
                        return
                    if line.startswith(b'data: {"error"'):
                        raise BenchError(f"a stream failed: {line!r}")
                    if line.strip():
                        yield json.loads(line.removeprefix(b"data: "))
        raise BenchError("a stream was cut short")


def add_server_options(parser: argparse.ArgumentParser, model: str) -> None:
    parser.add_argument("--model", default=model, help="a checkpoint folder or a hub name")
    parser.add_argument("-w", "--weights", default="q4")
    parser.add_argument("-t", "--threads", type=positive, default=2)
    parser.add_argument("--strop", default="strop", help="the executable")


@contextlib.contextmanager
def served(options: argparse.Namespace, *more: object) -> Iterator[Served]:
    command = [options.strop, "serve", options.model, "--port", 0, "--json", "-w", options.weights]
    command += ["-t", options.threads, *more]
    without_key = {name: value for name, value in os.environ.items() if name != "STROP_API_KEY"}
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE, env=without_key) as process:
        try:
            assert process.stdout is not None
            if not (ready := process.stdout.readline()):
                raise BenchError("the server did not start")
            yield Served(process.pid, json.loads(ready)["port"])
        finally:
            process.terminate()
