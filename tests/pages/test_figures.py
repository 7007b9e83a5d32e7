"""Each linked figure must be what a plain scan of the records gives, and its link must list their runs."""

import math
import random
import re
import time
from collections import defaultdict
from functools import cache

import pytest
from yarl import URL

from byref.record import wire
from support.observatory import call_record, run_record, step_record

FAILURES = {
    None: "ok",
    "error": "failed",
    "timeout": "failed",
    "invalid": "invalid",
    "denied": "denied",
    "skipped": "skipped",
    "unknown": "unfinished",
    "held": "held",
}


def random_runs(rng, now, reach):
    """Many runs last long, so that their calls fall into other periods than their starts, with gaps."""
    runs = defaultdict(list)
    for number in range(40):
        run_id, began = f"run{number}", now - 600 - rng.randrange(reach)
        took = min(rng.choice([1, 100, reach]), now - 300 - began)
        state = rng.choice([{}, {}, {}, {"status_code": 2}, {"running": True}])
        runs[run_id].append(run_record(run_id, at=began, took=took, **state))
        for index in range(rng.randrange(8)):
            times = {"at": began + rng.random() * took, "took": rng.randrange(1, 3000) / 1000}
            if rng.random() < 0.4:
                usage = {
                    "prompt_uncached_tokens": rng.randrange(1, 99),
                    "completion_tokens": rng.randrange(99),
                }
                usage |= {
                    "real_total_cost": rng.choice([None, 0.125, 3]),
                    "status_code": rng.choice([0, 0, 2]),
                }
                model = rng.choice(["m", "n", None])
                runs[run_id].append(step_record(run_id, str(index), model_used=model, **usage, **times))
                continue
            failure = rng.choice([None, *FAILURES])
            fields = {
                "failure": failure,
                "status_code": {None: 0, "held": 1}.get(failure, 2),
                "status_message": rng.choice(["Down", "Full"]),
                "bad_arguments": rng.sample("xy", rng.randrange(3)) if failure == "invalid" else None,
                "running": failure is None and rng.random() < 0.2,
            }
            runs[run_id].append(call_record(run_id, str(index), rng.choice("tu"), **fields, **times))
    return runs


def outcome(record):
    if record.get("running"):
        return "unfinished"
    return FAILURES[record["failure"]] if "failure" in record else ["ok", "", "failed"][record["status_code"]]


def total(*fields):
    return lambda records: sum(record[field] or 0 for record in records for field in fields)


def percentile(share):
    def measure(records):
        ended = [each for each in records if outcome(each) in ("ok", "failed")]
        took = sorted(
            wire.parse_time(each["end_time"]) - wire.parse_time(each["start_time"]) for each in ended
        )
        return pytest.approx(1000 * took[math.ceil(share * len(took) - 1e-9) - 1], rel=0.026)

    return measure


def went(way):
    return lambda record: outcome(record) == way


def anything(record):
    return True


TOKENS = total("prompt_uncached_tokens", "completion_tokens")
# What each label claims: the kind of record that it is about, which of those, and how they add up.
OVERVIEW = {
    "Runs": ("run", anything, len),
    "Failed runs": ("run", went("failed"), len),
    "Crashed runs": ("run", went("unfinished"), len),
    "Duration, p50": ("run", anything, percentile(0.5)),
    "Duration, p95": ("run", anything, percentile(0.95)),
    "Failed tool calls": ("tool_call", went("failed"), len),
    "Requests": ("step", anything, len),
    "Failed": ("step", went("failed"), len),
    "Requests without a price": ("step", lambda step: step["real_total_cost"] is None, len),
    "Tokens": ("step", anything, TOKENS),
    "Tokens in": ("step", anything, total("prompt_uncached_tokens")),
    "Tokens out": ("step", anything, total("completion_tokens")),
    "Cost": ("step", anything, total("real_total_cost")),
    "p50": ("step", anything, percentile(0.5)),
    "p95": ("step", anything, percentile(0.95)),
    "runs-chart": ("run", anything, len),
    "failures-chart": ("run", went("failed"), len),
    "duration-chart": ("run", anything, None),
    "cost-chart": ("step", anything, total("real_total_cost")),
    "tokens-chart": ("step", anything, TOKENS),
    "latency-chart": ("step", anything, len),
}
TOOLS = {way.capitalize(): ("tool_call", went(way), len) for way in FAILURES.values()} | {
    "Calls": ("tool_call", anything, len),
    "Error rate": ("tool_call", went("failed"), None),
    "calls-chart": ("tool_call", anything, len),
    "failures-chart": ("tool_call", went("failed"), len),
    "causes": ("tool_call", went("failed"), len),
    "invalid": ("tool_call", went("invalid"), len),
    "arguments": ("tool_call", went("invalid"), len),
}


