"""A model or a KV cache that is too large for memory is refused, with a format that does fit."""

import json
import math
import re
import resource
import shutil
import sys

import pytest
from limited import caps, output, refusal
from recorded import MODELS, Recorded
from recorded_translators import with_tokenizer

import strop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a process holds")

LLAMA = MODELS / "llama"
RUN = ["Hello", "-n", 3, "-t", 1]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """The recorded Llama, widened to 95 MB of zeros that take no disk. A token takes 8 kB of KV cache."""
    folder = tmp_path_factory.mktemp("large")
    small = Recorded.read("llama")
    wider = {36: 2048, 37: 2048, 12: 512}
    header, offset = {}, 0
    for name, values in small.tensors.items():
        shape = [wider.get(size, size) for size in values.shape]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, offset + 2 * math.prod(shape)]}
        offset = header[name]["data_offsets"][1]
    text = json.dumps(header).encode().ljust(4088)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + offset)
    sizes = {"hidden_size": 2048, "intermediate_size": 2048, "head_dim": 128, "max_position_embeddings": 10**6}
    (folder / "config.json").write_text(
        json.dumps(small.config | sizes | {"num_attention_heads": 16, "num_key_value_heads": 4})
    )
    shutil.copy(LLAMA / "tokenizer.json", folder)
    return folder


def allowed(megabytes):
    return {"env": {"STROP_MEMORY_MB": str(megabytes)}}


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA], ids=["address space", "data"])
def test_the_estimate_and_the_advice_hold_under_a_real_cap(strop_cli, large, kind):
    def run(megabytes, *options, **environment):
        return strop_cli("run", large, *RUN, *options, env=environment, **caps(megabytes, kind=kind))

    needs, leaves = re.search(r"needs (\d+) MB, and ulimit -[vd] leaves (\d+) MB", refusal(run(170))).groups()
    enough = 170 + int(needs) - int(leaves)
    output(run(enough + 2))
    assert "use -w q8" in refusal(run(enough - 2))
    advised = re.search(r"use -w (\w+)", refusal(run(enough - 55)))[1]
    assert advised not in ("q8", "q2")
    output(run(enough - 55, "-w", advised))
    # The refusal was no false one: without the check, the allocation itself fails.
    assert "could not be allocated" in run(enough - 30, STROP_MEMORY_MB="100000").stderr


def test_every_command_that_loads_a_model_checks(strop_cli, large, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("Some words to read.\n")
    capture = ["capture", large, "--input", text, "--tap", "blocks.0.hook_resid_post", "-o", tmp_path / "acts"]
    for command in [["run", large, "Hi"], ["serve", large, "--port", 0], ["bench", "decode", large], capture]:
        assert re.search(r"STROP_MEMORY_MB leaves .* use -w q8", refusal(strop_cli(*command, **allowed(100))))
    assert not (tmp_path / "acts").exists()
    output(strop_cli(*capture, "--dry-run", **allowed(1)))
    output(strop_cli("inspect", large, **allowed(1)))

    sweep = strop_cli("sweep", large, "--text", text, "-o", tmp_path / "sweep", **allowed(100))
    assert sweep.returncode == 1 and "the exact weights, so those have to fit" in sweep.stderr
    quantize = strop_cli("quantize", large, "-w", "q4", "-o", tmp_path / "q4", **allowed(1))
    assert quantize.returncode == 1 and "--calibrate FILE" in quantize.stderr
    assert "this draft model" in refusal(strop_cli("run", LLAMA, "Hi", "--draft", large, **allowed(30)))
    translator = with_tokenizer(tmp_path / "t5")
    assert "Even in q2" in refusal(strop_cli("translate", translator, "Hi", **allowed(0)))


def test_python_checks(large, monkeypatch):
    monkeypatch.setenv("STROP_MEMORY_MB", "1")
    with pytest.raises(strop.Error, match=r"the model needs \d+ MB"):
        strop.load(large)
    monkeypatch.setenv("STROP_MEMORY_MB", "16G")
    with pytest.raises(strop.Error, match="STROP_MEMORY_MB must be a whole number"):
        strop.load(large)


def test_a_quantised_folder_is_mapped_and_so_may_exceed_memory(strop_cli, large, tmp_path):
    output(strop_cli("quantize", large, "-w", "q8", "--no-calibrate", "-o", tmp_path / "q8"))
    refusal(strop_cli("run", large, *RUN, "-w", "q8", **allowed(45)))
    output(strop_cli("run", tmp_path / "q8", *RUN, **allowed(45)))


def test_a_prompt_whose_cache_cannot_fit_is_refused_before_any_work(strop_cli, large):
    def advice(megabytes):
        return refusal(strop_cli("run", large, "--ids", "-t", 1, input="1 " * 100_000, **caps(megabytes, seconds=5)))

    assert re.search("the KV cache of 100000 tokens needs 820 MB.* use --kv f16", advice(800))
    assert "use --kv q8" in advice(560)
    assert "Use a shorter text" in advice(360)
