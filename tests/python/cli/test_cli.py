"""The executable, as a user meets it."""

import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from outcomes import QUICK, assert_refused
from safetensors.numpy import load_file

MODELS = Path(__file__).parents[2] / "data" / "models"
LLAMA = MODELS / "llama"  # has a tokenizer
GPT2 = MODELS / "gpt2"  # has none
COMMANDS = ["", "run", "serve", "tokenize", "inspect", "bench", "bench machine", "bench decode", "bench ple"]
COMMANDS += ["sweep", "bench layers"]


def edited_copy(source, target, **config):
    shutil.copytree(source, target)
    (target / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | config))
    return target


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(strop_cli, command):
    done = strop_cli(*command.split(), "--help")
    assert done.returncode == 0
    assert f"Example:\n  strop {command}" in done.stdout
    assert ("--json" in done.stdout) == (command not in ("", "bench"))


def test_version(strop_cli):
    assert re.fullmatch(r"strop \d+\.\d+\.\d+\n", strop_cli("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "run, translate, embed"),
        (["rnu"], "rnu"),
        (["bench"], "machine, decode"),
        (["run"], "MODEL"),
        (["run", LLAMA, "two", "prompts"], "prompts"),
        (["run", LLAMA, "a", "--bogus"], "--bogus"),
        (["run", LLAMA, "a", "--input", "file"], "not both"),
        (["run", LLAMA, "a", "-n", "-1"], "--max-tokens"),
        (["run", LLAMA, "a", "-n", "99999999999"], "--max-tokens"),
        (["run", LLAMA, "a", "--seed", "-1"], "--seed"),
        (["run", LLAMA, "a", "--temperature", "0,8"], "0,8"),
        (["run", LLAMA, "a", "--temperature", "nan"], "temperature"),
        (["run", LLAMA, "a", "--top-p", "2"], "top_p"),
        (["run", LLAMA, "a", "--stop", ""], "stop string"),
        (["bench", "decode", LLAMA, "--rounds", "0"], "strop bench decode --help"),
    ],
)
def test_bad_usage(strop_cli, arguments, named):
    assert_refused(strop_cli(*arguments), 2, named, "--help")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", "/no/such/folder", "a"], ["/no/such/folder"]),
        (["run", LLAMA, "--input", "/no/such/file"], ["/no/such/file"]),
        (["run", LLAMA, "a", "-w", "q9"], ["q9", "q8"]),
        (["run", LLAMA, "a", "--device", "tpu"], ["tpu"]),
        (["run", LLAMA, ""], ["empty"]),
        (["run", LLAMA, b"\xff"], ["UTF-8"]),
        (["run", GPT2, "a"], ["tokenizer.json"]),
        (["run", GPT2, "--ids", "1,2x"], ["2x"]),
        (["run", GPT2, "--ids", "1 67"], ["67"]),
        (["run", GPT2, "--ids", "1 " * 70], [70, 64]),
        (["bench", "decode", GPT2], [288, 64, "--prompt"]),
    ],
)
def test_bad_input(strop_cli, arguments, named):
    assert_refused(strop_cli(*arguments), 1, *named)


def test_cuda_without_a_gpu_gives_the_reason_and_auto_stays_on_the_cpu(strop_cli):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    refused = strop_cli("run", LLAMA, "a", "--device", "cuda", "--no-graphs", env=hidden)
    assert_refused(refused, 1)
    assert any(reason in refused.stderr for reason in ("driver", "nvcc"))
    assert strop_cli("run", LLAMA, "a", "-n", 1, "--device", "auto", env=hidden).returncode == 0


def test_ids_continue_as_in_transformers(strop_cli, ask):
    reference = {name: values.tolist() for name, values in load_file(GPT2 / "reference.bin").items()}
    done = strop_cli("run", GPT2, "--ids", reference["ids"], "-n", "020")
    assert done.stdout == " ".join(map(str, reference["greedy"])) + "\n"
    result = ask("run", GPT2, "--ids", "-n", 20, input=" ".join(map(str, reference["ids"])))
    assert (result["ids"], result["finish_reason"], result["prompt_tokens"]) == (reference["greedy"], "length", 27)
    assert done.stderr.startswith(result["isa"] + ", ")


def test_statistics_name_the_forced_isa(strop_cli):
    assert strop_cli("run", LLAMA, "a", "-t", 1, env={"STROP_ISA": "scalar"}).stderr.startswith("scalar, 1 thread,")


