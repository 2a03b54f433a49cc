"""`strop run` with both a prompt and standard input, and with a prompt that lacks its quotes."""

import contextlib
import json
import os
import select
import subprocess
import time

import pytest
from chat_templates import LLAMA, chat_model
from outcomes import assert_refused


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    folder = chat_model(tmp_path_factory.mktemp("chat"))
    return ["run", str(folder), "--temperature", "0", "-t", "1"]


def gist(result):
    return result["prompt_tokens"], result["text"]


def start(executable, *arguments, stdout=subprocess.PIPE):
    pipes = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": subprocess.PIPE}
    return subprocess.Popen([executable, *arguments], text=True, errors="replace", **pipes)


def test_piped_text_goes_before_the_prompt(ask, arguments, tmp_path):
    def run(prompt, **options):
        return gist(ask(*arguments, prompt, "-n", 5, **options))

    both = run("Secret\n\nWhich?")
    assert run("Which?", input="Secret\n") == both
    assert run("Which?", input="") == run("Which?") != both
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbfSecret\r\n")
    with (tmp_path / "text").open("rb", buffering=0) as file:
        assert run("Which?", stdin=file) == both
        # As in a shell's `while read` loop, whose other lines must stay unread.
        file.seek(5)
        assert run("Which?", stdin=file) == run("Which?") and file.tell() == 5


def test_a_slow_writer_is_waited_for(strop_executable, ask, arguments):
    with start(strop_executable, *arguments, "Which?", "-n", "5", "--json", "--input", "-") as promised:
        # This one gives up on its pipe, so the other has waited longer than a pipe gets unasked.
        with start(strop_executable, *arguments, "Which?", "-n", "5", "--json") as merely_open:
            assert merely_open.wait(120) == 0 and "--input -" in merely_open.stderr.read()
            assert gist(json.load(merely_open.stdout)) == gist(ask(*arguments, "Which?", "-n", 5))
        time.sleep(0.2)
        result = json.loads(promised.communicate("Secret", 120)[0])
    assert gist(result) == gist(ask(*arguments, "Secret\n\nWhich?", "-n", 5))


def test_text_that_comes_too_late_is_an_error(strop_executable, arguments):
    # A full pipe holds the answer back until the text has been sent.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b" ")
    os.set_blocking(writer, True)
    with (
        start(strop_executable, *arguments, "Which?", "-n", "5", stdout=writer) as process,
        open(reader, "rb") as output,
    ):
        os.close(writer)
        assert select.select([process.stderr], [], [], 120)[0] and "nothing came" in process.stderr.readline()
        print("Secret", file=process.stdin, flush=True)
        output.read()
        notes = process.stderr.read()
    assert process.returncode == 1 and "--input -" in notes.splitlines()[-1]


@pytest.mark.parametrize("command", ["run", "tokenize", "translate"])
def test_an_unquoted_prompt(strop_cli, command):
    assert_refused(strop_cli(command, LLAMA, "why", "is", "the", "sky", "blue"), 2, 'in quotes: "why is the sky blue"')
    assert "quotes" not in strop_cli(command, LLAMA, "why", "--colour").stderr
