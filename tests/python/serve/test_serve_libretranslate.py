"""LibreTranslate's documents, detection and files, and how each protocol reports a loss."""

import json
from urllib.parse import unquote

import pytest
from document_shapes import DOCUMENTS
from libretranslatepy import LibreTranslateAPI
from recorded_translators import with_tokenizer
from serving import serving, wire

import strop

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ENGLISH = "The razor is sharp, and the barber has worked in this town for many years."
FRENCH = "Le rasoir est tranchant, et le barbier travaille dans cette ville depuis longtemps."
GERMAN = "Das Rasiermesser ist scharf, und der Barbier arbeitet seit vielen Jahren in dieser Stadt."
OPTIONS = {"target": "de", "max_tokens": 4}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tasks = {f"translation_{pair}": {"prefix": f"{pair}: "} for pair in ("en_to_de", "fr_to_de")}
    return with_tokenizer(tmp_path_factory.mktemp("translator"), task_specific_params=tasks)


@pytest.fixture(scope="module")
def model(folder):
    return strop.load(folder, threads=1)


@pytest.fixture(scope="module")
def server(strop_executable, folder):
    with serving(strop_executable, folder, "--from", "en", "--to", "de", "-n", 4) as running:
        yield running


def upload(name, content, **fields):
    parts = [f'name="{field}"\r\n\r\n{text}'.encode() for field, text in fields.items()]
    parts.append(f'name="file"; filename="{name}"\r\n\r\n'.encode() + content)
    body = b"".join(b"--edge\r\nContent-Disposition: form-data; %b\r\n" % part for part in parts) + b"--edge--\r\n"
    return {"path": "/translate_file", "body": body, "Content_Type": "multipart/form-data; boundary=edge"}


