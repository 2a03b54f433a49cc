"""Gemma's forms of config and names, its per-layer embeddings, and what inspect says of them."""

import json
import struct

import numpy as np
import pytest
from outcomes import QUICK, assert_refused
from recorded import INDEX, MODELS, Recorded, restate

import strop

PLE = MODELS / "gemma4-ple"
TABLE = "model.embed_tokens_per_layer.weight"
TEXT = "The razor is drawn along the strop,\nand then the other way. Grüße!\n" * 8


def with_towers(recorded: Recorded, prefix: str) -> Recorded:
    text = recorded.config
    recorded.config = {"model_type": text["model_type"].removesuffix("_text"), "text_config": text, "vision_config": {}}
    recorded.tensors = {prefix + name.removeprefix("model."): values for name, values in recorded.tensors.items()}
    for name in ["model.vision_tower.encoder.layers.9.norm.weight", "model.audio_tower.layers.7.norm.weight"]:
        recorded.tensors[name] = np.full(3, np.nan, np.float32)
    return recorded


@pytest.mark.parametrize("prefix", ["model.language_model.", "language_model.model.", "language_model.", "model.", ""])
@pytest.mark.parametrize("name", ["gemma4-ple", "gemma4-dense"])
def test_the_text_model_beside_towers(tmp_path, name, prefix):
    recorded = with_towers(Recorded.read(name), prefix)
    recorded.assert_matches(recorded.write(tmp_path, shards=3, misalignment=1))


@pytest.mark.parametrize(
    ("prefix", "head"), [("model.language_model.", "lm_head"), ("language_model.model.", "language_model.lm_head")]
)
def test_a_head_beside_towers(tmp_path, prefix, head):
    recorded = with_towers(Recorded.read("gemma4-ple"), prefix)
    recorded.tensors[f"{head}.weight"] = recorded.tensors.pop(f"{prefix}embed_tokens.weight")
    recorded.assert_matches(recorded.write(tmp_path))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gemma4-ple", {"global_head_dim": 24, "num_global_key_value_heads": 2}),  # unused without K = V
        ("gemma4-dense", {"global_head_dim": 16, "num_global_key_value_heads": 1}),
    ],
)
def test_global_heads_under_keys_of_their_own(tmp_path, name, settings):
    recorded = Recorded.read(name)
    del recorded.config["per_layer_config"]
    recorded.config |= settings
    recorded.assert_matches(recorded.write(tmp_path))


def test_unused_keys_and_values_of_sharing_layers(tmp_path):
    recorded = Recorded.read("gemma4-ple")
    for layer in (3, 4, 5):
        for module in ("k_proj", "v_proj", "k_norm"):
            like = recorded.tensors[f"model.layers.{layer - 3}.self_attn.{module}.weight"]
            assert f"model.layers.{layer}.self_attn.{module}.weight" not in recorded.tensors
            recorded.tensors[f"model.layers.{layer}.self_attn.{module}.weight"] = np.full(like.shape, np.nan, "f4")
    recorded.assert_matches(recorded.write(tmp_path))


def test_gemma3_as_transformers_4_wrote_it(tmp_path):
    recorded = Recorded.read("gemma3")
    del recorded.config["rope_parameters"], recorded.config["layer_types"]
    recorded.config |= {"rope_theta": 9000, "rope_local_base_freq": 300, "sliding_window_pattern": 3}
    recorded.config["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}
    recorded.assert_matches(recorded.write(tmp_path))


def test_stop_ids_come_from_the_text_config(tmp_path, ask):
    recorded = with_towers(Recorded.read("gemma4-dense"), "model.")
    recorded.config["text_config"]["eos_token_id"] = [5, 6]
    assert ask("inspect", recorded.write(tmp_path))["stop_ids"] == [5, 6]
    del recorded.config["text_config"]["eos_token_id"]
    assert ask("inspect", recorded.write(tmp_path))["stop_ids"] == [1]


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({"enable_moe_block": True}, ["text_config.num_experts"]),
        ({"use_bidirectional_attention": "all"}, ["use_bidirectional_attention", "embedding model"]),
        ({"attn_logit_softcapping": 50.0}, ["attn_logit_softcapping"]),
        ({"num_kv_shared_layers": 4, "use_double_wide_mlp": False}, ["num_kv_shared_layers", "layers.2"]),
        ({"num_kv_shared_layers": 6}, ["num_kv_shared_layers", "0 to 5"]),
        ({"per_layer_config": {"2": {"sliding_window": 3}}}, ["per_layer_config.2.sliding_window", "head_dim"]),
        ({"per_layer_config": {"6": {"head_dim": 24}}}, ["per_layer_config.6", "0 to 5"]),
        ({"per_layer_config": {"2": {"head_dim": 24}}}, ["layers.5"]),
        ({"layer_types": ["sliding_attention"]}, ["layer_types", "1 entries", "6"]),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2}}, ["rope_parameters", "sliding_attention"]),
        ({"hidden_size_per_layer_input": 8}, ["embed_tokens_per_layer", "42", "48"]),
    ],
    ids=str,
)
def test_refusals(strop_cli, tmp_path, settings, parts):
    recorded = with_towers(Recorded.read("gemma4-ple"), "model.")
    recorded.config["text_config"] |= settings
    assert_refused(strop_cli("inspect", recorded.write(tmp_path)), 1, *parts)


