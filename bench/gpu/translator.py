"""The ModernBERT translator for bench/gpu/check.py: a checkpoint that takes text, and PyTorch under CUDA graphs."""

import json
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

from bench.common.side_by_side import BenchError, atomically
from bench.gpu.torch_graph import as_graph
from bench.translate.modernbert import DECODER, ENCODER

RECORDED = Path(__file__).parents[2] / "tests" / "data" / "modernbert_translator"
TINY_ENCODER = {"vocab_size": 60, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
TINY_DECODER = {"vocab": 300, "ffn": 16, "bridge_hidden": 16}


def write_checkpoint(folder: str, tiny: bool) -> None:
    """Random bf16 weights, with the tests' small tokenizers."""
    import modernbert_translator
    from safetensors.torch import save_file

    root = Path(folder)
    encoder = ENCODER | TINY_ENCODER | {"num_attention_heads": 2} if tiny else ENCODER
    decoder = DECODER | TINY_DECODER if tiny else DECODER
    modernbert_translator.write_configs(root, encoder, **decoder)
    for name in ("joint.model", "tokenizer/tokenizer.json"):
        shutil.copyfile(RECORDED / name, root / name)
    vocabulary = json.loads((RECORDED / "vocab.json").read_text())
    vocabulary["dat_ids"] += [-1] * (decoder["vocab"] - len(vocabulary["dat_ids"]))
    (root / "vocab.json").write_text(json.dumps(vocabulary))
    weights = modernbert_translator.random_weights(root, seed=0, size=0.5)
    # The stop tokens then never score best, and every line takes all its steps.
    weights["emb.weight"][[0, 2]] = 0
    with atomically(root / "model.safetensors") as partial:
        save_file({name: values.bfloat16() for name, values in weights.items()}, partial)


def characters() -> list[str]:
    """Each is one token of the source."""
    tokenizer = json.loads((RECORDED / "tokenizer" / "tokenizer.json").read_text(encoding="utf-8"))
    return [token for token, _ in tokenizer["model"]["vocab"] if len(token) == 1 and token.isalpha()]


def time_pytorch(folder: str, tokens_in: int, tokens_out: int, lines: int, device: str) -> dict[str, Any]:
    """At its best: bf16, a whole line in one graph, and neither bans nor stop tokens. On the CPU it is eager."""
    import modernbert_translator
    import torch

    model = modernbert_translator.load(Path(folder))
    sources = torch.randint(4, 50, (lines, tokens_in), generator=torch.Generator().manual_seed(0))
    model.byte_of_token = {}
    expected = model.generate(sources[0].tolist(), tokens_out)
    model.to(device)
    source = sources[0].to(device, copy=True)
    first = torch.tensor([model.config["bos"]], device=device)

    def translate() -> Any:
        # So short a source lies within the sliding window, and making a mask could wait for the GPU.
        caches = model.start(source, attention_mask={"full_attention": None, "sliding_attention": None})
        tokens = [first]
        for position in range(tokens_out):
            tokens.append(model.decode(tokens[-1], position, caches).argmax(dim=-1))
        return torch.cat(tokens[1:])

    if translate().tolist() != expected:
        raise BenchError("PyTorch's graph would not give the reference's tokens in fp32")
    model.bfloat16()
    run = as_graph(translate, device)
    times = []
    for ids in [*sources, *sources]:
        start = time.perf_counter()
        source.copy_(ids)
        run().tolist()
        times.append(1000 * (time.perf_counter() - start))
    return {"version": torch.__version__, "p50_ms": statistics.median(times[lines:])}
