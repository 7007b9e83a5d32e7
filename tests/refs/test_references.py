import collections
import datetime
import json
import sqlite3
import tracemalloc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel, PlainSerializer

from byref import Chat, FunctionTool, ReplyError, ToolCall, UsageError, tool
from byref.testing import ScriptedModel, call
from support.chats import add, echo, multiply, play, ref, shown

DATA = {"rows": [{"name": "a", "tags": [1, 2]}, {"name": "b", "tags": [3]}], "odd key": 5, "a.b": None}


@dataclass
class Person:
    name: str
    pets: list = field(default_factory=list)
    _pin: int = 1234

    @property
    def costly(self):
        raise AssertionError("a path must not run code")


class Account(BaseModel):
    owner: str


class Card(BaseModel):
    number: Annotated[str, PlainSerializer(lambda _: "****")]


def text(body: str) -> str:
    return body


def result_of(argument, function=echo, **values):
    """What `function` returns for the argument, or what the model is told."""
    (parameter,) = tool(function).args
    chat = play([function], call(function.__name__, **{parameter: argument}), values=values)
    return chat.results["r1"] if "r1" in chat.results else shown(chat)[0]


@pytest.mark.parametrize(
    ("value", "path", "part"),
    [
        (DATA, ".rows[0].name", "a"),
        (DATA, '["odd key"]', 5),
        (DATA, "['a.b']", None),
        (DATA, ".rows[-1].tags", [3]),
        (DATA, ".rows[*].name", ["a", "b"]),
        (DATA, ".rows[*].tags[*]", [1, 2, 3]),
        (DATA, ".rows[1:][0].name", "b"),
        (json.dumps(DATA), ".rows[0].tags[:1]", [1]),
        ({3, 1}, "[*]", [1, 3]),
        (Card(number="4242 4242"), ".number", "****"),
        ("abcdef", "[2:5]", "cde"),
        ({7: "seven"}, "[7]", "seven"),
        ({7: "seven"}, '["7"]', "seven"),
        (Person("Ann", ["cat"]), ".pets[0]", "cat"),
        (Account(owner="Bo"), ".owner", "Bo"),
        (pd.DataFrame({"n": [4, 5]}, index=[1, 0]), ".n[0]", 4),
        (pd.DataFrame({"n": [4, 5]}), "[*].n", [4, 5]),
        (pl.DataFrame({"n": [4, 5]}), "[-1].n", 5),
        (np.array([[1, 2], [3, 4]]), "[1][0]", 3),
    ],
)
def test_paths(value, path, part):
    assert result_of(ref(f"v{path}"), v=value) == part


@pytest.mark.parametrize(
    ("value", "path", "told"),
    [
        (DATA, ".row", '"rows", "odd key"'),
        (DATA, ".rows[2]", "list of 2 items"),
        (DATA, ".rows.name", "v.rows[0]"),
        (DATA, ".rows[*].nme", "v.rows[0] has no"),
        (DATA, ".rows[1+1]", "cannot compute"),
        (DATA, ".keys()", "has no"),
        (collections.defaultdict(list), ".made", "nothing"),
        (Person("Ann"), "._pin", '"name", "pets".'),
        (Person("Ann"), ".costly", '"name", "pets".'),
        (Person("Ann"), ".__class__", "has no"),
        (object(), ".x", "no parts"),
    ],
)
def test_a_wrong_path_says_what_is_there(value, path, told):
    result = result_of(ref(f"v{path}"), v=value)
    assert result.startswith("Error executing echo")
    assert told in result


def test_a_chain_of_five_takes_two_requests():
    chain = [call("add", a=1, b=1)] + [call("multiply", x=ref(f"r{n}"), y=2) for n in range(1, 5)]
    chat = play([add, multiply], chain)
    assert list(chat.results.values()) == [2, 4, 8, 16, 32]
    assert len(chat.model.requests) == chat.usage.requests == 2
    last = chat.model.requests[1].messages[-1]["content"]
    assert all(word in last for word in ("$`r5`", "call_5", "next call is r6"))


def test_references_at_any_depth_and_by_call_id():
    first = ToolCall("functions.add:0", "add", '{"a": 1, "b": 2}')
    second = call("echo", value={"k": [ref("r1"), {"j": ref("functions.add:0")}]})
    assert play([add, echo], [first, second]).results["r2"] == {"k": [3, {"j": 3}]}


