import random

import pytest

from byref.errors import UsageError
from byref.record import wire

TIMES = {"start_time": "2026-03-04T05:06:07.089Z", "end_time": "2026-03-04T06:06:08+01:00"}
STEP = {"type": "step", "run_id": "r", "step_id": "s", "status_code": 0, "unknown": [1], **TIMES}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("type", "span"),
        ("type", []),
        ("run_id", ""),
        ("step_id", 5),
        ("status_code", "0"),
        ("start_time", "yesterday"),
        ("end_time", None),
        ("completion_tokens", -1),
        ("history", {"messages": "hi"}),
    ],
)
def test_an_error_names_the_field(field, value):
    assert wire.check(STEP) is STEP
    with pytest.raises(UsageError, match=f"`{field}"):
        wire.check(STEP | {field: value})


def test_times():
    assert wire.format_time(wire.parse_time(TIMES["start_time"])) == TIMES["start_time"]
    assert wire.format_time(wire.parse_time(TIMES["end_time"]) - 0.0001) == "2026-03-04T05:06:08.000Z"


def test_repeated_feedback_has_one_key():
    first, again, other = (wire.records_in({"runId": "r", "score": s})[0] for s in ("up", "up", "down"))
    assert wire.key(wire.check(first)) == wire.key(again) != wire.key(other)


def test_any_chain_of_histories_gives_the_conversation():
    rng, steps, messages = random.Random(3), {}, []
    for number in range(300):
        keep = rng.choice([len(messages)] * 5 + [rng.randint(0, len(messages))])
        added = [{"content": rng.random()} for _ in range(rng.randint(0, 3))]
        messages = messages[:keep] + added
        base = {"run_id": "r", "step_id": number - 1}
        steps["r", number] = {"history": {"messages": added, "keep": keep, "base": base}}
        assert wire.conversation(steps["r", number], lambda *link: steps.get(link)) == (messages, 0)


@pytest.mark.parametrize("loops", [False, True])
def test_a_broken_chain_says_how_much_is_missing(loops):
    step = {"history": {"messages": [{}], "keep": 4, "base": {"run_id": "r", "step_id": "s"}}}
    assert wire.conversation(step, lambda *link: step if loops else None) == ([{}], 4)
