"""The words that tell a model about references: the note in the system text, and each result's label.

No other module reads or writes a label.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from byref.messages import EXTRA, Content, Exact, Message, text_of
from byref.refs.syntax import reference_to
from byref.values.rows import read_json_or_rows

_NOTE_OPENING = "Tool calls are named r1, r2, r3, ... in "
_NOTE_ON_CALLS = f"""\
{_NOTE_OPENING}order. Do not retype results: any argument or part of a string can be a reference, as in \
"$`r1`" or "$`r1.rows[*].name`". A call can use earlier calls of the same reply, and is skipped if one \
fails, so do the whole job in one reply if you can. Long results show as previews with value counts."""
NOTE = f"{_NOTE_ON_CALLS} The user cannot see references, so state values in your answer."
NOTE_FOR_EXPANDING = f"{_NOTE_ON_CALLS} In your answer too, a reference becomes its full value."

# The model of an MCP client cannot foresee names, since the client may share us between conversations.
NOTE_FOR_MCP = """\
Each result of this server's tools starts with its reference, such as [$`ref_ab12cd34_1`]. To pass a result \
to any of these tools, write its reference as the argument, whatever its type: \
{"data": "$`ref_ab12cd34_1`"}. Do not retype results. A path selects a part: \
"$`ref_ab12cd34_1.rows[0].name`", also with ["odd key"], [-1], [2:5] and [*]. Inside a longer string, a \
reference becomes the full text. Long results are shown as previews: references still pass all of it, and \
read_result shows more. Other servers' tools and the user cannot use references."""

STUB_CHARACTERS = 60

_LABEL = re.compile(
    r"\[\$`(?P<name>[^`\n]+)`, tool_call_id: (?P<id>[^\n]*?)(?:; JSON in a string)?"
    r"(?:; your next call is (?P<next>\w+))?\](?:\n|$)"
)
_JSON_OPENING = re.compile(r'\s*(\{\s*"|\[\s*[\[{"\d])')
_VALUE_NOTE = re.compile(r"^\$`([^`\n]+)` is: ((?:.|\n(?!\n\$`))*)", re.MULTILINE)
_NEXT_NAME_AT_END = re.compile(r"[Yy]our next call is (r\d+)\.\]?$")


class Label(NamedTuple):
    name: str
    call_id: str
    next_name: str | None


def without_note(system: str) -> str:
    """A system text without the note that this or an earlier byref has put at its end."""
    before, _, last = system.rpartition("\n\n")
    return before if last.startswith(_NOTE_OPENING) else system


def read_label(text: str) -> Label | None:
    """The label that a result's text starts with, if any."""
    found = _LABEL.match(text)
    return Label(found["name"], found["id"], found["next"]) if found else None


def labelled(
    content: Content, name: str, call_id: str, exact: Exact | None, next_name: str | None = None
) -> Content:
    """The content under its label. A round's last result also says which name comes next."""
    following = f"; your next call is {next_name}" if next_name else ""
    if exact == "text" and isinstance(content, str) and _is_json(content):
        following = f"; JSON in a string{following}"  # It looks like data, and code has to parse it.
    return _under(f"[{reference_to(name)}, tool_call_id: {' '.join(call_id.split())}{following}]", content)


def _is_json(text: str) -> bool:
    return _JSON_OPENING.match(text) is not None and exact_value(text, "json") is not text


def labelled_for_mcp(content: Content, name: str) -> Content:
    return _under(f"[{reference_to(name)}]", content)


def _under(label: str, content: Content) -> Content:
    if isinstance(content, str):
        return f"{label}\n{content}"
    return [{"type": "text", "text": label}, *content]


def unlabelled(message: Message) -> Content:
    """A tool message's content without its label, if it has one."""
    content: Content = message.get("content") or ""
    if "ref" not in message.get(EXTRA, ()):
        return content
    if isinstance(content, str):
        label = _LABEL.match(content)
        return content[label.end() :] if label else content
    return content[1:] if _LABEL.fullmatch(content[0].get("text", "")) else content


def with_other_content(message: Message, text: str) -> Message:
    """A tool message with the same label, and one line in place of its content."""
    label = _LABEL.match(text_of(message.get("content"))) if "ref" in message.get(EXTRA, ()) else None
    return message | {"content": f"{label[0].rstrip()} {text}" if label else text}


def as_stub(message: Message) -> Message:
    """A message as a compacted request shows it. Records name stubs, and have them made again by this."""
    if message["role"] != "tool":
        return message
    content, ref = unlabelled(message), message.get(EXTRA, {}).get("ref")
    text = text_of(content)
    if isinstance(content, str) and len(text) <= 2 * STUB_CHARACTERS:
        return message
    start = " ".join(text[:STUB_CHARACTERS].split())
    stub = f"{start}... (shortened; {'still there by reference' if ref else 'call again for the rest'})"
    return with_other_content(message, stub)


def after_unnamed_calls(text: str, next_name: str) -> str:
    """The last result of a reply whose calls got no names, because it was cut off."""
    return f"{text}\nThe calls of that reply got no names, so your next call is {next_name}."


def value_note(name: str, shown: str) -> str:
    """What the model is told of one of the caller's values."""
    return f"{reference_to(name)} is: {shown}"


def read_value_notes(text: str) -> list[tuple[str, str]]:
    """The name of each value that a user's message has a note on, and what was shown of it."""
    return _VALUE_NOTE.findall(text)


def next_name_note(name: str) -> str:
    """What follows a user's message if an edit has made the last stated next name untrue."""
    return f"[Your next call is {name}.]"


def without_our_notes(text: str) -> str:
    """A user's message without the notes on values and on the next name."""
    return re.sub(r"\[Your next call is r\d+\.\]$", "", _VALUE_NOTE.sub("", text).rstrip()).rstrip()


def stated_next_name(messages: Sequence[Message]) -> str | None:
    """The name that these messages lead the model to expect for its next call. None if they leave doubt."""
    for message in reversed(messages):
        if message["role"] == "assistant":
            if message.get("tool_calls"):
                return None
            continue
        text = text_of(message.get("content"))
        if message["role"] == "tool" and (label := read_label(text)):
            return label.next_name
        if found := _NEXT_NAME_AT_END.search(text[-50:]):
            return found[1]
        if message["role"] == "tool":
            return None
    return "r1"


def exact_value(content: Content, exact: Exact | None) -> object:
    """The value of a result that was shown whole, from its content. Raises `LookupError` for any other."""
    if exact is None or not isinstance(content, str):
        raise LookupError("the content is not the whole value")
    try:
        return read_json_or_rows(content) if exact == "json" else content
    except ValueError:  # It was edited, and is plain text now.
        return content
