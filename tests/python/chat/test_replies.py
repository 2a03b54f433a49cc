"""Where a reply ends, how it is sampled, and its reasoning: in `strop run`, Python and the server."""

import json

import pytest
from chat_templates import LLAMA, assistant, chat_model, user
from scripted import CHATML, scripted_model
from serving import serving
from terminal import chat

import strop

HI = [user("Hi")]
CHANNEL = ["<|channel>", "<channel|>"]
SCRIPTS = {
    "gemma": (["<|channel>", "thou", "ght\n", "hmm", " so\n", "<channel|>", "Paris", "!!", "<|stop|>"], CHANNEL),
    "think": (["\n\n\n", "<think>", "\nhmm", " so\n", "</think>", "\n\nParis", "!!", "<|stop|>"], []),
}


def served(server, **options):
    """The reasoning, the answer and the finish reason, which must be the same whole and streamed."""
    create = server.client().chat.completions.create
    options = {"model": "any", "messages": HI, "max_tokens": 30} | options
    choice = create(**options).choices[0]
    whole = (getattr(choice.message, "reasoning_content", ""), choice.message.content, choice.finish_reason)
    chunks = [chunk.choices[0] for chunk in create(**options, stream=True)]
    reasoning = "".join(getattr(chunk.delta, "reasoning_content", "") for chunk in chunks)
    assert (reasoning, "".join(chunk.delta.content or "" for chunk in chunks), chunks[-1].finish_reason) == whole
    return whole


def test_a_chat_stops_at_the_tokenizers_eos_token(tmp_path, ask, strop_executable):
    folder = scripted_model(tmp_path, ["Paris", "<|stop|>", "invented"])
    result = ask("run", folder, "Hi", "-n", 9)
    assert (result["text"], result["finish_reason"]) == ("Paris", "stop")
    with serving(strop_executable, folder) as server:
        assert served(server) == ("", "Paris", "stop")
    model = strop.load(folder)
    reply = model.chat(HI)
    assert (reply.text, reply.reasoning, reply.tool_calls, reply.finish_reason) == ("Paris", "", [], "stop")
    assert len(model.chat(HI, min_tokens=2, max_tokens=2).ids) == 2
    assert model.generate("a:", max_tokens=3).text == "Parisinvented"


@pytest.mark.parametrize("family", SCRIPTS)
def test_reasoning_stays_apart(tmp_path, strop_cli, ask, strop_executable, family):
    folder = scripted_model(tmp_path, *SCRIPTS[family])
    done = strop_cli("run", folder, "Hi", "-n", 30)
    assert done.stdout == "Paris!!\n" and done.stderr.startswith("hmm so\n\n")
    result = ask("run", folder, "Hi")
    assert (result["reasoning"], result["text"]) == ("hmm so", "Paris!!")
    with serving(strop_executable, folder) as server:
        assert served(server) == ("hmm so", "Paris!!", "stop")
        assert served(server, stop=["hmm", "s!"]) == ("hmm so", "Pari", "stop")
    model = strop.load(folder)
    reply = model.chat(HI)
    assert (reply.reasoning, reply.text, len(reply.ids)) == ("hmm so", "Paris!!", len(SCRIPTS[family][0]) - 1)
    cut = model.chat(HI, max_tokens=len(reply.ids) - 3)
    assert (cut.reasoning, cut.text, cut.finish_reason) == ("hmm so", "", "length")
    assert model.chat(HI, stop="!!?").text == "Paris!!"


def test_a_terminal_chat_hands_the_reasoning_back_apart(tmp_path, strop_executable):
    template = "{% if messages[1] %}{{ raise_exception(messages[1].thinking ~ '/' ~ messages[1].content) }}{% endif %}"
    folder = scripted_model(tmp_path, *SCRIPTS["gemma"], template + CHATML)
    with chat(strop_executable, folder, "-n", 30) as terminal:
        shown = terminal.type("Hi\n")
        assert "hmm so/Paris!!" in terminal.type("More\n")
    assert "hmm" in shown and "thought" not in shown


