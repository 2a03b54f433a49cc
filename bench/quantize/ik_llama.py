"""ik_llama.cpp's own tools for quantising and scoring a model."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.common.side_by_side import BenchError


def output_of(*command: object) -> str:
    arguments = [str(part) for part in command]
    done = subprocess.run(arguments, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise BenchError(f"{' '.join(arguments)} ended with status {done.returncode}: {done.stderr[-1000:].strip()}")
    return done.stdout + done.stderr


@dataclass(frozen=True)
class IkLlama:
    binaries: Path
    threads: int
    context: int

    def run(self, tool: str, model: Path, *arguments: object) -> str:
        return output_of(self.binaries / tool, "-m", model, "-t", self.threads, "-c", self.context, *arguments)

    def collect_importance(self, source: Path, text: Path, target: Path) -> None:
        """The vocabulary head is included, under the embedding's name if it is tied."""
        with source.open("rb") as file:
            # In GGUF's header, a name follows its length.
            is_tied = b"\x0d\0\0\0\0\0\0\0output.weight" not in file.read(64 << 20)
        head = ["--process-output", "--output-tensor-name", "token_embd.weight" if is_tied else "output.weight"]
        self.run("llama-imatrix", source, "-f", text, "-o", target, *head)

    def quantize(self, source: Path, importance: Path, name: str, target: Path) -> None:
        output_of(self.binaries / "llama-quantize", "--imatrix", importance, source, target, name, self.threads)

    def score(self, model: Path, reference: Path) -> dict[str, float]:
        printed = self.run("llama-perplexity", model, "--kl-divergence", "--kl-divergence-base", reference)
        found = re.search(r"Mean\s+KLD:\s*(\S+) \S+\s+(\S+)", printed)
        if found is None:
            raise BenchError(f"llama-perplexity gave no KL divergence for {model}: {printed[-1000:].strip()}")
        return {"mean_kl": float(found[1]), "error": float(found[2])}
