"""Each limit in docs/reference/limits.md, at it and past it. Every command runs under caps on memory and CPU time."""

import json
import os
import resource
import shutil
import subprocess
import sys

import pytest
from chat_templates import chat_model, user
from limited import MB, caps, output, refusal
from recorded import MODELS
from serving import serving, wire

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the caps")

LLAMA = MODELS / "llama"
MIB = 2**20
TAP = ["--tap", "blocks.0.hook_resid_post"]


@pytest.fixture
def folder(tmp_path):
    """Removed at once, since some tests leave hundreds of megabytes in it."""
    yield shutil.copytree(LLAMA, tmp_path / "llama")
    shutil.rmtree(tmp_path)


@pytest.fixture
def capped(strop_cli):
    """The cap is on allocated memory, and so leaves out mapped files."""

    def run(*arguments, megabytes=100, seconds=5, **options):
        threads = [] if arguments[0] in ("inspect", "tokenize") else ["-t", 1]
        return strop_cli(*arguments, *threads, **options, **caps(megabytes, seconds, resource.RLIMIT_DATA))

    return run


def edit_header(folder, edit):
    content = (LLAMA / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = edit(content[8:end])
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + content[end:])


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_header_size(capped, folder):
    edit_header(folder, lambda header: header.ljust(100 * MB))
    output(capped("inspect", folder, megabytes=400, seconds=20))
    with (folder / "model.safetensors").open("r+b") as file:
        file.write((100 * MB + 1).to_bytes(8, "little"))
    assert "the limit is 100000000" in refusal(capped("inspect", folder))


def test_a_long_name_over_many_values_costs_only_their_sum(capped, folder):
    entry = {"x" * (4 * MB): {"dtype": "F32", "shape": [0] * 200_000, "data_offsets": [0, 0]}}
    edit_header(folder, lambda header: json.dumps(json.loads(header) | entry).encode())
    output(capped("run", folder, "Hi", "-n", 1, megabytes=200))


def test_a_long_list_of_stop_tokens(capped, folder):
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(1000, 400_000))}))
    output(capped("run", folder, "Hi", "-n", 1, megabytes=200))


def test_json_depth(capped, folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"unused": nested(127)}))
    output(capped("inspect", folder))
    for text in (json.dumps(config | {"unused": nested(128)}), "[" * (10 * MB)):
        (folder / "config.json").write_text(text)
        assert "deeper than 128 levels" in refusal(capped("inspect", folder))


@pytest.mark.parametrize(
    ("name", "limit", "named"), [("config.json", 256 * MIB, "256 MiB"), ("tokenizer.json", 1024 * MIB, "1 GiB")]
)
def test_file_sizes(capped, folder, name, limit, named):
    os.truncate(folder / name, limit + 1)
    assert named in refusal(capped("run", folder, "Hi"))


def test_text_size(capped, folder):
    text = folder / "text.txt"
    text.touch()
    os.truncate(text, 1024 * MIB + 1)
    assert "longer than 1 GiB" in refusal(capped("tokenize", folder, "--input", text))


def test_line_length(capped, folder):
    text = folder / "text.txt"
    capture = ["capture", folder, "--input", text, *TAP, "--dry-run", "-o", folder / "acts"]
    text.write_bytes(b"Hello\n" + b" " * (128 * MIB))
    output(capped(*capture, megabytes=500, seconds=20))
    with text.open("ab") as file:
        file.write(b" ")
    assert "line 2 is longer than 128 MiB" in refusal(capped(*capture, megabytes=500, seconds=20))


def test_context(capped, folder):
    output(capped("run", folder, "--ids", "-n", 1, input="1 " * 2048))
    assert "2049 tokens, but the model's context holds 2048" in refusal(
        capped("run", folder, "--ids", input="1 " * 2049)
    )


@pytest.mark.parametrize("raw", [[], ["--raw"]], ids=["chat", "raw"])
def test_a_huge_prompt_is_refused_without_being_tokenised(capped, folder, raw):
    (folder / "text.txt").write_text("the" * (5 * MB))
    assert "context holds 2048" in refusal(capped("run", chat_model(folder), *raw, "--input", folder / "text.txt"))


def test_template_size(capped, folder):
    output(capped("run", chat_model(folder, "Hi{#".ljust(MIB - 2) + "#}"), "Hi", "-n", 1))
    assert "larger than 1 MiB" in refusal(capped("run", chat_model(folder, "x" * (MIB + 1)), "Hi"))


def test_a_sweep_reads_only_the_text_that_it_scores(capped, folder):
    quick = ["-w", "q8", "--tokens", 64, "--rounds", 1, "--sample-ms", 0, "--warmup-ms", 0]
    with subprocess.Popen(["yes", "Some words to read."], stdout=subprocess.PIPE) as endless:
        output(capped("sweep", folder, "--text", "-", *quick, "-o", folder / "out", stdin=endless.stdout))


def test_calibration_holds_only_a_sample_of_its_text(capped, folder):
    (folder / "text.txt").write_text("Some words to read.\n" * (3 * MB))
    calibrate = ["--calibrate", folder / "text.txt", "--calibration-tokens", 512]
    output(capped("quantize", folder, "-w", "q4", *calibrate, "-o", folder.parent / "q4", megabytes=130, seconds=20))


def test_requests(strop_executable, folder):
    def padded_head(size):
        headers = {f"X{i}": "y" * 4000 for i in range(8)}
        spare = size - len(wire("/health", method="GET", **headers, Pad=""))
        return wire("/health", method="GET", **headers, Pad="y" * spare)

    def chat(**more):
        return json.dumps({"messages": [user("Hi")], "max_tokens": 1} | more).encode()

    route = "/v1/chat/completions"
    with serving(strop_executable, chat_model(folder)) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (300 * MB, 300 * MB))
        resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (10, 10))
        assert [server.post(route, chat().ljust(size)).status for size in (4 * MIB, 4 * MIB + 1)] == [200, 413]
        assert [server.send(padded_head(size)).status for size in (32768, 32769)] == [200, 431]
        assert [server.post(route, chat(metadata=nested(depth))).status for depth in (127, 128)] == [200, 400]
        lengths = [server.post("/v1/completions", {"prompt": [1] * size, "max_tokens": 1}) for size in (2048, 2049)]
        assert [answer.status for answer in lengths] == [200, 400]
        # Bodies of a megabyte in as many parts as can be. So many variables use up the template's steps.
        assert server.post(route, chat(chat_template_kwargs={f"{i:x}": 0 for i in range(80_000)})).status == 400
        assert (
            server.post(route, chat(messages=[user("a")] * 30_000)).json["error"]["code"] == "context_length_exceeded"
        )
