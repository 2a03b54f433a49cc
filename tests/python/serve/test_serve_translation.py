"""The LibreTranslate, Sugoi and OpenAI routes of a translation model."""

import json
from urllib.parse import urlencode

import openai
import pytest
from chat_templates import SYSTEM, assistant, user
from recorded_translators import with_tokenizer
from serving import serving, wire

import strop

pytestmark = pytest.mark.filterwarnings("ignore:.*cut off", "ignore:deprecated")

# With these, outputs differ from source to source.
SETTINGS = {"eos_token_id": [2, 9, 20], "no_repeat_ngram_size": 2, "min_length": 8}
PREFIXES = {"de": "to German: ", "fr": "French, please: "}
LINES = ["The razor is sharp.", "", "A strop = 100% leather & café"]
FORM = "application/x-www-form-urlencoded"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = with_tokenizer(tmp_path_factory.mktemp("translator"), **SETTINGS)
    tasks = {f"translation_en_to_{code}": {"prefix": prefix} for code, prefix in PREFIXES.items()}
    config = json.loads((folder / "config.json").read_text()) | {"task_specific_params": tasks}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    model = strop.load(folder, threads=1)
    results = {code: model.translate(LINES, prefix=prefix) for code, prefix in PREFIXES.items()}
    assert results["de"] != results["fr"] and len(set(results["de"])) == 3
    return results


@pytest.fixture(scope="module")
def server(strop_executable, folder):
    with serving(strop_executable, folder, "--to", "de", "--parallel", 1, "--max-queue", 0) as running:
        yield running


def multipart(**fields):
    parts = [
        f'--edge\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{text}\r\n' for name, text in fields.items()
    ]
    return wire(
        "/translate", ("".join(parts) + "--edge--\r\n").encode(), Content_Type="multipart/form-data; boundary=edge"
    )


def test_libretranslate(server, expected):
    fields = {"q": LINES[2], "source": "en", "target": "fr", "format": "text", "alternatives": 0, "api_key": ""}
    for request in [
        wire("/translate", fields),
        wire("/translate", fields | {"format": ""}),
        wire("/translate", urlencode(fields).encode(), Content_Type=FORM),
        wire("/translate?" + urlencode(fields)),
        multipart(**fields),
    ]:
        assert server.send(request).json == {"translatedText": expected["fr"][2]}
    assert server.post("/translate", {"q": LINES}).json == {"translatedText": expected["de"]}
    repeated = urlencode({"q": LINES * 2}, doseq=True).replace("%3D", "=").encode()
    assert server.post("/translate", repeated, Content_Type=FORM).json == {"translatedText": expected["de"] * 2}
    assert server.get("/languages").json == [
        {"code": "en", "name": "English", "targets": ["de", "fr"]},
        {"code": "de", "name": "German", "targets": []},
        {"code": "fr", "name": "French", "targets": []},
    ]


def test_sugoi(server, expected):
    for content, result in [(LINES[0], expected["de"][0]), (LINES, expected["de"]), ([], [])]:
        assert server.post("/", {"message": "translate sentences", "content": content}).json == result
    for extra in ({"batch": LINES}, {"batch": LINES, "content": LINES[0]}, {"content": LINES}):
        assert server.post("/", {"message": "translate batch"} | extra).json == expected["de"]
    assert server.post("/", {"message": "check if server is ready"}).status == 200


def test_errors_have_their_protocols_form(server):
    for request, status, named in [
        (wire("/translate", {"source": "en"}), 400, "q is missing"),
        (wire("/translate", {"q": ["a", 1]}), 400, "q[1]"),
        (wire("/translate", {"q": "a", "target": "ja"}), 400, "en to de"),
        (wire("/translate", {"q": "a", "format": "pdf"}), 400, "text or html"),
        (wire("/translate", {"q": "a", "alternatives": "many"}), 400, "alternatives"),
        (wire("/translate", b"q=%FF", Content_Type=FORM), 400, "UTF-8"),
        (wire("/translate", Content_Length=2**23), 413, "--max-body"),
        (multipart(q="a" * 2**22), 413, "--max-body"),
        (multipart(**{"n" * 500_000: "a"}), 400, "q is missing"),
        (wire("/translate", b"--b\r\n\r\na", Content_Type="multipart/form-data; boundary=b"), 400, "cut short"),
        (wire("/", {"message": "close server"}), 400, "translate sentences"),
        (wire("/", b"{"), 400, "not valid JSON"),
    ]:
        answer = server.send(request)
        assert answer.status == status and named in answer.json["error"], answer.body


def test_a_busy_translator_refuses_and_a_disconnect_frees_it(server):
    with server.open(wire("/translate", {"q": ["The razor is sharp"] * 40_000})):
        server.await_requests(1)
        answer = server.post("/translate", {"q": "a"})
        assert answer.status == 429 and "queue" in answer.json["error"]
    server.await_requests(0)


def test_chat_translates_the_last_user_message_line_by_line(server, expected):
    first, _, last = expected["de"]
    messages = [SYSTEM, user("Earlier"), assistant("Früher"), user("\r\n".join(LINES))]

    def chat(**options):
        return server.client().chat.completions.create(model="any", messages=messages, temperature=0.3, **options)

    whole = chat(max_tokens=4096)
    assert whole.choices[0].message.content == f"{first}\r\n\r\n{last}"
    assert [chunk.choices[0].delta.content for chunk in chat(stream=True)] == ["", first + "\r\n", "\r\n", last, None]
    assert chat(stop="\r").choices[0].message.content == first
    cut = chat(max_tokens=2)
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 2)
    assert whole.usage.completion_tokens > 2 and whole.usage.prompt_tokens > cut.usage.prompt_tokens > 0
    choices = server.client().completions.create(model="any", prompt=LINES).choices
    assert [choice.text for choice in choices] == expected["de"]
    for options in ({"logprobs": True}, {"n": 2}, {"frequency_penalty": 0.5}):
        with pytest.raises(openai.BadRequestError, match="not supported with a translation model"):
            chat(**options)


def test_a_key_and_languages_that_the_model_does_not_name(strop_executable, expected, tmp_path):
    arguments = ["--prefix", PREFIXES["de"], "--from", "en", "--to", "de", "--api-key", "sesame"]
    with serving(strop_executable, with_tokenizer(tmp_path, **SETTINGS), *arguments) as server:
        request = {"q": LINES[0], "source": "en", "target": "de"}
        assert server.post("/translate", request | {"api_key": "sesame"}).json["translatedText"] == expected["de"][0]
        assert server.post("/translate", request, Authorization="Bearer sesame").status == 200
        assert "must be de" in server.post("/translate", request | {"api_key": "sesame", "target": "fr"}).json["error"]
        assert server.get("/languages").json[0]["targets"] == ["de"]
        sugoi = {"message": "translate sentences", "content": LINES[0]}
        assert server.post("/?api_key=sesame", sugoi).json == expected["de"][0]
        for answer in (server.post("/translate", request | {"api_key": "x"}), server.post("/", sugoi)):
            assert answer.status == 403 and "API key" in answer.json["error"]
