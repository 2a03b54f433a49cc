"""Texts and tokenizer.json sections for the recorded and the live tokenizer tests."""

import base64
import itertools
import struct
from typing import Any

Config = dict[str, Any]

TEXTS = [
    "",
    " ",
    "Hello, world! It's 2031; they'RE  paying $1234.50 for the other theory.",
    "  two  spaces \t\r\n\n and a tail  ",
    "--a--b- c_d aaa aaaaa ...",
    "Größe İΣ café cafe\u0301 a\u0315\u0323\u0300 ﬁ Ａ\u0301 Ａ ½ ①٣ ǅ",
    "日本語 한국어 \u1112\u1161\u11ab 가\u11a7 हिन्दी 👩\u200d🔬🇩🇪",
    "\x01a \x00b\x7f\x85\xa0\u200b\u3000\ufeff\ufffd ▁c▁",
    "<s>the <m> x<m>y <s><s>> word words a_word  <r>  Word WORD</s> end",
    # Characters of Unicode 10 to 17, on which libraries disagree.
    "x\U00031350y \U0001e4f1z \u32ff\u1c89\u2e55 a\u1df6\u0323 \U00011935\U00011930 \xa0\u1acf \u2ffc",
]


def node(kind: str, **options: Any) -> Config:
    return {"type": kind, **options}


def sequence(key: str, *steps: Config) -> Config:
    return node("Sequence", **{key: list(steps)})


def replace(old: str, new: str, kind: str = "String") -> Config:
    return node("Replace", pattern={kind: old}, content=new)


