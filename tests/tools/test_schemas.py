import socket

import pytest

from byref import CallError, Chat, FunctionTool, UsageError
from byref.testing import ScriptedModel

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