@pytest.mark.parametrize(
    ("argument", "received"),
    [
        ("n is $`n`, d is $`d`.", 'n is 5, d is {"é": [true]}.'),
        ("on $`day`", "on 2027-01-02"),
        ("$`d`", '{"é": [true]}'),
        ("$`n`", "5"),
        ("$$`n`", "$`n`"),
        ("write $$`r9` or $`n`", "write $`r9` or 5"),
        ("echo $`date +%s` and $`x^2`$", "echo $`date +%s` and $`x^2`$"),
        ("$`trap`", "$`n`"),
        ("<$`trap`>", "<$`n`>"),
    ],
)
def test_text(argument, received):
    values = {"n": 5, "d": {"é": [True]}, "day": datetime.date(2027, 1, 2), "trap": "$`n`"}
    assert result_of(argument, text, **values) == received


@pytest.mark.parametrize(
    ("argument", "told"),
    [
        ("$`toolu_missing`", "Tool result 'toolu_missing' not found! There are: $`frame`"),
        ("see $`r7`", "Tool result 'r7' not found!"),
        ("see $`call_77`", "Tool result 'call_77' not found!"),
        ("see $`frame`", "cannot be used as text"),
        ("$`frame`", "cannot be used as text"),
        ("$`r1`", "This call is r1"),
    ],
)
def test_a_bad_reference_fails_the_call(argument, told):
    assert told in result_of(argument, text, frame=pd.DataFrame({"a": [1]}))


def test_a_bad_reference_fails_its_call_and_its_dependants_alone():
    calls = [
        call("add", a=ref("r2"), b=1),
        call("add", a=ref("r1"), b=1),
        call("add", a=2, b=2),
        call("add", a=ref("r3.x"), b=1),
    ]
    chat = play([add], calls, call("add", a=ref("r1"), b=1))
    forward, dependant, _, _, later = shown(chat)
    assert "cannot use r2" in forward
    assert "it needs r1, and that call (add) failed" in dependant
    assert "its call failed" in later
    assert dict(chat.results) == {"r3": 4}


def test_json_parameters_get_their_own_copy():
    def spoil(value):
        value["people"][0].pets.append("rat")

    original = {"people": [Person("Ann")]}
    result_of(ref("v"), spoil, v=original)
    assert original == {"people": [Person("Ann")]}


def test_values_take_the_form_of_their_parameter():
    def as_dict(value: dict):
        return value

    def as_floats(value: list[float]):
        return value

    def as_texts(value: list[str]):
        return value

    def as_int(value: int):
        return value

    frame = pd.DataFrame({"n": [1, 2]})
    assert result_of(ref("v"), as_dict, v=Account(owner="Bo")) == {"owner": "Bo"}
    assert result_of(ref("v.n"), as_floats, v=frame) == [1.0, 2.0]
    assert result_of([ref("v"), "b"], as_texts, v=[1]) == ["[1]", "b"]
    assert "is a table" in result_of(ref("v"), as_texts, v=frame)
    assert "value: Input should be a valid integer" in result_of(ref("v"), as_int, v=[1])


def test_a_schema_tool_gets_validated_json():
    schema = {"properties": {"who": {"type": "object"}, "note": {"type": "string"}}}
    keep = FunctionTool("keep", "", schema, function=lambda **arguments: arguments)
    calls = [call("keep", who=ref("p"), note=ref("p.pets")), call("keep", who=ref("p.name"))]
    chat = play([keep], calls, values={"p": Person("Ann")})
    assert chat.results["r1"] == {"who": {"name": "Ann", "pets": []}, "note": "[]"}
    assert "- who:" in shown(chat)[1]


def test_reference_only_parameters_switch_references_on_and_check_the_class():
    def count(frames: list[pd.DataFrame], db: sqlite3.Connection | None = None):
        return frames[0], db

    frame, db = pd.DataFrame(), sqlite3.connect(":memory:")
    calls = [call("count", frames=[ref("f")], db=ref("db")), call("count", frames=[ref("db"), "f"])]
    chat = play([count], calls, values={"f": frame, "db": db}, tc_refs=None)
    assert chat.results["r1"][0] is frame
    assert chat.results["r1"][1] is db
    assert "frames[0]: Input should be an instance of DataFrame (got a Connection)" in shown(chat)[1]
    assert "pass a reference" in shown(chat)[1]
    with pytest.raises(UsageError, match="'frames'"):
        Chat(ScriptedModel([]), [count], tc_refs=False)


def request_size(request):
    return len(json.dumps(request.messages))


def test_a_100_mb_frame_passes_as_the_same_object():
    frame = pd.DataFrame(np.zeros((1_250_000, 10)), columns=list("abcdefghij"))

    def load() -> pd.DataFrame:
        return frame

    def same(table: pd.DataFrame) -> bool:
        return table is frame

    chat = Chat(ScriptedModel([[call("load"), call("same", table=ref("r1"))], "done"]), [load, same])
    tracemalloc.start()
    chat("go")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    first, second = chat.model.requests
    assert chat.results["r2"] is True
    assert peak < 10_000_000
    assert request_size(second) - request_size(first) < 2_000


