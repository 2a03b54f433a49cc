"""Schemas and regular expressions, against jsonschema, pydantic and Python's re."""

import collections
import datetime
import decimal
import enum
import json
import re
import uuid
from pathlib import Path
from random import Random
from typing import Annotated, Literal

import numpy as np
import pydantic
import pytest
from dictation import cut_at_random, dictating_model, random_model
from random_schemas import PATTERNS, check, random_schema

import strop

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="module")
def model(folder):
    return strop.load(folder, threads=1)


def finished(model, seeds, **options):
    """The outputs that came to their end. Most must."""
    outputs = [model.generate(":", 600, temperature=1.5, seed=seed, **options) for seed in seeds]
    return [output.text for output in outputs if output.finish_reason == "stop"]


def accepts(tmp_path, text, **options):
    dictating_model(tmp_path, cut_at_random(text.encode(), Random(text)))
    output = strop.load(tmp_path, threads=1).generate(":", 2000, **options)
    return (output.text, output.finish_reason) == (text, "stop")


def test_every_finished_output_satisfies_its_schema(model):
    count = 0
    for seed in range(150):
        schema, _ = random_schema(Random(seed))
        for text in finished(model, range(2), schema=schema):
            check(json.loads(text), schema)
            count += 1
    assert count > 240


def test_every_valid_sample_is_accepted(tmp_path):
    styles = [{}, {"indent": 2}, {"ensure_ascii": False, "separators": (",", ":")}]
    for seed in range(150):
        schema, value = random_schema(Random(seed))
        text = json.dumps(value, **styles[seed % 3])
        assert accepts(tmp_path, text, schema=schema), (schema, text)


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(9, ge=0, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    weight: float = pydantic.Field(1, gt=0, lt=1.5)


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=8)
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    colours: set[Colour]
    place: tuple[float, int]
    scores: dict[str, bool]
    heir: "Owner | None" = None


class Formats(pydantic.BaseModel):
    at: datetime.datetime
    on: datetime.date
    when: datetime.time
    lasting: datetime.timedelta
    id: pydantic.UUID4
    link: pydantic.AnyUrl
    host: pydantic.IPvAnyAddress
    price: decimal.Decimal = pydantic.Field(max_digits=5, decimal_places=2, allow_inf_nan=False)


def test_what_pydantic_emits(model, tmp_path):
    texts = finished(model, range(20), schema=Owner)
    assert len([Owner.model_validate_json(text) for text in texts]) > 10
    texts = finished(model, range(20), schema=Formats)
    assert len(texts) > 10
    for text in texts:
        # Its schema does not pass on a decimal's limits for a JSON number.
        Formats.model_validate(json.loads(text) | {"price": "1"})
    heir = Owner(name="é", pet=Dog(), colours=set(), place=(1e-9, 0), scores={})
    owner = Owner(name="Al", pet=Cat(), colours=set(Colour), place=(1e300, -1), scores={"a b": True}, heir=heir)
    assert accepts(tmp_path, owner.model_dump_json(indent=4), schema=Owner)
    moment = datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.timezone.utc)
    times = {"at": moment, "on": moment.date(), "when": moment.timetz(), "lasting": datetime.timedelta(3, 3725)}
    formats = Formats(**times, id=uuid.UUID(int=7, version=4), link="https://a.org/b?c=d#e", host="::1", price="12.5")
    assert accepts(tmp_path, formats.model_dump_json(), schema=Formats)


def test_what_zod_and_older_drafts_emit(model):
    email = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
    properties = {
        "mail": {"type": "string", "format": "email", "pattern": email, "maxLength": 20},
        "pair": {
            "type": "array",
            "items": [{"const": 1}, {"$ref": "#/properties/id"}],
            "additionalItems": False,
            "minItems": 2,
        },
        "id": {"anyOf": [{"not": {}}, {"type": "string", "format": "cuid", "pattern": "^c[a-z]{3}$"}]},
        "share": {"type": "integer", "minimum": 0, "exclusiveMinimum": True, "maximum": 1},
    }
    texts = finished(model, range(5), schema={"properties": properties, "required": list(properties)})
    assert len(texts) == 5
    for value in map(json.loads, texts):
        assert re.search(email, value["mail"]) and len(value["mail"]) <= 20
        assert value["share"] == 1 and re.fullmatch("c[a-z]{3}", value["pair"][1])


@pytest.mark.parametrize("bound", [0, -1, 0.5, 10, -99.25, 1e-3, 1e2])
def test_numbers_next_to_a_bound(tmp_path, bound):
    for keyword, holds in {"minimum": float.__ge__, "exclusiveMaximum": float.__lt__}.items():
        for step in ["0", "1e-20", "-1e-20", "0.001", "-0.001", "9", "-9"]:
            text = f"{decimal.Decimal(str(bound)) + decimal.Decimal(step):f}"
            if accepts(tmp_path, text, schema={keyword: bound, "type": "number"}):
                assert holds(float(text), float(bound)), (keyword, text)
            else:
                assert not holds(float(text), float(bound)) or "e" in step, (keyword, text)


