"""Records tests/data/modernbert_translator: a tiny random checkpoint in the published layout, and PyTorch's outputs.

Usage: PYTHONPATH=tests/python/support python tests/python/record/record_modernbert_translator.py

reference.bin holds ids, decoder_ids and their logits. expected.json lists [text, its ids, output ids, output text].
"""

import random
import shutil
from pathlib import Path

import modernbert_translator
import sentencepiece
import tokenizers
import torch
from record_translation_tokenizers import CHINESE, train, write_json
from safetensors.torch import save_file

FOLDER = Path(__file__).parents[2] / "data" / "modernbert_translator"
JAPANESE = ["剃刀を革の上で研ぐ。", "今日は雨が降ったので、家に帰ろう！", "えっ", "刃が鋭くなるまで、何度も往復させる"]
# In the keys of transformers 4, as published.
ENCODER = {
    "vocab_size": 53,
    "hidden_size": 20,
    "intermediate_size": 27,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "global_attn_every_n_layers": 3,
    "local_attention": 8,
    "global_rope_theta": 900.0,
    "local_rope_theta": 40.0,
}


def write_source_tokenizer(path: Path) -> None:
    tokens = ["<unk>", "<s>", "</s>", "<pad>", *sorted(set("".join(JAPANESE)))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(token, -1.0) for token in tokens], unk_id=0))
    tokenizer.add_special_tokens(tokens[:4])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    tokenizer.save(str(path), pretty=False)


def write_checkpoint(folder: Path, seed: int, encoder: dict, **decoder: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pieces = train(folder / "joint.model", CHINESE, 300, True, byte_fallback=True, pad_id=3)
    # The decoder has its own order, lacks some pieces, and has a token that is no piece.
    printed = random.Random(seed).sample(range(4, len(pieces) - 3), len(pieces) - 7)
    dat_ids = [3, 1, 2, 0, -1, *printed]
    byte_pieces = [pieces.index(f"<0x{byte:02X}>") for byte in range(256)]
    write_json(folder / "vocab.json", {"dat_vocab": len(pieces), "dat_ids": dat_ids, "byte_piece_ids": byte_pieces})
    modernbert_translator.write_configs(folder, encoder, vocab=len(dat_ids), **decoder)
    write_source_tokenizer(folder / "tokenizer" / "tokenizer.json")
    weights = modernbert_translator.random_weights(folder, seed)
    save_file({name: values.half().bfloat16() for name, values in weights.items()}, folder / "model.safetensors")


def translate(folder: Path, model: modernbert_translator.Translator, text: str) -> list:
    ids = tokenizers.Tokenizer.from_file(str(folder / "tokenizer" / "tokenizer.json")).encode(text).ids
    output = model.generate(ids, 3 * len(ids) + 10)
    pieces = [model.pieces[token] for token in output if model.pieces[token] >= 4]
    return [text, ids, output, sentencepiece.SentencePieceProcessor(str(folder / "joint.model")).decode(pieces)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    shutil.rmtree(FOLDER, ignore_errors=True)
    write_checkpoint(FOLDER, 0, ENCODER, ffn=23, bridge_hidden=19, max_tgt=50, max_src_tokens=40)
    model = modernbert_translator.load(FOLDER)
    draw = random.Random(0)
    ids, decoder_ids = draw.choices(range(ENCODER["vocab_size"]), k=37), draw.choices(range(len(model.pieces)), k=7)
    reference = {"ids": torch.tensor(ids), "decoder_ids": torch.tensor(decoder_ids)}
    save_file(reference | {"logits": model.logits(ids, decoder_ids)}, FOLDER / "reference.bin")
    write_json(FOLDER / "expected.json", [translate(FOLDER, model, text) for text in JAPANESE])
