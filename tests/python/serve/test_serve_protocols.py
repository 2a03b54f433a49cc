"""Tools, structured output and reasoning in three protocols, whole and streamed, through the official clients.

The clients check every reply and event against their own types.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Literal

import anthropic
import openai
import pydantic
import pytest
from chat_templates import TURNS, assistant, chat_model, reference, user
from openai.lib.streaming.chat import ChatCompletionStreamState
from recorded_translators import with_tokenizer
from scripted import CHATML, scripted_model
from serving import serving, wire

import strop

pytestmark = pytest.mark.filterwarnings("ignore:.*cut off")

HI = [user("Hi")]
# Its keys are not in alphabetical order.
PLACE = {"type": "object", "properties": {"place": {"type": "string"}, "days": {"type": "integer"}}}
SCHEMAS = {"weather": PLACE | {"required": ["place", "days"]}, "clock": {"type": "object", "properties": {}}}
WEATHER, CLOCK = ("weather", '{"place": "東京", "days": 2}'), ("clock", "{}")
SCRIPT = ["<think>", "hmm", " so", "</think>", "Let me", " look.", "<|tool_call|>"]
SCRIPT += ['[{"name": "weather", "arguments": {"place":', ' "東京",', ' "days": 2}}']
SCRIPT += [', {"name": "clock", "arguments": {}}]', "<|stop|>"]
# Granite's format holds several calls in one list, which a script of distinct tokens can write.
CALLING = "{# <|start_of_role|> <|tool_call|> #}" + CHATML
# Its error shows what a template gets. The comment gives it Qwen's format.
TELLING = """{# <tool_call> "arguments": #}{% set ns = namespace(text="") %}{% for m in messages %}
{%- set ns.text = ns.text ~ m.role ~ "(" ~ m.reasoning_content ~ ")" ~ m.content ~ m.tool_call_id %}
{%- for c in m.tool_calls or [] %}{% set ns.text = ns.text ~ c.id ~ c.function | tojson %}{% endfor %}
{%- set ns.text = ns.text ~ "|" %}{% endfor %}
{%- set keys = tools[0].function.parameters.properties | list if tools %}
{{- raise_exception(ns.text ~ keys ~ enable_thinking ~ reasoning_effort) }}"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("protocols")
    return {
        "caller": scripted_model(root / "caller", SCRIPT, ["<|tool_call|>"], CALLING),
        "speaker": scripted_model(root / "speaker", ["Par", "is!", " Yes", "<|stop|>"]),
        "random": chat_model(root / "random", TURNS, max_position_embeddings=400),
        "endless": chat_model(root / "endless", TURNS, max_position_embeddings=1_000_000),
        "teller": chat_model(root / "teller", TELLING),
        "translator": with_tokenizer(root / "translator"),
    }


@pytest.fixture(scope="module")
def server(strop_executable, folders):
    with serving(strop_executable, *folders.values(), "--api-key", "none", "-n", 6) as running:
        yield running


@dataclass
class Said:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    is_whole: bool = True
    output_tokens: int = field(default=0, compare=False)


def by_chat(server, model, stream, tools=(), choice=None, schema=None, limit=300, parallel=True):
    options = {"model": model, "messages": HI, "max_tokens": limit, "temperature": 0, "parallel_tool_calls": parallel}
    options["tools"] = [{"type": "function", "function": {"name": name, "parameters": SCHEMAS[name]}} for name in tools]
    options["tool_choice"] = {"type": "function", "function": {"name": choice}} if choice in SCHEMAS else choice
    options["response_format"] = schema and {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    completions = server.client(is_strict=True).chat.completions
    if stream:
        state = ChatCompletionStreamState()
        for chunk in completions.create(stream=True, stream_options={"include_usage": True}, **options):
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    else:
        reply = completions.create(**options)
    message, finish = reply.choices[0].message, reply.choices[0].finish_reason
    calls = message.tool_calls or []
    assert len({call.id for call in calls}) == len(calls) and finish in ("tool_calls" if calls else "stop", "length")
    calls = [(call.function.name, call.function.arguments) for call in calls]
    reasoning = getattr(message, "reasoning_content", "")
    return Said(message.content or "", reasoning, calls, finish != "length", reply.usage.completion_tokens)


def by_responses(server, model, stream, tools=(), choice=None, schema=None, limit=300, parallel=True):
    options = {"model": model, "input": "Hi", "max_output_tokens": limit, "temperature": 0}
    options["tools"] = [{"type": "function", "name": name, "parameters": SCHEMAS[name]} for name in tools]
    options["tool_choice"] = {"type": "function", "name": choice} if choice in SCHEMAS else choice
    options["text"] = {"format": {"type": "json_schema", "name": "a", "schema": schema} if schema else {"type": "text"}}
    if stream:
        with server.client(is_strict=True).responses.stream(parallel_tool_calls=parallel, **options) as running:
            events = list(running)
        reply = events[-1].response
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert events[-1].type == f"response.{reply.status}"
        for index, item in enumerate(reply.output):
            deltas = [event.delta for event in events if event.type.endswith(".delta") and event.output_index == index]
            assert "".join(deltas) == (item.arguments if item.type == "function_call" else item.content[0].text)
    else:
        reply = server.client(is_strict=True).responses.create(parallel_tool_calls=parallel, **options)
    reasoning = "".join(item.content[0].text for item in reply.output if item.type == "reasoning")
    whole_calls = [item for item in reply.output if item.type == "function_call" and item.status == "completed"]
    calls = [(item.name, item.arguments) for item in whole_calls]
    return Said(reply.output_text, reasoning, calls, reply.status == "completed", reply.usage.output_tokens)


def by_anthropic(server, model, stream, tools=(), choice=None, schema=None, limit=300, parallel=True):
    options = {"model": model, "messages": HI, "max_tokens": limit, "extra_body": {"temperature": 0}}
    options["tools"] = [{"name": name, "input_schema": SCHEMAS[name]} for name in tools]
    kind = {"type": "tool", "name": choice} if choice in SCHEMAS else {"type": {"required": "any"}.get(choice, choice)}
    options["tool_choice"] = (kind if choice else {"type": "auto"}) | {"disable_parallel_tool_use": not parallel}
    options["output_config"] = {"format": schema and {"type": "json_schema", "schema": schema}}
    if stream:
        with server.anthropic().messages.stream(**options) as events:
            reply = events.get_final_message()
    else:
        reply = server.anthropic().messages.create(**options)
    text, reasoning = ("".join(getattr(block, key, "") for block in reply.content) for key in ("text", "thinking"))
    used = [block for block in reply.content if block.type == "tool_use"]
    assert reply.stop_reason in ("tool_use" if used else "end_turn", "max_tokens")
    calls = [(block.name, json.dumps(block.input, ensure_ascii=False)) for block in used]
    return Said(text, reasoning, calls, reply.stop_reason != "max_tokens", reply.usage.output_tokens)


PROTOCOLS = pytest.mark.parametrize("ask", [by_chat, by_responses, by_anthropic])
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True])
REFUSED = (openai.BadRequestError, anthropic.BadRequestError)