def test_streamed_text_equals_the_json_text(strop_cli, ask):
    streamed = strop_cli("run", LLAMA, "The razor", "--raw", encoding=None).stdout
    assert streamed.decode() == ask("run", LLAMA, "The razor")["text"] + "\n"


def test_the_reported_seed_repeats_a_run(ask):
    first, second = (ask("run", LLAMA, "a", "--temperature", 2) for _ in range(2))
    assert first["ids"] != second["ids"]
    assert ask("run", LLAMA, "a", "--temperature", 2, "--seed", first["seed"], "-t", 1)["ids"] == first["ids"]


@pytest.mark.parametrize("limit", [("--top-k", 1), ("--top-p", 0), ("--min-p", 1)])
def test_the_tightest_limits_are_greedy(ask, limit):
    assert ask("run", LLAMA, "a", "--temperature", 2, *limit)["ids"] == ask("run", LLAMA, "a")["ids"]


def test_stop_strings_are_taken_as_typed(ask):
    sampling = ["run", LLAMA, "a", "--temperature", 2, "--seed", 1, "-n", 200]
    text = ask(*sampling)["text"]
    stop = re.findall("[a-z]{2}", text)[-1]
    result = ask(*sampling, "--stop", f"[{text[0]},b]".replace("\0", ""), "--stop", stop)
    assert (result["text"], result["finish_reason"]) == (text[: text.index(stop)], "stop")


@pytest.mark.parametrize("text", ["bench", "run", "[a,b]", "{}", "a=b", "-n", "--json"])
def test_text_that_looks_like_syntax_stays_text(strop_cli, text):
    separator = ["--"] if text.startswith("-") else []
    assert (
        strop_cli("tokenize", LLAMA, *separator, text).stdout == strop_cli("tokenize", LLAMA, input=text).stdout != ""
    )


@pytest.mark.parametrize("command", ["run", "tokenize"])
def test_every_way_to_give_text_agrees(strop_cli, ask, tmp_path, command):
    text = "Grüße,\nthe strop"
    expected = ask(command, LLAMA, text)["ids"]
    (tmp_path / "windows.txt").write_text(text + "\n", encoding="utf-16", newline="\r\n")
    assert ask(command, LLAMA, "--input", tmp_path / "windows.txt")["ids"] == expected
    assert ask(command, LLAMA, input=text + "\n")["ids"] == expected
    (tmp_path / "two.jsonl").write_text(f'"other"\n{json.dumps({"text": text})}\n')
    lines = strop_cli(command, LLAMA, "--input", tmp_path / "two.jsonl", "--json").stdout.split("\n")[:-1]
    assert [json.loads(line)["ids"] for line in lines] == [ask(command, LLAMA, "other")["ids"], expected]


def test_an_error_says_which_of_several_prompts(strop_cli, tmp_path):
    (tmp_path / "prompts.jsonl").write_text('"a"\n""\n"b"\n')
    done = strop_cli("run", LLAMA, "--input", tmp_path / "prompts.jsonl")
    assert done.returncode == 1
    assert "strop: prompt 2 of 3: the prompt is empty" in done.stderr


def test_a_terminal_is_not_waited_for(strop_cli):
    ends = pty.openpty()
    try:
        assert_refused(strop_cli("run", LLAMA, stdin=ends[1]), 2, "PROMPT")
    finally:
        for end in ends:
            os.close(end)


