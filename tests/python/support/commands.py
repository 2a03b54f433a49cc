"""A quick, valid call of every command, on the files of the `samples` fixture. Each writes only below "out"."""

import json
import shlex
import shutil
from pathlib import Path

from recorded import MODELS
from recorded_encoders import ENCODERS
from recorded_translators import with_tokenizer

LINES = ["The razor is keen.", 'Grüße, "世界" 🔬', "to the other line"]
QUICK = "--rounds 1 --sample-ms 0 --warmup-ms 0 -t 1"
CALLS = {
    "run": "{llama} a -n 2 -t 1",
    "translate": "{translator} --input {text} -n 2 -t 1",
    "embed": "{embedder} --input {text} -t 1",
    "rerank": "{reranker} a b -t 1",
    "tokenize": "{llama} a",
    "inspect": "{llama}",
    "lens": "{llama} a -t 1 -o out",
    "capture": "{llama} --input {ids} --tap blocks.0.hook_resid_post --shard-rows 5 -t 1 -o out",
    "store info": "{store}",
    "store verify": "{store}",
    "store merge": "{part0} {part1} -o out",
    "store export": "{store} --format safetensors -o out",
    "quantize": "{llama} -w q4 --no-calibrate -t 1 -o out",
    "sweep": "{llama} --text {text} --tokens 8 -w q4 -o out " + QUICK,
    "tune search": "--shape 4x4x4 --budget 1e-9 -t 1 -o out",
    "tune replay": "{searched} --vendor none --sample-ms 0 --warmup-ms 0 --samples 1 -o out",
    "tune install": "{replayed}",
    "serve": "{llama} --port 0 -t 1 --json",
    "pull": "{llama}",
    "list": "--json",
    "completion": "bash",
    "bench machine": QUICK,
    "bench decode": "{llama} --prompt 2 --tokens 1 " + QUICK,
    "bench draft": "{llama} --prompt a -n 2 " + QUICK,
    "bench latency": "{translator} --input {text} -n 2 -t 1 -o out",
    "bench ple": "{ple} --lookups 10 " + QUICK,
    "bench layers": "{llama} -w q4 --tokens 4 " + QUICK,
    "bench sparse": "--case 4x8 " + QUICK,
    "bench capture": "{llama} --sequences 1 --tokens 4 " + QUICK,
    "bench store": "--rows 8 --width 8 " + QUICK,
}


class Samples:
    def __init__(self, folder: Path, strop_cli):
        self._strop_cli = strop_cli
        self.paths = {name: folder / name for name in ("store", "part0", "part1", "searched", "replayed")}
        self.paths |= {"llama": MODELS / "llama", "ple": MODELS / "gemma4-ple", "text": folder / "lines.txt"}
        self.paths |= {"translator": with_tokenizer(folder / "translator"), "ids": folder / "ids.jsonl"}
        self.paths |= {"embedder": ENCODERS / "bert", "reranker": ENCODERS / "bert-reranker"}
        self.paths["text"].write_text("".join(line + "\n" for line in LINES), encoding="utf-8")
        self.paths["ids"].write_text("".join(json.dumps(ids) + "\n" for ids in ([3, 1, 4, 1, 5], [9, 2, 6, 5])))
        for name, command, *more in [
            ("store", "capture"),
            ("part0", "capture", "--shard", "0/2"),
            ("part1", "capture", "--shard", "1/2"),
            ("searched", "tune search"),
            ("replayed", "tune replay"),
        ]:
            done = self.run(command, folder, *more)
            assert done.returncode == 0, done.stderr
            shutil.move(folder / "out", self.paths[name])

    def words(self, line: str, **paths) -> list[str]:
        return [word.format(**self.paths | paths) for word in shlex.split(line)]

    def run(self, command: str, folder: Path, *more, env=None, **options):
        """`folder` is the working folder, and its "out" the user's cache."""
        cache = {"STROP_CACHE": str(folder / "out")} if command == "tune install" else {}
        words = self.words(f"{command} {CALLS[command]}")
        return self._strop_cli(*words, *more, cwd=folder, env=cache | (env or {}), **options)


def files_below(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
