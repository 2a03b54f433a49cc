"""The page at the server's address, in headless Chromium."""

import json
import shutil

import pytest
from browser import PROGRAM, browser
from chat_templates import assistant, chat_model, user
from recorded_translators import with_tokenizer
from scripted import scripted_model
from serving import serving

import strop

pytestmark = pytest.mark.filterwarnings("ignore:.*cut off")

MARKUP = ["<img src=x onerror=\"document.title='taken'\">", "<script>document.title='taken'</script>", " &amp;\n*a*"]
NAME = "<b>bold"
KEY = "sesame"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    translator = with_tokenizer(root / "translator", no_repeat_ngram_size=2, min_length=8)
    tasks = {"translation_en_to_de": {"prefix": "to German: "}, "translation_en_to_fr": {"prefix": "French, please: "}}
    config = json.loads((translator / "config.json").read_text()) | {"task_specific_params": tasks}
    (translator / "config.json").write_text(json.dumps(config))
    return {
        NAME: scripted_model(root / NAME, ["<think>", "<i>hmm", "</think>", *MARKUP, "<|stop|>"]),
        "short": chat_model(root / "short", max_position_embeddings=40),
        "endless": chat_model(root / "endless", max_position_embeddings=1_000_000),
        "translator": translator,
    }


@pytest.fixture(scope="module")
def server(strop_executable, folders):
    with serving(strop_executable, *folders.values(), "--api-key", KEY, "--to", "fr", "-n", 8) as running:
        yield running


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not shutil.which(PROGRAM):
        pytest.skip(f"{PROGRAM} is not installed")
    with browser(tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture
def page(chromium, server):
    chromium.open(server.url)
    chromium.type("#key", KEY)
    chromium.press_enter()
    chromium.wait_for("!chat.hidden")
    yield chromium
    assert not [event for event in chromium.events if event["method"] == "Runtime.exceptionThrown"]


def requests(page):
    return [event["params"]["request"] for event in page.events if event["method"] == "Network.requestWillBeSent"]


def say(page, message):
    page.type("#message", message)
    page.press_enter()
    page.wait_for("send.textContent === 'Send'")


def test_a_wrong_key_is_asked_for_again(chromium, server):
    chromium.open(server.url)
    chromium.type("#key", "wröng 東")
    chromium.press_enter()
    chromium.wait_for("problem.textContent.includes('not the server') && chat.hidden && !unlock.hidden")


def test_a_chat_keeps_its_turns_and_all_text_stays_text(page, server, folders):
    assert page.texts("#model option") == list(folders)
    say(page, "<u>Hi")
    say(page, "More")
    answer = "".join(MARKUP)
    assert page.texts("#turns .text") == ["<u>Hi", answer, "More", answer]
    assert page.texts(".reasoning div") == ["<i>hmm"] * 2
    assert page.texts("img, b, i, u, body script") == [] and page.texts("title") == ["Strop"]
    sent = json.loads(requests(page)[-1]["postData"])["messages"]
    assert sent == [user("<u>Hi"), assistant(answer, reasoning_content="<i>hmm"), user("More")]
    assert all(request["url"].startswith(server.url + "/") and KEY not in request["url"] for request in requests(page))
    assert not [event for event in page.events if event["params"].get("entry", {}).get("source") == "security"]


def test_the_policy_stops_markup_and_other_addresses(page, server):
    violations = """new Promise((resolve) => {
        const seen = [];
        addEventListener("securitypolicyviolation", (e) => seen.push(e.effectiveDirective) == 2 && resolve(seen));
        try { turns.innerHTML = "<b>a</b>"; } catch {}
        fetch(location.href.replace("127.0.0.1", "localhost")).catch(() => {});
    })"""
    assert sorted(page.evaluate(violations)) == ["connect-src", "require-trusted-types-for"]
    assert "frame-ancestors 'none'" in server.get("/").headers["Content-Security-Policy"]


def test_an_answer_streams_and_can_be_stopped(page, server):
    page.choose("#model", "endless")
    page.type("#message", "Hi")
    page.press_enter()
    page.wait_for("document.querySelector('.assistant .text')?.textContent.length > 20")
    page.click("#send")
    server.await_requests(0)
    assert page.texts(".note") == ["Stopped."]
    page.click("#clear")
    assert page.texts(".turn") == []


def test_settings_a_full_context_and_an_error(page, folders):
    page.choose("#model", "short")
    page.click("#settings summary")
    page.type("#system", "S")
    page.type("#temperature", "0")
    say(page, "Hi")
    expected = strop.load(folders["short"], threads=1).chat(
        [{"role": "system", "content": "S"}, user("Hi")], temperature=0
    )
    assert page.texts(".assistant .text") == [expected.text] and "context is full" in page.texts(".note")[0]
    say(page, "More")
    assert "context holds 40" in page.texts("#problem")[0]
    assert page.evaluate("message.value") == "More" and len(page.texts(".turn")) == 2


def test_a_translation_model_gets_two_panes(page, folders):
    model, text = strop.load(folders["translator"], threads=1), "The razor is sharp."
    expected = {code: model.translate([text], target=code, max_tokens=8)[0] for code in ("fr", "de")}
    assert expected["fr"] != expected["de"]
    page.choose("#model", "translator")
    page.wait_for("chat.hidden && to.value === 'fr'")
    assert (page.texts("#from option"), page.texts("#to option")) == (["English"], ["German", "French"])
    page.type("#source", text)
    page.wait_for(f"translation.textContent === {json.dumps(expected['fr'])}")
    page.choose("#to", "de")
    page.wait_for(f"translation.textContent === {json.dumps(expected['de'])}")
