"""The chat's keys, commands and screen, in a pseudo-terminal."""

import json
import os
import re
import signal

import pytest
from chat_templates import TURNS, assistant, chat_model, reference, user
from scripted import scripted_model
from terminal import PROMPT, chat, on_terminal

import strop

UP, LEFT, HOME, DELETE = "\x1b[A", "\x1b[D", "\x1b[H", "\x1b[3~"
# The error shows exactly what the model would have been sent.
TELLING = "{{ raise_exception(messages[-1].content | tojson(ensure_ascii=true)) }}"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("chat"), max_position_embeddings=1_000_000)


@pytest.fixture(scope="module")
def telling(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("telling"), TELLING)


def sent(terminal, keys):
    (message,) = re.findall(r'line 1: .*?(".*")', terminal.type(keys, rb"line 1: .*" + PROMPT))
    return json.loads(message)


@pytest.mark.parametrize("env", [{"LC_ALL": "C"}, {"LC_ALL": "C.UTF-8", "TERM": "dumb"}])
def test_editing_and_history(strop_executable, telling, env, tmp_path):
    with chat(strop_executable, telling, env=env | {"HOME": str(tmp_path), "STROP_CACHE": str(tmp_path)}) as terminal:
        assert sent(terminal, f"Hllo{LEFT * 3}e\r") == "Hello"
        assert sent(terminal, f"x東京é\x7f{HOME}{DELETE}\r") == "東京"
        assert sent(terminal, f"{UP}{UP} you all\x17\r") == "Hello you "
        assert sent(terminal, f"{UP}{UP}\udcff\r") == "東京\ufffd"
        assert sent(terminal, "\x12Hello y\x05 now\r") == "Hello you now"
    assert list(tmp_path.iterdir()) == []


def test_several_lines_are_one_message(strop_executable, telling):
    block = "/bye\n\tone \\\n\n東 two"
    with chat(strop_executable, telling) as terminal:
        for line_end in ("\r", "\n", "\r\n"):
            terminal.type("See: " + pasted(block.replace("\n", line_end) + line_end), rb"two")
            assert sent(terminal, "Why?\r") == f"See: {block}\nWhy?"
            assert sent(terminal, (block + "\n").replace("\n", line_end)) == block
        assert sent(terminal, UP + "\r") == block
        assert sent(terminal, pasted("a\x1b[2J\x04b") + "\r") == "a\x1b[2J\x04b"
        assert sent(terminal, "one\x1b\rtwo\r") == "one\ntwo"
        terminal.type("one\\\r", rb"\. $")
        assert sent(terminal, "two\r") == "one\ntwo"
        for line in ('"""', "/clear", ""):
            terminal.type(line + "\r", rb"\. $")
        assert sent(terminal, 'end"""\r') == "/clear\n\nend"
        assert sent(terminal, '"""/bye"""\r') == "/bye"
        assert sent(terminal, '"""Docstring."""\rimport os\r') == '"""Docstring."""\nimport os'
        assert sent(terminal, "/etc/hosts is what?\r") == "/etc/hosts is what?"


def test_a_long_message_arrives_whole(strop_executable, folder):
    text = "0123456789" * 600
    with chat(strop_executable, folder, "-n", 0, "--json") as terminal:
        expected = strop.Tokenizer(folder).encode(reference(TURNS, [user(text)]), add_special_tokens=False)
        assert terminal.ask(pasted(text))["prompt_tokens"] == len(expected)


def test_commands(strop_executable, folder):
    model = strop.load(folder, threads=1)
    with chat(strop_executable, folder, "--json") as terminal:
        assert all(command in terminal.type("/help\r") for command in ("/set", "/stats", "/clear", "/bye", '"""'))
        for setting in ("max-tokens 7", "parameter temperature 1.5", "top_k 9", "seed 3", "system Be brief"):
            assert " is now " in terminal.type(f"/set {setting}\r")
        for line, named in [
            ("/set temperature -1", "temperature must be"),
            ("/set top-k many", "whole number"),
            ("/set colour red", "no setting"),
            ("/sett", "no command /sett"),
        ]:
            assert named in terminal.type(line + "\r")
        assert re.search(r"system +Be brief\s+temperature +1.5\s+top-k +9", terminal.type("/set\r"))
        messages = [{"role": "system", "content": "Be brief"}, user("Hi")]
        assert terminal.ask("Hi")["text"] == model.chat(messages, max_tokens=7, temperature=1.5, top_k=9, seed=3).text
        os.write(terminal.descriptor, b"/bye\r")
        assert terminal.exit_status() == 0


