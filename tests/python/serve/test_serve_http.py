"""The server's limits and guards, and many clients at once."""

import gzip
import json
import os
import random
import re
import shutil
import signal
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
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
    with serving(strop_executable, folder, "--parallel", 1, "--max-queue", 1, "--max-body", MAX_BODY) as running:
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
    assert server.get("/health").json.items() >= {"status": "ok", "requests": 0}.items()
    second = strop_cli("serve", LLAMA, "--port", server.port)
    assert second.returncode == 1 and "--port" in second.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        ((LLAMA, "--api-key", ""), 2, "API key"),
        ((LLAMA, "--cors", "localhost"), 2, "origin"),
        ((LLAMA, "--allow-host", "https://proxy.example"), 2, "without a scheme"),
        ((LLAMA, "--allow-host", "proxy.example:443"), 2, "or a port"),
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
        wire(ROUTE, gzip.compress(body[:5]) + gzip.compress(body[5:]), Content_Encoding="gzip"),
        wire(ROUTE, zlib.compress(body), Content_Encoding="deflate"),
        wire(ROUTE, body) + b"\r\n",
        wire(ROUTE, b"\xef\xbb\xbf" + body, Content_Type=None, Accept_Encoding="br, gzip", Range="bytes=0-1"),
        wire(ROUTE, body, Content_Type="application/x-www-form-urlencoded", Expect="100-continue"),
    ]
    with server.open() as connection:
        for request in requests * 3:
            connection.sendall(request)
            assert read_answer(connection).json["usage"]["completion_tokens"] == 2
    with server.open(wire(ROUTE, body) * 2 + wire(ROUTE, body, Connection="close")) as connection:
        assert connection.makefile("rb").read().count(b"200 OK") == 3


