"""Writes tests/data/tokenizers: small tokenizers, and the ids and decodings that `tokenizers` gives with them."""

import json
import random
from collections import Counter
from pathlib import Path
from typing import Any

import tokenizer_samples as samples
from tokenizer_samples import (
    BYTE_TOKENS,
    Config,
    added,
    byte_level,
    metaspace,
    node,
    replace,
    sequence,
    split,
    template,
)
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

FOLDER = Path(__file__).parents[2] / "data" / "tokenizers"
CORPUS = [
    "Hello there, world! The other theory is that they're paying for the words, and the tail is in the end.",
    "It's 2031 and 1234 things were there;  two  spaces,   three\n\nlines, aaa aaaaa ... 20 31 12 34",
    "Die Größe des Cafés, café 日本 日本語",
] * 3
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIALS = ["<unk>", "<s>", "</s>"]


def load(config: Config) -> Tokenizer:
    return Tokenizer.from_str(json.dumps(config))


def bpe(sections: Config, first_tokens: list[str], alphabet: list[str], **options: Any) -> Config:
    tokenizer = load(sections | {"model": node("BPE", vocab={}, merges=[])})
    tokenizer.model = models.BPE()
    size = len(first_tokens) + (len(alphabet) or 50) + 70
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=first_tokens, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return sections | {"model": json.loads(tokenizer.to_str())["model"] | options}


def byte_bpe(*steps: Config, **sections: Any) -> Config:
    sections |= {"pre_tokenizer": sequence("pretokenizers", *steps), "decoder": byte_level()}
    return bpe(sections, [], sorted(pre_tokenizers.ByteLevel.alphabet()))


def piece_bpe(*last_decoders: Config, **sections: Any) -> Config:
    sections["decoder"] = sequence("decoders", replace("▁", " "), node("ByteFallback"), node("Fuse"), *last_decoders)
    sections["post_processor"] = template("<s> A", {"<s>": [1]})
    return bpe(sections, SPECIALS + BYTE_TOKENS, [], unk_token="<unk>", fuse_unk=True, byte_fallback=True)


def unigram() -> Config:
    words = ["▁" + word for word in " ".join(CORPUS).split()]
    counts = Counter(word[i : i + size] for word in words for size in (1, 2, 3) for i in range(len(word) - size + 1))
    chosen = [piece for piece, count in counts.items() if len(piece) == 1 or count > 3]
    vocab = [[token, 0.0] for token in SPECIALS] + [[piece, -3 - 29 / counts[piece]] for piece in chosen]
    return {
        "normalizer": sequence("normalizers", samples.CHARSMAP, replace(" {2,}", " ", "Regex")),
        "pre_tokenizer": sequence("pretokenizers", node("WhitespaceSplit"), metaspace()),
        "post_processor": template("A </s>", {"</s>": [2]}),
        "decoder": metaspace(),
        "model": node("Unigram", unk_id=0, vocab=vocab),
    }


def styles() -> dict[str, Config]:
    gpt2 = byte_bpe(byte_level(), post_processor=byte_level())
    gpt2["model"]["merges"] = [" ".join(pair) for pair in gpt2["model"]["merges"]]
    del gpt2["model"]["type"]

    llama3 = byte_bpe(split(LLAMA3_WORDS), byte_level(use_regex=False))
    vocab = llama3["model"]["vocab"]
    vocab["ĠWORD"] = len(vocab)  # No merges lead to it.
    llama3["model"]["ignore_merges"] = True
    llama3["post_processor"] = sequence("processors", byte_level(), template("<s> A", {"<s>": [len(vocab) + 1]}))

    qwen_words = split(LLAMA3_WORDS.replace("{1,3}", ""))
    llama2_normalizer = sequence("normalizers", node("Prepend", prepend="▁"), replace(" ", "▁"))
    result = {
        "gpt2": gpt2,
        "llama2": piece_bpe(samples.strip_decoder(1), normalizer=llama2_normalizer),
        "mistral": piece_bpe(samples.strip_decoder(1), pre_tokenizer=metaspace("first", splits=False)),
        "llama3": llama3,
        "qwen": byte_bpe(qwen_words, byte_level(use_regex=False), normalizer=node("NFC")),
        "gemma": piece_bpe(normalizer=replace(" ", "▁")),
        "smollm2": byte_bpe(node("Digits", individual_digits=True), byte_level()),
        "t5": unigram(),
    }
    for config in result.values():
        specials = [added(token, "special") for token in SPECIALS]
        config["added_tokens"] = json.loads(load(config | {"added_tokens": specials}).to_str())["added_tokens"]
    return result


