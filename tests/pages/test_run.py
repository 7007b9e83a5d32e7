"""The page of one run."""

import base64
import itertools
import json
import random
import re
import time

import pytest
from pages import helpdesk, shop

from byref import Chat, ToolResponse, run, tool
from byref.testing import ScriptedModel, call
from support.observatory import call_record, run_record, step_record

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(PNG).decode()}"}}


def outline(page):
    """Who speaks, or which tool is called, in order."""
    entries = [
        each for each in page.one("#story").children if getattr(each, "tag", "") in ("article", "details")
    ]
    return [(each.all(".name") or each.all("b"))[0].text for each in entries]


def edges(page):
    names = {node["data-item"]: node.all("tspan")[0].text for node in page.all("g.node")}
    return {(names[edge["data-from"]], names[edge["data-to"]]) for edge in page.all(".edge")}


def figures(page):
    return dict(zip(page.texts(".figure dt"), page.texts(".figure dd"), strict=True))


async def test_a_chat_with_references(site):
    chat = shop.report_chat()
    page = await site.newest()
    model = "claude-sonnet-4-5"
    assert outline(page) == [
        *("System", "User", model, "load_orders", "load_customers", "sum_by", "convert"),
        *(model, "convert", "send_report", model),
    ]
    assert page.one("h1").text == shop.PROMPT
    assert page.one("#story").text.count(shop.ANSWER) == 1
    assert edges(page) == {("r1", "r3"), ("r2", "r3"), ("r3", "r4"), ("r3", "r5"), ("r5", "r6"), ("r1", "r6")}

    send = page.all(".call")[-1]
    targets = {a.text: page.one(f"{a['href']} summary .name").text for a in send.all(".arguments a")}
    assert targets == {"$`r5`": "convert", "$`r1`": "load_orders"}

    assert send.texts(".inputs dt") == ["table r5", "attach r1 preview"]
    assert "EMEA" in send.texts(".inputs dd")[0] and "1,200 items" in send.texts(".inputs dd")[1]

    failed = page.one(page.one("#failures a")["href"])
    assert "open" in failed.attributes and "open" not in send.attributes
    assert failed.one(".raised").text == "KeyError: 'euro'"
    assert "shop.py" in failed.all(".frame")[-1].text

    shown = figures(page)
    assert shown["Tool calls"] == "6 1 failed"
    assert shown["Tokens in"] == f"{chat.usage.input_tokens:,}"
    dollars = (3 * chat.usage.input_tokens + 15 * chat.usage.output_tokens) / 1e6
    assert shown["Cost"] == f"${dollars:.4f}"
    assert shown["Saved by references"] == f"≈{chat.usage.saved_tokens / 1000:.1f}k tokens"
    assert page.texts("#definitions summary b") == [each.name for each in chat.model.requests[0].tools]

    sent = await site.page(page.link("Request 2"))
    roles = ["System", "User", "Assistant", *["Tool result"] * 4]
    assert sent.texts(".turn header b") == roles
    assert sent.texts("#definitions summary b") == page.texts("#definitions summary b")


async def test_references_and_nested_runs_lead_across_runs(site):
    @tool
    def delegate(rows: list, limit: int) -> str:
        """Ask another chat."""
        return Chat(ScriptedModel(["Sixty."]))("How many?").text

    turns = [call("load_customers"), "Loaded.", call("delegate", rows="$`r1[:2]`", limit="$`cap`"), "Done."]
    chat = Chat(ScriptedModel(turns), [shop.load_customers, delegate], tc_refs=True, record=True)
    chat("Load them")
    chat("Count them", values={"cap": 2})
    page = await site.newest()
    assert page.one("h1").text == "Count them"
    assert outline(page) == ["User", "Added by byref", "scripted", "delegate", "scripted"]
    assert page.texts("g.outside") == ["r1 load_customers", "cap given value"]
    assert page.texts("#relatives-session li a span")[1::2] == ["Load them", "Count them"]
    assert "Loaded." in (await site.page(page.link("earlier messages"))).text

    href = page.one(".arguments").link("$`r1[:2]`")
    assert (await site.page(href)).one(f"#{href.split('#')[1]} summary .name").text == "load_customers"
    child = await site.page(page.one(".call").link("How many?"))
    assert child.link("Parent run").endswith(page.one(".call")["id"])


