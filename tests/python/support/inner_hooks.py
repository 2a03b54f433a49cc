"""Reads, and can change, the values of a transformers model that no module gives as its output. Needs torch."""

import math
import re
from collections.abc import Callable

import torch
from torch.overrides import TorchFunctionMode

BLOCK = re.compile(r"(?:(encoder|decoder)\.)?(?:h|layers?|block)\.(\d+)$")
MATMULS = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)
SOFTMAXES = (torch.softmax, torch.Tensor.softmax, torch.nn.functional.softmax)

# A block's attention modules, each with its output projection.
ATTENTIONS = {
    "attn": {
        "self_attn": ["self_attn.o_proj", "self_attn.out_proj"],
        "attn": ["attn.c_proj", "attn.Wo"],
        "attention": ["attention.dense", "attention.output.dense"],
        "layer.0.SelfAttention": ["layer.0.SelfAttention.o"],
        "qkv": ["o1"],
    },
    "cross_attn": {
        "encoder_attn": ["encoder_attn.out_proj"],
        "layer.1.EncDecAttention": ["layer.1.EncDecAttention.o"],
        "q2": ["o2"],
    },
}
# The norms that a block has, in this order, are ln1, ln2 and ln3.
NORMS = [
    ["ln_1", "ln_2"],
    ["operator_norm", "ffn_norm"],
    ["input_layernorm", "post_attention_layernorm"],
    ["self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"],
    ["layer.0.layer_norm", "layer.1.layer_norm", "layer.2.layer_norm"],
    ["attention.output.LayerNorm", "output.LayerNorm"],
    ["attn_norm", "mlp_norm"],
    ["n1", "n2", "n3"],
]
NORMS_AROUND = {
    "ln1": "input_layernorm",
    "ln1_post": "post_attention_layernorm",
    "ln2": "pre_feedforward_layernorm",
    "ln2_post": "post_feedforward_layernorm",
}
# Beside the blocks.
OUTER = {
    "hook_embed": [
        *("embed_tokens", "wte", "embed_in", "emb"),
        *("embeddings.word_embeddings", "embeddings.tok_embeddings"),
    ],
    "hook_pos_embed": ["wpe", "embed_positions", "embeddings.position_embeddings"],
    "ln_final": ["norm", "ln_f", "final_layer_norm", "embedding_norm", "layer_norm", "final_norm"],
}


def side_by_side(heads: torch.Tensor) -> torch.Tensor:
    return heads[0].transpose(0, 1).flatten(1)


