"""Writes src/text/unicode_tables.h by asking the `tokenizers` library about every code point.

That library's parts follow different Unicode versions, from 8 to 17, so no one system library agrees with it.
Run with Python 3.11, whose Unicode 14 is that of the oldest supported Oniguruma.
"""

import itertools
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

OUTPUT = Path(__file__).parents[3] / "src" / "text" / "unicode_tables.h"
CHARS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Cf".split()  # noqa: SIM905


def outputs(normalizer: normalizers.Normalizer, before: str = "", after: str = "") -> dict[str, str]:
    """What each character becomes, between `before` and `after`."""
    chars = [char for char in CHARS if char != " " and char not in "\t\n\r|"]
    results = normalizer.normalize_str("\t|\t".join(before + char + after for char in chars))
    separator = normalizer.normalize_str("\t|\t")
    return dict(zip(chars, results.split(separator), strict=True))


def removed_by(normalizer: normalizers.Normalizer) -> set[str]:
    return {char for char, result in outputs(normalizer).items() if not result}


def joined_to(neighbor: str, splitter: pre_tokenizers.PreTokenizer) -> set[str]:
    """The characters that stay in one piece with `neighbor`."""
    return {
        char
        for char in CHARS
        if [piece for piece, _ in splitter.pre_tokenize_str(neighbor + char)] == [neighbor + char]
    }


def matching(pattern: str, chars: Iterable[str]) -> set[str]:
    return set(normalizers.Replace(Regex(f"[^{pattern}]+"), "").normalize_str("".join(chars)))


def normalizable() -> set[str]:
    """Characters that decompose, are part of a canonical decomposition, or have a combining class."""
    found = {char for char, result in outputs(normalizers.NFKD()).items() if result != char}
    found |= {part for char, result in outputs(normalizers.NFD()).items() if result != char for part in result}
    # Only a character with a combining class lets the marks of the highest and lowest classes trade places.
    marked = outputs(normalizers.NFD(), "\u0345", "\u0334")
    return found | {char for char, result in marked.items() if not result.startswith("\u0345")}


def stand_ins() -> dict[str, int]:
    """For each character that Unicode 14 classes otherwise, an older one of the same category and UTF-8 length."""
    assigned = sorted(matching(r"\P{Cn}", CHARS) - matching(r"\p{Co}", CHARS))
    han = matching(r"\p{Han}", assigned)
    result = {}
    for category in CATEGORIES:
        members = matching(rf"\p{{{category}}}", assigned)
        old = {char for char in members if unicodedata.category(char) == category}
        edges = [chr(code) for first, last, _ in runs(dict.fromkeys(old, 0)) for code in (first, last)]
        for char in members - old:
            fitting = [edge for edge in edges if len(edge.encode()) == len(char.encode())]
            # The nearest one is the likeliest to share its script.
            result[char] = min(((e in han) != (char in han), abs(ord(e) - ord(char)), ord(e)) for e in fitting)[-1]
    return result


def runs(values: dict[str, int]) -> list[tuple[int, int, int]]:
    """(first, last, value) for each run of consecutive characters with one value."""
    result = []
    for (_, value), run in itertools.groupby(enumerate(sorted(values)), lambda e: (ord(e[1]) - e[0], values[e[1]])):
        codes = [ord(char) for _, char in run]
        result.append((codes[0], codes[-1], value))
    return result


def table(kind: str, name: str, rows: list[str]) -> str:
    lines = [""]
    for row in rows:
        if len(lines[-1]) + len(row) > 114:
            lines.append("")
        lines[-1] += f" {row},"
    return f"inline constexpr {kind} {name}[] = {{\n" + "".join(f"   {line}\n" for line in lines) + "};\n"


def set_table(name: str, chars: set[str]) -> str:
    return table("CodeRange", name, [f"{{{a:#x}, {b:#x}}}" for a, b, _ in runs(dict.fromkeys(chars, 0))])


def map_table(name: str, values: dict[str, int]) -> str:
    return table("MappedRange", name, [f"{{{a:#x}, {b:#x}, {value:#x}}}" for a, b, value in runs(values)])


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        raise SystemExit("run this with Python 3.11, which has Unicode 14")
    bert_off = {"clean_text": False, "handle_chinese_chars": False, "strip_accents": False, "lowercase": False}
    lowered = outputs(normalizers.Lowercase())
    tables = [
        set_table("kNumeric", joined_to("1", pre_tokenizers.Digits())),
        set_table("kPunctuation", joined_to("!", pre_tokenizers.Punctuation("contiguous"))),
        set_table("kWord", joined_to("a", pre_tokenizers.Whitespace())),
        set_table("kMark", removed_by(normalizers.StripAccents())),
        set_table("kNonspacingMark", removed_by(normalizers.BertNormalizer(**bert_off | {"strip_accents": True}))),
        set_table("kControl", removed_by(normalizers.BertNormalizer(**bert_off | {"clean_text": True}))),
        set_table("kNormalizable", normalizable()),
        map_table("kNewLowercase", {c: ord(low) - ord(c) for c, low in lowered.items() if low != c.lower()}),
        map_table("kStandIn", stand_ins()),
    ]
    OUTPUT.write_text(
        f"// Written by tests/python/record/record_unicode.py from tokenizers {tokenizers.__version__}. Do not edit.\n"
        "#pragma once\n\nnamespace strop::unicode_tables {\n\n"
        "struct CodeRange {\n  char32_t first, last;\n};\n\n"
        "struct MappedRange {\n  char32_t first, last;\n  int value;\n};\n\n"
        "// clang-format off\n" + "\n".join(tables) + "// clang-format on\n\n}  // namespace strop::unicode_tables\n"
    )


if __name__ == "__main__":
    main()
