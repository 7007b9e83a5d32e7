import json

import pytest

from byref.errors import UsageError
from byref.record.store.results import RunFilter
from support.observatory import call_record, run_record, step_record

RECORDS = [
    run_record("prompt", "What is the WEATHER in Zürich?", response="Sunny, mostly."),
    call_record("escaped", name="x", args=json.dumps({"city": "Zürich", "note": "first\nsecond 東京都"})),
    call_record("path", name="read_file", result=r"C:\new\table.csv and /srv/data/report-2026.txt"),
    call_record("failed", name="x", status_code=2, status_message="ConnectionError: refused"),
    step_record("step", prompt="Привет, МИР", response="Straße “quoted”—dashed"),
    call_record("long", name="x", result="filler " * 14_000 + "needle " + "x" * 5000 + " word" * 10**6),
    call_record("wide", name="x", result=" ".join(chr(0x20000 + i) * 3 for i in range(40_000))),
]
QUERIES = {
    "weather": {"prompt"},
    "zurich": {"prompt", "escaped"},
    "ZÜRICH sunny": {"prompt"},
    "Zu\u0308rich": {"prompt", "escaped"},
    "zurich refused": set(),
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
    assert len(store.runs(RunFilter(search="  ")).runs) == len(RECORDS)


def test_too_many_words_are_refused(store):
    with pytest.raises(UsageError, match="up to 32 words"):
        store.runs(RunFilter(search=" ".join(map(str, range(33)))))
