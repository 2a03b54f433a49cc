"""Edits at every tap of every recorded checkpoint, against hooks that make the same changes in transformers."""

import re

import modernbert_translator
import numpy as np
import pytest
import random_models
import random_translators
import torch
import transformers
from comparison import assert_close
from inner_hooks import BLOCK, InnerHooks
from recorded import MODELS
from recorded_encoders import ENCODERS
from recorded_translators import DATA, TRANSLATORS
from test_taps_reference import places_in

import strop
from strop import _core

PROMPT = [5, 9, 21, 7, 13, 8, 17, 11, 29, 6, 14, 23, 19, 4]
STEPS = 6
BERT = {
    **{f"attn.hook_{name[0]}": f"attention.self.{name}>" for name in ("query", "key", "value")},
    "attn.hook_z": "attention.output.dense<",
    "hook_attn_out": "attention.output.dense>",
    "hook_resid_mid": "attention.output.LayerNorm<",
    "mlp.hook_pre": "intermediate.dense>",
    "mlp.hook_post": "output.dense<",
    "hook_mlp_out": "output.dense>",
}


class Hooks:
    """Changes the taps that are a module's input or output. It does so in place, which reaches the residual too."""

    def __init__(self, model: torch.nn.Module, changes: dict, has_two_stacks: bool) -> None:
        self.changes, self.handles, self.hooked, self.latest = changes, [], set(), {}
        for path, block in model.named_modules():
            if (found := BLOCK.search(path)) and not BLOCK.search(path.rsplit(".", 2)[0]):
                self.hook_block((f"{found[1] or 'decoder'}." if has_two_stacks else "") + f"blocks.{found[2]}.", block)

    def hook_block(self, prefix: str, block: torch.nn.Module) -> None:
        modules = dict(block.named_modules())
        places = BERT if "intermediate" in modules else places_in(block)
        if type(block).__name__.startswith("Granite"):
            # No module gives its scaled updates, so they are changed as differences of the residual.
            self.hook(prefix + "hook_attn_out", modules, "post_attention_layernorm<", since=prefix + "hook_resid_pre")
            self.hook(prefix + "hook_mlp_out", modules, ">", since=prefix + "hook_resid_mid")
        for name, place in {"hook_resid_pre": "<", **places, "hook_resid_post": ">"}.items():
            self.hook(prefix + name, modules, place)
        for path, module in modules.items():
            if path.endswith("experts"):
                self.hook_experts(prefix + "mlp.hook_expert_", module)

    def hook_experts(self, prefix: str, module: torch.nn.Module) -> None:
        def hook(_module, given):
            return given[0], self.changes[prefix + "indices"](given[1]), self.changes[prefix + "weights"](given[2])

        self.hooked |= {prefix + "indices", prefix + "weights"}
        self.handles.append(module.register_forward_pre_hook(hook))

    def hook(self, tap: str, modules: dict, places: str, since: str | None = None) -> None:
        parsed = [re.fullmatch(r"(.*)([<>])(?:(\d)/(\d)( of each head)?)?", place) for place in places.split(" or ")]
        place = next((place for place in parsed if modules.get(place[1]) is not None), None)
        if place is None or tap not in self.changes:
            return
        path, side, part, parts, by_head = place.groups()

        def change(value):
            heads = self.changes[tap].heads if by_head else 1
            view = value.view(-1, heads, int(parts or 1), value.shape[-1] // heads // int(parts or 1))[
                :, :, int(part or 0)
            ]
            base = self.latest[since] if since else 0
            self.latest[tap] = base + self.changes[tap](view.flatten(1) - base)
            view.copy_(self.latest[tap].view(view.shape))

        def before(_module, given, keywords):
            change(given[0] if given else keywords["hidden_states"])

        def after(_module, _given, output):
            change(output[0] if isinstance(output, tuple) else output)

        self.hooked.add(tap)
        module = modules[path]
        self.handles.append(
            module.register_forward_pre_hook(before, with_kwargs=True)
            if side == "<"
            else module.register_forward_hook(after)
        )


class Change:
    """One random edit of a tap, both as Strop takes it and as a function of transformers' tensor."""

    def __init__(self, tap: str, like: np.ndarray, heads: int, kind: str, random: np.random.Generator) -> None:
        self.heads, self.kind, self.by_key = heads, kind, like.ndim == 3
        rows = like.shape[-2]
        # One position of the prompt and one that is generated, or else all.
        self.positions = [int(random.integers(1, 4)), rows - 2] if kind == "set" or random.random() < 0.5 else None
        self.head = int(random.integers(heads)) if heads and random.random() < 0.5 else None
        columns = like.shape[-1] // (heads if self.head is not None and not self.by_key else 1)
        shape = (heads if self.head is None else 1, 2, columns) if self.by_key else (2, columns)
        spread = 0.3 if kind == "scale" else 0.3 * np.sqrt(np.mean(like[np.isfinite(like)] ** 2))
        value = spread * random.standard_normal(shape if self.positions else columns) + (kind == "scale")
        self.value = torch.tensor(value, dtype=torch.float32)
        self.function = (
            (lambda x: x.roll(1, -1)) if tap.endswith("indices") else (lambda x: x + 0.2 * (3 * x).tanh() * spread)
        )
        if tap.endswith("indices"):
            self.kind = "function"
        given = (lambda rows: self.function(torch.from_numpy(rows)),) if self.kind == "function" else (kind, self.value)
        self.edit = strop.Edit(tap, *given, positions=self.positions, heads=self.head)

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        values = values.clone()
        chosen = values
        if self.head is not None:
            chosen = values[self.head, None] if self.by_key else values.unflatten(-1, (self.heads, -1))[:, self.head]
        place = (..., self.positions or slice(None), slice(None))
        old = chosen[place]
        if self.kind == "function":
            chosen[place] = self.function(old)
        else:
            chosen[place] = {"add": old + self.value, "scale": old * self.value, "set": self.value}[self.kind]
        return values


