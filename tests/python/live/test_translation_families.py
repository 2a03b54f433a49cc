"""Marian, BART, M2M100, NLLB and the ModernBERT translator: fresh random models and tokenizers, text to text."""

import json
import random
import shutil

import modernbert_translator
import pytest
import random_translators
import record_modernbert_translator
import record_translation_tokenizers as layouts
import torch
import transformers
from comparison import assert_close
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

import strop

FRAGMENTS = [
    *"a-  \t\n▁_1é.0z\x01\u0301\u200d\xa0Ａﬁ日",
    *["the", " razor", "000", "....", "'s", "</s>", "<unk>", "<pad>", "<mask>", "<extra_id_1>", ">>deu<<", "__de__"],
]


def generated_texts(count):
    draw = random.Random(0)
    return ["".join(draw.choices(FRAGMENTS, k=draw.randint(0, 20))) for _ in range(count)]


@pytest.mark.parametrize("name", layouts.LAYOUTS)
def test_fresh_tokenizers(tmp_path, name):
    cases = layouts.cases(layouts.build(name, tmp_path, small=False), layouts.TEXTS + generated_texts(300))
    source = strop.Tokenizer(tmp_path)
    target = strop.Tokenizer(tmp_path / "target.spm") if name == "marian-separate" else source
    for text, ids, decoded in cases:
        assert source.encode(text) == ids, text
        assert target.decode(target.encode(text), skip_special_tokens=True) == decoded, text


def test_a_published_spiece_model(tmp_path):
    for file in ("spiece.model", "tokenizer_config.json"):
        shutil.copy(hf_hub_download("google-t5/t5-small", file), tmp_path)
    ours, theirs = strop.Tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    for text in layouts.TEXTS + generated_texts(300):
        assert ours.encode(text) == theirs.encode(text), text


def sizes(draw):
    return {
        "d_model": 6 * draw.randint(5, 16),
        "encoder_layers": 2,
        "decoder_layers": draw.randint(1, 3),
        "encoder_attention_heads": draw.choice([1, 2, 3]),
        "decoder_attention_heads": draw.choice([2, 6]),
        "encoder_ffn_dim": draw.randint(40, 130),
        "decoder_ffn_dim": draw.randint(40, 130),
        "activation_function": draw.choice(["gelu", "relu", "swish"]),
        "scale_embedding": draw.random() < 0.5,
        "max_position_embeddings": 300,
    }


@pytest.mark.parametrize("model_type", ["marian", "bart", "m2m_100"])
@pytest.mark.parametrize("tied", [True, False])
def test_logits_of_what_transformers_saves(tmp_path, model_type, tied):
    draw = random.Random(f"{model_type} {tied}")
    settings = sizes(draw) | {"vocab_size": 211, "pad_token_id": 1, "decoder_start_token_id": 2}
    random_translators.write_random(tmp_path / "first", model_type, 1, tie_word_embeddings=tied, **settings)
    theirs = random_translators.load(tmp_path / "first")
    theirs.save_pretrained(tmp_path)
    ids, decoder_ids = (draw.choices(range(2, 211), k=length) for length in (300, 270))
    expected = random_translators.logits(theirs, ids, decoder_ids)
    assert_close(strop.load(tmp_path).logits(ids, decoder_ids=decoder_ids), expected)


def test_marian_prefers_the_positions_in_its_file(tmp_path):
    settings = sizes(random.Random(0)) | {"vocab_size": 50, "pad_token_id": 1, "decoder_start_token_id": 1}
    random_translators.write_random(tmp_path, "marian", 1, **settings)
    table = torch.randn(300, settings["d_model"], generator=torch.Generator().manual_seed(0))
    tensors = load_file(tmp_path / "model.safetensors") | {"model.decoder.embed_positions.weight": table}
    save_file(tensors, tmp_path / "model.safetensors")
    expected = random_translators.logits(random_translators.load(tmp_path), [4, 9, 0], [1, 7, 8])
    assert_close(strop.load(tmp_path).logits([4, 9, 0], decoder_ids=[1, 7, 8]), expected)


