"""Files as Tune and people write them."""

import json

import pytest

from byref import UsageError
from byref.chatfile.reader import parse
from byref.chatfile.writer import write
from support.needs import corpus

CLEAN = """\
system: Be brief.
user: Add them.
assistant: Sure.
tool_call: add {"a": 1, "b": 2}
tool_result: 3
assistant:
It is 3.
Anything else?
"""


def calls(text):
    entries = [call["function"] for message in parse(text) for call in message.get("tool_calls", ())]
    return [(entry["name"], json.loads(entry["arguments"])) for entry in entries]


def test_blocks_become_messages():
    system, user, reply, result, answer = parse(CLEAN)
    assert (system["content"], user["content"], reply["content"]) == ("Be brief.", "Add them.", "Sure.")
    assert (result["tool_call_id"], result["content"]) == (reply["tool_calls"][0]["id"], "3")
    assert answer == {"role": "assistant", "content": "It is 3.\nAnything else?"}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "# My chat\nComment: a title\n\n" + CLEAN,
        CLEAN.replace("\nuser:", "\n\n\nu :").replace("tool_result", "c: checked\nerr: HTTP 500\ntr"),
        CLEAN + "user:",
        "u: an older chat\na: yes\nc: -----\n" + CLEAN,
    ],
)
def test_ordinary_variants_give_the_clean_result(text):
    assert parse(text) == parse(CLEAN)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (CLEAN.replace("user:", "User:"), 2, "Write 'user:'"),
        (CLEAN + "USER: more", 9, "lower case"),
        ("Title\n\nS: Be brief.\nu: hi", 3, "Write 's:'"),
        ("u: hi\ntr: 3", 2, "no tool_call"),
        ("u: hi\ntc: add 1 2", 2, "only a JSON object"),
        ("u: hi\n\ntc: add {a: }", 3, "not a JSON object"),
        ("tc:", 1, "tool's name"),
        ('u: hi\nc: byref 1 {"calls": 3}\ntc: add', 2, "damaged"),
        ("c: byref 3 {}", 1, "Upgrade"),
        ("u: hi\nau: @id 3", 2, "Audio"),
    ],
)
def test_an_error_names_file_line_and_cause(text, line, cause):
    with pytest.raises(UsageError, match=f"^my.chat:{line}: .*{cause}"):
        parse(text, "my.chat")


def test_what_only_looks_like_a_role_is_text():
    text = "Look:\n u: x\ntool: x\nA: yes\nError: no\n```\nUser: x\n```"
    assert parse(f"u(ann): {text}") == [{"role": "user", "name": "ann", "content": text}]


def test_a_text_without_roles_is_the_users():
    assert parse("What is 2 + 2?\n") == [{"role": "user", "content": "What is 2 + 2?"}]


def test_calls_in_all_their_forms():
    text = "tc: save {path: 'todo.txt', text: 1,}\nbuy milk\n and eggs\ntc: clock\ntc: add {\n \"a\": 1\n}"
    assert calls(text) == [
        ("save", {"path": "todo.txt", "text": "buy milk\n and eggs"}),
        ("clock", {}),
        ("add", {"a": 1}),
    ]


def test_a_call_joins_a_group_that_is_partly_answered():
    reply, *results = parse("tc: x\ntc: x\ntr: 1\ntc: y\ntr: 2\ntr: 3")
    assert [result["tool_call_id"] for result in results] == [call["id"] for call in reply["tool_calls"]]
    assert len({result["tool_call_id"] for result in results}) == 3


def test_text_is_written_as_a_body_unless_that_would_change_it():
    def written(text):
        function = {"name": "wf", "arguments": json.dumps({"name": "a", "text": text})}
        call = {"id": "1", "type": "function", "function": function}
        return write([{"role": "assistant", "content": None, "tool_calls": [call]}]).partition("\n")[2]

    assert written("one\ntwo") == 'tool_call: wf {"name": "a"}\none\ntwo\n'
    assert written("one\n") == 'tool_call: wf {"name": "a", "text": "one\\n"}\n'


def test_real_files_parse_or_fail_where_tune_fails():
    # `tc: tool call` has words after the tool's name.
    refused = {"tree-sitter-chat__example.chat": 10, "tree-sitter-chat__example1.chat": 10}
    files = sorted(corpus("chats").glob("*.chat"))
    assert len(files) == 9
    for file in files:
        text = file.read_text(encoding="utf-8").replace("c: ---", "c: ")  # to read every section
        if file.name in refused:
            with pytest.raises(UsageError, match=f":{refused[file.name]}: After the name tool"):
                parse(text, file.name)
        else:
            messages = parse(text, file.name)
            assert messages and parse(write(messages)) == messages
