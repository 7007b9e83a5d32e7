"""Random records, sent in random order and replaced at random, must give what a plain scan of them gives."""

import math
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from byref.record import wire
from byref.record.store import listing, search
from byref.record.store.results import RunFilter
from support.observatory import call_record, run_record, step_record

T = 1_780_000_000
WORDS = ["common"] * 30 + ["usual"] * 6 + ["rare"] + ["plain"] * 20
SORTS = {
    "newest": lambda run: run.start_time,
    "cost": lambda run: -1 if run.cost is None else run.cost,
    "duration": lambda run: run.duration_ms,
    "tokens": lambda run: run.output_tokens,
}


def random_record(rng, reach):
    run_id = f"run{rng.randrange(150)}"
    at = T + rng.choice([0, rng.randrange(reach)])  # many runs start at the very same time
    fields = {"at": at, "took": rng.randrange(3000) / 1000, "status_code": rng.choice([0, 0, 0, 2])}
    usage = {"completion_tokens": 7, "real_total_cost": rng.choice([None, 0, 0.5, 2])}
    text = " ".join(rng.choices(WORDS, k=2))
    return rng.choice(
        [
            run_record(run_id, text, session_id=rng.choice("ab"), **fields),
            step_record(run_id, rng.choice("12"), model_used=rng.choice("mn"), **usage, **fields),
            call_record(run_id, rng.choice("1234"), rng.choice("tttuv"), result=text, **fields),
        ]
    )


def start(record):
    return wire.parse_time(record["start_time"])


def run_start(records):
    return min(map(start, [r for r in records if r["type"] == "run"] or records))


def meets(records, where):
    own = next((r for r in records if r["type"] == "run"), {})
    calls = [r for r in records if r["type"] == "tool_call" and where.tool in (None, r["tool_name"])]
    texts = [r.get("result", "") for r in records] + [own.get("prompt", {}).get("user_prompt", "")]
    return (
        where.status in (None, {0: "ok", 2: "error", None: "incomplete"}[own.get("status_code")])
        and where.session in (None, own.get("session_id"))
        and (where.tool is None or calls)
        and (where.model is None or any(r.get("model_used") == where.model for r in records))
        and (not where.failed_calls or any(call["status_code"] for call in calls))
        and (where.search is None or set(where.search.split()) <= set(" ".join(texts).split()))
        and within(run_start(records), where.since, where.until)
    )


def within(at, since, until):
    return (since is None or at >= since.timestamp()) and (until is None or at < until.timestamp())


def random_span(rng, reach):
    ends = sorted(datetime.fromtimestamp((T + rng.randrange(reach)) // 60 * 60, UTC) for _ in range(2))
    return {"since": rng.choice([None, ends[0]]), "until": rng.choice([None, ends[1]])}


def check_lists(store, runs, rng, reach):
    options = {
        "search": ["common", "usual", "rare", "common usual", "common rare", "absent"],
        "status": ["ok", "error", "incomplete"],
        "tool": "tuv",
        "model": "mn",
        "session": "ab",
        "failed_calls": [True],
    }
    for _ in range(25):
        chosen = {
            name: rng.choice(options[name]) for name in rng.sample([*options, "search"], rng.randrange(4))
        }
        where = RunFilter(**chosen, **random_span(rng, reach))
        sort, limit = rng.choice(list(SORTS)), rng.choice([3, 20])
        pages = [store.runs(where, sort=sort, limit=limit)]
        while pages[-1].next:
            assert len(pages[-1].runs) == limit
            pages.append(store.runs(where, sort=sort, limit=limit, cursor=pages[-1].next))
        for earlier, later in list(pairwise(pages))[:3]:
            assert store.runs(where, sort=sort, limit=limit, cursor=later.previous) == earlier
        listed = [run for page in pages for run in page.runs]
        expected = {run_id: run_start(records) for run_id, records in runs.items() if meets(records, where)}
        assert sorted((run.run_id, run.start_time.timestamp()) for run in listed) == sorted(
            expected.items()
        ), where
        assert listed == sorted(listed, key=SORTS[sort], reverse=True)
        count = store.count(where)
        assert count.total == len(expected) if count.total_is_exact else count.total <= len(expected)
        assert count.total_is_exact or where.search or count.total == listing.MAX_COUNTED


def check_statistics(store, runs, rng, reach):
    for _ in range(8):
        span = random_span(rng, reach)
        inside = [r for records in runs.values() for r in records if within(start(r), **span)]
        stats, report = store.stats(**span), store.tools(**span)
        assert stats.runs == sum(within(run_start(records), **span) for records in runs.values())
        assert stats.output_tokens == 7 * stats.steps == 7 * sum(r["type"] == "step" for r in inside)
        assert (
            stats.tool_calls == sum(tool.calls for tool in report.tools) == sum("result" in r for r in inside)
        )
        for tool in report.tools:
            calls = [r for r in inside if r.get("tool_name") == tool.name]
            assert tool.errors == sum(call["status_code"] == 2 for call in calls)
            assert tool.errors == sum(each.count for each in report.failures if each.tool == tool.name)
            took = sorted(1000 * (wire.parse_time(call["end_time"]) - start(call)) for call in calls)
            for share, given in (0.5, tool.p50_ms), (0.95, tool.p95_ms):
                assert given == pytest.approx(took[math.ceil(share * len(took) - 1e-9) - 1], rel=0.026)
            width = report.period_seconds
            points = {point.start_time.timestamp(): point.calls for point in tool.points}
            first = report.since.timestamp()
            assert points == Counter(start(call) - (start(call) - first) % width for call in calls)
            assert report.since.timestamp() <= min(points) <= max(points) < report.until.timestamp()


@pytest.mark.parametrize(("seed", "reach"), [(1, 3 * 3600), (2, 40 * 86400)])
def test_lists_and_statistics_before_and_after_pruning(store, monkeypatch, seed, reach):
    # So that a small store has common words, and takes every way of searching and counting.
    monkeypatch.setattr(search, "COMMON", 40)
    monkeypatch.setattr(search, "_LOOKUP", 2)
    monkeypatch.setattr(listing, "FEW", 8)
    monkeypatch.setattr(listing, "MAX_CONFIRMED", 8)
    monkeypatch.setattr(listing, "MAX_COUNTED", 30)
    rng = random.Random(seed)
    latest, first_start, touched = {}, {}, defaultdict(float)
    for _ in range(30):
        records = [random_record(rng, reach) for _ in range(rng.randrange(60))]
        for record in records:
            if record["type"] != "run":  # a record that is sent again keeps its start
                record["start_time"], record["end_time"] = first_start.setdefault(
                    wire.key(record), (record["start_time"], record["end_time"])
                )
            latest[wire.key(record)] = record
            touched[record["run_id"]] = max(touched[record["run_id"]], wire.parse_time(record["end_time"]))
        store.add(records)
    runs = defaultdict(list)
    for record in latest.values():
        runs[record["run_id"]].append(record)
    check_lists(store, runs, rng, reach)
    check_statistics(store, runs, rng, reach)

    cutoff = T + reach * 0.7
    kept = {run_id: records for run_id, records in runs.items() if touched[run_id] >= cutoff}
    counts = store.prune(datetime.fromtimestamp(cutoff, UTC))
    assert 0 < counts.runs == len(runs) - len(kept)
    assert counts.records == len(latest) - sum(map(len, kept.values()))
    check_lists(store, kept, rng, reach)
    check_statistics(store, kept, rng, reach)
