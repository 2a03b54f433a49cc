"""Encoder-decoder logits and searches against those recorded from transformers."""

import json

import numpy as np
import parity
import pytest
from comparison import assert_close
from recorded import MODELS, read_safetensors, restate, write_safetensors
from recorded_translators import NAMES, TRANSLATORS, copy_with, reference, searches, with_tokenizer

import strop

SEARCHES = [
    pytest.param(name, search, id=f"{name}-{'-'.join(search['settings'])}")
    for name in NAMES
    for search in searches(name)
]


@pytest.fixture(scope="module", params=parity.ISAS)
def run(request):
    with parity.process_with(request.param) as process:
        yield lambda function, *arguments, **options: process.submit(function, *arguments, **options).result()


def logits_of(folder, name, **load_options):
    expected = reference(name)
    return parity.decoder_logits(folder, expected["ids"], expected["decoder_ids"], **load_options)[expected["rows"]]


def assert_finds(folder, search):
    model = strop.load(folder, threads=1)
    for beams, outputs in search["outputs"].items():
        found = [model.generate(ids, search["max_tokens"], beams=int(beams)).ids for ids in search["sources"]]
        assert found == outputs, f"with {beams} beams"


@pytest.mark.parametrize("name", NAMES)
def test_logits(run, name):
    expected = reference(name)
    found = run(parity.decoder_logits, TRANSLATORS / name, expected["ids"], expected["decoder_ids"])
    assert_close(found[expected["rows"]], expected["logits"])


@pytest.mark.parametrize("name", NAMES)
def test_the_thread_count_changes_no_bit(name):
    one, three = (logits_of(TRANSLATORS / name, name, threads=threads) for threads in (1, 3))
    assert one.tobytes() == three.tobytes()


def test_the_error_of_quantised_weights_follows_their_bits():
    expected = reference("t5")["logits"]
    errors = [
        np.linalg.norm(logits_of(TRANSLATORS / "t5", "t5", weights=weights) - expected) / np.linalg.norm(expected)
        for weights in ("exact", "q8", "q6", "q4")
    ]
    assert errors == sorted(set(errors)) and errors[1] < 0.05


def test_f32_weights_keep_every_bit_whether_or_not_they_fit_bf16(tmp_path):
    weights = copy_with("flan-t5", tmp_path) / "model.safetensors"
    tensors = {name: restate(values, "F32") for name, values in read_safetensors(weights).items()}
    write_safetensors(weights, tensors, misalignment=1)
    narrow = logits_of(tmp_path, "flan-t5")
    assert narrow.tobytes() == logits_of(TRANSLATORS / "flan-t5", "flan-t5").tobytes()

    # One value that bf16 cannot hold, in the last place that is looked at, changes the last token's logit alone.
    tensors["lm_head.weight"][-1, -1] *= 1 + 2**-12
    write_safetensors(weights, tensors)
    assert (logits_of(tmp_path, "flan-t5") != narrow).any(axis=0).nonzero()[0].tolist() == [90]


@pytest.mark.parametrize(("name", "search"), SEARCHES)
def test_searches(tmp_path, name, search):
    assert_finds(copy_with(name, tmp_path, **search["settings"]), search)


def test_generation_config_json_replaces_the_settings_of_config_json(tmp_path):
    search = searches("flan-t5")[2]
    copy_with("flan-t5", tmp_path, no_repeat_ngram_size=1, forced_bos_token_id=7)
    (tmp_path / "generation_config.json").write_text(json.dumps(search["settings"]))
    assert_finds(tmp_path, search)


@pytest.mark.parametrize("beams", [1, 4])
def test_a_forced_stop_is_reported_as_length(tmp_path, beams):
    model = strop.load(copy_with("flan-t5", tmp_path, forced_eos_token_id=2))
    result = model.generate([5, 6, 2], max_tokens=5, min_tokens=5, beams=beams)
    assert (len(result.ids), result.finish_reason) == (4, "length")


