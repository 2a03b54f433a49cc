"""`strop sweep`, `strop bench layers` and the KV cache's memory, against NumPy."""

import json
import resource
import shutil
import signal
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import strop

MODELS = Path(__file__).parents[2] / "data" / "models"
LLAMA = MODELS / "llama"  # has a tokenizer
QUICK = ["--rounds", 1, "--sample-ms", 0, "--warmup-ms", 0]
TEXT = " ".join(f"On day {day}, the barber honed {day * 7 % 13} razors." for day in range(40))
FILES = ["report.html", "results.json", "results.md"]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path / "text.txt"


@pytest.fixture
def ask(strop_cli):
    def run(*arguments):
        done = strop_cli(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture
def sweep(ask, text, tmp_path):
    def run(*arguments, model=LLAMA):
        return ask("sweep", model, "--text", text, "-o", tmp_path / "out", "--tokens", 100, *QUICK, *arguments)

    return run


def with_tokenizer(name, tmp_path):
    """A recorded model with a tokenizer whose ids any vocabulary holds."""
    folder = shutil.copytree(MODELS / name, tmp_path / name)
    vocabulary = {letter: index for index, letter in enumerate("abdehnorstyz ")}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model}))
    return folder


def windows_of(tokenizer, context, tokens):
    ids = tokenizer.encode(TEXT, add_special_tokens=False)
    opening = tokenizer.encode("")
    while tokens > 0:
        size = min(context, tokens)
        taken = size + 1 - len(opening)
        yield opening + ids[:taken]
        ids, tokens = ids[taken:], tokens - size


