"""The ModernBERT translator in eager PyTorch, over transformers' ModernBERT, and random checkpoints of it."""

import json
import math
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

HEAD_SIZE = 64


def rms(width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, eps=1e-6)


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def attend(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, causal: bool = False) -> torch.Tensor:
    heads = max(queries.shape[1] // HEAD_SIZE, 1)
    by_head = [rows.unflatten(-1, (heads, -1)).transpose(0, 1)[None] for rows in (queries, keys, values)]
    return functional.scaled_dot_product_attention(*by_head, is_causal=causal)[0].transpose(0, 1).flatten(1)


class GatedMlp(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate_up, self.down = linear(width, 2 * hidden), linear(hidden, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return self.down(functional.silu(gate) * up)


class Layer(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.n1, self.n2, self.n3 = rms(width), rms(width), rms(width)
        self.qkv, self.kv2 = linear(width, 3 * width), linear(width, 2 * width)
        self.o1, self.q2, self.o2 = linear(width, width), linear(width, width), linear(width, width)
        self.ffn = GatedMlp(width, hidden)

    def forward(self, x: torch.Tensor, cache: dict[str, torch.Tensor]) -> torch.Tensor:
        """`x` is either all the rows so far, or one more."""
        queries, own = self.qkv(self.n1(x)).tensor_split([x.shape[1]], dim=-1)
        cache["own"] = torch.cat([cache["own"], own]) if "own" in cache else own
        keys, values = cache["own"].chunk(2, dim=-1)
        x = x + self.o1(attend(queries, keys, values, causal=len(x) > 1))
        keys, values = cache["memory"].chunk(2, dim=-1)
        x = x + self.o2(attend(self.q2(self.n2(x)), keys, values))
        return x + self.ffn(self.n3(x))


class Fusion(nn.Module):
    def __init__(self, width: int, encoder_layers: int, decoder_layers: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(rms(width) for _ in range(encoder_layers))
        self.logits = nn.Parameter(torch.empty(decoder_layers, encoder_layers))
        self.gamma = nn.Parameter(torch.empty(decoder_layers, width))
        self.wo = linear(width, width)

    def forward(self, states: list[torch.Tensor]) -> torch.Tensor:
        normed = torch.stack([norm(state[0]) for norm, state in zip(self.norms, states, strict=True)])
        return self.gamma[:, None] * self.wo(torch.tensordot(self.logits.softmax(dim=1), normed, dims=1))


class Translator(nn.Module):
    def __init__(self, folder: Path) -> None:
        """Only the shapes; `load` adds the weights."""
        super().__init__()
        self.config = config = json.loads((folder / "config.json").read_text())
        self.encoder = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(folder / "tokenizer"))
        width = self.encoder.config.hidden_size
        self.bridge = nn.Sequential(rms(width), GatedMlp(width, config["bridge_hidden"]), rms(width))
        self.fusion = Fusion(width, self.encoder.config.num_hidden_layers, config["dec_layers"])
        self.null = nn.Parameter(torch.empty(config["null_tokens"], width))
        self.emb, self.pos = nn.Embedding(config["vocab"], width), nn.Embedding(config["max_tgt"], width)
        self.layers = nn.ModuleList(Layer(width, config["ffn"]) for _ in range(config["dec_layers"]))
        self.norm = rms(width)
        self.pieces: list[int] = []
        self.byte_of_token: dict[int, int] = {}
        if (folder / "vocab.json").exists():
            vocabulary = json.loads((folder / "vocab.json").read_text())
            byte_of_piece = {piece: byte for byte, piece in enumerate(vocabulary["byte_piece_ids"])}
            self.pieces = vocabulary["dat_ids"]
            pieces = enumerate(self.pieces)
            self.byte_of_token = {token: byte_of_piece[piece] for token, piece in pieces if piece in byte_of_piece}

    def start(self, ids: list[int] | torch.Tensor, **options) -> list[dict[str, torch.Tensor]]:
        output = self.encoder(torch.as_tensor(ids)[None], output_hidden_states=True, **options)
        memories = self.bridge(output.last_hidden_state[0]) + self.fusion(output.hidden_states[:-1])
        return [
            {"memory": layer.kv2(torch.cat([self.null, memory]))}
            for layer, memory in zip(self.layers, memories, strict=True)
        ]

    def decode(
        self, tokens: list[int] | torch.Tensor, position: int, caches: list[dict[str, torch.Tensor]]
    ) -> torch.Tensor:
        x = self.emb(torch.as_tensor(tokens)) * math.sqrt(self.emb.embedding_dim)
        x = x + self.pos.weight[position : position + len(tokens)]
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache)
        return functional.linear(self.norm(x), self.emb.weight)

    def logits(self, ids: list[int], decoder_ids: list[int]) -> torch.Tensor:
        return self.decode(decoder_ids, 0, self.start(ids))

    def begins_kana(self, tokens: list[int]) -> bool:
        """Whether the last token is the byte that would make a character a kana."""
        spelled = bytes(self.byte_of_token.get(token, 0) for token in tokens[-3:])
        if spelled[-2:] in (b"\xe3\x81", b"\xe3\x82", b"\xe3\x83"):
            return True
        character = spelled.decode(errors="replace")
        return len(character) == 1 and ("\u31f0" <= character <= "\u31ff" or "\uff66" <= character <= "\uff9d")

    def generate(self, ids: list[int], max_tokens: int, min_tokens: int = 0) -> list[int]:
        caches, tokens = self.start(ids), [self.config["bos"]]
        stops = [self.config["eos"], self.config["pad"]]
        for position in range(min(max_tokens, self.config["max_tgt"])):
            scores = self.decode(tokens[-1:], position, caches)[0]
            if position < min_tokens:
                scores[stops] = -math.inf
            while self.begins_kana([*tokens, best := int(scores.argmax())]):
                scores[best] = -math.inf
            if best in stops:
                break
            tokens.append(best)
        return tokens[1:]


def write_configs(folder: Path, encoder: dict, **config: int) -> None:
    (folder / "tokenizer").mkdir(parents=True, exist_ok=True)
    special = {"pad_token_id": 3, "bos_token_id": 1, "eos_token_id": 2, "cls_token_id": 1, "sep_token_id": 2}
    (folder / "tokenizer" / "config.json").write_text(json.dumps({"model_type": "modernbert"} | special | encoder))
    defaults = {"dec_layers": 2, "null_tokens": 2, "pad": 0, "bos": 1, "eos": 2}
    (folder / "config.json").write_text(json.dumps({"model_type": "jmangatranslator-fast"} | defaults | config))


def random_weights(folder: Path, seed: int, size: float = 1.4) -> dict[str, torch.Tensor]:
    """For the folder's configs. No gain is one and no bias zero, and a matrix lengthens its input by `size`."""
    generator = torch.Generator().manual_seed(seed)
    with torch.device("meta"):
        shapes = {name: values.shape for name, values in Translator(folder).state_dict().items()}
    tensors = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    for name, values in tensors.items():
        if values.ndim == 1:
            values.mul_(0.3).add_(0 if name.endswith("bias") else 1)
        elif name in ("emb.weight", "encoder.embeddings.tok_embeddings.weight"):
            values.mul_(0.02)  # a larger one would make each token predict itself
        elif name.endswith(".weight") and name != "pos.weight":
            values.mul_(size / math.sqrt(values.shape[1]))
    return tensors


def load(folder: Path) -> Translator:
    with torch.device("meta"):
        model = Translator(folder)
    # Copies are aligned, and the file's tensors need not be.
    weights = load_file(folder / "model.safetensors")
    model.load_state_dict({name: values.to(torch.float32, copy=True) for name, values in weights.items()}, assign=True)
    # Its frequencies are in no file.
    model.encoder.rotary_emb = type(model.encoder.rotary_emb)(model.encoder.config)
    return model.eval().requires_grad_(False)
