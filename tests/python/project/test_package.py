"""The Python API. CI also runs this file against the installed package."""

import array
import ctypes
import pickle
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from comparison import assert_close
from recorded import MODELS, Recorded

import strop

LLAMA = Recorded.read("llama")


@pytest.fixture(scope="module")
def model() -> strop.Model:
    return strop.load(MODELS / "llama")


def python(code: str, *arguments: object) -> subprocess.CompletedProcess:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


class OnlyDLPack:
    def __init__(self, ids):
        values = np.array(ids)
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def test_one_version_everywhere(strop_cli):
    pyproject = (Path(__file__).parents[3] / "pyproject.toml").read_text()
    assert re.findall(r'^version = "(.*)"', pyproject, re.MULTILINE) == [strop.__version__]
    assert strop.__version__ in strop_cli("--version").stdout


def test_importing_is_light():
    result = python("import strop, sys; print({'torch', 'transformers', 'huggingface_hub'} & set(sys.modules))")
    assert (result.stdout, result.stderr) == ("set()\n", "")


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        OnlyDLPack,
        lambda ids: np.array(ids, np.uint16),
        lambda ids: np.array(ids, ">i8"),
        lambda ids: np.repeat(np.array(ids, np.int32), 2)[::2],
        lambda ids: array.array("i", ids),
        lambda ids: memoryview(array.array("q", ids)).toreadonly(),
        lambda ids: (ctypes.c_int32 * len(ids))(*ids),
    ],
)
def test_ids_in_any_container(model, convert):
    logits = model.logits(convert(LLAMA.ids))
    assert logits.dtype == np.float32
    assert_close(logits, LLAMA.logits)
    assert model.generate(convert(LLAMA.ids), max_tokens=5).ids == LLAMA.greedy[:5]
    assert model.tokenizer.decode(convert(LLAMA.ids)) == model.tokenizer.decode(LLAMA.ids)


def test_text_and_ids_are_interchangeable(model):
    text = "Grüße, the \0 razor 世界"
    tokenizer = strop.Tokenizer(MODELS / "llama")
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert (tokenizer.vocab_size, tokenizer.token(0)) == (283, "<|end|>")
    assert (tokenizer.decode([0]), tokenizer.decode([0], skip_special_tokens=True)) == ("<|end|>", "")
    assert tokenizer.decode([]) == ""
    assert np.array_equal(model.logits(text), model.logits(ids))
    result = model.generate(text)
    assert result == model.generate(ids)
    assert (len(result.ids), result.finish_reason) == (64, "length")


def test_streams_interleave_and_outlive_their_model(model):
    prompts = ["The razor", LLAMA.ids]
    shared = strop.load(MODELS / "llama")
    streams = [shared.stream(prompt, max_tokens=30) for prompt in prompts]
    del shared
    pieces = [[next(stream)] for stream in streams]
    assert streams[0].result.finish_reason is None
    for prompt, stream, seen in zip(prompts, streams, pieces, strict=True):
        seen.extend(stream)
        assert all(seen)
        assert stream.result == model.generate(prompt, max_tokens=30)
        assert "".join(seen) == stream.result.text


def test_each_option_reaches_the_engine(model):
    def sample(**options):
        return model.generate(LLAMA.ids, max_tokens=20, **{"temperature": 2.0, "seed": 2**64 - 1} | options).ids

    assert sample() == sample(beams=1, stop=None) != sample(seed=1)
    assert sample(seed=None) != sample(seed=None)
    assert sample(top_k=1) == sample(top_p=1e-9) == sample(min_p=1.0) == sample(temperature=0) == LLAMA.greedy
    assert sample(temperature=0, repetition_penalty=0.01) != LLAMA.greedy
    text = model.generate(LLAMA.ids).text
    for stop in (text[9:12], ["never seen", text[9:12]]):
        result = model.generate(LLAMA.ids, stop=stop)
        assert (result.text, result.finish_reason) == (text[: text.index(text[9:12])], "stop")


