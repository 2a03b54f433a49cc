"""TransformerLens on Strop, against TransformerLens on transformers."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from comparison import assert_close
from recorded import MODELS
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.model_bridge.driver_protocol import Driver, validate_driver
from transformer_lens.model_bridge.remote_bridge import RemoteBridge

import strop.transformer_lens

CLEAN = torch.tensor([[5, 9, 21, 7], [8, 17, 11, 29]])
CORRUPTED = torch.tensor([[5, 13, 21, 7], [8, 6, 11, 29]])


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def both(name, **options):
    reference = TransformerBridge.boot_transformers(str(name), device="cpu", **options)
    return strop.transformer_lens.boot(name, threads=1, **options), reference


@pytest.fixture(scope="module")
def tiny():
    return both(MODELS / "llama")


def assert_same_cache(ours, reference, given):
    (logits, cache), (expected_logits, expected) = ours.run_with_cache(given), reference.run_with_cache(given)
    assert_close(logits, expected_logits)
    assert set(cache) <= set(expected) and len(cache) > 15 * ours.cfg.n_layers
    for name, values in cache.items():
        seen = values.isfinite()
        assert (expected[name][~seen] < -1e30).all()
        assert_close(values.where(seen, 0).flatten(2), expected[name].where(seen, 0).flatten(2))
        assert values.shape == expected[name].shape, name


def test_trained_gpt2_reads_text_and_caches_the_same():
    ours, reference = both("openai-community/gpt2")
    text = "When John and Mary went to the store"
    assert_same_cache(ours, reference, text)
    assert ours.to_str_tokens(text) == reference.to_str_tokens(text)
    assert ours.to_single_token(" Mary") == reference.to_single_token(" Mary")
    for given, options in ((text, {"prepend_bos": False}), ([text, "A razor"], {})):
        losses = (model(given, return_type="loss", **options)[None] for model in (ours, reference))
        assert_close(*losses)


def test_a_batch_is_cached_the_same(tiny):
    assert_same_cache(*tiny, CLEAN)


@pytest.mark.parametrize(
    "sweep",
    [
        patching.get_act_patch_resid_pre,
        patching.get_act_patch_mlp_out,
        patching.get_act_patch_attn_head_out_all_pos,
        patching.get_act_patch_attn_head_k_all_pos,
        patching.get_act_patch_attn_head_pattern_all_pos,
    ],
    ids=lambda sweep: sweep.keywords["activation_name"],
)
def test_its_patching_gives_the_same(tiny, sweep):
    found, expected = (
        sweep(model, CORRUPTED, model.run_with_cache(CLEAN)[1], lambda logits: logits[:, -1, 3].mean())
        for model in tiny
    )
    assert expected.std() > 1e-3
    assert_close(found.flatten(), expected.flatten())


@pytest.mark.filterwarnings("ignore:A forward hook edited")
def test_hooks_see_earlier_hooks_changes_once(tiny):
    def run(model):
        seen = []

        def watch(values, hook):
            seen.append(values.clone())

        hooks = [
            ("ln_final.hook_normalized", lambda values, hook: values.flip(0)),
            ("blocks.1.hook_in", lambda values, hook: values - values.mean(0) / 2),
            ("blocks.1.hook_mlp_out", watch),
            ("blocks.0.attn.hook_v", lambda values, hook: values.roll(1, 1)),
        ]
        return model.run_with_hooks(CLEAN, fwd_hooks=hooks), torch.stack(seen)

    for found, expected in zip(*map(run, tiny), strict=True):
        assert_close(found, expected)


def test_the_driver_serves_a_plain_remote_bridge(tiny):
    ours, reference = tiny
    validate_driver(ours.driver, after_bridge_construction=True)
    assert isinstance(ours.driver, Driver)
    vector = torch.linspace(-1, 1, ours.cfg.d_model)
    specs = {
        "blocks.0.attn.hook_out": {"op": "scale", "factor": 2},
        "blocks.0.hook_out": {"op": "add", "value": vector, "pos": [1, 2]},
        "blocks.1.mlp.hook_out": {"op": "suppress", "pos": 3},
    }
    at = torch.eye(4)[..., None]
    hooks = [
        ("blocks.0.attn.hook_out", lambda values, hook: 2 * values),
        ("blocks.0.hook_out", lambda values, hook: values + (at[1] + at[2]) * vector),
        ("blocks.1.mlp.hook_out", lambda values, hook: values * (1 - at[3])),
    ]
    remote = RemoteBridge(ours.adapter, None, strop.transformer_lens.Driver(ours.driver.model, ours.cfg))
    logits, cache = remote.run_with_cache(CLEAN, names_filter="blocks.1.hook_out", intervene=specs)
    with reference.hooks(fwd_hooks=hooks):
        expected_logits, expected = reference.run_with_cache(CLEAN, names_filter="blocks.1.hook_out")
    assert_close(logits, expected_logits)
    assert_close(cache["blocks.1.hook_out"], expected["blocks.1.hook_out"])


def test_what_it_cannot_do_is_refused(tiny):
    ours = tiny[0]
    for options in (
        {"attention_mask": torch.tensor([[0, 1, 1, 1]] * 2)},
        {"position_ids": CLEAN},
        {"start_at_layer": 1},
    ):
        with pytest.raises(NotImplementedError):
            ours.run_with_hooks(CLEAN, **options)
    with pytest.raises(KeyError, match="hook_scale"):
        ours.run_with_hooks(CLEAN, fwd_hooks=[("blocks.0.ln1.hook_scale", print)])


def test_the_patching_example_finds_the_known_heads(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "activation_patching.py"
    done = subprocess.run([sys.executable, example, tmp_path / "map.png"], capture_output=True, text=True, check=True)
    # Three of the S-inhibition heads, and a name mover.
    assert set(re.findall(r"head (\S+)", done.stdout)) == {"7.9", "8.6", "8.10", "9.9"}
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
