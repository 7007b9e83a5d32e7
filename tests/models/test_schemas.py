"""Tool schemas on their way to a provider: real ones from MCP servers, and those that admit references."""

import copy
import json
import random

import jsonschema_rs
import pytest

from byref import Chat, FunctionTool, UsageError
from byref.protocols.schemas import portable, strict_for_anthropic, strict_for_openai
from byref.schemas.walking import inline
from byref.schemas.widening import widen
from support.needs import CORPUS
from support.vendors import check_request

PUBLIC = CORPUS / "tool-schemas"
NODE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/node"}}}}
OWN_SCHEMAS = {
    "nothing": {"type": "object"},
    "list.files": {"properties": {"globs": {"type": "array"}, "depth": {"type": ["integer", "null"]}}},
    "label": {"type": "object", "properties": {"tags": {"type": "object", "additionalProperties": {}}}},
    "plant": {"type": "object", "properties": {"tree": {"$ref": "#/$defs/node"}}, "$defs": {"node": NODE}},
    "find": {
        "oneOf": [{"properties": {key: {"type": "string"}}, "required": [key]} for key in ("id", "url")]
    },
}


def real_definitions():
    """The project's own, in the manner of MCP servers, and real servers' where that data is."""
    yield from ((name, "", schema) for name, schema in OWN_SCHEMAS.items())
    for path in sorted(PUBLIC.rglob("*.json")):
        data = json.loads(path.read_text(encoding="utf-8"))
        for entry in data["tools"] if isinstance(data, dict) else data:
            yield (
                entry["name"],
                entry.get("description") or "",
                entry.get("inputSchema", entry.get("input_schema")),
            )


def first_tool(body):
    """Its definition and its schema."""
    entry = body["tools"][0].get("function") or body["tools"][0].get("functionDeclarations", body["tools"])[0]
    return entry, entry.get("parameters") or entry.get("input_schema") or entry["parametersJsonSchema"]


def nodes(schema):
    yield schema
    children = [
        *schema.get("properties", {}).values(),
        *schema.get("$defs", {}).values(),
        *schema.get("anyOf", ()),
    ]
    for child in [*children, schema.get("items")]:
        if isinstance(child, dict):
            yield from nodes(child)


@pytest.mark.parametrize("strict", [False, True])
def test_every_real_schema_is_sent_or_refused_with_its_cause(server, protocol, strict):
    server.turns = lambda body: "Done."
    model, refused = server.model(protocol=protocol), []
    for name, description, schema in real_definitions():
        try:
            real = FunctionTool(name, description, schema, strict=strict, function=print)
            before = copy.deepcopy(real.parameters)
            Chat(model, tools=[real], tc_refs=strict)("Hi")
        except UsageError as error:
            assert name in str(error)
            refused.append(str(error))
            continue
        assert real.parameters == before
        body = server.requests[-1]
        check_request(protocol, body)
        entry, sent = first_tool(body)
        jsonschema_rs.Draft202012Validator(sent)
        assert sent["type"] == "object" and not sent.keys() & {"anyOf", "oneOf", "allOf"}
        assert sent["properties"].keys() >= before.get("properties", {}).keys()
        for node in nodes(sent):
            assert node.get("type") != "array" or "items" in node
            if entry.get("strict") and node.get("type") == "object":
                assert node["additionalProperties"] is False
                assert protocol == "anthropic" or node["required"] == list(node["properties"])
    assert len(server.requests) == len(OWN_SCHEMAS) + (317 if PUBLIC.exists() else 0)
    assert all("no usable JSON Schema" in cause for cause in refused), refused


def test_gemini_keeps_properties_that_are_named_like_keywords(server):
    properties = {"title": {"type": "string", "title": "Title"}, "format": {"const": "pdf"}}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    server.turns.append("Done.")
    server.model(protocol="gemini")("Hi", tools=[FunctionTool("save", "Save.", schema)])
    (entry,) = server.requests[0]["tools"][0]["functionDeclarations"]
    assert entry["parametersJsonSchema"]["properties"] == {
        "title": {"type": "string"},
        "format": {"enum": ["pdf"]},
    }


