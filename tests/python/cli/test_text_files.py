"""Every option that reads a text file gives the clean file's result however the file was saved."""

import bz2
import csv
import gzip
import io
import json
import lzma
import shutil

import pytest
from chat_templates import chat_model
from commands import LINES, QUICK, files_below

import strop

SAVED = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "big-endian utf-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}
TEXT = "".join(line + "\n" for line in LINES)
LATIN_1 = "\n\nGrüße\n".encode("latin-1")


def part(*keys):
    """Picks what does not depend on time from a command's JSON."""

    def pick(value):
        if isinstance(value, list):
            return [found for item in value for found in pick(item)]
        if not isinstance(value, dict):
            return []
        return [found for key, item in value.items() for found in ([item] if key in keys else pick(item))]

    return lambda output, _: pick([json.loads(line) for line in output.splitlines()])


def written(_, folder):
    return files_below(folder / "out")


# Whether the file's lines are separate documents, the call, and its result.
PROSE = {
    "run": (False, "run {llama} --input {file} -n 4 -t 1", part("ids", "prompt_tokens")),
    "tokenize": (False, "tokenize {llama} --input {file}", part("ids")),
    "lens": (False, "lens {llama} --input {file} -t 1 -o out/page.html", written),
    "translate": (True, "translate {translator} --input {file} -n 4 -t 1", part("text", "source_tokens")),
    "bench latency": (True, "bench latency {translator} --input {file} -n 4 -t 1", part("output", "tokens_in")),
    "capture": (True, "capture {llama} --input {file} --tap blocks.0.hook_resid_post -t 1 -o out", written),
    "quantize": (False, "quantize {llama} -w q4 --calibrate {file} --calibration-tokens 64 -t 1 -o out", written),
    "sweep": (False, "sweep {llama} --text {file} -w q4 -o out " + QUICK, part("tokens", "perplexity")),
    "bench layers": (False, "bench layers {llama} --text {file} -w q4 " + QUICK, part("output_error")),
    "bench ple": (False, "bench ple {ple} --text {file} --ple-hot 4 " + QUICK, part("lookups", "hit_rate")),
    "ple-text": (False, "bench ple {ple} --text {text} --ple-text {file} --ple-hot 4 " + QUICK, part("hit_rate")),
}


@pytest.fixture
def result_of(strop_cli, samples, tmp_path):
    def run(call, pick, content, name="sample.txt", status=0):
        """The name "-" sends the content through a pipe."""
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        if name != "-":
            (tmp_path / name).write_bytes(content)
        words = samples.words(call, file=name)
        done = strop_cli(*words, "--json", cwd=tmp_path, input=content if name == "-" else b"", encoding=None)
        assert done.returncode == status, done.stderr
        result = pick(done.stdout, tmp_path) if status == 0 else done.stderr.decode()
        assert result
        return result

    return run


def assert_any_encoding_serves(result_of, call, pick, text, name):
    clean = result_of(call, pick, text.encode(), name)
    for how, save in SAVED.items():
        assert result_of(call, pick, save(text), name) == clean, how
    assert f"{name}: line 3 is not UTF-8" in result_of(call, pick, LATIN_1, name, status=1)
    return clean


@pytest.mark.parametrize("option", PROSE)
def test_prose(result_of, option):
    by_line, call, pick = PROSE[option]
    clean = assert_any_encoding_serves(result_of, call, pick, TEXT, "sample.txt")
    assert result_of(call, pick, b"other words 12 12 12\n" + TEXT.encode()[20:]) != clean
    assert result_of(call, pick, SAVED["utf-16"](TEXT), "-") == clean
    records = "\n" + "\n \n".join(json.dumps({"text": text}) for text in (LINES if by_line else [TEXT.rstrip()]))
    assert result_of(call, pick, SAVED["utf-16"](records), "sample.JSONL") == clean


def table(texts, column, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([["id", column], *enumerate(texts)])
    return out.getvalue().encode()


def zstd(data):
    """A frame of one block that is stored as it is (RFC 8878)."""
    return b"\x28\xb5\x2f\xfd\x00\x58" + (len(data) << 3 | 1).to_bytes(3, "little") + data


@pytest.mark.parametrize("option", [option for option in PROSE if option not in ("ple-text", "lens")])
def test_every_form_gives_the_same_documents(result_of, option):
    _, call, pick = PROSE[option]
    texts = [*LINES, 'He said, "no".']
    records = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    clean = result_of(call, pick, records, "sample.jsonl")
    for name, content, flags in [
        ("sample.json", records, ""),
        ("sample.json", indented([{"body": text} for text in texts]).encode(), "--field body"),
        ("-", "\n".join(map(json.dumps, texts)).encode(), ""),
        ("sample.csv", table(texts, "body"), "--field body"),
        ("-", gzip.compress(table(texts, "text", delimiter="\t")), ""),
        ("sample.jsonl.zst", zstd(records), ""),
    ]:
        assert result_of(f"{call} {flags}", pick, content, name) == clean, (name, content)
    assert "--field" in result_of(call, pick, table(texts, "body"), "-", status=1)
    assert "Parquet" in result_of(call, pick, b"PAR1\x15\x04\x15\x00\x15\x80", "sample.parquet", status=1)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd])
