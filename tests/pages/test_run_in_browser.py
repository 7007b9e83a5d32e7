"""What an engineer on call does on the pages of a run and a session, in Chromium and on each database."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from pages import helpdesk, payroll
from playwright.sync_api import expect

from byref import Chat
from byref.record.store.store import Store
from byref.testing import ScriptedModel, call
from support.observatory import Observatory


@pytest.fixture
def server(location):
    with Observatory(location) as server:
        yield server


def open_run(page, server, title):
    """Go to the first run that has this title."""
    with Store() as local:
        if local.name != server.store.name:
            local.copy_to(server.store)
    page.goto(server.link)
    page.get_by_role("link", name=title).last.click()


def test_what_happened_to_a_customer_across_a_pause_a_restore_and_a_sub_agent(page, server):
    state, env = helpdesk.paused().state(), os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run(
        [sys.executable, "-m", "pages.helpdesk"], input=json.dumps(state), text=True, env=env, check=True
    )
    open_run(page, server, "Then I want my money back.")
    expect(page.locator("summary .tag")).to_have_text(["raised", "held, then approved", "held, then denied"])
    expect(page.locator(".call.error .inputs")).to_have_text("qty r1.orders[700].qty -3")
    expect(page.locator(".call.partial .inputs dd")).to_have_text(["48213", "19.5"])

    page.get_by_role("link", name="It went on").click()
    expect(page.locator(".call .tag")).to_have_text(["approved", "denied"])
    expect(page.locator("h1")).to_have_text("Then I want my money back.")
    expect(page.locator("#story > :is(article, details)").first).to_contain_text("System")
    expect(page.locator(".turn.user, .turn.tool")).to_have_count(0)
    expect(page.locator(".node.outside")).to_have_text("r1 find_orders")
    expect(page.locator(".edge")).to_have_count(2)
    expect(page.locator(".call.ok .inputs dd")).to_have_text(["48213", "19.5"])

    answer = page.locator(".markdown")
    expect(answer.locator("td strong")).to_have_text("19.50")
    expect(answer).to_contain_text("<img src=x> [run](/run)")
    expect(answer.locator("img")).to_have_count(0)
    page.get_by_text("Source", exact=True).click()
    expect(page.locator(".source pre")).to_be_visible()
    assert page.locator(".source pre").text_content() == helpdesk.ANSWER

    page.get_by_role("link", name="Held for approval in an earlier run").first.click()
    expect(page.locator(".call:target")).to_contain_text("Approved")
    page.get_by_role("link", name="Read it all").click()
    said = [
        "help desk",
        "Where is my order",
        "Where is parcel 7?",
        "parcel was lost",
        "I am sorry",
        "money back",
    ]
    expect(page.locator(".turn:visible")).to_contain_text([*said, "Refund"])
    expect(page.locator(".turn.system")).to_have_count(1)
    expect(page.locator(".call .told .call .name")).to_have_text("read_log")
    with Store() as store:
        expect(page.get_by_title(f"{store.stats().input_tokens:,}").first).to_be_visible()
    page.locator(".call.ok", has_text="Refunded").locator("summary").first.click()
    page.locator(".call.ok .arguments a:visible", has_text="id").click()
    expect(page.locator(".call:target .name")).to_have_text("find_orders")
    assert "/session?" in page.url


def test_a_request_shows_what_was_sent_with_its_settings(page, server):
    def remind(request, next):
        messages = [*request.messages, {"role": "user", "content": "Be kind."}]
        return next(request.replace(messages=messages, settings={"temperature": 0.25}))

    turns = [*(call("read_log", repeat=150) for _ in range(6)), "Done."]
    chat = Chat(
        ScriptedModel(turns), [helpdesk.read_log], record=True, compact_at=6000, around_request=remind
    )
    chat("Read it again and again")
    sent = chat.model.requests[-1].messages
    open_run(page, server, "Read it again")
    page.get_by_role("link", name="Request 7").click()
    expect(page.locator(".turn")).to_have_count(len(sent))
    expect(page.locator(".turn.tool").first).to_contain_text("(shortened;")
    expect(page.locator(".turn").last).to_contain_text("Be kind.")
    expect(page.locator("#settings dl")).to_have_text("temperature0.25")


def test_a_call_each_is_one_box_that_opens_into_its_items(page, server):
    payroll.resumed(payroll.paused(130))
    open_run(page, server, "Pay everyone")
    box = page.locator("#story > .call", has_text="call_each pay")
    counts = ["108 not started", "19 done", "1 raised", "1 held, then approved", "1 held, then denied"]
    expect(page.locator(".node", has_text="call_each").locator(".count")).to_have_text(counts)
    expect(box.locator("> summary .tag")).to_have_text([*counts, "paused"])
    expect(page.locator(".python")).to_contain_text("exchange_rate('EUR')")
    page.locator("#failures a").click()
    expect(page.locator(".call:target .result")).to_contain_text("Person 7 has no account")
    expect(page.locator(".call:target .inputs")).to_have_text('batch r1.batch "June"')

    page.get_by_role("link", name="It went on").click()
    expect(box.locator("> summary .tag")).to_have_text(["109 done", "1 denied"])
    page.locator("#timeline").get_by_text("110 items").click()
    expect(page.locator(".spans .span:visible")).to_have_count(10)
    page.get_by_role("link", name="Show all 110 items").click()
    page.get_by_role("link", name="Next").first.click()
    expect(page.locator("#story > .call")).to_have_count(10)
    page.get_by_label("Find in this run").fill("Person 115")
    page.keyboard.press("Enter")
    expect(page.locator("#story > .call .result")).to_have_text("Paid Person 115.")


@pytest.mark.slow  # It waits for the page to update itself.
def test_copies_are_exact_notes_are_kept_and_the_clock_runs(page, server):
    release, started = threading.Event(), threading.Event()

    def wait() -> None:
        """Wait for the test."""
        started.set()
        release.wait(60)

    def clipboard_after(button):
        button.click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        return page.evaluate("(window.clipboard ?? navigator.clipboard).readText()")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    turns = [[call("read_log"), call("read_log", repeat=3000), call("wait")], "Done."]
    chat = Chat(ScriptedModel(turns), [helpdesk.read_log, wait], record=True)
    thread = threading.Thread(target=chat, args=["Read the log"])
    thread.start()
    try:
        started.wait(60)
        open_run(page, server, "Read the log")
        elapsed = page.locator(".figure", has_text="so far").locator("b")
        expect(elapsed).not_to_have_text(elapsed.text_content())
    finally:
        release.set()
        thread.join()

    open_run(page, server, "Read the log")
    page.get_by_label("Add a note").fill("Lost twice")
    with page.expect_navigation():
        page.get_by_label("Find in this run").fill("parcel")
        page.keyboard.press("Enter")
    page.get_by_role("button", name="Thumbs down").click()
    expect(page.locator(".said")).to_have_text(["Thumbs down", "Lost twice"])
    expect(page.get_by_label("Add a note")).to_be_empty()
    page.get_by_label("Add a note").fill("Told them")
    page.get_by_role("button", name="Save").dblclick()
    expect(page.locator(".said")).to_have_count(3)
    page.get_by_label("Add a note").fill("Closed")
    page.keyboard.press("Enter")
    expect(page.locator(".said")).to_have_text(["Thumbs down", "Lost twice", "Told them", "Closed"])

    assert clipboard_after(page.get_by_role("button", name="Copy result").first) == helpdesk.LOG
    page.get_by_role("link", name="Show all").first.click()
    expect(page.locator(".pager").first).to_contain_text("Characters")
    # As on plain HTTP:
    page.evaluate("window.clipboard = navigator.clipboard; delete Navigator.prototype.clipboard")
    assert clipboard_after(page.get_by_role("button", name="Copy")) == helpdesk.LOG * 3000