@PROTOCOLS
@BOTH_WAYS
def test_text_is_the_models_own(server, folders, ask, stream):
    expected = strop.load(folders["random"], threads=1).chat(HI, max_tokens=20, temperature=0).text
    said = ask(server, "random", stream, limit=20)
    assert said == Said(expected, is_whole=False) and said.output_tokens == 20
    assert ask(server, "speaker", stream) == Said("Paris! Yes")
    assert ask(server, "speaker", stream, limit=0) == Said(is_whole=False)


@PROTOCOLS
@BOTH_WAYS
def test_reasoning_text_and_parallel_calls(server, ask, stream):
    said = ask(server, "caller", stream, SCHEMAS)
    assert said == Said("Let me look.", "hmm so", [WEATHER, CLOCK]) and said.output_tokens == len(SCRIPT) - 1


@PROTOCOLS
@BOTH_WAYS
def test_tool_choice(server, ask, stream):
    assert ask(server, "caller", stream, SCHEMAS, parallel=False).calls == [WEATHER]
    assert ask(server, "caller", stream, SCHEMAS, "none", limit=12).calls == []
    assert [name for name, _ in ask(server, "caller", stream, SCHEMAS, "clock").calls] == ["clock"]
    forced = ask(server, "caller", stream, SCHEMAS, "required", limit=80)
    assert forced.calls and (forced.text, forced.reasoning) == ("", "hmm so")


@PROTOCOLS
def test_a_call_that_is_cut_off_is_not_handed_over(server, ask):
    assert ask(server, "caller", False, SCHEMAS, limit=9) == Said("Let me look.", "hmm so", is_whole=False)
    assert not ask(server, "caller", True, SCHEMAS, limit=9).is_whole


@PROTOCOLS
@BOTH_WAYS
def test_a_schema_keeps_its_order(server, ask, stream):
    members = {"z": {"enum": ["a", "b"]}, "a": {"type": "boolean"}}
    schema = {"type": "object", "properties": members, "required": ["z", "a"], "additionalProperties": False}
    assert list(json.loads(ask(server, "random", stream, schema=schema).text)) == ["z", "a"]


