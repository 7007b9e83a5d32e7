"""A preview of many lines shows what its first and last lines would hide."""

import random

import pytest

from byref.values.credentials import mask_text
from byref.values.previews import preview


@pytest.mark.parametrize(("delimiter", "ending"), [(",", "\n"), (";", "\r\n"), ("\t", "\n")])
def test_csv_gets_the_counts_of_its_columns(delimiter, ending):
    rows = [
        ("id", "level", "unit"),
        *((n, "" if n == 70 else n * 1.5, "ug" if n == 90 else "mg") for n in range(200)),
    ]
    text = ending.join(delimiter.join(map(str, row)) for row in rows)
    assert preview(text).splitlines()[-3:] == [
        "Counts in all lines:",
        ".level: empty in 1",
        '.unit: "mg" (199), "ug" (1)',
    ]


def test_a_secret_column_is_masked_in_the_counts_too():
    text = "id,password\n" + "".join(f"{n},{'rare-Zq9' if n == 90 else 'usual-Zq9'}\n" for n in range(200))
    assert "rare-Zq9" in preview(text) and "Zq9" not in mask_text(preview(text))


def test_a_log_gets_an_example_of_its_rare_lines():
    lines = [f"09:{n % 60:02} GET /api/{n} 200 {n}ms" for n in range(900)]
    lines[300] = lines[500] = "09:15 deploy finished release=7"
    assert preview("\n".join(lines)).splitlines()[-2:] == [
        "Other kinds among all lines:",
        "2 like: 09:15 deploy finished release=7",
    ]


def test_unsorted_numbers_and_dates_get_their_range():
    rows = [{"id": n, "size": n * 7 % 50, "day": f"2026-01-{n * 5 % 28 + 1:02}"} for n in range(100)]
    ids, sizes, days = preview(rows).splitlines()[2:]
    assert (ids, sizes) == ("[*].id: 0, 1, 2, …", "[*].size: 0, 7, 14, …; from 0 to 49")
    assert days.endswith('from "2026-01-01" to "2026-01-28"')


def test_any_lines_give_a_bounded_preview():
    chance = random.Random(3)
    pieces = ["a", "b c", ",", ";", '"', "\n", "\n", "\r", "\0", "7", " ", "é"]
    for _ in range(200):
        head = "x,y\n" * chance.choice([0, 12])
        text = preview(head + "".join(chance.choices(pieces, k=chance.randrange(2_000))))
        assert text.startswith("text, ") and len(text) <= 1_200
