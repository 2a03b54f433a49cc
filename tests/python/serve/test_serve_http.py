"""The server's limits and guards, and many clients at once."""

import gzip
import json
import os
import random
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from chat_templates import LLAMA, TURNS, chat_model, reference, user
from serving import PATIENCE, read_answer, serving, wait_until, wire

import strop

# The client says so of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

MAX_BODY = 2**20
ROUTE = "/v1/completions"
SHORT = {"prompt": "a", "max_tokens": 2}
# Either would keep the model busy for hours.
ENDLESS = {"prompt": "a", "max_tokens": 900_000}
ENDLESS_PROMPT = {"prompt": "\x7f" * 900_000}
PAGE = "http://localhost:3000"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("chat"), max_position_embeddings=1_000_000)


@pytest.fixture(scope="module")
def server(strop_executable, folder):
    with serving(strop_executable, folder, "--max-queue", 1, "--max-body", MAX_BODY) as running:
        yield running


def assert_error(answer, status, code):
    assert (answer.status, answer.json["error"]["code"]) == (status, code), answer.body
    assert answer.json["error"]["message"] and answer.headers["Content-Type"] == "application/json"


def chunked(*chunks):
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in (*chunks, b""))


def chunked_request(body):
    return wire(ROUTE, body, Content_Length=None, Transfer_Encoding="chunked")


def test_it_listens_on_loopback_and_keeps_its_port(server, strop_cli):
    assert server.url == f"http://127.0.0.1:{server.port}"
    assert server.get("/health").json == {"status": "ok", "requests": 0}
    second = strop_cli("serve", LLAMA, "--port", server.port)
    assert second.returncode == 1 and "--port" in second.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        ((LLAMA, "--api-key", ""), 2, "API key"),
        ((LLAMA, "--cors", "localhost"), 2, "origin"),
        ((LLAMA, "--idle-timeout", 0), 2, "idle"),
        ((LLAMA, "--to", "de"), 1, "not a translation model"),
        ((LLAMA.parent / "gpt2",), 1, "tokenizer"),
    ],
)
def test_bad_starts(strop_cli, arguments, status, named):
    done = strop_cli("serve", "--port", 0, *arguments)
    assert (done.returncode, done.stdout) == (status, "") and named in done.stderr


def test_ways_to_send_a_body(server):
    body = json.dumps(SHORT).encode()
    requests = [
        chunked_request(chunked(body[:5], body[5:])),
        wire(ROUTE, gzip.compress(body), Content_Encoding="gzip"),
        wire(ROUTE, b"\xef\xbb\xbf" + body, Content_Type=None, Accept_Encoding="br, gzip", Range="bytes=0-1"),
        wire(ROUTE, body, Content_Type="application/x-www-form-urlencoded", Expect="100-continue"),
    ]
    with server.open() as connection:
        for request in requests * 3:
            connection.sendall(request)
            assert read_answer(connection).json["usage"]["completion_tokens"] == 2
    with server.open(wire(ROUTE, body) * 2 + wire(ROUTE, body, Connection="close")) as connection:
        assert connection.makefile("rb").read().count(b"200 OK") == 3


MALFORMED = [
    (wire(ROUTE, b'{"prompt": '), 400, "invalid_request"),
    (wire(ROUTE, b'{"prompt": "\xff"}'), 400, "invalid_request"),
    (wire(ROUTE, b"[" * 5000), 400, "invalid_request"),
    (wire(ROUTE, [1]), 400, "invalid_request"),
    (wire(ROUTE, Content_Length=None), 400, "invalid_request"),
    (wire(ROUTE, Content_Length=-1), 400, "invalid_http"),
    (wire(ROUTE, chunked(b"{}"), Transfer_Encoding="chunked"), 400, "invalid_http"),
    (wire(ROUTE, b"plain", Content_Encoding="gzip"), 400, "invalid_http"),
    (chunked_request(b"zz\r\n"), 400, "invalid_http"),
    (wire(ROUTE, SHORT, Range="bytes=" + "-," * 4080 + "x"), 400, "invalid_http"),
    (b"hello\r\n\r\n", 400, "invalid_http"),
    (wire(ROUTE, method="GET"), 405, "method_not_allowed"),
    (wire("/chat/completions", SHORT), 404, "unknown_url"),
    # The head alone is enough: no body follows it.
    (wire(ROUTE, Content_Length=MAX_BODY + 1), 413, "request_too_large"),
    (wire(ROUTE, Content_Length=10**30), 413, "request_too_large"),
    (wire(ROUTE, gzip.compress(b" " * 2 * MAX_BODY), Content_Encoding="gzip"), 413, "request_too_large"),
    (wire(ROUTE, SHORT, **{f"X{i}": "y" * 1000 for i in range(40)}), 431, "head_too_large"),
]


