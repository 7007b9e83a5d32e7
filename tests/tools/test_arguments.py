import datetime
import json
import random
import sqlite3
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, Strict, StrictInt

from byref import CallError, Chat, FunctionTool, ToolCall, tool
from byref.testing import ScriptedModel, call
from support.chats import play, ref, shown, taking

LONG = "12345678901234567.89"


def written(arguments, name="take"):
    """A call in which LONG stands as a JSON number."""
    return ToolCall("", name, json.dumps(arguments).replace(f'"{LONG}"', LONG))


class Invoice(BaseModel):
    model_config = ConfigDict(strict=True)
    total: Decimal = Field(Decimal(0), alias="grandTotal")
    due: datetime.date | None = None
    lines: tuple[int, ...] = ()
    title: str = ""


@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (list[str], '["a"]', ["a"]),
        (list[int] | None, " [1, 2]", [1, 2]),
        (list[dict[str, list[int]]], ['{"a": "[1]"}'], [{"a": [1]}]),
        (Invoice, f'{{"total": {LONG}, "lines": "[1]"}}', Invoice(grandTotal=Decimal(LONG), lines=(1,))),
        (list[str], ['["a"]'], ['["a"]']),
        (list[str] | str, '["a"]', '["a"]'),
        (Any, '["a"]', '["a"]'),
    ],
)
def test_json_in_a_string_is_parsed_where_no_string_fits(annotation, sent, received):
    assert play([taking(annotation)], call("take", value=sent)).results["r1"] == [received]
    assert taking(annotation).invoke({"value": sent}) == [received]


def test_a_schema_tool_parses_json_in_a_string_too():
    keep = FunctionTool("keep", "", {"names": {"type": "array"}, "note": {"type": "string"}}, function=dict)
    assert keep.invoke({"names": '["a"]', "note": "[1]"}) == {"names": ["a"], "note": "[1]"}
    for wrong in ('["a"', '{"a": 1}', "[NaN]"):
        with pytest.raises(CallError, match="names"):
            keep.invoke({"names": wrong})


def test_arguments_that_were_encoded_twice():
    assert ToolCall("1", "take", json.dumps('{"a": 1}')).get_arguments() == {"a": 1}


def test_a_quote_in_a_result_cannot_add_an_item():
    names = f'["{ref("name")}"]'
    chat = play([taking(list[str])], call("take", value=names), values={"name": 'ann", "eve'})
    assert chat.results["r1"] == [['ann", "eve']]


@pytest.mark.parametrize("note", ["plain", ref("note")])
@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (Decimal, LONG, Decimal(LONG)),
        (Decimal, 10**30 + 1, Decimal(10**30 + 1)),
        (Annotated[Decimal, Strict(), Field(gt=0)], LONG, Decimal(LONG)),
        (Decimal | str | None, LONG, Decimal(LONG)),
        (dict[str, list[Decimal]], {"a": [LONG]}, {"a": [Decimal(LONG)]}),
        (list[Invoice], [{"grandTotal": LONG}], [Invoice(grandTotal=Decimal(LONG))]),
        (Invoice, {"total": LONG}, Invoice(grandTotal=Decimal(LONG))),
        (float, LONG, float(LONG)),
        (float | str, LONG, float(LONG)),
        (int, LONG, int(float(LONG))),
        (Any, [LONG], [float(LONG)]),
    ],
)
def test_a_json_number_reaches_a_decimal_exactly(annotation, sent, received, note):
    got = []

    def take(value: annotation, note: str):
        got.append(value)

    play([take], written({"value": sent, "note": note}), values={"note": "n"})
    assert repr(got) == repr([received])


@pytest.mark.parametrize(("annotation", "sent"), [(Decimal, LONG), (Invoice, {"total": LONG})])
def test_a_decimal_stays_exact_while_it_waits_for_approval(annotation, sent):
    tools = [taking(annotation).with_options(approve=True)]
    paused = Chat(ScriptedModel([written({"value": sent})]), tools, tc_refs=True)
    paused("go")
    chat = Chat(ScriptedModel(["done"]), tools, tc_refs=True, state=json.loads(json.dumps(paused.state())))
    chat.resume({held.id: True for held in chat.pending})
    assert LONG in shown(chat)[0]


def test_untyped_parameters_get_plain_floats():
    for made in (taking(Any), FunctionTool("take", function=lambda value: [value])):
        assert type(made.invoke(written({"value": LONG}))[0]) is float


def test_numbers_of_any_length_are_exact():
    rng, take = random.Random(1), taking(Decimal)
    for _ in range(500):
        whole, part = (rng.randrange(10 ** rng.randrange(1, 20)) for _ in range(2))
        text = f"{rng.choice(['', '-'])}{whole}.{part}{rng.choice(['', '', 'e5', 'E-7', 'e-320', 'e-400'])}"
        assert take.invoke(ToolCall("1", "take", f'{{"value": {text}}}')) == [Decimal(text)]