async def test_several_chats_in_one_run_are_all_told(site):
    with run():
        Chat(ScriptedModel([call("load_customers"), "One."]), shop.TOOLS, system="First")("A")
        Chat(ScriptedModel([call("load_orders", quarter="5"), "Two."]), shop.TOOLS, system="Second")("B")
    page = await site.newest()
    turn = ["System", "User", "scripted"]
    assert outline(page) == [*turn, "load_customers", "scripted", *turn, "load_orders", "scripted"]
    assert page.texts(".arguments .wrong") == ["quarter"]


async def test_images_are_shown_only_from_the_record(site):
    def draw() -> ToolResponse:
        """Draw."""
        return ToolResponse([IMAGE])

    remote = {"type": "image_url", "image_url": {"url": "https://images.invalid/cat.png"}}
    drawing = {"type": "image_url", "image_url": {"url": "data:image/svg+xml;base64,PHN2Zy8+"}}
    Chat(ScriptedModel([call("draw"), "Done."]), [draw], record=True)([IMAGE, remote, drawing])
    page = await site.newest()
    for shown in page, await site.page(page.link("Request 2")):
        images = [await site.fetch(image["src"]) for image in shown.all("main img")]
        assert [(each.content_type, await each.read()) for each in images] == [("image/png", PNG)] * 2
        assert shown.text.count("does not load") == 2


async def test_a_foreign_run_gets_its_order_and_timeline_from_the_clock(site):
    site.store.add(
        [
            run_record("r", "Weather?", at=1000, took=10, response="Sunny.", metadata={"user": {"id": 7}}),
            step_record("r", "a", at=1000, took=4, model_used="first", ttft_ms=1000, prompt="Raw prompt"),
            call_record("r", "x", "early", at=1002, took=4),
            call_record("r", "y", "instant", at=1006, took=0),
            step_record("r", "b", at=1006, took=4, model_used="second", response="Draft"),
        ]
    )
    page = await site.page("/run", id="r")
    assert outline(page) == ["User", "first", "early", "instant", "second", "Assistant"]
    assert "Raw prompt" in page.text and "user.id7" in page.one("#metadata").text
    assert "Download" not in page.one("main").text and not page.all("#flow")
    bars = [[round(float(r[name][:-1]), -1) for name in ("x", "width")] for r in page.all(".span rect")]
    assert bars == [[0, 40], [10, 30], [20, 40], [60, 0], [60, 40]]


async def test_records_of_one_millisecond_keep_their_order(site):
    now = {"at": 1000, "took": 0}
    resumed = [call_record("resumed", **now), step_record("resumed", history={"messages": []}, **now)]
    site.store.add([*resumed, step_record("by hand", **now), call_record("by hand", **now)])
    assert outline(await site.page("/run", id="resumed")) == ["weather", "Model"]
    assert outline(await site.page("/run", id="by hand")) == ["Model", "weather"]


async def test_a_trace_with_only_model_spans_shows_the_tools_results(site):
    def span(number, sent, received):
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
        attributes |= {
            "gen_ai.input.messages": json.dumps(sent),
            "gen_ai.output.messages": json.dumps([received]),
        }
        return {
            "traceId": "a" * 32,
            "spanId": f"{number:016}",
            "parentSpanId": "f" * 16,
            "startTimeUnixNano": number * 10**18,
            "endTimeUnixNano": number * 10**18 + 10**9,
            "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
        }

    user = {"role": "user", "parts": [{"type": "text", "content": "Stock?"}]}
    asks = {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c", "name": "stock", "arguments": {}}],
    }
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "14 mugs"}]}
    answer = {"role": "assistant", "parts": [{"type": "text", "content": "Fourteen."}]}
    for each in span(1, [user], asks), span(2, [user, asks, result], answer):
        await site.client.post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": [each]}]}]})
    page = await site.newest()
    assert outline(page) == ["User", "m", "Tool result", "m"]
    assert re.search(r"Stock\?.*stock\({}\).*14 mugs.*Fourteen\.", page.one("#story").text)