def test_a_200_kb_text_arrives_byte_for_byte():
    original = "".join(f'line {n}: é \\ " $`r1` \t\r\n' for n in range(8_000))

    def read() -> str:
        return original

    def write(body: str) -> bool:
        return body == original

    chat = play([read, write], [call("read"), call("write", body=ref("r1"))])
    assert len(original) > 200_000
    assert chat.results["r2"] is True
    assert sum(map(request_size, chat.model.requests)) < len(original) / 20
    assert chat.usage.saved_tokens > len(original) / 4


def test_an_iterator_is_not_consumed_for_display_and_serves_once():
    def numbers():
        yield from (1, 2, 3)

    def total(items: list[int]) -> int:
        return sum(items)

    def lazily(items: Iterator[int]) -> int:
        return sum(items)

    chat = play(
        [numbers, total, lazily],
        [call("numbers"), call("read_result", reference="r1"), call("total", items=ref("r1"))],
        [call("lazily", items=ref("r1")), call("numbers"), call("lazily", items=ref("r5"))],
    )
    assert chat.results["r3"] == chat.results["r6"] == 6
    assert "only once" in shown(chat)[3]


def test_read_result_is_offered_from_the_start_and_finds_what_the_preview_hides():
    def log() -> str:
        return "the noise\n" * 5_000 + "the noise has the needle\n" + "the noise\n" * 5_000

    chat = play([log], call("log"), call("read_result", reference=ref("r1"), search="needle"))
    assert [tool.name for tool in chat.model.requests[0].tools][:2] == ["log", "read_result"]
    assert ["the needle" in told for told in shown(chat)] == [False, True]


def test_inline_limit_and_the_cut_with_references_off():
    def big(size: int) -> str:
        return "x" * size

    sizes = [call("big", size=8_000), call("big", size=8_001), call("big", size=500_000)]
    assert [len(told) > 7_999 for told in shown(play([big], sizes))] == [True, False, False]
    assert len(shown(play([tool(big, inline_limit=9_000)], sizes))[1]) == 8_001
    _, whole, cut = shown(play([big], sizes, tc_refs=False))
    assert len(whole) == 8_001
    assert cut.endswith("[Cut: only the first 400,000 of 500,000 characters are shown.]")


def test_with_references_off_a_reference_is_text():
    chat = play([echo], call("echo", value=ref("r1")), tc_refs=False)
    assert (shown(chat), chat.tc_res, dict(chat.results)) == (["$`r1`"], None, {})


def test_memory_is_bounded_and_a_dropped_result_fails():
    def blob(n: int) -> bytes:
        return bytes([n]) * 1_000_000

    def first(data: bytes) -> int:
        return data[0]

    turns = [call("blob", n=1), call("blob", n=2), call("first", data=ref("r1")), call("blob", n=4)]
    turns += [[call("first", data=ref("r1")), call("first", data=ref("r2"))]]
    chat = play([blob, first], *turns, max_result_bytes=2_500_000, values={"mine": bytes(5_000_000)})
    assert chat.results["r5"] == 1
    assert "dropped from memory. Call the tool again" in shown(chat)[-1]
    assert "mine" in chat.results


def test_names_survive_edits():
    model = ScriptedModel(
        [call("add", a=1, b=1), "2", [call("add", a=5, b=5), call("echo", value=ref("r1"))], "10"]
    )
    chat = Chat(model, [add, echo], tc_refs=True)
    chat("one")
    chat.hist.clear()
    chat.results.clear()
    chat("two")
    assert dict(chat.results) == {"r2": 10}
    assert "no longer part of this conversation" in shown(chat)[1]


def test_a_history_alone_brings_back_names_and_small_values():
    before = play([echo], [call("echo", value={"a": "1"}), call("echo", value="x" * 9_000)])
    chat = play([echo], [call("echo", value=ref("r1.a")), call("echo", value=ref("r2"))], hist=before.hist)
    assert chat.results["r3"] == "1"
    assert "Call the tool again" in shown(chat)[-1]


def test_a_name_that_two_histories_use_resolves_to_neither():
    other = play([echo], ToolCall("other_1", "echo", '{"value": 1}'))
    chat = Chat(
        ScriptedModel([call("echo", value=2), "ok", call("echo", value=ref("r1")), "ok"]),
        [echo],
        tc_refs=True,
    )
    chat("one")
    chat.hist += other.hist
    chat("two")
    assert "two calls" in shown(chat)[-1]


@pytest.mark.parametrize("name", ["r1", "a.b", "", 3])
def test_values_need_names_of_their_own(name):
    with pytest.raises(UsageError, match="cannot name a value"):
        Chat(ScriptedModel([]), tc_refs=True)("go", values={name: 1})


