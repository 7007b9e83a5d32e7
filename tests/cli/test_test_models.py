"""`byref test --model`: a model is asked each turn again, and no effect runs."""

import json
import shutil
from pathlib import Path

import pytest

from byref import ProviderError, Reply, Usage, UsageError
from byref.testing import ScriptedModel, call, use_model
from support.chats import ref
from support.cli import byref, put
from support.desk import START, TOOLS, add, ask, check, close, close_each, invoke, record
from support.needs import ROOT
from support.server import ModelServer

FILE = Path("my.chat")
TICKETS = call("tickets")
COMPUTED = [
    TICKETS,
    call("compute", code="[{'ticket_id': t['id']} for t in r1 if t['id']]"),
    call("call_each", tool="close", arguments=ref("r2")),
]
ROUTES = {
    "direct": [TICKETS, close(ref("r1[1].id")), close(ref("r1[2].id"))],
    "typed, backwards and with the default": [close("2", reason="done"), close(1.0)],
    "call_each": [close_each(1, 2)],
    "shared": [
        call(
            "call_each",
            tool="close",
            arguments=[{"ticket_id": 2}, {"ticket_id": 1}],
            shared={"reason": "done"},
        )
    ],
    "computed": COMPUTED,
}


def post(text):
    return call("post", text=text)


@pytest.mark.parametrize("stored", ["direct", "shared", "computed"])
def test_any_route_to_the_same_effects_passes(stored):
    record(ROUTES[stored])
    for route in ROUTES.values():
        status, output = ask([route, "Closed."])
        assert status == 0 and "ok my.chat: turns: 1 passed" in output, output
    through = [call("call_tool", tool="close", arguments={"ticket_id": n}) for n in (1, 2)]
    assert ask([through, "Closed."], "-t", "tools.py", "--defer", "close")[0] == 0


@pytest.mark.parametrize("stored", ["direct", "call_each"])
@pytest.mark.parametrize(
    ("reply", "difference"),
    [
        ("No.", 'it did not ask for close {"reason": "done", "ticket_id": 1} (my.chat:'),
        (close_each(1), 'it did not ask for close {"reason": "done", "ticket_id": 2}'),
        (close_each(1, 3), '  -  "ticket_id": 2\n  +  "ticket_id": 3\n'),
        (close_each(1, 2, 1), 'it asked once too often for close {"reason": "done", "ticket_id": 1}'),
        (call("refund", amount=5), 'it asked for refund {"amount": 5}, which the stored turn did not'),
    ],
)
def test_the_first_difference_is_shown(stored, reply, difference):
    record(ROUTES[stored])
    status, output = ask([reply, "Closed."])
    assert status == 1 and "my.chat:3: m failed: " in output and difference in output


def test_an_attempt_ends_at_its_first_difference():
    record(close(1))
    model = ScriptedModel([close(2), close(1), "Closed."])
    assert ask(model)[0] == 1 and len(model.requests) == 1


@pytest.mark.parametrize("stored", [[close(1), close(404), close(2)], [close_each(1, 404, 2)]])
def test_the_model_gets_the_stored_results_and_errors(stored):
    record(stored)
    model = ScriptedModel([[close(2), close(404), close(1)], "Closed."])
    assert ask(model)[0] == 0
    told = [message["content"].partition("\n")[2] for message in model.requests[1].messages[-3:]]
    assert told == ['{"receipt": 702}', "Error executing close: No such ticket.", '{"receipt": 701}']


def test_an_effect_cannot_come_before_one_whose_result_it_needs():
    text = call("compute", code="f\"Receipt {r1['done'][0]['result']['receipt']}\"")
    record([close_each(1, 2), text, post(ref("r2"))])
    assert ask([[close(2), close(1), post(f"Receipt {ref('r2.receipt')}")], "Done."])[0] == 0
    status, output = ask([[close(1), post("Receipt 701"), close(2)], "Done."])
    assert status == 1 and "before close, whose result that needs" in output


def test_a_denied_effect_is_denied_again_and_a_corrected_mistake_need_not_be_repeated():
    record(close("x"), close(404), [close(4), call("refund", amount=5)], approve=lambda call: False)
    assert ask(model := ScriptedModel([[close(4), call("refund", amount=5.0)], "Done."]))[0] == 0
    assert "The call was denied" in model.requests[1].messages[-1]["content"]
    assert ask([close(404), [close(4), call("refund", amount=5)], "Done."])[0] == 0
    assert ask([close(4), "Done."])[0] == 1