@pytest.mark.parametrize("options", [{}, {"beams": 3}, {"temperature": 1.0, "seed": 1}])
def test_streams_of_different_sources_may_take_turns(tmp_path, options):
    model = strop.load(with_tokenizer(tmp_path))
    texts = ["Hello there", "the other one"]
    expected = [model.generate(text, 20, min_tokens=20, **options) for text in texts]
    assert [result.text for result in expected] == [model.tokenizer.decode(r.ids, True) for r in expected]
    streams = [model.stream(text, 20, min_tokens=20, **options) for text in texts]
    pieces = ["", ""]
    for _ in range(21):
        pieces = [text + next(stream, "") for text, stream in zip(pieces, streams, strict=True)]
        model.translations(["between"], max_tokens=2)
    assert pieces == [result.text for result in expected]


def test_run_takes_its_prompt_as_the_source(strop_cli, tmp_path):
    done = strop_cli("run", with_tokenizer(tmp_path), "Hello there", "-n", 9)
    assert done.stdout == strop.load(tmp_path).generate("Hello there", 9).text + "\n"


@pytest.mark.parametrize("half", ["encoder", "decoder"])
@pytest.mark.parametrize("beams", [1, 2])
def test_nan_is_traced_to_its_origin(tmp_path, half, beams):
    weights = copy_with("t5", tmp_path) / "model.safetensors"
    tensors = {name: restate(values, "F32") for name, values in read_safetensors(weights).items()}
    tensors[f"{half}.block.1.layer.0.SelfAttention.o.weight"][3, 3] = np.nan
    write_safetensors(weights, tensors)
    with pytest.raises(strop.Error, match=f"first appeared in {half}.block.1.layer.0.SelfAttention.o"):
        strop.load(tmp_path).generate([4, 5, 1], beams=beams)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_beams": 1000}, "num_beams"),
        ({"bad_words_ids": [3]}, "bad_words_ids"),
        ({"early_stopping": "soon"}, "early_stopping"),
        ({"length_penalty": 1e9}, "length_penalty"),
        ({"num_beam_groups": 2}, "num_beam_groups"),
        ({"num_decoder_layers": 1}, "2 layers"),
        ({"relative_attention_max_distance": 3}, "relative_attention_max_distance"),
        ({"feed_forward_proj": "gated-mish"}, "mish"),
    ],
)
def test_bad_configs(tmp_path, settings, message):
    with pytest.raises(strop.Error, match=message):
        strop.load(copy_with("t5", tmp_path, **settings))


@pytest.mark.parametrize(
    ("folder", "call", "message"),
    [
        (TRANSLATORS / "t5", lambda model: model.logits([1]), "need decoder_ids"),
        (TRANSLATORS / "t5", lambda model: model.logits([], decoder_ids=[0]), "source has no tokens"),
        (TRANSLATORS / "t5", lambda model: model.logits([1], decoder_ids=[]), "no tokens"),
        (TRANSLATORS / "t5", lambda model: model.logits([67], decoder_ids=[0]), "encoder's vocabulary"),
        (TRANSLATORS / "t5", lambda model: model.logits([1], decoder_ids=[67]), "vocabulary"),
        (TRANSLATORS / "t5", lambda model: model.generate([1] * 20000), "encoder holds"),
        (TRANSLATORS / "t5", lambda model: model.generate([1], beams=0), "beams"),
        (TRANSLATORS / "t5", lambda model: model.generate([1], beams=2, temperature=1), "temperature"),
        (TRANSLATORS / "t5", lambda model: model.translate(["a"]), "no tokenizer"),
        (MODELS / "llama", lambda model: model.logits([1], decoder_ids=[0]), "decoder-only"),
        (MODELS / "llama", lambda model: model.generate([1], beams=2), "decoder-only"),
        (MODELS / "llama", lambda model: model.translate(["a"]), "decoder-only"),
    ],
)
def test_bad_calls(folder, call, message):
    with pytest.raises(strop.Error, match=message):
        call(strop.load(folder))


def test_commands_for_decoder_only_models_say_so(strop_cli):
    done = strop_cli("bench", "decode", TRANSLATORS / "t5", "--prompt", 4)
    assert done.returncode == 1 and "bench latency" in done.stderr