def test_libretranslatepy(server, model, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    client = LibreTranslateAPI(server.url)
    assert client.translate(FRENCH, "fr", "de") == model.translate([FRENCH], source="fr", **OPTIONS)[0]
    assert [language["code"] for language in client.languages()] == ["en", "fr", "de"]
    for text, code in [
        (ENGLISH, "en"),
        (GERMAN, "de"),
        ("今日はいい天気ですね。", "ja"),
        ("שלום, מה שלומך היום?", "he"),
    ]:
        best = client.detect(text)[0]
        assert best["language"] == code and best["confidence"] > 40
    assert client.detect("123 \x01") == [{"confidence": 0, "language": "en"}]


def test_the_source_is_detected_for_each_text(server, model):
    texts = [ENGLISH, FRENCH, GERMAN, "Ciao"]
    reply = server.post("/translate", {"q": texts, "source": "auto", "target": "de", "format": ""}).json
    assert [found["language"] for found in reply["detectedLanguage"]] == ["en", "fr", "de", "en"]
    english, doubtful = model.translate([ENGLISH, "Ciao"], source="en", **OPTIONS)
    assert reply["translatedText"] == [english, *model.translate([FRENCH], source="fr", **OPTIONS), GERMAN, doubtful]
    assert "detectedLanguage" not in server.post("/translate", {"q": FRENCH, "source": "en"}).json
    refusal = server.post("/translate", {"q": "今日はいい天気ですね。散歩に行きましょうか。", "source": "auto"})
    assert refusal.status == 400 and "Japanese" in refusal.json["error"]


def test_html(server, model):
    page = f"<script>var english = '{ENGLISH * 3}';</script><p>{FRENCH}</p>"
    reply = server.post("/translate", {"q": page, "source": "auto", "format": "html", "alternatives": 3}).json
    assert reply["translatedText"] == model.translate_document(page, "html", source="fr", **OPTIONS).text != page
    assert (reply["detectedLanguage"]["language"], reply["alternatives"]) == ("fr", [])


def test_alternatives(strop_executable, tmp_path):
    folder = with_tokenizer(tmp_path, eos_token_id=[2, 9, 20], no_repeat_ngram_size=2, min_length=8)
    texts = ["The razor is sharp.", "Yes"]
    expected = [list(result.alternatives) for result in strop.load(folder).translations(texts, alternatives=3)]
    assert any(expected)
    with serving(strop_executable, folder) as server:
        assert server.post("/translate", {"q": texts, "alternatives": 3}).json["alternatives"] == expected
        assert server.post("/translate?q=Yes&alternatives=3", b"").json["alternatives"] == expected[1]


def test_settings(server):
    settings = server.get("/frontend/settings").json
    assert settings["language"] == {
        "source": {"code": "en", "name": "English"},
        "target": {"code": "de", "name": "German"},
    }
    assert settings["filesTranslation"] and not settings["keyRequired"]
    assert {".txt", ".srt", ".html"} <= set(settings["supportedFilesFormat"])


@pytest.mark.parametrize(("name", "saved_as"), [("film.srt", "film_de.srt"), ("../ä; b=%0d'.TXT", "ä; b=%0d'_de.TXT")])
def test_a_file_is_translated_and_fetched(server, model, name, saved_as):
    source = (DOCUMENTS / "film.srt").read_text()
    request = upload(name, source.encode("utf-16"), source="auto", target="de")
    url = server.post(**request, Host=f"127.0.0.1:{server.port}").json["translatedFileUrl"]
    assert url.startswith(f"{server.url}/download_file/")
    answer = server.get(url.removeprefix(server.url))
    assert answer.body.decode() == model.translate_document(source, name[-3:], source="en", **OPTIONS).text
    kind, plain, extended = answer.headers["Content-Disposition"].split("; ")
    assert (kind, unquote(extended)) == ("attachment", f"filename*=UTF-8''{saved_as}") and plain.isascii()


@pytest.mark.parametrize(
    ("forwarded", "scheme"), [("https", "https"), ("HTTPS, http", "https"), ("http", "http"), ("httpsx", "http")]
)
def test_a_file_has_the_scheme_that_the_proxy_was_reached_by(server, forwarded, scheme):
    reply = server.post(**upload("a.txt", b"Yes"), Host="localhost", X_Forwarded_Proto=forwarded).json
    assert reply["translatedFileUrl"].startswith(f"{scheme}://localhost/download_file/")


def test_refusals(server):
    for request, status, named in [
        (wire(**upload("film.srt", b"1\nsoon\n")), 400, "film.srt: line 2"),
        (wire(**upload("book.pdf", b"a")), 400, ".srt"),
        (wire(**upload("a" * 300 + ".txt", b"a")), 400, "255 bytes"),
        (wire("/translate_file", {}), 400, "file is missing"),
        (wire("/download_file/0.film.srt", method="GET"), 404, "expired"),
        (wire("/detect", {}), 400, "q is missing"),
        (wire("/", {"message": "translate batch"}), 400, "batch is missing"),
    ]:
        answer = server.send(request)
        assert answer.status == status and named in answer.json["error"], answer.body


def test_every_protocol_reports_a_loss(server, model):
    count = model.translations([ENGLISH], source="en", **OPTIONS)[0].incomplete_sentences
    cut = {"incomplete_sentences": count, "unknown_characters": 0}
    libre = server.post("/translate", {"q": ["42", ENGLISH]})
    assert libre.json["losses"] == [{"index": 1} | cut]
    assert server.post("/translate", {"q": f"\n<p>{ENGLISH}", "format": "html"}).json["losses"] == [
        {"index": 0, "line": 2} | cut
    ]
    assert server.post(**upload("a.md", ENGLISH.encode())).json["losses"] == [{"index": 0, "line": 1} | cut]
    sugoi = server.post("/", {"message": "translate sentences", "content": ENGLISH})
    assert libre.headers["Strop-Incomplete-Sentences"] == sugoi.headers["Strop-Incomplete-Sentences"] == str(count)
    choice = server.post("/v1/completions", {"max_tokens": 99, "prompt": ENGLISH}).json["choices"][0]
    assert (choice["finish_reason"], choice["losses"]) == ("length", cut)
    events = (
        server.post("/v1/completions", {"max_tokens": 99, "prompt": ENGLISH, "stream": True})
        .body.decode()
        .split("data: ")
    )
    assert json.loads(events[-2])["choices"][0]["losses"] == cut

    whole = server.post("/translate", {"q": "42"})
    assert whole.json == {"translatedText": "42"} and "Strop-Incomplete-Sentences" not in whole.headers