@PROTOCOLS
@BOTH_WAYS
def test_refusals(server, ask, stream):
    for model, options, named in [
        ("random", {"tools": SCHEMAS}, "cannot use tools"),
        ("random", {"schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ("caller", {"tools": ["weather"], "choice": "clock"}, "not among the tools"),
        ("translator", {"tools": SCHEMAS}, "with a translation model"),
        ("translator", {"schema": PLACE}, "with a translation model"),
    ]:
        with pytest.raises(REFUSED, match=named):
            ask(server, model, stream, **options)


@PROTOCOLS
def test_a_translation_model_translates(server, folders, ask):
    (expected,) = strop.load(folders["translator"], threads=1).translate(["Hi"], max_tokens=6)
    assert ask(server, "translator", False).text == ask(server, "translator", True).text == expected


class Verdict(pydantic.BaseModel):
    mood: Literal["good", "bad"]
    stars: int = pydantic.Field(ge=1, le=5)


class Choice(pydantic.BaseModel):
    mood: Literal["good", "bad"]
    sure: bool


def test_the_clients_parse_into_pydantic(server):
    client = server.client(is_strict=True)
    completion = client.chat.completions.parse(model="random", messages=HI, response_format=Verdict, seed=1)
    assert isinstance(completion.choices[0].message.parsed, Verdict)
    response = client.responses.parse(model="random", input="Hi", text_format=Verdict, temperature=0)
    assert isinstance(response.output_parsed, Verdict)
    # This client leaves the bounds of numbers out of the schema that it sends.
    message = server.anthropic().messages.parse(model="random", messages=HI, output_format=Choice, max_tokens=300)
    assert isinstance(message.parsed_output, Choice)


def test_any_json_object_and_a_regex(server):
    def text(**options):
        body = {"model": "random", "prompt": "a", "max_tokens": 30, "temperature": 0} | options
        return server.post("/v1/completions", body, X_Api_Key="none").json["choices"][0]["text"]

    assert text(response_format={"type": "json_object"}).startswith("{")
    assert re.fullmatch(r"\d{3}-[a-c]", text(regex=r"\d{3}-[a-c]"))


def test_many_choices_under_a_grammar_keep_their_seeds(server):
    def texts(**options):
        body = {"model": "random", "prompt": "a", "regex": "[a-z]{6}", "temperature": 2} | options
        return [choice["text"] for choice in server.post("/v1/completions", body, X_Api_Key="none").json["choices"]]

    together = texts(n=19, seed=0)
    assert together == [texts(seed=seed)[0] for seed in range(19)] and len(set(together)) > 8


def told(create, **options):
    with pytest.raises(REFUSED) as refusal:
        create(model="teller", **options)
    return refusal.value.response.json()["error"]["message"].partition("refuses this chat: ")[2]


def test_what_a_client_sends_back_reaches_the_template_alike(server):
    def expected(ids):
        calls = [
            json.dumps({"name": name, "arguments": json.loads(text)}, ensure_ascii=False)
            for name, text in (WEATHER, CLOCK)
        ]
        answer = f"assistant(hmm so)Let me look.{ids[0]}{calls[0]}{ids[1]}{calls[1]}"
        return f"system()S|user()Hi|{answer}|tool()rain{ids[0]}|tool()noon{ids[1]}|user()So?|['place', 'days']"

    client, results = server.client(is_strict=True), ["rain", "noon"]
    tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMAS[name]}} for name in SCHEMAS]
    message = client.chat.completions.create(model="caller", messages=HI, tools=tools).choices[0].message
    ids = [call.id for call in message.tool_calls]
    answers = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in zip(ids, results, strict=True)]
    messages = [{"role": "developer", "content": "S"}, *HI, message, *answers, user("So?")]
    assert told(client.chat.completions.create, messages=messages, tools=tools) == expected(ids)

    tools = [{"type": "function", "name": name, "parameters": SCHEMAS[name]} for name in SCHEMAS]
    output = client.responses.create(model="caller", input="Hi", tools=tools).output
    ids = [item.call_id for item in output[2:]]
    answers = [
        {"type": "function_call_output", "call_id": id, "output": text} for id, text in zip(ids, results, strict=True)
    ]
    items = [*HI, *output, *answers, user([{"type": "input_text", "text": "So?"}])]
    assert told(client.responses.create, instructions="S", input=items, tools=tools) == expected(ids)

    create = server.anthropic().messages.create
    options = {"tools": [{"name": name, "input_schema": SCHEMAS[name]} for name in SCHEMAS], "max_tokens": 99}
    content = create(model="caller", messages=HI, **options).content
    ids = [block.id for block in content[2:]]
    answers = [
        {"type": "tool_result", "tool_use_id": id, "content": text} for id, text in zip(ids, results, strict=True)
    ]
    messages = [*HI, assistant(content), user([*answers, {"type": "text", "text": "So?"}])]
    system = [{"type": "text", "text": "S", "cache_control": {"type": "ephemeral"}}]
    assert told(create, system=system, messages=messages, **options) == expected(ids)


