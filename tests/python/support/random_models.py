"""Small transformers models with every parameter random, and their reference outputs. Needs torch."""

import copy
import json
from pathlib import Path

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# The plain loops. The grouped product of experts takes only aligned sizes.
PLAIN_FP32 = {"attn_implementation": "eager", "experts_implementation": "eager", "dtype": torch.float32}
NORMS_THAT_ADD_ONE = {"Gemma2RMSNorm", "Gemma3RMSNorm", "Qwen3_5RMSNorm", "Qwen3_5MoeRMSNorm"}


def randomize(model: torch.nn.Module, seed: int) -> torch.Generator:
    """A fresh model has unit gains, zero biases and flat attention, each of which would hide a fault."""
    generator = torch.Generator().manual_seed(seed)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            values = torch.randn(parameter.shape, generator=generator)
            if name == "bias" or name.endswith("proj_bias"):
                values *= 0.1
            elif name in ("A_log", "dt_bias"):
                values -= 1  # so that a scan remembers for anything from one token to hundreds
            elif name == "sinks":
                values += 1
            elif parameter.ndim == 1:
                values = 0.3 * values + (0 if type(module).__name__ in NORMS_THAT_ADD_ONE else 1)
            elif isinstance(module, torch.nn.Embedding):
                # Small enough for the first norm's epsilon to matter. OLMo 2 has no such norm, and would drown them.
                values *= 1.5 if type(model).__name__.startswith("Olmo2") else 0.05
            elif type(module).__name__ == "GptOssExperts":  # transposed, and large enough to meet the clamps
                values *= (4 if name == "gate_up_proj" else 0.1) / parameter.shape[1] ** 0.5
            elif type(module).__name__.endswith(("Experts", "Router")) or getattr(module, "groups", 1) > 1:
                values *= 1.4 / parameter.shape[-1] ** 0.5
            else:
                inputs = parameter.shape[1 if isinstance(module, torch.nn.Linear) else 0]
                values *= 1.4 / inputs**0.5
            parameter.data.copy_(values)
        if hasattr(module, "layer_scalar"):  # Gemma 4 saves this buffer; the value is exact in every type
            module.layer_scalar.copy_(torch.randint(32, 96, (1,), generator=generator) / 64)
        if hasattr(module, "expert_bias"):  # and LFM2 this one
            module.expert_bias.copy_(torch.randint(-16, 16, module.expert_bias.shape, generator=generator) / 64)
    return generator


def random_model(model_type: str, seed: int, **settings) -> transformers.PreTrainedModel:
    settings = {"bos_token_id": None, "eos_token_id": None} | copy.deepcopy(settings)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, **PLAIN_FP32)
    randomize(model, seed)
    return model.eval().requires_grad_(False)


def save(model: transformers.PreTrainedModel, folder: Path, dtype: torch.dtype = torch.float32) -> None:
    """Rounds the model's parameters to `dtype` and saves them as that. The model itself stays in fp32."""
    for parameter in model.parameters():
        # bf16 values pass through f16 so that tests can restate them in either type.
        rounded = parameter if dtype == torch.float32 else parameter.half().to(dtype)
        parameter.data.copy_(rounded)
    copy.deepcopy(model).to(dtype).save_pretrained(folder)


def load(folder: Path | str) -> transformers.PreTrainedModel:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **PLAIN_FP32)
    return model.eval().requires_grad_(False)


def logits(model: transformers.PreTrainedModel, ids: list[int]) -> torch.Tensor:
    return model(torch.tensor([ids]), use_cache=False).logits[0]


def greedy(model: transformers.PreTrainedModel, prompt: list[int], steps: int) -> tuple[list[int], float]:
    """The continuation, and the narrowest win along it relative to the largest logit."""
    ids, margin = list(prompt), float("inf")
    for _ in range(steps):
        row = logits(model, ids)[-1]
        best = row.topk(2)
        margin = min(margin, float((best.values[0] - best.values[1]) / row.abs().max()))
        ids.append(int(best.indices[0]))
    return ids[len(prompt) :], margin


def without_defaults(folder: Path) -> dict:
    """The folder's config.json, less every key that its transformers class fills in with the same value."""

    def meaning(settings: dict) -> dict | None:
        # transformers spells infinity as an object.
        decoded = json.loads(
            json.dumps(settings), object_hook=lambda o: float(o["__float__"]) if "__float__" in o else o
        )
        try:
            return transformers.AutoConfig.for_model(**decoded).to_dict()
        except Exception:  # the config classes raise several unrelated types on an inconsistent config
            return None

    config = json.loads((folder / "config.json").read_text())
    expected = meaning(config)
    assert expected is not None
    for key in list(config):
        shorter = {name: value for name, value in config.items() if name != key}
        if meaning(shorter) == expected:
            config = shorter
    return config
