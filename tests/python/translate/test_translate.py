"""Model.translate, `strop translate` and `strop bench latency`, on a tiny random model."""

import http.server
import json
import random
import re
import select
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from recorded_translators import searches, with_tokenizer

import strop

# With these, outputs end at many lengths and differ from source to source.
SETTINGS = {"eos_token_id": [2, 9, 20], "no_repeat_ngram_size": 2}
LINES = ["Hello there.", "", "The other line", "   ", "One more, to the end."]

pytestmark = pytest.mark.filterwarnings("ignore:.*cut off", "ignore:.*U.FFFD")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return with_tokenizer(tmp_path_factory.mktemp("model"), **SETTINGS)


@pytest.fixture(scope="module")
def model(folder):
    return strop.load(folder, threads=1)


def drawn_lines(count: int) -> list[str]:
    draw = random.Random(0)
    words = ["the", "other", "Hello", "there", "to", "line", "12", "one", "here,", "end"]
    return [" ".join(draw.choices(words, k=draw.randint(1, 12))) for _ in range(count)]


def generated(model, sentence: str, **options) -> str:
    cap = 3 * len(model.tokenizer.encode(sentence)) + 10
    return model.generate(sentence, cap, **options).text


@pytest.mark.parametrize("search", searches("flan-t5"), ids=lambda search: "-".join(search["settings"]))
def test_the_step_with_constraints_in_it_agrees_with_generate(tmp_path, search):
    """Greedy `generate`, which is compared with transformers, picks its tokens outside the program."""
    model = strop.load(with_tokenizer(tmp_path, **search["settings"]), threads=1)
    lines = drawn_lines(5)
    for cap in (11, 40):
        for line, text in zip(lines, model.translate(lines, max_tokens=cap), strict=True):
            expected = model.generate(line, cap)
            # A loop, which takes twelve tokens or more, gets a second try.
            repeats = re.search(r"(.+)\1\1", "".join(map(chr, expected.ids)), re.DOTALL)
            if cap < 12 or not repeats:
                assert text == (expected.text.strip() or line)


