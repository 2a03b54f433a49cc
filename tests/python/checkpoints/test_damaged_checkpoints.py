"""A damaged or foreign checkpoint gives exit status 1 and one message that names the cause."""

import json
import os
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from recorded import INDEX, MODELS, Recorded, restate

import strop

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 548105171\n"
GGUF = b"GGUF" + struct.pack("<IQQ", 3, 0, 0)
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def recorded() -> Recorded:
    return Recorded.read("llama")


@pytest.fixture
def folder(tmp_path_factory) -> Path:
    # Unlike tmp_path, this is not named after the test, so its name cannot pass for a cause.
    path = tmp_path_factory.mktemp("x")
    shutil.copy(MODELS / "llama" / "tokenizer.json", path)
    return path


@pytest.fixture
def assert_refused(strop_cli):
    def check(path: Path, *parts: str, commands=(["run", "a", "-n", 2], ["inspect"])) -> None:
        for name, *arguments in commands:
            result = strop_cli(name, path, *arguments)
            assert (result.returncode, result.stdout) == (1, ""), result.stderr
            assert len(result.stderr.splitlines()) == 1, result.stderr
            for part in parts:
                assert part in result.stderr

    return check


def test_the_undamaged_folder_runs(strop_cli, recorded, folder):
    assert strop_cli("run", recorded.write(folder), "a", "-n", 2).returncode == 0
    assert strop_cli("inspect", folder).returncode == 0


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("model.safetensors", lambda content: LFS_POINTER, "git lfs pull"),
        ("model.safetensors", lambda content: content[: len(content) // 2], "half-downloaded"),
        ("model.safetensors", lambda content: content[:100], "half-downloaded"),
        ("model.safetensors", lambda content: b"", "truncated"),
        ("model.safetensors", lambda content: content + b"\0", "trailing"),
        ("model.safetensors", lambda content: bytes(len(content)), "not valid JSON"),
        ("model.safetensors", lambda content: b"\xff" * 8 + content[8:], "header length"),
        ("model.safetensors", lambda content: content.replace(b"BF16", b"BF17", 1), "BF17"),
        ("model.safetensors", lambda content: content.replace(b"layers.1", b"layers.0"), "duplicate"),
        ("model.safetensors", lambda content: GGUF, "GGUF"),
        ("model.safetensors", lambda content: b"<!DOCTYPE html><p>Sign in", "HTML"),
        ("config.json", lambda content: LFS_POINTER, "git lfs pull"),
        ("config.json", lambda content: content[:-20], "not valid JSON"),
        ("config.json", lambda content: b"[]", "object"),
        ("config.json", lambda content: b"[" * 100_000, "nested"),
        ("tokenizer.json", lambda content: LFS_POINTER, "git lfs pull"),
        ("tokenizer.json", lambda content: content[:-20], "not valid JSON"),
    ],
)
def test_damaged_file(assert_refused, recorded, folder, file, damage, cause):
    path = recorded.write(folder) / file
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(folder, file, cause)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("replace", [lambda path: None, lambda path: path.symlink_to("nowhere"), os.mkdir, os.mkfifo])
def test_missing_or_not_a_file(assert_refused, recorded, folder, file, replace):
    (recorded.write(folder) / file).unlink()
    replace(folder / file)
    assert_refused(folder, file)


def test_shards(assert_refused, recorded, folder):
    (recorded.write(folder, shards=3) / "model-00002-of-00003.safetensors").unlink()
    assert_refused(folder, "model-00002-of-00003.safetensors", "missing")
    (folder / INDEX).write_text(json.dumps({"weight_map": {UP: "../model.safetensors"}}))
    assert_refused(folder, INDEX, "inside the model's folder")
    (folder / INDEX).unlink()
    assert_refused(folder, INDEX)


