import json

import pytest

from byref.errors import UsageError
from byref.record.store.results import RunFilter
from support.observatory import call_record, run_record, step_record

TRACEBACK = 'Traceback (most recent call last):\n  File "frame.py"\nbilling.CardDeclined: no\n'
RECORDS = [
    run_record("prompt", "What is the WEATHER in Zürich?", response="Sunny, mostly."),
    call_record("escaped", name="x", args=json.dumps({"city": "Zürich", "note": "first\nsecond 東京都"})),
    call_record("path", name="read_file", result=r"C:\new\table.csv and /srv/data/report-2026.txt"),
    call_record("failed", name="x", status_code=2, status_message="ConnectionError: refused"),
    step_record("step", prompt="Привет, МИР", response="Straße “quoted”—dashed"),
    call_record("long", name="x", result="filler " * 14_000 + "needle " + "x" * 5000 + " word" * 10**6),
    run_record("two", "A refund", session_id="chat-5e1f", metadata={"user": {"plan": "Platinum"}}),
    call_record("two", name="x", result="Order 48213", traceback=TRACEBACK),
    call_record("wide", name="x", result=" ".join(chr(0x20000 + i) * 3 for i in range(40_000))),
]
QUERIES = {
    "weather": {"prompt"},
    "zurich": {"prompt", "escaped"},
    "ZÜRICH sunny": {"prompt"},
    "Zu\u0308rich": {"prompt", "escaped"},
    "zurich refused": set(),
    "refund 48213": {"two"},
    "platinum": {"two"},
    "chat-5e1f": {"two"},
    "CardDeclined": {"two"},
    "frame": set(),
    "second": {"escaped"},
    "東京": {"escaped"},
    "new table.csv": {"path"},
    "report-2026": {"path"},
    "read_file": {"path"},
    "connection": set(),
    "connection*": {"failed"},
    "co*": set(),
    "new*table": {"path"},
    "мир": {"step"},
    "strasse quoted dashed": {"step"},
    "needle": {"long"},
    "x" * 5000: {"long"},
    "escaped": {"escaped"},  # its id
    'weather" OR "refused': set(),
    "-weather ! & | :* ( ^ NEAR(": set(),
    "'weather' \\ \0": {"prompt"},
    "???": set(),
    "*": set(),
}


def test_both_databases_find_the_same_words(store):
    store.add(RECORDS)
    answers = {query: {run.run_id for run in store.runs(RunFilter(search=query)).runs} for query in QUERIES}
    assert answers == QUERIES
    assert len(store.runs(RunFilter(search="  ")).runs) == len(RECORDS) - 1


def test_metadata_filters_by_exact_values_at_any_depth(store):
    metadata = {
        "rows": list(range(500)),
        "customer": "Acme Ltd",
        "paid": True,
        "user": {"id": 7, "teams": ["a", "b"]},
    }
    store.add([run_record(metadata=metadata), run_record("other", metadata={"customer": "Acme"})])

    def finds(pairs):
        return [run.run_id for run in store.runs(RunFilter(metadata=pairs)).runs]

    assert finds({"customer": "Acme Ltd", "paid": "true", "user.id": "7", "user.teams": "b"}) == ["run"]
    assert finds({"customer": "acme"}) == finds({"customer": "Acme", "paid": "true"}) == []
    store.add([run_record("other", metadata={"customer": "Bolt"})])
    assert (finds({"customer": "Acme"}), finds({"customer": "Bolt"})) == ([], ["other"])


def test_too_many_words_are_refused(store):
    with pytest.raises(UsageError, match="up to 32 words"):
        store.runs(RunFilter(search=" ".join(map(str, range(33)))))
