import json
import random
from datetime import UTC, datetime

import pytest

from byref.models import prices
from byref.record.store.results import RunFilter
from byref.record.store.store import Store
from support.observatory import call_record, step_record

T = 1_780_000_000
CAUSES = {
    "KeyError: 'sku'": ["KeyError: 'sku'", "Error executing weather: KeyError: 'sku'"],
    "KeyError: 'id'": ["KeyError: 'id'"],
    "KeyError: 'row#'": ["KeyError: 'row1'", "KeyError: 'row22'"],
    "KeyError: …": ["KeyError: 'ada@example.com'", "KeyError: 'New York'"],
    "No user …": ["No user 'ada'", 'No user "bo"'],
    "AttributeError: 'NoneType' object has no attribute 'id'": [
        "AttributeError: 'NoneType' object has no attribute 'id'"
    ],
    "Client error '401 Unauthorized' for url …": [
        "Client error '401 Unauthorized' for url 'https://a.example/1'"
    ],
    "HTTPError: 500 Server Error": ["HTTPError: 500 Server Error"],
    "HTTPError: 502 Server Error": ["HTTPError: 502 Server Error"],
    "The API returned 401": ["The API returned 401"],
    "The API returned 500": ["The API returned 500"],
    "Order # is closed": ["Order 404 is closed", "Order 7 is closed"],
    "Failed with # rows left": ["Failed with 500 rows left", "Failed with 3 rows left"],
    '{"error": "rate_limited", "id": …}': [
        '{"error": "rate_limited", "id": "a"}',
        '{"error": "rate_limited", "id": "b"}',
    ],
    '{"error": "forbidden", "id": …}': ['{"error": "forbidden", "id": "a"}'],
    '{ "code": 429, "message": "Wait # s" }': [
        json.dumps({"code": 429, "message": f"Wait {n} s"}, indent=2) for n in (1, 9)
    ],
    "HTTP 404 for …": ["HTTP 404 for https://example.com/a?b=1", "HTTP 404 for http://example.org"],
    "HTTP 500 for …": ["HTTP 500 for https://example.com/a"],
    "Timed out after # s": ["Timed out after 30 s", "Timed out after 2.5 s\nwhile waiting"],
    "Can't find order #": [
        "Can't find order 3f2a9c1e-0b7d-4c55-9a10-2f6f7d1b8e44",
        "Can't find order ord_8f3k2j9",
    ],
    "No such file: …": ["No such file: /srv/a.txt", "No such file: /home/b/c.csv"],
    "ValueError: # is odd": ['Traceback (most recent call last):\n  File "a.py"\nValueError: 3 is odd\n'],
    "Bad arguments: city is missing": ["Bad arguments:\n  city is missing\n  day is missing"],
    "(no message)": ["", " \n"],
}


def test_failures_are_grouped_by_cause_and_lead_to_their_runs(store):
    messages = [message for group in CAUSES.values() for message in group]
    store.add(call_record(f"run{i}", status_code=2, status_message=text) for i, text in enumerate(messages))
    failures = store.tools().failures
    assert {failure.cause: failure.count for failure in failures} == {c: len(m) for c, m in CAUSES.items()}
    for failure in failures:
        runs = store.runs(RunFilter(tool="weather", cause=failure.cause)).runs
        assert {messages[int(run.run_id[3:])] for run in runs} == set(CAUSES[failure.cause])


def test_bad_arguments_are_counted_and_calls_that_never_ran_have_no_latency(store):
    invalid = {"status_code": 2, "failure": "invalid", "took": 0}
    store.add(
        [
            call_record("a", bad_arguments=["city", "day"], **invalid),
            call_record("b", bad_arguments=["city", "city"], **invalid),
            call_record("c", took=0, running=True),
            call_record("d", took=2),
        ]
    )
    report = store.tools()
    assert [(each.argument, each.count) for each in report.bad_arguments] == [("city", 2), ("day", 1)]
    assert [run.run_id for run in store.runs(RunFilter(tool="weather", bad_argument="day")).runs] == ["a"]
    [tool] = report.tools
    assert (tool.calls, tool.error_rate, tool.p50_ms) == (4, 0, pytest.approx(2000, rel=0.025))


