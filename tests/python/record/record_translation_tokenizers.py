"""Records tests/data/translation_tokenizers: small tokenizers in the layouts that have no tokenizer.json.

Usage: PYTHONPATH=tests/python/support python tests/python/record/record_translation_tokenizers.py

Beside each, expected.json lists [text, transformers' ids, those ids decoded without special tokens].
"""

import io
import json
import shutil
import tempfile
import warnings
from pathlib import Path

import sentencepiece
import tokenizer_samples
import tokenizers
import transformers

FOLDER = Path(__file__).parents[2] / "data" / "translation_tokenizers"
ENGLISH = [
    "The razor is drawn along the strop, and then the other way, until the edge is keen.",
    "Hello, world! It's 2031; they are paying $1000000 for the other theory...",
    "Two spaces and a tail: nobody knows where the quick brown fox jumps over a lazy dog.",
]
GERMAN = [
    "Das Messer wird über den Riemen gezogen, und dann zurück, bis die Schneide scharf ist.",
    "Hallo Welt! Größere Füchse springen heute über zwölf faule Hunde.",
]
CHINESE = ["剃刀在皮带上来回地磨，直到刀刃锋利。", "你好，世界！今天下雨了，我们回家吧。"]
TEXTS = [
    *tokenizer_samples.TEXTS,
    *ENGLISH,
    *GERMAN,
    ">>deu<< The other way",
    ">>xyz<<tail</s>>>fra<< and <pad> <unk>",
    "The <extra_id_0> is <extra_id_99> __de__ deu_Latn <mask> keen ",
]
# The default normalisation would add 240 kB to each file.
RULES = {"ﬁ": "fi", "Ａ": "A", "½": "1/2", "\u3000": " ", "\xa0": " ", "\t": " ", "\n": " ", "\u200b": " "}


def train(path: Path, lines: list[str], size: int, small: bool, **options) -> list[str]:
    """Writes a SentencePiece model and returns its pieces."""
    model = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch:
        if small:
            rules = Path(scratch) / "rules.tsv"
            rules.write_text("".join(f"{ord(a):X}\t{' '.join(f'{ord(c):X}' for c in b)}\n" for a, b in RULES.items()))
            options["normalization_rule_tsv"] = str(rules)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines * 3),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            num_threads=1,
            minloglevel=2,
            **options,
        )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(piece) for piece in range(len(processor))]


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def numbered(first: list[str], pieces: list[str], last: list[str]) -> dict[str, int]:
    """Ids in another order than SentencePiece's, and with one piece missing."""
    middle = sorted(set(pieces) - {"<s>", "</s>", "<unk>", "z"})
    return {piece: number for number, piece in enumerate(first + middle + last)}


def t5(folder: Path, small: bool) -> dict:
    train(folder / "spiece.model", ENGLISH + GERMAN, 120, small, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    return {"tokenizer_class": "T5Tokenizer", "clean_up_tokenization_spaces": True}


def marian(folder: Path, small: bool, separate: bool = False) -> dict:
    source = train(folder / "source.spm", ENGLISH, 90, small)
    target = train(folder / "target.spm", GERMAN, 70, small)
    settings = {"tokenizer_class": "MarianTokenizer", "source_lang": "en", "separate_vocabs": separate}
    if separate:
        write_json(folder / "vocab.json", numbered(["</s>", "<unk>", "<pad>"], source, []))
        write_json(folder / "target_vocab.json", numbered(["</s>", "<unk>", "<pad>"], target, []))
        return settings | {"target_lang": "de"}
    tags = [">>deu<<", ">>fra<<", ">>cmn_Hans<<", ">>cmn_Hant<<"]
    write_json(folder / "vocab.json", numbered(["</s>", "<unk>", *tags], source + target, ["<pad>"]))
    return settings | {"target_lang": "mul"}


def m2m100(folder: Path, small: bool) -> dict:
    pieces = train(folder / "sentencepiece.bpe.model", ENGLISH + GERMAN, 130, small, model_type="bpe")
    vocabulary = numbered(["<s>", "<pad>", "</s>", "<unk>"], pieces, [])
    write_json(folder / "vocab.json", vocabulary)
    codes = transformers.models.m2m_100.tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES["m2m100"]
    return {"tokenizer_class": "M2M100Tokenizer", "additional_special_tokens": [f"__{code}__" for code in codes]}


def nllb(folder: Path, small: bool) -> dict:
    pieces = train(folder / "sentencepiece.bpe.model", ENGLISH + GERMAN, 130, small, model_type="bpe")
    languages = ["arb_Arab", "deu_Latn", "eng_Latn", "nob_Latn", "zho_Hans", "zho_Hant"]
    added = {len(pieces) + 1 + i: token for i, token in enumerate([*languages, "<mask>"])}
    return {
        "tokenizer_class": "NllbTokenizer",
        "extra_special_tokens": languages,
        "added_tokens_decoder": {
            number: {"content": token, "special": True, "normalized": False, "lstrip": token == "<mask>"}
            for number, token in added.items()
        },
    }


def bart(folder: Path, small: bool) -> dict:
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer.train_from_iterator(ENGLISH * 2, 300 if small else 400, special_tokens=special, show_progress=False)
    tokenizer.save_model(str(folder))
    return {"tokenizer_class": "BartTokenizer"}


LAYOUTS = {
    "t5": t5,
    "marian": marian,
    "marian-separate": lambda folder, small: marian(folder, small, separate=True),
    "m2m100": m2m100,
    "nllb": nllb,
    "bart": bart,
}


def build(name: str, folder: Path, small: bool) -> transformers.PreTrainedTokenizerBase:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "tokenizer_config.json", LAYOUTS[name](folder, small))
    with warnings.catch_warnings(action="ignore"):  # Marian's advice to install sacremoses
        return transformers.AutoTokenizer.from_pretrained(folder)


def cases(tokenizer: transformers.PreTrainedTokenizerBase, texts: list[str]) -> list:
    # With two vocabularies only the target's can be decoded.
    side = "text_target" if getattr(tokenizer, "separate_vocabs", False) else "text"
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    return [
        [text, tokenizer(text).input_ids, tokenizer.decode(tokenizer(**{side: text}).input_ids, **options)]
        for text in texts
    ]


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    for name in LAYOUTS:
        write_json(FOLDER / name / "expected.json", cases(build(name, FOLDER / name, small=True), TEXTS))
