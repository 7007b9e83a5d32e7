"""How values reach the code, and come back."""

import dataclasses
import datetime
import enum
import math
import random
import threading
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest

from byref.values.data import NotData, as_data
from support.sandbox import failure_of, value_of

DAY = datetime.date(2026, 1, 2)


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass
class Line:
    price: Decimal
    colour: Colour


class Order(pydantic.BaseModel):
    id: uuid.UUID
    day: datetime.date
    lines: list[Line]
    token: pydantic.SecretStr


ORDER = Order(id=uuid.UUID(int=1), day=DAY, lines=[Line(Decimal("1.50"), Colour.RED)], token="hidden")


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (
            ORDER,
            {
                "id": str(ORDER.id),
                "day": DAY,
                "lines": [{"price": Decimal("1.50"), "colour": "red"}],
                "token": "**********",
            },
        ),
        ('{"a": 1}', '{"a": 1}'),
        ({Level.HIGH: Colour.RED}, {3: "red"}),
        (np.array([[1, 2]]), [[1, 2]]),
        ([np.float64(1.5), np.bool_(True)], [1.5, True]),
        (pd.DataFrame({"a": [1.5, None]}), [{"a": 1.5}, {"a": None}]),
        (pd.DataFrame({"k": ["x"], "n": [1]}).set_index("k"), [{"k": "x", "n": 1}]),
        (
            pd.DataFrame({"at": pd.to_datetime(["2026-01-02", None])}),
            [{"at": datetime.datetime(2026, 1, 2)}, {"at": None}],
        ),
        (pl.DataFrame({"day": [DAY, None]}), [{"day": DAY}, {"day": None}]),
    ],
)
async def test_values_arrive_as_plain_data(value, data):
    assert repr(as_data(value)) == repr(data)
    assert repr(await value_of("r1", {"r1": value})) == repr(data)


@pytest.mark.parametrize(
    "thing", [threading.Lock(), object(), len, iter([1])], ids=lambda x: type(x).__name__
)
async def test_any_other_object_fails_with_its_place(thing):
    with pytest.raises(NotData, match=r"r1\.a\[1\] is a"):
        as_data({"a": [1, thing]}, "r1")
    assert "Pass it to a tool" in await failure_of("r1", {"r1": [thing]})
    assert await value_of("r2", {"r1": thing, "r2": 2}) == 2


async def test_a_value_that_contains_itself_fails():
    loop = []
    loop.append(loop)
    message = await failure_of("r1", {"r1": loop})
    assert "contains itself" in message
    assert len(message) < 500


async def test_the_code_gets_copies_and_keeps_nothing():
    row = {"n": Decimal(1)}
    assert await value_of("kept = 1\nr1[0]['n'] = 2\nr1", {"r1": [row, row]}) == [{"n": 2}, {"n": 1}]
    assert row == {"n": 1}
    assert "not kept between runs" in await failure_of("kept")


async def test_random_data_comes_back_exactly():
    plain = [None, True, 0, -(2**63), 2**64, 10**30, 0.1, -0.0, 1e22, 5e-324, 1.0, "", "é\0😀\n", "1"]
    zone = datetime.timezone(datetime.timedelta(hours=2))
    typed = [Decimal("1.10"), DAY, datetime.datetime(2026, 1, 1, tzinfo=zone), b"a", math.inf, math.nan, (1,)]
    choose = random.Random(0)

    def make(leaves, depth):
        if depth == 0:
            return choose.choice(leaves)
        items = [make(leaves, choose.randrange(depth)) for _ in range(choose.randrange(4))]
        return choose.choice([items, dict(zip("zab", items, strict=False)), dict(enumerate(items))])

    for leaves in [plain, plain + typed] * 60:
        value = make(leaves, 3)
        assert repr(await value_of("r1", {"r1": value})) == repr(value)


async def test_half_a_surrogate_pair_fails_that_call_only():
    assert "surrogate" in await failure_of("r1", {"r1": ["\ud800"]})
    assert await value_of("1") == 1
