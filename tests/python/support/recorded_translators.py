"""Reads the recorded encoder-decoder checkpoints, and writes altered copies. record_translators.py describes them."""

import json
import shutil
from pathlib import Path

import numpy as np
from recorded import read_safetensors

DATA = Path(__file__).parents[2] / "data"
TRANSLATORS = DATA / "translators"
NAMES = sorted(folder.name for folder in TRANSLATORS.iterdir() if folder.is_dir())


def reference(name: str) -> dict[str, np.ndarray]:
    return read_safetensors(TRANSLATORS / name / "reference.bin")


def searches(name: str) -> list[dict]:
    return [json.loads(line) for line in (TRANSLATORS / name / "searches.jsonl").read_text().splitlines()]


def copy_with(name: str, folder: Path, **settings) -> Path:
    """A copy whose config.json has these keys too."""
    shutil.copytree(TRANSLATORS / name, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


def with_tokenizer(folder: Path, **settings) -> Path:
    """A model that turns text into gibberish, which is different for each source."""
    copy_with("flan-t5", folder, **settings)
    shutil.copy(DATA / "tokenizers" / "t5" / "tokenizer.json", folder)
    return folder
