"""Names of taps, and what their values must satisfy. live/test_taps_reference.py compares each with transformers."""

import json

import numpy as np
import pytest
from comparison import assert_close
from recorded import MODELS, Recorded

import strop

IDS = [5, 9, 2, 40, 11]


@pytest.fixture(scope="module")
def llama() -> strop.Model:
    return strop.load(MODELS / "llama")


def test_the_last_residual_gives_the_recorded_logits_past_a_sliding_window():
    recorded = Recorded.read("mistral-long")
    (x,) = strop.load(MODELS / "mistral-long").activations(recorded.ids, "blocks.1.hook_resid_post").values()
    gain, head = (
        (recorded.tensors[f"{name}.weight"].astype("<u4") << 16).view("<f4") for name in ("model.norm", "lm_head")
    )
    normed = x / np.sqrt((x**2).mean(1, keepdims=True) + recorded.config["rms_norm_eps"]) * gain
    assert_close((normed @ head.T)[recorded.rows], recorded.logits)


def test_a_value_is_the_same_alone_and_among_all(llama):
    together = llama.activations(IDS, llama.taps)
    assert len(together) == 40
    for name, values in together.items():
        assert values.dtype == np.float32
        assert np.array_equal(llama.activations(IDS, [name])[name], values)
    assert np.array_equal(
        together["blocks.1.hook_resid_mid"] + together["blocks.1.hook_mlp_out"], together["blocks.1.hook_resid_post"]
    )


def test_stars_and_module_paths_keep_their_spelling(llama):
    found = llama.activations(
        IDS, ["blocks.*.hook_mlp_out", "model.layers.*.mlp", "layers.1.mlp", "blocks.0.hook_mlp_out"]
    )
    assert list(found) == [
        "blocks.0.hook_mlp_out",
        "blocks.1.hook_mlp_out",
        "model.layers.0.mlp",
        "model.layers.1.mlp",
        "layers.1.mlp",
    ]
    assert np.array_equal(found["blocks.1.hook_mlp_out"], found["model.layers.1.mlp"])


def test_two_names_of_one_value_get_an_array_each(llama):
    post, pre = llama.activations(IDS, ["blocks.0.hook_resid_post", "blocks.1.hook_resid_pre"]).values()
    assert np.array_equal(post, pre)
    assert not np.shares_memory(post, pre)


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("blocks.1.hook_resid_pots", "blocks.1.hook_resid_post"),
        ("blocks.12.hook_attn_out", "blocks.1.hook_attn_out"),
        ("blocks.*.hook_z", "blocks.*.attn.hook_z"),
        ("resid_mid", "blocks.*.hook_resid_mid"),
        ("model.layers.0.mpl", "layers.0.mlp"),
    ],
)
def test_an_unknown_tap_gets_the_nearest(llama, name, nearest):
    with pytest.raises(strop.Error, match="strop inspect") as caught:
        llama.activations(IDS, [name])
    assert f'"{name}"' in str(caught.value)
    assert nearest in str(caught.value).split("nearest are ")[1].split(";")[0].split(", ")


@pytest.mark.parametrize(
    ("ids", "taps", "options", "message"),
    [
        ([], "layers.0", {}, "no tokens"),
        ([283], "layers.0", {}, "outside the model's vocabulary"),
        (IDS, [], {}, "no tap is named"),
        (IDS, [3], {}, "must be a str"),
        (IDS, "x" * 100_000, {}, "100000 bytes"),
        (IDS, "layers.0", {"decoder_ids": [1]}, "no encoder"),
    ],
    ids=range(6),
)
def test_bad_arguments(llama, ids, taps, options, message):
    with pytest.raises(strop.Error, match=message):
        llama.activations(ids, taps, **options)


def test_a_stream_survives_a_capture_in_between(llama):
    expected = llama.generate(IDS, 12, min_tokens=12).text
    stream = llama.stream(IDS, 12, min_tokens=12)
    first = next(stream)
    llama.activations([7] * 30, "layers.1")
    assert first + "".join(stream) == expected


def test_nan_is_an_error_only_in_taps_that_it_reaches(tmp_path):
    recorded = Recorded.read("gpt2")
    recorded.tensors["transformer.h.1.mlp.c_fc.bias"][0] = np.nan
    model = strop.load(recorded.write(tmp_path))
    assert np.isfinite(model.activations(IDS, "h.1.attn")["h.1.attn"]).all()
    with pytest.raises(strop.Error, match="h.1 holds NaN"):
        model.activations(IDS, "h.*")


def test_inspect_lists_every_tap(strop_cli, llama):
    rows = json.loads(strop_cli("inspect", MODELS / "llama", "--json").stdout)["taps"]
    assert {
        "name": "blocks.*.attn.hook_k",
        "width": 12,
        "layers": [0, 1],
        "layer_ranges": "0-1",
        "aliases": ["layers.*.self_attn.k_proj"],
    } in rows
    assert set(llama.taps) <= {row["name"].replace("*", str(layer)) for row in rows for layer in row["layers"] or [0]}
    assert "blocks.*.mlp.hook_post" in strop_cli("inspect", MODELS / "llama").stdout
