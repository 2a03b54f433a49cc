"""A `strop serve` process on loopback, and plain ways to talk to it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import openai
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 120  # seconds; only a hang takes this long


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def read_answer(connection, method="POST"):
    response = http.client.HTTPResponse(connection, method=method)
    response.begin()
    return Answer(response.status, response.headers, response.read())


def wire(path, body=b"", method="POST", **headers):
    """A request's bytes. A body that is not bytes is sent as JSON."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Host": "127.0.0.1", "Content_Type": "application/json", "Content_Length": len(body)} | headers
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items() if value is not None]
    return f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    port: int
    log: Path

    def client(self, api_key="none", is_strict=False):
        # Never through a proxy, and without the time it takes to load certificates.
        direct = openai.DefaultHttpxClient(trust_env=False, verify=False)
        return openai.OpenAI(
            base_url=self.url + "/v1",
            api_key=api_key,
            http_client=direct,
            _strict_response_validation=is_strict,
            max_retries=0,
        )

    def anthropic(self, api_key="none"):
        import anthropic  # It is slow to import, and few tests need it.

        direct = anthropic.DefaultHttpxClient(trust_env=False, verify=False)
        return anthropic.Anthropic(
            base_url=self.url, api_key=api_key, http_client=direct, _strict_response_validation=True, max_retries=0
        )

    def open(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        connection.sendall(data)
        return connection

    def send(self, data):
        with self.open(data) as connection:
            return read_answer(connection)

    def post(self, path, body, **headers):
        return self.send(wire(path, body, **headers))

    def get(self, path, **headers):
        return self.send(wire(path, method="GET", **headers))

    def metric(self, name):
        """Each sample's labels and value."""
        families = text_string_to_metric_families(self.get("/metrics").body.decode())
        return [(each.labels, each.value) for family in families for each in family.samples if each.name == name]

    def await_requests(self, count):
        """Until this many have the model or wait for it."""
        wait_until(lambda: self.get("/health").json["requests"] == count)


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def serving(executable, *arguments, env=None):
    """Leaving it sends SIGTERM, which must end the server with status 0."""
    command = [executable, "serve", "--port", "0", "-t", "1", "--json", *map(str, arguments)]
    inherited = {name: value for name, value in os.environ.items() if name != "STROP_API_KEY"}
    with (
        tempfile.NamedTemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=inherited | (env or {})) as process,
    ):
        try:
            log, line = Path(errors.name), process.stdout.readline()
            assert line, log.read_text()
            yield Server(process, json.loads(line)["url"], json.loads(line)["port"], log)
            process.terminate()
            assert process.wait(PATIENCE) == 0 and "strop:" not in log.read_text(), log.read_text()
        finally:
            process.kill()