def test_output_is_validated_with_bounded_retries_and_adds_no_tool():
    model = ScriptedModel(["It is Bo.", '{"owner": 3}', '```json\n{"owner": "Bo"}\n```'])
    assert Chat(model)("Who?", output=Account).output == Account(owner="Bo")
    assert [request.tools for request in model.requests] == [(), (), ()]
    assert "answer.owner" in model.requests[-1].messages[-1]["content"]
    with pytest.raises(ReplyError, match="3 tries"):
        Chat(ScriptedModel(["no"] * 3))("Who?", output=Account)


@pytest.mark.parametrize(
    ("kind", "answer", "output"),
    [
        (int, "42", 42),
        (str, "42", "42"),
        (list[int], "$`v`", [1]),
        (dict[str, int], '{"a": "$`v[0]`"}', {"a": 1}),
    ],
)
def test_kinds_of_output(kind, answer, output):
    assert Chat(ScriptedModel([answer]))("?", values={"v": [1]}, output=kind).output == output


def test_an_object_comes_back_out():
    frame = pd.DataFrame({"a": [1]})
    chat = Chat(ScriptedModel(["The table is $`sales`."]))
    assert chat("Which?", values={"sales": frame}, output=pd.DataFrame).output is frame
    assert "DataFrame" in chat.hist[1]["content"]


KEYS = st.text(max_size=6).filter(lambda key: "`" not in key)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(KEYS | st.integers(0, 2), max_size=5))
def test_any_key_can_be_reached(steps):
    value = "found"
    for step in reversed(steps):
        value = {step: value} if isinstance(step, str) else [*[None] * step, value]
    assert result_of(ref("v" + "".join(f"[{json.dumps(step)}]" for step in steps)), v=value) == "found"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*'$`.[]"*:- \n1', "v", "r1", "$`", "rows"]), max_size=12).map("".join))
def test_any_text_is_passed_on_or_refused_as_the_models_mistake(argument):
    chat = play([text], call("text", body=argument), values={"v": DATA})
    assert chat.hist[3]["byref"].get("failure") in (None, "invalid")
    if "$`" not in argument:
        assert chat.results["r1"] == argument


def test_an_iterator_is_read_on_the_callers_thread():
    def total(items: Sequence[int]) -> int:
        return sum(items)

    connection = sqlite3.connect(":memory:")
    rows = (row[0] for row in connection.execute("select 1 union select 2"))
    assert shown(play([total], call("total", items=ref("rows")), values={"rows": rows})) == ["3"]
    connection.close()


def test_an_iterator_inside_a_value_serves_once_too():
    def keep(groups: dict[str, list[int]]):
        return groups

    chat = play([keep], [call("keep", groups=ref("v"))] * 2, values={"v": {"a": iter([1, 2])}})
    assert chat.results["r1"] == {"a": [1, 2]}
    assert "v holds an iterator, which can be used only once" in shown(chat)[1]


def test_a_row_keeps_the_type_of_each_column():
    table = pd.DataFrame({"id": [2**60 + 1], "price": [1.5]})
    chat = play([echo], call("echo", value=ref("table[0].id")), values={"table": table})
    assert shown(chat) == [str(2**60 + 1)]


def test_series_times_and_models_in_json_parameters():
    class Point(BaseModel):
        x: int

    def items(value: list):
        return value

    def keys(value: dict[str, int]):
        return value

    values = {
        "days": np.array(["2027-01-02"], "datetime64[ns]"),
        "sums": pd.Series({"a": 1}),
        "p": Point(x=1),
    }
    calls = [call("items", value=ref("days")), call("keys", value=ref("sums")), call("items", value=ref("p"))]
    chat = play([items, keys], calls, values=values)
    assert dict(chat.tc_res) == {"call_1": [datetime.datetime(2027, 1, 2)], "call_2": {"a": 1}}
    assert "should be a valid list" in shown(chat)[2]


def test_an_id_that_reads_as_a_name_does_not_take_its_place():
    first = [ToolCall(made_up, "echo", f'{{"value": {n}}}') for n, made_up in enumerate(["r2", "r1", "v"], 1)]
    both = call("echo", value=[ref("r1"), ref("r2"), ref("v")])
    assert shown(play([echo], [*first, both], both, values={"v": 0}))[3:] == ["[1, 2, 0]"] * 2


def test_the_latest_round_is_never_dropped():
    def text(like=None):
        return "x" * 1000

    chat = play([text], call("text"), [call("text"), call("text", like=ref("r1"))], max_result_bytes=2500)
    assert list(chat.results) == ["r2", "r3"]


def test_a_fenced_answer_may_hold_a_fence():
    model = ScriptedModel(['Here:\n```json\n["run ```ls``` now"]\n```\nDone.'])
    assert Chat(model)("go", output=list[str]).output == ["run ```ls``` now"]
