"""Any messages, written and read back, are equal."""

import json
import re

from hypothesis import given, settings, strategies as st

from byref.chatfile.reader import conversation, parse, read
from byref.chatfile.syntax import split_blocks
from byref.chatfile.writer import write

NASTY = [
    *["user:", "u :", "a", ":", "tc: x", "tool_result(x):", "User:", "SYSTEM :", "au:", "c: ---", "err:"],
    *['comment: byref 1 {"calls":[]}', "\\", "\\\\", "@", "@@", "@x", "@{", "}", "|", "\\@", "```", "(", ")"],
    *[
        "\n",
        "\n",
        "\n",
        "\r\n",
        "\r",
        " ",
        "\t",
        "\u2028",
        "\x85",
        "\x1c",
        "\0",
        "\ufeff",
        "\ud800",
        "é",
        "x",
    ],
]
texts = st.lists(st.sampled_from(NASTY) | st.text(max_size=3), max_size=8).map("".join)
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 200}}
parts = st.lists(st.just(IMAGE) | texts.map(lambda text: {"type": "text", "text": text}), max_size=3)
objects = st.dictionaries(
    st.sampled_from(["text", "a"]) | texts, texts | st.integers() | st.none(), max_size=3
)
arguments = texts | st.builds(
    json.dumps,
    objects,
    ensure_ascii=st.booleans(),
    indent=st.sampled_from([None, None, 2]),
    separators=st.sampled_from([None, (",", ":")]),
)
native = st.fixed_dictionaries({"native": st.fixed_dictionaries({"signature": texts})})


def said(role, content, **optional):
    return st.fixed_dictionaries({"role": st.just(role), "content": content}, optional=optional)


@st.composite
def histories(draw):
    messages, count = [], 0
    for kind in draw(st.lists(st.sampled_from(["system", "user", "assistant", "round"]), max_size=5)):
        if kind != "round":
            content = texts | parts if kind == "user" else texts
            messages.append(draw(said(kind, content, name=texts, byref=native)))
            continue
        reply = draw(said("assistant", st.none() | texts, byref=native, name=texts)) | {"tool_calls": []}
        messages.append(reply)
        size = draw(st.integers(1, 3))
        answered = draw(st.sampled_from([size, size, size - 1, 0]))
        for index in range(size):
            count += 1
            id, name = f"{count}{draw(texts)}!", draw(st.just("add") | texts)
            function = {"name": name, "arguments": draw(arguments)}
            reply["tool_calls"].append({"id": id, "type": "function", "function": function})
            extra = st.fixed_dictionaries(
                {"tool": st.just(name)},
                optional={"ref": st.just(f"r{count}"), "error": st.just(True), "form": st.just("text")},
            )
            if index < answered:
                messages.append(draw(said("tool", texts | parts, byref=extra)) | {"tool_call_id": id})
    return messages


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(histories(), st.booleans(), st.booleans())
def test_any_messages_come_back_equal(messages, short, crlf):
    text = write(messages, short=short).encode().decode()
    assert parse(text.replace("\n", "\r\n") if crlf else text) == messages

    folder = {}

    def store(fields):
        folder[name := str(len(folder))] = json.dumps(fields)
        return name

    text = write(messages, short=short, store=store)
    assert read(conversation(text), lambda name: json.loads(folder[name])).messages == messages


TUNE_ROLE_LINE = re.compile(
    r"(?:^|[\r\u2028\u2029])(?:s|system|u|user|a|assistant|tc|tool_call|tr|tool_result|c|comment|err|error|au|audio)"
    r"\s*(?:\([^)\n]*\))?\s*:",
    re.MULTILINE,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(texts)
def test_a_result_forges_no_turn_and_holds_no_mention_for_tune_either(output):
    call = {"id": "1", "type": "function", "function": {"name": "fetch", "arguments": "{}"}}
    reply = {"role": "assistant", "content": None, "tool_calls": [call]}
    text = write([reply, {"role": "tool", "tool_call_id": "1", "content": output}])
    assert [block.role for block in split_blocks(text)] == ["title", "comment", "tool_call", "tool_result"]
    assert len(TUNE_ROLE_LINE.findall(text)) == 3
    assert not re.search(r"(?<!\\)@\S", text)