def every_round(model: strop.Model, ids: list[int], decoder_ids: list[int] | None = None):
    """Over the rounds, each tap gets each kind of edit."""
    plain = model.activations(ids, model.taps, decoder_ids)
    kinds, random = ["add", "set", "scale", "function"], np.random.default_rng(0)
    for first in range(len(kinds)):
        yield {
            tap: Change(tap, plain[tap], _core.tap_heads(model._native, tap), kinds[(first + index) % 4], random)
            for index, tap in enumerate(model.taps)
        }


def shared_keys(reference: torch.nn.Module, changes: dict) -> dict:
    """A hook inside attention does not reach Gemma 4's layers that take an earlier one's keys, so they repeat it."""
    config = getattr(reference.config, "text_config", reference.config)
    if not getattr(config, "num_kv_shared_layers", 0):
        return {}
    latest, repeated = {}, {}
    for layer, kind in enumerate(config.layer_types):
        tap = f"blocks.{layer}.attn.hook_rot_k"
        repeated[tap] = latest[kind] = changes.get(tap) or latest[kind]
    return repeated


def run_hooked(reference: torch.nn.Module, changes: dict, run, has_two_stacks: bool = False):
    """The result of `run`, and the last block's output."""
    with torch.no_grad(), InnerHooks(reference, changes | shared_keys(reference, changes)) as inner:
        hooks = Hooks(reference, changes, has_two_stacks)
        result = run()
    for handle in hooks.handles:
        handle.remove()
    assert set(changes) <= hooks.hooked | set(inner.values)
    return result, hooks.latest[[tap for tap in changes if tap.endswith("hook_resid_post")][-1]]


@pytest.mark.parametrize(
    "folder", [*sorted(MODELS.iterdir()), *sorted(TRANSLATORS.iterdir())], ids=lambda path: path.name
)
def test_in_prefill_and_while_generating(folder):
    model = strop.load(folder, threads=1)
    translates = model.is_encoder_decoder
    reference = (random_translators if translates else random_models).load(folder)
    opening = [reference.generation_config.decoder_start_token_id] if translates else PROMPT
    last = [tap for tap in model.taps if tap.endswith("hook_resid_post")][-1]

    def inputs(generated: list[int]) -> list[list[int]]:
        return [PROMPT, opening + generated[:STEPS]] if translates else [opening + generated[:STEPS]]

    for changes in every_round(model, *inputs([5] * STEPS)):
        edits, rows = [change.edit for change in changes.values()], []
        watch = strop.Edit(last, rows.append)
        ids = inputs(model.generate(PROMPT, STEPS + 1, min_tokens=STEPS + 1, edits=[*edits, watch]).ids)
        given = dict(zip(["input_ids", "decoder_input_ids"], (torch.tensor([each]) for each in ids), strict=False))
        logits, residual = run_hooked(
            reference, changes, lambda given=given: reference(**given, use_cache=False).logits[0], translates
        )
        assert_close(model.logits(*ids, edits=edits), logits)
        assert_close(np.concatenate(rows), residual)


def test_modernbert_translator():
    folder = DATA / "modernbert_translator"
    model, reference = strop.load(folder, threads=1), modernbert_translator.load(folder)
    reference.encoder.set_attn_implementation("eager")
    ids = PROMPT, [1, 9, 77, 5, 200, 31, 8]
    for changes in every_round(model, *ids):
        # The reference has no module for its positions, and puts the learned keys first.
        for tap in filter(re.compile("pos_embed|cross_attn.hook_(attn_scores|pattern)").search, list(changes)):
            del changes[tap]
        logits, _ = run_hooked(reference, changes, lambda: reference.logits(*ids), True)
        assert_close(model.logits(*ids, edits=[change.edit for change in changes.values()]), logits)


@pytest.mark.parametrize("name", ["bert", "xlm-roberta", "modernbert"])
def test_encoder(name):
    model = strop.load(ENCODERS / name, threads=1)
    reference = transformers.AutoModel.from_pretrained(
        ENCODERS / name, attn_implementation="eager", dtype=torch.float32
    )
    last = [tap for tap in model.taps if tap.endswith("hook_resid_post")][-1]
    for changes in every_round(model, PROMPT):
        _, residual = run_hooked(reference.eval(), changes, lambda: reference(torch.tensor([PROMPT])))
        assert_close(
            model.activations(PROMPT, last, edits=[change.edit for change in changes.values()])[last], residual
        )
