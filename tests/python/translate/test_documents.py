"""Documents through the command and Python. tests/translate/documents_test.cpp has the formats' details."""

import json
import re

import pytest
from document_shapes import DOCUMENTS, SAMPLES, shape_of
from hypothesis import given, settings
from hypothesis import strategies as st
from recorded_translators import with_tokenizer

import strop

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_sample = pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
FILM = DOCUMENTS / "film.srt"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return with_tokenizer(tmp_path_factory.mktemp("translator"))


@pytest.fixture(scope="module")
def model(folder):
    return strop.load(folder, threads=1)


@pytest.fixture(scope="module")
def translate(strop_cli, folder):
    return lambda *arguments, **options: strop_cli("translate", folder, "-t", 1, "-n", 6, *arguments, **options)


def with_each_word_as(replacement, model, source, format):
    """A glossary that has every word decides the whole translation."""
    glossary = dict.fromkeys(re.findall(r"[A-Za-z]+", source), replacement)
    return model.translate_document(source, format, glossary=glossary, max_tokens=1).text


@each_sample
def test_other_parsers_find_the_same_structure(model, translate, path):
    source = path.read_text(encoding="utf-8")
    result = model.translate_file(path, max_tokens=6)
    assert shape_of(result.text, path.suffix) == shape_of(source, path.suffix)
    assert result.text != source and result.output_tokens > 0
    assert translate("--input", path).stdout == result.text
    assert translate("--format", path.suffix[1:], input=source).stdout == result.text


def test_what_pysubs2_passes_over_in_webvtt_is_kept(model):
    source = (DOCUMENTS / "talk.vtt").read_text()
    result = model.translate_document(source, "vtt", max_tokens=6).text
    assert result.startswith(source[: source.index("We are in")]) and "We are in" not in result
    assert re.findall("<[^>]*>|&amp;", result) == re.findall("<[^>]*>|&amp;", source)


@each_sample
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from([*"*_`|#~!&\\[]()<>{}=x. ", "<b>", "-->", "\\N", "1. ", "&lt;"]), max_size=5))
def test_a_translation_cannot_add_markup(model, path, signs):
    source = path.read_text(encoding="utf-8")
    result = with_each_word_as("".join(signs).strip() or "x", model, source, path.suffix[1:])
    assert result != source and shape_of(result, path.suffix) == shape_of(source, path.suffix)


@each_sample
def test_encodings_and_line_ends_give_the_clean_result(model, path, tmp_path):
    source = path.read_text(encoding="utf-8")
    clean = model.translate_file(path, max_tokens=2)
    for encoding, line_end in [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]:
        saved = source.replace("\n", line_end).encode(encoding)
        (tmp_path / path.name.upper()).write_bytes(saved)
        assert model.translate_file(tmp_path / path.name.upper(), max_tokens=2) == clean
        assert model.translate_document(saved, path.suffix[1:], max_tokens=2) == clean


def test_the_output_file_is_whole_or_absent(model, translate, tmp_path):
    output = tmp_path / "new" / "film.srt"
    assert translate("--input", FILM, "-o", output).stdout == ""
    whole = output.read_text()
    assert whole == model.translate_file(FILM, tmp_path / "python.srt", max_tokens=6).text
    assert whole == (tmp_path / "python.srt").read_text()

    damaged = tmp_path / "damaged.srt"
    damaged.write_text(FILM.read_text().replace("00:00:13,000 -->", "00:00:13,000 ->"))
    for arguments in [(), ("-o", output)]:
        done = translate("--input", damaged, *arguments)
        assert (done.returncode, done.stdout) == (1, "") and "damaged.srt: line 22 " in done.stderr
    with pytest.raises(strop.Error, match="line 22 "):
        model.translate_file(damaged, output)

    def interrupt(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.translate_file(FILM, output, progress=interrupt)
    assert list(output.parent.iterdir()) == [output] and output.read_text() == whole


@pytest.mark.parametrize("name", ["film.srt", "lines.txt"])
def test_the_input_is_never_overwritten(model, translate, tmp_path, name):
    source = tmp_path / name
    source.write_bytes(FILM.read_bytes())
    (tmp_path / "link").symlink_to(source)
    assert "this is the input" in translate("--input", source, "-o", tmp_path / "link").stderr
    with source.open() as redirected:
        assert "this is the input" in translate("-o", source, stdin=redirected).stderr
    with pytest.raises(strop.Error, match="this is the input"):
        model.translate_file(source, source)
    assert source.read_bytes() == FILM.read_bytes()


def test_losses_are_reported_with_their_lines(model, translate):
    with pytest.warns(RuntimeWarning, match="first that at line 3"):
        losses = model.translate_file(FILM, max_tokens=6).losses
    assert [loss.line for loss in losses[:3]] == [3, 8, 9] and losses[0].incomplete_sentences > 0
    assert json.loads(translate("--input", FILM, "--json").stdout)["losses"] == [vars(loss) for loss in losses]
    assert re.match("strop: line 3 has .* that the model cut off", translate("--input", FILM).stderr)


def test_progress_rises_to_one(model):
    shares = []
    model.translate_document("<p>Yes" * 600, "html", progress=shares.append, max_tokens=1)
    assert shares == sorted(set(shares)) and len(shares) > 2 and shares[-1] == 1


def test_a_record_with_a_newline_takes_one_line(translate, tmp_path):
    (tmp_path / "in.jsonl").write_text('"One\\ntwo"\n"Three"\n')
    texts = [
        json.loads(line)["text"] for line in translate("--input", tmp_path / "in.jsonl", "--json").stdout.splitlines()
    ]
    done = translate("--input", tmp_path / "in.jsonl", "-o", tmp_path / "out.txt")
    assert "\n" in texts[0] and "--json gives the exact text" in done.stderr
    assert (tmp_path / "out.txt").read_text().splitlines() == [texts[0].replace("\n", "\\n"), texts[1]]


def test_wrong_arguments(model, translate, tmp_path):
    done = translate("--input", FILM, "--format", "pdf")
    assert done.returncode == 2 and "srt, vtt, ass" in done.stderr
    for call, message in [
        (lambda: model.translate_document("a", "pdf"), "format must be srt"),
        (lambda: model.translate_document(1, "html"), "content must be a str"),
        (lambda: model.translate_document(b"a\n\xff", "html"), "line 2 is not UTF-8"),
        (lambda: model.translate_document("a" * (2**25 + 1), "html"), "at most 32 MiB"),
        (lambda: model.translate_file(tmp_path / "film"), "does not tell its format"),
    ]:
        with pytest.raises(strop.Error, match=message):
            call()
