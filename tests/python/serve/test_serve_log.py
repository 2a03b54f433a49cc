"""The log of requests, and the metrics as Prometheus's own parser reads them."""

import json
import re
import subprocess

import pytest
from chat_templates import chat_model, user
from serving import PATIENCE, Server, serving, wait_until, wire

NAME = 'a "quoted" \\ name'
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ 127\.0\.0\.1"
CHAT = {"messages": [user("private words")], "max_tokens": 5}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("log") / NAME, max_position_embeddings=1_000_000)


def logged(server):
    lines = server.log.read_text().splitlines()
    return lines[next(i for i, line in enumerate(lines) if line.startswith("serving ")) + 1 :]


def test_each_request_gets_one_line_without_its_text(strop_executable, folder):
    with serving(strop_executable, folder) as server:
        usage = server.post("/v1/chat/completions", CHAT).json["usage"]
        with server.open(wire("/v1/completions", {"prompt": "private", "max_tokens": 900_000, "stream": True})) as cut:
            cut.recv(1)
        server.await_requests(0)
        whole, *rest = logged(server)
    counts = f"prompt={usage['prompt_tokens']} cached=0 output=5"
    model = re.escape(f"model={json.dumps(NAME)}")
    assert re.fullmatch(rf"{TIME} POST /v1/chat/completions 200 {model} {counts} first_token=\S+s total=\S+s", whole)
    (stream,) = (line for line in rest if "/health" not in line)
    assert "/v1/completions 200 error=connection_closed" in stream and "private" not in stream


def test_no_string_of_a_client_reaches_the_log_or_the_metrics(strop_executable, folder):
    requests = [
        wire("/forged%0Aforged%1B[2J?forged=1", method="GET"),
        wire("/v1/models/forged%0A", method="GET"),
        wire("/download_file/forged", method="GET"),
        wire("/health", method="forged"),
        wire("/health", method="GET", Host="forged", User_Agent="forged", X_Forwarded_For="forged"),
        wire(
            "/v1/chat/completions", CHAT | {"model": "forged\nforged", "user": "forged"}, Authorization="Bearer forged"
        ),
        wire("/v1/chat/completions", CHAT | {"forged\nforged": 1}),
        wire("/v1/chat/completions", CHAT, Origin="http://forged"),
        b"forged\r\n\r\n",
    ]
    with serving(strop_executable, folder) as server:
        statuses = [server.send(request).status for request in requests]
        lines = logged(server)
        assert b"forged" not in server.get("/metrics").body
    assert [int(re.match(rf"{TIME} \S+ \S+ (\d+) ", line)[1]) for line in lines] == statuses
    assert "forged" not in "".join(lines)


def test_quiet(strop_executable, folder):
    with serving(strop_executable, folder, "--quiet") as server:
        assert server.get("/health").status == 200 and logged(server) == []


def test_a_log_that_nobody_reads_does_not_stop_the_server(strop_executable, folder):
    command = [strop_executable, "serve", folder, "--port", "0", "-t", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            address = json.loads(process.stdout.readline())
            server = Server(process, address["url"], address["port"], log=None)
            # Their lines are twice what a pipe holds.
            assert all(server.get("/health").status == 200 for _ in range(2200))
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_metrics_add_up_to_the_replies(strop_executable, folder):
    with serving(strop_executable, folder) as server:
        usages = [server.post("/v1/chat/completions", CHAT).json["usage"] for _ in range(3)]
        server.post("/v1/chat/completions", CHAT | {"top_p": 9})
        totals = {
            "strop_prompt_tokens_total": sum(usage["prompt_tokens"] for usage in usages),
            "strop_cached_tokens_total": sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages),
            "strop_output_tokens_total": 15,
            "strop_first_token_seconds_count": 3,
            "strop_request_seconds_count": 3,
        }
        for name, total in totals.items():
            assert total > 0 and server.metric(name) == [({"model": NAME}, total)]
        by_status = {
            labels["status"]: count
            for labels, count in server.metric("strop_requests_total")
            if labels["model"] == NAME
        }
        assert by_status == {"200": 3, "400": 1}
        buckets = [count for _, count in server.metric("strop_request_seconds_bucket")]
        assert buckets == sorted(buckets) and buckets[-1] == 3
        with server.open(wire("/v1/completions", {"prompt": "a", "max_tokens": 900_000})):
            wait_until(lambda: server.metric("strop_sequences_running") == [({"model": NAME}, 1)])


def test_metrics_follow_the_rules_of_access(strop_executable, folder):
    with serving(strop_executable, folder, "--api-key", "k") as server:
        key = {"Authorization": "Bearer k"}
        tries = [{}, key | {"Origin": "http://localhost:3000"}, key | {"Host": "evil.example"}, key, {"X_Api_Key": "k"}]
        assert [server.get("/metrics", **headers).status for headers in tries] == [401, 403, 403, 200, 200]
        assert NAME.encode()[:3] not in server.get("/health").body
