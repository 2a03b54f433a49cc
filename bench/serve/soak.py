"""Many mixed requests from many clients, some of which stall or go, and the server's memory meanwhile.

It fails if a reply is wrong in form, or if a request is still in the server after its client has gone. Resident memory
should stop growing once the prefix cache has reached its budget.
"""

import argparse
import collections
import contextlib
import json
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from bench.common.side_by_side import BenchError, positive, progress, results_folder, run_script, save_results, table
from bench.serve.served import Served, add_server_options, served

IDLE_SECONDS = 2
SETTLING_SECONDS = 60
SAMPLES = 10
CHAT = "/v1/chat/completions"
KINDS = {
    "whole": 30,
    "streamed": 30,
    "several choices": 5,
    "stalled stream": 8,
    "dropped stream": 10,
    "dropped at once": 7,
    "stalled request": 4,
    "malformed": 4,
    "oversized": 2,
}
WORDS = ("razor", "leather", "edge", "steel", "stone", "morning", "water", "soap", "mirror", "handle")


def chat_body(choose: random.Random) -> dict[str, Any]:
    """Requests share one of four system prompts, and some share their first turn too."""
    system = " ".join(random.Random(choose.randrange(4)).choices(WORDS, k=70))
    messages = [{"role": "system", "content": system}]
    if choose.random() < 0.5:
        messages += [{"role": "user", "content": choose.choice(WORDS)}, {"role": "assistant", "content": "Go on."}]
    messages.append({"role": "user", "content": " ".join(choose.choices(WORDS, k=choose.randint(1, 40)))})
    return {"messages": messages, "max_tokens": choose.randint(1, 24), "seed": choose.randrange(1000)}


def check_reply(kind: str, status: int, reply: bytes) -> None:
    if kind in ("malformed", "oversized", "stalled request"):
        is_right = status == (408 if kind == "stalled request" else 400) and "error" in json.loads(reply)
    elif kind == "streamed":
        is_right = status == 200 and reply.endswith(b"data: [DONE]\n\n")
    else:
        is_right = status == 200 and len(json.loads(reply)["choices"]) == (3 if kind == "several choices" else 1)
    if not is_right:
        raise BenchError(f"a request of the kind {kind!r} got {status}: {reply[-300:]!r}")


def make_request(server: Served, number: int) -> str:
    choose = random.Random(number)
    (kind,) = choose.choices(list(KINDS), list(KINDS.values()))
    body = chat_body(choose) | {"stream": "stream" in kind, "n": 3 if kind == "several choices" else 1}
    if kind in ("stalled stream", "dropped stream", "dropped at once"):
        body |= {"min_tokens": 1000, "max_tokens": 1000, "logprobs": True, "top_logprobs": 20}
    if kind == "oversized":
        body |= {"messages": [{"role": "user", "content": "a b " * 1_000_000}]}
    payload = json.dumps(body).encode()[: -5 if kind == "malformed" else None]
    headers = {"Authorization": f"Bearer key{number % 2}", "Content-Length": str(len(payload))}
    with contextlib.closing(server.connect()) as connection:
        connection.request("POST", CHAT, payload[:-5] if kind == "stalled request" else payload, headers)
        if kind == "dropped at once":
            return kind
        if kind == "stalled stream":
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with connection.getresponse() as response:
            if kind in ("stalled stream", "dropped stream") and response.status == 200:
                response.readline()
                time.sleep(IDLE_SECONDS + 1 if kind == "stalled stream" else 0)
            else:
                check_reply(kind, response.status, response.read())
    return kind


def settled_health(server: Served) -> Any:
    deadline = time.monotonic() + SETTLING_SECONDS
    while (health := server.health())["requests"] > 0:
        if time.monotonic() > deadline:
            raise BenchError(f"every client has gone, but the server still reports {health}")
        time.sleep(0.05)
    return health


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_server_options(parser, "HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=positive, default=1000)
    parser.add_argument("--clients", type=positive, default=32)
    parser.add_argument("-o", "--output", type=results_folder, help="a folder for results.json and results.md")
    parser.add_argument("server_options", nargs="*", help="more options for `strop serve`, after --")
    options = parser.parse_args()
    kinds: collections.Counter[str] = collections.Counter()
    with served(options, "--idle-timeout", IDLE_SECONDS, *options.server_options) as server:
        start = time.monotonic()
        rows = []

        def sample(label: object, health: Any) -> None:
            rows.append(
                {
                    "Requests done": label,
                    "Seconds": round(time.monotonic() - start),
                    "Resident MB": round(server.resident_bytes() / 1e6, 1),
                    "In the server": health["requests"],
                    "Cache": json.dumps(health.get("cache")),
                }
            )
            progress(f"  {rows[-1]}")

        sample(0, server.health())
        with ThreadPoolExecutor(options.clients) as pool:
            for done in as_completed([pool.submit(make_request, server, n) for n in range(options.requests)]):
                kinds[done.result()] += 1
                if kinds.total() % max(options.requests // SAMPLES, 1) == 0:
                    sample(kinds.total(), server.health())
        sample("All, and idle", settled_health(server))
    markdown = table(rows) + "\n" + table([{"Kind": kind, "Requests": kinds[kind]} for kind in KINDS])
    print(markdown, end="")
    if options.output:
        save_results(options.output, {"model": options.model, "samples": rows, "kinds": kinds}, markdown)


if __name__ == "__main__":
    run_script(main)