def log_probabilities(model, windows):
    logits = np.concatenate([model.logits(window[:-1]) for window in windows]).astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def row_error(actual, expected, base=0):
    return np.mean(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected - base, axis=1))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_every_figure_agrees_with_numpy(sweep, ask):
    result = sweep("-w", "q4", "--kv", "keys=q4,values=q8", "--context", 40)
    exact, quantised = strop.load(LLAMA), strop.load(LLAMA, weights="q4", kv="keys=q4,values=q8")
    windows = list(windows_of(exact.tokenizer, 40, 100))
    p, q = log_probabilities(exact, windows), log_probabilities(quantised, windows)
    following = np.arange(100), np.concatenate([window[1:] for window in windows])
    kl = np.sum(np.exp(p) * (p - q), axis=1)

    reference, row = result["policies"]
    assert (result["tokens"], result["context"]) == (100, 40)
    assert (reference["mean_kl"], reference["top1_agreement"], reference["verdict"]) == (0, 1, "reference")
    assert reference["perplexity"] == pytest.approx(np.exp(-p[following].mean()), rel=1e-5)
    assert row["perplexity"] == pytest.approx(np.exp(-q[following].mean()), rel=1e-5)
    assert row["mean_kl"] == pytest.approx(kl.mean(), rel=1e-4)
    runs = [kl[100 * run // 16 : 100 * (run + 1) // 16].mean() for run in range(16)]
    assert row["mean_kl_error"] == pytest.approx(np.std(runs, ddof=1) / 4, rel=0.01)
    assert row["p99_kl"] == pytest.approx(np.percentile(kl, 99), rel=1e-4)
    assert row["top1_agreement"] == np.mean(p.argmax(axis=1) == q.argmax(axis=1))
    assert row["prefill_tokens_per_second"] > 0 and row["decode_tokens_per_second"] > 0

    inspected = ask("inspect", LLAMA, "-w", "q4", "--kv", row["kv"])
    assert row["weight_bytes"] == inspected["sizes"]["packed_bytes"]
    assert row["kv_bytes_per_token"] == inspected["sizes"]["kv_bytes_per_token"]
    taps = [f"blocks.{layer}.hook_resid_post" for layer in range(inspected["dimensions"]["layers"])]
    ours, theirs = (model.activations(windows[0][:-1], taps) for model in (quantised, exact))
    assert row["layer_errors"] == pytest.approx([row_error(ours[tap], theirs[tap]) for tap in taps], rel=1e-4)


@pytest.mark.parametrize("name", ["gpt2", "gemma4-ple", "qwen3_5-moe", "granitemoehybrid-no-attention"])
def test_default_policies_and_the_three_files(sweep, tmp_path, name):
    result = sweep("--defaults", "-w", "q6,head=q8", model=with_tokenizer(name, tmp_path))
    names = [row["name"] for row in result["policies"]]
    experts = ["q6,experts=q4"] if name == "qwen3_5-moe" else []
    assert sorted(names[1:]) == sorted(["q8", "q6", "q5", "q4", "q3", "q6,head=q8", *experts])
    sizes = [row["weight_bytes"] for row in result["policies"][1:]]
    assert sizes == sorted(sizes, reverse=True)
    assert 0 < result["policies"][1]["mean_kl"] < result["policies"][-1]["mean_kl"]

    out = tmp_path / "out"
    assert sorted(path.name for path in out.iterdir()) == FILES
    assert json.loads((out / "results.json").read_text()) == result
    assert "| q8 | ok |" in (out / "results.md").read_text()
    page = Page(out / "report.html")
    assert (page.tags.count("svg"), page.tags.count("polyline")) == (2, len(sizes))
    assert not {"src", "href"} & page.attributes
    assert all(name in page.text for name in names)


def test_a_policy_that_breaks_the_model_is_flagged(sweep, tmp_path):
    result = sweep("-w", "q8", "-w", "ternary,head=ternary,embedding=ternary,kv=q1")
    assert [row["verdict"] for row in result["policies"]] == ["reference", "ok", "broken"]
    assert result["summary"].startswith("One policy breaks the model. The smallest with a mean KL under 0.1 is q8,")
    assert "kv=q1 breaks the model" in Page(tmp_path / "out" / "report.html").text


def test_kv_settings_alone_go_with_exact_weights(sweep):
    rows = sweep("--kv", "f32", "--kv", "q8", "--kv", "q2", "--kv", "q8")["policies"]
    assert [(row["weights"], row["kv"]) for row in rows] == [("exact", kv) for kv in ("f32", "f32", "q8", "q2")]
    assert 0 == rows[1]["mean_kl"] < rows[2]["mean_kl"] < rows[3]["mean_kl"]


def test_a_quantised_folder_measures_as_its_policy(sweep, ask, strop_cli, tmp_path, text):
    folder = tmp_path / "small"
    assert strop_cli("quantize", LLAMA, "-w", "q4", "--no-calibrate", "-o", folder).returncode == 0
    _, policy, saved = sweep("-w", "q4", "--quantized", folder)["policies"]
    assert (saved["weight_bytes"], saved["kv"]) == (policy["weight_bytes"], policy["kv"])
    assert saved["mean_kl"] == pytest.approx(policy["mean_kl"], rel=0.5)
    assert ask("inspect", folder)["sizes"]["kv_bytes_per_token"] == saved["kv_bytes_per_token"]
    tensors = ask("bench", "layers", LLAMA, "--quantized", folder, *QUICK)["global"]["tensors"]
    assert all(tensor["format"] == "q4" and 0.02 < tensor["error"] < 0.12 for tensor in tensors)
    done = strop_cli("sweep", folder, "--text", text, "-o", tmp_path / "again")
    assert done.returncode == 1 and "--quantized" in done.stderr


def test_names_stay_text(strop_cli, tmp_path):
    name = "<img src=x>|*&amp;\"'\x1b"
    model = shutil.copytree(LLAMA, tmp_path / name)
    (model / "text").write_text(TEXT)
    (model / "policy.json").write_text('{"default": "ternary", "kv": "q1"}')
    arguments = ["--text", model / "text", "-w", model / "policy.json", "-o", tmp_path / "out", "--tokens", 20]
    done = strop_cli("sweep", model, *arguments, *QUICK)
    assert done.returncode == 0 and "\x1b" not in done.stdout + done.stderr
    page = Page(tmp_path / "out" / "report.html")
    assert "img" not in page.tags
    assert page.text.count(name.replace("\x1b", "\\x1b") + "/policy.json") >= 4
    assert r"\<img src=x\>\|\*\&amp;" in (tmp_path / "out" / "results.md").read_text()


@pytest.mark.parametrize(
    ("model", "arguments", "named"),
    [
        ("llama", ["-w", "q8", "-w", "q4,mlp=q7"], ["mlp", "q7", "ternary"]),
        ("llama", ["--kv", "values=q3"], ["values", "q3", "q8, q4, q2, q1"]),
        ("llama", ["--quantized", MODELS / "gpt2"], ["gpt2", "quantised from MODEL"]),
        ("gpt2", [], ["tokenizer.json"]),
        ("../translators/t5", [], ["has an encoder"]),
    ],
)
def test_bad_input_is_refused_before_any_work(strop_cli, text, tmp_path, model, arguments, named):
    done = strop_cli("sweep", MODELS / model, "--text", text, "-o", tmp_path / "out", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert all(part in done.stderr for part in named), done.stderr
    assert not (tmp_path / "out").exists()


def test_an_empty_text_and_a_full_disk_are_explained(strop_cli, text, tmp_path):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = strop_cli("sweep", LLAMA, "--text", text, "-o", tmp_path / "out", preexec_fn=small_files)
    assert done.returncode == 1 and "Lower --tokens" in done.stderr
    text.write_text("\n")
    done = strop_cli("sweep", LLAMA, "--text", text, "-o", tmp_path / "out")
    assert done.returncode == 1 and f"{text}: there is too little text" in done.stderr
    assert not list((tmp_path / "out").iterdir())


def test_ctrl_c_leaves_the_last_results_alone(sweep, strop_executable, text, tmp_path):
    sweep("-w", "q8")
    out = tmp_path / "out"
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    command = [strop_executable, "sweep", LLAMA, "--text", text, "-o", out, "--rounds", "1", "--sample-ms", "200"]
    command += ["--defaults", *(f"--kv={kv}" for kv in ("f16", "q8", "q4", "q2", "q1"))]

    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal) as process:
        assert process.stderr.readline().startswith("exact: reference")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before


def test_layer_errors_agree_with_a_model_in_which_only_that_layer_is_quantised(ask, text):
    layer = ask("bench", "layers", LLAMA, "-w", "q4", "--layer", 1, "--text", text, "--tokens", 30, *QUICK)["global"]
    exact, quantised = strop.load(LLAMA), strop.load(LLAMA, weights="layers.1.*=q4", kv="f32")
    ids = next(windows_of(exact.tokenizer, 30, 30))[:-1]
    taps = ["blocks.1.hook_resid_pre", "blocks.1.hook_resid_post"]
    before, after = (exact.activations(ids, taps)[tap] for tap in taps)
    actual = quantised.activations(ids, taps)[taps[1]]
    # The benchmark's cache is f16.
    assert layer["output_error"] == pytest.approx(row_error(actual, after), rel=0.02)
    assert layer["update_error"] == pytest.approx(row_error(actual, after, before), rel=0.02)


def test_bench_layers_takes_a_sliding_and_a_global_layer(ask, strop_cli):
    model = MODELS / "gemma4-ple"
    report = ask("bench", "layers", model, "-w", "q8,sliding_attention=ternary", *QUICK)
    for kind in ("sliding", "global"):
        assert all(row["seconds"]["median"] > 0 for row in report[kind]["times"])
        for tensor in report[kind]["tensors"]:
            assert tensor["name"].startswith(f"layers.{report[kind]['layer']}.")
            low, high = (0.25, 0.5) if tensor["class"] == "sliding_attention" else (0.001, 0.01)
            assert low < tensor["error"] < high, tensor
    assert report["sliding"]["output_error"] > 5 * report["global"]["output_error"] > 0

    layers = ask("inspect", model)["dimensions"]["layers"]
    sharing = ask("bench", "layers", model, "--kv", "q8", "--layer", layers - 1, *QUICK)["global"]
    assert 0 < sharing["output_error"] < 0.05
    done = strop_cli("bench", "layers", model, "--layer", layers)
    assert done.returncode == 1 and f"0 to {layers - 1}" in done.stderr


def test_resident_memory_follows_inspects_kv_bytes(ask, tmp_path):
    layers, heads, context = 16, 4, 384
    config = {"model_type": "llama", "vocab_size": 8, "hidden_size": 8, "intermediate_size": 8, "head_dim": 256}
    config |= {"num_hidden_layers": layers, "num_attention_heads": heads, "max_position_embeddings": context}
    shapes = {"embed_tokens": (8, 8), "lm_head": (8, 8), "norm": (8,)}
    block = {f"self_attn.{name}_proj": (heads * 256, 8) for name in "qkv"} | {"self_attn.o_proj": (8, heads * 256)}
    block |= {f"mlp.{name}_proj": (8, 8) for name in ("gate", "up", "down")}
    block |= {"input_layernorm": (8,), "post_attention_layernorm": (8,)}
    shapes |= {f"layers.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    random = np.random.default_rng(0)
    tensors = {f"{name}.weight": random.random(shape, np.float32) - 0.5 for name, shape in shapes.items()}
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))

    def besides_the_cache(kv):
        sizes = ["--prompt", context - 1, "--tokens", 1, "--threads", 1]
        memory = ask("bench", "decode", tmp_path, "--kv", kv, *sizes, *QUICK)["memory"]
        assert memory["kv_bytes"] == ask("inspect", tmp_path, "--kv", kv)["sizes"]["kv_bytes_at_full_context"]
        return memory["peak_bytes"] - memory["kv_bytes"]

    # The caches take 50 MB and 5 MB, and each thread prepares a huge page of 2 MiB ahead.
    assert besides_the_cache("f32") == pytest.approx(besides_the_cache("keys=q4,values=q2"), abs=4e6)
