"""The taps that lie inside an op, batches and `unembed`. live/test_taps_reference.py compares with transformers."""

import numpy as np
import pytest
from comparison import assert_close
from recorded import MODELS, NAMES, Recorded
from recorded_encoders import ENCODERS
from recorded_translators import TRANSLATORS

import strop

DATA = MODELS.parent
IDS = np.random.default_rng(0).integers(4, 30, 300).tolist()


def mixed(pattern, v, size):
    """What a pattern makes of values whose heads consecutive query heads share."""
    heads, queries, keys = pattern.shape
    by_head = v.reshape(keys, -1, size).repeat(heads * size // v.shape[1], axis=1)
    return np.einsum("hqk,khd->qhd", pattern, by_head).reshape(queries, -1)


def attention(model, ids, *hooks, layer=1):
    return model.activations(ids, [f"blocks.{layer}.attn.hook_{hook}" for hook in hooks]).values()


@pytest.mark.parametrize("name", NAMES)
def test_no_tap_changes_the_logits(name):
    model = strop.load(MODELS / name)
    ids = IDS[:20]
    found = model.activations(ids, model.taps)
    last = found[[tap for tap in model.taps if tap.endswith("hook_resid_post")][-1]]
    assert np.array_equal(model.unembed(last), model.logits(ids))


@pytest.mark.parametrize(
    ("name", "kv", "tolerance"),
    [
        ("mistral-long", "f32", 1e-5),
        ("mistral-long", "f16", 2e-3),
        ("gemma2", "f32", 1e-5),
        ("gpt-oss", "f32", 1e-5),
        ("qwen3-wide-head", "q8", 0.03),
    ],
)
def test_the_pattern_is_what_mixes_the_values(name, kv, tolerance):
    model = strop.load(MODELS / name, kv=kv)
    ids = IDS[: model.context_length]
    scores, pattern, v, z = attention(model, ids, "attn_scores", "pattern", "v", "z", layer=0)
    assert scores.shape == pattern.shape == (len(pattern), len(ids), len(ids))
    assert np.isneginf(scores[:, ~np.tri(len(ids), dtype=bool)]).all()
    assert not pattern[np.isneginf(scores)].any()
    assert_close(mixed(pattern, v, z.shape[1] // len(pattern)), z, tolerance)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    assert_close(pattern / pattern.sum(-1, keepdims=True), weights / weights.sum(-1, keepdims=True))
    assert (pattern.sum(-1).min() < 0.9) == (name == "gpt-oss")  # only a sink takes a share


def test_a_pattern_has_the_same_bits_in_any_chunk_and_on_any_threads():
    (whole,) = attention(strop.load(MODELS / "mistral-long", threads=3), IDS, "pattern")
    (start,) = attention(strop.load(MODELS / "mistral-long", threads=1), IDS[:261], "pattern")
    assert np.array_equal(whole[:, :261, :261], start)


@pytest.mark.parametrize(
    ("folder", "options", "tolerance"),
    [
        ("models/llama", {}, 1e-5),
        ("models/granite", {}, 1e-5),
        ("models/llama", {"weights": "q8"}, 0.03),
        ("models/qwen3-wide-head", {"weights": "q4"}, 0.03),
        ("models/llama", {"adapter": DATA / "adapters" / "all-linear"}, 1e-5),
        ("encodings/gptq-4-act-order", {}, 0.03),
    ],
)
def test_the_results_of_the_heads_sum_to_the_output(folder, options, tolerance):
    model = strop.load(DATA / folder, **options)
    result, out = model.activations(IDS[:9], ["blocks.0.attn.hook_result", "blocks.0.hook_attn_out"]).values()
    assert result.shape[1] > out.shape[1]
    # What is left is the bias, the same for each token.
    left = out - result.reshape(9, -1, out.shape[1]).sum(1)
    assert_close(out - left + left.mean(0), out, tolerance)


def test_normalized_is_before_the_gain_and_the_bias():
    model, tensors = strop.load(MODELS / "gpt2"), Recorded.read("gpt2").tensors
    bare, whole = model.activations(IDS[:9], ["blocks.1.ln2.hook_normalized", "h.1.ln_2"]).values()
    assert_close(bare * tensors["transformer.h.1.ln_2.weight"] + tensors["transformer.h.1.ln_2.bias"], whole)
    tokens, places, both = model.activations(
        IDS[:9], ["hook_embed", "hook_pos_embed", "blocks.0.hook_resid_pre"]
    ).values()
    assert np.array_equal(tokens + places, both)


@pytest.mark.parametrize("folder", [MODELS / "mistral-long", MODELS / "qwen3_5-moe", ENCODERS / "modernbert"])
def test_a_batch_gives_each_input_its_own_bits(folder):
    model = strop.load(folder)
    lengths = [5, 1, 40, 300, 17, 120, 120, 120, *[2] * 34]
    batch = [IDS[-length:][: model.context_length] for length in lengths]
    together = model.activations(batch, model.taps)
    for index in [*range(8), -1]:
        for name, values in model.activations(batch[index], model.taps).items():
            assert np.array_equal(together[name][index], values), name


def test_a_batch_of_an_encoder_decoder():
    model = strop.load(TRANSLATORS / "t5")
    sources, targets = [IDS[:7], IDS[7:37]], [[0, 5, 6], [0]]
    together = model.activations(sources, model.taps, targets)
    assert together["decoder.blocks.0.cross_attn.hook_pattern"][1].shape[1:] == (1, 30)
    for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
        for name, values in model.activations(source, model.taps, target).items():
            assert np.array_equal(together[name][index], values), name
    with pytest.raises(strop.Error, match="2 inputs, but decoder_ids has 1"):
        model.activations(sources, model.taps, targets[:1])
    with pytest.raises(strop.Error, match="a sequence for each"):
        model.activations(sources, model.taps, targets[0])
    last = together[[tap for tap in model.taps if tap.endswith("hook_resid_post")][-1]][0]
    assert np.array_equal(model.unembed(last), model.logits(sources[0], targets[0]))


def test_an_array_gives_an_array_and_texts_a_list():
    model = strop.load(MODELS / "llama")
    ids = np.reshape(IDS[:12], (3, 4))
    embedded, pattern = model.activations(ids, ["hook_embed", "blocks.0.attn.hook_pattern"]).values()
    assert embedded.shape[:2] == (3, 4)
    assert np.array_equal(pattern[2], *attention(model, ids[2], "pattern", layer=0))
    (texts,) = model.activations(["a", "the razor"], "hook_embed").values()
    assert np.array_equal(texts[1], model.activations("the razor", "hook_embed")["hook_embed"])
    with pytest.raises(strop.Error, match="input 1 of the batch: there are no tokens"):
        model.activations([[1], []], "hook_embed")
    with pytest.raises(strop.Error, match="the batch is empty"):
        model.activations(ids[:0], "hook_embed")


def test_unembed_keeps_leading_dimensions_and_refuses_bad_rows():
    model = strop.load(MODELS / "gemma2")
    width = model.activations([1], "hook_embed")["hook_embed"].shape[1]
    rows = np.random.default_rng(0).normal(size=(3, 100, width))
    logits = model.unembed(rows)
    assert logits.shape == (3, 100, model.vocab_size)
    assert np.array_equal(logits[2, 99], model.unembed(rows[2, 99]))
    assert model.unembed(rows[0, :0]).shape == (0, model.vocab_size)
    for bad, message in [(rows[..., 1:], f"width, {width}"), (rows * np.inf, "NaN or infinity"), ("a", "real numbers")]:
        with pytest.raises(strop.Error, match=message):
            model.unembed(bad)
    encoder = strop.load(ENCODERS / "bert")
    with pytest.raises(strop.Error, match="has no logits"):
        encoder.unembed(encoder.activations([5], "hook_embed")["hook_embed"])


def test_patterns_that_cannot_fit_are_refused_at_once(monkeypatch):
    model = strop.load(MODELS / "mistral-long")
    monkeypatch.setenv("STROP_MEMORY_MB", "100")
    with pytest.raises(strop.Error, match="out of memory.*fewer taps"):
        model.activations([IDS] * 100, "blocks.*.attn.hook_pattern")


def test_a_store_takes_every_tap_of_a_fixed_width(tmp_path):
    (corpus := tmp_path / "ids.jsonl").write_text("[3, 1, 4, 1, 5]\n")
    model = strop.load(MODELS / "llama")
    fixed = [tap for tap in model.taps if not tap.endswith(("scores", "pattern"))]
    store = strop.capture(MODELS / "llama", corpus, fixed, tmp_path / "acts", dtype="f32")
    for name, values in model.activations([3, 1, 4, 1, 5], fixed).items():
        assert np.array_equal(store.read(name, range(5)), values)
    with pytest.raises(strop.Error, match="hook_pattern has a column for each key"):
        strop.capture(MODELS / "llama", corpus, "blocks.0.attn.hook_pattern", tmp_path / "patterns")
    assert not (tmp_path / "patterns").exists()
