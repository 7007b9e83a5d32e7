"""The list of runs and the tools' statistics."""

import time

import pytest
from yarl import URL

from support.observatory import call_record, feedback_record, run_record, step_record


def prompts(page):
    return page.texts("#rows .row-link")


def fill(store):
    now = time.time()
    failure = {"status_code": 2, "failure": "error"}
    invalid = {"status_code": 2, "failure": "invalid", "bad_arguments": ["city"]}
    store.add(
        [
            run_record("a", "Weather in Oslo", at=now - 3 * 86400, session_id="s 1/&"),
            step_record("a", at=now - 3 * 86400, model_used="gpt-4o"),
            call_record("a", at=now - 3 * 86400, args='{"city": "Oslo"}', result="drizzle", took=0.1),
            feedback_record("a", "thumbs_down"),
            run_record(
                "b",
                "Refund my order",
                at=now - 7200,
                status_code=2,
                status_message="Gave up",
                metadata={"customer": "acme"},
            ),
            call_record("b", "1", "refund", at=now - 7200, status_message="No order 17", **failure),
            call_record("b", "2", "refund", at=now - 7199, status_message="No order 18", **failure),
            run_record("c", "Weather in Lima", at=now - 60, session_id="s 1/&"),
            call_record("c", "1", at=now - 60, status_message="city: missing", **invalid),
            call_record("c", "2", at=now - 59, args='{"city": "Lima"}', took=2),
            run_record("d", "Still going", at=now - 5, running=True),
        ]
    )


async def test_each_filter_and_the_search_select_runs_and_show_in_the_form(site):
    fill(site.store)
    for query, expected in [
        ({}, "dcba"),
        ({"search": "weather"}, "ca"),
        ({"search": "drizzle"}, "a"),
        ({"search": "Lima", "status": "", "tool": ""}, "c"),  # as a form without the script sends it
        ({"status": "error"}, "b"),
        ({"status": "running"}, "d"),
        ({"tool": "refund", "failed_calls": "1"}, "b"),
        ({"tool": "weather", "failed_calls": "1"}, ""),
        ({"model": "gpt-4o"}, "a"),
        ({"session": "s 1/&"}, "ca"),
        ({"feedback": "thumbs_down"}, "a"),
        ({"since": "24h"}, "dcb"),
        ({"since": "90m", "until": "30s"}, "c"),
        ({"metadata.customer": "acme", "sort": "duration"}, "b"),
        ({"outcome": "invalid", "time_of": "call"}, "c"),
        ({"tool": "gone"}, ""),
    ]:
        page = await site.page("/", **query)
        assert "".join(a["href"][-1] for a in page.all("#rows .row-link")) == expected, query
        form = page.one("form.filters")
        fields = [field for field in form.all("input") if "name" in field.attributes]
        shown = {field["name"]: field["value"] for field in fields if field["type"] != "checkbox"}
        shown |= {box["name"]: "1" for box in form.all("input") if "checked" in box.attributes}
        for select in form.all("select"):
            shown[select["name"]] = "".join(
                o["value"] for o in select.all("option") if "selected" in o.attributes
            )
        assert {k: v for k, v in shown.items() if v} == {k: v for k, v in query.items() if v}
    assert "No run matches" in page.text


async def test_pages_keep_the_filter_and_miss_no_run(site):
    site.store.add(run_record(f"r{n}", f"Job {n}", at=1e9 + n, status_code=n % 2 * 2) for n in range(240))
    page = await site.page("/", status="error")
    pages = [prompts(page)]
    while "href" in page.all(".pager a")[-1].attributes:
        page = await site.page(page.link("Next"))
        pages.append(prompts(page))
    assert [prompt for each in pages for prompt in each] == [f"Job {n}" for n in range(239, 0, -2)]
    assert (page.one("#count span").text, page.link("First")) == ("120 runs", "/?status=error")
    for earlier in reversed(pages[:-1]):
        page = await site.page(page.link("Previous"))
        assert prompts(page) == earlier
    assert "href" not in page.all("#count a")[1].attributes


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
async def test_a_bad_address_says_what_is_wrong(site):
    fill(site.store)
    for target, status, words in [
        ("/?status=fine", 400, "status"),
        ("/?since=yesterday", 400, "must be an age"),
        ("/?cursor=x", 400, "cursor"),
        ("/?sort=dear", 400, "sort must be one of newest, cost"),
        ("/tools?sort=cost", 400, "sort must be one of calls"),
        ("/?tool=a&tool=b", 400, "only one value"),
        ("/?customer=acme", 400, "metadata.KEY"),
        ("/overview?metadata.customer=acme", 400, "no parameter 'metadata.customer'"),
        ("/run?id=a&fnd=x", 400, "no parameter 'fnd'"),
        ("/tools?page=-1", 400, "page must be a number"),
        ("/run?id=nope", 404, "no run with this id"),
        ("/run", 404, "no run with this id"),
        ("/run/request?id=a&step=nope", 404, "no such request"),
        ("/run/value?id=a&at=tool_call&at=call&at=args&at=0", 404, "no such value"),
        ("/run/value?id=a&at=request&at=nope", 404, "no such value"),
        ("/run/raw?id=a", 404, "no such value"),
        ("/run/image?id=a&at=tool_call&at=call&at=result", 404, "not a PNG"),
        ("/run/chat?id=a", 404, "recorded no conversation"),
        ("/static/nope.css", 404, "nothing at this address"),
    ]:
        page = await site.page(target, status)
        assert words in page.one("main").text, target
        assert page.link("All runs") == "/"


