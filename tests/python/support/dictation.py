"""Tiny models over a vocabulary of all bytes: one that wants to write given tokens, and one that writes at random."""

import json

import numpy as np
from recorded import write_safetensors

WIDTH = 32
STOP = "<|stop|>"
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
SPELLING = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(256 + index) for index, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}


def write_vocabulary(folder, words, special, plain, template):
    """`words` are bytes, and the added tokens are strings. Returns the id of each."""
    ids = {token: id for id, token in enumerate(dict.fromkeys([*(bytes([byte]) for byte in range(256)), *words]))}
    vocabulary = {"".join(SPELLING[byte] for byte in word): id for word, id in ids.items()}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added = [
        {"id": ids.setdefault(mark, len(ids)), "content": mark, "special": mark not in plain} | flags
        for mark in [STOP, *special, *plain]
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    folder.mkdir(exist_ok=True)
    tokenizer = {"added_tokens": added, "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": STOP}))
    return ids


def write_gpt2(folder, ids, embedding, positions, bias):
    """Its one layer adds nothing, so a token's logit follows from its embedding and the position's."""
    shapes = {"attn.c_attn": (WIDTH, 3 * WIDTH), "attn.c_proj": (WIDTH, WIDTH), "mlp.c_fc": (WIDTH, 4)}
    shapes |= {"mlp.c_proj": (4, WIDTH), "ln_1": (WIDTH,), "ln_2": (WIDTH,)}
    tensors = {"wte.weight": embedding, "wpe.weight": positions, "ln_f.weight": np.ones(WIDTH), "ln_f.bias": bias}
    for name, shape in shapes.items():
        tensors |= {f"h.0.{name}.weight": np.zeros(shape), f"h.0.{name}.bias": np.zeros(shape[-1])}
    write_safetensors(folder / "model.safetensors", {name: values.astype("<f4") for name, values in tensors.items()})
    config = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": 1, "n_head": 1, "n_inner": 4}
    config |= {"n_embd": WIDTH, "n_positions": len(positions), "vocab_size": len(ids), "eos_token_id": ids[STOP]}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def dictating_model(folder, tokens, special=(), plain=(), template=":", prompt_size=1):
    """After a prompt of that size, it prefers these tokens in turn, and then the stop token."""
    ids = write_vocabulary(folder, [token for token in tokens if isinstance(token, bytes)], special, plain, template)
    embedding = np.random.default_rng(0).standard_normal((len(ids), WIDTH))
    embedding -= embedding.mean(1, keepdims=True)
    embedding *= 10 / np.linalg.norm(embedding, axis=1, keepdims=True)
    script = [STOP] * (prompt_size - 1) + [*tokens] + [STOP] * 40
    return write_gpt2(folder, ids, embedding, 1000 * embedding[[ids[token] for token in script]], np.zeros(WIDTH))


def cut_at_random(data, random, longest=7):
    """Some pieces end inside a character."""
    pieces = []
    while data:
        size = random.randint(1, longest)
        pieces.append(data[:size])
        data = data[size:]
    return pieces


CLOSERS = [b'"', b"]", b"}", b",", b'",', b'"}', b'"]', b"},", b"]}", b'":', b'": "', b"\n</parameter>", b"</function>"]
ODD_WORDS = [
    b"\\u",
    b'\\"',
    b"\\ud83d",
    b"\xe2\x82",
    b"\x82\xac",
    "é😀".encode(),
    b"true",
    b"null",
    b"-0",
    b"e+",
    b"  \n",
]


def random_model(folder, special=(), plain=(), template=":", favoured=()):
    """It leans towards what closes a string or a list, so that most of its outputs come to an end."""
    words = [*CLOSERS, *ODD_WORDS, b"abc", b"12", b"a" * 40, *(word for word in favoured if isinstance(word, bytes))]
    ids = write_vocabulary(folder, words, special, plain, template)
    random = np.random.default_rng(1)
    embedding = 0.3 * random.standard_normal((len(ids), WIDTH))
    embedding[:, 0] = 0
    embedding[[ids[token] for token in [*CLOSERS, STOP, *favoured]], 0] = 0.1
    return write_gpt2(folder, ids, embedding, random.standard_normal((2048, WIDTH)), 40 * np.eye(WIDTH)[0])
