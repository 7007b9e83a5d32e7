"""A list of like dicts names its keys once, and is still the exact value wherever the text goes."""

import json
import random

import pytest

from byref import Chat, tool
from byref.values.credentials import mask_text
from support.chats import play, shown

ROWS = [
    {"customer_id": n, "full_name": None if n % 9 else f'A "{n}"\n', "tags": ["a"] * (n % 2)}
    for n in range(40)
]


def after_getting(value, **options):
    return play([tool(lambda: value, name="get")], {"name": "get", "arguments": {}}, **options)


def test_the_keys_are_named_once():
    [text] = shown(after_getting(ROWS))
    assert text.splitlines()[1:4] == [
        "columns: .customer_id (int), .full_name (str|None), .tags (list)",
        '[0] [0, "A \\"0\\"\\n", []]',
        '[1] [1, null, ["a"]]',
    ]
    assert len(text) < len(json.dumps(ROWS)) / 2


@pytest.mark.parametrize(
    ("value", "options"),
    [
        (ROWS[:3], {}),
        ([*ROWS[:20], {"customer_id": 1}], {}),
        ([{"a b": n} for n in range(99)], {}),
        (ROWS, {"compute": False}),
    ],
)
def test_other_lists_stay_json(value, options):
    assert json.loads(shown(after_getting(value, **options))[0]) == value


def test_the_value_comes_back_from_the_text_alone(tmp_path):
    chance = random.Random(1)
    cells = [None, True, 0, -1.5, 1e22, "", "] [", "\u2028\r\n", "é\0", [[]], {"a": {"b": None}}]
    for _ in range(30):
        rows = [
            {key: chance.choice(cells) for key in ("first_key", "second_key", "third_key")} for _ in range(30)
        ]
        chat = after_getting(rows)
        assert shown(chat)[0].startswith("list of dicts")
        assert chat.state()["results"] == {}
        chat.save(path := tmp_path / f"{chance.random()}.chat")
        for later in (Chat(chat.model, hist=chat.hist), Chat.load(path, model=chat.model)):
            assert repr(later.results["r1"]) == repr(rows)


def test_a_secret_column_is_masked():
    [text] = shown(after_getting([{"user_name": f"u{n}", "password": f"hunter-{n}-two"} for n in range(40)]))
    assert ("hunter" in text, "hunter" in mask_text(text), "u39" in mask_text(text)) == (True, False, True)
