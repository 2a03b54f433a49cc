import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import strop

LLAMA = Path(__file__).parents[2] / "data/models/llama"
PROMPTS = ["The razor", "A", "Once upon a time there was", [5, 6, 7], "The razor"]


@pytest.mark.parametrize("limits", [{}, {"parallel": 2}, {"cache_mb": 0.001}], ids=str)
@pytest.mark.parametrize("options", [{}, {"temperature": 1.2, "seed": 3, "stop": "e"}], ids=["greedy", "sampled"])
def test_a_batch_and_threads_give_each_prompt_its_own_result(limits, options):
    alone = [strop.load(LLAMA, threads=1).generate(prompt, 40, **options) for prompt in PROMPTS]
    model = strop.load(LLAMA, threads=2, **limits)
    assert model.generate_batch(iter(PROMPTS), 40, **options) == alone
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda prompt: model.generate(prompt, 40, **options), PROMPTS)) == alone


def test_bad_batches_and_limits_are_named():
    model = strop.load(LLAMA, parallel=3)
    assert model.parallel == 3 and model.generate_batch([]) == []
    with pytest.raises(strop.Error, match="a list of texts"):
        model.generate_batch("one text")
    with pytest.raises(strop.Error, match=r"prompt 2 of 2: .*2048"):
        model.generate_batch(["fine", [1] * 3000])
    for name in ("parallel", "cache_mb"):
        with pytest.raises(strop.Error, match="found -1"):
            strop.load(LLAMA, **{name: -1})


def test_a_prompt_is_reused_within_its_scope_until_the_cache_is_cleared():
    model = strop.load(LLAMA)
    prompt = list(range(10, 40))
    assert [model.generate(prompt, 2, cache_scope=scope).cached_tokens for scope in "aab"] == [0, 29, 0]
    model.clear_cache()
    assert model.generate(prompt, 2, cache_scope="a").cached_tokens == 0


def test_the_lines_of_a_file_are_answered_together_and_in_order(strop_cli, tmp_path):
    texts = [prompt for prompt in PROMPTS if isinstance(prompt, str)]
    path = tmp_path / "prompts.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    model = strop.load(LLAMA)
    for parallel in (0, 1):
        done = strop_cli("run", LLAMA, "--input", path, "--raw", "-n", 20, "--json", "--parallel", parallel)
        results = [json.loads(line) for line in done.stdout.splitlines()]
        assert [result["ids"] for result in results] == [model.generate(text, 20).ids for text in texts]
        assert all((result["decode_tokens_per_second"] is None) == (parallel == 0) for result in results)
        assert "4 prompts | output" in done.stderr


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_another_thread_generates_works_or_raises():
    model = strop.load(LLAMA, threads=1)
    expected = model.generate([5], 3).ids
    stop = threading.Event()

    def generate():
        while not stop.is_set():
            model.generate([6], 500, min_tokens=500)

    busy = threading.Thread(target=generate)
    busy.start()
    try:
        for _ in range(5):
            stop.wait(0.01)
            if (child := os.fork()) == 0:
                is_right = False
                try:
                    threading.Timer(20, os._exit, [2]).start()
                    is_right = model.generate([5], 3).ids == expected
                except strop.Error as error:
                    is_right = "forked" in str(error)
                finally:
                    os._exit(0 if is_right else 1)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    finally:
        stop.set()
        busy.join()