def test_strict_types_take_the_same_with_references_as_without():
    @tool
    def send(
        invoice: Invoice,
        on: Annotated[datetime.date, Strict()],
        db: sqlite3.Connection | None = None,
        copies: StrictInt = 1,
    ):
        return [invoice.due, invoice.title, on]

    day = datetime.date(2027, 1, 2)
    invoice = {"due": "2027-01-02", "lines": [1], "title": "t"}
    calls = [
        call("send", invoice=invoice, on="2027-01-02"),
        call("send", invoice=invoice | {"title": ref("title")}, on=ref("day")),
        call("send", invoice=invoice | {"due": ref("day")}, on="2027-01-02"),
        call("send", invoice=invoice, on="2027-01-02", db=ref("db")),
        call("send", invoice=invoice, on="soon", db=ref("db"), copies="2", other=1),
    ]
    chat = play([send], calls, values={"title": "t", "day": day, "db": sqlite3.connect(":memory:")})
    assert [chat.results[f"r{n}"] for n in range(1, 5)] == [[day, "t", day]] * 4
    assert [line.split(":")[0] for line in shown(chat)[4].splitlines()[1:]] == ["- on", "- copies", "- other"]


class Aliased(BaseModel):
    page_size: int = Field(10, alias="pageSize")


class Chosen(BaseModel):
    page_size: int = Field(10, validation_alias=AliasChoices("pageSize", "size"))


class WrittenOtherwise(BaseModel):
    page_size: int = Field(10, serialization_alias="pageSize")


class WithInit(Aliased):
    def __init__(self, **fields):
        super().__init__(**fields)


@dataclass
class Plain:
    page_size: Annotated[int, Field(alias="pageSize")] = 10


@pytest.mark.parametrize(
    "kind", [Aliased, Chosen, WrittenOtherwise, WithInit, Plain, WithInit | datetime.date | Invoice]
)
@pytest.mark.parametrize("key", ["pageSize", "page_size"])
def test_a_field_is_accepted_under_its_alias_and_its_name(kind, key):
    calls = [call("take", value=[{key: 50}]), call("take", value=ref("pages"))]
    chat = play([taking(list[kind] | None)], calls, values={"pages": [{key: 50}]})
    assert [chat.results[name][0][0].page_size for name in ("r1", "r2")] == [50, 50]


def test_one_key_never_fills_two_fields():
    class User(BaseModel):
        id: int = Field(0, alias="_id")
        external: int = Field(0, alias="id")

    for sent in ({"id": 5}, {"external": 5}):
        (user,) = taking(User).invoke({"value": sent})
        assert (user.id, user.external) == (0, 5)


def test_simple_types_are_shown_and_checked_as_they_are_with_all_of_pydantic():
    chance = random.Random(0)
    values = [0, 7, 1.0, 2.5, True, None, "", "7", "x", "nan", "yes", "[1]", 10**30, {}]
    values += [[], *([value] for value in values), [[1, "2"]], [None, 3], (1, 2)]

    def some_type(depth=0):
        inner = chance.choice([str, int, float, bool]) if depth > 1 or chance.random() < 0.6 else None
        return inner or chance.choice([lambda one: list[one], lambda one: one | None])(some_type(depth + 1))

    def tool_of(first, second, default):
        def take(a: first, b: second = default):
            return a, b

        return tool(take)

    def outcome(made, arguments):
        try:
            return repr(made.invoke(arguments))
        except CallError as error:
            return str(error)

    for _ in range(60):
        first, second, default = some_type(), some_type(), chance.choice([None, 1])
        simple = tool_of(first, second, default)
        annotated = tool_of(Annotated[first, object()], second, default)  # Only pydantic can read this.
        assert json.dumps(simple.parameters) == json.dumps(annotated.parameters)
        for _ in range(30):
            given = {name: chance.choice(values) for name in chance.choice(["a", "a", "ab", "b", "ac"])}
            for arguments in (given, written(given)):
                assert outcome(simple, arguments) == outcome(annotated, arguments)


def test_a_very_long_list_is_converted_whole_and_its_bad_item_is_named():
    def take(name: str, numbers: list[int], few: Annotated[list[int], Field(max_length=20_000)] = ()):
        return numbers

    texts = [str(number) for number in range(25_000)]
    assert tool(take).invoke({"name": "a", "numbers": texts}) == list(range(25_000))
    with pytest.raises(CallError, match=r"numbers\[25000\]: Input should be a valid integer"):
        tool(take).invoke({"name": "a", "numbers": [*texts, "x"]})
    with pytest.raises(CallError, match="few: List should have at most 20000 items"):
        tool(take).invoke({"name": "a", "numbers": [], "few": texts})
