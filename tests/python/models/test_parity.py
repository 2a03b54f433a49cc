"""Whole logit vectors and greedy ids against those recorded from transformers, under each ISA."""

import numpy as np
import parity
import pytest
from comparison import TOLERANCE, assert_close
from recorded import MODELS, NAMES, Recorded


@pytest.fixture(scope="module", params=parity.EVERY_ISA)
def run(request):
    with parity.process_with(request.param) as process:
        yield lambda function, *arguments, **options: process.submit(function, *arguments, **options).result()


@pytest.mark.parametrize("name", NAMES)
def test_prefill(run, name):
    recorded = Recorded.read(name)
    assert_close(run(parity.logits, MODELS / name, recorded.ids)[recorded.rows], recorded.logits)
    assert_close(run(parity.logits, MODELS / name, recorded.ids[:1]), recorded.logits[:1])


@pytest.mark.parametrize("name", NAMES)
def test_greedy_steps(run, name):
    recorded = Recorded.read(name)
    assert run(parity.greedy, MODELS / name, recorded.ids, len(recorded.greedy)) == recorded.greedy


@pytest.mark.parametrize("name", NAMES)
def test_steps_agree_with_prefill_at_every_position(run, name):
    ids = Recorded.read(name).ids
    steps = run(parity.greedy, MODELS / name, ids[:1], len(ids))
    logits = run(parity.logits, MODELS / name, ids[:1] + steps[:-1])
    chosen = logits[np.arange(len(ids)), steps]
    assert (logits.max(axis=1) - chosen <= TOLERANCE * np.abs(logits).max(axis=1)).all()


@pytest.mark.parametrize("name", ["gemma4-ple", "gpt2-options", "llama-tied", "qwen2-window", "qwen3"])
def test_the_thread_count_changes_no_bit(run, name):
    ids = Recorded.read(name).ids
    one, three = (run(parity.logits, MODELS / name, ids, threads=threads) for threads in (1, 3))
    assert one.tobytes() == three.tobytes()
