"""What the files beside tokenizer.json add to it. live/test_chat.py compares these folders with AutoTokenizer."""

import itertools
import signal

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
    """Signals that wait for the call's end are handled as one, so only polling lets the handler run ten times."""
    tokenizer = strop.Tokenizer(TOKENIZERS / folder)
    text = "the keen razor é " * 2_400_000
    runs = itertools.count(1)

    def handle(*_):
        if next(runs) == 10:
            raise AlarmError

    before = signal.signal(signal.SIGALRM, handle)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        with pytest.raises(AlarmError):
            tokenizer.encode(text)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
