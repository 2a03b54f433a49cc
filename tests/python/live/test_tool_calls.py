"""Replies against transformers' parser, and schemas and tools on trained models."""

import json
import os
from random import Random

import pydantic
import pytest
from chat_templates import user
from tool_formats import FORMATS, TOOLS, parts_of, replies
from transformers.cli.serving.utils import _RESPONSE_TEMPLATE_FALLBACKS
from transformers.utils.chat_parsing import parse_response

import strop


def published(model_type):
    return next(template for types, template in _RESPONSE_TEMPLATE_FALLBACKS.items() if model_type in types)


def described(calls, reasoning=None, content=None):
    """transformers has no template of its own for the other families, so these describe them to its parser."""
    fields = {"tool_calls": {"content": "json"} | calls, "content": {"content": "text"} | (content or {})}
    if reasoning:
        fields["reasoning_content"] = {"open": reasoning[0], "close": reasoning[1], "content": "text"}
    return {"start_anchor": ":", "fields": fields}


def function(name, arguments):
    return {"transform": {"type": "function", "function": {"name": name, "arguments": arguments}}}


def listed(mark):
    return described({"open": mark, "transform_each": True} | function("{name}", "{arguments}"))


NAMED = function("{name}", "{content}") | {"repeats": True}
TEMPLATES = {
    "qwen": published("qwen3"),
    "qwen-xml": published("qwen3_5"),
    "gemma": published("gemma4"),
    "llama": described(
        {"open_pattern": r'^\{"name": "(?P<name>\w+)", "parameters": ', "close_pattern": r"\}\Z"} | NAMED
    ),
    "granite": listed("<|tool_call|>"),
    "mistral-nemo": listed("[TOOL_CALLS]"),
    "mistral": described(
        {"open_pattern": r"\[TOOL_CALLS\](?P<name>\w+)\[ARGS\]", "close_pattern": r"(?=\[TOOL_CALLS\])"} | NAMED,
        ("[THINK]", "[/THINK]"),
    ),
    "gpt-oss": described(
        {"open_pattern": r"<\|channel\|>commentary to=functions\.(?P<name>\w+) <\|constrain\|>json<\|message\|>"}
        | NAMED,
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
        {"open": "<|channel|>final<|message|>"},
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_reply_parses_as_transformers_has_it(tmp_path, name):
    format = FORMATS[name]
    for seed, parts in enumerate(replies(format)):
        written = format.write(*parts)
        message = parse_response(written, TEMPLATES[name], prefix="", tools=TOOLS)
        calls = [(call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", [])]
        reply = strop.load(format.dictating(tmp_path, written, Random(seed))).chat([user("Hi")], TOOLS, temperature=0)
        assert parts_of(reply) == (message.get("reasoning_content", ""), message.get("content", ""), calls)


class Capital(pydantic.BaseModel):
    country: str
    city: str


def test_a_trained_model_fills_in_a_schema():
    model = strop.load("HuggingFaceTB/SmolLM2-135M-Instruct", weights="q8")
    question = [user("What is the capital of France? Answer in JSON, with the country and the city.")]
    reply = model.chat(question, schema=Capital, temperature=0)
    assert json.loads(reply.text.lower()) == {"country": "france", "city": "paris"}


@pytest.mark.skipif(not os.environ.get("STROP_LARGE_MODELS"), reason="set STROP_LARGE_MODELS=1; it takes 3 GB")
def test_trained_granite_calls_a_tool_and_answers_from_its_result():
    model = strop.load("ibm-granite/granite-3.1-1b-a400m-instruct", weights="q8")
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"name": "get_weather", "description": "The current weather in a city", "parameters": parameters}]
    messages = [user("What is the weather in Oslo?")]
    reply = model.chat(messages, tools, temperature=0)
    assert parts_of(reply) == ("", "", [("get_weather", {"city": "Oslo"})])
    result = {
        "role": "tool",
        "tool_call_id": reply.tool_calls[0]["id"],
        "content": '{"temperature_c": 7, "sky": "rain"}',
    }
    answer = model.chat([*messages, reply.message, result], tools, temperature=0)
    assert "7" in answer.text and "rain" in answer.text and not answer.tool_calls
    both = model.chat([user("What is the weather in Paris and in Rome?")], tools, temperature=0)
    assert [arguments["city"] for _, arguments in parts_of(both)[2]] == ["Paris", "Rome"]
