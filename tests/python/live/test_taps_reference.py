"""Every tap of every recorded checkpoint against a forward hook on transformers."""

import json
import re

import pytest
import random_models
import random_translators
import torch
import transformers
from comparison import assert_close
from recorded import MODELS

import strop

TRANSLATORS = MODELS.with_name("translators")

# Where a hook finds each value, below the block. "<" is a module's input, and ">" its output.
GPT2 = {
    "attn.hook_q": "attn.c_attn>0",  # the digit picks a third
    "attn.hook_k": "attn.c_attn>1",
    "attn.hook_v": "attn.c_attn>2",
    "attn.hook_z": "attn.c_proj<",
    "hook_attn_out": "attn>",
    "hook_resid_mid": "ln_2<",
    "mlp.hook_pre": "mlp.c_fc>",
    "mlp.hook_post": "mlp.c_proj<",
    "hook_mlp_out": "mlp>",
}
LLAMA = {
    **{f"attn.hook_{x}": f"self_attn.{x}_proj>" for x in "qkv"},
    "attn.hook_z": "self_attn.o_proj<",
    "hook_attn_out": "self_attn>",
    "hook_resid_mid": "post_attention_layernorm<",
    "mlp.hook_pre": "mlp.gate_proj>",
    "mlp.hook_pre_linear": "mlp.up_proj>",
    "mlp.hook_post": "mlp.down_proj<",
    "hook_mlp_out": "mlp>",
}
GEMMA = LLAMA | {
    "hook_attn_out": "post_attention_layernorm>",
    "hook_resid_mid": "pre_feedforward_layernorm<",
    "hook_mlp_out": "post_feedforward_layernorm>",
}
BART = {
    **{f"attn.hook_{x}": f"self_attn.{x}_proj>" for x in "qkv"},
    "attn.hook_z": "self_attn.out_proj<",
    "hook_attn_out": "self_attn>",
    "hook_resid_mid": "self_attn_layer_norm<",
    "cross_attn.hook_q": "encoder_attn.q_proj>",
    "cross_attn.hook_z": "encoder_attn.out_proj<",
    "hook_cross_attn_out": "encoder_attn>",
    "hook_resid_mid_cross": "encoder_attn_layer_norm<",
    "mlp.hook_pre": "fc1>",
    "mlp.hook_post": "fc2<",
    "hook_mlp_out": "fc2>",
}


def t5(block: torch.nn.Module) -> dict[str, str]:
    mlp = f"layer.{len(block.layer) - 1}.DenseReluDense"
    return {
        **{f"attn.hook_{x}": f"layer.0.SelfAttention.{x}>" for x in "qkv"},
        "attn.hook_z": "layer.0.SelfAttention.o<",
        "hook_attn_out": "layer.0.SelfAttention>",
        "hook_resid_mid": "layer.0>",
        "cross_attn.hook_q": "layer.1.EncDecAttention.q>",
        "cross_attn.hook_z": "layer.1.EncDecAttention.o<",
        "hook_cross_attn_out": "layer.1.EncDecAttention>",
        "mlp.hook_pre": f"{mlp}.wi>" if hasattr(block.get_submodule(mlp), "wi") else f"{mlp}.wi_0>",
        "mlp.hook_pre_linear": f"{mlp}.wi_1>",
        "mlp.hook_post": f"{mlp}.wo<",
        "hook_mlp_out": f"{mlp}>",
    } | ({"hook_resid_mid_cross": "layer.1>"} if block.is_decoder else {})


def pre_norm_bart(block: torch.nn.Module) -> dict[str, str]:
    if not hasattr(block, "encoder_attn"):
        return BART | {"hook_resid_mid": "final_layer_norm<"}
    return BART | {"hook_resid_mid": "encoder_attn_layer_norm<", "hook_resid_mid_cross": "final_layer_norm<"}


