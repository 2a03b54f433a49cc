"""Workloads of several clients at one server."""

import argparse
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

from bench.common.side_by_side import BenchError, Figures, positive
from bench.serve.served import Served

# Ordinary tokens in the vocabulary of any model that is worth timing.
TOKEN_IDS = range(100, 500)


def add_workload_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clients", type=positive, default=8)
    parser.add_argument("--prompt", type=positive, default=16, help="tokens in each client's prompt")
    parser.add_argument("--tokens", type=positive, default=64, help="tokens in each client's answer")
    parser.add_argument("--rounds", type=positive, default=3)


def random_prompt(length: int, seed: int) -> list[int]:
    return random.Random(seed).choices(TOKEN_IDS, k=length)


class Clients:
    """Each streams a greedy answer of a fixed length to its own prompt, and must get the same text every time."""

    def __init__(self, server: Served, options: argparse.Namespace) -> None:
        self.server = server
        self.tokens = options.tokens
        self.prompts = [random_prompt(options.prompt, seed) for seed in range(options.clients)]
        self.texts: dict[int, str] = {}
        self.ask(0)

    def ask(self, client: int) -> None:
        lengths = {"min_tokens": self.tokens, "max_tokens": self.tokens}
        *pieces, last = self.server.stream(
            prompt=self.prompts[client], stream_options={"include_usage": True}, **lengths
        )
        if last["usage"]["completion_tokens"] != self.tokens:
            raise BenchError(f"client {client} did not get {self.tokens} tokens: {last['usage']}")
        text = "".join(piece["choices"][0]["text"] for piece in pieces)
        if self.texts.setdefault(client, text) != text:
            raise BenchError(f"client {client} got {text!r}, and earlier {self.texts[client]!r}")

    def turn(self, at_once: int) -> Figures:
        """The time includes the prompts, and only the answers' tokens count."""
        start = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(self.ask, range(len(self.prompts))))
        return {"tokens_per_second": len(self.prompts) * self.tokens / (time.perf_counter() - start)}


def pauses_beside_a_prompt(server: Served, length: int) -> Figures:
    """The gaps in one client's stream, from before another client sends a long prompt until after that is answered."""
    endless = 1_000_000
    # With logprobs every token is an event, even one that completes no character.
    stream = server.stream(prompt=random_prompt(16, 0), min_tokens=endless, max_tokens=endless, logprobs=0)
    arrivals = [time.perf_counter() for _ in itertools.islice(stream, 8)][-1:]
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(list, server.stream(prompt=random_prompt(length, 1), max_tokens=1))
        for _ in stream:
            arrivals.append(time.perf_counter())
            if reading.done():
                break
        else:
            raise BenchError("the stream filled the model's context before the long prompt was read")
        reading.result()
    del stream
    while server.health()["requests"] > 0:
        time.sleep(0.01)
    return {
        "longest_pause": max(later - earlier for earlier, later in itertools.pairwise(arrivals)),
        "prompt_seconds": arrivals[-1] - arrivals[0],
    }