def test_only_a_tools_own_failures_count_against_it(store):
    failures = ["error", "timeout", "invalid", "denied", "skipped", "unknown"]
    store.add(call_record(failure, status_code=2, failure=failure) for failure in failures)
    store.add(
        [call_record("died", at=T, running=True), call_record("fine"), call_record("foreign", status_code=2)]
    )
    [tool] = store.tools().tools
    assert (tool.calls, tool.errors, tool.error_rate) == (9, 3, 0.75)
    assert tool.other_outcomes == {"invalid": 1, "denied": 1, "skipped": 1, "unfinished": 2}
    failed = store.runs(RunFilter(failed_calls=True)).runs
    assert {run.run_id: run.failed_calls for run in failed} == {"error": 1, "timeout": 1, "foreign": 1}
    assert store.run("denied").summary.failed_calls == 0


def test_a_call_that_was_held_and_resumed_counts_once(store):
    store.add([call_record("paused", failure="held", status_code=1), call_record("resumed")])
    assert (store.stats().tool_calls, store.run("paused").summary.tool_calls) == (1, 1)


def test_an_empty_store_has_empty_statistics(store):
    report = store.tools()
    assert (report.tools, store.stats().cost, store.names().tools) == ([], None, [])
    assert report.since < report.until


def test_a_reported_cost_wins_and_an_unknown_price_is_not_zero(store):
    pytest.importorskip("genai_prices")
    usage = {"at": T, "prompt_uncached_tokens": 1000, "prompt_cached_tokens": 2000, "completion_tokens": 100}
    store.add(
        [
            step_record("run", "listed", model_used="gpt-4o-2024-08-06", **usage),
            step_record("run", "prefixed", model_requested="openai/gpt-4o", **usage),
            step_record("run", "reported", model_used="gpt-4o", real_total_cost=0.5, **usage),
            step_record("local", model_used="mistral-small", provider="ollama", **usage),
        ]
    )
    listed = (1000 * 2.5 + 2000 * 1.25 + 100 * 10) / 1e6
    assert store.run("run").step_costs == {"listed": listed, "prefixed": listed, "reported": 0.5}
    local, stats = store.run("local").summary, store.stats()
    assert (local.cost, local.unpriced_steps) == (None, 1)
    assert (stats.cost, stats.unpriced_steps, stats.input_tokens) == (0.512, 1, 12_000)


def test_a_provider_is_priced_under_opentelemetrys_name(store):
    pytest.importorskip("genai_prices")
    usage = {"at": T, "model_used": "grok-4", "completion_tokens": 100}
    store.add([step_record("run", name, provider=name, **usage) for name in ("x_ai", "x-ai")])
    costs = store.run("run").step_costs
    assert costs["x_ai"] == costs["x-ai"] > 0


def test_costs_equal_the_librarys_own_sums_for_every_model():
    library = pytest.importorskip("genai_prices")
    rng, compared = random.Random(0), 0
    for provider in library.data_snapshot.get_snapshot().providers:
        for model in provider.models:
            at = T + rng.randrange(365 * 86400)
            plain, written, cached, output = (rng.randrange(rng.choice([900, 300_000])) for _ in range(4))
            usage = library.Usage(
                input_tokens=plain + written + cached,
                cache_write_tokens=written,
                cache_read_tokens=cached,
                output_tokens=output,
            )
            when = datetime.fromtimestamp(at, UTC)
            try:
                theirs = library.calc_price(
                    usage, model.id, provider_id=provider.id, genai_request_timestamp=when
                )
            except LookupError:
                continue
            ours = prices.cost_of(model.id, provider.id, at, plain + written, written, cached, output)
            assert ours == pytest.approx(float(theirs.total_price)), (provider.id, model.id)
            compared += 1
    assert compared > 500


def test_without_the_price_table_steps_are_stored_unpriced(monkeypatch):
    monkeypatch.setattr(prices, "installed", lambda: False)
    with Store() as store:
        store.add([step_record(model_used="gpt-4o-with-no-table", completion_tokens=5)])
        assert (store.stats().cost, store.stats().unpriced_steps) == (None, 1)
