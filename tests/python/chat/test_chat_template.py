"""Chat templates against Jinja2."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import chat_templates as templates
import pytest
from chat_templates import CHATS, LLAMA, SPECIAL_TOKENS, TOOLS, reference, user
from hypothesis import example, given, settings
from hypothesis import strategies as st

import strop

HI = [user("Hi")]
DATA = {
    "s": " Ab cD-é's 東京😀 ",
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [None, True, 1.5], "items": "x"},
    "people": [{"name": "b", "age": 2, "tags": ["x"]}, {"name": "A", "age": 3, "tags": []}, {"name": "a", "age": 2}],
    "odd": "\"'\\\t\n\r\b\f\x00\x7f\x85\xa0\u2028\U000e0001<&>",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    shutil.copy(LLAMA / "tokenizer.json", folder)
    (folder / "tokenizer_config.json").write_text(json.dumps(SPECIAL_TOKENS))
    return folder


@pytest.fixture(scope="module")
def render(folder):
    def run(source, messages=HI, **variables):
        (folder / "chat_template.jinja").write_bytes(source.encode())
        return strop.Tokenizer(folder).apply_chat_template(messages, **variables)

    return run


def assert_agrees(render, source, messages=HI, **variables):
    """The same text, or an error from both."""
    try:
        expected = reference(source, messages, **variables)
    except Exception:
        with pytest.raises(strop.Error, match="line"):
            render(source, messages, **variables)
        return False
    assert render(source, messages, **variables) == expected, source
    return True


@pytest.mark.parametrize("name", ["TURNS", "HEADERS", "THOUGHTS", "MACROS"])
def test_whole_templates(render, name):
    options = [{}, {"tools": TOOLS, "enable_thinking": False}, {"add_generation_prompt": False}]
    source = getattr(templates, name)
    rendered = [assert_agrees(render, source, chat, **variables) for chat in CHATS for variables in options]
    assert sum(rendered) >= 6


EXPRESSIONS = r"""
1, 1_000, 1.0, 1e16, 1e15, 1e-5, 0.1 + 0.2, -0.0, 1e308 * n[0], true, False, none, None
'a' "b", '\x41\u00e9\U0001F600\101\n\t\\\'', "}}", '%}', (), (1,), [1,], {'a': {'b': 1}}, {1: 2, 1.0: 3}
7 // 2, -7 // 2, 7 % -3, 7 / 2, 4 / 2, 7.5 // 2, -7.5 % 2, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, true + 1, -n[0], +1
1 + 2 * 3 ~ '' if false else 1 ~ 2 * 3, 'ab' * 2, 2 * [0], [1] + [2], (1,) + (2,), 'x' ~ none ~ missing ~ [s]
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' < 'b', [1, 2] <= [1, 2, 0], [1] == (1,), d == d.copy(), missing == nothing
'b' in d, 'cD' in s, '' in s, 1 not in n, 1 in missing, not 1 in n, 0 or '' or [], 1 and 'x', none and 1 / 0
1 if false, 1 if 0 else 2 if 0 else 3, missing or 'x', not missing, d.none, d.A.1, people.0.tags.0, n[9], none.x, s.x
s[1], s[-2], s[1:-1], s[::-1], s[9:2:-2], s[-99:99], n[1:], n[:0], n[::2], n[-1], d['items'], d.items() | list
s.strip(), s.lstrip(' A'), s.rstrip('😀 '), s.split(), s.split(' '), s.split(None, 1), s.rsplit(' ', 2), s.rsplit(maxsplit=1)
s.startswith(' A'), s.endswith(('x', ' ')), s.replace(' ', '_', 2), s.replace('', '.'), s.find('京'), s.rfind(' '), s.find('z')
s.upper(), s.lower(), s.title(), s.strip().capitalize(), 'straße'.upper(), 'ΟΔΟΣ İ'.lower(), s.count(' '), odd.splitlines()
'ﬁn ǰ ŉ ſ ς µ ı'.upper(), 'ﬁn ßa'.title(), 'ﬁn' | title, 'ﬄ' | capitalize
'-'.join(['a', 'b']), '{} {}{{}}'.format(1, 'a'), '{1}{x}'.format(0, 1, x=n), s.removeprefix(' A'), s.removesuffix('x')
d.get('b'), d.get('z'), d.get('z', 0), d.keys() | list, d.values() | list, n.index(1), n.count(2), dict(a=1), dict(d, b=2)
range(*n[1:]) | list, dict(d, **{'c': 2}), '{}{x}'.format(*n, **{'x': 1})
range(3) | list, range(5, 0, -2) | list, range(4)[-1], range(0) | length, odd, [odd, "it's", missing], strftime_now('%%')
s | trim, s | trim(' A'), none | trim, missing | trim, s | title, s | upper, 'aB' | capitalize, s | replace('b', 1), n | string
s | length, d | count, missing | length, n | first, n | last, [] | first, s | list, d | list, s | reverse, n | reverse | list
missing | default('x'), none | default('x'), '' | d('x', true), missing | default, n | join, people | join(', ', 'name')
n | sort, n | sort(reverse=true), people | sort(attribute='name'), people | sort(true, attribute='age'), d | dictsort
{'a': 2, 'b': 1} | dictsort(by='value'), d | dictsort(true, reverse=true), n | min, people | max(attribute='age'), n | sum
['a', 'A', 'b'] | unique | list, people | sum(attribute='age'), d | items | list, missing | items | list, -3 | abs
n | select('odd') | list, n | reject('in', [1, 2]) | list, [0, 1] | select | list, n | select('>', 1) | first, none | select | list
people | selectattr('tags') | map(attribute='name') | list, people | map(attribute='tags.0', default='-') | join
n | map('string') | map('replace', '1', 'x') | list, 'yes' if [] | select else 'no', people | rejectattr('age', 'eq', 2) | list
'12' | int, ' 1.9' | int, 'x' | int(7), none | int, -1.9 | int, true | int, '1.5' | float, 2 | float, 'x' | float
'a\nb\n\nc\n' | indent, 'a\n\nb' | indent(2, true, true), 'a\nb' | indent('> '), odd | e, odd | safe, '<' + odd | safe + '>'
d | tojson, odd | tojson, s | tojson(ensure_ascii=true), odd | tojson(true), people | tojson(indent=2), {1: (), none: {}} | tojson
d | tojson(sort_keys=true, separators=(',', ':')), d | tojson(indent=0), d | tojson(indent='\t'), (1e308 * n[0]) | tojson
1 is odd, 2 is even, 9 is divisibleby 3, 1 is eq(1), 1 is ne 1, 1 is lt 2, 2 is ge 3, 1 is in n, none is sameas none, 0 is sameas false
"""  # noqa: E501


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines(), ids=lambda line: line[:20])
def test_expressions(render, line):
    assert assert_agrees(render, "{% for value in [" + line + "] %}{{ value }}|{% endfor %}", **DATA)


def test_type_tests(render):
    values = "missing, none, true, false, 0, 1.5, s, n, (1,), d, d.keys(), range(1), n | select, namespace(), s.strip"
    tests = "defined undefined none boolean true false integer float number string mapping sequence iterable callable"
    row = " ".join("{{ v is " + test + " }}" for test in tests.split())
    assert assert_agrees(render, "{% for v in [" + values + "] %}" + row + "{{ not v }}\n{% endfor %}", **DATA)


STATEMENTS = r"""
{% for x in n %}{{ loop.index, loop.revindex, loop.revindex0, loop.length, loop.previtem, loop.nextitem }}{% endfor %}
{% for x in n if x > 1 %}{{ loop.last }}{{ loop.cycle('a', 'b') }}{% for y in 'ab' %}{{ loop.index }}{% endfor %}{% endfor %}
{% for x in missing %}a{% else %}b{% endfor %}{% for x in n %}{% if x == 1 %}{% continue %}{% endif %}{{ x }}{% else %}c{% endfor %}
{% for x in n %}{% break %}{% else %}d{% endfor %}{% for a, (b, c) in [[1, 'xy']] %}{{ a, b, c }}{% endfor %}
{% set a = 0 %}{% for x in n %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a, x }}{% if true %}{% set a = 5 %}{% endif %}{{ a }}
{% set a, b = 1, 2 %}{% set c | upper | trim %} x{{ a }}{% set b = 3 %} {% endset %}{{ c, b }}{% filter upper %}a{% endfilter %}
{% macro m(a, b=a + 1, c=none) %}{{ a, b, c, late, x }}{% endmacro %}{% set late = 1 %}{% for x in n %}{{ m(x, c=2) }}{% endfor %}
{% macro m(a) %}{{ a is defined }}{% set ns.v = ns.v + [1] %}{% endmacro %}{% set ns = namespace({'v': []}) %}{{ m() ~ m(1) }}{{ ns.v }}
{% set g = n | select %}{{ g | first }}{{ g | list }}{{ g | list }}{% set ns = namespace() %}{% set ns.me = ns %}{{ ns.me.me.x }}
{% if 0 %}a{% elif 0 %}b{% elif 1 %}c{% else %}d{% endif %}{% if false %}{{ 1 | no_such_filter }}{% endif %}
{% raw %} {{ a }} {% if %}{% endraw %} a {%- raw -%} b {%- endraw -%} c{# {{ #}{{ {'a': {'b': 1}}}}
"""  # noqa: E501


@pytest.mark.parametrize("source", STATEMENTS.strip().splitlines())
def test_statements(render, source):
    assert assert_agrees(render, source, **DATA)


ERRORS = r"""
{{ missing.x }} ; {{ missing + 'a' }} ; {{ 'a' + none }} ; {{ 'a' + 1 }} ; {{ 1 / 0 }} ; {{ 1 < 'a' }} ; {{ 1 in 'a' }}
{{ none | length }} ; {{ n | select | length }} ; {{ missing | tojson }} ; {{ n.append(1) }} ; {{ d.pop('b') }} ; {{ n[::0] }}
{{ s.__class__.__name__ }} ; {{ s.split('') }} ; {{ range(100001) }} ; {% for x in none %}{% endfor %} ; {% set a, b = n %}
{% set d.b = 1 %} ; {% macro m() %}{% endmacro %}{{ m(1) }} ; {% break %} ; {% endif %} ; {% if 1 %} ; {{ 1 ; {{ 'a }} ; {# a
{{ }} ; {{ (1 }} ; {{ 1 2 }} ; {{ a. }} ; {% raw %}a ; {% for 1 in n %}{% endfor %} ; {{ é é }} ; {{ '\u12' }} ; {% %}
"""  # noqa: E501


def test_what_jinja_rejects(render):
    for source in re.split(" ; |\n", ERRORS.strip()):
        assert not assert_agrees(render, source, **DATA), source


def tag(opening, inside, closing, signs):
    return st.builds(lambda a, b: opening + a + inside + b + closing, st.sampled_from(["", "-", "+"]), signs)


SIGNS = st.sampled_from(["", "-", "+"])
PIECES = st.one_of(
    st.sampled_from([" ", "\t", "\n", "\r\n", "\r", "\u3000", "\x1c", "x", "}", "-"]),
    tag("{%", " set a = 1 ", "%}", SIGNS),
    tag("{#", " c ", "#}", SIGNS),
    tag("{{", " 1 ", "}}", st.sampled_from(["", "-"])),
    st.builds(str.__add__, st.sampled_from(["{% raw %}\n ", "{%- raw -%} r "]), tag("{%", " endraw ", "%}", SIGNS)),
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(PIECES, min_size=1, max_size=12).map("".join))
@example(source="\r\r\n")
def test_white_space(render, source):
    assert assert_agrees(render, source)


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([templates.HEADERS, templates.THOUGHTS, templates.MACROS]), st.randoms(use_true_random=False))
def test_a_damaged_template_renders_or_is_refused(render, source, random):
    start = random.randrange(len(source))
    damaged = source[:start] + source[start + random.randrange(1, 12) :]
    try:
        text = render(damaged, CHATS[1], tools=TOOLS)
    except strop.Error as error:
        assert "chat_template.jinja, line" in str(error)
    else:
        try:
            expected = reference(damaged, CHATS[1], tools=TOOLS)
        except Exception:
            return  # Jinja also rejects, for one, an unknown filter that is never reached.
        assert text == expected


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("{% include 'x' %}", "tag 'include' is not supported"),
        ("\n\n{{ 1 | wordwrap }}", "line 3: the filter 'wordwrap' is not supported"),
        ("{{ 'a' is lower }}", "test 'lower' is not supported"),
        ("{{ 'a'.zfill(3) }}", "method 'zfill' is not supported"),
        ("{{ 'a'.find('a', 1) }}", "arguments of 'find' are not supported"),
        ("{{ '1' | int(base=2) }}", "argument 'base' of 'int' is not supported"),
        ("{{ '%s' % 1 }}", "'%' is not supported"),
        ("{{ '{:>3}'.format(1) }}", "'{:>3}' of 'format' is not supported"),
        ("{{ joiner() }}", "function 'joiner' is not supported"),
        ("{% for x in [] recursive %}{% endfor %}", "'recursive' loop is not supported"),
        ("{{ 2 ** 64 }}", "64 bits"),
        ("{{ raise_exception('no ' ~ 1) }}", "refuses this chat: no 1"),
    ],
)
def test_refusals_name_their_cause(render, source, named):
    with pytest.raises(strop.Error, match=re.escape(named)):
        render(source)


def repeated(start, step, times, end=""):
    loop = f"{{% for i in range({times}) %}}{{% set ns.v = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(v={start}) %}}{loop}{end}"


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("{% set r = range(99999) %}{% for a in r %}{% if r == r %}{% endif %}{% endfor %}", "steps"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "deeper than 1000"),
        ("{{ " + "(" * 5000 + ")" * 5000 + " }}", "deeper than 200"),
        ("{{ " + "not " * 5000 + "1 }}", "deeper than 200"),
        ("{{ 1" + " + 1" * 5000 + " }}", "deeper than 200"),
        ("{% if 1 %}" * 5000, "deeper than 200"),
        (repeated("[]", "[ns.v]", 5000), "deeper than 200"),
        (repeated("'x'", "ns.v + ns.v", 99), "16 MiB"),
        (repeated("['x' * 9999]", "[ns.v, ns.v]", 99, "{{ ns.v | tojson }}"), "16 MiB"),
        (repeated("[]", "[ns.v, ns.v]", 99, "{{ ns.v == ns.v }}"), "steps"),
        ("{{ ('x' * 99999).replace('x', 'y' * 99999) }}", "16 MiB"),
        ("{{ ([0] * 99999) * 99999 }}", "256 MiB"),
        ("x" * 2**21, "larger than 1 MiB"),
    ],
    ids=range(13),
)
def test_limits(render, source, named):
    with pytest.raises(strop.Error, match=named):
        render(source)


def test_a_long_chain_of_namespaces_is_freed(render):
    link = "{% set new = namespace() %}{% set new.before = ns.last %}{% set ns.last = new %}"
    assert render("{% set ns = namespace() %}{% for i in range(99999) %}" + link + "{% endfor %}done") == "done"


def test_where_the_template_is_found(tmp_path):
    def apply(config, **variables):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
        return strop.Tokenizer(tmp_path).apply_chat_template(HI, **variables)

    shutil.copy(LLAMA / "tokenizer.json", tmp_path)
    assert apply({"chat_template": "{{ bos_token }}{{ pad_token }}", "bos_token": {"content": "<b>"}}) == "<b>"
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    assert (apply({"chat_template": named}), apply({"chat_template": named}, tools=[])) == ("plain", "tools")
    for config, problem in [
        ({"chat_template": named[:1]}, "default"),
        ({"chat_template": 1}, "string"),
        ({}, "no chat"),
    ]:
        with pytest.raises(strop.Error, match=problem):
            apply(config)
    (tmp_path / "chat_template.jinja").write_text("file {{ eos_token }}")
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": "<e>"}')
    assert apply({"chat_template": "config"}) == "file <e>"


@pytest.mark.parametrize("messages", [[], "Hi", ["Hi"], [user(b"Hi")], [user("\ud800")], [user(2**64)], None])
def test_bad_messages(render, messages):
    with pytest.raises(strop.Error):
        render("{{ messages }}", messages)


def test_a_models_tokenizer_renders_from_many_threads(tmp_path):
    tokenizer = strop.load(templates.chat_model(tmp_path, templates.MACROS)).tokenizer
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(tokenizer.apply_chat_template, CHATS * 20))
    assert results == [reference(templates.MACROS, chat) for chat in CHATS] * 20
