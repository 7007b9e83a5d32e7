"""The viewer in Chromium, against a real `byref serve`."""

import os
import re
import subprocess
import sys
import threading
import time

import pytest
from pages import shop
from pages.test_text import records_full_of
from playwright.sync_api import expect

from byref import Chat
from byref.testing import ScriptedModel, call
from support.cli import byref
from support.observatory import Observatory, call_record, run_record
from support.server import ModelServer, call as model_call


@pytest.fixture
def server():
    with Observatory() as server:
        yield server


def test_from_the_printed_link_to_a_traceback_and_a_file_that_byref_run_continues(page, server, tmp_path):
    shop.report_chat()
    server.store.add([run_record("other", "Something else")])
    page.goto(re.search(r"http://\S+token=\S+", server.welcome)[0])
    assert page.url == f"{server.url}/"
    page.get_by_label("Failed calls").check()
    expect(page.locator("#rows tr")).to_have_count(1)
    page.get_by_role("link", name=shop.PROMPT).click()

    page.locator("#failures a").click()
    failed = page.locator(".call:target")
    expect(failed.locator(".traceback .raised")).to_have_text("KeyError: 'euro'")
    expect(failed.get_by_text("[currency]")).to_be_in_viewport()
    failed.get_by_role("link", name="$`r3`").click()
    expect(page.locator(".call:target > summary")).to_contain_text("sum_by")
    expect(page.locator(".call:target .result")).to_be_visible()
    page.locator(".node", has_text="load_customers").click()
    more = page.locator(".call:target").get_by_text("52 more")
    expect(more).to_be_visible()
    expect(page.locator(".call:target .rest li").first).to_be_hidden()
    more.click()
    expect(page.locator(".call:target .rest li").first).to_have_text('{customer: 8, region: "EMEA"}')

    page.get_by_role("button", name="Thumbs down").click()
    expect(page.get_by_role("button", name="Thumbs down")).to_have_attribute("aria-pressed", "true")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as .chat").click()
    file = tmp_path / download.value.suggested_filename
    download.value.save_as(file)
    assert re.fullmatch(r"run-\w{8}\.chat", file.name)

    assert "5 passed, 1 skipped" in byref("test", file, "--tools", shop.__file__).stdout
    with ModelServer([model_call("convert", amounts="$`r3`", currency="GBP"), "Here it is."]) as model:
        finished = byref("run", file, "--user", "And in pounds?", "--tools", shop.__file__, server=model)
    assert (finished.returncode, finished.stdout.strip()) == (0, "Here it is.")
    system, *messages = model.requests[1]["messages"]
    assert system["content"].count("Tool calls are named") == 1
    assert [messages[0]["content"], messages[-4]["content"]] == [shop.PROMPT, shop.ANSWER]
    assert '"EMEA": 220884.0' in messages[-1]["content"] and "$`r7`" in messages[-1]["content"]
    assert file.read_text("utf-8").rstrip().endswith("Here it is.")


def test_the_empty_state_has_code_that_works_and_runs_appear_live(page, server, tmp_path):
    page.goto(server.link)
    code = page.locator("section", has_text="Try it now").locator("pre").text_content()
    elsewhere = os.environ | {"BYREF_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=elsewhere, check=True)
    expect(page.locator("#rows tr")).to_contain_text(["What is 2 + 3?"])

    release = threading.Event()

    def wait(rows: list) -> str:
        """Wait for the test."""
        release.wait(60)
        return "released"

    turns = [[call("load_customers"), call("wait", rows="$`r1`")], "All done."]
    chat = Chat(ScriptedModel(turns), [shop.load_customers, wait], tc_refs=True, record=True)
    thread = threading.Thread(target=chat, args=["Take your time"])
    page.keyboard.press("j")
    thread.start()
    try:
        expect(page.locator("#rows tr").first).to_contain_text("Running…")
        expect(page.get_by_role("link", name="What is 2 + 3?")).to_be_focused()
        page.get_by_role("link", name="Take your time").click()
        expect(page.locator(".call.running")).to_contain_text("wait")
        expect(page.locator(".edge")).to_have_count(1)
        page.locator(".call.ok > summary").click()
        page.get_by_label("Add a note").fill("Half a thought")
    finally:
        release.set()
        thread.join()
    expect(page.locator("#story")).to_contain_text("All done.")
    expect(page.locator(".badge")).to_have_text("OK")
    assert [each.get_attribute("open") for each in page.locator(".call").all()] == [None, ""]
    expect(page.get_by_label("Add a note")).to_have_value("Half a thought")

    page.goto(server.url)
    server.kill()
    expect(page.locator("#pulse")).to_have_text("Offline")
    server.start()
    server.store.add([run_record("back", "After the restart")])
    expect(page.locator("#rows tr").first).to_contain_text("After the restart")


def test_the_keyboard_alone_gets_everywhere(page, server):
    shop.report_chat()
    server.store.add(run_record(f"r{n}", f"Old job {n}", at=1e9 + n) for n in range(60))

    def go(*keys):
        with page.expect_navigation():
            for key in keys:
                page.keyboard.press(key)

    page.goto(server.link)
    go("]")
    go("j", "j", "j", "k", "Enter")
    expect(page.locator("h1")).to_have_text("Old job 9")
    expect(page.locator(".heading time")).to_have_text("Sep 9, 2001, 10:46:49")  # in Tokyo
    go("g", "r")
    go("/", *"euro", "Enter")
    assert page.url == f"{server.url}/?search=euro"
    go("j", "Enter")
    page.keyboard.press("e")
    expect(page.locator(".call.error > summary")).to_be_focused()
    page.keyboard.press("x")
    expect(page.locator(".call[open]")).to_have_count(6)
    page.keyboard.press("?")
    expect(page.get_by_text("Next failure of this run")).to_be_visible()
    page.keyboard.press("Escape")
    go("u")
    assert page.url == f"{server.url}/?search=euro"
    go("g", "t")
    go("j", "Enter")
    expect(page.locator("h1")).to_have_text("convert")


def test_light_dark_and_narrow_with_markup_in_the_records(page, server):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    shop.report_chat()
    markup = "<img src=x onerror=console.log(1)><script>console.log(2)</script>" + "W" * 200
    server.store.add([*records_full_of(markup), call_record("long", result="x" * 10_000_000, at=time.time())])
    page.goto(server.link)
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.keyboard.press("t")
    page.reload()
    assert not is_dark()

    page.set_viewport_size({"width": 360, "height": 740})
    targets = [link.get_attribute("href") for link in page.locator(".row-link").all()]
    for target in "/", "/overview", "/tools", "/tools?tool=convert", "/run?id=nope", *targets:
        page.goto(server.url + target)
        page.keyboard.press("x")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, target
        assert page.locator("main img, main script").count() == 0