def linked_figures(page):
    """Each link to runs, with its label, its figure, and what the page says that it is about."""
    for figure in page.all(".figure"):
        for link in figure.all("a"):
            yield link, figure.one("dt").text, link.all("data")[0]["value"], {}
    for chart in page.all("#charts section"):
        for link in chart.all("a"):
            number = re.match(r"\$?([\d,.]*)", link["data-tip"])[1].rstrip(",").replace(",", "")
            yield link, chart["id"], number, {"since": link["data-since"], "until": link["data-until"]}
    for row in page.all("tbody tr"):
        for head, cell in list(zip(page.texts("th"), row.all("td"), strict=True))[1:]:
            for link in cell.all("a"):
                label = link.text.split()[-1].capitalize() if head == "Other outcomes" else head
                yield link, label, link.one("data")["value"], {"name": row.one(".name").text}
    for section in page.all("section"):
        for link in section.all("a.rank"):
            about = {"name": link.one(".name").text, "detail": link.one(".what").text}
            yield link, section["id"], link.one("data")["value"], about


def is_about(record, about):
    name = record.get("tool_name") or record.get("model_used") or "(unnamed)"
    details = [None, record.get("status_message"), *(record.get("bad_arguments") or ())]
    return about.get("name", name) == name and about.get("detail") in details and is_within(record, about)


def is_within(record, span):
    since, until = (
        parse_time(span.get(name, far)) for name, far in [("since", "1970-01-02"), ("until", "2999-01-01")]
    )
    return since <= parse_time(record["start_time"]) < until


parse_time = cache(wire.parse_time)


@pytest.mark.parametrize(
    "location", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.parametrize(
    ("seed", "reach", "zone"),
    [(1, 1500, "UTC"), (2, 20 * 86400, "Asia/Kathmandu"), (3, 300 * 86400, "America/Denver")],
)
async def test_every_linked_figure_is_that_of_the_runs_that_it_lists(site, seed, reach, zone):
    rng, now = random.Random(seed), int(time.time()) // 60 * 60
    runs = random_runs(rng, now, reach)
    records = [record for each in runs.values() for record in each]
    for _ in range(2):  # in any order, and all again
        rng.shuffle(records)
        for start in range(0, len(records), 25):
            site.store.add(records[start : start + 25])
    site.client.session.headers["Byref-Time-Zone"] = zone
    middle = {"since": now - reach * 3 // 4, "until": now - reach // 4}
    middle = {name: wire.format_time(at // 60 * 60) for name, at in middle.items()}

    listed, labels = {}, set()
    for path, claims, span in [
        ("/overview", OVERVIEW, {}),
        ("/overview", OVERVIEW, middle),
        ("/tools", TOOLS, {}),
        ("/tools", TOOLS, middle),
    ]:
        page = await site.page(path, **span)
        figures = list(linked_figures(page))
        to_runs = {a["href"] for a in page.one("#report").all("a") if a["href"].partition("?")[0] == "/"}
        to_runs -= {a["href"] for a in page.all("#top header a")}
        assert to_runs <= {link["href"] for link, *_ in figures}
        for link, label, shown, about in figures:
            if (href := link["href"]) not in listed:
                listed[href] = await (await site.fetch(f"/api/runs?{URL(href).raw_query_string}")).json()
            kind, counts, measure = claims[label]
            behind = [
                each
                for each in records
                if each["type"] == kind and outcome(each) != "held" and counts(each)
                if is_about(each, about) and is_within(each, span)
            ]
            ids = sorted({each["run_id"] for each in behind})
            assert sorted(run["run_id"] for run in listed[href]["runs"]) == ids, (label, href)
            assert listed[href]["total"] == len(ids)
            assert measure is None or float(shown or 0) == measure(behind), (label, href)
            labels.add(label)
    assert labels >= {*OVERVIEW, *TOOLS} - {"Ok", "Held"}
