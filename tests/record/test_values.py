import datetime
import json
from dataclasses import dataclass
from decimal import Decimal

import pytest

from byref.record.values import as_text
from byref.values.jsonform import to_text


@dataclass
class Account:
    name: str
    _private: str = "hidden"


PARTS = [
    *(None, True, 2**70, 0.25, float("nan"), float("-inf"), 'é "a, b": \n\x1f', "\ud800", (1, [], {})),
    *(Account("Ann"), Decimal("1.50"), datetime.timedelta(days=1), datetime.datetime(2026, 1, 1), {3, 1}),
    *({1: 2}, {None: 1}, {True: 1}, {float("nan"): 1}, {datetime.date(2026, 1, 1): 1}),
]


@pytest.mark.parametrize("part", PARTS, ids=ascii)
def test_a_recorded_value_has_the_same_json_form_as_anywhere_else(part):
    for value in [part], {"rows": [{"id": 1}, {"id": 2, "part": part}]}:
        assert as_text(value) == to_text(value)


def test_bytes_are_recorded_in_a_form_that_masking_can_read():
    assert "password=tulip-77" in as_text({"body": b"password=tulip-77"})


def test_a_list_that_holds_itself_is_recorded():
    rows = [1]
    rows += [rows, rows]
    assert as_text(rows).startswith("[1, ")


def test_numbers_keep_their_values():
    numbers = [1e16, 1e-7, 0.1 + 0.2, -0.0, 5e-324]
    assert json.loads(as_text(numbers)) == numbers