def small_models() -> list[tuple[Config, list[str]]]:
    """Models of a few tokens, each with texts that its options decide."""

    def small_bpe(tokens: list[str], merges: list[str], **options: Any) -> Config:
        return node("BPE", vocab={token: index for index, token in enumerate(tokens)}, merges=merges, **options)

    letters = ["?", "a", "b", "c", "ab", "bc", "abc", "aa", "<0x78>", "<0xC3>"]
    merges = ["b c", "a b", "ab c", "a a"]
    words = ["abc", "abcab", "aaaaa", "ayyb", "axyxéb", "é"]
    options: list[Config] = [
        {},
        {"ignore_merges": True},
        {"unk_token": "?"},
        {"unk_token": "?", "fuse_unk": True},
        {"unk_token": "?", "fuse_unk": True, "byte_fallback": True},
    ]
    affixed = small_bpe(
        ["a", "#b", "#b$", "ab", "ab$", "a$"], ["a #b", "a #b$"], continuing_subword_prefix="#", end_of_word_suffix="$"
    )
    # Single precision would tie "a b" with "ab". And "? yz" beats "xy z" once "yz" makes up for an unknown at -50.
    close = [["?", 0.0], ["a", -1.0], ["b", -1.0], ["ab", -2.0000000001], ["<0x78>", 0.0], ["<0x7A>", 0.0]]
    penalties = [[["?", 0.0], ["xy", -40.0], ["z", -1.0], ["yz", score]] for score in (8.9, 9.1)]
    # Which of "a aa" and "aa a" wins here depends on the last bit of each score.
    generator = random.Random(1)
    ties = [[["?", 0.0]] + [[piece, -generator.uniform(9, 12)] for piece in ("b", "a", "aa")] for _ in range(12)]
    return [
        *((small_bpe(letters, merges, **choice), words) for choice in options),
        (affixed, ["a", "ab", "abb"]),
        *(
            (node("Unigram", unk_id=0, vocab=close, byte_fallback=fallback), ["ab", "axzb", "axyb", "a?xb"])
            for fallback in (False, True)
        ),
        *((node("Unigram", unk_id=0, vocab=vocab), ["xyz"]) for vocab in penalties),
        *((node("Unigram", unk_id=0, vocab=vocab), ["baaa", "bbaaaaa", "bbbaaaaaaa"]) for vocab in ties),
    ]


def record_style(config: Config) -> list[Config]:
    tokenizer = load(config)
    rows = []
    for text in samples.TEXTS:
        ids = tokenizer.encode(text).ids
        bare = tokenizer.encode(text, add_special_tokens=False).ids
        decodings = {"decoded": tokenizer.decode(ids, False), "skipped": tokenizer.decode(ids, True)}
        rows.append({"text": text, "ids": ids, "framing": len(ids) - len(bare)} | decodings)
    return rows


def record_part(sections: Config) -> Config:
    tokenizer = load(samples.probe(sections))
    return {"sections": sections, "seen": [tokenizer.decode(tokenizer.encode(t).ids, False) for t in samples.TEXTS]}


def record_decoder(decoder: Config | None) -> Config:
    tokenizer = load(samples.probe({"decoder": decoder}))
    words = list(range(256, 256 + len(samples.DECODER_TOKENS)))
    lists = [words, words[::-1], [257, 257, 256, 256, 259, 259, 259], [0xC3, 0xA9, 256, 0xE6, 0x97, 264, 0xFF, 268]]
    return {"decoder": decoder, "cases": [{"ids": ids, "text": tokenizer.decode(ids)} for ids in lists]}


def write(name: str, value: Any) -> None:
    """A list is written one entry a line, so that a change is easy to review."""

    def dump(item: Any) -> str:
        return json.dumps(item, ensure_ascii=False, separators=(",", ":"))

    text = "[\n" + ",\n".join(map(dump, value)) + "\n]" if isinstance(value, list) else dump(value)
    (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
    (FOLDER / name).write_text(text + "\n", encoding="utf-8")


def main() -> None:
    for name, config in styles().items():
        write(f"{name}/tokenizer.json", config)
        write(f"{name}/expected.json", record_style(config))
    write("texts.json", samples.TEXTS)
    write("encoding_probe.json", samples.probe({})["model"])
    write("decoding_probe.json", samples.probe({"decoder": None})["model"])
    write("parts.json", [record_part(sections) for sections in samples.ENCODING_PARTS])
    write("decoders.json", [record_decoder(decoder) for decoder in [*samples.DECODERS, samples.TRAILING_STRIP]])
    write(
        "models.json",
        [
            {"model": model, "cases": [{"text": t, "ids": load({"model": model}).encode(t).ids} for t in texts]}
            for model, texts in small_models()
        ],
    )


if __name__ == "__main__":
    main()