def test_a_bounded_number_keeps_an_exponent_that_cannot_cross_a_bound(tmp_path):
    for bounds, inside, outside in [
        ({"exclusiveMinimum": 0}, ["1e-05", "2.5E+10", "3e8"], ["0e5", "-1e-5"]),
        ({"minimum": 0, "maximum": 1}, ["1e-5", "0.5e-12"], ["1e1", "1e+1"]),
        ({"minimum": 1}, ["6e23"], ["1e-1"]),
        ({"maximum": -1}, ["-2e3"], ["-2e-3"]),
        ({"minimum": 1, "maximum": 5}, ["2"], ["2e1", "2e-1"]),
    ]:
        for text in inside + outside:
            assert accepts(tmp_path, text, schema={"type": "number"} | bounds) == (text in inside), (bounds, text)


def test_an_inner_object_with_empty_properties_is_free(tmp_path):
    empty = {"type": "object", "properties": {}}
    assert accepts(tmp_path, '{"x": {"a": 1}}', schema={"properties": {"x": empty}})
    closed = empty | {"additionalProperties": False}
    assert not accepts(tmp_path, '{"x": {"a": 1}}', schema={"properties": {"x": closed}})
    assert not accepts(tmp_path, '{"a": 1}', schema=empty)


REGEXES = {pattern: text for pattern, text in PATTERNS.items() if pattern.startswith("^")} | {
    "": "",
    r"(yes|no)\.?": "yes.",
    r" ?[α-ω]{2}\u20ac😀": " αβ€😀",
    r"[\s\S]{3}\x41{,2}?": "\n é",
    r"(?P<n>a|b(?:c|))+{": "abcb{",
    r"[^\w\s]\d\Z": "€7",
}


@pytest.mark.parametrize("regex", REGEXES)
def test_a_regex_as_python_matches_it(model, tmp_path, regex):
    texts = finished(model, range(12), regex=regex)
    assert texts and all(re.fullmatch(regex, text) for text in texts), texts
    assert accepts(tmp_path, REGEXES[regex], regex=regex)


def test_a_sentencepiece_vocabulary_keeps_its_first_space_and_its_bytes(tmp_path):
    random_model(tmp_path)
    source = json.loads((DATA / "tokenizers" / "llama2" / "tokenizer.json").read_text())
    size = json.loads((tmp_path / "config.json").read_text())["vocab_size"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(source))
    (tmp_path / "tokenizer_config.json").write_text("{}")
    assert size > 259, "the byte tokens fit"
    model = strop.load(tmp_path)
    output = model.generate([1], regex=" a b😀\n")
    assert output.text == " a b😀\n" and model.tokenizer.decode(output.ids).endswith("a b😀\n")


def test_sampling_follows_the_models_probabilities_among_the_allowed_tokens(model):
    letters = "ghijk"
    logits = model.logits(":")[-1, list(letters.encode())].astype(float)
    for top_k in (0, 2):
        weights = np.exp(logits / 2) * (logits >= np.sort(logits)[-top_k])
        options = {"regex": f"[{letters}]", "temperature": 2, "top_k": top_k, "repetition_penalty": 1.5}
        counts = collections.Counter(model.generate(":", seed=seed, **options).text for seed in range(600))
        expected = 600 * weights / weights.sum()
        assert np.all(np.abs([counts[letter] for letter in letters] - expected) <= 3.5 * np.sqrt(expected)), counts


def test_drafts_and_batches_change_nothing(folder):
    options = {"regex": "(abc12 ){20}[a-z]{5}", "max_tokens": 200, "temperature": 0.3, "seed": 1}
    prompts = ["abc12 abc12 ", "b", "another"]
    plain = strop.load(folder, draft="none")
    expected = [plain.generate(prompt, **options) for prompt in prompts]
    assert plain.generate_batch(prompts, **options) == expected
    drafted = [strop.load(folder, draft=folder).generate(prompt, **options) for prompt in prompts]
    assert drafted == expected and sum(output.drafted_tokens for output in drafted) > 0
    assert "".join(plain.stream(prompts[0], **options)) == expected[0].text


def test_a_device_that_chains_steps_obeys_it_too(stand_in):
    output = stand_in("run", DATA / "models" / "llama", "Hi", "--device", "cuda", "--regex", "[x-z]{12}")
    assert re.fullmatch("[x-z]{12}", output["text"]) and output["finish_reason"] == "stop"


