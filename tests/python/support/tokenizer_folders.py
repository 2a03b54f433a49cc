"""Folders in which the files beside a recorded tokenizer.json change its ids."""

import json
import shutil
from pathlib import Path

TOKENIZERS = Path(__file__).parents[2] / "data" / "tokenizers"
FLAGS = {"lstrip": False, "rstrip": True, "single_word": False, "normalized": False}
LLAMA = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
NUMBERED = {
    "9000": {"content": "<new>", "special": True} | FLAGS,
    "9001": {"content": "plain", "special": False} | FLAGS,
}

# The recorded tokenizer, tokenizer_config.json, and other files.
CASES = {
    "decoder": ("smollm2", GENERIC | {"added_tokens_decoder": NUMBERED}, {}),
    "named": (
        "gemma",
        GENERIC | {"extra_special_tokens": {"boi_token": "<new>"}, "chat_template": "{{boi_token}}"},
        {},
    ),
    "listed": ("qwen", GENERIC | {"additional_special_tokens": ["<new>", "the"]}, {}),
    "older": (
        "gpt2",
        GENERIC,
        {"special_tokens_map.json": {"pad_token": "<new>"}, "added_tokens.json": {"<new>": 9000}},
    ),
    "llama2": ("llama2", LLAMA | {"legacy": False}, {"config.json": {"model_type": "llama"}}),
    "llama2-legacy": ("llama2", LLAMA | {"legacy": True}, {}),
    "llama2-unsaid": ("llama2", LLAMA, {}),
    "llama2-no-space": ("llama2", LLAMA | {"legacy": False, "add_prefix_space": False}, {}),
    "llama2-as-mistral": ("llama2", LLAMA | {"legacy": False}, {"config.json": {"model_type": "mistral"}}),
}


def write_case(folder, case):
    recorded, settings, others = CASES[case]
    folder.mkdir(exist_ok=True)
    shutil.copy(TOKENIZERS / recorded / "tokenizer.json", folder)
    for name, content in ({"tokenizer_config.json": settings} | others).items():
        (folder / name).write_text(json.dumps(content))
    return folder