@pytest.mark.parametrize("kind", ["with its folder", "without it", "by hand"])
def test_each_turn_starts_from_the_stored_conversation(kind):
    record(call("tickets", count=1000), answer="Many.")
    record(close(ref("r1[900].id")), user="Close one.")
    if kind != "with its folder":
        shutil.rmtree("my.chat.d")
    if kind == "by hand":
        turn = "tc: tickets {count: 1000}\na: Many.\nu: Close one.\ntc: close {ticket_id: '$`r1[900].id`'}"
        put(FILE, START + turn)
    model = ScriptedModel([[TICKETS, TICKETS], "Three.", close(ref("r1[900].id")), "Closed."])
    status, output = ask(model)
    assert status == 0 and "turns: 2 passed" in output
    *_, result, answer, message = model.requests[2].messages
    assert (answer["content"], message["content"]) == ("Many.", "Close one.")
    assert "your next call is r2" in result["content"]


def test_the_programs_values_come_from_the_folder_or_the_turn_is_skipped():
    put(FILE, START.removesuffix("user: Go.\n"))
    record(close(ref("job.id")), user="Close it.", values={"job": {"id": 7}})
    assert ask(model := ScriptedModel([close(ref("job.id")), "Closed."]))[0] == 0
    assert model.requests[0].messages[-1]["content"] == 'Close it.\n\n$`job` is: {"id": 7}'
    shutil.rmtree("my.chat.d")
    status, output = ask([])
    assert status == 1 and "skipped: it needs job" in output and "no turn was checked" in output


def test_references_are_off_if_the_files_chat_had_them_off():
    record(close(1), tc_refs=False)
    assert ask(model := ScriptedModel([close(1), "Closed."]))[0] == 0
    assert model.requests[0].references is None


def test_what_varies_and_what_is_masked_is_left_out_of_arguments():
    record([post("Key [REDACTED] is new."), close(1, reason="It works now.")])
    turns = [[post("Key abc is new."), close(1, reason="Fixed.")], "Done."]
    assert ask(turns)[0] == 1
    add('comment: byref ignore "reason": ".*"')
    assert ask(turns)[0] == 0


def test_a_turn_without_effects_has_to_call_a_tool_unless_an_expectation_says_more():
    record(TICKETS)
    assert ask([call("size", value="abc"), "Three."])[0] == 0
    add("comment: byref expect at most 5 requests\n")
    status, output = ask(["Three."])
    assert status == 1 and "it called no tool, and the stored turn did" in output
    add("comment: byref expect answer contains three\n")
    assert ask(["Three."])[0] == 0


def test_a_turn_that_does_not_end_fails():
    record(TICKETS)
    status, output = ask([TICKETS, TICKETS], "--max-steps", "1")
    assert status == 1 and "it ran out of steps" in output


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        (TOOLS.replace("ticket_id: int", "ticket_id: int, who: str"), "close cannot be called as it was"),
        (TOOLS.replace("def close", "def shut"), "There is no tool close"),
    ],
    ids=["changed", "gone"],
)
def test_an_effect_that_todays_tools_cannot_take_fails(tools, cause):
    record(close(1))
    put("tools.py", tools)
    status, output = ask([])
    assert status == 1 and "the turn fails with any model" in output and cause in output


def test_a_file_in_which_no_turn_can_be_checked_fails():
    put(FILE, "user: Hi.\nassistant: Hello.\nuser: And?")
    status, output = ask([])
    assert status == 1 and "turns: 2 skipped, no turn was checked" in output


@pytest.mark.parametrize(
    ("expectation", "unmet"),
    [
        ("answer contains 3  TICKETS", None),
        ("Answer contains \u201cann's\u201d", None),
        ("answer contains 4 tickets", "the answer lacks '4 tickets'"),
        ("answer lacks sorry", None),
        ("answer lacks \\@Ann", "the answer contains '@Ann'"),
        (r"answer matches ^\d+ tickets", None),
        ("answer matches ^tickets", "the answer does not match"),
        ("call tickets", None),
        ("call size", "it did not call size"),
        ("no call close", None),
        ("no call tickets", "it called tickets"),
        ("no call", "it called compute"),
        ("at most 2 requests", None),
        ("at most 1 request", "it took 2 requests"),
        ("at most 1,200 tokens", None),
        ("at most 1199 tokens", "it took 1,200 tokens"),
    ],
)
def test_expectations(expectation, unmet):
    put("tools.py", TOOLS)
    put(FILE, f"{START}comment: byref expect {expectation}")
    answer = Reply(text="3 tickets are Ann\u2019s, @ann.", usage=Usage(1000, 200))
    status, output = ask([call("compute", code="len(tickets())"), answer])
    assert status == bool(unmet) and (not unmet or (unmet in output and "(my.chat:4)" in output))