def test_tokenize_gives_the_vocabulary_s_ids(strop_cli, ask):
    vocabulary = json.loads((LLAMA / "tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"]
    result = ask("tokenize", LLAMA, "the other way")
    assert "".join(result["tokens"]) == "theĠotherĠway"
    assert result["ids"] == [vocabulary[token] for token in result["tokens"]]
    assert strop_cli("tokenize", LLAMA, "the other way").stdout.split() == [str(id) for id in result["ids"]]


def test_inspect_counts_what_the_file_holds(strop_cli, ask):
    tensors = load_file(GPT2 / "model.safetensors").values()
    report = ask("inspect", GPT2)
    assert (report["architecture"], report["tokenizer_vocab_size"]) == ("gpt2", None)
    assert report["sizes"]["parameters"] == sum(tensor.size for tensor in tensors)
    assert report["sizes"]["file_bytes"] == sum(tensor.nbytes for tensor in tensors)
    keys_and_values = 2 * 2 * 20  # in each of two layers
    assert report["sizes"]["kv_bytes_per_token"] == 4 * keys_and_values
    assert ask("inspect", GPT2, "-w", "q4")["sizes"]["kv_bytes_per_token"] == 2 * keys_and_values
    assert re.search(r"KV per token +320 B\n", strop_cli("inspect", GPT2).stdout)


def test_inspect_checks_shapes_and_the_tokenizer(strop_cli, tmp_path):
    assert_refused(strop_cli("inspect", edited_copy(LLAMA, tmp_path / "wide", intermediate_size=38)), 1, 37, 38)
    (edited_copy(LLAMA, tmp_path / "cut") / "tokenizer.json").write_text("{")
    assert_refused(strop_cli("inspect", tmp_path / "cut"), 1, "tokenizer.json")


def test_text_from_files_and_paths_cannot_steer_the_terminal(strop_cli, ask, tmp_path):
    done = strop_cli("inspect", edited_copy(LLAMA, tmp_path / "odd", model_type="\x1b[2J\nok"))
    assert_refused(done, 1, "[2J")
    assert "\x1b" not in done.stderr
    folder = os.fsencode(edited_copy(LLAMA, tmp_path / os.fsdecode(b"caf\xe9")))
    assert ask("inspect", folder)["folder"].endswith("caf\ufffd")
    assert "caf\\xe9\n" in strop_cli("inspect", folder).stdout


def test_bench_machine(ask):
    report = ask("bench", "machine", "-t", 1, *QUICK)
    ceilings = report["ceilings"]
    assert report["machine"]["threads"] == 1
    assert ceilings["read_buffer_bytes"] > 2 * report["machine"]["l3_bytes"]
    turns = [turn for turns in report["timings"]["rounds"] for turn in turns]
    slowest = max(turn["seconds"][0] for turn in turns if turn["name"] == "read bandwidth")
    assert ceilings["read_bytes_per_second"]["min"] == pytest.approx(ceilings["read_buffer_bytes"] / slowest)
    assert ceilings["fp32_flops_per_second"]["min"] > 0 < ceilings["int8_ops_per_second"]["min"]


@pytest.mark.parametrize(("weights", "depth", "peak"), [("exact", 0, "fp32 peak"), ("q4", 30, "int8 peak")])
def test_bench_decode_times_the_work_that_it_counts(ask, weights, depth, peak):
    lengths = ["--prompt", 20, "--tokens", 5, "--depth", depth]
    report = ask("bench", "decode", GPT2, "-w", weights, *lengths, "--profile", *QUICK)
    assert (report["prefill"]["ceiling"], report["decode"]["ceiling"]) == (peak, "read bandwidth")
    assert sum(op["operations"] for op in report["prefill_profile"]) == pytest.approx(report["prefill"]["work"])
    assert sum(op["bytes"] for op in report["decode_profile"]) == pytest.approx(report["decode"]["work"])
    for name, tokens in (("prefill", 20), ("decode", 5)):
        phase = {key: value["median"] for key, value in report[name].items() if isinstance(value, dict)}
        (turn,) = (turn for turn in report["timings"]["rounds"][0] if turn["name"] == name)
        assert phase["tokens_per_second"] == pytest.approx(tokens / turn["seconds"][0])
        assert phase["share_of_ceiling"] == pytest.approx(phase["work_per_second"] / phase["ceiling_per_second"])
    # The bandwidth probe's buffer alone is larger.
    assert report["memory"]["packed_bytes"] < report["memory"]["peak_bytes"] < 200e6


def test_ctrl_c_ends_a_generation(strop_executable, tmp_path):
    endless = edited_copy(LLAMA, tmp_path / "endless", max_position_embeddings=1_000_000)
    command = [strop_executable, "run", endless, "--ids", "1", "-n", "999999"]
    # A background job would inherit an ignored SIGINT.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        try:
            assert process.stdout.read(1).isdigit()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1] == b""
            assert process.returncode == -signal.SIGINT
        finally:
            process.kill()


def test_running_out_of_memory_is_a_message(strop_cli):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (100 << 20, 100 << 20))

    assert_refused(strop_cli("tokenize", LLAMA, input="a" * (120 << 20), preexec_fn=limit_memory), 1, "out of memory")