def test_malformed_requests(server):
    oversized = [
        wire(ROUTE, b" " * 2**23),
        chunked_request(chunked(*[b" " * 2**16] * 17)),
        chunked_request(b"0" * 2**22),
    ]
    for request, status, code in MALFORMED + [(request, 413, "request_too_large") for request in oversized]:
        assert_error(server.send(request), status, code)
    assert server.post(ROUTE, json.dumps(SHORT).encode().ljust(MAX_BODY)).status == 200


def test_a_whole_reply_holds_a_bounded_number_of_logprobs(server):
    body = {"prompt": "a", "n": 128, "max_tokens": 100, "logprobs": 20}
    assert "Ask for a stream" in server.post(ROUTE, body).json["error"]["message"]


def test_an_unread_body_is_not_taken_for_a_request(server):
    with server.open(wire("/nowhere", wire("/health", method="GET"))) as connection:
        replies = connection.makefile("rb").read()
    assert replies.count(b"HTTP/1.1") == 1 and b"Connection: close" in replies


@pytest.mark.parametrize(
    "body", [ENDLESS, ENDLESS | {"stream": True}, ENDLESS_PROMPT, ENDLESS_PROMPT | {"stream": True}]
)
def test_a_disconnect_frees_the_model(server, body):
    with server.open(wire(ROUTE, json.dumps(body, ensure_ascii=False).encode())) as busy:
        server.await_requests(1)
        with server.open(wire(ROUTE, SHORT)) as waiting:
            server.await_requests(2)
            busy.close()
            assert read_answer(waiting).status == 200


def test_a_full_queue_is_refused_and_a_disconnect_leaves_it(server):
    with server.open(wire(ROUTE, ENDLESS)):
        server.await_requests(1)
        with server.open(wire(ROUTE, SHORT)):
            server.await_requests(2)
            with pytest.raises(openai.RateLimitError, match="queue of 1") as refusal:
                server.client().completions.create(model="any", stream=True, **SHORT)
            assert refusal.value.response.headers["Retry-After"] == "1"
            assert server.post(ROUTE, SHORT | {"top_p": 9}).status == 400
        server.await_requests(1)
    server.await_requests(0)


def test_silent_slow_and_stalled_clients_are_let_go(strop_executable, folder):
    with serving(strop_executable, folder, "--idle-timeout", 0.3) as server:
        request = wire(ROUTE, SHORT)
        with server.open() as silent, server.open(request[:40]) as in_head, server.open(request[:-3]) as in_body:
            assert silent.recv(1) == b""
            assert_error(read_answer(in_head), 408, "request_timeout")
            assert_error(read_answer(in_body), 408, "request_timeout")
        with socket.socket() as stalled:
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stalled.connect(("127.0.0.1", server.port))
            stalled.sendall(
                wire(
                    "/v1/chat/completions",
                    {"messages": [user("a")], "stream": True, "logprobs": True, "top_logprobs": 20},
                )
            )
            assert stalled.recv(12) == b"HTTP/1.1 200"
            server.await_requests(0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_cleanly(strop_executable, folder, number):
    with serving(strop_executable, folder) as server, server.open():
        stream = server.client().completions.create(model="any", stream=True, **ENDLESS)
        next(stream)
        with server.open(wire(ROUTE, SHORT)) as waiting:
            server.await_requests(2)
            server.process.send_signal(number)
            with pytest.raises(openai.APIError, match="stopping"):
                list(stream)
            assert_error(read_answer(waiting), 503, "server_stopping")
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("arguments", "env"), [(["--api-key", "sesame"], {}), ([], {"STROP_API_KEY": "sesame"})])
def test_api_key(strop_executable, folder, arguments, env):
    with serving(strop_executable, folder, *arguments, env=env) as server:
        assert server.client("sesame").completions.create(model="any", **SHORT).choices
        for guess in ("sesam", "sesamE", "sesamesesame"):
            with pytest.raises(openai.AuthenticationError):
                server.client(guess).completions.create(model="any", **SHORT)
        assert_error(server.get("/v1/models"), 401, "invalid_api_key")
        assert server.get("/health").status == 200