def test_a_folder_without_a_tokenizer_works_with_ids():
    model = strop.load(MODELS / "gpt2")
    assert (model.vocab_size, model.context_length) == (67, 64)
    result = model.generate([1] * 60)
    assert (result.text, result.finish_reason) == ("", "context")
    with pytest.raises(strop.Error, match=r"tokenizer\.json"):
        model.generate("text")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.logits([1.5]), "integers"),
        (lambda model: model.logits([True]), "integers"),
        (lambda model: model.logits([2**70]), "64 bits"),
        (lambda model: model.logits([[1, 2]]), "one sequence"),
        (lambda model: model.logits([[1], [2, 3]]), "array"),
        (lambda model: model.logits(None), "NoneType"),
        (lambda model: model.generate(b"text"), "bytes"),
        (lambda model: model.generate([]), "empty"),
        (lambda model: model.generate("\ud800"), "surrogate"),
        (lambda model: model.generate("a", beams=4), "beams"),
        (lambda model: model.generate("a", max_tokens=-1), "max.tokens"),
        (lambda model: model.generate("a", max_tokens=2**31), "max_tokens"),
        (lambda model: model.generate("a", max_tokens=1.5), "max_tokens"),
        (lambda model: model.generate("a", temperature=float("nan")), "temperature"),
        (lambda model: model.generate("a", temperature="hot"), "temperature"),
        (lambda model: model.generate("a", seed=-1), "seed"),
        (lambda model: model.generate("a", stop=[1]), "stop"),
        (lambda model: model.stream("a", max_new_tokens=1), "max_new_tokens"),
        (lambda model: model.stream("a", top_p=2), "top.p"),
        (lambda model: model.tokenizer.encode(1), "str"),
        (lambda model: model.tokenizer.decode([283]), "283"),
        (lambda model: model.tokenizer.token(-1), "-1"),
        (lambda model: strop.load(None), "path"),
        (lambda model: strop.load(""), "empty"),
        (lambda model: strop.load(f"{MODELS}/gpt2\0x"), "zero byte"),
        (lambda model: strop.load(b"/no/such/\xff"), "No such file"),
        (lambda model: strop.load(MODELS / "gpt2", weights="q9"), "q9"),
        (lambda model: strop.load(MODELS / "gpt2", kv="f12"), "f12"),
        (lambda model: strop.load(MODELS / "gpt2", device="abacus"), "abacus"),
        (lambda model: strop.load(MODELS / "gpt2", threads=-1), "thread"),
        (lambda model: strop.Tokenizer(MODELS / "gpt2"), "tokenizer.json"),
        (lambda model: strop.set_threads(-1), "thread"),
    ],
)
def test_bad_input_raises_error(model, call, cause):
    with pytest.raises(strop.Error, match=cause) as raised:
        call(model)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_set_threads_sizes_later_models():
    code = """if True:
        import os, sys, strop
        before = len(os.listdir("/proc/self/task"))
        strop.set_threads(5)
        model = strop.load(sys.argv[1])
        model.logits([1, 2])
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert python(code, MODELS / "gpt2").stdout == "4\n"


def test_threads_share_a_model(model):
    def work(length: int):
        return model.logits(LLAMA.ids[:length]).tobytes(), model.generate(LLAMA.ids[:length], 8)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 25))) == [work(length) for length in range(1, 25)]


@pytest.mark.parametrize("call", ["logits", "generate from a long prompt", "generate many tokens", "stream"])
def test_ctrl_c_ends_a_call_that_has_released_the_gil(tmp_path, call):
    """Each call would take minutes. The timer's thread can send the signal only if the GIL is free."""
    recorded = Recorded.read("llama-tied")
    recorded.config["max_position_embeddings"] = length = 500_000
    model = strop.load(recorded.write(tmp_path), threads=1)
    prompt = np.ones(length, np.int32)
    calls = {
        "logits": lambda: model.logits(prompt),
        "generate from a long prompt": lambda: model.generate(prompt),
        "generate many tokens": lambda: model.generate([1], max_tokens=length),
        "stream": lambda: next(model.stream(prompt)),
    }
    # A job that a shell starts in the background inherits an ignored SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            calls[call]()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert model.generate(recorded.ids, max_tokens=20).ids == recorded.greedy


def test_a_forked_child_can_use_the_model():
    code = """if True:
        import os, signal, sys, strop
        model = strop.load(sys.argv[1], threads=2)
        expected = model.generate([1, 2], 8)
        if os.fork() == 0:
            signal.alarm(60)
            same = model.generate([1, 2], 8) == expected
            del model
            os._exit(0 if same else 1)
        print(os.wait()[1])
    """
    assert python(code, MODELS / "gpt2").stdout == "0\n"


def test_exit_while_a_daemon_thread_generates():
    code = """if True:
        import sys, threading, time, strop
        model = strop.load(sys.argv[1], threads=1)
        def work():
            while True:
                model.generate([1], 2000)
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
    """
    result = python(code, MODELS / "llama")
    assert (result.returncode, result.stderr) == (0, "")
