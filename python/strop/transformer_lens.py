"""TransformerLens 4.5 on Strop. Unlike `strop`, this module imports torch and transformer_lens.

model = strop.transformer_lens.boot("openai-community/gpt2")
logits, cache = model.run_with_cache("When Mary and John went to the store")
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformer_lens.factories.architecture_adapter_factory import ArchitectureAdapterFactory
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.model_bridge.bridge_core import BridgeCore
from transformer_lens.model_bridge.driver_protocol import ForwardResult, to_torch
from transformer_lens.model_bridge.remote_bridge import RemoteBridge
from transformer_lens.model_bridge.sources._bridge_builder import build_bridge_config_from_hf, configure_tokenizer
from transformer_lens.model_bridge.sources._hf_format import determine_architecture_from_hf_config
from transformer_lens.model_bridge.sources.vllm.intervention_specs import validate_spec

from . import _core
from ._core import Error
from ._edits import Edit
from ._model import Model, load

__all__ = ["Bridge", "Driver", "boot"]

Hook = Callable[[torch.Tensor], Any]

_BRIDGE_NAMES = {
    "hook_embed": "embed.hook_out",
    "hook_pos_embed": "pos_embed.hook_out",
    "hook_resid_pre": "hook_in",
    "hook_resid_post": "hook_out",
}
# The same values, unless a norm or a factor stands between a module and the residual stream.
_MODULE_NAMES = {"hook_attn_out": "attn.hook_out", "hook_mlp_out": "mlp.hook_out"}


def _bridge_names(taps: list[str], architecture: str) -> dict[str, str]:
    adds_outputs = "Granite" not in architecture and not any(".ln1_post." in tap for tap in taps)
    renamed = _BRIDGE_NAMES | (_MODULE_NAMES if adds_outputs else {})
    return {tap.removesuffix(old) + new: tap for tap in taps for old, new in renamed.items() if tap.endswith(old)}


def _spec_edit(tap: str, spec: Mapping[str, Any]) -> Edit:
    if spec["op"] == "suppress":
        return Edit(tap, "set", 0, spec.get("pos"))
    return Edit(tap, spec["op"], spec["factor" if spec["op"] == "scale" else "value"], spec.get("pos"))


def _require_right_padding(mask: Any) -> None:
    """No token sees what follows it, so such padding needs no mask."""
    if mask is not None and (to_torch(mask).int().diff(dim=-1) > 0).any():
        raise NotImplementedError("Strop takes padding only on the right. Use padding_side='right'")


class Driver:
    """TransformerLens's `Driver` protocol for a decoder-only model. `intervene` takes specs and functions."""

    provides_sequence_logits = True
    non_fireable_hook_points: frozenset[str] = frozenset()

    def __init__(self, model: Model, bridge_config: Any, tokenizer: Any = None) -> None:
        if model.is_encoder_decoder:
            raise Error("the TransformerLens driver takes decoder-only models. Use strop.Edit and model.activations")
        self._model: Model | None = model
        self.bridge_config = bridge_config
        self.tokenizer = tokenizer
        self.architecture: str = bridge_config.architecture
        self.taps = model.taps  # in the order of the forward pass
        self.aliases = _bridge_names(self.taps, self.architecture)
        self.supported_hook_points = frozenset([*self.taps, *self.aliases])
        self._last_block = [tap for tap in self.taps if tap.endswith("hook_resid_post")][-1]

    @property
    def model(self) -> Model:
        if self._model is None:
            raise Error("this driver has been closed")
        return self._model

    def close(self) -> None:
        self._model = None

    def supports(self, feature: str) -> bool:
        return feature == "intervention_callbacks"

    def forward(
        self,
        input_ids: Any = None,
        *,
        capture: tuple[str, ...] = (),
        intervene: Mapping[str, Any] | None = None,
        max_new_tokens: int = 1,
        return_logits: bool = True,
        hooks: Iterable[tuple[str, Hook]] = (),
        attention_mask: Any = None,
        output_attentions: bool = False,
        **others: Any,
    ) -> ForwardResult:
        """`hooks` are further functions, which run after `intervene`. Patterns need no `output_attentions`."""
        if others:
            raise NotImplementedError(f"Strop's driver does not take {', '.join(others)}")
        if max_new_tokens != 1:
            raise NotImplementedError("the driver runs one pass. Generate with driver.model.generate(edits=...)")
        _require_right_padding(attention_mask)
        ids = np.atleast_2d(torch.as_tensor(input_ids).numpy(force=True))
        specs, functions = [], []
        for name, given in (intervene or {}).items():
            if callable(given):
                functions.append((name, given))
            else:
                specs.append(_spec_edit(self._tap(name), validate_spec(name, given)))
        captured: dict[str, torch.Tensor] = {}

        def keeper(name: str) -> Hook:
            return lambda values: captured.update({name: values})

        functions += [*hooks, *((name, keeper(name)) for name in capture)]
        edits = [list(specs) for _ in ids]
        residual = self._run_hooks(ids, edits, functions, return_logits)
        logits = None if residual is None else torch.from_numpy(self._logits(ids, edits, residual))
        return ForwardResult(logits=logits, captured=captured)

    def _tap(self, name: str) -> str:
        if name not in self.supported_hook_points:
            raise KeyError(f"Strop has no hook point {name!r} in this model. supported_hook_points lists them")
        return self.aliases.get(name, name)

    def _run_hooks(
        self, ids: NDArray[Any], edits: list[list[Edit]], functions: list[tuple[str, Hook]], wants_residual: bool
    ) -> NDArray[np.float32] | None:
        """Appends what the functions change to each input's edits, and returns the last block's output.

        A hook gets the whole batch at once, which no single pass need hold. So the taps are computed first, and those
        after a hook that changes something are computed again.
        """
        hooks: dict[str, list[Hook]] = {}
        for name, function in functions:
            hooks.setdefault(self._tap(name), []).append(function)
        waiting = [tap for tap in self.taps if tap in hooks or (wants_residual and tap == self._last_block)]
        computed: dict[str, NDArray[np.float32]] = {}
        residual = None
        while waiting:
            if not computed:
                # Hooks that change nothing mostly come in numbers, and one alone mostly changes something.
                alone = waiting[0] in hooks and len(hooks) == 1
                computed = self.model.activations(ids, waiting[:1] if alone else waiting, edits=edits)
            tap = waiting.pop(0)
            before = computed.pop(tap)
            after = self._call_hooks(tap, before, hooks.get(tap, []))
            if not np.array_equal(before, after):
                computed = {}
                for own, values in zip(edits, after, strict=True):
                    own.append(Edit(tap, "set", values))
            if wants_residual and tap == self._last_block:
                residual = after
        return residual

    def _call_hooks(self, tap: str, values: NDArray[np.float32], hooks: list[Hook]) -> NDArray[np.float32]:
        heads = _core.tap_heads(self.model._native, tap)
        tensor = torch.tensor(values)
        if heads != 0 and tensor.ndim == 3:
            tensor = tensor.unflatten(-1, (heads, -1))
        for hook in hooks:
            if (returned := hook(tensor)) is None:
                continue
            if tuple(returned.shape) != tuple(tensor.shape):
                raise Error(f"a hook on {tap} returned the shape {list(returned.shape)}, not {list(tensor.shape)}")
            tensor = to_torch(returned, dtype=torch.float32)
        result: NDArray[np.float32] = tensor.numpy(force=True).reshape(values.shape)
        return result

    def _logits(self, ids: NDArray[Any], edits: list[list[Edit]], residual: NDArray[np.float32]) -> NDArray[np.float32]:
        if not any(edit.tap.startswith("ln_final") for edit in edits[0]):
            return self.model.unembed(residual)
        return np.stack([self.model.logits(row, edits=own) for row, own in zip(ids, edits, strict=True)])


