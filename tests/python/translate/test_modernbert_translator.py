"""The ModernBERT translator against what was recorded from its PyTorch reference."""

import json
import shutil

import numpy as np
import parity
import pytest
from comparison import assert_close
from recorded import read_safetensors, restate, write_safetensors
from recorded_translators import DATA

import strop

FOLDER = DATA / "modernbert_translator"
REFERENCE = read_safetensors(FOLDER / "reference.bin")
EXPECTED = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def on_one_line(text):
    return text.replace("\n", " ").replace("\r", " ")


@pytest.mark.parametrize("isa", parity.ISAS)
def test_logits_for_a_source_longer_than_the_local_window(isa):
    with parity.process_with(isa) as process:
        logits = process.submit(parity.decoder_logits, FOLDER, REFERENCE["ids"], REFERENCE["decoder_ids"]).result()
    assert_close(logits, REFERENCE["logits"])


@pytest.mark.filterwarnings("ignore:.*cut off", "ignore:.*U.FFFD")
def test_greedy_ids_and_text_alone_and_in_a_batch():
    model = strop.load(FOLDER)
    for text, ids, output, translation in EXPECTED:
        assert model.tokenizer.encode(text) == ids
        assert model.generate(ids, max_tokens=3 * len(ids) + 10).ids == output
        assert model.translate([text]) == [on_one_line(translation)]
    assert model.translate([case[0] for case in EXPECTED]) == [on_one_line(case[3]) for case in EXPECTED]


def test_a_bubble_is_taken_whole_and_a_longer_text_by_sentences():
    model = strop.load(FOLDER)
    bubble = "えっ！雨が降った。家に帰ろう！"
    (whole,) = model.translations([bubble], max_tokens=8)
    assert whole.text == on_one_line(model.generate(bubble, 8).text).strip()
    assert whole.source_tokens == len(model.tokenizer.encode(bubble))
    (split,) = model.translations(["雨が降った。" * 12], max_tokens=8)
    assert split.source_tokens == 12 * len(model.tokenizer.encode("雨が降った。"))


def test_a_folder_without_the_files_for_text_works_with_ids(folder):
    for name in ("vocab.json", "joint.model", "tokenizer/tokenizer.json"):
        (folder / name).unlink()
    assert_close(parity.decoder_logits(folder, REFERENCE["ids"], REFERENCE["decoder_ids"]), REFERENCE["logits"])


def test_the_encoders_config_may_have_the_keys_of_transformers_5(folder):
    path = folder / "tokenizer" / "config.json"
    config = json.loads(path.read_text())
    thetas = {"full_attention": config.pop("global_rope_theta"), "sliding_attention": config.pop("local_rope_theta")}
    config["rope_parameters"] = {kind: {"rope_type": "default", "rope_theta": thetas[kind]} for kind in thetas}
    config["layer_types"] = ["full_attention", "sliding_attention", "sliding_attention", "full_attention"]
    path.write_text(json.dumps(config | {"global_attn_every_n_layers": 2}))
    assert_close(parity.decoder_logits(folder, REFERENCE["ids"], REFERENCE["decoder_ids"]), REFERENCE["logits"])


def test_bytes_cannot_spell_kana(folder):
    leads = [b"\xe3", b"\xe4", b"\xe3\x86", b"\xe3\x87", b"\xef\xbd", b"\xef\xbe"]
    runs = [lead + bytes([last]) for lead in leads for last in range(0x80, 0xC0)]
    vocabulary = json.loads((folder / "vocab.json").read_text())
    token_of = [vocabulary["dat_ids"].index(piece) for piece in vocabulary["byte_piece_ids"]]
    script = [token_of[byte] for byte in b"".join(runs)]

    # Each position's embedding is so large that it dictates the token.
    tensors = {name: restate(values, "F32") for name, values in read_safetensors(folder / "model.safetensors").items()}
    tensors["emb.weight"] /= np.linalg.norm(tensors["emb.weight"], axis=1, keepdims=True)
    tensors["pos.weight"] = 1e4 * tensors["emb.weight"][script]
    tensors["norm.weight"][:] = 1
    write_safetensors(folder / "model.safetensors", tensors)
    edit(folder / "config.json", max_tgt=len(script))
    output = iter(strop.load(folder).generate([1, 5, 2], max_tokens=len(script), min_tokens=len(script)).ids)
    refused = {run for run in runs if [next(output) for _ in run] != [token_of[byte] for byte in run]}

    whole = [chr(code).encode() for code in (*range(0x31F0, 0x3200), *range(0xFF66, 0xFF9E))]
    assert refused == {chr(code).encode()[:2] for code in range(0x3040, 0x3100)} | set(whole)
    assert len(refused) == 75


def test_languages(strop_cli):
    text, _, _, translation = EXPECTED[0]
    done = strop_cli("translate", FOLDER, text, "--from", "ja", "--to", "zh-CN", encoding=None)
    assert done.stdout.decode() == on_one_line(translation) + "\n"
    done = strop_cli("translate", FOLDER, text, "--to", "en")
    assert done.returncode == 1 and "Choose from: zh" in done.stderr


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"ffn": None}, "ffn"),
        ("config.json", {"dec_layers": 1}, "2 layers"),
        ("config.json", {"eos": 9999}, "eos"),
        ("tokenizer/config.json", {"model_type": "bert"}, "modernbert"),
        ("tokenizer/config.json", {"num_attention_heads": 4}, "even size"),
        ("tokenizer/config.json", {"layer_types": ["full_attention"]}, "4 layers"),
        ("tokenizer/config.json", {"num_hidden_layers": 3}, "4 layers"),
        ("vocab.json", {"dat_ids": [4, 5]}, "dat_ids has 2 entries"),
        ("vocab.json", {"dat_ids": [9999] * 290}, "joint.model has only"),
        ("vocab.json", {"byte_piece_ids": [4]}, "256 bytes"),
    ],
)
def test_bad_files(folder, file, changes, message):
    edit(folder / file, **changes)
    with pytest.raises(strop.Error, match=message):
        strop.load(folder)
