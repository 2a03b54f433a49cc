"""Tokenizers without a tokenizer.json, against the ids recorded from transformers."""

import json
import random
import shutil
from pathlib import Path

import pytest

import strop

FOLDER = Path(__file__).parents[2] / "data" / "translation_tokenizers"
LAYOUTS = ["bart", "m2m100", "marian", "marian-separate", "nllb", "t5"]


def copy_of(name: str, tmp_path: Path) -> Path:
    return shutil.copytree(FOLDER / name, tmp_path / name)


@pytest.mark.parametrize("name", LAYOUTS)
def test_ids_and_text_equal_the_recorded_ones(name):
    source = strop.Tokenizer(FOLDER / name)
    target = strop.Tokenizer(FOLDER / name / "target.spm") if name == "marian-separate" else source
    for text, ids, decoded in json.loads((FOLDER / name / "expected.json").read_text(encoding="utf-8")):
        assert source.encode(text) == ids, text
        assert target.decode(target.encode(text), skip_special_tokens=True) == decoded, text


def test_the_command_shows_a_language_tag_as_one_token(strop_cli):
    tokens = json.loads(strop_cli("tokenize", FOLDER / "marian", ">>deu<< the", "--json").stdout)["tokens"]
    assert (tokens[0], "".join(tokens[1:])) == (">>deu<<", "▁the</s>")


def test_unlisted_nllb_languages_follow_the_pieces(tmp_path):
    folder = copy_of("nllb", tmp_path)
    (first,) = strop.Tokenizer(folder).encode("arb_Arab", add_special_tokens=False)
    (folder / "tokenizer_config.json").unlink()
    # NLLB-200 has these at 256001, 256047, 256202 and 256203.
    ids = strop.Tokenizer(folder).encode("ace_Arabeng_Latnzul_Latn<mask>", add_special_tokens=False)
    assert ids == [first, first + 46, first + 201, first + 202]


@pytest.mark.parametrize(
    ("name", "file", "other_class"),
    [
        ("t5", "spiece.model", "AlbertTokenizer"),
        ("nllb", "sentencepiece.bpe.model", "XLMRobertaTokenizer"),
        ("bart", "merges.txt", "Qwen2Tokenizer"),
    ],
)
def test_another_family_with_the_same_file_names_is_refused(tmp_path, name, file, other_class):
    folder = copy_of(name, tmp_path)
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": other_class}))
    for path in (folder, folder / file):
        with pytest.raises(strop.Error, match=r"tokenizer\.json"):
            strop.Tokenizer(path)


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("t5", "spiece.model", b"", "it is empty"),
        ("t5", "spiece.model", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("marian", "source.spm", b"plain text", "not a SentencePiece model"),
        ("marian", "vocab.json", None, "No such file"),
        ("marian", "vocab.json", b"{}", "empty"),
        ("m2m100", "vocab.json", b'{"a": -1}', "-1"),
        ("bart", "merges.txt", b"a b c\n", "merge 1"),
        ("bart", "merges.txt", "a 日\n".encode(), "lacks"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, file, content, message):
    path = copy_of(name, tmp_path) / file
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(strop.Error, match=f"{file}.*{message}"):
        strop.Tokenizer(path.parent)


@pytest.mark.parametrize(("name", "file"), [("marian", "source.spm"), ("t5", "spiece.model")])
def test_random_damage_gives_an_error_or_text(tmp_path, name, file):
    path = copy_of(name, tmp_path) / file
    original, generator, refusals = path.read_bytes(), random.Random(1), 0
    for _ in range(200):
        damaged = bytearray(original)
        damaged[generator.randrange(len(damaged))] = generator.randrange(256)
        path.write_bytes(damaged)
        try:
            tokenizer = strop.Tokenizer(path.parent)
            assert all(0 <= token < tokenizer.vocab_size for token in tokenizer.encode("ﬁve Ａ½\t\xa0the razor 日本"))
        except strop.Error as error:
            refusals += file in str(error)
    assert refusals > 20
