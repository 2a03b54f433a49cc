"""The same model, written in each of the ways that people have it, gives the same outputs."""

import dataclasses
import itertools
import json
import math

import numpy as np
import pytest
from recorded import INDEX, NAMES, Recorded, restate, write_safetensors

import strop

FAMILIES = ["gpt2-options", "llama", "qwen2-layer-types", "qwen3"]
TIED = {"gpt2": "transformer.wte.weight", "llama-tied": "model.embed_tokens.weight"}
ROPE = [name for name in NAMES if "rope" in name]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("dtypes", ["F32", "F16", "F32 F16 BF16", "BF16 F32", "F16 BF16 BF16 F32 F16"])
@pytest.mark.parametrize("misalignment", [0, 1, 2])
def test_dtypes_mixed_and_unaligned(tmp_path, name, dtypes, misalignment):
    recorded = Recorded.read(name)
    cycle = itertools.cycle(dtypes.split())
    recorded.tensors = {key: restate(values, next(cycle)) for key, values in recorded.tensors.items()}
    recorded.assert_matches(recorded.write(tmp_path, misalignment=misalignment))


@pytest.mark.parametrize("weights", ["q8", "q4"])
def test_quantising_sees_only_the_values(tmp_path, weights):
    recorded = Recorded.read("llama")
    expected = strop.load(recorded.write(tmp_path / "plain"), weights).logits(recorded.ids)
    cycle = itertools.cycle(["F32", "F16", "BF16"])
    recorded.tensors = {key: restate(values, next(cycle)) for key, values in recorded.tensors.items()}
    found = strop.load(recorded.write(tmp_path / "mixed", shards=2, misalignment=3), weights).logits(recorded.ids)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("folder", ["with  spaces", "modèle-模型", "not-utf8-\udce9", "-dash"])
def test_odd_paths(tmp_path, monkeypatch, folder):
    recorded = Recorded.read("gpt2")
    recorded.write(tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    recorded.assert_matches(folder)


def test_hub_cache_of_symlinks(tmp_path, monkeypatch):
    recorded = Recorded.read("llama")
    repository = tmp_path / "models--org--tiny"
    snapshot = repository / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list(recorded.write(repository / "blobs", shards=2).iterdir())):
        file.rename(file.with_name(str(number)))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    recorded.assert_matches(snapshot)
    recorded.assert_matches("org/tiny")


@pytest.mark.parametrize("stray", ["consolidated", "model-00001-of-00002"])
def test_shards_with_a_stray_file(tmp_path, stray):
    recorded = Recorded.read("llama")
    recorded.write(tmp_path, shards=3)
    wrong = {key: np.zeros_like(values) for key, values in recorded.tensors.items()}
    write_safetensors(tmp_path / f"{stray}.safetensors", wrong)
    (tmp_path / "junk.safetensors").write_bytes(b"junk")
    recorded.assert_matches(tmp_path)


@pytest.mark.parametrize("named", [None, "other.safetensors", INDEX])
def test_the_weights_are_those_that_transformers_takes(tmp_path, named):
    recorded = Recorded.read("llama")
    if named:
        recorded.config["transformers_weights"] = named
    wrong = {key: np.zeros_like(values) for key, values in recorded.tensors.items()}
    dataclasses.replace(recorded, tensors=recorded.tensors if named == INDEX else wrong).write(tmp_path, shards=3)
    for file in ("model.safetensors", "other.safetensors"):
        write_safetensors(tmp_path / file, recorded.tensors if file == (named or "model.safetensors") else wrong)
    recorded.assert_matches(tmp_path)


def test_infinity_and_nan_under_unused_keys(tmp_path, strop_cli):
    recorded = Recorded.read("llama")
    unused = {"limits": [0.0, math.inf, -math.inf], "loss": math.nan, "note": 'a "NaN" \\', "NaN": "Infinity"}
    recorded.config |= unused
    folder = recorded.write(tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps(unused))
    recorded.assert_matches(folder)
    assert strop_cli("quantize", folder, "-w", "q8", "--no-calibrate", "-o", tmp_path / "q8").returncode == 0
    kept = json.loads((tmp_path / "q8/config.json").read_text())
    assert kept["limits"] == [0.0, {"__float__": "Infinity"}, {"__float__": "-Infinity"}]
    assert (kept["note"], kept["NaN"]) == (unused["note"], unused["NaN"])

    recorded.config["rms_norm_eps"] = math.nan
    with pytest.raises(strop.Error, match="rms_norm_eps must be a number, found NaN"):
        strop.load(recorded.write(folder))


