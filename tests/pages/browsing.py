"""Chromium for the viewer's tests. The fixture `page` needs one named `server`."""

import pytest
from playwright.sync_api import expect, sync_playwright

from support.needs import program

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser, server):
    """A tab that must see no script error or breach of the policy, and ask no other server for anything."""
    with browser.new_context(timezone_id="Asia/Tokyo", locale="en-US") as context:
        page, faults = context.new_page(), []
        ours = server.url, f"blob:{server.url}"
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
        yield page
    assert not faults
