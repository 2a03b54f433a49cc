"""Tool calls in every format, on models that write a known reply or write at random."""

import json
from random import Random

import pytest
from chat_templates import assistant, chat_model, user
from random_schemas import check, random_schema
from tool_formats import CALLS, FORMATS, TOOLS, parts_of, replies

import strop

HI = [user("Hi")]
each_format = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)


def answer(folder, format, written, tools=TOOLS, seed=0, **options):
    model = strop.load(format.dictating(folder, written, Random(seed)), threads=1)
    return model.chat(HI, tools, temperature=0, **options)


@each_format
def test_a_reply_is_read_however_it_is_cut(tmp_path, format):
    for parts in replies(format):
        for seed in range(3):
            reply = answer(tmp_path, format, format.write(*parts), seed=seed)
            assert (parts_of(reply), reply.finish_reason) == (parts, "stop")
            assert len({call["id"] for call in reply.tool_calls}) == len(parts[2])


@each_format
def test_arguments_satisfy_their_schema_whatever_the_model_wants(tmp_path, format):
    model = strop.load(format.random(tmp_path), threads=1)
    count = 0
    for seed in range(25):
        schemas = {name: random_schema(Random(f"{name}{seed}"), of_object=True)[0] for name in ("f", "f.g")}
        tools = [{"name": name, "parameters": schema} for name, schema in schemas.items()]
        choice = ["required", "f.g", "auto"][seed % 3]
        reply = model.chat(HI, tools, tool_choice=choice, temperature=1.5, seed=seed, max_tokens=600)
        calls = parts_of(reply)[2]
        for name, arguments in calls:
            check(arguments, schemas[name])
        if reply.finish_reason == "stop" and choice != "auto":
            assert calls and reply.text == "" and (choice == "required" or [name for name, _ in calls] == ["f.g"])
        count += len(calls)
    assert count >= 8


@each_format
def test_tool_choice(tmp_path, format):
    assert answer(tmp_path, format, format.write("", "", CALLS[1:2]), tool_choice="none").tool_calls == []
    reply = answer(tmp_path, format, format.write("", "", CALLS), parallel_tool_calls=False)
    assert (parts_of(reply)[2], reply.finish_reason) == (CALLS[:1], "stop")
    chosen = {"type": "function", "function": {"name": "get"}}
    assert parts_of(answer(tmp_path, format, format.write("", "", CALLS[1:]), tool_choice=chosen))[2] == CALLS[1:2]


@each_format
def test_a_schema_holds_the_answer_and_not_the_reasoning_or_the_calls(tmp_path, format):
    reasoning = "Not JSON" if format.reasons else ""
    schema = {"properties": {"name": {"type": "string"}}, "required": ["name"]}
    parts = (reasoning, '{"name": "get"}', [])
    for tools in (None, TOOLS):
        assert parts_of(answer(tmp_path, format, format.write(*parts), tools, schema=schema)) == parts
    written = "<|python_tag|>" * (format is FORMATS["llama"]) + format.write(reasoning, "", CALLS[:1])
    assert parts_of(answer(tmp_path, format, written, schema=schema)) == (reasoning, "", CALLS[:1])
    model = strop.load(format.random(tmp_path), threads=1)
    for seed in range(10):
        reply = model.chat(HI, regex=" ?x", temperature=1.5, seed=seed, max_tokens=600)
        assert reply.finish_reason != "stop" or reply.text in ("x", " x")


def test_a_call_that_is_cut_short_is_no_call(tmp_path):
    format = FORMATS["qwen"]
    written = format.write("", "", CALLS[1:])
    reply = answer(tmp_path, format, written, max_tokens=len(format.tokens(written, Random(0))) - 8)
    assert (parts_of(reply), reply.finish_reason) == (("", "", CALLS[1:2]), "length")


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("granite", '<tool_call>[{"name": "get", "arguments": {}}]'),
        ("llama", '<|python_tag|>{"type": "function", "name": "get", "parameters": {}}'),
        ("mistral", "[TOOL_CALLS]get[CALL_ID]abc123XYZ[ARGS]{}"),
        ("mistral-nemo", '[TOOL_CALLS] [{"name": "get", "arguments": {}, "id": "abc123XYZ"}]'),
        ("gpt-oss", " to=functions.get<|channel|>commentary json<|message|>{}"),
        ("qwen", '<tool_call>{"name":"get","arguments":{ }}</tool_call>\n'),
    ],
)
def test_other_ways_to_write_a_call(tmp_path, name, written):
    assert parts_of(answer(tmp_path, FORMATS[name], written)) == ("", "", [("get", {})])


def test_what_only_looks_like_a_call(tmp_path):
    text = 'Send {"name": "get", "parameters": {}} \n'
    assert parts_of(answer(tmp_path, FORMATS["llama"], text)) == ("", text, [])
    text = 'Write <tool_call>{"name": "get"}'
    assert parts_of(answer(tmp_path, FORMATS["qwen"], text, None)) == ("", text, [])


def test_channels_are_read_without_tools_too(tmp_path):
    written = FORMATS["gpt-oss"].write("hmm", "Paris", []).replace("final", "final <|constrain|>json")
    assert parts_of(answer(tmp_path, FORMATS["gpt-oss"], written, None)) == ("hmm", "Paris", [])


def test_an_xml_value_keeps_its_indent_and_its_last_line_break(tmp_path):
    parts = ("", "", [("get_weather", {"place": "    pass\n"})])
    assert parts_of(answer(tmp_path, FORMATS["qwen-xml"], FORMATS["qwen-xml"].write(*parts))) == parts


