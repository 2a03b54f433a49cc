"""Models in other programs' formats: the recorded ones, and GGUF files that a test writes with the `gguf` package."""

import json
from pathlib import Path

import gguf
import numpy as np
from recorded import MODELS, read_safetensors

GGUF, ENCODINGS, ADAPTERS = (MODELS.parent / name for name in ("gguf", "encodings", "adapters"))


def references(folder: Path) -> tuple[list[int], dict[str, np.ndarray]]:
    """The prompt, and the logits by name."""
    logits = read_safetensors(folder / "reference.bin")
    return logits.pop("ids").tolist(), logits


def assert_near(found: np.ndarray, expected: np.ndarray) -> None:
    """For integer kernels, which round their inputs. That costs these random models up to 6%, and more in a
    row whose experts it changes."""
    errors = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert np.median(errors) < 0.1, errors


def rewrite_gguf(source: Path, target: Path, keys=None, tensors=None, **writer_options) -> Path:
    """A copy with other metadata and tensors. A tensor is (bytes by row, type), and None removes a key or a tensor."""
    reader = gguf.GGUFReader(source)
    fields = {name: field for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    values = {name: field.contents() for name, field in fields.items()} | (keys or {})
    writer = gguf.GGUFWriter(target, values.pop("general.architecture"), **writer_options)
    for name, value in values.items():
        if value is not None:
            kind = fields[name].types[0] if name not in (keys or {}) else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(name, value, kind)
    stored = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors} | (tensors or {})
    for name, tensor in stored.items():
        if tensor is not None:
            writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def tokenizer_keys(path: Path, model: str, pre: str, **more) -> dict:
    """The metadata that llama.cpp's converter writes for a BPE tokenizer.json."""
    tokenizer = json.loads(path.read_text())
    bpe = tokenizer["model"]
    tokens = {index: token for token, index in bpe["vocab"].items()}
    types = {index: 6 for index, token in tokens.items() if bpe.get("byte_fallback") and token.startswith("<0x")}
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        types[added["id"]] = 3 if added["special"] else 4
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in bpe["merges"]]
    keys = {"model": model, "pre": pre, "tokens": [tokens[index] for index in range(len(tokens))]}
    keys["token_type"] = [types.get(index, 1) for index in range(len(tokens))]
    if model == "llama":
        ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(merges)))}
        keys["scores"] = [-float(ranks.get(token, len(merges))) for token in keys["tokens"]]
    else:
        keys["merges"] = [" ".join(merge) for merge in merges]
    return {f"tokenizer.ggml.{name}": value for name, value in (keys | more).items()}


def chat_gguf(target: Path, keys=None) -> Path:
    """The recorded Llama with a vocabulary of letters, and a chat template."""
    tokens = ["<|im_start|>", "<|im_end|>", "<|endoftext|>", *"abcdefghijklmnopqrstuvwxyzĠĊ.,?!", "ab", "Ġa"]
    own = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": [*tokens, "[PAD37]", "[PAD38]", "[PAD39]"],
        "tokenizer.ggml.token_type": [3] * 3 + [1] * (len(tokens) - 3) + [5] * 3,
        "tokenizer.ggml.merges": ["a b", "Ġ a"],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": "{% for m in messages %}{{ bos_token + m.content }}<|im_end|>{% endfor %}",
    }
    return rewrite_gguf(GGUF / "llama.gguf", target, own | (keys or {}))
