"""`strop quantize`, and the folders that it writes."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
from comparison import assert_close
from packed import PLAIN, ROTATED, replace_with_decoded
from recorded import MODELS, Recorded, read_safetensors, write_safetensors
from safetensors import safe_open

import strop

LLAMA = MODELS / "llama"
TRANSLATORS = MODELS.parent / "translators"
SAMPLE = MODELS.parent / "quantized" / "v1"
IDS = [3, 14, 15, 9, 26, 5, 35, 8, 9, 7, 9, 32]
QUICK = ["--no-calibrate", "-w", "q4"]


@pytest.fixture
def quantize(strop_cli, tmp_path):
    """Returns the report, whose "folder" is the result."""
    numbers = iter(range(100))

    def run(model, *arguments):
        folder = tmp_path / f"quantised-{next(numbers)}"
        done = strop_cli("quantize", model, "-t", 1, *arguments, "-o", folder, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) | {"folder": folder, "stderr": done.stderr}

    return run


def refusal(done, status=1):
    """The error, which follows any lines of progress."""
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert done.stderr.splitlines()[-1].startswith("strop: ")
    return done.stderr.splitlines()[-1]


def logits_of(folder, translates=False, **options):
    model = strop.load(folder, threads=1, **options)
    return model.logits(IDS, decoder_ids=IDS[:5]) if translates else model.logits(IDS)


def mean_kl(reference, other):
    p, q = (x - np.logaddexp.reduce(x, axis=-1, keepdims=True) for x in (reference, other))
    return (np.exp(p) * (p - q)).sum(axis=-1).mean()


def weight_file(report):
    return (report["folder"] / "model.safetensors").read_bytes()


@pytest.mark.parametrize("model", sorted([*MODELS.iterdir(), *TRANSLATORS.iterdir()]), ids=lambda model: model.name)
def test_without_calibration_the_folder_equals_quantising_while_loading(quantize, model):
    policy, translates = "q3,attention=q5", model.parent == TRANSLATORS
    folder = quantize(model, "--no-calibrate", "-w", policy)["folder"]
    assert np.array_equal(logits_of(folder, translates), logits_of(model, translates, weights=policy))
    with safe_open(folder / "model.safetensors", "np") as file:
        names = file.keys()
        assert {file.get_tensor(key).dtype.name for key in names if key.startswith("packed.")} == {"uint8"}


@pytest.mark.parametrize("differs", [False, True])
def test_a_tied_head_that_is_stored_too_stays_apart_only_if_it_differs(quantize, tmp_path, differs):
    recorded = Recorded.read("llama-tied")
    recorded.tensors["lm_head.weight"] = np.roll(recorded.tensors["model.embed_tokens.weight"], int(differs), axis=0)
    source = recorded.write(tmp_path / "source")
    report = quantize(source, *QUICK)
    assert ("embed_tokens" in {matrix["name"] for matrix in report["matrices"]}) == differs
    assert np.array_equal(logits_of(report["folder"]), logits_of(source, weights="q4"))


@pytest.mark.parametrize("name", ["gpt2", "llama-tied", "qwen2-window", "gemma4-ple", "mixtral", "lfm2"])
def test_calibration_beats_rounding_and_a_budget_is_kept(quantize, name):
    exact = strop.load(MODELS / name, threads=1)
    texts = [exact.generate([7 + seed], max_tokens=30, temperature=1, seed=seed).ids for seed in range(40)]

    def divergence(report):
        model = strop.load(report["folder"], threads=1)
        return np.mean([mean_kl(exact.logits(ids), model.logits(ids)) for ids in texts if ids])

    rounded = quantize(MODELS / name, "-w", "q4", "--no-calibrate")
    calibrated = quantize(MODELS / name, "-w", "q4", "--calibration-tokens", 2048)
    bits = rounded["sizes"]["bits_per_weight"]
    budgeted = quantize(MODELS / name, "--bits", bits, "--calibration-tokens", 2048)
    assert calibrated["calibration"] == "generated" and calibrated["sizes"]["bits_per_weight"] == bits
    assert 0.95 * bits < budgeted["sizes"]["bits_per_weight"] <= bits
    assert divergence(budgeted) < 0.9 * divergence(rounded)
    # With these two random models, error feedback gains only about a tenth.
    assert divergence(calibrated) < (1 if name in ("gemma4-ple", "lfm2") else 0.9) * divergence(rounded)


@pytest.mark.parametrize("model", sorted(MODELS.iterdir()), ids=lambda model: model.name)
def test_every_family_calibrates_within_a_budget_on_few_tokens(quantize, model):
    report = quantize(model, "--bits", 40, "--calibration-tokens", 48)
    assert all(
        matrix["kl_at_q4"] > 0
        for matrix in report["matrices"]
        if matrix["format"][0] == "q" and "per_layer" not in matrix["name"]
    )
    # On a single text, one router's near tie could decide the result.
    texts = np.random.default_rng(0).integers(3, max(IDS), (100, len(IDS)))

    def logits(folder, **options):
        loaded = strop.load(folder, threads=1, **options)
        return np.concatenate([loaded.logits(ids) for ids in texts])

    exact = logits(model)
    assert mean_kl(exact, logits(report["folder"])) < 0.25 * mean_kl(exact, logits(model, weights="q4"))


def test_the_folder_is_the_same_on_any_number_of_threads(strop_cli, tmp_path):
    for threads in (1, 3):
        options = ["--bits", 12, "--calibration-tokens", 300, "-t", threads, "-o", tmp_path / str(threads)]
        assert strop_cli("quantize", MODELS / "qwen3_5-moe", *options).returncode == 0
    assert weight_file({"folder": tmp_path / "1"}) == weight_file({"folder": tmp_path / "3"})


def test_inspect_counts_the_active_weights_and_the_recurrent_state(ask):
    config = json.loads((MODELS / "mixtral" / "config.json").read_text())
    idle = (config["num_local_experts"] - config["num_experts_per_tok"]) * config["num_hidden_layers"]
    report = ask("inspect", MODELS / "mixtral")
    sizes = report["sizes"]
    assert (
        sizes["parameters"] - sizes["active_parameters"]
        == idle * 3 * config["hidden_size"] * config["intermediate_size"]
    )
    assert (report["dimensions"]["experts"], sizes["state_bytes"]) == (config["num_local_experts"], 0)
    sizes = ask("inspect", MODELS / "granitemoehybrid-no-attention")["sizes"]
    assert sizes["state_bytes"] == sizes["kv_bytes_at_full_context"] > sizes["kv_bytes_per_token"] == 0


def test_a_bad_size_for_the_weight_cache_is_refused(strop_cli):
    done = strop_cli("run", LLAMA, "--ids", "1 2", "-w", "q4", env={"STROP_WEIGHT_CACHE_GB": "lots"})
    assert "STROP_WEIGHT_CACHE_GB must be a number" in refusal(done)


def test_an_encoder_decoder_is_rounded_with_a_warning(quantize):
    report = quantize(TRANSLATORS / "t5", "--bits", 40)
    assert report["calibration"] == "none" and "cannot be calibrated" in report["stderr"]
    assert_close(logits_of(report["folder"], True), logits_of(TRANSLATORS / "t5", True), 0.2)


def test_size_covers_the_whole_folder_and_the_least_size_is_told(quantize, strop_cli, tmp_path):
    message = refusal(strop_cli("quantize", LLAMA, "--size", "1kB", "-o", tmp_path / "small"))
    least = int(message.split("needs ")[1].split()[0])
    for size in (least, least + 5000, least + 11111):
        report = quantize(LLAMA, "--size", size, "--no-calibrate")
        written = sum(file.stat().st_size for file in report["folder"].iterdir())
        assert size - 1000 < written == report["sizes"]["folder_bytes"] <= size


def test_the_result_depends_on_the_text_but_not_on_its_encoding(quantize, tmp_path):
    words = random.Random(0).choices(["the", "café", "strop", "of", "razor", "12", "sharp\n"], k=600)
    text = " ".join(words)
    (tmp_path / "plain.txt").write_text(text, encoding="utf-8")
    (tmp_path / "windows.txt").write_text(text, encoding="utf-16", newline="\r\n")
    (tmp_path / "other.txt").write_text("Short.")
    plain = quantize(LLAMA, "--bits", 7, "--calibrate", tmp_path / "plain.txt")
    assert "warning" not in plain["stderr"] and all(matrix["kl_at_q4"] > 0 for matrix in plain["matrices"])
    assert weight_file(quantize(LLAMA, "--bits", 7, "--calibrate", tmp_path / "windows.txt")) == weight_file(plain)
    other = quantize(LLAMA, "--bits", 7, "--calibrate", tmp_path / "other.txt")
    assert "has only" in other["stderr"] and weight_file(other) != weight_file(plain)


def test_reports_do_not_call_a_quantised_folder_exact(quantize, strop_cli):
    for model, name in ((LLAMA, "exact"), (quantize(LLAMA, *QUICK)["folder"], "quantised")):
        assert f", {name} weights |" in strop_cli("run", model, "--ids", "1 2 3", "-n", 1).stderr
        assert json.loads(strop_cli("inspect", model, "--json").stdout)["weights"] == name


def test_the_folder_is_self_contained(quantize, strop_cli, tmp_path):
    source = shutil.copytree(LLAMA, tmp_path / "source")
    companions = {"generation_config.json": "{}", "tokenizer_config.json": "{}", "chat_template.jinja": "{{ 1 }}"}
    for name, content in (companions | {"notes.txt": "mine"}).items():
        (source / name).write_text(content)
    folder = quantize(source, "-w", "q4,kv=f32", "--no-calibrate")["folder"]
    shutil.rmtree(source)
    assert {file.name for file in folder.iterdir()} == {
        "config.json",
        "model.safetensors",
        "strop_checksums.json",
        "tokenizer.json",
        *companions,
    }
    assert np.array_equal(logits_of(folder), logits_of(LLAMA, weights="q4", kv="f32"))
    for isa in ("scalar", ""):
        found = strop_cli("run", folder, "Hello", "--raw", "-n", 6, env={"STROP_ISA": isa})
        expected = strop_cli("run", LLAMA, "Hello", "--raw", "-n", 6, "-w", "q4,kv=f32", env={"STROP_ISA": isa})
        assert (found.returncode, found.stdout) == (0, expected.stdout)
    assert "quantised already" in refusal(strop_cli("quantize", folder, *QUICK, "-o", tmp_path / "twice"))
    with pytest.raises(strop.Error, match=r"already quantised to q6.*q8"):
        strop.load(folder, weights="q8")


@pytest.mark.parametrize(("version", "names"), [("v1", PLAIN), ("v2", PLAIN), ("v3", [*ROTATED, "q4"])])
def test_each_versions_sample_means_what_the_docs_say(tmp_path, version, names):
    sample, recorded = SAMPLE.with_name(version), Recorded.read("llama-tied")
    assert replace_with_decoded(recorded.tensors, sample) == set(names)
    # What is left is the rounding of activations to int8.
    assert_close(logits_of(sample), logits_of(recorded.write(tmp_path)), 0.06)


def test_whole_and_cut_spans_mean_what_the_docs_say(quantize, tmp_path):
    recorded, width = Recorded.read("llama-tied"), 256 + 128 + 64 + 32 + 9
    for name, tensor in recorded.tensors.items():
        if ".mlp." in name:
            shape = [width if size == recorded.config["intermediate_size"] else size for size in tensor.shape]
            recorded.tensors[name] = np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32)
    recorded.config["intermediate_size"] = width
    folder = quantize(recorded.write(tmp_path / "wide"), "--no-calibrate", "-w", "q8,layers.0.*=q4")["folder"]
    assert replace_with_decoded(recorded.tensors, folder) == {"r8", "r4", "q8"}
    assert_close(logits_of(folder), logits_of(recorded.write(tmp_path / "decoded")), 0.06)


def test_the_policy_that_made_an_earlier_versions_folder_still_opens_it():
    policy = "q4,head=q8,*.q_proj=q6,*.k_proj=q5,*.up_proj=q3,*.gate_proj=ternary,layers.0.self_attn.v_proj=exact"
    assert np.array_equal(logits_of(SAMPLE, weights=policy, kv="f16"), logits_of(SAMPLE, kv="f16"))


def test_a_file_saved_again_without_alignment_gives_the_same_logits(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "copy")
    write_safetensors(folder / "model.safetensors", read_safetensors(SAMPLE / "model.safetensors"), misalignment=1)
    assert np.array_equal(logits_of(folder), logits_of(SAMPLE))


HEAD = "packed.lm_head.q8"
DAMAGES = {
    "versions 1 to 3": lambda config, _: config["quantization_config"].update(version=4),
    "no packed tensor": lambda _, tensors: tensors.pop(HEAD),
    "must be U8 of shape": lambda _, tensors: tensors.update({HEAD: tensors[HEAD][1:]}),
    "q4 must be U8": lambda _, tensors: tensors.update({"packed.lm_head.q4": tensors.pop(HEAD)}),
    "implies": lambda config, _: config.update(vocab_size=config["vocab_size"] + 1),
    "has shape": lambda config, _: config.pop("quantization_config"),
    "norm.weight has no values": lambda config, tensors: tensors.update(
        {"model.norm.weight": np.zeros((0, config["hidden_size"]), np.float32)}
    ),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_damaged_folder_is_refused(tmp_path, message):
    config, tensors = json.loads((SAMPLE / "config.json").read_text()), read_safetensors(SAMPLE / "model.safetensors")
    DAMAGES[message](config, tensors)
    (tmp_path / "config.json").write_text(json.dumps(config))
    write_safetensors(tmp_path / "model.safetensors", tensors)
    with pytest.raises(strop.Error, match=message):
        strop.load(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "exactly one"),
        (["-w", "q4", "--bits", 4], 2, "exactly one"),
        (["--bits", "nan"], 2, "--bits must"),
        (["--size", "9 lives"], 2, "--size must"),
        ([*QUICK, "--calibrate", os.devnull], 2, "not both"),
        (["--bits", 1], 1, "even in q2"),
        (["-w", "exact"], 1, "quantise nothing"),
        (["-w", "q4,mlp=q7"], 1, "q5, q4, q3, q2"),
        (["-w", "q4", "--calibrate", "absent.txt"], 1, "absent.txt"),
        (["-w", "q4", "--calibrate", "-"], 1, "no text"),
    ],
)
def test_bad_arguments_leave_nothing_behind(strop_cli, tmp_path, arguments, status, message):
    assert message in refusal(strop_cli("quantize", LLAMA, *arguments, "-o", tmp_path / "out"), status)
    assert not list(tmp_path.iterdir())


def test_only_a_new_or_empty_folder_is_written(strop_cli, tmp_path):
    assert strop_cli("quantize", LLAMA, *QUICK, "-o", ".", cwd=tmp_path).returncode == 0
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    assert set(before) == {"config.json", "model.safetensors", "strop_checksums.json", "tokenizer.json"}
    assert "not empty" in refusal(strop_cli("quantize", LLAMA, "-w", "q8", "-o", tmp_path))
    assert "as a folder" in refusal(strop_cli("quantize", LLAMA, "-w", "q8", "-o", tmp_path / "config.json"))
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_full_disk_leaves_nothing_behind(strop_cli, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    done = strop_cli("quantize", MODELS / "gpt2", *QUICK, "-o", tmp_path / "out", preexec_fn=limit)
    assert "Free some space" in refusal(done) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_folder_and_can_be_repeated(strop_executable, strop_cli, tmp_path, number):
    slow = [strop_executable, "quantize", LLAMA, "-w", "q4", "--calibration-tokens", "131072", "-o", tmp_path / "out"]
    with subprocess.Popen(
        slow, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        assert any(line.startswith(b"Generating") for line in process.stderr)
        process.send_signal(signal.SIGSTOP)
        rival = strop_cli("quantize", LLAMA, *QUICK, "-o", tmp_path / "out")
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
    assert "another process" in refusal(rival) and process.returncode == -number
    assert [entry.name for entry in tmp_path.iterdir()] == ([] if number == signal.SIGINT else [".out.strop-partial"])
    assert not list(tmp_path.rglob("config.json"))
    assert strop_cli("quantize", LLAMA, *QUICK, "-o", tmp_path / "out").returncode == 0
    assert [entry.name for entry in tmp_path.iterdir()] == ["out"]
