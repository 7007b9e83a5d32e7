"""A team lead's and an on-call engineer's questions, asked in Chromium from Tokyo."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from pages.help_desk import FIND, REFUND, serve
from playwright.sync_api import expect

from support.observatory import Observatory
from support.postgres import shared_postgres

TOKYO = ZoneInfo("Asia/Tokyo")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def server(request, tmp_path):
    location = tmp_path / "served" if request.param == "sqlite" else shared_postgres().new_database()
    with Observatory(location) as server:
        yield server


def figure(page, label):
    return page.locator(".figure", has=page.get_by_text(label, exact=True)).locator("b")


def prompts(page):
    return expect(page.locator("#rows .row-link"))


def test_what_did_last_week_cost(page, server):
    today = datetime.now(TOKYO).date()
    monday = today - timedelta(days=today.weekday() + 7)

    def on(day, clock):
        return datetime.combine(monday + timedelta(days=day), time.fromisoformat(clock), TOKYO).isoformat()

    # gpt-4o takes $2.50 for a million tokens. In UTC, the first two are on one day.
    serve(server.store, "The Sunday before", "acme", 48213, at=on(-1, "23:30"), tokens=9000)
    serve(server.store, "Dear", "acme", 48213, at=on(0, "00:30"), tokens=61_728, seconds=2)
    serve(server.store, "Slow", "bolt", 48213, at=on(2, "12:00"), seconds=90)
    serve(server.store, "Long", "bolt", 48213, at=on(6, "23:00"), tokens=50_000, models=["gpt-4o", "ours"])

    page.goto(server.link)
    page.get_by_role("link", name="Overview").click()
    page.get_by_label("Period", exact=True).click()
    page.get_by_role("link", name="Last week").click()
    expect(figure(page, "Runs")).to_have_text("3")
    expect(figure(page, "Cost")).to_have_text("≥ $0.5636")
    expect(figure(page, "Cost").get_by_title("$0.56364, and 2 requests without a price")).to_be_visible()
    expect(figure(page, "Tokens").get_by_title("325,456 in")).to_have_text("325k")
    expect(page.locator("#models tbody tr")).to_contain_text(["$0.5636", "ours"])
    expect(page.locator("#costliest li")).to_contain_text(["Dear", "Long", "Slow"])
    expect(page.locator("#slowest li")).to_contain_text(["Slow", "Dear", "Long"])

    page.locator("#cost-chart a").first.hover()
    expect(page.locator("#tip")).to_contain_text("00:00\n$0.30864\ngpt-4o: $0.30864")
    page.locator("#cost-chart a").first.click()
    prompts(page).to_have_text(["Dear"])
    page.go_back()
    figure(page, "Cost").get_by_role("link").click()
    prompts(page).to_have_text(["Dear", "Long", "Slow"])
    expect(page.locator("#count")).to_have_text("3 runs")
    expect(page.locator("#rows tr").nth(1)).to_contain_text("≥ $0.2500")
    for column, order in ("Tokens", ["Long", "Dear", "Slow"]), ("Duration", ["Slow", "Dear", "Long"]):
        page.get_by_role("link", name=column).click()
        prompts(page).to_have_text(order)

    page.get_by_label("Period", exact=True).click()
    expect(page.get_by_label("To date")).to_have_value(str(monday + timedelta(days=6)))
    page.get_by_label("From date").fill(str(monday - timedelta(days=1)))
    page.get_by_label("From time").fill("23:15")
    page.get_by_label("To date").fill(str(monday))
    page.get_by_role("button", name="Show").click()
    prompts(page).to_have_text(["Dear", "The Sunday before"])

    page.goto(f"{server.url}/?sort=cost&limit=1")
    for button, prompt in ("Next", "Long"), ("Next", "The Sunday before"), ("Previous", "Long"):
        page.locator("#count").get_by_role("link", name=button).click()
        prompts(page).to_have_text([prompt])
        expect(page.locator("#count span")).to_have_text("4 runs")


def test_what_happened_to_this_customer_and_which_tool_is_failing(page, server):
    for prompt, customer, order, seconds in [
        ("Paid back", "acme", 48213, 1),
        ("No such order", "acme", 7, 86400),  # so its calls come long after its start
        ("Not a number", "bolt", "seven", 1),
        ("Too much", "acme ltd", 50001, 1),
    ]:
        serve(server.store, prompt, customer, order, at="2026-03-03T20:06Z", seconds=seconds)
    page.set_viewport_size({"width": 960, "height": 800})
    page.goto(server.link)

    def search(text):
        page.get_by_label("Search").fill(text)
        page.keyboard.press("Enter")

    search("way 48213")  # one word is in a result, and one in another call's arguments
    prompts(page).to_have_text(["Paid back"])
    for text in "$0.0050", "gpt-4o", "…find_order, …refund", "2026-03-04":  # in UTC it is still the 3rd
        expect(page.locator("#rows").get_by_text(text)).to_be_visible()
    search("acme")
    prompts(page).to_have_count(3)
    page.get_by_role("link", name="Paid back").click()
    page.locator("#metadata").get_by_role("link", name="acme").click()
    prompts(page).to_have_text(["No such order", "Paid back"])
    assert page.url == f"{server.url}/?metadata.customer=acme"

    page.get_by_label("Any status").select_option("error")
    prompts(page).to_have_count(0)
    page.go_back()
    expect(page.get_by_label("Any status")).to_have_value("")
    prompts(page).to_have_count(2)

    page.get_by_label("Any feedback").focus()
    page.keyboard.type("thumbs d", delay=50)  # `t` and `u` are shortcuts too
    expect(page.get_by_role("button", name="Apply")).to_be_visible()
    assert page.url == f"{server.url}/?metadata.customer=acme"
    page.keyboard.press("Enter")
    page.wait_for_url("**/?feedback=thumbs_down&metadata.customer=acme")
    page.get_by_role("link", name="Clear", exact=True).click()
    search("metadata.customer=acme ltd")
    prompts(page).to_have_text(["Too much"])

    page.get_by_role("link", name="Tools").click()
    page.get_by_role("link", name="Other outcomes").click()
    names = page.locator("#table .name")
    expect(names).to_have_text([REFUND.name, FIND.name])
    assert names.evaluate_all("names => names.every(name => name.scrollWidth <= name.clientWidth)")
    refund, find = page.locator("#table tbody tr").all()
    expect(refund).to_contain_text("0 0% 1 denied 2 skipped")
    expect(find).to_contain_text("1 33.3% 1 invalid")
    for link, prompt in [
        (page.locator("#failures-chart a"), "No such order"),
        (page.locator("#causes a", has_text="KeyError"), "No such order"),
        (page.locator("#arguments a", has_text="number"), "Not a number"),
        (refund.get_by_role("link", name="1 denied"), "Too much"),
    ]:
        link.click()
        prompts(page).to_have_text([prompt])
        page.go_back()
    page.goto(f"{server.url}/?customer=acme")
    expect(page.locator("main")).to_contain_text("There is no parameter 'customer'")