@pytest.mark.parametrize(("weights", "beams"), [("exact", 1), ("exact", 4), ("q8", 1), ("q4", 3)])
def test_a_line_gives_the_same_output_alone_and_in_any_batch(folder, weights, beams):
    lines = drawn_lines(120 // beams)
    one, two = (strop.load(folder, weights, threads=threads) for threads in (1, 2))
    alone = [one.translations([line], beams=beams)[0] for line in lines]
    assert len({result.text for result in alone}) > len(lines) / 2
    assert two.translations(lines, beams=beams) == alone
    assert one.translations(lines[::-3], beams=beams) == alone[::-3]


def test_no_sentence_of_a_line_vanishes(model):
    sentences = ["Hello there.", "The other one ends!"]
    parts = model.translate(sentences, prefix="to: ")
    assert all(parts) and parts == [generated(model, "to: " + sentence) for sentence in sentences]
    line = " ".join(sentences)
    assert model.translate([line], prefix="to: ")[0].split() == " ".join(parts).split()
    assert model.translate([line], prefix="to: ", split_sentences=False) == [generated(model, "to: " + line)]


def test_an_overlong_sentence_is_split_and_not_cut(model):
    line = " ".join(["the"] * 600)
    (result,) = model.translations([line], max_tokens=1)
    tokens = len(model.tokenizer.encode(line, add_special_tokens=False))
    stop_tokens_of_the_parts = result.source_tokens - tokens
    assert 2 <= stop_tokens_of_the_parts <= 16


def test_a_word_that_repeats_is_capped_by_the_source_and_says_so(tmp_path, strop_cli):
    model = strop.load(with_tokenizer(tmp_path, suppress_tokens=[id for id in range(91) if id != 5]))
    for beams in (1, 4):
        (result,) = model.translations(["Hello"], beams=beams)
        assert (result.text, result.finish_reason) == ("e" * (3 * result.source_tokens + 10), "length")
    with pytest.warns(RuntimeWarning, match=r"1 of 2 .* texts\[1\]"):
        assert model.translate(["", "Hello"], max_tokens=3) == ["", "eee"]
    assert "line 1 was cut off" in strop_cli("translate", tmp_path, "Hello").stderr
    assert json.loads(strop_cli("translate", tmp_path, "Hello", "--json").stdout)["finish_reason"] == "length"


def test_white_space_is_kept(model):
    assert model.translate([]) == []
    assert model.translate(["", " \t", "\u3000"], prefix="to: ") == ["", " \t", "\u3000"]
    first, second = model.translate(["Hello", "there"])
    assert model.translate(["\n Hello\t\r\n\nthere\n"]) == [f"\n {first}\t\r\n\n{second}\n"]


def test_alternatives_leave_the_main_translation_alone(model):
    lines = drawn_lines(8)
    for beams in (1, 4):
        results = model.translations(lines, beams=beams, alternatives=3)
        assert [result.text for result in results] == model.translate(lines, beams=beams)
        assert max(len(result.alternatives) for result in results) == 3
        assert all(len({result.text, *result.alternatives}) == 1 + len(result.alternatives) for result in results)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_protect_and_glossary(strop_cli, folder, model, tmp_path, encoding):
    glossary = tmp_path / "terms.tsv"
    glossary.write_bytes('the end\tdas Ende\r\n\r\n Hello \t"Na, ""du"""\t\r\n'.encode(encoding))
    line, expected = "Hello, ref12 the end", 'Na, "du", ref12 das Ende'
    done = strop_cli("translate", folder, line, "--protect", "ref\\d+", "--protect", "x", "--glossary", glossary)
    assert done.stdout == expected + "\n"
    for terms in (glossary, {"Hello": 'Na, "du"', "the end": "das Ende"}):
        assert model.translate([line], protect=r"ref\d+", glossary=terms) == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [("a\tb\nc,d\n", "line 2: expected a term, a tab"), ("a\tb\tc", "line 1"), ("a\tb\n\na\tc", "line 3.*already has")],
)
def test_a_bad_glossary_names_its_line(model, tmp_path, content, message):
    (tmp_path / "terms.tsv").write_text(content)
    with pytest.raises(strop.Error, match=message):
        model.translate(["a"], glossary=tmp_path / "terms.tsv")


def test_the_checkpoint_chooses_the_beams_and_the_longest_output(tmp_path, model):
    lines = drawn_lines(6)
    own = strop.load(with_tokenizer(tmp_path, num_beams=4, max_length=9, **SETTINGS))
    assert own.translate(lines) == model.translate(lines, beams=4, max_tokens=8) != own.translate(lines, beams=1)


