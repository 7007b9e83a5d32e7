import datetime
import enum
import json
import subprocess
import sys
import threading
import time
import uuid
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings, strategies as st
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from byref import Chat, UsageError, register_type, tool
from byref.testing import ScriptedModel, call
from support.chats import add, assert_valid, echo, play, ref, shown


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Parcel:
    size: Size
    label: bytes


class Order(BaseModel):
    order_id: int = Field(alias="orderId")
    placed: datetime.datetime
    parcels: list[Parcel]


class Login(BaseModel):
    password: SecretStr


class Price(BaseModel):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Name(BaseModel):
    text: Annotated[str, AfterValidator(str.strip)]


ORDER = Order(orderId=1, placed=datetime.datetime(2027, 1, 2, 3), parcels=[Parcel(Size.SMALL, b"\xff")])


def state_with(value):
    return json.dumps(play([tool(lambda: value, name="get")], call("get")).state(), allow_nan=False)


def after_restoring(value, annotation):
    def take(value):
        return value

    take.__annotations__["value"] = annotation
    return play([take], call("take", value=ref("r1")), state=state_with(value))


@pytest.mark.parametrize(
    "value",
    [
        "long " * 5_000,
        {"$byref": "bytes", "value": "AA=="},
        {1: (2, {3})},
        b"\x00\xff",
        datetime.date(2027, 1, 2),
        datetime.datetime(2027, 7, 1, 12, tzinfo=ZoneInfo("Europe/Oslo")),
        datetime.timedelta(days=1, microseconds=5),
        Decimal("0.10"),
        uuid.UUID(int=5),
        Path("a/b"),
        float("inf"),
        Parcel(Size.SMALL, b"\xff"),
        ORDER,
        Name(text=" Ann "),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_come_back_usable_by_reference(value):
    assert repr(after_restoring(value, type(value)).results["r2"]) == repr(value)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary() | st.dates()
TEXTS = st.text(st.characters(), max_size=8) | st.just("$byref")
VALUES = st.recursive(
    LEAVES | TEXTS,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(TEXTS | st.integers(), inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(VALUES)
def test_any_plain_value_survives(value):
    state = state_with(value)
    chat = Chat(ScriptedModel([]), state=state)
    assert repr(chat.results["r1"]) == repr(value)
    assert chat.state() == json.loads(state)


@pytest.mark.parametrize(
    "value", [threading.Lock(), iter([1]), Login(password="hunter2"), [Price(cents=3)]], ids=type
)
def test_a_value_that_cannot_be_stored_says_to_call_again(value):
    assert "hunter2" not in state_with(value)
    assert (
        "could not be stored with the chat. Call the tool again" in shown(after_restoring(value, object))[-1]
    )


class Money:
    def __init__(self, cents):
        self.cents = cents


def test_a_registered_type():
    register_type(
        Money, preview=lambda money: f"{money.cents} cents", dump=lambda m: m.cents, load=Money, name="money"
    )
    chat = after_restoring(Money(250), Money)
    assert chat.results["r2"].cents == 250
    assert "250 cents" in shown(chat)[0]


def test_loading_imports_nothing_and_keeps_what_it_cannot_read():
    state = json.loads(state_with(b"x"))
    state["results"]["r1"] = form = {"$byref": "type:this.s", "value": 1}
    chat = play([echo], call("echo", value=ref("r1")), state=state)
    assert "this" not in sys.modules
    assert "not registered" in shown(chat)[-1]
    assert chat.state()["results"]["r1"] == form


def test_a_state_holds_system_usage_and_names_but_not_deps():
    chat = play([add], call("add", a=1, b=2), system="Be exact.", deps={"user": "ann-secret"})
    state = chat.state()
    assert "ann-secret" not in json.dumps(state)
    state["hist"].clear()
    assert len(chat.hist) == 4
    other = Chat(ScriptedModel([call("add", a=5, b=5), "10"]), [add], state=state)
    other("more")
    assert (other.system, other.usage.requests, dict(other.results)) == ("Be exact.", 4, {"r2": 10})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: json.dumps(state)[:-9], "damaged"),
        (lambda state: [], "damaged"),
        (lambda state: state | {"version": 3}, "version 3.*Upgrade"),
        (lambda state: state | {"hist": "none"}, r"\$.hist"),
        (lambda state: state | {"hist": [{"role": "assistant", "tool_calls": [{}]}]}, r"hist\[0\]"),
        (lambda state: state | {"hist": [{"role": "user", "content": "a", "byref": 3}]}, r"hist\[0\]"),
        (lambda state: state | {"round": {"message": {}, "calls": []}}, "damaged"),
    ],
)
def test_a_damaged_state_is_refused(change, cause):
    with pytest.raises(UsageError, match=cause):
        Chat(ScriptedModel([]), state=change(json.loads(state_with(1))))


def test_a_state_of_version_1_opens():
    @tool(approve=True)
    def ship(label: bytes, day: datetime.date):
        return f"{label!r} on {day:%d %b}"

    chat = Chat(ScriptedModel(["Sent."]), [ship], state=(Path(__file__).parent / "state-v1.json").read_text())
    chat.resume({chat.pending[0].id: True})
    assert dict(chat.results) == {"r1": {"label": b"\xff"}, "r2": "b'\\xff' on 02 Jan"}


def test_if_the_checkpoint_fails_the_call_does_not_start():
    ran = []

    def checkpoint(state):
        raise OSError("database is down")

    chat = Chat(
        ScriptedModel([call("pay")]), [tool(lambda: ran.append(1), name="pay")], checkpoint=checkpoint
    )
    with pytest.raises(OSError, match="database is down"):
        chat("go")
    assert (ran, "Not run" in shown(chat)[0]) == ([], True)


WORKER = """
import json, os, sys
from pathlib import Path
from byref import Chat, tool
from byref.testing import ScriptedModel, call

folder, fuse = Path(sys.argv[1]), int(sys.argv[2])

def point():
    global fuse
    fuse -= 1
    if fuse == 0:
        os.kill(os.getpid(), 9)

def pay(n: int) -> int:
    point()
    with (folder / "effects").open("a") as file:
        print(n, file=file)
    point()
    return n

def save(state):
    point()
    (folder / "new").write_text(json.dumps(state))
    (folder / "new").replace(folder / "state")
    point()

def answer(request):
    point()
    if request.messages[-1]["role"] == "tool":
        return "done"
    return [call("pay", n=1), call("look", n="$`r1`"), call("pay", n=2)]

tools = [pay, tool(lambda n: n, name="look", read_only=True)]
state = (folder / "state").read_text() if (folder / "state").exists() else None
chat = Chat(ScriptedModel([answer] * 2), tools, tc_refs=True, state=state, checkpoint=save)
assert (chat() if state else chat("go")).text == "done"
print(json.dumps(chat.hist))
"""


@pytest.mark.parametrize("point", range(1, 15))
def test_kill_9_at_every_point_of_a_round(tmp_path, point):
    def work(fuse):
        return subprocess.run(
            [sys.executable, "-c", WORKER, tmp_path, str(fuse)], capture_output=True, text=True
        )

    (tmp_path / "effects").touch()
    assert work(point).returncode == -9
    restored = work(0)
    assert restored.returncode == 0, restored.stderr
    hist = json.loads(restored.stdout)
    assert_valid(hist)
    effects = (tmp_path / "effects").read_text().split()
    for n, message in (("1", hist[2]), ("2", hist[4])):
        if "outcome is unknown" in message["content"]:
            assert effects.count(n) <= 1
        else:
            assert (effects.count(n), message["content"][-1]) == (1, n)


def test_a_state_taken_while_a_stream_runs_is_of_one_moment():
    class Slow:
        pass

    def slowly(value):
        finished.set()
        time.sleep(0.05)  # the turn would go on meanwhile
        return 0

    @tool(read_only=True)
    def fetch():
        finished.wait(5)
        return "x" * 9000

    finished = threading.Event()
    register_type(Slow, dump=slowly, load=int)
    chat = Chat(ScriptedModel([call("fetch"), "done"]), [fetch])
    states = [
        chat.state() for event in chat.stream("go", values={"v": Slow()}) if event.type == "call_started"
    ]
    restored = Chat(ScriptedModel(["done"]), [fetch], state=states[0])
    restored()
    assert restored.results["r1"] == "x" * 9000


def test_no_damage_to_a_paused_state_raises_anything_but_a_usage_error():
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    tools = [echo, tool(add, approve=True)]
    chat = Chat(ScriptedModel([[call("echo", value=1), call("add", a=ref("r1"), b=2)]]), tools, tc_refs=True)
    chat("go")
    state, refused = chat.state(), 0
    for holder, key in list(places(state)):
        whole = holder[key]
        for holder[key] in (None, 5, "x", [5], {}, [{"type": "text"}]):
            try:
                later = Chat(ScriptedModel(["done"]), tools, state=state, compact_at=100)
                later.resume({held.id: True for held in later.pending})
            except UsageError:
                refused += 1
        holder[key] = whole
    assert refused > 100
