"""Corpora for tests of capture, and a reader of its stores that does not use Strop."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
from recorded import MODELS
from safetensors.numpy import load_file

BOS = 0
WORDS = ["The", "razor", "is", "drawn", "along", "the", "strop,", "until", "keen.", "Grüße", "世界!", "🔬", '"edge"']


def model_with_bos(folder: Path) -> Path:
    """A checkpoint whose tokenizer begins each text with BOS, and whose chat template does too."""
    shutil.copytree(MODELS / "llama", folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<|end|>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {"<|end|>": {"id": "<|end|>", "ids": [BOS], "tokens": ["<|end|>"]}},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(
        "<|end|>{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}{{ m.role }}: {{ m.content }}"
        "{% if 'name' in m %} (named){% endif %}<|end|>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )
    return folder


def sentences(count: int, most_words: int = 12) -> list[str]:
    generator = random.Random(count)
    return [" ".join(generator.choices(WORDS, k=generator.randint(1, most_words))) for _ in range(count)]


def write_lines(path: Path, lines: list[str]) -> Path:
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


def columns(store: Path) -> dict[str, np.ndarray]:
    """Each tap, and strop.token, strop.document and strop.position. The store must be f32 or f16."""
    shards = [load_file(path) for path in sorted(store.glob("shard-*.safetensors"))]
    names = [name for name in shards[0] if not name.startswith(("strop.padding.", "strop.checksum."))]
    return {name: np.concatenate([shard[name] for shard in shards]) for name in names}


def contents(store: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in store.iterdir()}


def manifest(store: Path) -> dict:
    """Empty before the store has one."""
    path = store / "manifest.json"
    return json.loads(path.read_text()) if path.exists() else {}
