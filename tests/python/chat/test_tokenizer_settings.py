"""What the files beside tokenizer.json add to it. live/test_chat.py compares these folders with AutoTokenizer."""

import os
import signal
import threading

import pytest
from tokenizer_folders import CASES, TOKENIZERS, write_case

import strop


def tokens(tokenizer, text):
    return [tokenizer.token(id) for id in tokenizer.encode(text, add_special_tokens=False)]


@pytest.mark.parametrize("case", ["decoder", "named", "listed", "older"])
def test_a_token_that_tokenizer_json_lacks(tmp_path, case):
    size = strop.Tokenizer(TOKENIZERS / CASES[case][0]).vocab_size
    tokenizer = strop.Tokenizer(write_case(tmp_path, case))
    assert tokenizer.encode("<new>", add_special_tokens=False) == [size]
    assert tokenizer.decode([size], skip_special_tokens=True) == ""


def test_a_named_token_reaches_the_template(tmp_path):
    assert strop.Tokenizer(write_case(tmp_path, "named")).apply_chat_template([{"role": "user"}]) == "<new>"


def test_llama_2_puts_a_space_after_a_special_token_only_if_it_is_legacy(tmp_path):
    modern, legacy = (strop.Tokenizer(write_case(tmp_path / case, case)) for case in ("llama2", "llama2-legacy"))
    assert "".join(tokens(modern, "the</s>the")) == "▁the</s>the"
    assert "".join(tokens(legacy, "the</s>the")) == "▁the</s>▁the"
    assert modern.decode(modern.encode("the</s>the", add_special_tokens=False)) == "the</s>the"


class AlarmError(Exception):
    pass


@pytest.mark.parametrize("folder", ["gpt2", "gemma", "qwen", "t5", "../translation_tokenizers/marian"])
def test_a_signal_is_handled_inside_a_long_encoding(folder):
    """The handler sends the next signal. One that waited for the call's end would not run twice within it."""
    tokenizer = strop.Tokenizer(TOKENIZERS / folder)
    text = "the keen razor é " * 2_400_000
    handled = []

    def handle(*_):
        handled.append(threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGUSR1)))
        if len(handled) == 3:
            raise AlarmError
        handled[-1].start()

    before = signal.signal(signal.SIGUSR1, handle)
    try:
        handle()
        with pytest.raises(AlarmError):
            tokenizer.encode(text)
    finally:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        for timer in handled[:2]:
            timer.join()
        signal.signal(signal.SIGUSR1, before)
