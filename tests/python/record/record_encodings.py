"""Records tests/data/encodings: tiny random models, quantised and packed by each encoding's own library.

Usage: PYTHONPATH=tests/python/support python tests/python/record/record_encodings.py [NAME...]

It needs auto-gptq, autoawq, compressed-tensors and mlx-lm. reference.bin holds, in the safetensors format, the prompt
`ids` and for each folder the logits of the weights that the library reads back.
"""

import importlib.util
import json
import shutil
import sys
import tempfile
import types
from pathlib import Path

import foreign_recipes
import random_models
import torch
from safetensors.torch import load_file, save_file

FOLDER = Path(__file__).parents[2] / "data" / "encodings"
SMALL = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 128, "mlp_bias": False}


def packer(package: str, module: str) -> types.ModuleType:
    """Imports one module without its package's start-up, which wants a GPU or an older transformers."""
    root = Path(importlib.util.find_spec(package).origin).parent if package not in sys.modules else None
    if root is not None:
        for folder in [root, *(path.parent for path in root.rglob("*/__init__.py"))]:
            name = ".".join(folder.relative_to(root.parent).parts)
            sys.modules[name] = types.ModuleType(name)
            sys.modules[name].__path__ = [str(folder)]
    return importlib.import_module(f"{package}.{module}")


def write(model: torch.nn.Module, folder: Path, tensors: dict, settings: dict) -> torch.Tensor:
    folder.mkdir()
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(model.config.to_diff_dict() | {"quantization_config": settings}))
    return foreign_recipes.logits(model)


def each_linear(folder: Path, settings: dict, encode) -> torch.Tensor:
    """`encode` gives a layer's tensors, and the weight that they stand for."""
    model = foreign_recipes.build("llama", **SMALL)
    for parameter in model.parameters():
        parameter.data = parameter.half().float()
    tensors = {name: tensor.half() for name, tensor in model.state_dict().items()}
    for name, layer in model.named_modules():
        if name.endswith("_proj"):
            del tensors[f"{name}.weight"]
            packed, layer.weight.data = encode(layer)
            tensors |= {f"{name}.{part}": tensor for part, tensor in packed.items()}
    return write(model, folder, tensors, settings)


def ranges(weight: torch.Tensor, bits: int, group: int) -> tuple[torch.Tensor, torch.Tensor]:
    groups = weight.reshape(len(weight), -1, group)
    # A little wide, so that no code leaves its range.
    scales = ((groups.amax(-1) - groups.amin(-1)) / (2**bits - 2.5)).half().float()
    return scales, (-groups.amin(-1) / scales).ceil()


def gptq(folder: Path, bits: int, group: int, act_order: bool) -> torch.Tensor:
    def encode(layer):
        inputs = layer.in_features
        order = torch.randperm(inputs) if act_order else torch.arange(inputs)
        packed = packer("auto_gptq", "nn_modules.qlinear.qlinear_cuda").QuantLinear(
            bits, group, inputs, layer.out_features, layer.bias is not None
        )
        scales, zeros = ranges(layer.weight[:, order], bits, group if group > 0 else inputs)
        packed.pack(layer, scales, zeros, (order.argsort() // packed.group_size).int())
        tensors = {name: getattr(packed, name) for name in ("qweight", "qzeros", "g_idx")}
        tensors["scales"] = packed.scales.half()
        packed.bias, packed.scales, packed.autogptq_cuda_available = None, packed.scales.float(), False
        return tensors, packed(torch.eye(inputs)).T.float()

    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": act_order, "sym": False}
    return each_linear(folder, settings, encode)


def awq(folder: Path) -> torch.Tensor:
    def encode(layer):
        scales, zeros = ranges(layer.weight, 4, 32)
        gemm = packer("awq", "modules.linear.gemm")
        packed = gemm.WQLinear_GEMM.from_linear(layer, 4, 32, scales=scales.T, zeros=zeros.T)
        weight = gemm.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, 32)
        return {name: getattr(packed, name) for name in ("qweight", "qzeros", "scales")}, weight.T

    return each_linear(folder, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"}, encode)


def fp8(folder: Path) -> torch.Tensor:
    from transformers.integrations import finegrained_fp8

    settings = {"quant_method": "fp8", "weight_block_size": [16, 32]}
    quantizer = types.SimpleNamespace(quantization_config=types.SimpleNamespace(**settings, scale_fmt="float"))

    def encode(layer):
        tensors = finegrained_fp8.Fp8Quantize(quantizer)._quantize_one("layer.weight", layer.weight)
        weight = finegrained_fp8.Fp8Dequantize(quantizer)._dequantize_one(*tensors.values(), torch.float32)
        return {name.removeprefix("layer."): tensor for name, tensor in tensors.items()}, weight

    return each_linear(folder, settings, encode)


def compressed(folder: Path, form: str, **weights) -> torch.Tensor:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights))
    compressor = BaseCompressor.get_value_from_registry(form)

    def encode(layer):
        weight = layer.weight.bfloat16()
        rows, inputs = weights.get("block_structure", [1, weights.get("group_size", layer.in_features)])
        blocks = weight.reshape(len(weight) // rows, rows, -1, inputs)
        state = {"weight": weight}
        if form.startswith("nvfp4"):
            state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
        state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
            blocks.amin((1, 3)), blocks.amax((1, 3)), scheme.weights, state.get("weight_global_scale")
        )
        packed = compressor.compress(state, scheme)
        # The library multiplies in the scales' type, and FP4 always in bf16.
        widened = {name: t.float() if t.dtype == torch.bfloat16 else t for name, t in packed.items()}
        return packed, compressor.decompress(widened, scheme)["weight"].float()

    groups = {"group_0": json.loads(scheme.model_dump_json())}
    return each_linear(folder, {"quant_method": "compressed-tensors", "format": form, "config_groups": groups}, encode)