def test_the_prompt_may_have_opened_the_reasoning(tmp_path):
    format = FORMATS["qwen-xml"]
    written = format.write("hmm", "", CALLS[:1]).removeprefix("<think>\n")
    model = strop.load(format.dictating(tmp_path, written, Random(0), "<think>{{ '\\n' }}", 2))
    assert parts_of(model.chat(HI, TOOLS, tool_choice="required", temperature=0)) == ("hmm", "", CALLS[:1])


def test_the_end_of_the_users_message_closes_no_reasoning(tmp_path):
    format = FORMATS["gpt-oss"]
    parts = ("hmm", "", CALLS[:1])
    model = strop.load(format.dictating(tmp_path, format.write(*parts), Random(0), "<|end|><|start|>assistant", 11))
    assert parts_of(model.chat(HI, TOOLS, temperature=0)) == parts


def history(text):
    calls = [
        {"id": id, "type": "function", "function": {"name": "get", "arguments": json.dumps({id: text})}} for id in "ab"
    ]
    results = [{"role": "tool", "tool_call_id": id, "content": id + text} for id in "ba"]
    return [*HI, assistant(None, tool_calls=calls), *results, assistant("Done", tool_calls=[]), *HI]


def shown_to_template(folder, format, expression, messages):
    body = "{{ raise_exception('<' ~ (" + expression + ") | tojson) }}"
    with pytest.raises(strop.Error, match="<") as raised:
        strop.load(format.dictating(folder, "", Random(0), body)).chat(messages, TOOLS)
    return json.loads(str(raised.value).partition("<")[2])


def test_earlier_calls_reach_each_template_in_its_own_form(tmp_path):
    def shown(name, expression):
        return shown_to_template(tmp_path, FORMATS[name], expression, history("x"))

    assert shown("qwen", "messages[1].tool_calls[1].function") == {"name": "get", "arguments": {"b": "x"}}
    assert shown("qwen", "messages | map(attribute='content') | list") == ["Hi", "", "ax", "bx", "Done", "Hi"]
    assert shown("llama", "messages[1:5] | map(attribute='role') | list") == ["assistant", "tool"] * 2
    assert shown("llama", "'tool_calls' in messages[5]") is False
    spoken = [*HI, assistant("Wait", reasoning_content="hmm", tool_calls=[{"name": "get"}])]
    texts = "[messages[1].content, messages[1].thinking]"
    assert shown_to_template(tmp_path, FORMATS["gpt-oss"], texts, spoken) == ["", "hmm\n\nWait"]
    call, result = shown("mistral", "[messages[1].tool_calls[1].id, messages[3].tool_call_id]")
    assert call == result and len(call) == 9 and call.isalnum()
    written = FORMATS["granite"].write("", "", [("get", {id: "x"}) for id in "ab"])
    assert shown("granite", "messages[1].content") == written


@each_format
def test_tools_calls_and_results_stay_text(tmp_path, format):
    marks = "".join([*format.special, *format.plain, "<|stop|>"])
    body = "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{{ m.tool_calls }}{% endfor %}"
    folder = format.dictating(tmp_path, "", Random(0), body)

    def prompt_size(text):
        tools = [{"name": "get", "description": text, "parameters": {"properties": {text: {"const": text}}}}]
        with pytest.raises(strop.Error, match=r"has (\d+) tokens") as raised:
            strop.load(folder).chat(history(text), tools)
        return str(raised.value)

    # Each byte of a text is one token, so the prompt would be shorter if a mark had become one.
    assert prompt_size(marks) == prompt_size(marks.replace("<", "(").replace("[", "("))


def test_a_keyword_that_cannot_be_enforced(tmp_path):
    format = FORMATS["qwen"]
    written = format.write("", "", [("f", {"a": [1, 2]})])
    tool = {"name": "f", "input_schema": {"properties": {"a": {"type": "array", "uniqueItems": True}}}}
    with pytest.raises(strop.Error, match='the tool f, at #/properties/a: "uniqueItems" cannot'):
        answer(tmp_path, format, written, [tool])
    assert parts_of(answer(tmp_path, format, written, [tool | {"strict": False}]))[2] == [("f", {"a": [1, 2]})]


def test_what_is_refused(tmp_path):
    model = strop.load(FORMATS["qwen"].random(tmp_path / "qwen"))
    for messages, tools, choice, message in [
        (HI, [{"name": "a b"}], None, "name must have"),
        (HI, [{"name": "a"}] * 2, None, "two tools are named a"),
        (HI, [{}], None, r"tools\[0\] has no name"),
        (HI, [{"type": "web_search"}], None, "only functions"),
        (HI, {"name": "a"}, None, "must be a list"),
        (HI, [{"name": "a", "parameters": {"type": "string"}}], None, "must describe an object"),
        (HI, [{"name": f"f{index}"} for index in range(513)], None, "the most is 512"),
        (HI, TOOLS, "other", "not among the tools"),
        (HI, None, "required", "there are no tools"),
        (HI, TOOLS, 3, "tool_choice must be"),
        ([*history("")[:2], {"role": "tool", "tool_call_id": "c"}], TOOLS, None, "matches no unanswered call"),
        ([*HI, {"role": "tool", "tool_call_id": "c", "content": "rain"}], TOOLS, None, "matches no unanswered call"),
        ([assistant("", tool_calls=[{"name": "get", "arguments": "{"}])], TOOLS, None, "not valid JSON"),
    ]:
        with pytest.raises(strop.Error, match=message):
            model.chat(messages, tools, tool_choice=choice)
    untrained = strop.load(chat_model(tmp_path / "other"))
    for messages, tools in [(HI, TOOLS), (history(""), None)]:
        with pytest.raises(strop.Error, match="this model cannot use tools"):
            untrained.chat(messages, tools)
