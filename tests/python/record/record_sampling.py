"""Records tests/data/sampling.json: the distributions that transformers samples from, for random logits.

Usage: python tests/python/record/record_sampling.py
"""

import json
from pathlib import Path

import torch
from transformers import GenerationConfig, GPT2Config, GPT2LMHeadModel

VOCABULARY = 41
SETTINGS: list[dict[str, float]] = [
    {},
    {"temperature": 0.3},
    {"temperature": 2.5},
    {"top_k": 1},
    {"top_k": 7},
    {"top_k": 30},
    {"top_k": 500},
    {"top_p": 0.0},
    {"top_p": 0.5},
    {"top_p": 0.99},
    {"min_p": 0.1},
    {"min_p": 1.0},
    {"repetition_penalty": 1.7},
    {"repetition_penalty": 0.6},
    {"min_new_tokens": 1},
    {"min_new_tokens": 1, "top_k": 3},
    {"temperature": 3.0, "top_p": 0.6},
    {"temperature": 3.0, "min_p": 0.4},
    {"top_k": 6, "top_p": 0.8},
    {"top_p": 0.8, "min_p": 0.15, "temperature": 1.5},
    {"repetition_penalty": 3.0, "top_k": 5},
    {"min_new_tokens": 1, "repetition_penalty": 1.3, "temperature": 1.8, "top_k": 20, "top_p": 0.9, "min_p": 0.05},
]


def record(settings: dict[str, float], ties: bool) -> dict[str, object]:
    logits = torch.randn(VOCABULARY) * 2
    logits = logits.round() if ties else (logits * 1024).round() / 1024
    ranked = logits.argsort(descending=True).tolist()
    prompt, stop_ids = [ranked[0], ranked[2], ranked[2], ranked[-9], ranked[-1]], [ranked[0], ranked[3]]
    # A model that always gives these logits lets generate() itself choose and order the processors.
    model = GPT2LMHeadModel(GPT2Config(vocab_size=VOCABULARY, n_embd=4, n_head=1, n_layer=1)).eval()
    model.lm_head.register_forward_hook(lambda _module, _inputs, output: logits.expand_as(output))
    fixed = {"do_sample": True, "top_k": 0, "max_new_tokens": 1, "eos_token_id": stop_ids, "pad_token_id": ranked[1]}
    config = GenerationConfig(**fixed | settings, output_scores=True, return_dict_in_generate=True)
    inputs = torch.tensor([prompt])
    scores = model.generate(inputs, attention_mask=torch.ones_like(inputs), generation_config=config).scores[0][0]
    return {
        "settings": settings,
        "logits": logits.tolist(),
        "prompt": prompt,
        "banned": stop_ids if "min_new_tokens" in settings else [],
        "probabilities": [float(f"{p:.6g}") for p in scores.double().softmax(0).tolist()],
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    cases = [record(settings, ties=False) for settings in SETTINGS]
    cases += [record({"top_k": k}, ties=True) for k in (4, 9)]
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    (Path(__file__).parents[2] / "data" / "sampling.json").write_text(f"[\n{lines}\n]\n")
