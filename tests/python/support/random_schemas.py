"""Seeded random JSON Schemas, each with a value that satisfies it."""

import datetime
import ipaddress
import uuid

import jsonschema

FORMATS = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
TEXTS = ["", "a", "Grüße", 'say "hi"\\', "line\nbreak\t", "😀 日本", "</a>", "\x00\x7f", "null", "12"]
NAMES = ["a", "ab", "b c", "é", 'q"', "name", "type", "$ref", "😀"]
PATTERNS = {
    r"^[a-z]+$": "abc",
    r"\d{3}": "no. 123!",
    r"^(foo|ba[rz])(-\w{2,4})*$": "baz-a_1",
    r"^\S+ \S+$": "é ü",
    r'^[^"\n]{2,6}$': "a\\b",
    r"^(?!\.)(?!.*\.\.)[a-c.]*[a-c]$": "a.b",
    r"^(?=.*\d)(?=.*[A-Z]).{4,9}$": "ab3D",
    r"^\D\W?$|^$": "é-",
}


def check(value, schema):
    jsonschema.Draft202012Validator(schema, format_checker=FORMATS).validate(value)


class Maker:
    def __init__(self, random):
        self.random = random
        self.definitions = {}

    def some(self, keywords):
        return {name: value for name, value in keywords.items() if self.random.random() < 0.5}

    def whole(self, make):
        schema, value = make(3)
        return (schema | {"$defs": self.definitions} if self.definitions else schema), value

    def any(self, depth):
        leaves = [self.string, self.integer, self.number, self.constant, self.formatted]
        branches = [self.object, self.object, self.array, self.union, self.tagged, self.tree, self.mapping, self.both]
        return self.random.choice(leaves + branches * (depth > 0))(depth - 1)

    def string(self, _):
        pattern = self.random.choice([None, *PATTERNS, None, None])
        value = PATTERNS[pattern] if pattern else self.random.choice(TEXTS)
        lengths = {
            "minLength": self.random.randint(0, len(value)),
            "maxLength": len(value) + self.random.randint(0, 20),
        }
        return {"type": "string"} | self.some(lengths) | ({"pattern": pattern} if pattern else {}), value

    def formatted(self, _):
        bits = self.random.getrandbits
        values = {
            "date": datetime.date.fromordinal(1 + bits(21)),
            "ipv4": ipaddress.IPv4Address(bits(32)),
            "ipv6": ipaddress.IPv6Address(bits(16) << 112 | bits(20)),
            "uuid": uuid.UUID(int=bits(128)),
            "email": "a.b+c@example.org",
        }
        name = self.random.choice(list(values))
        return {"type": "string", "format": name}, str(values[name])

    def bounds(self, value, steps):
        step = lambda: self.random.choice(steps)  # noqa: E731
        inclusive = {
            "minimum": value - self.random.choice([0, step()]),
            "maximum": value + self.random.choice([0, step()]),
        }
        return self.some(inclusive | {"exclusiveMinimum": value - step(), "exclusiveMaximum": value + step()})

    def integer(self, _):
        divisor = self.random.choice([1, 1, 2, 7, 10])
        value = divisor * self.random.randint(-(10 ** self.random.randint(0, 6)), 10 ** self.random.randint(0, 6))
        return {"type": "integer"} | self.bounds(value, [1, 0.5, 9, 1000]) | self.some({"multipleOf": divisor}), value

    def number(self, _):
        value = round(self.random.uniform(-2, 2) * 10 ** self.random.randint(0, 3), self.random.randint(0, 3))
        return {"type": "number"} | self.bounds(value, [1, 0.001, 0.25, 1e30]), value

    def constant(self, _):
        values = self.random.sample([*TEXTS, None, True, False, 1, -2.5, [1, "a"], {"k": [None]}, {}], 4)
        choices = [({"enum": values}, values[0]), ({"const": values[0]}, values[0]), ({}, values)]
        return self.random.choice([*choices, ({"type": ["boolean", "null"]}, None)])

    def object(self, depth):
        parts = {name: self.any(depth) for name in self.random.sample(NAMES, self.random.randint(0, 4))}
        value = {name: part[1] for name, part in parts.items() if self.random.random() < 0.7}
        schema = {"type": "object", "properties": {name: part[0] for name, part in parts.items()}}
        schema["required"] = [name for name in value if self.random.random() < 0.6]
        if self.random.random() < 0.3:
            schema["additionalProperties"], value["other"] = self.any(0)
        else:
            schema |= self.some({"additionalProperties": False})
        if self.random.random() < 0.3:
            schema |= self.some({"minProperties": len(value), "maxProperties": len(value)})
        return schema, value

    def mapping(self, depth):
        (first, one), (rest, other) = self.any(depth), self.any(0)
        schema = {"type": "object", "patternProperties": {"^x": first}, "additionalProperties": rest}
        return schema | self.some({"propertyNames": {"pattern": "^[x-z]+$", "maxLength": 3}}), {"xy": one, "z": other}

    def array(self, depth):
        if self.random.random() < 0.2:
            return {"type": "array", "items": {"enum": ["a", "b", 1]}, "uniqueItems": True}, [1, "a"]
        first = [self.any(depth) for _ in range(self.random.choice([0, 0, 1, 2]))]
        item, element = self.any(depth)
        value = [part[1] for part in first] + [element] * self.random.randint(0, 3)
        schema = {"type": "array", "items": item} | ({"prefixItems": [part[0] for part in first]} if first else {})
        counts = {"minItems": self.random.randint(0, len(value)), "maxItems": len(value) + self.random.randint(0, 2)}
        return schema | self.some(counts), value

    def union(self, depth):
        parts = [self.any(depth) for _ in range(3)]
        return {"anyOf": [part[0] for part in parts]}, self.random.choice(parts)[1]

    def tagged(self, depth):
        parts = [self.any(depth) for _ in range(2)]
        branches = [
            {"type": "object", "properties": {"kind": {"const": tag}, "value": part[0]}, "required": ["kind"]}
            for tag, part in enumerate(parts)
        ]
        return {"oneOf": branches}, {"kind": 1, "value": parts[1][1]}

    def both(self, depth):
        (first, one), (second, other) = self.any(depth), self.any(depth)
        halves = [{"type": "object", "properties": {"x": first}, "required": ["x"]}, {"properties": {"y": second}}]
        return {"allOf": halves}, {"x": one, "y": other}

    def tree(self, _):
        leaf, value = self.any(0)
        name = f"tree/{len(self.definitions)}"
        reference = {"$ref": "#/$defs/" + name.replace("/", "~1")}
        self.definitions[name] = {"anyOf": [leaf, {"type": "array", "items": reference, "maxItems": 2}]}
        return reference, [[value], value]


def random_schema(random, of_object=False):
    maker = Maker(random)
    schema, value = maker.whole(maker.object if of_object else maker.any)
    check(value, schema)
    return schema, value
