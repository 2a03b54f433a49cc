"""What is special to Marian, BART and M2M100, and the weight formats on all families but T5."""

import json
import shutil

import numpy as np
import parity
import pytest
from comparison import assert_close
from recorded import read_safetensors, restate, write_safetensors
from recorded_translators import DATA, TRANSLATORS, copy_with, reference

import strop

FOLDERS = [*(TRANSLATORS / name for name in ("marian", "bart", "m2m100")), DATA / "modernbert_translator"]


def logits_and_expected(folder, **load_options):
    recorded = read_safetensors(folder / "reference.bin")
    logits = parity.decoder_logits(folder, recorded["ids"], recorded["decoder_ids"], **load_options)
    return logits[recorded.get("rows", slice(None))], recorded["logits"]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_weight_format_runs_and_fewer_bits_cost_more(folder):
    errors = []
    for weights in ("q8", "q6", "q5", "q4", "q3", "q2"):
        found, expected = logits_and_expected(folder, weights=weights)
        errors.append(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    assert 1e-4 < errors[0] < errors[2] < errors[5] < 2, errors


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_q8_0_agrees_with_exact_on_weights_that_it_can_hold(tmp_path, folder):
    weights = shutil.copytree(folder, tmp_path / "model") / "model.safetensors"
    tensors = {name: restate(values, "F32") for name, values in read_safetensors(weights).items()}
    for matrix in (values for values in tensors.values() if values.ndim == 2):
        for first in range(0, matrix.shape[1], 32):
            block = matrix[:, first : first + 32]
            step = (np.abs(block).max(axis=1, keepdims=True) / 127).astype(np.float16)
            block[:] = np.round(block / step) * step
    write_safetensors(weights, tensors)
    exact, q8 = (logits_and_expected(weights.parent, weights=name, kv="f32")[0] for name in ("exact", "q8_0"))
    assert_close(q8, exact, 5e-3)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_quantised_folder_is_complete(strop_cli, tmp_path, folder):
    done = strop_cli("quantize", folder, "-w", "q8", "--no-calibrate", "-o", tmp_path / "q8")
    assert done.returncode == 0, done.stderr
    shutil.copy(folder / "reference.bin", tmp_path / "q8")
    assert_close(logits_and_expected(tmp_path / "q8")[0], logits_and_expected(folder, weights="q8")[0])
    needed = [path.relative_to(folder) for path in folder.rglob("*") if path.suffix == ".model" or "vocab" in path.name]
    assert all((tmp_path / "q8" / name).exists() for name in needed)


@pytest.mark.parametrize(
    "names",
    [
        ["model.decoder.embed_tokens.weight"],
        ["model.encoder.embed_tokens.weight"],
        ["lm_head.weight"],
        ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"],
    ],
)
def test_a_tied_embedding_may_be_kept_under_any_of_its_names(strop_cli, tmp_path, names):
    weights = copy_with("bart", tmp_path) / "model.safetensors"
    tensors = read_safetensors(weights)
    embedding = tensors.pop("model.shared.weight")
    write_safetensors(weights, tensors | dict.fromkeys(names, embedding))
    assert_close(*logits_and_expected(tmp_path))
    one, other = (json.loads(strop_cli("inspect", path, "--json").stdout) for path in (tmp_path, TRANSLATORS / "bart"))
    assert one["sizes"]["parameters"] == other["sizes"]["parameters"]


def test_a_language_tag_in_the_text_holds_for_all_its_sentences(strop_cli, tmp_path):
    shutil.copytree(DATA / "translation_tokenizers" / "marian", copy_with("marian", tmp_path), dirs_exist_ok=True)
    line = "The razor is keen. Nobody knows the way."
    german, french = (strop_cli("translate", tmp_path, line, "--to", code).stdout for code in ("de", "fr"))
    assert german != french
    assert strop_cli("translate", tmp_path, f">>deu<< {line}").stdout == german
    assert strop_cli("translate", tmp_path, f">>fra<< {line}", "--to", "de").stdout == french
    done = strop_cli("translate", tmp_path, line)
    assert done.returncode == 1 and "needs a target language" in done.stderr


def test_a_source_past_the_last_position_is_refused():
    ids = reference("bart")["ids"].tolist()
    with pytest.raises(strop.Error, match="encoder holds"):
        strop.load(TRANSLATORS / "bart").generate(ids * 3)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("bart", {"decoder_attention_heads": 7}, "does not divide"),
        ("bart", {"max_position_embeddings": 65}, "embed_positions"),
        ("bart", {"architectures": ["BartForSequenceClassification"]}, "does not generate text"),
        ("marian", {"encoder_layers": 1}, "2 layers"),
        ("marian", {"share_encoder_decoder_embeddings": False}, "embed_tokens"),
        ("m2m100", {"max_position_embeddings": 10**7}, "max_position_embeddings"),
    ],
)
def test_bad_configs(tmp_path, name, settings, message):
    with pytest.raises(strop.Error, match=message):
        strop.load(copy_with(name, tmp_path, **settings))