@pytest.mark.parametrize(
    ("layout", "model_type", "options", "source", "target"),
    [
        ("marian", "marian", ["--from", "en", "--to", "fr"], None, None),
        ("marian-separate", "marian", ["--to", "de"], None, None),
        ("bart", "bart", [], None, "<s>"),
        ("m2m100", "m2m_100", ["--from", "de", "--to", "ja"], "de", "__ja__"),
        ("nllb", "m2m_100", ["--from", "de", "--to", "zh"], "deu_Latn", "zho_Hans"),
        ("nllb.json", "m2m_100", ["--to", "deu_Latn"], None, "deu_Latn"),
    ],
)
def test_text_to_text(strop_cli, tmp_path, layout, model_type, options, source, target):
    tokenizer = layouts.build(layout.removesuffix(".json"), tmp_path, small=True)
    if layout.endswith(".json"):
        tokenizer.save_pretrained(tmp_path)
        (tmp_path / "sentencepiece.bpe.model").unlink()
    pad = tokenizer.pad_token_id
    settings = sizes(random.Random(layout)) | {"vocab_size": len(tokenizer), "pad_token_id": pad}
    settings |= {"tie_word_embeddings": False, "decoder_start_token_id": pad if model_type == "marian" else 2}
    if layout == "marian-separate":
        settings |= {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": len(tokenizer.target_encoder)}
    random_translators.write_random(tmp_path, model_type, 2, **settings)
    search = {key: settings[key] for key in ("decoder_start_token_id", "pad_token_id")}
    search |= {"eos_token_id": tokenizer.eos_token_id, "forced_eos_token_id": tokenizer.eos_token_id}
    search |= {"bad_words_ids": [[pad]], "no_repeat_ngram_size": 2, "min_length": 6, "max_length": 25}
    if layout == "bart":
        search["forced_bos_token_id"] = tokenizer.bos_token_id
    (tmp_path / "generation_config.json").write_text(json.dumps(search))
    theirs = random_translators.load(tmp_path)

    if source:
        tokenizer.src_lang = source
    forced = {"forced_bos_token_id": tokenizer.convert_tokens_to_ids(target)} if target else {}
    # Marian's source vocabulary cannot spell German, whose words would be protected.
    lines = [layouts.ENGLISH[0], "The razor is keen." if model_type == "marian" else layouts.GERMAN[0]]
    for beams in (1, 3):
        # Under the caller's own cap, a cut-off sentence gets no second try.
        arguments = ["--beams", beams, "-n", 24, "--json", *options]
        done = strop_cli("translate", tmp_path, *arguments, input="\n".join(lines))
        assert done.returncode == 0, done.stderr
        for line, result in zip(lines, done.stdout.rstrip("\n").split("\n"), strict=True):
            ids = tokenizer.encode((">>fra<< " if layout == "marian" else "") + line)
            output = random_translators.generate(theirs, ids, 24, beams, **forced)
            expected = tokenizer.decode(output, skip_special_tokens=True).replace("\n", " ").replace("\r", " ")
            assert expected and json.loads(result)["text"] == expected


@pytest.mark.filterwarnings("ignore:.*cut off")
@pytest.mark.parametrize("biases", [False, True])
def test_the_modernbert_translator(tmp_path, biases):
    encoder = {"vocab_size": 60, "hidden_size": 128, "intermediate_size": 75, "num_hidden_layers": 4}
    encoder |= {"num_attention_heads": 2, "norm_bias": biases, "attention_bias": biases, "mlp_bias": biases}
    if biases:  # and the keys of transformers 5
        thetas = {"full_attention": 700.0, "sliding_attention": 90.0}
        encoder["rope_parameters"] = {kind: {"rope_type": "default", "rope_theta": thetas[kind]} for kind in thetas}
        encoder |= {"layer_types": list(thetas)[::-1] * 2, "local_attention": 31, "norm_eps": 1e-3}
    decoder = {"ffn": 90, "bridge_hidden": 70, "max_tgt": 140, "max_src_tokens": 300, "dec_layers": 2 + biases}
    record_modernbert_translator.write_checkpoint(tmp_path, 1 + biases, encoder, **decoder)
    ours, theirs = strop.load(tmp_path), modernbert_translator.load(tmp_path)

    draw = random.Random(0)
    for length in (1, 70, 300):  # the default window reaches 64 to each side
        ids, decoder_ids = draw.choices(range(60), k=length), draw.choices(range(ours.vocab_size), k=140)
        assert_close(ours.logits(ids, decoder_ids=decoder_ids), theirs.logits(ids, decoder_ids))
    text, ids, output, translation = record_modernbert_translator.translate(tmp_path, theirs, "雨が降った")
    assert ours.generate(ids, max_tokens=3 * len(ids) + 10).ids == output
    assert ours.translate([text]) == [translation.replace("\n", " ").replace("\r", " ")]
