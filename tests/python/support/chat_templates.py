"""Chat templates written for these tests, and Jinja2 set up as transformers sets it up."""

import functools
import json
import shutil
from datetime import datetime
from pathlib import Path

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

LLAMA = Path(__file__).parents[2] / "data" / "models" / "llama"

# Short, because the recorded tokenizer spends a token on almost every character.
TURNS = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if 'forbidden' in m.content %}{{ raise_exception('that word is not allowed') }}{% endif %}"
    "{{ m.role[0] }}:{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}a:{{ lead }}{% endif %}"
)

# The constructs of Llama 3's and Mistral's templates: slices, tojson, dates, filtered sequences and checks on order.
HEADERS = """\
{{- bos_token }}
{%- if not today is defined %}
    {%- set today = strftime_now("%Y") if strftime_now is defined else "never" %}
{%- endif %}
{#- The system message moves to the front. #}
{%- if messages[0]['role'] == 'system' %}
    {%- set rules = messages[0]['content']|trim %}
    {%- set messages = messages[1:] %}
{%- else %}
    {%- set rules = "" %}
{%- endif %}
{{- "[rules " + today + "]\\n" + rules }}
{%- if tools is not none and tools|length != 0 %}
    {{- "\\nnames: " + tools | map(attribute='function.name') | reject('equalto', 'clock') | join(", ") }}
    {%- for t in tools %}
        {{- "\\n" + t | tojson(indent=4) }}
    {%- endfor %}
{%- endif %}
{%- set questions = messages | selectattr("role", "equalto", "user") | list %}
{%- for message in messages if not (message.role == 'tool' or 'tool_calls' in message) %}
    {%- if (message['role'] == 'user') != (loop.index0 % 2 == 0) %}
        {{- raise_exception('turns must alternate') }}
    {%- endif %}
    {%- if message == questions[-1] %}{{ " (last)" }}{% endif %}
    {{- '[' + message['role'] + ']\\n\\n'+ message['content'] | trim + eos_token }}
{%- endfor %}
{%- for message in messages | rejectattr('tool_calls', 'undefined') %}
    {%- set call = message.tool_calls[0].function %}
    {%- for name, value in call.arguments | items %}
        {{- name + '=' + value|string }}{% if not loop.last %}, {% endif %}
    {%- endfor %}
    {{- (call|tojson)[:-1] + ', "id": 7}' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '[assistant]\\n\\n' }}
{%- endif %}
"""

# Those of Qwen's and SmolLM's: a namespace, a reversed scan, and string methods.
THOUGHTS = """\
{% set state = namespace(searching=true, question=messages|length - 1) %}
{% for message in messages[::-1] %}
    {% if state.searching and message.role == "user" and message.content is string
          and not(message.content.startswith('<result>') and message.content.endswith('</result>')) %}
        {% set state.searching = false %}
        {% set state.question = (messages|length - 1) - loop.index0 %}
    {% endif %}
{% endfor %}
{% for message in messages %}
    {% set text = message.content if message.content is string else '' %}
    {% set thought = message.reasoning_content if message.reasoning_content is defined else '' %}
    {% if '</muse>' in text %}
        {% set thought = text.split('</muse>')[0].rstrip('\\n').split('<muse>')[-1].lstrip('\\n') %}
        {% set text = text.split('</muse>')[-1].replace('  ', ' ') %}
    {% endif %}
    {% if loop.first or messages[loop.index0 - 1].role != message.role %}
@{{ message.role }}
    {% endif %}
    {% if loop.index0 > state.question and thought %}<muse>{{ thought.strip('\\n') }}</muse>{% endif +%}
    {% generation %}{{ text }}{% endgeneration %}
    {% for call in message.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}
{% endfor %}
{% if add_generation_prompt and enable_thinking is defined and enable_thinking is false %}
<muse></muse>
{% endif %}
"""