async def test_runs_that_are_not_whole(site):
    long_ago = time.time() - 600
    site.store.add(
        [
            call_record("orphan", result="Still here"),
            run_record("child", parent_run_id="lost", parent_call_id="c"),
            run_record("crashed", at=long_ago, took=30, running=True),
            call_record("crashed", at=long_ago + 10, took=0, running=True),
            step_record(
                "pruned", history={"messages": [], "keep": 4, "base": {"run_id": "x", "step_id": "y"}}
            ),
        ]
    )
    orphan, child, crashed = [await site.page("/run", id=name) for name in ("orphan", "child", "crashed")]
    assert "has not arrived" in orphan.one(".notice").text and "Still here" in orphan.one(".call").text
    assert "lost, which has not arrived" in child.one(".notice").text and "Parent run" not in child.text
    assert "stopped without ending" in crashed.one(".notice").text
    assert crashed.texts(".call .tag") + crashed.texts(".call .took") == ["outcome unknown", "≥ 20 s"]
    assert "does not have the 4 messages" in (await site.page("/run/request", id="pruned", step="step")).text


async def test_five_thousand_calls_come_in_pages_that_links_cross(site):
    def nth(n):
        source = {"argument": "rows", "reference": "r0", "name": "r0", "run_id": "r", "tool_call_id": "c0"}
        fields = {"args": '{"rows": "$`r0`"}', "sources": [source]} if n else {}
        fields |= {"status_code": 2, "status_message": f"Timeout on row {n}"} if n % 1000 == 999 else {}
        return call_record("r", f"c{n}", at=1000 + n, ref=f"r{n}", result=f"row-{n}.", **fields)

    site.store.add([run_record("r", at=1000, took=5000), *map(nth, range(5000))])
    response = await site.fetch("/run", id="r")
    assert len(await response.read()) < 400_000
    page = await site.page("/run", id="r")
    assert len(page.all(".call")) == len(page.all(".span")) == 99

    href = page.all("#failures a")[0]["href"]
    far = await site.page(href)
    failed = far.one(f"#{href.split('#')[1]}")
    assert "open" in failed.attributes and "Timeout on row 999" in failed.text
    assert failed.link("$`r0`").endswith(page.all(".call")[0]["id"])
    assert len((await site.page(page.link("only the 5 calls"))).all(".call")) == 5
    assert (await site.page("/run", id="r", find="ROW-4321.")).texts(".call summary .ref") == ["r4321"]
    assert (await site.page("/run", id="r", page=999)).texts(".call summary .ref") == ["r4999"]


async def test_a_ten_megabyte_result_is_cut_and_can_be_read_whole(site):
    result = json.dumps([{"n": n, "text": "é" * 80} for n in range(100_000)], ensure_ascii=False)
    assert len(result) > 10_000_000
    site.store.add([run_record("r"), call_record("r", result=result)])
    assert len(await (await site.fetch("/run", id="r")).read()) < 100_000
    first = await site.page((await site.page("/run", id="r")).link("Show all"))
    second = await site.page(first.link("Next"))
    assert first.one("pre").raw_text[1:] + second.one("pre").raw_text[1:] == result[:200_000]
    assert await (await site.fetch(first.link("Download"))).text() == result


async def test_a_compacted_request_of_an_earlier_version_is_not_called_what_was_sent(site):
    site.store.add([step_record(history={"messages": [{"role": "user", "content": "Hi"}]}, compacted=True)])
    page = await site.page("/run/request", id="run", step="step")
    assert "was sent" not in page.text and "does not say which" in page.one(".notice").text


