"""GGUF files, against the `gguf` package and against transformers on their dequantised weights."""

import json
import shutil
import struct

import gguf
import numpy as np
import pytest
from comparison import assert_close
from foreign import GGUF, assert_near, chat_gguf, references, rewrite_gguf, tokenizer_keys
from recorded import MODELS

import strop

IDS, LOGITS = references(GGUF)
TYPES = gguf.GGMLQuantizationType
BLOCK_TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 TQ1_0 TQ2_0"
TOKENIZERS = MODELS.parent / "tokenizers"


@pytest.mark.parametrize("name", sorted(LOGITS))
def test_a_converted_file_gives_the_logits_of_its_dequantised_weights(name, ask):
    path = GGUF / f"{name}.gguf"
    assert_close(strop.load(path, weights="f32").logits(IDS), LOGITS[name])
    assert_near(strop.load(path).logits(IDS), LOGITS[name])
    report = ask("inspect", path)
    widened = [
        m["name"] for m in report["matrices"] if m["format"] == "f32" and m["class"].endswith(("mlp", "tion", "ts"))
    ]
    assert (report["kv"], widened) == ("f16", [])


def random_rows(kind: TYPES, rows: int, width: int) -> np.ndarray:
    """Any bytes whose weights are finite and far from overflowing."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(int(kind)).integers(256, size=(8 * rows * width // weights, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        usable = (np.abs(gguf.dequantize(blocks, kind)) < 1e30).all(axis=-1)
    return blocks[usable][: rows * width // weights].reshape(rows, -1)


@pytest.mark.parametrize("name", [*BLOCK_TYPES.split(), "F16", "BF16"])
def test_each_type_keeps_every_bit_packed_and_widened(name, tmp_path, ask):
    stored = random_rows(TYPES[name], 40, 256)
    path = rewrite_gguf(
        GGUF / "llama-wide.gguf", tmp_path / "m.gguf", tensors={"token_embd.weight": (stored, TYPES[name])}
    )
    expected = gguf.dequantize(stored, TYPES[name]).astype(np.float32)
    tap = "blocks.0.hook_resid_pre"
    for weights in ("exact", "f32"):
        found = strop.load(path, weights=weights).activations(list(range(40)), [tap])[tap]
        assert np.array_equal(found.view(np.uint32), expected.view(np.uint32))
    (head,) = (matrix for matrix in ask("inspect", path)["matrices"] if matrix["name"] == "lm_head")
    assert head["format"] == ("ternary" if name.startswith("TQ") else name.lower())


def test_reordered_floats_stay_in_their_type(tmp_path, ask):
    tensors = {
        tensor.name: (gguf.quantize(gguf.dequantize(tensor.data, tensor.tensor_type), kind), kind)
        for tensor in gguf.GGUFReader(GGUF / "llama.gguf").tensors
        if (kind := {"attn_q": TYPES.F16, "attn_k": TYPES.BF16}.get(tensor.name.split(".")[-2]))
        and tensor.data.ndim > 1
    }
    path = rewrite_gguf(GGUF / "llama.gguf", tmp_path / "m.gguf", tensors=tensors)
    formats = {matrix["name"]: matrix["format"] for matrix in ask("inspect", path)["matrices"]}
    assert [formats[f"layers.1.self_attn.{part}_proj"] for part in "qk"] == ["f16", "bf16"]
    rest = "f32,*.q_proj=exact,*.k_proj=exact"
    assert_close(strop.load(path, weights=rest).logits(IDS), strop.load(path, weights="f32").logits(IDS))
    assert_near(strop.load(path).logits(IDS), LOGITS["llama"])


@pytest.mark.parametrize(
    ("name", "model", "pre", "more"),
    [
        ("gpt2", "gpt2", "gpt-2", {}),
        ("smollm2", "gpt2", "smollm", {}),
        ("qwen", "gpt2", "qwen2", {}),
        ("llama3", "gpt2", "llama-bpe", {}),
        ("mistral", "llama", "default", {}),
        ("gemma", "llama", "default", {"add_space_prefix": False}),
        ("gemma", "gemma4", "default", {"add_space_prefix": False}),
    ],
)
def test_the_tokenizer_is_the_original(name, model, pre, more, tmp_path):
    original = strop.Tokenizer(TOKENIZERS / name)
    if opening := original.encode(""):
        more = more | {"bos_token_id": opening[0]}
    keys = tokenizer_keys(TOKENIZERS / name / "tokenizer.json", model, pre, **more)
    converted = strop.Tokenizer(rewrite_gguf(GGUF / "llama.gguf", tmp_path / "m.gguf", keys))
    for text in json.loads((TOKENIZERS / "texts.json").read_text()):
        ids = original.encode(text)
        assert converted.encode(text) == ids, text
        assert converted.decode(ids) == original.decode(ids), text


def test_granite_keeps_a_digit_with_the_space_before_it(tmp_path):
    keys = {f"tokenizer.ggml.{key}": value for key, value in {"model": "gpt2", "pre": "refact"}.items()}
    keys |= {"tokenizer.ggml.tokens": ["Ġ", "1", "ĠĠ"], "tokenizer.ggml.merges": ["Ġ Ġ"]}
    for name, ids in {"granite": [0, 0, 1], "llama": [2, 1]}.items():
        assert strop.Tokenizer(rewrite_gguf(GGUF / f"{name}.gguf", tmp_path / name, keys)).encode("  1") == ids


def test_template_stop_tokens_and_sampling_come_from_the_metadata(tmp_path, ask):
    path = chat_gguf(tmp_path / "blob", {"general.sampling.temp": 0.0})
    model = strop.load(path)
    messages = [{"role": "user", "content": "ab a"}]
    assert model.tokenizer.apply_chat_template(messages, tokenize=True) == [0, 35, 36, 1]
    report = ask("inspect", path)
    assert (report["stop_ids"], report["tokenizer_vocab_size"]) == ([2, 1], 37)
    assert model.chat(messages, max_tokens=8).ids == model.generate([0, 35, 36, 1], max_tokens=8).ids
    assert ask("tokenize", path, "ab")["ids"] == [35]


def test_a_split_file_opens_from_any_part_and_names_a_missing_one(tmp_path):
    rewrite_gguf(GGUF / "mixtral.gguf", tmp_path / "m-Q4_0.gguf", split_max_tensors=9)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    expected = strop.load(GGUF / "mixtral.gguf").logits(IDS)
    for name in (parts[0], parts[2], tmp_path, f"{tmp_path}:q4_0"):
        assert np.array_equal(strop.load(name).logits(IDS), expected)
    parts[1].rename(tmp_path / "other.gguf")
    with pytest.raises(strop.Error, match=rf"{parts[1].name}: this part is missing"):
        strop.load(parts[0])
    with pytest.raises(strop.Error, match="part 2 of 3"):
        strop.load(tmp_path / "other.gguf")


def test_a_tag_picks_among_a_folders_files(tmp_path, ask):
    names = {"m-Q4_K_M": "llama", "m-UD-Q4_K_M": "olmo2", "m.BF16": "phi3", "m.F16": "qwen2", "mmproj-F16": "gpt2"}
    for name, source in names.items():
        shutil.copy(GGUF / f"{source}.gguf", tmp_path / f"{name}.gguf")
    for tag, source in {"": "llama", ":ud-q4_k_m": "olmo2", ":F16": "qwen2", ":m.BF16.gguf": "phi3"}.items():
        assert ask("inspect", f"{tmp_path}{tag}")["architecture"] == source
    with pytest.raises(strop.Error, match=r'no GGUF file for "Q9".*m-Q4_K_M\.gguf'):
        strop.load(f"{tmp_path}:Q9")


def test_a_cut_anywhere_is_reported_as_one(tmp_path):
    content = (GGUF / "llama.gguf").read_bytes()
    for size in [*range(0, 2600, 37), len(content) // 2, len(content) - 40]:
        (tmp_path / "m.gguf").write_bytes(content[:size])
        with pytest.raises(strop.Error, match="truncated"):
            strop.load(tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (4, struct.pack("<I", 4), "GGUF version 4"),
        (4, struct.pack(">I", 3), "big-endian"),
        (8, struct.pack("<Q", 2**60), "tensors, and the limit is"),
        (16, struct.pack("<Q", 2**60), "keys, and the limit is"),
        (24, struct.pack("<Q", 2**64 - 1), "bytes in a name"),
        (b"token_embd.weight", struct.pack("<I", 9), "axes of a tensor"),
        (b"token_embd.weight", struct.pack("<IQQI", 2, 32, 40, 99), "unknown type 99"),
        (b"token_embd.weight", struct.pack("<IQQI", 2, 32, 40, 16), "the type IQ2_XXS"),
        (b"token_embd.weight", struct.pack("<IQQ", 2, 33, 40), "no whole number of Q8_0 blocks"),
        (b"token_embd.weight", struct.pack("<IQQIQ", 2, 32, 40, 8, 2**64 - 8), "ends past"),
        (b"token_embd.weight", struct.pack("<IQQIQ", 2, 32, 40, 8, 0), "overlaps"),
    ],
)
def test_a_damaged_header_names_its_cause(offset, value, cause, tmp_path):
    content = bytearray((GGUF / "llama.gguf").read_bytes())
    offset = offset if isinstance(offset, int) else content.index(offset) + len(offset)
    content[offset : offset + len(value)] = value
    (tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(strop.Error, match=cause):
        strop.load(tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tokenizer.ggml.pre": "new-thing"}, '"new-thing", a pre-tokenizer that Strop does not know'),
        ({"tokenizer.ggml.pre": None}, "does not name the pre-tokenizer"),
        ({"general.architecture": "rwkv7"}, '"rwkv7", an architecture'),
        ({"general.type": "adapter"}, "an adapter in GGUF form"),
        ({"llama.block_count": 1}, "2 layers"),
        ({"llama.attention.head_count": "four"}, "llama.attention.head_count must be"),
    ],
)
def test_metadata_that_strop_cannot_follow_is_refused(keys, cause, tmp_path):
    with pytest.raises(strop.Error, match=cause):
        strop.load(chat_gguf(tmp_path / "m.gguf", keys))


def test_a_tensor_that_would_be_ignored_is_refused(tmp_path):
    scale = {"blk.0.attn_v.scale": (np.ones(1, np.float32), TYPES.F32)}
    with pytest.raises(strop.Error, match=r"tensor blk\.0\.attn_v\.scale, which Strop does not know"):
        strop.load(rewrite_gguf(GGUF / "llama.gguf", tmp_path / "m.gguf", tensors=scale))


@pytest.mark.parametrize("name", ["gemma4", "gpt-oss", "gpt2", "qwen3_5"])
def test_quantize_writes_a_folder_from_a_gguf_file(name, tmp_path, ask):
    ask("quantize", GGUF / f"{name}.gguf", "-w", "q8,head=exact", "--calibration-tokens", 64, "-o", tmp_path / "q")
    assert_near(strop.load(tmp_path / "q").logits(IDS), LOGITS[name])


def test_the_other_commands_take_a_gguf_file(tmp_path, ask):
    path = chat_gguf(tmp_path / "m.gguf")
    text = tmp_path / "text.txt"
    text.write_text("a razor is drawn along a strop, and then back. " * 8)
    ask("quantize", path, "-w", "q8", "--no-calibrate", "-o", tmp_path / "q")
    messages = [{"role": "user", "content": "ab a"}]
    assert strop.Tokenizer(tmp_path / "q").apply_chat_template(messages, tokenize=True) == [0, 35, 36, 1]
    assert ask("inspect", tmp_path / "q")["stop_ids"] == [2, 1]
    assert len(strop.capture(path, text, "blocks.0.hook_resid_post", tmp_path / "store")) > 100

    stored = {t.name: (gguf.dequantize(t.data, t.tensor_type), TYPES.F32) for t in gguf.GGUFReader(path).tensors}
    original = rewrite_gguf(path, tmp_path / "f32.gguf", tensors=stored)
    timing = ("--rounds", 1, "--samples", 1, "--sample-ms", 0, "--warmup-ms", 0)
    ask("sweep", original, "--quantized", path, "-w", "q3", "--text", text, "-o", tmp_path / "sweep", *timing)
    rows = json.loads((tmp_path / "sweep" / "results.json").read_text())["policies"]
    divergence = {row["weights"]: row["mean_kl"] for row in rows}
    assert 0 < divergence[str(path)] < divergence["q3"] / 10
