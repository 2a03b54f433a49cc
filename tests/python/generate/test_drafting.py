"""Drafting changes no output. The tests that compare with transformers run with lookup too, since it is the default."""

import json
import shutil

import numpy as np
import pytest
from recorded import MODELS, NAMES, Recorded, read_safetensors, write_safetensors
from recorded_translators import NAMES as TRANSLATOR_NAMES
from recorded_translators import TRANSLATORS, searches, with_tokenizer
from serving import serving

import strop

LLAMA = MODELS / "llama"
BF16_NAN = 0x7FC0
LINES = ["Hello there, the other line", "One more. And one more, to the end.", "12 to 12 to 12"]

pytestmark = pytest.mark.filterwarnings("ignore:.*cut off")


def load(folder, draft, weights="q4"):
    """Few bits make a model's copy a cheap draft that is often right, and often wrong."""
    options = {} if draft in (None, "lookup") else {"draft_weights": weights}
    return strop.load(folder, threads=1, draft=draft, **options)


def assert_hits_and_misses(generations):
    assert 0 < sum(found.accepted_tokens for found in generations) < sum(found.drafted_tokens for found in generations)


def altered(source, folder, change):
    shutil.copytree(source, folder)
    tensors = read_safetensors(folder / "model.safetensors")
    change(tensors)
    write_safetensors(folder / "model.safetensors", tensors)
    return folder


def roll_head(tensors):
    tensors["lm_head.weight"] = np.roll(tensors["lm_head.weight"], 1, axis=0)


@pytest.mark.parametrize("draft", ["lookup", "model"])
def test_every_architecture_gives_the_same_tokens(draft):
    settings = [{}, {"temperature": 0.3, "top_k": 3, "seed": 1}, {"repetition_penalty": 1.05}]
    found = []
    for name in NAMES:
        plain, drafting = load(MODELS / name, None), load(MODELS / name, MODELS / name if draft == "model" else draft)
        for options in settings:
            expected = plain.generate([1, 2, 3, 1, 2], 80, **options)
            found.append(drafting.generate([1, 2, 3, 1, 2], 80, **options))
            assert found[-1] == expected and expected.drafted_tokens == 0, (name, options)
    assert_hits_and_misses(found)
    assert any(result.finish_reason == "context" and result.accepted_tokens > 0 for result in found)


def test_stops_and_limits_may_fall_inside_a_draft(tmp_path):
    whole = load(LLAMA, None).generate("Hello", 24)
    shutil.copytree(LLAMA, tmp_path, dirs_exist_ok=True)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": whole.ids[14]}))
    cases = [{"max_tokens": n} for n in range(1, 16)] + [{"min_tokens": n} for n in range(12, 18)]
    cases += [{"stop": whole.text[first : first + 2]} for first in range(len(whole.text) - 1)]
    plain, drafting = load(tmp_path, None), load(tmp_path, LLAMA, "q8")
    found = [drafting.generate("Hello", **options) for options in cases]
    assert found == [plain.generate("Hello", **options) for options in cases]
    assert sum(result.accepted_tokens for result in found) > len(cases)


def test_streams_may_take_turns():
    plain, drafting = load(LLAMA, None), load(LLAMA, LLAMA)
    streams = {prompt: drafting.stream(prompt, 40) for prompt in ("Hello", "Hello there")}
    while not all(stream.result.finish_reason for stream in streams.values()):
        for stream in streams.values():
            for _ in range(3):
                next(stream, None)
    for prompt, stream in streams.items():
        assert stream.result == plain.generate(prompt, 40) and stream.result.drafted_tokens > 0


def test_a_draft_model_that_misses_is_soon_left_alone(tmp_path):
    model = load(LLAMA, altered(LLAMA, tmp_path / "draft", roll_head))
    first, again = (model.generate([1], 500, temperature=5, seed=0) for _ in range(2))
    assert 0 < first.drafted_tokens == again.drafted_tokens < 20


def test_a_draft_model_may_have_a_shorter_context_or_be_damaged(tmp_path):
    short = Recorded.read("llama")
    short.config["max_position_embeddings"] = 12
    damaged = altered(LLAMA, tmp_path / "damaged", lambda tensors: tensors["model.norm.weight"].fill(BF16_NAN))
    expected = load(LLAMA, None).generate([1, 2], 30)
    for draft in (short.write(tmp_path / "short"), damaged):
        assert load(LLAMA, draft).generate([1, 2], 30) == expected


