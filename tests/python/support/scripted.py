"""Tiny chat models with tokens of a test's choosing, whose reply is known beforehand."""

import json

import numpy as np
from chat_templates import LLAMA
from recorded import Recorded, restate

CHATML = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\\n' + m.content + '<|stop|>' }}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant:{{ lead }}{% endif %}"
)


def write_tokenizer(folder, template, special=(), plain=(), **settings):
    """The recorded Llama's byte-level tokenizer with more added tokens. Returns the id of every token."""
    tokenizer = json.loads((LLAMA / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"].copy()
    for content in ["<|start|>", "<|stop|>", *special, *plain]:
        entry = {"id": ids.setdefault(content, len(ids)), "content": content, "special": content not in plain}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | entry)
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"chat_template": template, "eos_token": "<|stop|>"} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return ids


def scripted_model(folder, script, special=(), template=CHATML):
    """A Llama that answers ":" with the script's tokens, which are distinct, and then starts over.

    Its layers add nothing, and its head maps each token's embedding to the next token. No config names a stop token.
    """
    words = [word for word in script if word not in ("<|stop|>", *special)]
    ids = write_tokenizer(folder, template, special, words)
    model = Recorded.read("llama")
    model.tensors = {name: restate(values, "F32") for name, values in model.tensors.items()}
    for name, values in model.tensors.items():
        if "o_proj" in name or "down_proj" in name:
            values[:] = 0
    width = model.config["hidden_size"]
    embedding, head = np.zeros((2, len(ids), width), np.float32)
    embedding[:, 0] = 1
    for place, (token, successor) in enumerate(zip([":", *script], [*script, script[0]], strict=True), 1):
        embedding[ids[token]] = np.eye(width)[place]
        head[ids[successor], place] = 20
    model.tensors |= {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    model.tensors["model.norm.weight"][:] = 1
    model.config |= {"vocab_size": len(ids), "tie_word_embeddings": False}
    return model.write(folder)
