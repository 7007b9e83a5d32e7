"""The words that tell a model about references: the note in the system text, and each result's label."""

import re

from byref.messages import EXTRA, Content, Message
from byref.refs.syntax import reference_to

NOTE = """\
Tool calls are named r1, r2, r3, ... in the order that you make them, and each result is kept under its \
call's name. To pass a result to a tool, write a reference as the argument, whatever its type: \
{"data": "$`r1`"}. Do not retype results. A path selects a part: "$`r1.rows[0].name`", also with \
["odd key"], [-1], [2:5] and [*]. Inside a longer string, a reference becomes the full text. A call can \
refer to earlier calls of the same reply, so make a whole chain of calls at once when you can. Long \
results are shown as previews: references still pass all of it, and read_result shows more. The user \
cannot see references, so state values in your answer."""

_LABEL = re.compile(r"\[\$`[^`\n]+`, tool_call_id: [^\n]*\](?:\n|$)")


def labelled(content: Content, ref: str, call_id: str, next_ref: str | None = None) -> Content:
    """The content under its label. A round's last result also says which name comes next."""
    following = f"; your next call is {next_ref}" if next_ref else ""
    label = f"[{reference_to(ref)}, tool_call_id: {' '.join(call_id.split())}{following}]"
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