def test_dynamic_rope_is_the_default_one_and_ends_with_the_original_context(tmp_path):
    recorded = Recorded.read("qwen3")
    recorded.config["rope_parameters"] |= {"rope_type": "dynamic", "factor": 4.0}
    recorded.assert_matches(recorded.write(tmp_path))
    context = recorded.config["max_position_embeddings"]
    with pytest.raises(strop.Error, match=f"context holds {context}"):
        strop.load(tmp_path).logits([1] * (context + 1))


@pytest.mark.parametrize("name", TIED)
@pytest.mark.parametrize("stored", ["embedding", "both", "head"])
def test_tied_head(tmp_path, name, stored):
    recorded = Recorded.read(name)
    assert "lm_head.weight" not in recorded.tensors
    if stored != "embedding":
        recorded.tensors["lm_head.weight"] = recorded.tensors[TIED[name]]
    if stored == "head":
        del recorded.tensors[TIED[name]]
    recorded.assert_matches(recorded.write(tmp_path))


@pytest.mark.parametrize("name", [*FAMILIES, "gpt2-untied", "llama-tied", "mistral"])
def test_names_without_the_base_prefix(tmp_path, name):
    recorded = Recorded.read(name)
    recorded.tensors = {
        key.removeprefix("transformer.").removeprefix("model."): values for key, values in recorded.tensors.items()
    }
    recorded.assert_matches(recorded.write(tmp_path))


@pytest.mark.parametrize(
    ("name", "buffers"),
    [
        (
            "gpt2",
            {
                "transformer.h.0.attn.bias": np.tri(63, dtype=bool)[None, None],
                "transformer.h.0.attn.masked_bias": np.array(-1e4, np.float32),
            },
        ),
        (
            "llama",
            {
                "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(3, np.float32),
                "model.position_ids": np.arange(9),
                "empty": np.zeros((0, 4), np.float16),
            },
        ),
    ],
)
def test_extra_buffers(tmp_path, name, buffers):
    recorded = Recorded.read(name)
    recorded.tensors = buffers | recorded.tensors
    recorded.assert_matches(recorded.write(tmp_path))


@pytest.mark.parametrize("name", ROPE)
@pytest.mark.parametrize("type_key", ["rope_type", "type"])
def test_rope_as_transformers_4_spells_it(tmp_path, name, type_key):
    recorded = Recorded.read(name)
    scaling = recorded.config.pop("rope_parameters")
    scaling[type_key] = scaling.pop("rope_type")
    recorded.config |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    recorded.assert_matches(recorded.write(tmp_path))


def test_unscaled_rope_as_transformers_4_spells_it(tmp_path):
    recorded = Recorded.read("qwen3")
    theta = int(recorded.config.pop("rope_parameters")["rope_theta"])
    recorded.config |= {"rope_theta": theta, "rope_scaling": None}
    recorded.assert_matches(recorded.write(tmp_path))


@pytest.mark.parametrize("name", NAMES)
def test_omitted_keys_take_the_defaults_of_transformers(tmp_path, name):
    recorded = Recorded.read(name, config="config.minimal.json")
    recorded.assert_matches(recorded.write(tmp_path))


def test_a_qwen_window_is_off_unless_switched_on(tmp_path):
    recorded = Recorded.read("qwen2", config="config.minimal.json")
    recorded.config |= {"sliding_window": 4, "max_window_layers": 0}
    recorded.assert_matches(recorded.write(tmp_path))


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
@pytest.mark.parametrize("as_list", [False, True])
def test_stop_ids(tmp_path, file, as_list):
    recorded = Recorded.read("llama")
    stop = list(dict.fromkeys(recorded.greedy))[4]
    unused = min(set(range(recorded.config["vocab_size"])) - set(recorded.greedy))
    recorded.config["eos_token_id"] = unused
    recorded.write(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": unused}))
    settings = json.loads((tmp_path / file).read_text()) | {"eos_token_id": [unused, stop] if as_list else stop}
    (tmp_path / file).write_text(json.dumps(settings))

    model = strop.load(tmp_path)
    result = model.generate(recorded.ids, max_tokens=20)
    assert (result.ids, result.finish_reason) == (recorded.greedy[: recorded.greedy.index(stop)], "stop")
    banned = model.generate(recorded.ids, max_tokens=20, min_tokens=20).ids
    assert len(banned) == 20 and stop not in banned


def test_a_prompt_is_never_cut(tmp_path):
    model = strop.load(Recorded.read("gpt2").write(tmp_path))
    assert model.logits([1] * 64).shape == (64, 67)
    for call in (model.logits, model.generate, model.stream):
        with pytest.raises(strop.Error, match=r"(?=.*\b65\b)(?=.*\b64\b)"):
            call([1] * 65)
        for wrong in (70, -3, 2**32 + 1):
            with pytest.raises(strop.Error, match=rf"(?=.*{wrong}\b)(?=.*\b67\b)"):
                call([1, wrong])