@pytest.mark.parametrize("translates", [False, True])
def test_a_nan_that_only_a_wrong_guess_makes_is_no_error(tmp_path, translates):
    source = with_tokenizer(tmp_path / "source") if translates else LLAMA
    plain = load(source, None)
    expected = plain.generate(LINES[0], 6)
    needed = [0, *plain.tokenizer.encode(LINES[0]), *expected.ids]

    def poison(tensors):
        table = tensors["shared.weight" if translates else "model.embed_tokens.weight"]
        table[np.setdiff1d(range(len(table)), needed)] = BF16_NAN

    model = load(altered(source, tmp_path / "target", poison), altered(source, tmp_path / "draft", roll_head))
    found = model.generate(LINES[0], 6)
    assert found == expected and found.drafted_tokens > 0
    if translates:
        assert model.translate(LINES[:1], max_tokens=6) == [expected.text]
    with pytest.raises(strop.Error, match="NaN"):
        model.generate(LINES[0], 60, temperature=5, seed=0)


@pytest.mark.parametrize("name", TRANSLATOR_NAMES)
def test_a_draft_model_gives_the_translations_of_transformers(name):
    model = load(TRANSLATORS / name, TRANSLATORS / name, "q8")
    (search, *_) = searches(name)
    found = [model.generate(ids, search["max_tokens"]) for ids in search["sources"]]
    assert [result.ids for result in found] == search["outputs"]["1"]
    assert sum(result.drafted_tokens for result in found) > 0


@pytest.mark.parametrize("search", searches("flan-t5"), ids=lambda search: "-".join(search["settings"]))
def test_translations_keep_their_constraints(tmp_path, search):
    folder = with_tokenizer(tmp_path, **search["settings"])
    expected = load(folder, None).translations(LINES)
    for model in (load(folder, "lookup"), load(folder, folder)):
        assert model.translations(LINES) == expected
        assert [model.translations([line])[0] for line in LINES] == expected


def test_a_draft_that_cannot_serve_is_refused(tmp_path):
    shutil.copytree(LLAMA, tmp_path, dirs_exist_ok=True)
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    for options, message in [
        ({"draft": MODELS / "gpt2"}, "another vocabulary.*67 tokens, not 283"),
        ({"draft": tmp_path}, 'another vocabulary.*is "b", not "a"'),
        ({"draft": TRANSLATORS / "t5"}, "is an encoder-decoder"),
        ({"draft": tmp_path / "absent"}, "auto, lookup, none or a model"),
        ({"draft_weights": "q4"}, "need a draft model"),
        ({"draft": False}, "draft"),
    ]:
        with pytest.raises(strop.Error, match=message):
            strop.load(LLAMA, **options)


def test_run_and_serve_take_a_draft(strop_cli, strop_executable):
    draft = ("--draft", LLAMA, "--draft-weights", "q8")
    plain, drafted = (
        json.loads(strop_cli("run", LLAMA, "Hello", "-n", 20, "--json", *options).stdout)
        for options in (("--draft", "none"), draft)
    )
    assert drafted["ids"] == plain["ids"] and drafted["accepted_tokens"] > 0 == plain["drafted_tokens"]
    with serving(strop_executable, LLAMA, *draft) as server:
        reply = server.post("/v1/completions", {"prompt": "Hello", "max_tokens": 20, "temperature": 0})
    assert reply.json["choices"][0]["text"] == plain["text"]


def test_bench_latency_drafts_only_if_asked(strop_cli, tmp_path):
    folder = with_tokenizer(tmp_path / "model")
    (tmp_path / "lines.txt").write_text("\n".join(LINES))
    command = ("bench", "latency", folder, "--input", tmp_path / "lines.txt", "-o", tmp_path / "out", "--json")
    plain, drafted = (json.loads(strop_cli(*command, *options).stdout) for options in ((), ("--draft", "lookup")))
    assert drafted["tokens_out"] == plain["tokens_out"] and drafted["accepted_tokens"] > 0 == plain["drafted_tokens"]
    assert "another vocabulary" in strop_cli("translate", folder, "a", "--draft", TRANSLATORS / "t5").stderr


def test_bench_draft(strop_cli):
    command = ("bench", "draft", LLAMA, "--rounds", 2, "-n", 12)
    report = json.loads(strop_cli(*command, "--draft", LLAMA, "--prompt", "Hello", "--json").stdout)
    (row,) = report["prompts"]
    assert row["same_tokens"] and row["answer"] == load(LLAMA, None).generate("Hello", 12).text
    assert row["accepted_tokens"] > 0 and row["speedup"]["median"] > 0
    assert all(word in strop_cli(*command).stdout for word in ("copy", "edit", "fresh", "paired ratio"))
    refused = strop_cli(*command, "--draft", "none")
    assert refused.returncode == 1 and "no drafting to measure" in refused.stderr