# Those of Gemma's: recursive macros, dictsort, captured blocks, ranges and lists of parts.
MACROS = """\
{%- macro spell(value, quote_keys=True) -%}
    {%- if value is string -%}
        "{{ value }}"
    {%- elif value is boolean -%}
        {{- 'yes' if value else 'no' -}}
    {%- elif value is mapping -%}
        { {%- for key, item in value | dictsort -%}
            {{- key | upper if quote_keys else key -}}:{{ spell(item, quote_keys=quote_keys) }}
            {{- ';' if not loop.last }}
        {%- endfor -%} }
    {%- elif value is sequence and value is not string -%}
        [{% for item in value %}{{ spell(item, false) }}{% endfor %}]
    {%- else -%}
        {{- value -}}
    {%- endif -%}
{%- endmacro -%}
{%- for tool in tools | default([], true) -%}
    {{- spell(tool['function']) }}{{ tool['function']['parameters']['items'] is mapping }}
    {{- tool['function']['parameters']['required'] | default([]) | map('upper') | list }}
{%- endfor -%}
{%- for message in messages -%}
    {%- set before = namespace(role=None) -%}
    {%- for j in range(loop.index0 - 1, -1, -1) -%}
        {%- if messages[j]['role'] not in ['tool', 'system'] -%}
            {%- set before.role = messages[j].get('role') -%}{%- break -%}
        {%- endif -%}
    {%- endfor -%}
    {%- set body -%}
        {%- if message['content'] is iterable and message['content'] is not string -%}
            {%- for part in message['content'] %}{{ part.get('text') or '<' ~ part['type'] ~ '>' }} {% endfor -%}
        {%- else %} {{ message['content'] }} {% endif -%}
    {%- endset -%}
    {{- before.role }}>{{ body | trim }}({{ body | trim | length }}){{ '\\n' -}}
{%- endfor -%}
"""


class Generation(Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def refuse(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


ENVIRONMENT = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols])
ENVIRONMENT.filters["tojson"] = tojson
ENVIRONMENT.globals |= {"raise_exception": refuse, "strftime_now": lambda format: datetime.now().strftime(format)}
compiled = functools.cache(ENVIRONMENT.from_string)
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def reference(source, messages, add_generation_prompt=True, **variables):
    variables = {"tools": None, "documents": None} | SPECIAL_TOKENS | variables
    return compiled(source).render(messages=messages, add_generation_prompt=add_generation_prompt, **variables)


def chat_model(folder, template=TURNS, **config):
    """A copy of the recorded Llama, with a chat template."""
    shutil.copytree(LLAMA, folder, dirs_exist_ok=True)
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template} | SPECIAL_TOKENS))
    (folder / "config.json").write_text(json.dumps(json.loads((LLAMA / "config.json").read_text()) | config))
    return folder


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content} | more


PARAMETERS = {
    "type": "object",
    "properties": {
        "place": {"type": "string", "description": 'A "town" <&> é\\n', "enum": ["Oslo", "東京"]},
        "days": {"type": "array", "items": {"type": "integer"}, "default": None, "nullable": True, "maximum": 2.5},
    },
    "required": ["place"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Forecast", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "clock", "description": "", "parameters": {"properties": {}}}},
]
ARGUMENTS = {"place": "東京", "days": [1, 2], "exact": True}
CALL = {"id": "abc123XYZ", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
RESULT = {"role": "tool", "name": "weather", "tool_call_id": "abc123XYZ", "content": "rain"}
SYSTEM = {"role": "system", "content": " Be brief.\n"}
CHATS = [
    [user("Hi")],
    [SYSTEM, user("\u3000{{ 1 }} {% raw %} 😀\r\n"), assistant("<muse>\nhm\n</muse>\nIt's  so"), user("")],
    [user("a"), user("b")],
    [user("Rain?"), assistant("", tool_calls=[CALL]), RESULT, assistant("Yes", reasoning_content="\nwet\n")],
    [user([{"type": "text", "text": "Look"}, {"type": "image"}])],
]