def by_head(rows: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return rows.unflatten(1, (-1, like.shape[-1])).transpose(0, 1)[None]


class InnerHooks(TorchFunctionMode):
    """Around calls of the model, it keeps `values` under TransformerLens's names, in Strop's shapes.

    It follows transformers' own eager attention through its two products and its softmax, and computes none of them.
    """

    def __init__(self, model: torch.nn.Module, changes: dict[str, Callable] | None = None) -> None:
        super().__init__()
        self.values: dict[str, torch.Tensor] = {}
        self._changes, self._model, self._handles = changes or {}, model, []
        self._attention, self._products, self._side, self._heads = None, 0, "", 0

    def __enter__(self):
        modules = dict(self._model.named_modules(remove_duplicate=False))
        has_two_stacks = any(re.fullmatch(r"(model\.)?decoder|bridge", path) for path in modules)
        for path, block in modules.items():
            if not (found := BLOCK.search(path)) or BLOCK.search(path.rsplit(".", 2)[0]):
                continue
            side = f"{found[1] or 'decoder'}." if has_two_stacks else ""
            self._watch_block(f"{side}blocks.{found[2]}.", block)
            if found[2] == "0":
                owner = path[: found.start()] + ((found[1] or "") if has_two_stacks else "")
                self._watch_stack(side, modules[owner.rstrip(".")])
        return super().__enter__()

    def __exit__(self, *failure):
        for handle in self._handles:
            handle.remove()
        return super().__exit__(*failure)

    def _tap(self, name: str, value: torch.Tensor) -> torch.Tensor:
        self.values[name] = self._changes.get(name, lambda same: same)(value.clone())
        return self.values[name]

    def _after(self, module: torch.nn.Module, hook: Callable) -> None:
        self._handles.append(module.register_forward_hook(lambda _, given, output: hook(given, output)))

    def _before(self, module: torch.nn.Module, **state) -> None:
        self._handles.append(module.register_forward_pre_hook(lambda *_: vars(self).update(state)))

    def _watch_stack(self, side: str, stack: torch.nn.Module) -> None:
        modules = dict(stack.named_modules(remove_duplicate=False))
        config = self._model.config
        # Those that scale their embeddings outside the module.
        scale = getattr(config, "embedding_multiplier", getattr(stack, "embed_scale", 1))
        if "emb" in modules:
            scale = math.sqrt(stack.emb.embedding_dim)
        self._before(stack, _side=side)

        def watch_embedding(name: str, module: torch.nn.Module, factor: float) -> None:
            def hook(_given, output):
                # Two stacks may share the module.
                if self._side == side or "emb" in modules:
                    return self._tap(side + name, output.flatten(0, -2) * factor).view(output.shape) / factor

            self._after(module, hook)

        for name, paths in OUTER.items():
            for module in (modules[path] for path in paths if path in modules):
                if name == "ln_final":
                    self._watch_norm(side + name, module)
                else:
                    watch_embedding(name, module, scale if name == "hook_embed" else 1)

    def _watch_block(self, prefix: str, block: torch.nn.Module) -> None:
        modules = dict(block.named_modules())
        if "post_feedforward_layernorm" in modules:
            norms = NORMS_AROUND
        else:
            paths = next(paths for paths in NORMS if paths[0] in modules)
            norms = dict(zip(["ln1", "ln2", "ln3"], (path for path in paths if path in modules), strict=False))
        for name, path in norms.items():
            if hasattr(modules.get(path), "weight"):
                self._watch_norm(prefix + name, modules[path])
        for name, places in ATTENTIONS.items():
            for path in places.keys() & modules.keys():
                if modules[path] is None:
                    continue
                self._before(modules[path], _attention=(prefix + name, modules[path]), _products=0)
                projection = next(modules[each] for each in places[path] if each in modules)
                self._watch_projection(prefix + name, projection, getattr(block, "residual_multiplier", 1))

    def _watch_norm(self, name: str, norm: torch.nn.Module) -> None:
        def hook(given, output):
            x = given[0].flatten(0, -2)
            x = x - x.mean(-1, keepdim=True) if isinstance(norm, torch.nn.LayerNorm) else x
            epsilon = norm.eps if hasattr(norm, "eps") else norm.variance_epsilon
            x = x / (x.pow(2).mean(-1, keepdim=True) + epsilon).sqrt()
            adds_one = re.match("Gemma[23]|Qwen3_5", type(norm).__name__) is not None
            change = (self._tap(f"{name}.hook_normalized", x) - x) * (norm.weight + adds_one)
            return output + change.view(output.shape)

        self._after(norm, hook)

    def _watch_projection(self, name: str, projection: torch.nn.Module, scale: float) -> None:
        def hook(given, output):
            self._attention = None
            weight = projection.weight.T if isinstance(projection, torch.nn.Linear) else projection.weight
            z = given[0].flatten(0, -2).unflatten(1, (self._heads, -1))
            results = torch.einsum("qhd,hdw->qhw", z, weight.unflatten(0, (self._heads, -1))) * scale
            change = self._tap(f"{name}.hook_result", results.flatten(1)).view(results.shape) - results
            return output + change.sum(1).view(output.shape) / scale

        self._after(projection, hook)

    def _before_scores(self, queries: torch.Tensor, keys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        name, module = self._attention
        group = getattr(module, "num_key_value_groups", 1)
        self._heads = queries.shape[1]
        queries = by_head(self._tap(f"{name}.hook_rot_q", side_by_side(queries)), queries)
        keys = by_head(self._tap(f"{name}.hook_rot_k", side_by_side(keys.mT[:, ::group])), queries)
        return queries, keys.repeat_interleave(group, 1).mT

    def _scores(self, scores: torch.Tensor) -> torch.Tensor:
        unseen = scores[0] < -1e30
        changed = self._tap(f"{self._attention[0]}.hook_attn_scores", scores[0].masked_fill(unseen, -math.inf))
        self._unseen = unseen
        return changed.masked_fill(unseen, -math.inf)[None]

    def _attend_plainly(self, queries, keys, values, is_causal=False):
        scores = self.__torch_function__(torch.matmul, (), (queries, keys.mT)) / math.sqrt(queries.shape[-1])
        if is_causal:
            scores = scores + torch.full(scores.shape[-2:], -math.inf).triu(1)
        return self.__torch_function__(torch.matmul, (), (self._scores(scores).softmax(-1), values))

    def __torch_function__(self, function, _types, arguments=(), keywords=None):
        keywords = keywords or {}
        if self._attention is None:
            return function(*arguments, **keywords)
        name, module = self._attention
        if function is torch.nn.functional.scaled_dot_product_attention:
            return self._attend_plainly(*arguments, **keywords)
        if function in MATMULS and arguments[0].ndim == 4:
            self._products += 1
            if self._products == 1:
                arguments = self._before_scores(*arguments)
            else:
                pattern = self._tap(f"{name}.hook_pattern", arguments[0][0])
                arguments = (pattern.masked_fill(self._unseen, 0)[None], arguments[1])
        elif hasattr(module, "sinks"):
            if function is torch.cat and self._products == 1:
                arguments = ([self._scores(arguments[0][0]), arguments[0][1]], *arguments[1:])
        elif function in SOFTMAXES:
            arguments = (self._scores(arguments[0]), *arguments[1:])
        return function(*arguments, **keywords)
