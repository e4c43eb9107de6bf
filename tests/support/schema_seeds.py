"""Seeds and words for the fuzz targets that read schema_input.h's format."""

import json

PREFIX = "]<]minimax[>["


def tag(name):
    return f"{PREFIX}<{name}>"


def markup(value):
    """A value as the model writes it in a call, which leaves out the members that are null."""
    if isinstance(value, dict):
        children = [(name, member) for name, member in value.items() if member is not None]
    elif isinstance(value, list):
        children = [("item", entry) for entry in value]
    else:
        return value if isinstance(value, str) else json.dumps(value)
    return "".join(tag(name) + markup(child) + tag("/" + name) for name, child in children)


BEGIN_CALL = tag("tool_call") + tag('invoke name="f"')
END_CALL = tag("/invoke") + tag("/tool_call")


def call(arguments):
    return BEGIN_CALL + markup(arguments) + END_CALL


def seed(flags, schema, output):
    return bytes([flags]) + f"{json.dumps(schema)}\n{output}".encode()


def member(schema):
    return {"properties": {"a": schema}, "required": ["a"]}


def variant(number, schema):
    return {"properties": {"name": {"const": number}, "a": schema}, "required": ["name", "a"]}


# Each schema with arguments that satisfy it.
CASES = [
    ({}, {"a": [1, {"ab": "é日本😀"}], "item": True}),
    (member({"type": "string", "minLength": 1, "maxLength": 9}), {"a": 'a "\\\n'}),
    (member({"type": "number", "minimum": -2.5, "exclusiveMaximum": 100}), {"a": 99.5}),
    (member({"type": ["integer", "null"]}), {"a": None}),
    (member({"enum": ["red", "green", 1, None, [2], {"ab": 3}]}), {"a": {"ab": 3}}),
    (member({"prefixItems": [{"type": "boolean"}], "items": {"type": "null"}, "maxItems": 3}), {"a": [True, None]}),
    (member({"type": ["array", "object", "string"]}), {"a": {"item": 1, "ab": []}}),
    ({"anyOf": [variant(0, {"type": "string"}), variant(1, {"type": "integer"})]}, {"name": 1, "a": 5}),
    ({"allOf": [{"maxProperties": 2}, {"additionalProperties": {"type": "array"}}]}, {"a": [], "ab": ["x"]}),
    ({"$ref": "#/$defs/d0", "$defs": {"d0": {"properties": {"a": {"items": {"$ref": "#"}}}}}}, {"a": [{"a": [{}]}]}),
    ({"patternProperties": {"^a": {"type": "integer"}}, "properties": {"a>b": {}, "/a": {}}}, {"ab": 1, "/a": 2}),
]

TAGS = ["a", "/a", "ab", "/ab", "item", "/item", "name", "/name", 'invoke name="f"', "/invoke", "/tool_call"]
TEXTS = [PREFIX, "<mm:think>", "</mm:think>", "null", "true", "1e5", '"a":', '"item":', "\\ud83d\\ude00", "[]", "{}"]
WORDS = [word.encode() for word in [*map(tag, TAGS), *TEXTS, markup({"a": 1}), markup([""])]]