def test_a_request_may_come_in_any_pieces(server):
    body = json.dumps(SHORT).encode()
    with server.open() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in chunked_request(chunked(body[:5], body[5:])):
            connection.sendall(bytes([byte]))
            time.sleep(0.001)
        assert read_answer(connection).status == 200
        connection.sendall(wire(ROUTE, Content_Length=len(body), Expect="100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert read_answer(connection).status == 200


def test_head_and_http_1_0(server):
    with server.open(wire("/health", method="HEAD", Connection="close")) as connection:
        reply = connection.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"\r\n\r\n")
    # nginx speaks this version to the servers behind it, and it has no chunks.
    answer = server.send(wire(ROUTE, SHORT | {"stream": True}).replace(b"HTTP/1.1", b"HTTP/1.0"))
    assert "Transfer-Encoding" not in answer.headers
    assert answer.body.startswith(b"data: {") and answer.body.endswith(b"\n\ndata: [DONE]\n\n")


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
    (wire(ROUTE, gzip.compress(b"{}")[:-4], Content_Encoding="gzip"), 400, "invalid_http"),
    (wire(ROUTE, SHORT, Content_Encoding="compress"), 400, "invalid_http"),
    (wire(ROUTE, Content_Length=None, Transfer_Encoding="gzip"), 400, "invalid_http"),
    (wire(ROUTE, Content_Length=10**30), 400, "invalid_http"),
    (wire(ROUTE, SHORT, Host="localhost\r\nHost: evil.example"), 400, "invalid_http"),
    (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03", 400, "invalid_http"),
    (b"hello\r\n\r\n", 400, "invalid_http"),
    (wire(ROUTE, method="GET"), 405, "method_not_allowed"),
    (wire("/chat/completions", SHORT), 404, "unknown_url"),
    # The head alone is enough: no body follows it.
    (wire(ROUTE, Content_Length=MAX_BODY + 1), 413, "request_too_large"),
    (wire(ROUTE, Content_Length=10**18), 413, "request_too_large"),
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
            busy.close()
            assert read_answer(waiting).status == 200
        server.await_requests(0)


def test_closing_the_sending_side_cancels(server):
    with server.open(wire(ROUTE, ENDLESS)) as connection:
        server.await_requests(1)
        connection.shutdown(socket.SHUT_WR)
        assert_error(read_answer(connection), 400, "connection_closed")


def test_a_full_queue_is_refused_and_a_disconnect_leaves_it(server):
    with server.open(wire(ROUTE, ENDLESS)):
        server.await_requests(1)
        with server.open(wire(ROUTE, ENDLESS)):
            server.await_requests(2)
            with pytest.raises(openai.RateLimitError, match="queue of 1") as refusal:
                server.client().completions.create(model="any", stream=True, **SHORT)
            assert refusal.value.response.headers["Retry-After"] == "1"
            assert server.post(ROUTE, SHORT | {"top_p": 9}).status == 400
        server.await_requests(1)
    server.await_requests(0)


def test_parallel_adds_to_the_queue(strop_executable, folder):
    with serving(strop_executable, folder, "--parallel", 2, "--max-queue", 0) as server:
        busy = [server.open(wire(ROUTE, ENDLESS)) for _ in range(2)]
        server.await_requests(2)
        assert_error(server.post(ROUTE, SHORT), 429, "queue_full")
        for connection in busy:
            connection.close()


def open_stalled(server, **options):
    """A stream of large events, of which the client has read only the status."""
    stalled = socket.socket()
    stalled.settimeout(PATIENCE)
    stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    stalled.connect(("127.0.0.1", server.port))
    body = {"messages": [user("a")], "stream": True, "logprobs": True, "top_logprobs": 20} | options
    stalled.sendall(wire("/v1/chat/completions", body))
    assert stalled.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
    return stalled


def test_slow_clients_hold_neither_the_model_nor_a_thread(strop_executable, folder):
    with serving(strop_executable, folder, "--parallel", 2, "--idle-timeout", 86400) as server, ExitStack() as stack:
        for size in range(50):
            stack.enter_context(server.open(wire(ROUTE, SHORT)[:size]))
        assert server.get("/health").status == 200
        assert len(os.listdir(f"/proc/{server.process.pid}/task")) < 10
        stack.enter_context(open_stalled(server))
        assert server.post(ROUTE, SHORT).status == 200


def test_a_stream_that_is_read_late_is_whole(server):
    # More than the server's buffer holds.
    with open_stalled(server, n=50, max_tokens=50, min_tokens=50) as stalled:
        time.sleep(1)
        *events, done, _ = read_answer(stalled).body.split(b"\n\n")
    logprobs = [json.loads(event.removeprefix(b"data: "))["choices"][0]["logprobs"] for event in events]
    assert done == b"data: [DONE]" and sum(len(each["content"]) for each in logprobs if each) == 2500


def test_silent_slow_and_stalled_clients_are_let_go(strop_executable, folder):
    with serving(strop_executable, folder, "--idle-timeout", 0.3) as server:
        request = wire(ROUTE, SHORT)
        with server.open() as silent, server.open(request[:40]) as in_head, server.open(request[:-3]) as in_body:
            assert silent.recv(1) == b""
            assert_error(read_answer(in_head), 408, "request_timeout")
            assert_error(read_answer(in_body), 408, "request_timeout")
        with open_stalled(server):
            server.await_requests(0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_cleanly(strop_executable, folder, number):
    with serving(strop_executable, folder) as server, server.open():
        stream = server.client().completions.create(model="any", stream=True, **ENDLESS)
        next(stream)
        with server.open(wire(ROUTE, ENDLESS)) as waiting, server.open(wire(ROUTE, SHORT)[:-1]) as unfinished:
            server.await_requests(2)
            server.process.send_signal(number)
            with pytest.raises(openai.APIError, match="stopping"):
                list(stream)
            for connection in (waiting, unfinished):
                assert_error(read_answer(connection), 503, "server_stopping")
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


def test_a_foreign_host_is_refused_unless_allowed(strop_executable, folder, server):
    for host in ("localhost", f"LOCALHOST:{server.port}", "127.0.0.2:80", "[::1]:80", "app.localhost", None):
        assert server.get("/v1/models", Host=host).status == 200, host
    for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "192.0.2.1", "0.0.0.0"):
        for answer in (server.get("/v1/models", Host=host), server.post(ROUTE, SHORT, Host=f"{host}:80")):
            assert_error(answer, 403, "host_not_allowed")
            assert answer.json["error"]["message"].endswith(f"--allow-host {host}")
    with serving(strop_executable, folder, "--allow-host", "Proxy.example") as allowing:
        hosts = ("proxy.example:443", "localhost", "my.proxy.example")
        assert [allowing.get("/health", Host=host).status for host in hosts] == [200, 200, 403]
    with serving(strop_executable, folder, "--allow-host", "*") as allowing:
        assert allowing.get("/health", Host="evil.example").status == 200


def test_the_servers_own_page_may_call_unless_its_name_could_be_anyones(strop_executable, folder, server):
    def status(running, host, origin=None, **headers):
        return running.post(ROUTE, SHORT, Host=host, Origin=origin or f"http://{host}", **headers).status

    assert status(server, f"127.0.0.1:{server.port}") == status(server, "localhost:1") == 200
    assert (
        status(server, "localhost:1", "http://localhost:2") == status(server, "localhost", "https://localhost") == 403
    )
    with serving(strop_executable, folder, "--allow-host", "*", "--allow-host", "proxy.example") as allowing:
        assert [status(allowing, host) for host in ("192.0.2.1:80", "proxy.example", "evil.example")] == [200, 200, 403]
        assert status(allowing, "proxy.example", "https://proxy.example", X_Forwarded_Proto="https") == 200
    with serving(strop_executable, folder, "--allow-host", "*", "--api-key", "k") as locked:
        assert [status(locked, "any.example", Authorization=f"Bearer {key}") for key in "kx"] == [200, 401]


@pytest.mark.parametrize("template", [None, "{{ raise_exception('no') }}", "{% if %}"])
def test_no_reply_shows_a_local_path(strop_executable, tmp_path, template):
    folder = shutil.copytree(LLAMA, tmp_path / "secret" / "tiny")
    if template:
        (folder / "chat_template.jinja").write_text(template)
    with serving(strop_executable, f"{folder}/") as server:
        answers = [
            server.get("/v1/models"),
            server.post(ROUTE, SHORT),
            server.post(ROUTE, SHORT | {"stream": True}),
            server.post("/v1/chat/completions", {"messages": [user("a")]}),
        ]
    assert [answer.status for answer in answers] == [200, 200, 200, 400] and answers[1].json["model"] == "tiny"
    assert not [answer.body for answer in answers if b"secret" in answer.body]


def test_a_cached_prompt_is_not_shared_across_keys(server):
    def cached_tokens(key):
        answer = server.post(ROUTE, {"prompt": list(range(3, 200)), "max_tokens": 1}, Authorization=f"Bearer {key}")
        return answer.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    first, again, other = cached_tokens("one"), cached_tokens("one"), cached_tokens("two")
    assert first == other == 0 < again


LARGE_TEXT = "a b " * (2**20 - 100)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (ROUTE, {"prompt": LARGE_TEXT}),
        (ROUTE, {"prompt": [LARGE_TEXT[:32_000]] * 128}),
        ("/v1/chat/completions", {"messages": [user(LARGE_TEXT)]}),
        ("/v1/chat/completions", {"messages": [user(LARGE_TEXT[:32_000])] * 128}),
    ],
    ids=["prompt", "prompts", "message", "messages"],
)
def test_twelve_oversized_prompts_take_little_memory(strop_executable, tmp_path, route, body):
    request = wire(route, body)
    with serving(strop_executable, chat_model(tmp_path)) as server, ThreadPoolExecutor(12) as pool:
        for answer in pool.map(server.send, [request] * 12):
            assert_error(answer, 400, "context_length_exceeded")
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    # The bodies themselves are 50 MB.
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 150_000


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