def test_an_adapter_without_its_weights(assert_refused, recorded, folder):
    (recorded.write(folder) / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert_refused(folder, "adapter_model.safetensors")


def test_only_a_pickle(assert_refused, recorded, folder):
    (recorded.write(folder) / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(recorded.tensors))
    assert_refused(folder, "pytorch_model.bin", "safetensors")


def test_an_empty_gguf_file(assert_refused, folder):
    (folder / "tiny.gguf").write_bytes(GGUF)
    assert_refused(folder, "tiny.gguf", "general.architecture")


def test_a_mistyped_path(assert_refused, folder):
    assert_refused(folder / "modle", "modle", "No such file")


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, ["bitsandbytes", "original"]),
        ({"quantization_config": {"load_in_8bit": True}}, ["quant_method", "original"]),
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, ["mamba", "llama"]),
        ({"rope_parameters": {"rope_type": "spiral", "rope_theta": 1e4}}, ["spiral"]),
        ({"rope_parameters": None, "rope_scaling": {"type": "spiral", "factor": 2.0}}, ["spiral"]),
        ({"rope_scaling": {"type": "spiral", "factor": 2.0}}, ["spiral"]),
        ({"rope_parameters": {"rope_type": "linear", "factor": 0}}, ["factor"]),
        ({"rope_parameters": {"rope_type": "default", "rope_theta": -1}}, ["rope_theta"]),
        ({"hidden_act": "sinc"}, ["sinc"]),
        ({"intermediate_size": 41}, ["41", "37"]),
        ({"vocab_size": 300}, ["300", "283"]),
        ({"vocab_size": 2**40}, ["vocab_size"]),
        ({"hidden_size": "36"}, ["hidden_size"]),
        ({"hidden_size": -36}, ["hidden_size"]),
        ({"num_attention_heads": 0}, ["num_attention_heads"]),
        ({"num_key_value_heads": 4}, ["6", "4"]),
        ({"num_hidden_layers": 3}, ["layers.2"]),
        ({"num_hidden_layers": 1}, ["2 layers", "implies 1"]),
        ({"rms_norm_eps": -1.0}, ["rms_norm_eps"]),
        ({"eos_token_id": "</s>"}, ["eos_token_id"]),
    ],
    ids=str,
)
def test_config(assert_refused, recorded, folder, settings, parts):
    recorded.config |= settings
    assert_refused(recorded.write(folder), *parts)


@pytest.mark.parametrize("name", [UP, "lm_head.weight", "model.norm.weight"])
def test_missing_tensor(assert_refused, recorded, folder, name):
    del recorded.tensors[name]
    assert_refused(recorded.write(folder), name.removeprefix("model."))


@pytest.mark.parametrize(
    ("change", "parts"),
    [(np.transpose, ["36", "37"]), (np.ravel, ["1332"]), (lambda values: values.astype(np.int8), ["I8"])],
)
def test_wrong_tensor(assert_refused, recorded, folder, change, parts):
    recorded.tensors[UP] = change(recorded.tensors[UP])
    assert_refused(recorded.write(folder), UP, *parts)


@pytest.mark.parametrize("weights", ["exact", "q8", "q4"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite(assert_refused, recorded, folder, weights, value):
    recorded.tensors[UP] = restate(recorded.tensors[UP], "F32")
    recorded.tensors[UP][3, 5] = value
    assert_refused(recorded.write(folder), "NaN", commands=[["run", "a", "-w", weights]])


def test_a_prompt_past_the_context(assert_refused, recorded, folder):
    recorded.config["max_position_embeddings"] = 40
    assert_refused(recorded.write(folder), "40", "57", commands=[["run", "#" * 57]])


@pytest.mark.parametrize(
    "name",
    ["gemma3", "gemma4-ple", "gpt2", "llama-rope-llama3", "llama-rope-yarn-options", "mistral", "qwen2-window"]
    + ["granitemoehybrid", "qwen3_5-moe"],
)
def test_no_config_value_crashes(tmp_path, name):
    """Any one setting replaced by nonsense gives finite logits or an Error."""
    recorded = Recorded.read(name)
    folder = recorded.write(tmp_path)
    for settings in (recorded.config, recorded.config.get("rope_parameters", {})):
        for key, original in list(settings.items()):
            for value in (None, 0, 1, -1, 2**31 - 1, 2**63, 1e300, 1e-300, "", [], {}, True):
                settings[key] = value
                (folder / "config.json").write_text(json.dumps(recorded.config))
                try:
                    logits = strop.load(folder, threads=1).logits([1, 2, 3])
                except strop.Error:
                    continue
                assert np.isfinite(logits).all(), (key, value)
            settings[key] = original
