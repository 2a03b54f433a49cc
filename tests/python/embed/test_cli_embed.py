import json
import subprocess

import numpy as np
import pytest
from recorded_encoders import ENCODERS, LONG

import strop

MODEL = ENCODERS / "bert-older"
LINES = ["The razor is keen.", "", 'Grüße, "世界"']


def numbers(text):
    return np.array([line.split() for line in text.splitlines()], np.float32)


@pytest.fixture(scope="module")
def vectors():
    return strop.load(MODEL).embed(LINES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\r\n".join(LINES).encode("utf-16")),
        ("records.jsonl", "".join(json.dumps({"text": line}) + "\n" for line in LINES).encode()),
        ("table.csv", 'id;text\n1;The razor is keen.\n2;\n3;"Grüße, ""世界"""\n'.encode()),
    ],
    ids=["text", "jsonl", "csv"],
)
def test_each_text_gets_a_line(strop_cli, vectors, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    done = strop_cli("embed", MODEL, "--input", tmp_path / name)
    assert np.array_equal(numbers(done.stdout), vectors)
    assert "1 of 3 texts is blank" in done.stderr


def test_one_text_and_token_ids(ask, vectors):
    ids = strop.Tokenizer(MODEL).encode(LINES[0].lower())
    expected = {"embedding": vectors[0].tolist(), "tokens": len(ids), "truncated": False}
    assert ask("embed", MODEL, LINES[0]) == expected
    assert ask("embed", MODEL, "--format", "jsonl", input=json.dumps(ids)) == expected


def test_npy(strop_cli, vectors, tmp_path):
    done = strop_cli("embed", MODEL, "-o", tmp_path / "v.npy", input="\n".join(LINES * 100))
    assert (done.returncode, done.stdout) == (0, "")
    assert np.array_equal(np.load(tmp_path / "v.npy"), np.tile(vectors, (100, 1)))


def test_a_pipe_is_answered_line_by_line(strop_executable, vectors):
    with subprocess.Popen([strop_executable, "embed", MODEL], stdin=-1, stdout=-1, encoding="utf-8") as process:
        for line, vector in zip(LINES, vectors, strict=True):
            print(line, file=process.stdin, flush=True)
            assert np.array_equal(numbers(process.stdout.readline())[0], vector)


def test_a_long_line_is_named_before_any_output(strop_cli, tmp_path):
    (tmp_path / "in.txt").write_text(f"a\nb\n{LONG}\n")
    done = strop_cli("embed", MODEL, "--input", tmp_path / "in.txt")
    assert (done.returncode, done.stdout) == (1, "")
    assert all(part in done.stderr for part in ("in.txt: line 3", "at most 40", "--truncate"))
    done = strop_cli("embed", MODEL, "--input", tmp_path / "in.txt", "--truncate")
    assert np.array_equal(numbers(done.stdout), strop.load(MODEL).embed(["a", "b", LONG], truncate=True))
    assert "1 of 3 texts was cut to the model's 40 tokens" in done.stderr


def test_rerank(strop_cli, ask):
    folder = ENCODERS / "bert-reranker"
    scores = strop.load(folder).rerank("the razor?", LINES)
    assert np.array_equal(
        numbers(strop_cli("rerank", folder, "the razor?", input="\n".join(LINES)).stdout)[:, 0], scores
    )
    assert ask("rerank", folder, "the razor?", LINES[0])["score"] == scores[0]


@pytest.mark.parametrize("command", ["run {} a", "translate {} a", "bench decode {} --prompt 2 --tokens 1"])
def test_commands_that_generate_refuse_an_encoder(strop_cli, command):
    done = strop_cli(*(word.format(MODEL) for word in command.split()))
    assert done.returncode == 1
    assert "cannot generate text. Use `strop embed`" in done.stderr
