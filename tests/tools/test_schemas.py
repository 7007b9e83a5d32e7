import socket

import pytest

from byref import CallError, Chat, FunctionTool, UsageError
from byref.models.local.slots import Slots
from byref.protocols.schemas import portable
from byref.schemas.walking import inline
from byref.testing import ScriptedModel, call
from support.chats import play, ref

WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "maximum": 7}},
    "required": ["city"],
}


def test_arguments_are_validated_field_by_field():
    weather = FunctionTool("weather", "Forecast.", WEATHER, function=lambda city, days=1: f"{city} {days}")
    assert weather.invoke({"city": "Oslo"}) == weather.invoke({"city": "Oslo", "days": 1}) == "Oslo 1"
    with pytest.raises(CallError) as caught:
        weather.invoke({"days": 9})
    assert set(caught.value.parameters) == {"city", "days"}


@pytest.mark.parametrize(
    ("given", "properties"),
    [
        (None, {}),
        ("{}", {}),
        ({"q": {"type": "string"}}, {"q": {"type": "string"}}),
        ({"type": "dict", "properties": {"type": {"type": "float"}}}, {"type": {"type": "number"}}),
    ],
)
def test_schemas_that_can_mean_only_one_thing_are_repaired(given, properties):
    assert FunctionTool("t", "", given).parameters == {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"type": "array"}, 'must be "object"'),
        ({"image": "...", "force": False}, "example arguments"),
        ({"properties": {"a": {"type": "text"}}}, "properties/a/type"),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, "gone"),
        ("{broken", "line 1"),
    ],
)
def test_unusable_schemas_are_refused_with_the_cause(given, cause):
    with pytest.raises(UsageError, match=cause):
        FunctionTool("t", "", given)


def test_a_ref_is_never_fetched(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for target in (f"http://127.0.0.1:{server.getsockname()[1]}/s", (tmp_path / "schema.json").as_uri()):
            with pytest.raises(UsageError, match="only point into"):
                FunctionTool("t", "", {"properties": {"a": {"$ref": target}}})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_chat_refuses_a_tool_that_is_only_a_schema():
    with pytest.raises(UsageError, match="function="):
        Chat(ScriptedModel([]), [FunctionTool("weather", "", WEATHER)])


@pytest.mark.parametrize(
    "target",
    [
        "#/$defs/words",
        "#/definitions/words",
        "#/properties/other/anyOf/0",
        "#/$defs/a%20b~1c",
        "#words",
        "https://example.com/tool#/$defs/words",
        "words.json",
    ],
)
def test_every_way_to_write_a_ref_means_the_same(target):
    text = {"type": "string"}
    schema = {
        "$id": "https://example.com/tool",
        "properties": {"note": {"$ref": target}, "other": {"anyOf": [text, {"type": "null"}]}},
        "$defs": {
            "words": text,
            "a b/c": text,
            "anchored": text | {"$anchor": "words"},
            "named": text | {"$id": "words.json"},
        },
        "definitions": {"words": text},
    }
    keep = FunctionTool("keep", "", schema, function=dict)
    chat = play([keep], call("keep", note=ref("row")), values={"row": {"a": 1}})
    assert chat.results["r1"] == {"note": '{"a": 1}'}
    assert inline(portable(keep.parameters))["properties"]["note"]["type"] == "string"
    assert Slots().schema(keep)["properties"]["note"] == text


def test_a_reference_fits_its_place_in_a_tuple_of_an_older_draft():
    pair = {"type": "array", "items": [{"type": "integer"}], "additionalItems": {"type": "string"}}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"pair": pair}}
    keep = FunctionTool("keep", "", schema, function=dict)
    chat = play([keep], call("keep", pair=[ref("n"), ref("n")]), values={"n": 5})
    assert chat.results["r1"] == {"pair": [5, "5"]}
