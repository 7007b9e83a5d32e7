"""References in an answer become their values."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from byref import Chat, Reply, Stop, UsageError, Workspace, run_chat
from byref.refs.labels import without_note
from byref.testing import ScriptedModel, call
from support.chats import add
from support.cli import byref, in_empty_folder, put  # noqa: F401
from support.pieces import InPieces, streamed_text
from support.server import ModelServer, call as served_call

VALUES = {"v": {"text": "see $`v.n`", "n": 7, "odd key": [1, None]}, "thing": object()}


def shown(text, values=VALUES, size=1, **options):
    """The answer, which has to be the same with and without a stream."""
    chat = Chat(InPieces(text, text, size=size), expand_answers=True)
    events = list(chat.stream("?", values=values, **options))
    assert chat.hist[-1]["content"] == text
    assert streamed_text(events) == events[-1].text == chat("Again?", **options).text
    assert [event.text for event in events if event.type == "reply_finished"] == [events[-1].text]
    return events[-1].text


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("$`v.n`", "7"),
        ('It is $`v["odd key"]`$`v.n`.', "It is [1, null]7."),
        ("Once: $`v.text`", "Once: see $`v.n`"),
        ("Escaped: $$`v.n`", "Escaped: $`v.n`"),
        ("$`r9`, $`v.gone` and $`v[`", "$`r9`, $`v.gone` and $`v[`"),
        ("echo $`date` $`a $`v.n` costs $", "echo $`date` $`a 7 costs $"),
        ("Open: $`v.n", "Open: $`v.n"),
        ("$`thing`", "<object>"),
    ],
)
def test_what_the_user_gets(written, expected):
    assert shown(written) == expected


def test_how_deltas_are_cut_makes_no_difference():
    chance = random.Random(1)
    parts = ["$", "`", "$`", "v", ".n", "$`v.n`", "$`v.text`", " ", "\n", "r1", '"', "\\", "é"]
    for _ in range(150):
        text = "x" + "".join(chance.choices(parts, k=12))
        assert shown(text, size=chance.randint(1, 4)) == shown(text, size=1000)


def test_a_typed_answers_text_is_its_output_however_it_is_cut():
    chance = random.Random(2)
    parts = ["$`v.text`", "$$`v.text`", " $`v.n`", ' $`v["odd key"]`', '"', "\\", "}", "$ ", "\n", "é"]
    for _ in range(100):
        strings = ["".join(chance.choices(parts, k=chance.randint(0, 3))) for _ in range(3)]
        text = json.dumps(chance.choice([strings, {"answer": strings}]))
        output = Chat(InPieces(text))("?", values=VALUES, output=list[str]).output
        assert json.loads(shown(text, size=chance.randint(1, 4), output=list[str])) == output


def test_the_values_of_one_answer_have_a_limit():
    values = {"long": "x" * 600_000, "rows": list(range(1_000_000)), "n": 7}
    expected = "x" * 600_000 + " <str, too long to show> <list, too long to show> 7"
    assert shown("$`long` $`long` $`rows` $`n`", values) == expected


def test_a_table_is_shown_and_an_iterator_is_not_used_up():
    values = {"table": pd.DataFrame({"a": [1]}), "items": iter([1]), "grid": np.eye(2), "one": np.array(5)}
    assert shown("$`table` $`items`", values) == '[{"a": 1}] <list_iterator>'
    assert shown("$`grid` $`one`", values) == "[[1.0, 0.0], [0.0, 1.0]] 5"
    assert next(values["items"]) == 1


def test_only_the_option_tells_the_model_and_expands():
    for option, text, told in (
        (True, "3", "becomes its full value"),
        (False, "$`r1`", "cannot see references"),
    ):
        model = ScriptedModel([call("add", a=1, b=2), "$`r1`"])
        assert Chat(model, [add], system="Hi.", tc_refs=True, expand_answers=option)("?").text == text
        system = model.requests[0].messages[0]["content"]
        assert told in system and without_note(system) == "Hi."
    with pytest.raises(UsageError, match="needs references"):
        Chat(model, tc_refs=False, expand_answers=True)


def test_a_result_that_has_left_the_history_is_not_shown():
    chat = Chat(ScriptedModel([call("add", a=1, b=2), "Done.", "$`r1`"]), [add], expand_answers=True)
    chat("?")
    chat.hist.clear()
    assert chat("And?").text == "$`r1`"


def test_the_text_of_a_stop_is_no_reference():
    def quote():
        return Stop("$`v.n`")

    assert (
        Chat(ScriptedModel([call("quote")]), [quote], expand_answers=True)("?", values=VALUES).text
        == "$`v.n`"
    )


def test_a_workspace_expands_a_text():
    space = Workspace([add], expand_answers=True)
    space.run(Reply(tool_calls=[call("add", a=1, b=2)]))
    assert space.expand("It is $`r1`.") == "It is 3."
    assert "becomes its full value" in space.instructions


def test_a_chat_file_keeps_the_reference_and_gives_the_value_again():
    model = ScriptedModel([call("add", a=1, b=2), "It is $`r1`."])
    reply = run_chat("sum.chat", user="?", model=model, tools=[add], save=True, expand_answers=True)
    assert reply.text == run_chat("sum.chat", expand_answers=True).text == "It is 3."
    assert "It is $`r1`." in Path("sum.chat").read_text()


def test_the_command_line_shows_the_value_and_records_the_reference():
    put("tools.py", "def story(): return 'a' * 20_000 + 'unread' + 'a' * 20_000")
    with ModelServer([served_call("story"), "$`r1[20000:20006]`!", "$`r1[0:2]`"]) as server:
        options = ["--tools", "tools.py", "--expand-answers"]
        assert byref("ask", "?", "--save", "a.chat", *options, server=server).stdout == "unread!\n"
        assert byref("run", "a.chat", "--user", "And?", *options, server=server).stdout == "aa\n"
    records = byref("runs", "--json").stdout
    assert "20006" in records and "unread" not in records