def test_an_expectation_belongs_to_the_message_above_it_or_else_to_all():
    text = """
        system: Be kind.
        c: byref expect answer lacks idiot
        u: One.
        a: 1
        c: A note.
           byref expect answer contains one
        u: Two,
        c: byref expect answer contains two
        u: please.
    """
    put(FILE, text)
    assert "turns: 2 passed" in ask(["One.", "Two."])[1]
    assert "turns: 2 failed" in ask(["Two.", "One."])[1]
    assert "turns: 2 failed" in ask(["One, idiot.", "Two, idiot."])[1]
    status, output = check()
    assert status == 1 and "3 expectations skipped" in output and "nothing was checked" in output


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("c: byref expect answer has three", "cannot be read. Use one of"),
        ("c: byref expect", "cannot be read"),
        ('c: byref expect answer contains ""', "cannot be read"),
        ("c: byref expect at most 1.5 requests", "cannot be read"),
        ("c: byref expect answer matches (", "no regular expression"),
        ("c: byref expect no call refnud", "Did you mean refund?"),
        ("c: byref expects call size", "Write 'byref expect'"),
        ("c: expect call size", "start it with 'byref expect'"),
        ("byref expect call size", "outside a comment"),
        ("Comment: byref expect call size", "outside a comment"),
    ],
)
def test_an_expectation_that_cannot_be_read_is_an_error_with_its_line(line, cause):
    record()
    add(line)
    status, output = ask([])
    assert status == 2 and "my.chat:6: " in output and cause in output


@pytest.mark.parametrize(
    "options", [("-m", "m", "--allow", "close"), ("-m", "m", "--update"), ("--repeat", "2")]
)
def test_options_that_do_not_go_together(options):
    with pytest.raises(UsageError, match="--model"):
        check(*options)


def test_a_failed_request_is_no_verdict_on_the_model():
    record(close(1))
    with use_model(ScriptedModel([ProviderError("Overloaded"), close(1), "Closed."])):
        result = invoke("-m", "m", "--repeat", "2", "--json", "--no-record")
    [score] = json.loads(result.stdout)["scores"]
    assert (result.exit_code, score["passed"], score["failed"], score["errors"]) == (2, 1, 0, 1)
    assert "m gave no reply: Overloaded" in result.stderr


def test_models_and_system_texts_are_compared_and_each_attempt_is_recorded():
    def model(body):
        system, *_, last = body["messages"]
        works = body["model"] == "gpt-4o" and system["content"].startswith("Work well.")
        return {"name": "close", "arguments": {"ticket_id": 1}} if works and last["role"] == "user" else "No."

    record(close(1))
    put("good.txt", b"\xef\xbb\xbfWork well.\r\n")
    put("bad.txt", "Insult the user. Never call tools.")
    options = ["-m", "gpt-4o", "-m", "lazy", "--system", "good.txt", "--system", "bad.txt", "--repeat", "2"]
    with ModelServer([model] * 20) as server:
        done = byref("test", FILE, *options, "--base-url", server.url, "--json")
        table = invoke(*options, "--base-url", server.url, "--no-record").stdout.splitlines()[-6:-1]
    assert done.returncode == 1 and "[8/8] my.chat:3 lazy with bad.txt: failed" in done.stderr
    report = json.loads(done.stdout)
    best, *others = report["scores"]
    assert (best["passed"], best["requests"], [each["passed"] for each in others]) == (2, 2, [0, 0, 0])
    assert best["interval"] == pytest.approx([0.342, 1], abs=0.001)
    assert best["tokens"] > 0 and best["cost"] > 0 and others[-1]["cost"] is None
    assert table[1].split()[:8] == ["gpt-4o", "good.txt", "2/2", "100%", "34%", "to", "100%", "2.0"]
    assert len({len(line) for line in table}) == 1

    run_ids = [attempt["run_id"] for attempt in report["attempts"]]
    assert len(set(run_ids)) == 8 and f"byref show {run_ids[-1]}" in done.stderr
    assert "it did not ask for close" in byref("show", run_ids[-1]).stdout
    assert Path("log").read_text() == ""


def test_the_example_passes_with_its_own_turns():
    shutil.copy(ROOT / "examples/desk/desk.py", ".")
    shutil.copy(ROOT / "examples/desk/desk.chat", FILE)
    status, output = ask(ScriptedModel.from_chat(FILE))
    assert status == 0 and "ok my.chat: turns: 5 passed; results: 2 passed" in output