@pytest.mark.parametrize("weights", ["exact", "q4"])
def test_the_hot_set_changes_no_bit(tmp_path, weights):
    (tmp_path / "text").write_text(TEXT)
    ids = Recorded.read("gemma4-ple").ids
    expected = strop.load(PLE, weights).logits(ids).tobytes()
    for options in [{"ple_hot": 0}, {"ple_hot": 9}, {"ple_hot": 2**31 - 1, "ple_text": tmp_path / "text"}]:
        assert strop.load(PLE, weights, **options).logits(ids).tobytes() == expected


def test_the_table_follows_the_policy(tmp_path):
    recorded = Recorded.read("gemma4-ple")
    (tmp_path / "policy.json").write_text('{"ple_table": "q4", "kv": "f32"}')
    policies = ["exact", "ple_table=q8,kv=f32", tmp_path / "policy.json"]
    exact, q8, q4 = (strop.load(PLE, policy).logits(recorded.ids) for policy in policies)
    assert 0 < 4 * np.abs(q8 - exact).mean() < np.abs(q4 - exact).mean() < 0.3 * exact.std()


@pytest.mark.parametrize("weights", ["exact", "q4"])
def test_a_row_that_is_not_finite(tmp_path, weights):
    recorded = Recorded.read("gemma4-ple")
    recorded.tensors[TABLE] = restate(recorded.tensors[TABLE], "F32")
    recorded.tensors[TABLE][7, 3] = np.nan
    model = strop.load(recorded.write(tmp_path), weights)
    with pytest.raises(strop.Error, match="embed_tokens_per_layer"):
        model.logits([1, 7])
    assert np.isfinite(model.logits([1, 8])).all()


def test_ple_options_are_checked(strop_cli, tmp_path):
    (tmp_path / "empty").write_text("\n")
    assert_refused(strop_cli("run", MODELS / "llama", "a", "--ple-hot", 5), 1, "llama", "no per-layer embeddings")
    assert_refused(strop_cli("bench", "ple", MODELS / "gemma4-dense"), 1, "no per-layer embeddings")
    assert_refused(strop_cli("run", PLE, "a", "--ple-text", tmp_path / "empty"), 1, "empty", "no text")
    assert_refused(strop_cli("run", PLE, "a", "--ple-text", tmp_path / "absent"), 1, "absent")
    assert_refused(strop_cli("bench", "ple", PLE, "--hot-share", 1.5), 1, "0 to 1")
    with pytest.raises(strop.Error, match="-1"):
        strop.load(PLE, ple_hot=-1)