def split(pattern: str, behavior: str = "Isolated", invert: bool = False, kind: str = "Regex") -> Config:
    return node("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def metaspace(scheme: str = "always", splits: bool = True) -> Config:
    return node("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def byte_level(prefix_space: bool = False, use_regex: bool = True) -> Config:
    return node("ByteLevel", add_prefix_space=prefix_space, trim_offsets=True, use_regex=use_regex)


def strip_decoder(start: int, stop: int = 0) -> Config:
    return node("Strip", content=" ", start=start, stop=stop)


def added(content: str, *flags: str) -> Config:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def template(single: str, ids: dict[str, list[int]]) -> Config:
    items = [{"Sequence" if name == "A" else "SpecialToken": {"id": name, "type_id": 0}} for name in single.split()]
    specials = {name: {"id": name, "ids": row, "tokens": [name] * len(row)} for name, row in ids.items()}
    return node("TemplateProcessing", single=items, pair=items, special_tokens=specials)


def precompiled(rules: dict[str, str]) -> Config:
    """A SentencePiece character map: a double-array trie of one block, then the replacements."""
    pool = b""
    starts = {}
    for old, new in rules.items():
        starts[old.encode()] = len(pool)
        pool += new.encode() + b"\0"
    units = {0: 0}
    bases: set[int] = set()

    def place(position: int, prefix: bytes) -> None:
        labels = sorted({(key + b"\0")[len(prefix)] for key in starts if key.startswith(prefix)})
        base = next(b for b in range(1, 256) if b not in bases and all(b ^ label not in units for label in labels))
        bases.add(base)
        units[position] |= (position ^ base) << 10 | (0 in labels) << 8
        units.update({base ^ label: label or 1 << 31 | starts[prefix] for label in labels})
        for label in filter(None, labels):
            place(base ^ label, prefix + bytes([label]))

    place(0, b"")
    trie = struct.pack("<257I", 1024, *(units.get(i, 1 << 31) for i in range(256)))
    return node("Precompiled", precompiled_charsmap=base64.b64encode(trie + pool).decode())


CHARSMAP = precompiled(
    {"\x01": "", "\t": " ", "\r": " ", "\n": " ", "\xa0": " ", "ﬁ": "fi", "Ａ": "A", "e\u0301": "é", "½": "1/2"}
)
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def bert_normalizer(clean: bool, chinese: bool, accents: bool | None, lower: bool) -> Config:
    return node(
        "BertNormalizer", clean_text=clean, handle_chinese_chars=chinese, strip_accents=accents, lowercase=lower
    )


NORMALIZERS = [
    *map(node, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"]),
    node("Strip", strip_left=True, strip_right=False),
    node("Strip", strip_left=False, strip_right=True),
    node("Prepend", prepend="▁"),
    replace("  ", "_"),
    replace(r"\s+|\p{N}", "# ", "Regex"),
    replace(r"(?<=a)b*", "+", "Regex"),
    bert_normalizer(True, True, None, True),
    bert_normalizer(False, False, True, False),
    CHARSMAP,
    sequence("normalizers", node("NFKD"), sequence("normalizers", node("StripAccents"), node("Lowercase"))),
]
PRE_TOKENIZERS = [
    *map(node, ["Whitespace", "WhitespaceSplit", "BertPreTokenizer", "Punctuation"]),
    *(split("-", behavior, invert, "String") for behavior in BEHAVIORS for invert in (False, True)),
    *(split(r"\p{L}*", behavior) for behavior in BEHAVIORS),
    *(metaspace(scheme, splits) for scheme in ("always", "first", "never") for splits in (False, True)),
    *(node("Digits", individual_digits=individual) for individual in (False, True)),
    split("[\u2ffb-\u2ffd]"),
    node("Punctuation", behavior="Contiguous"),
    node("CharDelimiterSplit", delimiter="é"),
    byte_level(prefix_space=True),
    byte_level(use_regex=False),
    sequence("pretokenizers", node("WhitespaceSplit"), metaspace("first")),
]
ADDED_TOKENS = [
    added("<s>", "special"),
    added("<s>>"),
    added("s><s"),
    added("<m>", "lstrip"),
    added("<r>", "rstrip"),
    added("word", "single_word"),
    added("END", "normalized", "lstrip", "rstrip"),
]

# Sections that decide the ids.
ENCODING_PARTS: list[Config] = [
    *({"normalizer": step} for step in NORMALIZERS),
    *({"pre_tokenizer": step} for step in PRE_TOKENIZERS),
    *(
        {"normalizer": step, "pre_tokenizer": metaspace("first")}
        for step in (NORMALIZERS[8], NORMALIZERS[11], node("Nmt"), node("NFKC"), CHARSMAP)
    ),
    {"added_tokens": ADDED_TOKENS},
    {"added_tokens": ADDED_TOKENS, "normalizer": node("Lowercase"), "pre_tokenizer": metaspace("first")},
    {"post_processor": node("BertProcessing", cls=["[", 91], sep=["]", 93])},
    {
        "post_processor": node(
            "RobertaProcessing", cls=["(", 40], sep=[")", 41], trim_offsets=True, add_prefix_space=False
        )
    },
    {"post_processor": sequence("processors", byte_level(), template("x A y x", {"x": [60, 62], "y": [33]}))},
]

DECODER_TOKENS = ["▁a", "▁", "b▁c", " ", " x ", "##ing", ".", "n't", "end</w>", "<pad>", "|", "Ġd", "Ã", "©", "日"]
DECODERS = [
    None,
    byte_level(),
    node("ByteFallback"),
    metaspace("always"),
    metaspace("never"),
    replace("▁+", "_", "Regex"),
    strip_decoder(1),
    node("WordPiece", prefix="##", cleanup=True),
    node("BPEDecoder", suffix="</w>"),
    node("CTC", pad_token="<pad>", word_delimiter_token="|", cleanup=True),
    sequence("decoders", replace("▁", " "), node("ByteFallback"), node("Fuse"), strip_decoder(2)),
    sequence("decoders", node("Fuse"), replace("a▁", "+"), metaspace("always")),
    sequence("decoders", byte_level(), replace(r"\s+", "_", "Regex")),
]
# Kept from random input, since `tokenizers` panics when this strips a text down to nothing.
TRAILING_STRIP = sequence("decoders", node("Fuse"), strip_decoder(0, 2))


def probe(sections: Config) -> Config:
    """A tokenizer whose ids are the bytes that reach the model, with "¦" after each word."""
    vocab = {token: index for index, token in enumerate(itertools.chain(BYTE_TOKENS, DECODER_TOKENS))}
    if "decoder" not in sections:
        vocab = dict(itertools.islice(vocab.items(), len(BYTE_TOKENS)))
    model = node("BPE", vocab=vocab, merges=[], byte_fallback=True, end_of_word_suffix="¦")
    return {"decoder": node("ByteFallback"), "model": model} | sections