def places_in(block: torch.nn.Module) -> dict[str, str]:
    """By the name of the block's class."""
    family = re.sub("(Text)?(Encoder|Decoder)?(Layer|Block)$", "", type(block).__name__)
    if family in ("T5", "MT5"):
        return t5(block)
    if family in ("M2M100", "MBart"):
        return pre_norm_bart(block)
    tables = {"GPT2": GPT2, "Gemma3": GEMMA, "Gemma4": GEMMA, "Bart": BART, "Marian": BART}
    return (tables | dict.fromkeys(["Llama", "Mistral", "Qwen2", "Qwen3"], LLAMA))[family]


def hooked(
    model: torch.nn.Module, **inputs: list[int] | None
) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """The values under TransformerLens's names, and every module's output under its path."""
    seen = {}

    def keep(path: str):
        def hook(_module, arguments, keywords, output):
            given = arguments[0] if arguments else keywords.get("hidden_states")
            for side, value in (("<", given), (">", output[0] if isinstance(output, tuple) else output)):
                if isinstance(value, torch.Tensor) and value.ndim == 3:
                    seen[path + side] = value[0].clone()

        return hook

    for path, module in model.named_modules():
        module.register_forward_hook(keep(path), with_kwargs=True)
    model(**{name: torch.tensor([ids]) for name, ids in inputs.items() if ids})

    named = {}
    for path, block in model.named_modules():
        found = re.search(r"(?:(encoder|decoder)\.)?(?:h|layers|block)\.(\d+)$", path)
        if not found or f"{path}>" not in seen:
            continue
        prefix = (f"{found[1]}." if found[1] else "") + f"blocks.{found[2]}."
        named |= {f"{prefix}hook_resid_pre": seen[f"{path}<"], f"{prefix}hook_resid_post": seen[f"{path}>"]}
        for name, place in places_in(block).items():
            place, third = re.fullmatch(r"(.*[<>])(\d?)", place).groups()
            if (value := seen.get(f"{path}.{place}")) is not None:
                named[prefix + name] = value.chunk(3, -1)[int(third)] if third else value
    return named, {path[:-1]: value for path, value in seen.items() if path.endswith(">")}


def assert_taps_match(
    folder, reference: torch.nn.Module, listed: list[dict], ids: list[int], decoder_ids: list[int] | None = None
) -> None:
    named, outputs = hooked(reference, input_ids=ids, decoder_input_ids=decoder_ids)
    model = strop.load(folder, threads=1)
    assert set(model.taps) == set(named)
    paths = {re.sub(r"^((model|transformer|language_model)\.)+", "", path): path for path in outputs}
    aliases = {
        pattern.replace("*", str(layer))
        for row in listed
        for pattern in [row["name"], *row["aliases"]]
        for layer in row["layers"]
    } - set(named)
    assert len(aliases) >= len(named) / 4
    expected = named | {paths[alias]: outputs[paths[alias]] for alias in aliases}
    found = model.activations(ids, expected, decoder_ids)
    for name, values in expected.items():
        try:
            assert_close(found[name], values)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


def listed_taps(strop_cli, folder) -> list[dict]:
    return json.loads(strop_cli("inspect", folder, "--json").stdout)["taps"]


@pytest.mark.parametrize(
    "folder", [*sorted(MODELS.iterdir()), *sorted(TRANSLATORS.iterdir())], ids=lambda path: path.name
)
def test_recorded_checkpoint(strop_cli, folder):
    dimensions = json.loads(strop_cli("inspect", folder, "--json").stdout)["dimensions"]
    generator = torch.Generator().manual_seed(0)
    # Where the model allows it, longer than one run of 256 rows.
    length = min(dimensions["context_length"] - 3, 270)
    ids, other = (torch.randint(4, 30, (count,), generator=generator).tolist() for count in (length, length - 5))
    translates = folder.parent == TRANSLATORS
    reference = (random_translators if translates else random_models).load(folder)
    assert_taps_match(folder, reference, listed_taps(strop_cli, folder), ids, other if translates else None)


def test_trained_gpt2(strop_cli):
    name = "openai-community/gpt2"
    ids = transformers.AutoTokenizer.from_pretrained(name)("The razor is drawn along the strop.").input_ids
    assert_taps_match(name, random_models.load(name), listed_taps(strop_cli, name), ids)