def test_the_prompt_may_have_opened_the_reasoning(tmp_path):
    script = ["<think>", "hmm", "</think>", "Paris", "<|stop|>"]
    model = strop.load(scripted_model(tmp_path, script, template=CHATML + "{{ '<think>' if opens }}"))
    reply = model.chat(HI, chat_template_kwargs={"opens": True})
    assert (reply.reasoning, reply.text) == ("hmm", "Paris")
    reply = model.chat([*HI, assistant("<think>hmm")], chat_template_kwargs={"continue_final_message": True})
    assert (reply.reasoning, reply.text) == ("", "Paris")


def test_a_mark_that_opens_nothing(tmp_path):
    script = [" Write ", "<think>", " and ", "</think>", "<|stop|>"]
    model = strop.load(scripted_model(tmp_path, script))
    reply = model.chat([user("<think>"), assistant("<think>cut off"), user("<think>")])
    assert (reply.reasoning, reply.text) == ("", " Write <think> and </think>")


def test_the_server_continues_the_final_message(tmp_path, strop_executable):
    folder = scripted_model(tmp_path, ["It is", " Paris", "<|stop|>"])
    with serving(strop_executable, folder) as server:
        options = {"extra_body": {"chat_template_kwargs": {"continue_final_message": True}}}
        assert served(server, messages=[*HI, assistant("It is")], **options) == ("", " Paris", "stop")
        other = server.post("/v1/chat/completions", {"messages": HI, "chat_template_kwargs": {"chat_template": "x"}})
        assert other.status == 400


@pytest.mark.parametrize(
    ("config", "in_chat", "in_server"),
    [
        ({"do_sample": True, "temperature": 1.6, "top_k": 5, "top_p": 0.7, "min_p": 0.3}, None, None),
        ({"do_sample": True, "top_k": 3}, {"temperature": 1, "top_k": 3}, None),
        ({"do_sample": False, "temperature": 2}, {"temperature": 0}, None),
        ({"pad_token_id": 0}, {"temperature": 0.8}, {"temperature": 1}),
    ],
)
def test_unset_sampling_options_are_the_checkpoints(tmp_path, ask, strop_executable, config, in_chat, in_server):
    folder = chat_model(tmp_path)
    (folder / "generation_config.json").write_text(json.dumps(config))
    in_chat = in_chat or {name: value for name, value in config.items() if name != "do_sample"}
    model = strop.load(folder, threads=1)
    ids = model.tokenizer.encode(model.tokenizer.apply_chat_template(HI), add_special_tokens=False)

    def expected(**options):
        return model.generate(ids, max_tokens=20, seed=3, **options).text

    def run(*arguments):
        return ask("run", folder, "Hi", "-n", 20, "--seed", 3, *arguments)["text"]

    with serving(strop_executable, folder) as server:
        assert served(server, max_tokens=20, seed=3)[1] == expected(**in_server or in_chat)
        completion = server.post("/v1/completions", {"prompt": ids, "max_tokens": 20, "seed": 3})
        assert completion.json["choices"][0]["text"] == expected(**in_server or in_chat)
    assert run() == expected(**in_chat)
    assert run("--top-k", 2) == expected(**in_chat | {"top_k": 2})
    assert run("--temperature", 0) == expected()
    assert run("--raw") == model.generate("Hi", max_tokens=20).text
    assert model.chat(HI, max_tokens=20, seed=3).text == expected(**in_chat)


def test_what_chat_refuses(tmp_path):
    model = strop.load(chat_model(tmp_path))
    with pytest.raises(strop.Error, match="not an option"):
        model.chat(HI, enable_thinking=False)
    with pytest.raises(strop.Error, match="no chat template"):
        strop.load(LLAMA).chat(HI)
    (tmp_path / "generation_config.json").write_text('{"top_p": 90}')
    with pytest.raises(strop.Error, match="generation_config.json: top_p"):
        strop.load(tmp_path).chat(HI)
