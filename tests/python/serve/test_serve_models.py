"""Several models in one server."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from chat_templates import chat_model, user
from recorded_translators import with_tokenizer
from serving import read_answer, serving, wait_until, wire

import strop

pytestmark = pytest.mark.filterwarnings("ignore:.*cut off", "ignore:deprecated")

ROUTE = "/v1/completions"
# Each model's share of this is half of all memory, which leaves no room for another.
ONE_AT_A_TIME = ("--cache-mb", 1e12)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    (root / "translator").mkdir()
    return {
        "first": chat_model(root / "first", max_position_embeddings=1_000_000),
        "second": chat_model(root / "second", rms_norm_eps=10.0),
        "translator": with_tokenizer(root / "translator"),
    }


@pytest.fixture(scope="module")
def expected(folders):
    texts = {
        name: strop.load(folders[name], threads=1).generate("a", max_tokens=8).text for name in ("first", "second")
    }
    assert texts["first"] != texts["second"]
    return texts


def ask(server, name):
    reply = server.post(ROUTE, {"model": name, "prompt": "a", "max_tokens": 8, "temperature": 0}).json
    return reply["model"], reply["choices"][0]["text"]


def loaded(server):
    return {labels["model"] for labels, value in server.metric("strop_model_loaded") if value}


def test_a_request_picks_its_model_by_name(strop_executable, folders, expected):
    with serving(strop_executable, *folders.values(), "-n", 4) as server:
        client = server.client()
        assert [(entry.id, entry.kind) for entry in client.models.list()] == list(
            zip(folders, ["text", "text", "translation"], strict=True)
        )
        assert loaded(server) == set(folders)
        for asked, meant in [("second", "second"), ("first", "first"), ("SECOND", "second"), (None, "first")]:
            assert ask(server, asked) == (meant, expected[meant])
        assert client.models.retrieve("second").id == "second"
        with pytest.raises(openai.NotFoundError, match='"third".*/v1/models'):
            client.chat.completions.create(model="third", messages=[user("a")])
        (translation,) = strop.load(folders["translator"], threads=1).translate(["Hi"], max_tokens=4)
        for name in (None, "translator", "the only one that translates"):
            assert server.post("/translate", {"q": "Hi", "model": name}).json["translatedText"] == translation
        assert "first is not one" in server.post("/translate", {"q": "Hi", "model": "first"}).json["error"]


def test_the_models_share_the_caches_budget(strop_executable, folders):
    with serving(strop_executable, folders["first"], folders["second"], "--cache-mb", 10) as server:
        assert [value for _, value in server.metric("strop_cache_budget_bytes")] == [5e6, 5e6]
    with serving(strop_executable, folders["first"], folders["second"], env={"STROP_MEMORY_MB": "400"}) as server:
        assert 150e6 < server.get("/health").json["cache"]["budget_bytes"] < 210e6


def test_models_that_do_not_fit_together_take_turns(strop_executable, folders, expected):
    with serving(strop_executable, *folders.values(), *ONE_AT_A_TIME) as server:
        assert server.get("/languages").status == 200 and loaded(server) == {"first"}
        assert ask(server, "second") == ("second", expected["second"]) and loaded(server) == {"second"}
        names = ["first", "second"] * 10
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(lambda name: ask(server, name), names)) == [(name, expected[name]) for name in names]
        assert "unloaded first\nloaded second in" in server.log.read_text()


def test_a_model_in_use_is_not_unloaded_and_cannot_be_held_by_newcomers(strop_executable, folders, expected):
    def request(name, tokens):
        return wire(ROUTE, {"model": name, "prompt": "a", "max_tokens": tokens, "temperature": 0})

    with (
        serving(strop_executable, folders["first"], folders["second"], *ONE_AT_A_TIME) as server,
        server.open(request("first", 900_000)) as busy,
    ):
        server.await_requests(1)
        with server.open(request("second", 8)):
            server.await_requests(2)
        server.await_requests(1)
        assert ask(server, "first")[1] == expected["first"]
        with server.open(request("second", 8)) as waiting:
            server.await_requests(2)
            with server.open(request("first", 900_000)):
                server.await_requests(3)
                assert loaded(server) == {"first"}
                busy.close()
                assert read_answer(waiting).json["choices"][0]["text"] == expected["second"]
                wait_until(lambda: loaded(server) == {"first"})


def test_a_model_that_fails_to_load_later_harms_no_other(strop_executable, folders, expected, tmp_path):
    doomed = chat_model(tmp_path / "secret" / "doomed")
    with serving(strop_executable, folders["first"], doomed, *ONE_AT_A_TIME) as server:
        (doomed / "config.json").write_text("{")
        answer = server.post(ROUTE, {"model": "doomed", "prompt": "a"})
        assert answer.status == 503 and b"doomed/config.json" in answer.body and b"secret" not in answer.body
        assert ask(server, "first")[1] == expected["first"]


def test_every_model_is_checked_at_the_start(strop_cli, folders, tmp_path):
    broken = chat_model(tmp_path / "broken")
    (broken / "config.json").write_text(json.dumps({"model_type": "unheard-of"}))
    for other, status, named in [(broken, 1, "unheard-of"), (chat_model(tmp_path / "first"), 2, "both be called")]:
        done = strop_cli("serve", folders["first"], other, "--port", 0, *ONE_AT_A_TIME)
        assert done.returncode == status and named in done.stderr
