"""What a model is told that a tool returns."""

import datetime
import enum
import json
import random
import sys
from collections.abc import Awaitable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import msgspec
import pandas as pd
import pytest
from pydantic import BaseModel, Field, field_serializer
from typing_extensions import TypeAliasType

from byref import Chat, FunctionTool, ToolResponse, Workspace, mcp_tools, tool
from byref.testing import call
from support.chats import echo, play, ref
from support.server import ModelServer

T = TypeVar("T")


def told(given):
    """The shape at the end of the tool's description."""
    return Workspace([given]).definitions("anthropic")[0]["description"].removeprefix("Returns ")


def returning(annotation, value=None):
    def get():
        return value

    get.__annotations__["return"] = annotation
    return tool(get)


class Ticket(TypedDict):
    id: int
    assignee: str | None
    status: Literal["open", "closed"]
    note: "NotRequired[str]"


class Size(enum.Enum):
    SMALL = "s"
    LARGE = 2


@dataclass
class Page(Generic[T]):
    items: list[T]
    _cursor: str = ""


@dataclass
class Node:
    children: "list[Node]"


@dataclass
class Ever(Generic[T]):
    deeper: "Ever[list[T]]"


@dataclass
class Unreadable:
    owner: "NotImported"  # noqa: F821


class Pair(NamedTuple):
    left: int


class Point(msgspec.Struct):
    x: float


class Customer(BaseModel):
    full_name: str = Field("Ann", alias="full name")
    balance: Decimal = Decimal(1)
    token: str = Field("", exclude=True)
    card: int = 4242

    @field_serializer("card")
    def hide(self, card):
        return "****"


@pytest.mark.parametrize(
    ("annotation", "shape"),
    [
        (list[Ticket], '[{id: int, assignee: str|null, status: "open"|"closed", note?: str}]'),
        (str, "str"),
        (Annotated[NewType("Id", int), "an id"] | None, "int|null"),
        (Awaitable[set[Path]], "[str]"),
        (tuple[Size, datetime.date, bytes], '["s"|2, date, bytes]'),
        (tuple[bool, ...], "[bool]"),
        (Mapping[int, list[float]], "dict[int, [float]]"),
        (list[dict[str, Any]], "[dict]"),
        (pd.DataFrame, "DataFrame"),
        (Iterator[Pair], "Iterator[{left: int}]"),
        (Page[Point] | Page[int], "{items: [{x: float}]}|{items: [int]}"),
        (Customer, '{"full name": str, balance: Decimal, card: any}'),
        (list[Node], "[(Node = {children: [Node]})]"),
        (TypeAliasType("Rows", list[T], type_params=(T,))[int], "[int]"),
        (Unreadable, "{owner: any}"),
        (Literal[tuple(f"choice {n}" for n in range(50))], "str"),
        *((nothing, "") for nothing in (Any, None, object, dict, list, ToolResponse, "NotImported", T, 5)),
    ],
    ids=str,
)
def test_a_return_annotation_gives_the_shape(annotation, shape):
    assert told(returning(annotation)) == shape


def test_a_class_that_holds_ever_new_types_has_a_bounded_shape():
    assert told(returning(Ever[int])).startswith("{deeper: {deeper: ")


def test_a_field_of_the_shape_is_a_path():
    get = returning(Customer, Customer())
    chat = play([get, echo], [call("get"), call("echo", value=ref('r1["full name"]'))])
    assert chat.results["r2"] == "Ann"


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


INT = {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "shape"),
    [
        (record(a={"type": ["string", "null"]}, b={"const": 1}), "{a: str|null, b: 1}"),
        (record(a=INT, b={"$ref": "#/properties/a"}), "{a: int, b: int}"),
        (record(next={"$ref": "#"}), "(Self = {next: Self})"),
        (
            {"allOf": [record(a=INT), {"properties": {"b": INT | {"nullable": True}}}]},
            "{a: int, b?: int|null}",
        ),
        (record(**{"a\nb": True}), '{"a\\nb": any}'),
        (record(a={"$ref": "https://example.invalid/schema"}), "{a: any}"),
        *((schema, "") for schema in ({"type": "object"}, {"$ref": "#"}, {"properties": 5}, {"type": 5}, [])),
    ],
    ids=str,
)
def test_an_output_schema_gives_the_shape(schema, shape):
    assert told(FunctionTool("get", output_schema=schema)) == shape
    assert told({"name": "get", "inputSchema": {}, "outputSchema": schema}) == shape


def test_a_large_shape_loses_its_inner_parts_first():
    wide = record(**{f"field_{n}": INT for n in range(200)})
    assert told(FunctionTool("get", output_schema=record(rows=wide, total=INT))) == "{rows: {…}, total: int}"
    assert told(FunctionTool("get", output_schema=wide)).endswith("field_23: int, …}")
    doubling = {f"d{n}": {"items": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    assert told(FunctionTool("get", output_schema={"$ref": "#/$defs/d0", "$defs": doubling})) == ""


def test_no_schema_raises_or_passes_the_bound():
    rng = random.Random(1)
    keywords = [
        "type",
        "items",
        "properties",
        "$ref",
        "anyOf",
        "allOf",
        "enum",
        "required",
        "prefixItems",
        "a",
    ]

    def anything(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(["object", "array", "#", "#/items", "x" * 600, 1, None, True, []])
        if rng.random() < 0.3:
            return [anything(depth - 1) for _ in range(2)]
        return {key: anything(depth - 1) for key in rng.sample(keywords, 2)}

    lengths = [len(FunctionTool("get", output_schema=anything(4)).result_shape) for _ in range(1000)]
    assert 0 < max(lengths) <= 500


def test_a_chat_sends_the_shape_only_with_references_on():
    get = returning(list[int]).with_options(description="Get numbers.")
    with ModelServer(["a", "b"]) as server:
        for references in (True, False):
            Chat(server.model(), [get], tc_refs=references)("go")
    sent = [[each["function"]["description"] for each in request["tools"]] for request in server.requests]
    assert (sent[0][0], sent[1]) == ("Get numbers.\nReturns [int]", ["Get numbers."])
    assert "Returns" not in json.dumps(sent[0][1:2])


SERVER = """
from mcp.server import MCPServer
from pydantic import BaseModel

class Row(BaseModel):
    id: int
    name: str

class Boxed(BaseModel):
    result: int

server = MCPServer("shapes")

@server.tool()
def row() -> Row:
    return Row(id=1, name="a")

@server.tool()
def rows() -> list[Row]:
    return [row()]

@server.tool()
def boxed() -> Boxed:
    return Boxed(result=1)

server.run()
"""


def test_an_mcp_tool_has_the_shape_of_the_value_that_it_gives():
    with mcp_tools([sys.executable, "-c", SERVER]) as tools:
        assert [(told(each), each.invoke()) for each in tools] == [
            ("{id: int, name: str}", {"id": 1, "name": "a"}),
            ("[{id: int, name: str}]", [{"id": 1, "name": "a"}]),
            ("", {"result": 1}),
        ]
