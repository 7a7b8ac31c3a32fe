"""Bailiff's reading of JSON Schema, beside that of the jsonschema package."""
import json
import random

import jsonschema

from harness.tools import API

KEYS = ["a", "b", "cc", "\u00e9"]
SCALARS = [None, True, False, 0, 1, 1.0, -2, 2.5, 6, 2 ** 53, 2 ** 53 + 1, 2.0 ** 53, "", "a", "cc",
           "b\u00e9a", "\U0001f600"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind == 1:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 2:
        return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    return rng.choice(SCALARS)


def random_schema(rng, depth, refers=True):
    def inner():
        return random_schema(rng, depth - 1, refers) if depth else rng.random() < 0.7

    forms = {
        "type": lambda: rng.choice([rng.choice(TYPES), rng.sample(TYPES, 4)]),
        "const": lambda: rng.choice(SCALARS[3:]),
        "enum": lambda: rng.sample(SCALARS[3:], 6),
        "minimum maximum exclusiveMinimum exclusiveMaximum": lambda: rng.choice([0, 1, 2.5, 2 ** 53]),
        "multipleOf": lambda: rng.choice([2, 3]),
        "minLength maxLength minItems maxItems minProperties maxProperties": lambda: rng.randrange(3),
        "pattern": lambda: rng.choice(["a", "^.$", "^(c|b)+"]),
        "required": lambda: rng.sample(KEYS, 1),
        "dependentRequired": lambda: {"a": ["b"]},
        "items contains additionalProperties propertyNames not if then else": inner,
        "prefixItems allOf anyOf oneOf": lambda: [inner(), inner()],
        "properties dependentSchemas": lambda: {key: inner() for key in rng.sample(KEYS, 2)},
        "patternProperties": lambda: {"^[ac]": inner()},
        **({"$ref": lambda: "#/$defs/x~1y"} if refers else {}),
    }
    keywords = [(name, make) for names, make in forms.items() for name in names.split()]
    return {name: make() for name, make in rng.sample(keywords, rng.randrange(1, 6))}


def test_random_schemas_decide_as_jsonschema_does(proxy):
    rng = random.Random(6)
    schemas = {f"t{number}": {"$defs": {"x/y": random_schema(rng, 1, refers=False)},
                              "properties": {"v": random_schema(rng, 2)}} for number in range(150)}
    tools = {name: {"schema": schema} for name, schema in schemas.items()}
    proxy.start(json.dumps({"task_id": "default", "tools": tools}, ensure_ascii=False) + "\n")
    client, passed = proxy.client(), 0
    for name, schema in schemas.items():
        validator = jsonschema.Draft202012Validator(schema)
        for parameters in ({"v": random_value(rng)} for _ in range(8)):
            body = json.dumps({"tool_name": name, "parameters": parameters})
            answer = client.request("POST", f"{API}/tools/call", "bailiff.internal", (), body).json()
            expected = None if validator.is_valid(parameters) else "bad_arguments"
            assert answer.get("reason") == expected, (schema, parameters, answer)
            passed += expected is None
    assert 300 < passed < 900