async def test_all_that_the_page_shows_can_be_found(site):
    helpdesk.paused()
    site.take_local_records()
    first, second = site.store.session(site.store.run(site.newest_id()).summary.session_id).runs

    async def found(run, text):
        return outline(await site.page("/run", id=run.run_id, find=text))

    assert await found(first, "r2") == ["System", "find_customer"]  # The system text explains the names.
    for text in "call_2", "MÜLLER", "Mu\u0308ller":
        assert await found(first, text) == ["find_customer"], text
    assert await found(first, "question= parcel") == ["ask_carrier"]
    assert await found(second, "ValueError helpdesk.py") == await found(second, "raised") == ["restock"]
    assert await found(second, "held") == ["refund", "refund"]
    elsewhere = await site.page("/run", id=first.run_id, find="shelf")
    assert elsewhere.one(".found").link("Tool definitions") == "#definitions"


async def test_a_preview_and_a_masked_value_are_not_called_more_than_they_are(site):
    turns = [
        [call("find_orders"), call("find_customer"), call("ask_carrier", question="password=tulip-77x")],
        "Hm.",
    ]
    helpdesk.chat(turns)("Look")
    orders, customer, masked = (await site.newest()).all(".call")
    assert "A preview" in orders.text and "preview" not in customer.text
    assert "is a preview" in (await site.page(orders.link("Result"))).one(".notice").text
    assert not (await site.page(customer.link("Result"))).all(".notice")
    assert "was masked" in (await site.page(masked.link("Arguments"))).one(".notice").text


async def test_feedback_is_stored_and_a_change_of_mind_replaces_it(site):
    site.store.add([run_record("r")])
    for form in (
        {"score": "thumbs_up"},
        {"score": "thumbs_down"},
        *[{"text": "Used password=hunter2hunter2"}] * 2,
    ):
        assert (await site.client.post("/run/feedback?id=r", data=form)).url.path_qs == "/run?id=r"
    page = await site.page("/run", id="r")
    assert [button["aria-pressed"] for button in page.all(".actions button")] == ["false", "true"]
    assert page.texts(".said") == ["Thumbs down", "Used password=[REDACTED]"]
    for run_id, form, status in [
        ("r", {"score": "meh"}, 400),
        ("r", {"text": " "}, 400),
        ("r", {"text": "x" * 2001}, 400),
        ("nope", {"score": "thumbs_up"}, 404),
    ]:
        assert (await site.client.post(f"/run/feedback?id={run_id}", data=form)).status == status
    assert len(site.store.run("r").feedback) == 2 and site.store.run("nope") is None


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", range(8))
async def test_any_graph_has_every_edge_and_no_node_on_another(site, seed):
    chance, wanted, records = random.Random(seed), set(), []
    for n in range(30):
        parents = chance.sample(range(n), min(n, chance.randrange(4)))
        wanted |= {(f"r{parent}", f"r{n}") for parent in parents}
        sources = [
            {"argument": "a", "reference": f"r{p}", "name": f"r{p}", "tool_call_id": f"c{p}"} for p in parents
        ]
        records.append(
            call_record("r", f"c{n}", "t" * chance.randint(1, 40), at=n, ref=f"r{n}", sources=sources)
        )
    site.store.add(records)
    page = await site.page("/run", id="r")
    assert edges(page) == wanted

    boxes = {}
    for node in page.all("g.node"):
        x, y = map(float, re.findall(r"[\d.]+", node["transform"]))
        rect = node.one("rect")
        boxes[node["data-item"]] = x, y, x + float(rect["width"]), y + float(rect["height"])
    for a, b in itertools.combinations(boxes.values(), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
    for edge in page.all(".edge"):
        assert boxes[edge["data-from"]][2] < boxes[edge["data-to"]][0]
        for y, x in re.findall(r"([\d.]+)H([\d.]+)", edge["d"]):  # where it crosses a column
            assert not any(box[0] == float(x) and box[1] <= float(y) <= box[3] for box in boxes.values())