def test_bench_ple_counts_hits(ask, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    ids = strop.Tokenizer(PLE).encode(TEXT.rstrip("\n"), add_special_tokens=False)
    options = ["--text", tmp_path / "text", "--ple-text", tmp_path / "text", "--ple-hot", 5, "--hot-share", 0.7]
    report = ask("bench", "ple", PLE, *options, "--lookups", 4000, *QUICK)
    rows = {(row["workload"], row["hot_set"]): row for row in report["results"]}
    assert rows["text", "none"]["hit_rate"] == pytest.approx(1 - len(set(ids)) / len(ids))
    assert rows["text", "counted"]["hot_hit_rate"] == pytest.approx(np.sort(np.bincount(ids))[-5:].sum() / len(ids))
    for hot_set in ("learned", "counted"):
        assert rows["synthetic", hot_set]["hot_hit_rate"] == pytest.approx(0.7, abs=0.03)


def test_a_large_table_stays_in_its_file(ask, tmp_path):
    rows, share, layers, width = 8000, 4096, 6, 20
    recorded = Recorded.read("gemma4-ple")
    recorded.config |= {"vocab_size_per_layer_input": rows, "hidden_size_per_layer_input": share}
    shapes = {"per_layer_model_projection": (layers * share, width), "per_layer_projection_norm": (share,)}
    for layer in range(layers):
        shapes[f"layers.{layer}.per_layer_input_gate"] = (share, width)
        shapes[f"layers.{layer}.per_layer_projection"] = (width, share)
    recorded.tensors |= {f"model.{name}.weight": np.zeros(shape, "f2") for name, shape in shapes.items()}
    del recorded.tensors[TABLE]
    index = json.loads((recorded.write(tmp_path, shards=2) / INDEX).read_text())
    index["weight_map"][TABLE] = "table.safetensors"
    (tmp_path / INDEX).write_text(json.dumps(index))
    size = 2 * rows * layers * share
    header = json.dumps({TABLE: {"dtype": "BF16", "shape": [rows, layers * share], "data_offsets": [0, size]}})
    with (tmp_path / "table.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header.encode())
        file.truncate(8 + len(header) + size)

    promised = ask("inspect", tmp_path)["ple"]["resident_bytes"]
    report = ask("bench", "ple", tmp_path, "--hot-share", 0, "--lookups", 3000, *QUICK)
    assert max(row["resident_bytes"] for row in report["results"]) == promised
    assert promised < report["peak_bytes"] < 150e6 < size / 2


def test_inspect_by_class(ask):
    tensors = Recorded.read("gemma4-ple").tensors
    report = ask("inspect", PLE, "-w", "q4,sliding_attention=q3,layers.5.mlp.*=q8")
    classes = {row["class"]: row for row in report["classes"]}

    def stored(part: str, layers: str) -> int:
        names = [name for name in tensors if part in name and name.endswith("proj.weight")]
        return sum(tensors[name].nbytes for name in names if name.split(".")[2] in layers)

    assert classes["sliding_attention"]["original_bytes"] == stored("self_attn", "0134")
    assert classes["global_mlp"]["original_bytes"] == stored("mlp", "25")
    assert classes["ple_table"]["original_bytes"] == tensors[TABLE].nbytes == report["ple"]["file_bytes"]
    assert classes["total"]["original_bytes"] == sum(values.nbytes for values in tensors.values())
    assert report["sizes"]["parameters"] == sum(values.size for values in tensors.values())
    assert classes["total"]["packed_bytes"] == report["sizes"]["packed_bytes"] + classes["ple_table"]["packed_bytes"]
    assert all(row["saved_bytes"] == row["original_bytes"] - row["packed_bytes"] for row in classes.values())
    assert {name: row["formats"] for name, row in classes.items() if name != "total"} == {
        "sliding_attention": "q3",
        "global_attention": "q4",
        "sliding_mlp": "q4",
        "global_mlp": "q8 q4",
        "ple_projections": "q8",
        "ple_table": "q6_0",
        "head": "q6",
        "vectors": "f32",
    }
    # Three layers have caches, of one head each, in f16.
    caches = {row["attention"]: (row["layers"], row["window"], row["bytes_per_token"]) for row in report["caches"]}
    assert caches == {"sliding": (2, 20, 2 * 2 * 10 * 2), "global": (1, None, 2 * 24 * 2)}
    assert (report["sizes"]["kv_compression"], ask("inspect", PLE)["sizes"]["kv_compression"]) == (1, 0.5)


def test_the_table_of_a_quantised_folder(ask, tmp_path):
    ask("quantize", PLE, "-w", "q4", "--no-calibrate", "-o", tmp_path / "q4")
    ids = Recorded.read("gemma4-ple").ids
    assert strop.load(tmp_path / "q4", ple_hot=3).logits(ids).tobytes() == strop.load(PLE, "q4").logits(ids).tobytes()
    folder, original = ask("inspect", tmp_path / "q4"), ask("inspect", PLE, "-w", "q4")
    assert (folder["classes"], folder["caches"]) == (original["classes"], original["caches"])
    assert folder["ple"]["file_bytes"] == 283 * folder["ple"]["row_bytes"]


def test_inspect_an_encoder_decoder(ask):
    folder = MODELS.parent / "translators" / "t5"
    report = ask("inspect", folder, "-w", "q8")
    assert report["classes"][-1]["original_bytes"] == report["sizes"]["file_bytes"]
    assert [row["attention"] for row in report["caches"]] == ["cross", "global"]
    assert report["encoder"]["layers"] == json.loads((folder / "config.json").read_text())["num_layers"]