def test_compressed_files_are_read_whole_or_refused(result_of, compress):
    _, call, pick = PROSE["tokenize"]
    packed = compress(TEXT.encode())
    assert result_of(call, pick, packed + packed) == result_of(call, pick, 2 * TEXT.encode())
    assert "damaged" in result_of(call, pick, packed[:-3], status=1)


def test_the_checksum_of_gzip_is_compared(result_of):
    _, call, pick = PROSE["tokenize"]
    stored = gzip.compress(b"the house is small", compresslevel=0)
    assert "damaged" in result_of(call, pick, stored.replace(b"house", b"mouse"), status=1)


@pytest.mark.parametrize("option", ["quantize", "sweep"])
def test_token_ids_stand_for_their_text(result_of, samples, option):
    _, call, pick = PROSE[option]
    tokenizer = strop.Tokenizer(samples.paths["llama"])
    ids = "".join(json.dumps(list(tokenizer.encode(line, add_special_tokens=False))) + "\n" for line in LINES)
    texts = "\n".join(map(json.dumps, LINES))
    assert result_of(call, pick, ids.encode(), "-") == result_of(call, pick, texts.encode(), "sample.jsonl")


def test_token_ids_are_never_read_as_text(result_of):
    ids = b"[1, 2, 3]\n[4, 5]\n"
    for option in ("run", "tokenize", "translate"):
        assert "token ids" in result_of(*PROSE[option][1:], ids, "-", status=1)
    assert result_of(PROSE["run"][1] + " --ids", part("prompt_tokens"), ids, "-") == [3, 2]


def indented(value):
    return json.dumps(value, indent=1) + "\n"


def test_a_policy(result_of, samples):
    policy = (samples.paths["llama"].parents[1] / "policies" / "version-1.json").read_text()
    assert_any_encoding_serves(result_of, "inspect {llama} -w {file}", part("packed_bytes"), policy, "policy.json")


def test_candidates(result_of):
    call = "tune search --shape 4x4x4 --budget 1e-9 -t 1 -o out --config {file}"
    assert_any_encoding_serves(result_of, call, part("schedule"), indented([{"prefetch": 77}]), "config.json")


def test_a_tuning(result_of, samples):
    tuning = indented(json.loads((samples.paths["replayed"] / "tuning.json").read_text()))
    call = "run {llama} a -n 1 -t 1 --tuning {file}"
    assert_any_encoding_serves(result_of, call, part("ids"), tuning, "tuning.json")


def test_benchmark_results(result_of, samples, tmp_path):
    results = samples.run("bench sparse", tmp_path, "--json").stdout
    assert_any_encoding_serves(result_of, "bench sparse --compare {file}", part("cases"), results, "results.json")


def test_a_chat_template(result_of, tmp_path):
    chat_model(tmp_path / "chat")
    template = "{% for message in messages %}\n世界\n{{ message.content }}\n{% endfor %}ü\n"
    call = "run chat a -n 2 -t 1 --temperature 0"
    assert_any_encoding_serves(result_of, call, part("ids", "prompt_tokens"), template, "chat/chat_template.jinja")


def test_python_reads_the_same_way(samples, tmp_path):
    def results(save):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        (tmp_path / "text").write_bytes(save(TEXT))
        (tmp_path / "policy.json").write_bytes(save(indented({"version": 1, "default": "q4"})))
        taps = ["blocks.0.hook_resid_post"]
        model = samples.paths["ple"]
        strop.capture(model, tmp_path / "text", taps, tmp_path / "out", weights=tmp_path / "policy.json", threads=1)
        logits = strop.load(model, tmp_path / "policy.json", ple_text=tmp_path / "text", threads=1).logits([1, 2])
        return files_below(tmp_path / "out"), logits.tolist()

    clean = results(str.encode)
    for how, save in SAVED.items():
        assert results(save) == clean, how