def mxfp4(folder: Path) -> torch.Tensor:
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = foreign_recipes.build("gpt-oss", hidden_size=64)
    for parameter in model.parameters():
        parameter.data = parameter.bfloat16().float()
    tensors = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        if name.endswith(("gate_up_proj", "down_proj")):
            experts, inputs, outputs = tensors.pop(name).shape
            blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            parameter.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return write(model, folder, tensors, {"quant_method": "mxfp4"})


def mlx(folder: Path, recipe: str, bits: int = 4, group: int = 32, mode: str = "affine", **changes) -> torch.Tensor:
    import mlx.core as mx
    from mlx_lm import utils

    with tempfile.TemporaryDirectory() as work:
        random_models.save(foreign_recipes.build(recipe, **changes), Path(work), torch.bfloat16)
        # mlx-lm reads some settings only as transformers 4 wrote them.
        config = json.loads((Path(work) / "config.json").read_text())
        rope = config.get("rope_parameters") or {}
        rope.pop("truncate", None)  # mlx-lm's YaRN always truncates, which is the default
        config |= {"rope_theta": rope.get("rope_theta", 1e4), "head_dim": config.get("head_dim") or 8}
        config |= {"rope_scaling": rope} if "factor" in rope else {}
        config |= {"num_experts": config.get("num_local_experts", 0), "full_attention_interval": 2}
        if recipe.startswith("qwen3_5"):
            config = {"model_type": config["model_type"].removesuffix("_text"), "text_config": config}
        if recipe == "gpt-oss":  # mlx-lm reads its experts only as they were published
            shutil.copy(FOLDER / "mxfp4" / "model.safetensors", work)
            config["quantization_config"] = {"quant_method": "mxfp4"}
        (Path(work) / "config.json").write_text(json.dumps(config))
        model, config = utils.load_model(Path(work))
        model, config = utils.quantize_model(model, config, group, bits, mode)
        utils.save_model(folder, model)
    (folder / "model.safetensors.index.json").unlink()
    utils.save_config(config, folder / "config.json")
    model.set_dtype(mx.float32)
    return torch.tensor(model(mx.array([foreign_recipes.IDS]))[0].astype(mx.float32).tolist())


def recipe(function, *arguments, **settings):
    return lambda folder: function(folder, *arguments, **settings)


INTEGER_GROUPS = {"type": "int", "strategy": "group"}
FP4 = {"num_bits": 4, "type": "float"}
RECIPES = {
    "awq": awq,
    "compressed-fp8": recipe(compressed, "float-quantized", type="float", strategy="block", block_structure=[16, 32]),
    "compressed-int4": recipe(compressed, "pack-quantized", num_bits=4, group_size=64, **INTEGER_GROUPS),
    "compressed-int5-zeros": recipe(
        compressed, "pack-quantized", num_bits=5, group_size=32, symmetric=False, **INTEGER_GROUPS
    ),
    "compressed-int8": recipe(compressed, "int-quantized", strategy="channel"),
    "compressed-mxfp4": recipe(
        compressed, "mxfp4-pack-quantized", strategy="group", group_size=32, scale_dtype=torch.uint8, **FP4
    ),
    "compressed-nvfp4": recipe(
        compressed,
        "nvfp4-pack-quantized",
        strategy="tensor_group",
        group_size=16,
        scale_dtype=torch.float8_e4m3fn,
        **FP4,
    ),
    "fp8": fp8,
    "gptq-3": recipe(gptq, 3, 64, False),
    "gptq-4-act-order": recipe(gptq, 4, 32, True),
    "gptq-8": recipe(gptq, 8, -1, False),
    "mxfp4": mxfp4,
    "mlx-4": recipe(mlx, "qwen3", 4, 64, hidden_size=64, intermediate_size=128, num_hidden_layers=1),
    "mlx-6-experts": recipe(mlx, "qwen3-moe", 6, num_hidden_layers=1, hidden_size=64, head_dim=8),
    "mlx-gpt-oss": recipe(mlx, "gpt-oss", 8, hidden_size=64),
    "mlx-qwen3_5": recipe(mlx, "qwen3_5", 3, linear_key_head_dim=32, linear_value_head_dim=32),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    FOLDER.mkdir(exist_ok=True)
    known = load_file(FOLDER / "reference.bin") if sys.argv[1:] else {}
    for chosen in sys.argv[1:] or RECIPES:
        shutil.rmtree(FOLDER / chosen, ignore_errors=True)
        torch.manual_seed(0)
        known[chosen] = RECIPES[chosen](FOLDER / chosen)
    save_file(foreign_recipes.references(known), FOLDER / "reference.bin")
