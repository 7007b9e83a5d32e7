"""Runs among their relatives: the turns of a session, the halves of a pause, and nested runs."""

import pytest
from pages import helpdesk

from byref import Chat, run
from byref.testing import ScriptedModel, call
from support.observatory import call_record, run_record, step_record


async def test_a_turn_is_listed_among_its_neighbours_and_leads_to_its_page_of_the_session(site):
    chat = Chat(ScriptedModel([f"Answer {n}" for n in range(1, 31)]), record=True)
    for n in range(1, 31):
        chat(f"Question {n}")
    site.take_local_records()
    turns = site.store.session(site.store.runs().runs[0].session_id).runs

    fourth = (await site.page("/run", id=turns[3].run_id)).one("#relatives-session")
    assert fourth.texts("li a span")[1::2] == [f"Question {n}" for n in range(1, 12)]
    assert fourth.texts("a.aside") == ["19 later runs"]
    late = (await site.page("/run", id=turns[24].run_id)).one("#relatives-session")
    assert late.texts("a.aside") == ["19 earlier runs"]
    session = await site.page(href := late.link("Read it all"))
    assert "Question 25" in session.one(f"#{href.split('#')[1]}").text
    assert session.texts(".prose") == [
        f"{kind} {n}" for n in range(21, 31) for kind in ("Question", "Answer")
    ]
    await site.page("/session", 404, id="nope")


async def test_each_of_many_nested_runs_is_reached_from_its_call(site):
    def ask(n: int) -> str:
        """Ask another chat."""
        return Chat(ScriptedModel(["Yes."]))(f"Task {n}").text

    Chat(ScriptedModel([[call("ask", n=n) for n in range(120)], "Done."]), [ask], record=True)("Go")
    site.take_local_records()
    outer = site.store.runs(limit=200).runs[-1]
    first, second = [await site.page("/run", id=outer.run_id, page=n) for n in (1, 2)]
    assert first.texts(".nested") + second.texts(".nested") == [f"Task {n}" for n in range(120)]
    assert second.texts("#relatives-parent a.aside") == ["98 earlier runs", "12 later runs"]

    session = await site.page("/session", id=outer.session_id)
    assert "1 + 120 nested" in session.texts(".figure dd") and "83 more on the run's page" in session.text
    assert (len(session.all(".call .told")), len(session.all(".nested"))) == (20, 17)


async def test_a_pause_says_that_it_waits_until_each_call_is_decided(site):
    chat = helpdesk.paused()
    waiting = await site.newest()
    assert "No decision has been recorded" in waiting.one("#outcome").text
    assert waiting.texts(".call .tag")[1:] == ["held for approval"] * 2
    paused_id = site.newest_id()

    for decision in False, True:
        chat = helpdesk.chat(["Done."], state=chat.state())
        chat.resume({chat.pending[0].id: decision})
    last = await site.newest()
    assert last.one("h1").text == "Then I want my money back." and last.texts(".call .tag") == ["approved"]
    assert last.link("Resumed") == f"/run?id={paused_id}"
    assert (await site.page("/run", id=paused_id)).texts(".call .tag")[1:] == [
        "held, then denied",
        "held, then approved",
    ]
    session = await site.page(last.link("Read it all"))
    assert session.texts(".figure dd")[2] == "7 1 failed 1 denied"


async def test_a_pause_that_ends_within_its_run_shows_the_decision(site):
    with run():
        chat = helpdesk.chat([call("refund", order=1, amount=2), "Done."])
        chat("Refund it")
        chat.resume({chat.pending[0].id: True})
    page = await site.newest()
    assert page.texts(".call .tag") == ["approved"] and not page.all("#outcome")


async def test_a_resumed_runs_title_keeps_no_secret_that_another_process_masked(site):
    def login(password: str) -> str:
        """Log in."""
        return "In."

    tools = [login, helpdesk.refund]
    turns = [call("login", password="tulip-77x"), call("refund", order=1, amount=2)]
    chat = Chat(ScriptedModel(turns), tools, record=True)
    chat("Use tulip-77x")
    Chat(ScriptedModel([]), tools, record=True, state=chat.state()).resume({})
    assert (await site.newest()).one("h1").text == "Use [REDACTED]"


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
async def test_another_senders_nested_runs_are_told_once_even_in_a_circle(site):
    for name, parent in ("a", None), ("b", "a"), ("c", "d"), ("d", "c"):
        links = {"parent_run_id": parent, "parent_call_id": "call"} if parent else {}
        site.store.add(
            [run_record(name, f"Task {name}", session_id="s", **links), step_record(name), call_record(name)]
        )
    session = await site.page("/session", id="s")
    assert sorted(session.texts(".user .prose")) == ["Task a", "Task b", "Task c", "Task d"]
    assert "Task b" in session.texts(".call .user .prose")
