"""Every tap of every recorded checkpoint against a forward hook on transformers."""

import json
import re

import modernbert_translator
import numpy as np
import pytest
import random_models
import random_translators
import torch
import transformers
from comparison import assert_close
from inner_hooks import InnerHooks
from recorded import MODELS
from recorded_encoders import ENCODERS

import strop

TRANSLATORS = MODELS.with_name("translators")

# Where a hook finds each value, below the block. "<" is a module's input, and ">" its output.
GPT2 = {
    "attn.hook_q": "attn.c_attn>0/3",  # the first of three equal parts
    "attn.hook_k": "attn.c_attn>1/3",
    "attn.hook_v": "attn.c_attn>2/3",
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
NEOX = {
    **{f"attn.hook_{x}": f"attention.query_key_value>{part}/3 of each head" for part, x in enumerate("qkv")},
    "attn.hook_z": "attention.dense<",
    "hook_attn_out": "attention>",
    "mlp.hook_pre": "mlp.dense_h_to_4h>",
    "mlp.hook_post": "mlp.dense_4h_to_h<",
    "hook_mlp_out": "mlp>",
}
OLMO2 = GEMMA | {"hook_resid_mid": "mlp<"}
PHI3 = LLAMA | {
    # The recorded models have two query heads for each KV head.
    "attn.hook_q": "self_attn.qkv_proj>0/2",
    "attn.hook_k": "self_attn.qkv_proj>2/4",
    "attn.hook_v": "self_attn.qkv_proj>3/4",
    "mlp.hook_pre": "mlp.gate_up_proj>0/2",
    "mlp.hook_pre_linear": "mlp.gate_up_proj>1/2",
}
LFM2 = LLAMA | {
    "attn.hook_z": "self_attn.out_proj<",
    "hook_attn_out": "self_attn> or conv>",
    "hook_resid_mid": "ffn_norm<",
    "mlp.hook_pre": "feed_forward.w1>",
    "mlp.hook_pre_linear": "feed_forward.w3>",
    "mlp.hook_post": "feed_forward.w2<",
    "hook_mlp_out": "feed_forward>",
}
QWEN3_5 = LLAMA | {
    "attn.hook_q": "self_attn.q_proj>0/2 of each head",
    "hook_attn_out": "self_attn> or linear_attn>",
    "mlp.hook_pre": "mlp.gate_proj> or mlp.shared_expert.gate_proj>",
    "mlp.hook_pre_linear": "mlp.up_proj> or mlp.shared_expert.up_proj>",
    "mlp.hook_post": "mlp.down_proj< or mlp.shared_expert.down_proj<",
}
# No module gives its updates, which are scaled. They are taken from the residual.
GRANITE = {name: place for name, place in LLAMA.items() if not name.endswith("_out")} | {
    "mlp.hook_pre": "mlp.gate_proj> or shared_mlp.input_linear>0/2",
    "mlp.hook_pre_linear": "mlp.up_proj> or shared_mlp.input_linear>1/2",
    "mlp.hook_post": "mlp.down_proj< or shared_mlp.output_linear<",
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
MODERNBERT = {
    **{f"attn.hook_{x}": f"attn.Wqkv>{part}/3" for part, x in enumerate("qkv")},
    "attn.hook_z": "attn.Wo<",
    "hook_attn_out": "attn>",
    "hook_resid_mid": "mlp_norm<",
    "mlp.hook_pre": "mlp.Wi>0/2",
    "mlp.hook_pre_linear": "mlp.Wi>1/2",
    "mlp.hook_post": "mlp.Wo<",
    "hook_mlp_out": "mlp>",
}
MODERNBERT_DECODER = {
    **{f"attn.hook_{x}": f"qkv>{part}/3" for part, x in enumerate("qkv")},
    "attn.hook_z": "o1<",
    "hook_attn_out": "o1>",
    "hook_resid_mid": "n2<",
    "cross_attn.hook_q": "q2>",
    "cross_attn.hook_z": "o2<",
    "hook_cross_attn_out": "o2>",
    "hook_resid_mid_cross": "n3<",
    "mlp.hook_pre": "ffn.gate_up>0/2",
    "mlp.hook_pre_linear": "ffn.gate_up>1/2",
    "mlp.hook_post": "ffn.down<",
    "hook_mlp_out": "ffn>",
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
    if isinstance(block, modernbert_translator.Layer):
        return MODERNBERT_DECODER
    family = re.sub("(Text)?(Encoder|Decoder)?(Layer|Block)$", "", type(block).__name__)
    if family in ("T5", "MT5"):
        return t5(block)
    if family == "Gemma4" and getattr(block.self_attn, "v_proj", None) is None:
        return GEMMA | {"attn.hook_v": "self_attn.k_proj>"}  # one projection gives keys and values
    if family in ("M2M100", "MBart"):
        return pre_norm_bart(block)
    if family == "GPTNeoX":
        return NEOX | ({} if block.use_parallel_residual else {"hook_resid_mid": "post_attention_layernorm<"})
    family = re.sub("Moe(Hybrid)?$", "", family)
    tables = {"Gemma2": GEMMA, "Olmo2": OLMO2, "Phi3": PHI3, "Lfm2": LFM2, "Qwen3_5": QWEN3_5, "Granite": GRANITE}
    tables |= {"GPT2": GPT2, "Gemma3": GEMMA, "Gemma4": GEMMA, "Bart": BART, "Marian": BART, "ModernBert": MODERNBERT}
    return (tables | dict.fromkeys(["Llama", "Mistral", "Mixtral", "Qwen2", "Qwen3", "SmolLM3", "GptOss"], LLAMA))[
        family
    ]


def value_at(seen: dict, block: str, places: str, model: torch.nn.Module) -> torch.Tensor | None:
    """That of the first of the places which the block has."""
    for place in places.split(" or "):
        module, part, parts, by_head = re.fullmatch(r"(.*[<>])(?:(\d)/(\d)( of each head)?)?", place).groups()
        if (value := seen.get(f"{block}.{module}")) is not None:
            heads = model.config.num_attention_heads if by_head else 1
            return value.unflatten(-1, (heads, int(parts or 1), -1))[..., int(part or 0), :].flatten(-2)
    return None


def routes_of(seen: dict, block: str) -> dict:
    """What the block's experts were called with."""
    for place, (indices, weights) in seen.items():
        if place.startswith(f"{block}."):
            return {"mlp.hook_expert_indices": indices.float(), "mlp.hook_expert_weights": weights}
    return {}


def hooked(model: torch.nn.Module, ids: list[int], decoder_ids: list[int] | None) -> tuple[dict, dict]:
    """The values under TransformerLens's names, and every module's output under its path."""
    seen, routes = {}, {}

    def keep(path: str):
        def hook(_module, arguments, keywords, output):
            if path.endswith("experts"):
                routes[path] = arguments[1:]
            given = arguments[0] if arguments else keywords.get("hidden_states")
            for side, value in (("<", given), (">", output[0] if isinstance(output, tuple) else output)):
                if isinstance(value, torch.Tensor) and value.ndim in (2, 3):
                    seen[path + side] = value.flatten(0, -2).clone()

        return hook

    for path, module in model.named_modules():
        module.register_forward_hook(keep(path), with_kwargs=True)
    if isinstance(model, modernbert_translator.Translator):
        model.logits(ids, decoder_ids)
    else:
        model(
            torch.tensor([ids]),
            use_cache=False,
            **({"decoder_input_ids": torch.tensor([decoder_ids])} if decoder_ids else {}),
        )

    named = {}
    for path, block in model.named_modules():
        found = re.search(r"(?:(encoder|decoder)\.)?(?:h|layers|block)\.(\d+)$", path)
        if not found or f"{path}>" not in seen:
            continue
        prefix = (f"{found[1] or 'decoder'}." if decoder_ids else "") + f"blocks.{found[2]}."
        named |= {f"{prefix}hook_resid_pre": seen[f"{path}<"], f"{prefix}hook_resid_post": seen[f"{path}>"]}
        for name, place in places_in(block).items():
            if (value := value_at(seen, path, place, model)) is not None:
                named[prefix + name] = value
        named |= {prefix + name: value for name, value in routes_of(routes, path).items()}
        if type(block).__name__.startswith("Granite"):
            before, middle, after = (named[f"{prefix}hook_resid_{x}"] for x in ("pre", "mid", "post"))
            named |= {f"{prefix}hook_attn_out": middle - before, f"{prefix}hook_mlp_out": after - middle}
    return named, {path[:-1]: value for path, value in seen.items() if path.endswith(">")}


def inner_taps(values: dict, named: dict) -> dict:
    """Without rotated queries and keys where nothing rotates, or where a layer takes another's keys."""

    def exists(name: str) -> bool:
        projected = named.get(name.replace("hook_rot_", "hook_"))
        if "hook_rot_" not in name or projected is None:
            return "hook_rot_" not in name
        return not torch.equal(projected, values[name])

    return {name: value for name, value in values.items() if exists(name)}


def assert_each_close(found: dict, expected: dict) -> None:
    for name, values in expected.items():
        pair = found[name], values.numpy()
        try:
            if name.endswith("hook_attn_scores"):
                assert np.array_equal(*map(np.isneginf, pair)), "other keys are seen"
                # A query may see only one key, so a head's scores take their scale together.
                pair = [np.nan_to_num(each, neginf=0).reshape(len(each), -1) for each in pair]
            # A single column has no row to take its scale from, so it takes that of all the tokens.
            assert_close(*(each.T if each.shape[1] == 1 else each for each in pair))
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


def assert_taps_match(
    folder, reference: torch.nn.Module, listed: list[dict], ids: list[int], decoder_ids: list[int] | None = None
) -> None:
    with InnerHooks(reference) as inner:
        named, outputs = hooked(reference, ids, decoder_ids)
    model = strop.load(folder, threads=1)
    inside = inner_taps(inner.values, named)
    if isinstance(reference, modernbert_translator.Translator):
        inside["decoder.hook_pos_embed"] = reference.pos.weight[: len(decoder_ids)]
        for name in filter(re.compile("cross_attn.hook_(attn_scores|pattern)").search, list(inside)):
            inside[name] = inside[name].roll(-len(reference.null), -1)  # Strop has the learned rows last
    assert set(model.taps) == set(named) | set(inside)
    paths = {re.sub(r"^((model|transformer|language_model|gpt_neox)\.)+", "", path): path for path in outputs}
    aliases = {
        pattern.replace("*", str(layer))
        for row in listed
        for pattern in [row["name"], *row["aliases"]]
        for layer in row["layers"]
    } - set(model.taps)
    assert len(aliases) >= len(named) / 10
    expected = named | inside | {paths[alias]: outputs[paths[alias]] for alias in aliases}
    assert_each_close(model.activations(ids, expected, decoder_ids), expected)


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


def test_modernbert_translator(strop_cli):
    folder = MODELS.with_name("modernbert_translator")
    reference = modernbert_translator.load(folder)
    reference.encoder.set_attn_implementation("eager")
    assert_taps_match(folder, reference, listed_taps(strop_cli, folder), list(range(50, 13, -1)), [1, 9, 77, 5, 200])


@pytest.mark.parametrize("name", ["bert", "xlm-roberta", "modernbert"])
def test_inside_an_encoder(name):
    reference = transformers.AutoModel.from_pretrained(
        ENCODERS / name, attn_implementation="eager", dtype=torch.float32
    )
    ids = list(range(29, 4, -1))
    with torch.no_grad(), InnerHooks(reference.eval()) as inner:
        reference(torch.tensor([ids]))
    expected = {tap: values for tap, values in inner.values.items() if name == "modernbert" or "hook_rot_" not in tap}
    model = strop.load(ENCODERS / name)
    assert set(expected) == set(filter(re.compile("embed|normalized|rot_|scores|pattern|result").search, model.taps))
    assert_each_close(model.activations(ids, expected), expected)


def test_trained_gpt2(strop_cli):
    name = "openai-community/gpt2"
    ids = transformers.AutoTokenizer.from_pretrained(name)("The razor is drawn along the strop.").input_ids
    assert_taps_match(name, random_models.load(name), listed_taps(strop_cli, name), ids)
