"""The page of `strop lens`: its numbers, and what headless Chromium shows of it."""

import base64
import json
import re
import shutil

import numpy as np
import pytest
from browser import PROGRAM, browser
from recorded import MODELS
from recorded_encoders import ENCODERS
from recorded_translators import TRANSLATORS
from scripted import scripted_model

import strop

LLAMA = MODELS / "llama"
TEXT = "the razor, the razor and the strop"
MARKUP = ["</script><script>document.title='taken'</script>", "<img src=x onerror=\"document.title='taken'\">"]
MARKUP += ["<!--<script>", "&amp;{data}{0}"]


def data_of(page: str) -> dict:
    return json.loads(re.search('<script id="data" type="application/json">(.*?)</script>', page)[1])


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@pytest.mark.parametrize("folder", [MODELS / "mistral-long", MODELS / "lfm2", ENCODERS / "modernbert"])
def test_the_page_holds_the_model_s_numbers(folder):
    model = strop.load(folder)
    ids = np.random.default_rng(0).integers(4, 30, min(70, model.context_length)).tolist()
    data = data_of(model.lens(ids))
    patterns = model.activations(ids, "blocks.*.attn.hook_pattern")
    assert [f"blocks.{layer['layer']}.attn.hook_pattern" for layer in data["attention"]] == list(patterns)
    stored = np.tri(len(ids), dtype=bool) | (folder.parent == ENCODERS)
    for layer, pattern in zip(data["attention"], patterns.values(), strict=True):
        weights = (np.frombuffer(base64.b64decode(layer["weights"]), np.uint8) / 255) ** 2
        assert np.abs(weights - pattern[:, stored].ravel()).max() < 0.004
    if folder.parent == ENCODERS:
        assert data["lens"] == []
        return
    final = log_softmax(model.logits(ids))
    residuals = model.activations(ids, ["hook_embed", "blocks.*.hook_resid_post"]).values()
    for cells, residual in zip(data["lens"], residuals, strict=True):
        for cell, own, last, following in zip(
            cells, log_softmax(model.unembed(residual)), final, [*ids[1:], None], strict=True
        ):

            def guess(token, own=own):
                return pytest.approx([token, np.exp(own[token]), 1 + (own > own[token]).sum()], rel=1e-3)

            assert cell["top"] == [guess(token) for token in np.argsort(-own, kind="stable")[:5]]
            assert cell["output"] == guess(last.argmax())
            assert cell["next"] == (following and guess(following))
            assert cell["kl"] == pytest.approx((np.exp(last) * (last - own)).sum(), rel=1e-3, abs=1e-5)


def test_the_command_writes_the_same_page_and_names_no_path(strop_cli, tmp_path):
    for _ in range(2):
        done = strop_cli("lens", f"{LLAMA}/", TEXT, "-o", tmp_path / "new/page.html", "--json")
    page = (tmp_path / "new/page.html").read_bytes().decode()
    assert page == strop.load(LLAMA).lens(TEXT, title="llama")
    assert json.loads(done.stdout)["bytes"] == len(page.encode())
    assert "".join(dict(data_of(page)["labels"])[id] for id in data_of(page)["ids"]).endswith(TEXT)
    assert str(MODELS) not in page
    (tmp_path / "policy.json").write_text('{"version": 1, "default": "exact"}')
    assert data_of(strop.load(LLAMA, weights=str(tmp_path / "policy.json")).lens(TEXT))["weights"] == "policy.json"


def test_refusals(strop_cli, tmp_path):
    (mine := tmp_path / "mine.html").write_text("<p>mine")
    with pytest.raises(strop.Error, match="mine.html"):
        strop.load(LLAMA).lens(TEXT, mine)
    for arguments, message in [
        ([MODELS / "mistral-long", "--ids", "1 " * 513], "513 tokens, and a page holds 512"),
        ([TRANSLATORS / "t5", "--ids", "1"], "encoder-decoder"),
        ([LLAMA, "--ids", ""], "no tokens"),
        ([LLAMA, "--ids", "9999"], "outside the model's vocabulary"),
        ([MODELS / "gpt2", "a"], "tokenizer.json"),
        ([LLAMA, "--format", "jsonl"], "2 documents"),
    ]:
        done = strop_cli("lens", *arguments, "-o", tmp_path / "page.html", input='"a"\n"b"\n')
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert list(tmp_path.iterdir()) == [mine]
    assert mine.read_text() == "<p>mine"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not shutil.which(PROGRAM):
        pytest.skip(f"{PROGRAM} is not installed")
    with browser(tmp_path_factory.mktemp("profile")) as running:
        yield running


@pytest.fixture
def show(chromium, tmp_path):
    def open_page(model, text, **options):
        model.lens(text, tmp_path / "page.html", **options)
        chromium.open((tmp_path / "page.html").as_uri())
        return chromium

    yield open_page
    kinds = [event["method"] for event in chromium.events]
    assert "Runtime.exceptionThrown" not in kinds and "Log.entryAdded" not in kinds
    assert kinds.count("Network.requestWillBeSent") == 1


def test_tokens_and_the_title_stay_text(show, tmp_path):
    model = strop.load(scripted_model(tmp_path / "model", [*MARKUP, "<|stop|>"]))
    page = show(model, ":" + "".join(MARKUP) + "\u202e", title=MARKUP[0])
    assert page.evaluate("document.title") == f"Lens: {MARKUP[0]}"
    assert page.texts("h1") == MARKUP[:1]
    assert page.evaluate("[document.scripts.length, document.images.length]") == [2, 0]
    spelled = [token.replace(" ", "·") for token in MARKUP]
    assert page.texts("#cells tbody tr:last-child .right") == spelled
    assert page.texts("#text")[0].endswith("".join(MARKUP) + r"\u{202e}")


def test_choosing_cells_and_heads(show):
    model = strop.load(LLAMA)
    page, ids = show(model, TEXT), list(model.tokenizer.encode(TEXT))
    page.choose("#measure", "next")
    logits = model.logits(ids)
    ranks = [str(1 + (row > row[following]).sum()) for row, following in zip(logits, ids[1:], strict=False)]
    assert page.texts("#cells tbody tr:last-child td") == [*ranks, ""]
    page.click("#cells tbody tr:nth-child(2) td:nth-child(4)")
    assert re.fullmatch("Layer 0, after .* at 2", page.texts("#cell h3")[0])

    patterns = np.stack([*model.activations(ids, "blocks.*.attn.hook_pattern").values()])
    page.choose("#habit", "previous")
    layer, head = np.unravel_index(patterns.diagonal(-1, 2, 3).mean(-1).argmax(), patterns.shape[:2])
    assert page.texts("#head h3") == [f"Layer {layer}, head {head}"]
    page.click("#heads tbody tr:nth-child(2) td:nth-child(3)")
    page.evaluate("document.querySelector('#heads').dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowRight'}))")
    assert page.texts("#head h3") == ["Layer 1, head 2"]
    assert page.texts("#reading")[0].endswith(f" at {patterns[1, 2, -1].argmax()}")


@pytest.mark.parametrize(
    ("folder", "ids", "hidden"),
    [(ENCODERS / "bert", [5, 6], "lens"), (MODELS / "granitemoehybrid-no-attention", [5], "attention")],
)
def test_a_model_without_one_half(show, folder, ids, hidden):
    page = show(strop.load(folder), ids)
    assert page.evaluate("[...document.querySelectorAll('section[hidden]')].map((each) => each.id)") == [hidden]