def test_statistics_come_only_on_request_but_a_cut_is_always_told(strop_executable, folder):
    with chat(strop_executable, folder, "-n", 3) as terminal:
        shown = terminal.type("Hi\r")
        assert "tokens/s" not in shown and "Cut off after 3 tokens" in shown
        assert "output 3 tokens" in terminal.type("/stats\r")
        terminal.type("/set stats on\r")
        assert "tokens/s" in terminal.type("Hi\r", rb"Cut off.*" + PROMPT)
    with chat(strop_executable, folder, "-n", 3, "--stats") as terminal:
        assert "tokens/s" in terminal.type("Hi\r", rb"Cut off.*" + PROMPT)


def test_a_full_context_offers_to_drop_the_oldest_turns(strop_executable, tmp_path):
    folder = chat_model(tmp_path, max_position_embeddings=120)
    tokenizer = strop.Tokenizer(folder)
    system, question = {"role": "system", "content": "S"}, rb"oldest (\d) of its 3 turns\? \[Y/n\] $"
    with chat(strop_executable, folder, "-n", 1, "--json", "--system", "S") as terminal:
        turns = [[user(digit * 25), assistant(terminal.ask(digit * 25)["text"])] for digit in "789"]
        assert "Shorten it" in terminal.type("6" * 150 + "\r")
        terminal.type("6" * 25 + "\r", question)
        assert "not sent" in terminal.type("n\r")
        dropped = int(re.search(question.decode(), terminal.type(UP + "\r", question))[1])
        kept = [system, *sum(turns[dropped:], []), user("6" * 25)]
        assert 0 < dropped < 3
        assert terminal.ask("")["prompt_tokens"] == len(tokenizer.encode(reference(TURNS, kept)))


def test_the_models_text_cannot_steer_the_terminal(strop_executable, strop_cli, tmp_path):
    words = ["\x1b]52;c;eA==\x07", "</think>", "\x1b[2J", "\x9b1m", "\rhid\x08", "\u202e", "a\tb\nc"]
    folder = scripted_model(tmp_path, ["<think>", *words, "<|stop|>"])
    with chat(strop_executable, folder, env={"NO_COLOR": "1"}) as terminal:
        shown = terminal.type("Hi\r")
    with on_terminal(strop_executable, "run", folder, "Hi", "-t", 1, env={"NO_COLOR": "1"}) as terminal:
        single = terminal.read_until(None)
    for text in (shown, single):
        assert r"\x1b]52;c;eA==\x07" in text and r"\x1b[2J\u009b1mhid\x08\u202e" + "a\tb\r\nc" in text
    assert strop_cli("run", folder, "Hi", encoding=None).stdout.decode() == "".join(words[2:]) + "\n"


def test_a_long_wait_is_shown_and_leaves_no_trace(strop_executable, folder, tmp_path):
    (tmp_path / "long").write_text("\x7f" * 900_000)
    with on_terminal(strop_executable, "run", folder, "--input", tmp_path / "long", "-t", 1) as terminal:
        terminal.read_until(rb"reading the prompt")
    with chat(strop_executable, folder, "-n", 900_000, "--json") as terminal:
        terminal.type("Hi\r", rb"writing, \d+ s.*\x1b8$")
        assert "writing" in terminal.screen
        terminal.type("\x03")
        assert "writing" not in terminal.screen


def test_the_terminal_gets_its_modes_back(strop_executable, folder):
    with chat(strop_executable, folder) as terminal:
        assert not terminal.is_in_line_mode()
        os.kill(terminal.child, signal.SIGTERM)
        assert terminal.read_until(None) == "\x1b[?2004l" and terminal.is_in_line_mode()
        assert terminal.exit_status() == -signal.SIGTERM


def test_ctrl_z_and_redirected_streams(strop_executable, folder, tmp_path):
    with on_terminal("bash", "--norc", "+o", "history", env={"PS1": "$ "}) as terminal:
        terminal.read_until(rb"\$ $")
        terminal.type(f"{strop_executable} run {folder} -t 1 -n 2 --json >{tmp_path}/out 2>/dev/null\r", rb"h> $")
        terminal.type("Hx", rb"Hx")
        terminal.type("\x1a", rb"Stopped.*\$ $")
        terminal.type("fg\r", rb"> Hx$")
        terminal.type("\x7fi\r", rb"h> $")
        terminal.type("\x04", rb"\$ $")
    expected = strop.Tokenizer(folder).encode(reference(TURNS, [user("Hi")]))
    assert json.loads((tmp_path / "out").read_text())["prompt_tokens"] == len(expected)
