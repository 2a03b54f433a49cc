"""The tiny encoders of tests/data/encoders, and the texts for which record_encoders.py kept the reference's results."""

import json
import shutil
from pathlib import Path

from recorded import read_safetensors

ENCODERS = Path(__file__).parents[2] / "data" / "encoders"
EMBEDDERS = ["bert", "bert-older", "xlm-roberta", "modernbert", "qwen3-last", "qwen3-mean"]
RERANKERS = ["bert-reranker", "roberta-reranker", "modernbert-reranker", "modernbert-modular-reranker"]

SHORT = ["The razor is keen.", "", "Grüße, 世界 🔬", "  the  EDGE\tof it ", "a", "Honing isn't stropping; " + "x" * 101]
# Past every model's limit, and past a decoder's chunk.
LONG = "the keen razor and the strop, then the stone. " * 40
TEXTS = [*SHORT[:5], LONG, SHORT[5]]
QUERIES = ["the razor?", LONG[:150], LONG + "the"]


def reference(name: str) -> dict:
    return read_safetensors(ENCODERS / name / "reference.bin")


def altered(name: str, folder: Path, file: str = "config.json", **changes) -> Path:
    """A copy in which one JSON file has other members."""
    if not folder.exists():
        shutil.copytree(ENCODERS / name, folder)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder
