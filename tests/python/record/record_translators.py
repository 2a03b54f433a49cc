"""Records tests/data/translators: tiny random encoder-decoder checkpoints, and what transformers computes from them.

Usage: PYTHONPATH=tests/python/support python tests/python/record/record_translators.py [NAME...]

Beside each checkpoint, reference.bin holds, in the safetensors format:
  ids, decoder_ids  I32 [n], [m]
  rows              I32 [r]         the decoder positions whose logits were kept
  logits            F32 [r, vocab]
Each line of searches.jsonl holds generation settings that are added to config.json, sources, and outputs by beams.
"""

import json
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import random_translators
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).parents[2] / "data" / "translators"
MAX_TOKENS = 14
KEPT_ROWS = 12


@dataclass
class Recipe:
    model_type: str
    settings: dict
    own_head: bool = False
    source_length: int = 27
    target_length: int = 21
    searches: list[dict] = field(default_factory=list)  # besides the checkpoint's own


def t5(**settings) -> dict:
    sizes = {"vocab_size": 67, "d_model": 20, "d_kv": 6, "d_ff": 27, "num_layers": 2, "num_heads": 3}
    return sizes | {"decoder_start_token_id": 0, "eos_token_id": 1} | settings


def bart(**settings) -> dict:
    sizes = {"vocab_size": 67, "d_model": 18, "encoder_layers": 2, "decoder_layers": 2, "max_position_embeddings": 64}
    sizes |= {"encoder_attention_heads": 3, "decoder_attention_heads": 2, "encoder_ffn_dim": 27, "decoder_ffn_dim": 21}
    return sizes | {"decoder_start_token_id": 2, "eos_token_id": 2} | settings


def marian(**settings) -> dict:
    # Its vocabulary is that of tests/data/translation_tokenizers/marian.
    pad = {"pad_token_id": 95, "decoder_start_token_id": 95, "bad_words_ids": [[95]]}
    return bart(vocab_size=96, activation_function="swish", scale_embedding=True, **pad) | settings


# With many stop tokens, beams end at many lengths, and the settings that weigh them make a difference.
STOPS = {"eos_token_id": [2, 9, 20, 31, 42, 53, 64, 75, 86]}
SEARCHES = [
    STOPS,
    STOPS | {"length_penalty": 2.0},
    STOPS | {"length_penalty": -1.0},
    STOPS | {"length_penalty": 2.0, "early_stopping": True},
    STOPS | {"length_penalty": 1.2, "early_stopping": "never"},
    STOPS | {"min_length": 7},
    STOPS | {"min_new_tokens": 3},
    {"forced_bos_token_id": 5, "forced_eos_token_id": 2},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 2},
    {"encoder_no_repeat_ngram_size": 1},
    {"repetition_penalty": 1.7},
    {"bad_words_ids": [[2], [7], *([a, b] for a in range(0, 91, 4) for b in range(1, 91, 12))]},
    {"suppress_tokens": list(range(3, 91, 2))},
    {"suppress_tokens": list(range(3, 91, 2)), "renormalize_logits": True},
    {"begin_suppress_tokens": list(range(3, 80))},
    {"begin_suppress_tokens": list(range(6, 80)), "forced_bos_token_id": 5},
]

RECIPES = {
    # Longer than the relative positions reach, on both sides, and than a chunk of the decoder.
    "t5": Recipe("t5", t5(), source_length=300, target_length=270),
    # Its vocabulary is that of tests/data/tokenizers/t5.
    "flan-t5": Recipe(
        "t5",
        t5(vocab_size=91, eos_token_id=2, feed_forward_proj="gated-gelu", tie_word_embeddings=False),
        own_head=True,
        searches=SEARCHES,
    ),
    "t5-options": Recipe(
        "t5",
        t5(
            num_layers=3,
            num_decoder_layers=2,
            relative_attention_num_buckets=10,
            relative_attention_max_distance=17,
            layer_norm_epsilon=1e-3,
            feed_forward_proj="gated-silu",
            tie_word_embeddings=True,
            scale_decoder_outputs=False,
        ),
    ),
    "mt5": Recipe("mt5", t5(tie_word_embeddings=True), own_head=True),
    "bart": Recipe("bart", bart(forced_bos_token_id=0, forced_eos_token_id=2, no_repeat_ngram_size=2)),
    "bart-untied": Recipe("bart", bart(tie_word_embeddings=False, scale_embedding=True, encoder_layers=1)),
    "marian": Recipe("marian", marian(eos_token_id=0, forced_eos_token_id=0, no_repeat_ngram_size=1)),
    "marian-separate": Recipe(
        "marian",
        marian(
            d_model=15,
            decoder_attention_heads=5,
            share_encoder_decoder_embeddings=False,
            decoder_vocab_size=109,
            no_repeat_ngram_size=1,
        ),
        own_head=True,
    ),
    "m2m100": Recipe("m2m_100", bart(forced_bos_token_id=60, bad_words_ids=[[1]], no_repeat_ngram_size=2)),
}


def record(folder: Path, recipe: Recipe) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    random_translators.write_random(folder, recipe.model_type, 0, recipe.own_head, **recipe.settings)
    model = random_translators.load(folder)
    generator = torch.Generator().manual_seed(0)

    def draw(length: int, embedding: torch.nn.Embedding) -> list[int]:
        # Some models number their positions by counting the tokens that are not padding.
        ids = torch.randint(embedding.num_embeddings, (2 * length + 8,), generator=generator).tolist()
        return [id for id in ids if id != model.config.pad_token_id][:length]

    source_embedding = model.get_encoder().embed_tokens
    ids = draw(recipe.source_length, source_embedding)
    decoder_ids = draw(recipe.target_length, model.get_decoder().embed_tokens)
    rows = torch.linspace(0, len(decoder_ids) - 1, KEPT_ROWS).int().tolist()
    integers = {"ids": ids, "decoder_ids": decoder_ids, "rows": rows}
    reference = {name: torch.tensor(values, dtype=torch.int32) for name, values in integers.items()}
    logits = random_translators.logits(model, ids, decoder_ids)[rows]
    save_file(reference | {"logits": logits}, folder / "reference.bin")

    sources = [draw(length, source_embedding) for length in (1, 4, 9, 14, 20)]
    searches, seen = [], []
    for settings in [{}, *recipe.searches]:
        outputs = {
            beams: [random_translators.generate(model, ids, MAX_TOKENS, beams, **settings) for ids in sources]
            for beams in (1, 4)
        }
        assert outputs not in seen, f"{settings} changes nothing, so it would test nothing"
        seen.append(outputs)
        common = {"settings": settings, "max_tokens": MAX_TOKENS, "sources": sources}
        searches.append(common | {"outputs": outputs})
    (folder / "searches.jsonl").write_text("".join(json.dumps(item, separators=(",", ":")) + "\n" for item in searches))
    print(f"{folder.name}: {sum(file.stat().st_size for file in folder.iterdir())} bytes")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or RECIPES:
        record(FOLDER / name, RECIPES[name])
