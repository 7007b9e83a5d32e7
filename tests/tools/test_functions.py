import datetime
import enum
import functools
import gc
import io
import sqlite3
import weakref
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NotRequired, Protocol, TextIO, TypedDict, Unpack

import pytest
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypeAliasType

from byref import CallContext, CallError, Chat, UsageError, tool
from byref.testing import ScriptedModel, call
from support.chats import add, play, ref, shown


def google(city: str, days: int = 3):
    """Forecast the weather.

    Args:
        city: Where to look,
            by name.
        days: How far ahead.
    """


def numpy(city: str, days: int = 3):
    """Forecast the weather.

    Parameters
    ----------
    city : str
        Where to look, by name.
    days : int
        How far ahead.
    """


def sphinx(city: str, days: int = 3):
    """Forecast the weather.

    :param city: Where to look, by name.
    :param days: How far ahead.
    """


def annotated(
    city: Annotated[str, "Where to look, by name."], days: int = Field(3, description="How far ahead.")
):
    """Forecast the weather."""


@pytest.mark.parametrize("function", [google, numpy, sphinx, annotated])
def test_descriptions(function):
    made = tool(function)
    assert (made.name, made.description) == (function.__name__, "Forecast the weather.")
    assert made.parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where to look, by name."},
            "days": {"type": "integer", "description": "How far ahead.", "default": 3},
        },
        "required": ["city"],
    }


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int
    y: int = 0


class Tree(TypedDict):
    label: str
    children: NotRequired[list["Tree"]]


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    title: str
    due: datetime.date


@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        (Literal["a", "b"], "b", "b"),
        (Colour, "red", Colour.RED),
        (int | str, "7", "7"),
        (int | None, None, None),
        (int, 10**30, 10**30),
        (list[Point], [{"x": 1}], [Point(1, 0)]),
        (Tree, {"label": "a", "children": [{"label": "b"}]}, {"label": "a", "children": [{"label": "b"}]}),
        (dict[str, Tree] | None, {"k": {"label": "a"}}, {"k": {"label": "a"}}),
        (Order, {"title": "t", "due": "2027-01-02"}, Order(title="t", due=datetime.date(2027, 1, 2))),
        (datetime.date, "2027-01-02", datetime.date(2027, 1, 2)),
        (Path, "a/b", Path("a/b")),
        (tuple[int, str], [1, "a"], (1, "a")),
        (set[int], [1, 1], {1}),
    ],
)
def test_arguments_arrive_as_their_types(annotation, sent, received):
    def take(value):
        return [value]

    take.__annotations__["value"] = annotation
    assert play([take], call("take", value=sent)).results["r1"] == [received]


def test_each_bad_field_is_named_and_the_tool_does_not_run():
    @tool
    def plot(points: list[Point], colour: Colour, title: Annotated[str, Field(max_length=3)]):
        raise AssertionError

    (told,) = shown(play([plot], call("plot", points=[{"x": "left"}], title="long", size=2)))
    for field in ("points[0].x", "colour: required", "title", "size: no such parameter"):
        assert f"- {field}" in told


def test_invoke_validates_and_raises():
    made = tool(add)
    assert made.invoke({"a": "2", "b": 3}) == made(2, 3) == 5
    with pytest.raises(CallError, match="b: required"):
        made.invoke({"a": 1})
    with pytest.raises(ZeroDivisionError):
        tool(lambda n: 1 / n, name="invert").invoke({"n": 0})


class Counter:
    """Count up."""

    def __init__(self):
        self.total = 0

    def __call__(self, by: int) -> int:
        self.total += by
        return self.total

    def plain(self, by: int) -> int:
        return self(by)

    @tool(read_only=True)
    def peek(self, plus: int) -> int:
        return self.total + plus


async def later(by: int) -> int:
    return by


def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


async def test_kinds_of_callable():
    counter = Counter()
    assert (tool(counter).name, tool(counter).description) == ("Counter", "Count up.")
    assert tool(counter).invoke({"by": 2}) == 2
    assert await tool(counter.plain).ainvoke({"by": 3}) == 5
    assert (counter.peek.read_only, counter.peek.invoke({"plus": 1})) == (True, 6)
    assert Counter().peek.invoke({"plus": 1}) == 1
    assert tool(later).invoke({"by": 4}) == await tool(later).ainvoke({"by": 4}) == 4
    assert tool(wrapped(later)).invoke({"by": 4}) == 4
    assert tool(lambda a, b=2, /: a**b, name="power").invoke({"a": 3}) == 9


def test_what_a_partial_fixes_is_hidden_and_cannot_be_overridden():
    def fetch(path: str, token: str, **more):
        return token

    made = tool(functools.partial(fetch, token="secret"))
    assert (made.name, list(made.args)) == ("fetch", ["path"])
    assert made.invoke({"path": "a"}) == "secret"
    with pytest.raises(CallError, match="token"):
        made.invoke({"path": "a", "token": "mine"})


def test_call_context_is_hidden_and_cannot_be_forged():
    def whoami(context: CallContext[str], **more) -> str:
        return f"{context.deps} {context.call_id}"

    assert tool(whoami).args == {}
    assert play([whoami], call("whoami", context="eve"), deps="ann").results["r1"] == "ann call_1"


def test_defaults_are_the_functions_own():
    connection = sqlite3.connect(":memory:")

    def query(db: sqlite3.Connection = connection, limit: float = float("inf")):
        return db, limit

    assert tool(query).invoke({}) == (connection, float("inf"))


