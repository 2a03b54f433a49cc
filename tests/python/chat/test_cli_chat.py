"""`strop run` with a chat template, and its chat on a terminal."""

import json

import pytest
from chat_templates import LLAMA, TURNS, assistant, chat_model, reference, user
from terminal import chat

import strop


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The tokenizer adds a BOS token, and the template writes one."""
    folder = chat_model(tmp_path_factory.mktemp("chat"), max_position_embeddings=1_000_000)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    bos = max(tokenizer["model"]["vocab"], key=len)
    token = {"id": bos, "ids": [tokenizer["model"]["vocab"][bos]], "tokens": [bos]}
    single = [{"SpecialToken": {"id": bos, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    processor = {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": {bos: token}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"post_processor": processor}))
    return folder


def answer(folder, messages, max_tokens):
    model = strop.load(folder, threads=1)
    ids = model.tokenizer.encode(reference(TURNS, messages), add_special_tokens=False)
    return len(ids), model.generate(ids, max_tokens=max_tokens).text


def test_the_template_is_the_default(strop_cli, folder):
    def run(*arguments):
        result = json.loads(
            strop_cli("run", folder, "Hi", "-n", 9, "-t", 1, "--temperature", 0, "--json", *arguments).stdout
        )
        return result["prompt_tokens"], result["text"]

    model = strop.load(folder, threads=1)
    assert len(model.tokenizer.encode("")) == 1
    assert run() == answer(folder, [user("Hi")], 9)
    assert run("--system", "Be brief") == answer(folder, [{"role": "system", "content": "Be brief"}, user("Hi")], 9)
    assert run("--raw") == (len(model.tokenizer.encode("Hi")), model.generate("Hi", max_tokens=9).text)


def test_refusals(strop_cli, folder, tmp_path):
    broken = chat_model(tmp_path, "{% import 'x' %}")
    for arguments, status, named in [
        ((folder, "Hi", "--system", "a", "--raw"), 2, "--raw"),
        ((LLAMA, "Hi", "--system", "a"), 1, "no chat template"),
        ((folder, "forbidden"), 1, "that word is not allowed"),
        ((folder, b"\xff"), 1, "UTF-8"),
        ((broken, "Hi"), 1, "'import' is not supported"),
    ]:
        done = strop_cli("run", *arguments)
        assert (done.returncode, done.stdout) == (status, "") and named in done.stderr
    assert strop_cli("run", broken, "Hi", "--raw", "-n", 1).returncode == 0


def test_a_chat_keeps_its_history_and_its_cache(strop_executable, folder):
    with chat(strop_executable, folder, "-n", 6, "--json") as terminal:
        first = terminal.ask("Hi")
        assert "that word is not allowed" in terminal.type("forbidden\n")
        second = terminal.ask("Two\nlines")
        terminal.type("/clear\n")
        again = terminal.ask("Hi")
    assert (first["prompt_tokens"], first["text"]) == answer(folder, [user("Hi")], 6)
    history = [user("Hi"), assistant(first["text"]), user("Two\nlines")]
    assert (second["prompt_tokens"], second["text"]) == answer(folder, history, 6)
    assert first["cached_tokens"] == 0 and second["cached_tokens"] >= first["prompt_tokens"] - 1
    assert (again["prompt_tokens"], again["text"]) == (first["prompt_tokens"], first["text"])


def test_ctrl_c_stops_the_answer_and_not_the_chat(strop_executable, folder):
    with chat(strop_executable, folder, "-n", 900_000) as terminal:
        terminal.type("Hi\n", rb"Hi\r\n.{20}")
        assert "Cut off" not in terminal.type("\x03")
        assert "Ctrl-D ends the chat" in terminal.type("unsent\x03")
        assert "not allowed" in terminal.type("forbidden\n")
