"""Small encoder-decoder models of transformers with every parameter random, and their outputs. Needs torch."""

import copy
import json
from pathlib import Path

import torch
import transformers
from random_models import randomize
from safetensors.torch import save_file


def write_random(folder: Path, model_type: str, seed: int, own_head: bool = False, **settings) -> None:
    """Writes a checkpoint in bf16 whose config.json holds only `settings`, so that all other keys have defaults."""
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager", dtype=torch.float32)
    generator = randomize(model, seed)
    tensors = {name: parameter.data for name, parameter in model.named_parameters()}
    for name, values in tensors.items():
        if "relative_attention_bias" in name:
            values *= 30
        elif name.endswith("Attention.q.weight"):  # T5 does not scale its scores
            values /= config.d_kv**0.5
    if model_type == "marian":  # as save_pretrained() does
        tensors = {name: values for name, values in tensors.items() if "embed_positions" not in name}
    if own_head:
        tensors["lm_head.weight"] = torch.randn(model.lm_head.weight.shape, generator=generator) * 0.5
    if hasattr(model, "final_logits_bias"):
        tensors["final_logits_bias"] = torch.randn(model.final_logits_bias.shape, generator=generator) * 0.1
    folder.mkdir(parents=True, exist_ok=True)
    save_file({name: values.half().bfloat16() for name, values in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": model_type} | settings) + "\n")


def load(folder: Path | str) -> transformers.PreTrainedModel:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager", dtype=torch.float32)
    return model.eval().requires_grad_(False)


def logits(model: transformers.PreTrainedModel, ids: list[int], decoder_ids: list[int]) -> torch.Tensor:
    return model(torch.tensor([ids]), decoder_input_ids=torch.tensor([decoder_ids]), use_cache=False).logits[0]


def generate(model: transformers.PreTrainedModel, ids: list[int], max_tokens: int, beams: int, **settings) -> list[int]:
    """The new tokens, without the stop token."""
    source = torch.tensor([ids])
    output = model.generate(
        source, attention_mask=torch.ones_like(source), max_new_tokens=max_tokens, num_beams=beams, **settings
    )[0, 1:].tolist()
    stops = settings.get("eos_token_id", model.generation_config.eos_token_id)
    return output[:-1] if output[-1] in (stops if isinstance(stops, list) else [stops]) else output
