"""LoRA adapters, against peft."""

import json
import shutil

import gguf
import numpy as np
import pytest
from comparison import assert_close
from foreign import ADAPTERS, GGUF, assert_near, references, rewrite_gguf
from recorded import MODELS, read_safetensors, write_safetensors
from recorded_encoders import ENCODERS, SHORT

import strop

IDS, LOGITS = references(ADAPTERS)


def base_of(name):
    return MODELS / json.loads((ADAPTERS / name / "adapter_config.json").read_text())["base_model_name_or_path"]


def copy_of(name, folder, **settings):
    shutil.copytree(ADAPTERS / name, folder, dirs_exist_ok=True)
    config = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    return folder


@pytest.mark.parametrize("name", sorted(LOGITS))
def test_an_adapter_gives_pefts_logits(name):
    assert_close(strop.load(base_of(name), adapter=ADAPTERS / name).logits(IDS), LOGITS[name])


def test_an_adapter_finds_its_base_by_name_or_beside_it(tmp_path, ask):
    alone = copy_of("all-linear", tmp_path / "alone", base_model_name_or_path=str(MODELS / "llama"))
    beside = copy_of("all-linear", shutil.copytree(MODELS / "llama", tmp_path / "beside"))
    plain = strop.load(MODELS / "llama")
    for folder in (alone, beside):
        assert_close(strop.load(folder).logits(IDS), LOGITS["all-linear"])
        assert np.array_equal(strop.load(folder, adapter="none").logits(IDS), plain.logits(IDS))
        assert strop.Tokenizer(folder).encode("razor") == plain.tokenizer.encode("razor")
        assert ask("inspect", folder)["adapter"] == str(folder)
    with pytest.raises(strop.Error, match="only one can be applied"):
        strop.load(beside, adapter=alone)


def test_an_adapters_tokenizer_and_its_end_of_turn_are_used(tmp_path, ask):
    adapter = copy_of("all-linear", tmp_path / "adapter")
    shutil.copy(MODELS / "llama" / "tokenizer.json", adapter)
    model = strop.load(MODELS / "llama", adapter=adapter)
    first, second = model.generate(IDS, max_tokens=2).ids
    settings = {"chat_template": "own", "eos_token": model.tokenizer.token(second)}
    (adapter / "tokenizer_config.json").write_text(json.dumps(settings))
    model = strop.load(MODELS / "llama", adapter=adapter)
    assert model.tokenizer.apply_chat_template([{"role": "user", "content": "a"}]) == "own"
    assert model.generate(IDS, max_tokens=5).ids == [first]
    ask("quantize", MODELS / "llama", "--adapter", adapter, "-w", "q8", "--no-calibrate", "-o", tmp_path / "q8")
    assert strop.load(tmp_path / "q8").generate(IDS, max_tokens=5).ids == [first]


@pytest.mark.parametrize(
    ("name", "text"), [("chat_template.jinja", "own"), ("tokenizer_config.json", '{"chat_template": "own"}')]
)
def test_the_bases_template_never_replaces_an_adapters_own(tmp_path, name, text):
    base, adapter = shutil.copytree(MODELS / "llama", tmp_path / "base"), copy_of("all-linear", tmp_path / "adapter")
    (adapter / name).write_text(text)
    with pytest.raises(strop.Error, match="chat template of its own, but no tokenizer"):
        strop.load(base, adapter=adapter)
    (base / "chat_template.jinja").write_text("own")
    assert strop.load(base, adapter=adapter).tokenizer.apply_chat_template([{"role": "user", "content": "a"}]) == "own"


def test_an_adapters_generation_config_survives_quantising(tmp_path, ask):
    base, adapter = shutil.copytree(MODELS / "llama", tmp_path / "base"), copy_of("all-linear", tmp_path / "adapter")
    for folder, end in ((base, 5), (adapter, 7)):
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": end}))
    ask("quantize", base, "--adapter", adapter, "-w", "q8", "--no-calibrate", "-o", tmp_path / "q8")
    assert json.loads((tmp_path / "q8" / "generation_config.json").read_text()) == {"eos_token_id": 7}


def test_an_adapter_embeds_by_its_own_modules(tmp_path, ask):
    base, adapter, merged = (shutil.copytree(ENCODERS / "bert", tmp_path / name) for name in ("base", "lora", "merged"))
    for file in (base / "modules.json", adapter / "config.json", adapter / "model.safetensors"):
        file.unlink()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base), "lora_alpha": 2}))
    down, up = (np.random.default_rng(0).normal(0, 0.2, shape).astype(np.float32) for shape in [(2, 20), (20, 2)])
    module = "encoder.layer.0.attention.self.value"
    pair = {f"base_model.model.{module}.lora_A.weight": down, f"base_model.model.{module}.lora_B.weight": up}
    unused = {name.replace(module, "pooler.dense"): values for name, values in pair.items()}
    write_safetensors(adapter / "adapter_model.safetensors", pair | unused)
    tensors = read_safetensors(base / "model.safetensors")
    summed = {f"{module}.weight": tensors[f"{module}.weight"] + up @ down}
    write_safetensors(merged / "model.safetensors", tensors | summed)
    expected = strop.load(merged).embed(SHORT, truncate=True)
    assert_close(strop.load(adapter).embed(SHORT, truncate=True), expected)
    ask("quantize", adapter, "-w", "q8", "-o", tmp_path / "q8")
    assert_near(strop.load(tmp_path / "q8").embed(SHORT, truncate=True), expected)