def test_a_union_at_the_root_becomes_one_object():
    members = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "url")]
    schema = portable({"oneOf": members})
    assert (list(schema["properties"]), schema.get("required")) == (["id", "url"], None)
    assert "id | url" in schema["description"]


TREE = {
    "type": "object",
    "properties": {"root": {"$ref": "#/$defs/Node", "description": "The top"}},
    "required": ["root"],
    "$defs": {
        "Node": {
            "type": "object",
            "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/Node"}}},
        }
    },
}


def test_recursion_is_kept_where_a_provider_allows_it():
    assert inline(TREE) == TREE
    assert strict_for_anthropic(TREE) is None
    assert strict_for_openai(TREE)["properties"]["root"] == {
        "description": "The top",
        "anyOf": [{"$ref": "#/$defs/Node"}],
    }


def test_definitions_that_double_at_each_level_are_not_written_out():
    levels = {f"L{n}": {"properties": dict.fromkeys("ab", {"$ref": f"#/$defs/L{n + 1}"})} for n in range(40)}  # noqa: RUF024
    schema = {"properties": {"top": {"$ref": "#/$defs/L0"}}, "$defs": levels | {"L40": {"type": "string"}}}
    assert inline(schema) == schema


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("references", [False, True])
@pytest.mark.parametrize("pointer", ["#/properties/rows/items", "#/definitions/Row%3CT%3E"])
def test_a_pointer_into_the_schema_survives_its_adaptation(server, protocol, strict, references, pointer):
    row = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    properties = {"rows": {"type": "array", "items": row}, "best": {"$ref": pointer}}
    schema = {"properties": properties, "required": ["rows", "best"], "definitions": {"Row<T>": row}}
    server.turns.append("Done.")
    rank = FunctionTool("rank", "Rank.", schema, strict=strict, function=print)
    Chat(server.model(protocol=protocol), tools=[rank], tc_refs=references)("Hi")
    fits = jsonschema_rs.Draft202012Validator(first_tool(server.requests[0])[1]).is_valid
    verdicts = [fits({"rows": [], "best": {"n": n}}) for n in (1, 1.5, "$`r1`")]
    assert verdicts == [True, False, references]


def random_pair(choose, depth=0):
    """A schema, and a value that fits it."""
    leaves = [
        ({"type": "integer", "minimum": 0}, 3),
        ({"type": "string"}, "text"),
        ({"type": "string", "maxLength": 2}, "ab"),
        ({"enum": ["a", "b"]}, "a"),
        ({"type": ["boolean", "null"]}, None),
    ]
    kind = choose.choice(["leaf", "array", "object", "anyOf", "oneOf", "map"]) if depth < 3 else "leaf"
    if kind == "leaf":
        return choose.choice(leaves)
    schema, value = random_pair(choose, depth + 1)
    if kind == "array":
        return {"type": "array", "items": schema}, [value, value]
    if kind == "object":
        return {"type": "object", "properties": {"items": schema}, "required": ["items"]}, {"items": value}
    if kind == "map":
        return {"type": "object", "additionalProperties": schema}, {"key": value}
    return {kind: [schema, {"const": 99.5, "type": "number"}]}, value


def with_one_part_replaced(value, other):
    yield other
    for key, item in (
        value.items() if isinstance(value, dict) else enumerate(value if type(value) is list else ())
    ):
        for changed in with_one_part_replaced(item, other):
            whole = copy.copy(value)
            whole[key] = changed
            yield whole


def test_a_widened_schema_admits_a_reference_at_any_depth_and_nothing_else_new():
    choose = random.Random(6)
    for _ in range(300):
        schema, value = random_pair(choose)
        root = {"type": "object", "properties": {"x": {"$ref": "#/$defs/X"}}, "$defs": {"X": schema}}
        before = copy.deepcopy(root)
        plain, wide = jsonschema_rs.validator_for(root), jsonschema_rs.validator_for(widen(root))
        assert root == before and wide.is_valid({"x": value})
        assert all(wide.is_valid({"x": each}) for each in with_one_part_replaced(value, "$`r1.rows[0]`"))
        for wrong in ("plain words", -1):
            for each in with_one_part_replaced(value, wrong):
                assert wide.is_valid({"x": each}) == plain.is_valid({"x": each})