def test_web_pages_are_refused_unless_allowed(strop_executable, folder, server):
    preflight = wire(ROUTE, method="OPTIONS", Origin=PAGE, Access_Control_Request_Headers="authorization")
    for answer in (server.send(preflight), server.post(ROUTE, SHORT, Origin=PAGE, Content_Type="text/plain")):
        assert_error(answer, 403, "origin_not_allowed")
        assert "Access-Control-Allow-Origin" not in answer.headers
    with serving(strop_executable, folder, "--cors", PAGE, "--api-key", "k") as allowing:
        headers = allowing.send(preflight).headers
        assert (headers["Access-Control-Allow-Origin"], headers["Access-Control-Allow-Headers"]) == (
            PAGE,
            "authorization",
        )
        for key, status in (("k", 200), ("wrong", 401)):
            answer = allowing.post(ROUTE, SHORT, Origin=PAGE, Authorization=f"Bearer {key}")
            assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (status, PAGE)
        for origin in (PAGE + "0", "null"):
            assert allowing.post(ROUTE, SHORT, Origin=origin, Authorization="Bearer k").status == 403


def text_of(answer, streamed):
    if not streamed:
        return answer.json["choices"][0]["message"]["content"]
    *events, done, rest = answer.body.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return "".join(
        json.loads(event.removeprefix("data: "))["choices"][0]["delta"].get("content", "") for event in events
    )


def test_sixteen_clients_make_a_thousand_requests(strop_executable, folder):
    model = strop.load(folder, threads=1)

    def make_request(number):
        choose = random.Random(number)
        messages, streamed = [user(f"Question {number}")], choose.random() < 0.5
        options = {"max_tokens": 12, "temperature": 1.0, "seed": number}
        body = {"messages": messages, "stream": streamed}
        request = wire("/v1/chat/completions", body | options)
        kind = choose.random()
        if kind < 0.15:
            request, status, code = choose.choice(MALFORMED)
            assert_error(server.send(request), status, code)
        elif kind < 0.22:
            server.open(request[: choose.randrange(len(request))]).close()
        elif kind < 0.3:
            with server.open(wire("/v1/chat/completions", body)) as connection:
                if streamed:
                    connection.recv(1)
        else:
            ids = model.tokenizer.encode(reference(TURNS, messages), add_special_tokens=False)
            assert text_of(server.send(request), streamed) == model.generate(ids, **options).text

    def resident_kib_after(numbers):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(make_request, numbers))
        wait_until(lambda: (len(os.listdir(state / "fd")), len(os.listdir(state / "task"))) == at_start)
        return int(re.search(r"VmRSS:\s*(\d+)", (state / "status").read_text())[1])

    with serving(strop_executable, folder, "--max-body", MAX_BODY) as server:
        state = Path("/proc") / str(server.process.pid)
        at_start = len(os.listdir(state / "fd")), len(os.listdir(state / "task"))
        warm = resident_kib_after(range(1000, 1200))
        final = resident_kib_after(range(1000))
    print(f"resident: {warm} KiB once warm, {final} KiB after 1,000 more requests")
    assert final - warm < 3072