def test_a_sweep_does_not_count_the_adapter_as_a_copys_error(tmp_path, ask):
    (tmp_path / "text.txt").write_text("The razor is drawn along the strop. " * 4)
    ask("quantize", MODELS / "llama", "-w", "q8", "--no-calibrate", "-o", tmp_path / "q8")
    rows = ("--adapter", ADAPTERS / "all-linear", "-w", "q8", "--quantized", tmp_path / "q8")
    ask("sweep", MODELS / "llama", *rows, "--text", tmp_path / "text.txt", "-o", tmp_path / "sweep", "--rounds", 1)
    _, one, other = json.loads((tmp_path / "sweep" / "results.json").read_text())["policies"]
    assert one["mean_kl"] == pytest.approx(other["mean_kl"])


@pytest.mark.parametrize("name", ["all-linear", "options", "own-head"])
def test_an_adapter_survives_quantising(name, tmp_path, ask):
    assert_near(strop.load(base_of(name), adapter=ADAPTERS / name, weights="q8").logits(IDS), LOGITS[name])
    calibration = ("--calibration-tokens", 64)
    ask("quantize", base_of(name), "--adapter", ADAPTERS / name, "-w", "q8", *calibration, "-o", tmp_path / "with")
    assert_near(strop.load(tmp_path / "with").logits(IDS), LOGITS[name])
    ask("quantize", base_of(name), "-w", "q8", "--no-calibrate", "-o", tmp_path / "base")
    assert_near(strop.load(tmp_path / "base", adapter=ADAPTERS / name).logits(IDS), LOGITS[name])
    with pytest.raises(AssertionError):
        assert_near(strop.load(tmp_path / "base").logits(IDS), LOGITS[name][:, : strop.load(base_of(name)).vocab_size])


def test_a_gguf_base_stays_packed_under_an_adapter(tmp_path, ask):
    down, up = (np.random.default_rng(0).normal(0, 0.2, shape).astype(np.float32) for shape in [(2, 32), (16, 2)])
    adapter = copy_of("all-linear", tmp_path / "adapter", lora_alpha=2)
    module = "base_model.model.model.layers.0.self_attn.k_proj"
    tensors = {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
    write_safetensors(adapter / "adapter_model.safetensors", tensors)
    (keys,) = (t for t in gguf.GGUFReader(GGUF / "llama.gguf").tensors if t.name == "blk.0.attn_k.weight")
    update = (up @ down).reshape(2, 2, 4, 32).swapaxes(1, 2).reshape(16, 32)
    summed = {keys.name: (gguf.dequantize(keys.data, keys.tensor_type) + update, gguf.GGMLQuantizationType.F32)}
    merged = rewrite_gguf(GGUF / "llama.gguf", tmp_path / "merged.gguf", tensors=summed)
    expected = strop.load(merged, weights="f32").logits(IDS)
    assert_close(strop.load(GGUF / "llama.gguf", adapter=adapter, weights="f32").logits(IDS), expected)
    assert_near(strop.load(GGUF / "llama.gguf", adapter=adapter).logits(IDS), expected)
    matrices = ask("inspect", GGUF / "llama.gguf", "--adapter", adapter)["matrices"]
    assert {matrix["format"] for matrix in matrices if matrix["class"] != "adapter"} == {"q8_0"}


def test_a_capture_does_not_resume_under_another_adapter(tmp_path):
    (tmp_path / "text.txt").write_text("The razor is drawn along the strop.")
    arguments = (MODELS / "llama", tmp_path / "text.txt", "blocks.1.hook_resid_post", tmp_path / "store")
    strop.capture(*arguments, adapter=ADAPTERS / "all-linear")
    with pytest.raises(strop.Error, match="weights_hash"):
        strop.capture(*arguments, adapter=copy_of("all-linear", tmp_path / "other", lora_alpha=1))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "use_dora is set"),
        ({"peft_type": "IA3"}, "applies only LORA"),
        ({"init_lora_weights": "pissa_niter_4"}, "changes the base's weights"),
        ({"alpha_pattern": {"q_proj": 1, "self_attn.q_proj": 2}}, "two values"),
    ],
)
def test_a_variant_that_would_be_applied_wrongly_is_refused(settings, cause, tmp_path):
    with pytest.raises(strop.Error, match=cause):
        strop.load(MODELS / "llama", adapter=copy_of("all-linear", tmp_path, **settings))


def test_no_part_of_an_adapter_is_dropped_in_silence(tmp_path):
    with pytest.raises(strop.Error, match=r"its matrices for .* but the model's layer maps"):
        strop.load(MODELS / "qwen2", adapter=ADAPTERS / "all-linear")
    with pytest.raises(strop.Error, match="no linear layer of this model"):
        strop.load(MODELS / "llama", adapter=ADAPTERS / "fused")
    with pytest.raises(strop.Error, match=r"no adapter_config\.json"):
        strop.load(MODELS / "llama", adapter=MODELS / "qwen2")
    file = copy_of("all-linear", tmp_path) / "adapter_model.safetensors"
    tensors = read_safetensors(file)
    write_safetensors(file, {name.replace("mlp.up_proj", "mlp.experts"): values for name, values in tensors.items()})
    with pytest.raises(strop.Error, match="routed experts"):
        strop.load(MODELS / "llama", adapter=tmp_path)