def test_a_search_with_every_token_banned_ends(tmp_path):
    model = strop.load(with_tokenizer(tmp_path, suppress_tokens=list(range(91))))
    assert model.translations(["Hello"], beams=2)[0].finish_reason == "length"


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("Hello", {}, "list of strings"),
        (["a", 1], {}, r"texts\[1\]"),
        (["\ud800"], {}, "surrogate"),
        (["a"], {"beams": 0}, "beams"),
        (["a"], {"beams": 33}, "beams"),
        (["a"], {"max_tokens": -1}, "max_tokens"),
        (["a"], {"prefix": "the " * 20000}, "Shorten the prefix"),
        (["a"], {"alternatives": 32}, "alternatives must be from 0 to 31"),
        (["a"], {"protect": ["(a"]}, r"\(a is not a valid regular expression"),
        (["a"], {"protect": 1}, "protect must be a str"),
        (["a"], {"glossary": ["a"]}, "dict or a path"),
        (["a"], {"glossary": {"a": " "}}, "needs a term and a translation"),
        (["a"], {"glossary": "missing.tsv"}, "missing.tsv"),
        (["a"], {"temperature": 1}, "not an option"),
    ],
)
def test_bad_arguments(model, texts, options, message):
    with pytest.raises(strop.Error, match=message):
        model.translate(texts, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_and_pipes_give_a_line_for_each_line(strop_cli, folder, model, tmp_path, encoding):
    content = "\r\n".join(LINES).encode(encoding)
    (tmp_path / "in.txt").write_bytes(content)
    expected = "".join(text + "\n" for text in model.translate(LINES, prefix="to: ", beams=2))
    command = ["translate", folder, "--prefix", "to: ", "--beams", 2]
    assert strop_cli(*command, "--input", tmp_path / "in.txt").stdout == expected
    assert strop_cli(*command, input=content, encoding=None).stdout.decode() == expected


def test_a_file_of_several_batches(strop_cli, folder, model, tmp_path):
    lines = drawn_lines(700)
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": line}) + "\n" for line in lines))
    done = strop_cli("translate", folder, "--input", tmp_path / "in.jsonl", "-n", 2, "-t", 1, "--json")
    assert [json.loads(line)["text"] for line in done.stdout.splitlines()] == model.translate(lines, max_tokens=2)


def test_each_line_is_answered_before_the_next_is_sent(strop_executable, folder, model):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([strop_executable, "translate", folder], bufsize=0, **pipes) as process:
        for line, expected in zip(LINES, model.translate(LINES), strict=True):
            process.stdin.write(line.encode() + b"\n")
            assert select.select([process.stdout], [], [], 120)[0]
            assert process.stdout.readline().decode() == expected + "\n"
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["a", "--input", "b"], 2, "not both"),
        (["a", "--beams", 0], 2, "--beams"),
        ([b"caf\xe9"], 1, "not UTF-8"),
        (["--input", "missing.txt"], 1, "missing.txt"),
    ],
)
def test_bad_commands(strop_cli, folder, arguments, status, message):
    done = strop_cli("translate", folder, *arguments)
    assert (done.returncode, done.stdout) == (status, "") and message in done.stderr


def test_bench_latency(strop_cli, folder, model, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(LINES))
    command = ["bench", "latency", folder, "--input", tmp_path / "in.txt", "--warm", 7]
    *lines, summary = map(json.loads, strop_cli(*command, "--json", "--profile").stdout.splitlines())
    expected = [(i, r.text, r.source_tokens, r.output_tokens) for i, r in enumerate(model.translations(LINES))]
    assert [(line["id"], line["output"], line["tokens_in"], line["tokens_out"]) for line in lines] == expected
    times = [line["ms"] for line in lines]
    assert [summary[key] for key in ("p50_ms", "p90_ms", "mean_ms", "total_seconds")] == pytest.approx(
        [*np.percentile(times, [50, 90]), np.mean(times), sum(times) / 1000]
    )
    assert min(summary[key] for key in ("load_seconds", "build_seconds", "peak_bytes")) > 0 and summary["machine"]
    calls = {row["op"]: row["calls"] for row in summary["profile"]}
    assert calls["encoder: embed"] == 3 and calls["choose"] == calls["lm_head"]

    plain = strop_cli(*command)
    assert len(plain.stdout.splitlines()) == len(LINES) and "p50" in plain.stderr
    assert "p50" in strop_cli(*command, "-o", tmp_path / "out.jsonl").stdout
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == len(LINES)


class ShoutingServer(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = f"{self.path} {request['model']} {request['messages'][0]['content'].upper()}"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())


def test_the_comparison_gives_each_contender_the_same_lines(folder, model, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(LINES))
    root = Path(__file__).parents[3]
    with http.server.HTTPServer(("127.0.0.1", 0), ShoutingServer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        options = ["--url", f"http://127.0.0.1:{server.server_port}/v1/", "--served-model", "loud", "--prefix", "to: "]
        options += ["--input", tmp_path / "in.txt", "-o", tmp_path, "--rounds", "1", "--warm", "1"]
        subprocess.run(
            [sys.executable, "-m", "bench.translate.compare", folder, *options, "--contenders", "strop:exact"],
            cwd=root,
            check=True,
        )
        server.shutdown()
    turns = json.loads((tmp_path / "results.json").read_text())["turns"]
    assert turns["strop:exact"][0]["outputs"] == model.translate(LINES[::2], "to: ")
    assert turns["server"][0]["outputs"] == [f"/v1/chat/completions loud TO: {line.upper()}" for line in LINES[::2]]
