"""For each format of tool calls: its marks, what its templates spell, and a reply as its models write one."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from dictation import cut_at_random, dictating_model, random_model


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def named(name, arguments, key="arguments"):
    return dumps({"name": name, key: arguments})


def think(reasoning, open="<think>\n", close="\n</think>\n\n"):
    return open + reasoning + close if reasoning else ""


def qwen(reasoning, text, calls):
    written = [f"<tool_call>\n{named(*call)}\n</tool_call>" for call in calls]
    return think(reasoning) + "\n".join([text] * bool(text) + written)


def qwen_xml(reasoning, text, calls):
    def call(name, arguments):
        values = {key: dumps(value) if isinstance(value, dict | list) else value for key, value in arguments.items()}
        lines = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
        return f"<tool_call>\n<function={name}>\n{lines}</function>\n</tool_call>"

    return think(reasoning) + "\n".join([text] * bool(text) + [call(*each) for each in calls])


def gemma_value(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma_value(item)}" for key, item in sorted(value.items())) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma_value, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else dumps(value)


def gemma(reasoning, text, calls):
    written = "".join(f"<|tool_call>call:{name}{gemma_value(arguments)}<tool_call|>" for name, arguments in calls)
    return think(reasoning, "<|channel>thought\n", "\n<channel|>") + text + written


def llama(_, text, calls):
    return named(*calls[0], "parameters") if calls else text


def listed(mark):
    return lambda _, text, calls: text + (mark + "[" + ", ".join(named(*call) for call in calls) + "]") * bool(calls)


def mistral(reasoning, text, calls):
    written = "".join(f"[TOOL_CALLS]{name}[ARGS]{dumps(arguments)}" for name, arguments in calls)
    return think(reasoning, "[THINK]", "[/THINK]") + text + written


def gpt_oss(reasoning, text, calls):
    thought = think(reasoning, "<|channel|>analysis<|message|>", "<|end|><|start|>assistant")
    if not calls:
        return thought + "<|channel|>final<|message|>" + text
    header = f"<|channel|>commentary to=functions.{calls[0][0]} <|constrain|>json<|message|>"
    return thought + header + dumps(calls[0][1])


@dataclass
class Format:
    write: Callable
    signs: str
    special: tuple = ()
    plain: tuple = ()
    reasons: bool = True
    is_parallel: bool = True  # the others also write no text before a call

    def template(self, body=":"):
        return "{# " + self.signs + " #}" + body

    def tokens(self, reply, random):
        """The marks, and what is between them in random pieces."""
        marks = [*self.special, *self.plain]
        parts = re.split("(" + "|".join(map(re.escape, marks)) + ")", reply)
        return [
            token for part in parts for token in ([part] if part in marks else cut_at_random(part.encode(), random))
        ]

    def dictating(self, folder, reply, random, body=":", prompt_size=1):
        tokens = self.tokens(reply, random)
        return dictating_model(folder, tokens, self.special, self.plain, self.template(body), prompt_size)

    def random(self, folder):
        favoured = [*self.special, *self.plain, b"assistant"]
        return random_model(folder, self.special, self.plain, self.template(), favoured)


QWEN_MARKS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
GEMMA_MARKS = ("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>")
HARMONY = ("<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>", "<|call|>")
LLAMA_SIGNS = '<|start_header_id|> ipython "parameters":'
FORMATS = {
    "qwen": Format(qwen, '<tool_call> \\"arguments\\":', plain=QWEN_MARKS),
    "qwen-xml": Format(qwen_xml, "<tool_call> <function= <parameter=", plain=QWEN_MARKS),
    "llama": Format(llama, LLAMA_SIGNS, ("<|python_tag|>", "<|eom_id|>"), reasons=False, is_parallel=False),
    "gemma": Format(gemma, '<|tool_call> <|"|>', GEMMA_MARKS),
    "granite": Format(listed("<|tool_call|>"), "<|start_of_role|> <|tool_call|>", ("<|tool_call|>",), reasons=False),
    "mistral": Format(mistral, "[TOOL_CALLS] [ARGS]", ("[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]")),
    "mistral-nemo": Format(listed("[TOOL_CALLS]"), "[TOOL_CALLS]", ("[TOOL_CALLS]",), reasons=False),
    "gpt-oss": Format(gpt_oss, "<|channel|> <|call|> functions.", HARMONY, is_parallel=False),
}

WEATHER = {
    "place": {"type": "string"},
    "days": {"type": "integer", "minimum": 1},
    "zip": {"type": "string"},
    "exact": {"type": "boolean"},
    "unit": {"anyOf": [{"enum": ["C", "F"], "type": "string"}, {"type": "null"}]},
    "hours": {"type": "array", "items": {"type": "number"}},
    "near": {"type": "object", "properties": {"x": {"type": "number"}, "tags": {"type": "array"}}},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}
    for name, parameters in {
        "get_weather": {"type": "object", "properties": WEATHER, "required": ["place"]},
        "get": {"type": "object", "properties": {}},
    }.items()
]
CALLS = [
    ("get_weather", {"days": 3, "place": 'São "P}aulo" \\ 😀\n<b>, a:b', "zip": "01310", "exact": True, "unit": None}),
    ("get", {}),
    ("get_weather", {"place": "Oslo", "unit": "C", "hours": [1.5, -2], "near": {"x": 0, "tags": ["a", {"b": []}]}}),
]


def replies(format):
    """Triples of reasoning, text and calls."""
    reasoning = 'The user wants {"name": "get"}.\n\nSo é.' if format.reasons else ""
    yield from [(reasoning, "It is <b>warm</b>,\n{ or so }.", []), ("", "Hi", [])]
    yield from ((reasoning, "", [call]) for call in CALLS)
    yield "", "", CALLS[:1]
    if format.is_parallel:
        yield reasoning, "Let me look.", CALLS


def parts_of(reply):
    calls = [(call["function"]["name"], call["function"]["arguments"]) for call in reply.tool_calls]
    return reply.reasoning, reply.text, calls
