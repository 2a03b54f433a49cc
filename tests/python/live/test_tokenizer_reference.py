"""Strop's tokenizers beside the `tokenizers` library."""

import functools
import json
import os
import random
from pathlib import Path

import pytest
import tokenizer_samples as samples
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st

import strop

HUB_NAMES = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]
STYLES = ["gpt2", "llama2", "mistral", "llama3", "qwen", "gemma", "smollm2", "t5"]
DATA = Path(__file__).parents[2] / "data" / "tokenizers"

FRAGMENTS = [
    *"a- \t\n▁_1é.\x01\u0301\u0323\u200d\xa0Ａﬁ",
    *["  ", "\r\n", "'s", "'LL", "word", "end", "END", "the", "000", "...."],
    *["<s>", "</s>", "<unk>", "<m>", "<r>", "<mask>", "<|endoftext|>", "<|im_start|>", "<extra_id_1>"],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=20).map("".join)


class Pair:
    def __init__(self, path: str | Path) -> None:
        self.ours = strop.Tokenizer(str(path))
        self.reference = tokenizers.Tokenizer.from_file(str(path))

    def check_encoding(self, text: str, add_special_tokens: bool = True) -> list[int]:
        ids = self.reference.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids
        assert_same(list(self.ours.encode(text, add_special_tokens=add_special_tokens)), ids)
        return ids

    def check_decoding(self, ids: list[int]) -> None:
        for skip in (False, True):
            assert_same(self.ours.decode(ids, skip_special_tokens=skip), self.reference.decode(ids, skip))


def assert_same(ours: str | list[int], reference: str | list[int]) -> None:
    """Shows only the first difference, since pytest takes minutes to explain long sequences."""
    if ours != reference:
        first = next(i for i in range(len(ours) + 1) if ours[i : i + 1] != reference[i : i + 1])
        window = slice(max(first - 8, 0), first + 8)
        pytest.fail(f"at {first}: {ours[window]!r}, but the reference has {reference[window]!r}")


@functools.cache
def named(name: str) -> Pair:
    return Pair(DATA / name / "tokenizer.json" if name in STYLES else hf_hub_download(name, "tokenizer.json"))


def probe(folder: Path, sections: samples.Config) -> Pair:
    (folder / "tokenizer.json").write_text(json.dumps(samples.probe(sections)))
    return Pair(folder / "tokenizer.json")


@pytest.mark.parametrize("name", HUB_NAMES + STYLES)
def test_generated_text(name: str) -> None:
    pair = named(name)

    @settings(max_examples=100, derandomize=True, deadline=None, database=None)
    @given(TEXTS, st.booleans())
    def check(text: str, add_special_tokens: bool) -> None:
        pair.check_decoding(pair.check_encoding(text, add_special_tokens))

    check()


@pytest.mark.parametrize("name", HUB_NAMES + STYLES)
def test_random_ids(name: str) -> None:
    pair = named(name)
    generator = random.Random(0)
    for limit in (pair.reference.get_vocab_size(), min(300, pair.reference.get_vocab_size())):
        for _ in range(200):
            pair.check_decoding(generator.choices(range(limit), k=generator.randrange(12)))


@pytest.mark.skipif("STROP_TEXT_DIR" not in os.environ, reason="STROP_TEXT_DIR names no folder of .txt files")
@pytest.mark.parametrize("name", HUB_NAMES)
def test_text_files(name: str) -> None:
    files = sorted(Path(os.environ["STROP_TEXT_DIR"]).glob("*.txt"))
    assert files
    for file in files:
        named(name).check_decoding(named(name).check_encoding(file.read_text(encoding="utf-8")))


@pytest.mark.parametrize("sections", samples.ENCODING_PARTS)
def test_each_encoding_step(tmp_path: Path, sections: samples.Config) -> None:
    pair = probe(tmp_path, sections)
    generator = random.Random(0)
    for _ in range(300):
        pair.check_encoding("".join(generator.choices(FRAGMENTS, k=generator.randrange(10))))


@pytest.mark.parametrize("decoder", samples.DECODERS)
def test_each_decoder(tmp_path: Path, decoder: samples.Config | None) -> None:
    pair = probe(tmp_path, {"decoder": decoder})
    generator = random.Random(0)
    ids = [0x20, 0x41, 0xC3, 0xA9, 0xE6, 0x97, *range(256, 256 + len(samples.DECODER_TOKENS))]
    for _ in range(300):
        pair.check_decoding(generator.choices(ids, k=generator.randrange(1, 10)))


@pytest.mark.parametrize(
    "sections",
    [
        {"pre_tokenizer": samples.byte_level()},
        {"pre_tokenizer": samples.node("Digits", individual_digits=True), "normalizer": samples.node("NFKC")},
        {
            "pre_tokenizer": samples.node("BertPreTokenizer"),
            "normalizer": samples.bert_normalizer(True, True, None, True),
        },
    ],
)
def test_every_character_of_the_first_two_planes(tmp_path: Path, sections: samples.Config) -> None:
    text = "".join(f"a{chr(code)}" for code in range(0x20000) if not 0xD800 <= code < 0xE000)
    probe(tmp_path, sections).check_encoding(text)