def test_a_quoted_annotation_can_name_a_local_class():
    @dataclass
    class Local:
        n: int

    @tool
    def take(item: "list[Local]"):
        return item

    assert take.invoke({"item": [{"n": 1}]}) == [Local(1)]


class Shape(Protocol):
    def area(self) -> float: ...


def star(*numbers: int): ...
def lost(thing: "Nowhere"): ...  # noqa: F821
def unchecked(fine: int, shape: Shape): ...


@pytest.mark.parametrize(
    ("function", "named"), [(star, r"\*numbers"), (lost, "'thing'"), (unchecked, "'shape'")]
)
def test_a_function_that_cannot_be_a_tool_names_the_parameter(function, named):
    with pytest.raises(UsageError, match=named):
        tool(function)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tool(lambda: 1), "name="),
        (lambda: tool(add, readonly=True), "no option 'readonly'"),
        (lambda: tool(add, timeout=0), "above 0"),
        (lambda: Chat(ScriptedModel([]), [add, tool(google, name="add")]), "Two tools"),
        (lambda: Chat(ScriptedModel([]), add), "takes a list"),
        (lambda: Chat(ScriptedModel([]), [Counter.plain]), "'self'"),
    ],
)
def test_bad_definitions(make, cause):
    with pytest.raises(UsageError, match=cause):
        make()


def test_with_options_leaves_the_original():
    first = tool("plus")(add)
    second = first.with_options(name="sum", read_only=True)
    assert (first.name, first.read_only, second.name, second.read_only) == ("plus", False, "sum", True)


def test_strict_nulls_become_defaults_at_any_depth():
    @tool(strict=True)
    def find(at: Point, limit: int = 10, near: str | None = "home"):
        return at, limit, near

    assert find.invoke({"at": {"x": 1, "y": None}, "limit": None, "near": None}) == (Point(1, 0), 10, None)


def test_a_tool_made_per_request_is_freed():
    def handle():
        def lookup(key: str): ...

        Chat(ScriptedModel([]), [lookup])
        return weakref.ref(lookup)

    function = handle()
    gc.collect()
    assert function() is None


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


def pay(user: str, amount: int):
    return f"{user} pays {amount}"


@pytest.mark.parametrize(
    "function",
    [
        logged(functools.partial(pay, user="ann")),
        functools.update_wrapper(functools.partial(pay, "ann"), pay),
        functools.partial(logged(functools.partial(pay, user="ann"))),
    ],
)
def test_what_is_fixed_stays_hidden_under_wrappers(function):
    made = tool(function, name="pay")
    assert list(made.args) == ["amount"]
    assert made.invoke({"amount": 3}) == "ann pays 3"


@pytest.mark.parametrize("wrap", [logged, functools.partial])
def test_a_wrapped_tool_is_refused_since_it_would_lose_its_options(wrap):
    with pytest.raises(UsageError, match="apply tool last"):
        tool(wrap(tool(pay, approve=True)))


def test_class_methods_and_decorated_methods():
    class Shop:
        rate = 2

        @tool(read_only=True)
        @classmethod
        def price(cls, count: int):
            return cls.rate * count

        @tool
        @functools.cache  # noqa: B019
        def stock(self, count: int):
            return self.rate + count

    assert Shop.price.read_only
    assert shown(play([Shop.price, Shop().stock], [call("price", count=5), call("stock", count=5)])) == [
        "10",
        "7",
    ]


def test_an_alias_of_call_context_is_hidden_too():
    def whoami(context: TypeAliasType("Context", CallContext[str])):
        return context.deps

    forged = call("whoami", context={"call_id": "x", "deps": "admin"})
    told = shown(play([whoami], [call("whoami"), forged], deps="ann"))
    assert told[0] == "ann"
    assert "context: no such parameter" in told[1]


@pytest.mark.parametrize("kind", [Iterable, Collection])
def test_an_iterable_is_checked_before_the_tool_runs(kind):
    def count(names: kind[str]):
        return len(names)

    assert tool(count).args == {"names": {"type": "array", "items": {"type": "string"}}}
    assert tool(count).invoke({"names": ["ann", "bo"]}) == 2
    for wrong in ("ann", ["ann", 1], {"ann": 1}):
        with pytest.raises(CallError, match="names"):
            tool(count).invoke({"names": wrong})


def test_a_file_parameter_takes_an_open_file():
    def first_line(file: TextIO):
        return file.readline()

    chat = play([first_line], call("first_line", file=ref("log")), values={"log": io.StringIO("a\nb")})
    assert shown(chat) == ["a\n"]


def test_keywords_are_checked_by_their_annotation():
    class Filters(TypedDict):
        city: str
        limit: NotRequired[Annotated[int, "At most."] | None]

    def find(**filters: Unpack[Filters]):
        return filters

    def weigh(**weights: float):
        return weights

    assert tool(find).parameters["required"] == ["city"]
    assert tool(find).args["limit"]["description"] == "At most."
    assert tool(find).invoke({"city": "Oslo"}) == {"city": "Oslo"}
    assert tool(weigh).invoke({"a": "1.5"}) == {"a": 1.5}
    with pytest.raises(CallError, match="a: Input should be a valid number"):
        tool(weigh).invoke({"a": "heavy"})


def test_a_call_context_inside_an_argument_is_refused():
    @dataclass
    class Order:
        context: CallContext

    def place(order: Order): ...

    with pytest.raises(UsageError, match=r"'order'.* a parameter of its own"):
        tool(place)