def test_where_an_output_ends(model, tmp_path):
    assert model.generate(":", 3, regex="[x-z]{3}").finish_reason == "stop"
    assert model.generate(":", 2, regex="[x-z]{3}").finish_reason == "length"
    assert model.generate(":", 9, min_tokens=9, regex="x{3,4}").text == "xxxx"
    assert accepts(tmp_path, "[\n" + " " * 40 + "1]", schema={})
    for padded in ["[\n" + " " * 41 + "1]", "[\n\n1]", "[1] ", " [1]"]:
        assert not accepts(tmp_path, padded, schema={})


def test_unions_inside_unions_do_not_multiply(tmp_path):
    node = lambda op: {"properties": {"left": {"$ref": "#"}, "op": {"const": op}}, "required": ["left", "op"]}  # noqa: E731
    schema = {"anyOf": [{"type": "integer"}, *map(node, "+-*/")]}
    assert accepts(tmp_path, '{"left":' * 60 + "1" + ',"op":"*"}' * 60, schema=schema)


def test_a_union_with_too_many_readings_is_given_up(model):
    letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMN"
    schema = {"anyOf": [{"type": "string", "pattern": first + second} for first in letters for second in letters]}
    with pytest.raises(strop.Error, match="too many readings"):
        model.generate(":", 200, min_tokens=200, temperature=1.5, seed=0, schema=schema)


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {"properties": {"a": {"not": {"type": "string"}}}}}, 'at #/properties/a: "not" cannot be enforced'),
        *(({"schema": {name: {}}}, f'"{name}" cannot') for name in ["if", "contains", "dependentRequired"]),
        ({"schema": {"uniqueItems": True}}, '"uniqueItems" cannot'),
        ({"schema": {"multipleOf": 0.1}}, '"multipleOf" cannot'),
        ({"schema": {"minProperties": 2}}, '"minProperties" cannot'),
        ({"schema": {"format": "phone"}}, '"format" cannot be enforced: "phone"'),
        ({"schema": {"oneOf": [{"type": "integer"}, {"type": "number"}]}}, '"oneOf" cannot'),
        ({"schema": {"oneOf": [{"properties": {"k": {"const": n}}} for n in (1, 2)]}}, '"oneOf" cannot'),
        ({"schema": {"$ref": "other.json"}}, '"\\$ref" cannot'),
        ({"schema": {"pattern": r"(a)\1"}}, '"pattern" cannot be enforced: it has a backreference'),
        ({"schema": {"$ref": "#/$defs/a"}}, "not there"),
        ({"schema": {"anyOf": [{"$ref": "#"}]}}, "leads back"),
        ({"schema": {"type": "str"}}, '"type" must be'),
        ({"schema": {"maxLength": "3"}}, '"maxLength" must be a number'),
        ({"schema": {"type": "integer", "minimum": 0.2, "maximum": 0.8}}, "no value satisfies"),
        ({"schema": {"properties": {"a": {"$ref": "#"}}, "required": ["a"]}}, "no value satisfies"),
        ({"schema": "{"}, "not valid JSON"),
        ({"schema": [1]}, "schema must be a dict"),
        ({"schema": nested(130)}, "deeper than 128"),
        ({"schema": {"title": "a" * 2**20}}, "the most is 1 MiB"),
        ({"schema": {"minItems": 10**12}}, "too complex"),
        ({"regex": "((a{999}){999}){999}"}, "too complex"),
        ({"regex": "(a"}, 'no closing "\\)"'),
        ({"regex": r"\bword"}, "word boundary"),
        ({"regex": "(?<=a)b"}, "lookbehind"),
        ({"regex": "a^b"}, "no text matches"),
        ({"regex": "a", "schema": {}}, "not both"),
        ({"regex": "a", "stop": "b"}, "stop string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused(model, options, message):
    with pytest.raises(strop.Error, match=message):
        model.generate(":", **options)


def test_an_encoder_decoder_is_refused():
    model = strop.load(DATA / "translators" / "t5")
    for beams, message in [(1, "decoder-only"), (2, "beam search takes no schema")]:
        with pytest.raises(strop.Error, match=message):
            model.generate([3, 1], regex="a", beams=beams)


def test_the_command_line(folder, tmp_path, strop_cli, ask):
    file = tmp_path / "schema.json"
    file.write_text(json.dumps({"enum": [["é", 1]]}, ensure_ascii=False), encoding="utf-16")
    assert json.loads(strop_cli("run", folder, "Hi", "--schema", file).stdout) == ["é", 1]
    assert re.fullmatch(r"\d{90}", ask("run", folder, "Hi", "--raw", "--regex", r"\d{90}")["text"])
    cut = strop_cli("run", folder, "Hi", "--schema", file, "-n", 2)
    assert cut.returncode == 1 and "cut short" in cut.stderr
    assert ask("run", folder, "Hi", "--schema", file, "-n", 2)["finish_reason"] == "length"
    file.write_text('{"if": {}}')
    assert '"if" cannot be enforced' in strop_cli("run", tmp_path / "no model", "Hi", "--schema", file).stderr