def test_the_reasoning_options_reach_the_template(server):
    client, create = server.client(is_strict=True), server.anthropic().messages.create
    for sent, meant in [("none", "Falsenone"), ("minimal", "Truelow"), ("xhigh", "Truehigh"), (None, "")]:
        assert told(client.chat.completions.create, messages=HI, reasoning_effort=sent) == "user()Hi|" + meant
        assert told(client.responses.create, input="Hi", reasoning={"effort": sent}) == "user()Hi|" + meant
    assert told(create, messages=HI, max_tokens=9, thinking={"type": "disabled"}).endswith("|False")
    thinking = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "medium"}}
    assert told(create, messages=HI, max_tokens=9, **thinking).endswith("|Truemedium")
    assert (
        client.responses.create(
            model="caller", input="Hi", max_output_tokens=6
        ).usage.output_tokens_details.reasoning_tokens
        == 3
    )


def test_allowed_tools(server):
    tools = [{"type": "function", "name": name, "parameters": SCHEMAS[name]} for name in SCHEMAS]
    choice = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "clock"}]}
    reply = server.client(is_strict=True).responses.create(
        model="caller", input="Hi", tools=tools, tool_choice=choice, parallel_tool_calls=False, temperature=0
    )
    assert [item.name for item in reply.output if item.type == "function_call"] == ["clock"]


def test_responses_are_not_stored(server):
    create = server.client(is_strict=True).responses.create
    first = create(model="speaker", input="Hi", store=True, include=["reasoning.encrypted_content"], truncation="auto")
    for options in [
        {"previous_response_id": first.id},
        {"input": [{"type": "item_reference", "id": first.output[0].id}]},
    ]:
        with pytest.raises(openai.BadRequestError, match="stores no responses"):
            create(model="speaker", **{"input": "Hi"} | options)
    for options, named in [
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"background": True}, "background"),
        ({"input": [user([{"type": "input_image", "image_url": "data:,"}])]}, "input_image"),
    ]:
        with pytest.raises(openai.BadRequestError, match=named):
            create(model="caller", **{"input": "Hi"} | options)


def test_anthropics_stop_sequences_prefill_and_counts(server, folders):
    messages = server.anthropic().messages
    options = {"model": "speaker", "messages": HI, "max_tokens": 9, "stop_sequences": ["never", "! Y"]}
    with messages.stream(**options) as events:
        for reply in (events.get_final_message(), messages.create(**options)):
            assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("Paris", "stop_sequence", "! Y")

    model, turns = strop.load(folders["random"], threads=1), [user("Count"), assistant("One,")]
    ids = model.tokenizer.encode(reference(TURNS, turns[:1]) + "One,", add_special_tokens=False)
    assert messages.count_tokens(model="random", messages=turns).input_tokens == len(ids)
    for cached in (0, len(ids) - 1):
        reply = messages.create(model="random", messages=turns, max_tokens=5, extra_body={"temperature": 0})
        assert reply.content[0].text == model.generate(ids, max_tokens=5).text
        assert (reply.usage.input_tokens, reply.usage.cache_read_input_tokens) == (len(ids) - cached, cached)
    full = messages.create(model="random", messages=[user("\x01" * 380)], max_tokens=99, extra_body={"min_tokens": 99})
    assert full.stop_reason == "model_context_window_exceeded"


def test_anthropics_errors_key_and_models(server, folders):
    assert [entry.id for entry in server.anthropic().models.list()] == list(folders)
    picture = {"type": "image", "source": {"type": "url", "url": "data:,"}}
    for key, options, kind in [
        ("wrong", {}, "authentication_error"),
        ("none", {"model": "absent"}, "not_found_error"),
        ("none", {"messages": [user([picture])]}, "invalid_request_error"),
        ("none", {"messages": []}, "invalid_request_error"),
    ]:
        with pytest.raises(anthropic.APIStatusError) as refusal:
            server.anthropic(key).messages.create(**{"model": "random", "messages": HI, "max_tokens": 1} | options)
        assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", kind)


def test_a_wrong_address_gets_the_right_advice(server):
    for path, advice in [
        ("/responses", "ends in /v1"),
        ("/v1/v1/messages", "leave it out"),
        ("/v1/files", "/v1/messages"),
    ]:
        assert advice in server.send(wire(path, {})).json["error"]["message"]


def test_a_stream_that_fails_raises_in_the_client(strop_executable, folders):
    with serving(strop_executable, folders["endless"]) as server:
        streams = [
            server.client(is_strict=True).responses.create(model="any", input="Hi", stream=True),
            server.anthropic().messages.create(model="any", messages=HI, max_tokens=900_000, stream=True),
        ]
        server.process.terminate()
        for stream in streams:
            with pytest.raises((openai.APIError, anthropic.APIError), match="stopping"):
                list(stream)
