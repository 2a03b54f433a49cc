"""Safetensors checkpoints that other libraries have quantised, against what those libraries read back."""

import json
import shutil

import pytest
from comparison import assert_close
from foreign import ENCODINGS, assert_near, references

import strop

IDS, LOGITS = references(ENCODINGS)
# No block format holds FP8, or FP4 under FP8 scales.
FORMATS = {
    "awq": "u4_g32_zero_f16",
    "compressed-fp8": "f32",
    "compressed-int4": "u4_g64_zero_bf16",
    "compressed-int5-zeros": "u5_g32_zero_bf16",
    "compressed-int8": "u8_g128_zero_bf16",
    "compressed-mxfp4": "mxfp4",
    "compressed-nvfp4": "f32",
    "fp8": "f32",
    "gptq-3": "u3_g64_zero_f16",
    "gptq-4-act-order": "u4_g32_zero_f16",
    "gptq-8": "u8_g128_zero_f16",
    "mlx-4": "u4_g64_bf16",
    "mlx-6-experts": "u6_g128_bf16",
    "mlx-gpt-oss": "mxfp4",
    "mlx-qwen3_5": "u3_g128_bf16",
    "mxfp4": "mxfp4",
}


@pytest.mark.parametrize("name", sorted(FORMATS))
def test_an_encoding_gives_the_logits_of_its_weights(name, ask):
    # compressed-tensors rounds NVFP4's weights to bf16 as it reads them.
    tolerance = 2e-2 if name == "compressed-nvfp4" else 1e-4
    assert_close(strop.load(ENCODINGS / name, weights="f32").logits(IDS), LOGITS[name], tolerance)
    assert_near(strop.load(ENCODINGS / name).logits(IDS), LOGITS[name])
    matrices = ask("inspect", ENCODINGS / name)["matrices"]
    assert {matrix["format"] for matrix in matrices if matrix["name"].endswith("down_proj")} == {FORMATS[name]}


@pytest.mark.parametrize("name", ["fp8", "gptq-4-act-order", "mlx-6-experts"])
def test_its_weights_can_be_rounded_anew(name, tmp_path, ask):
    assert_near(strop.load(ENCODINGS / name, weights="q8").logits(IDS), LOGITS[name])
    ask("quantize", ENCODINGS / name, "-w", "q8,attention=exact", "--calibration-tokens", 64, "-o", tmp_path / "q")
    assert_near(strop.load(tmp_path / "q").logits(IDS), LOGITS[name])


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("awq", {"quant_method": "bitsandbytes"}, '"bitsandbytes", which Strop does not read'),
        ("awq", {"version": "gemv"}, '"gemv", which Strop does not read'),
        ("awq", {"quant_method": "gptq"}, "does not fit the rest of its quantised weight"),
        ("gptq-3", {"checkpoint_format": "marlin"}, '"marlin", which Strop does not read'),
        ("fp8", {"weight_block_size": [8, 8]}, "weight_scale_inv"),
        ("compressed-int4", {"transform_config": {"config_groups": {}}}, "rotates"),
    ],
)
def test_a_variant_that_would_be_misread_is_refused(name, change, cause, tmp_path):
    folder = shutil.copytree(ENCODINGS / name, tmp_path / name)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= change
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(strop.Error, match=cause):
        strop.load(folder)