class Bridge(RemoteBridge):  # type: ignore[misc]
    """A `RemoteBridge` whose hooks change the computation, so that `transformer_lens.patching` works on it."""

    _hook_registry: dict[str, Any]

    to_tokens = TransformerBridge.to_tokens
    _to_tokens_and_mask = TransformerBridge._to_tokens_and_mask
    to_string = TransformerBridge.to_string
    to_str_tokens = TransformerBridge.to_str_tokens
    to_single_token = TransformerBridge.to_single_token
    to_single_str_token = TransformerBridge.to_single_str_token
    get_token_position = TransformerBridge.get_token_position

    def __init__(self, adapter: Any, tokenizer: Any, driver: Driver) -> None:
        super().__init__(adapter, tokenizer, driver)
        self.cfg.device = "cpu"  # where its tensors are, whichever device computes them
        self.driver = driver
        self._hook_registry = {tap: self._hook_registry[tap] for tap in driver.taps}

    @property
    def hook_dict(self) -> dict[str, Any]:
        points = self._hook_registry
        return points | {alias: points[tap] for alias, tap in self.driver.aliases.items()}

    def set_use_attn_result(self, use_attn_result: bool) -> None:
        self.cfg._set_bridge_managed_hook_flag("use_attn_result", use_attn_result)

    def forward(self, input: Any = None, *, prepend_bos: bool | None = None, **options: Any) -> Any:
        if isinstance(input, str) or (isinstance(input, list) and input and isinstance(input[0], str)):
            input, mask = self._to_tokens_and_mask(input, prepend_bos=prepend_bos, padding_side="right")
            options.setdefault("attention_mask", mask)  # the loss leaves padding out
        hooks = [
            (tap, point)
            for tap, point in self._hook_registry.items()
            if point.fwd_hooks and self._gated_hook_reason(tap) is None
        ]
        wants_logits = options.get("return_type", "logits") is not None
        return super().forward(input, **{"capture": (), "hooks": hooks, "return_logits": wants_logits} | options)

    __call__ = forward

    def run_with_hooks(self, input: Any, fwd_hooks: Any = (), bwd_hooks: Any = (), **options: Any) -> Any:
        if bwd_hooks:
            raise NotImplementedError("Strop computes no gradients, so it takes no bwd_hooks")
        return BridgeCore.run_with_hooks(self, input, fwd_hooks, **options)


def boot(name: str | os.PathLike[str], *, tokenizer: Any = None, **load_options: Any) -> Bridge:
    """Loads a checkpoint folder or a hub name. The options are those of `strop.load`."""
    model = load(name, **load_options)
    folder = os.path.expanduser(name)
    revision = load_options.get("revision")
    config = transformers.AutoConfig.from_pretrained(folder, revision=revision)
    architecture = determine_architecture_from_hf_config(config)
    adapter = ArchitectureAdapterFactory.select_architecture_adapter(
        build_bridge_config_from_hf(config, architecture, folder, torch.float32)
    )
    if tokenizer is None and model._native.has_tokenizer:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, revision=revision)
    if tokenizer is not None:
        tokenizer = configure_tokenizer(tokenizer, adapter.cfg)
        tokenizer.padding_side = "right"  # padding on the left would be read as text
    return Bridge(adapter, tokenizer, Driver(model, adapter.cfg, tokenizer))