async def test_any_text_in_any_parameter_gets_a_page(site):
    fill(site.store)
    names = (
        "search status tool model session feedback failed_calls cause parent since until cursor metadata.x"
    )
    for path in (
        "/?",
        "/?time_of=call&",
        "/overview?",
        "/tools?",
        "/run?id=c&",
        "/run?",
        "/run/value?id=c&at=run&at=c&",
    ):
        for name in [*names.split(), "id", "at", "page", "find", "call"]:
            for text in "%FF%ED%A0%80", "%00", "0001-01-01", "9999-12-31":
                response = await site.client.get(URL(f"{path}{name}={text}", encoded=True))
                assert response.status in (200, 400, 404), response.url
                assert "<main" in await response.text()


async def test_a_live_page_is_sent_again_only_after_a_change(site):
    fill(site.store)

    async def ask_again():
        version = (await site.fetch("/")).headers["ETag"]
        return version, (await site.client.get("/", headers={"If-None-Match": version})).status

    version, status = await ask_again()
    if status != 304:  # the version also moves with the clock, now and then
        version, status = await ask_again()
    assert status == 304
    site.store.add([run_record("e", "New")])
    assert "New" in await (await site.client.get("/", headers={"If-None-Match": version})).text()


async def test_tool_statistics_lead_to_their_runs(site):
    fill(site.store)
    page = await site.page("/tools")
    weather, refund = ([cell.text for cell in row.all("td") if cell.text] for row in page.all("tbody tr"))
    assert weather[:5] == ["weather", "3", "0", "0%", "1 invalid"] and refund[:4] == [
        "refund",
        "2",
        "2",
        "100%",
    ]
    assert float(weather[5].removesuffix(" ms")) == pytest.approx(100, rel=0.03)
    assert float(weather[6].removesuffix(" s")) == pytest.approx(2, rel=0.03)
    for column, first in ("Error rate", "refund"), ("p95", "weather"), ("Tool", "refund"):
        assert (await site.page(page.one("thead").link(column))).texts("tbody .name")[0] == first

    assert page.texts("#causes .what") + page.texts("#causes b") == ["No order #", "2"]
    assert page.texts("#invalid .what") == ["city: missing"]
    assert prompts(await site.page(page.link("No order #"))) == ["Refund my order"]
    assert prompts(await site.page(page.one("#arguments a")["href"])) == ["Weather in Lima"]

    one = await site.page(page.one("#table").link("weather"))
    assert one.texts("#charts h2") == ["Calls per 6 h", "Error rate", "Latency"]
    first, last = one.all("#charts section")[0].all("a")
    assert last["data-tip"] == "2 calls, 0 failed, 1 invalid"
    assert prompts(await site.page(first["href"])) == ["Weather in Oslo"]
    assert (await site.page("/tools", since="1h")).texts("tbody .name") == ["weather"]


async def test_an_empty_store_and_very_many_tools(site):
    assert "No tool calls yet" in (await site.page("/tools")).text
    assert "No runs yet" in (await site.page("/overview")).text
    assert f"TCC_BASE_URL=http://127.0.0.1:{site.client.port}" in (await site.page("/")).text
    site.store.add(call_record("r", f"c{n}", f"tool_{n:03}") for n in range(120))
    last = await site.page((await site.page("/tools")).one(".pager").link("Last"))
    assert last.texts("tbody .name") == [f"tool_{n}" for n in range(100, 120)]
