"""A digest tells values apart by their data alone."""

import dataclasses
import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from byref.values.digests import MAX_CHARACTERS, digest


@dataclasses.dataclass
class Point:
    x: int
    y: int


@pytest.mark.parametrize(
    "make",
    [
        lambda n: [0] * 2500 + [n],
        lambda n: "x" * 9000 + str(n) + "\ud800",
        lambda n: {"lock": object(), "data": bytes(9000) + bytes([n]) + bytes(9000)},
        lambda n: {datetime.date(2026, 1, 1): Decimal(n), 2: None, "3": {"a", n}},
        lambda n: [None, float("nan")][n],
        lambda n: pd.DataFrame({"a": [0] * 500 + [n] + [0] * 500}),
        lambda n: pd.DataFrame([[0] * 300 + [n]]),
        lambda n: pd.Series([5], index=[f"key {n}"]),
        lambda n: {"table": pl.DataFrame({"a": [0] * 500 + [n] + [0] * 500})},
        lambda n: np.array([[0] * 500 + [n] + [0] * 500]),
    ],
)
def test_any_change_shows(make):
    assert digest(make(0)) == digest(make(0)) != digest(make(1))


def test_the_order_of_keys_and_the_class_of_a_record_do_not_count():
    assert digest([Point(1, 2)]) == digest(({"y": 2, "x": 1},)) == "d6554d647dac61426fed"  # Files hold it.


def test_it_uses_up_no_iterator_and_gives_up_on_what_it_cannot_write():
    items, circle = iter([1, 2]), []
    circle.append(circle)
    digest({"items": items})
    assert list(items) == [1, 2] and digest(circle) is None and digest("x" * (MAX_CHARACTERS + 1)) is None
