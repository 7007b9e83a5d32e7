"""What a tool returned or raised, as the model and the log are told it."""

import json
import logging
import re
import traceback
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any

from msgspec import Struct, structs

from byref.events import Source
from byref.messages import Content, Exact, ToolResponse, text_of, to_block
from byref.tools.rendering import INLINE_LIMIT, cut, show
from byref.values.copies import snapshot
from byref.values.excerpts import excerpt
from byref.values.rows import as_rows
from byref.workspace.calls import CallRecord, as_text

log = logging.getLogger("byref")

TOOLS_SHOWN = 50
ARGUMENTS_SHOWN = 4

INTERRUPTED = "The call was interrupted while it ran, so its outcome is unknown."
CANCELLED = "Not run: the turn was cancelled first."
AFTER_STOP = "Not run: an earlier call ended the turn."
AFTER_ERROR = "Not run: the turn ended with an error first."


class Returned(Struct, frozen=True):
    """A tool's result, ready to be kept."""

    value: Any
    content: Content
    exact: Exact | None = None
    size: int = 0  # about the bytes that the value holds
    hidden: int = 0  # about the characters that the model was spared
    shown_whole: bool = (
        False  # The content is all of the value and nothing else, so a preview could replace it.
    )
    no_value: str | None = None  # why a reference to it has to fail
    is_preview: bool = False


def returned(value: Any, inline_limit: int | None, note: str | None = None) -> Returned:
    """`inline_limit` is None with references off. `note` is shown below the result."""
    if inline_limit is not None:
        value = snapshot(value)  # A reference has to give what the model saw, whatever the tool does later.
    shown = show(value, inline_limit)
    if isinstance(value, ToolResponse):
        value = snapshot(value.content)
    whole = isinstance(shown.content, str) and not shown.hidden
    result = Returned(
        value, shown.content, shown.exact, shown.size, shown.hidden, whole, is_preview=shown.is_preview
    )
    return with_note(result, note) if note else result


def with_note(result: Returned, note: str) -> Returned:
    content = (
        f"{result.content}\n{note}" if isinstance(result.content, str) else [*result.content, to_block(note)]
    )
    return structs.replace(result, content=content, exact=None, shown_whole=False)


def changed_note(call: CallRecord) -> str:
    changes = as_text(json.loads(call.changed_arguments or "{}"))
    return f"[Its approver changed these arguments first: {masked(changes)}]"


def in_rows(result: Returned) -> Returned:
    """A list of like dicts that is shown whole, with its keys named once if that saves a fifth or more."""
    rows = as_rows(result.value) if result.exact == "json" else None
    if rows is None or len(rows) > 0.8 * len(result.content):
        return result
    return structs.replace(result, content=rows)


def within(result: Returned, room: int) -> Returned:
    """The result as a preview if it takes more than `room` characters, and if that is shorter."""
    if not result.shown_whole or len(result.content) <= room:
        return result
    shorter = returned(result.value, room)
    return shorter if len(shorter.content) < len(result.content) else result


def with_arguments(message: str, sources: Sequence[Source], arguments: Mapping[str, Any]) -> str:
    """An error's message, with the start of each argument that the model knows only by a reference."""
    from byref.values.credential_patterns import is_secret_name  # Its patterns are slow to compile.

    def shown(name: str, value: Any) -> str:
        # Under the parameter's name, nothing else could tell that the value is a secret.
        secrets = (one for one in references[name] if any(map(is_secret_name, re.findall(r"\w+", one))))
        secret = next(secrets, None)
        return f"{name}={excerpt(value, 100)}" if secret is None else f"{name}=[REDACTED] ({secret})"

    references: dict[str, list[str]] = {}  # by parameter
    for source in sources:
        references.setdefault(re.split(r"[.[]", source.argument)[0], []).append(source.reference)
    got = [shown(name, value) for name, value in arguments.items() if name in references]
    return f"{message}\nIt got {masked(', '.join(got[:ARGUMENTS_SHOWN]))}" if got else message


def failure_text(tool_name: str, message: str) -> str:
    return cut(f"Error executing {tool_name[:200]}: {message}", INLINE_LIMIT)


def message_in(call: CallRecord) -> str:
    """What a failed call's content says, without the words that name its tool."""
    return text_of(call.content).removeprefix(failure_text(call.name, ""))


def unknown_tool(name: str, known: list[str]) -> str:
    if len(known) > TOOLS_SHOWN:
        from difflib import get_close_matches

        nearest = get_close_matches(name[:200], known, TOOLS_SHOWN, 0)
        return f"There is no such tool. The nearest names are: {', '.join(nearest)}."
    return f"There is no such tool. The tools are: {', '.join(known) or 'none'}."


def masked(text: str) -> str:
    from byref.values.credentials import mask_text  # Its patterns are slow to compile.

    return mask_text(text)


def describe(error: BaseException) -> str:
    """An exception's message, without credentials."""
    if isinstance(error, BaseExceptionGroup):  # Its own message only counts them.
        return "; ".join(dict.fromkeys(map(describe, error.exceptions)))
    if isinstance(error, KeyError):  # Its own message is nothing but the key.
        return masked(f"KeyError: {error}")
    return masked(str(error)) or type(error).__name__


def log_failure(what: str, error: BaseException) -> str:
    """Log an exception from the user's code, and return its traceback. Neither holds credentials."""
    raised = type(error), error, _from_the_users_code(error.__traceback__)
    text = "".join(traceback.format_exception(*raised))
    if (safe := masked(text)) == text:
        log.warning("%s", what, exc_info=raised)
    else:  # A handler would print the exception itself.
        log.warning("%s\n%s", what, safe.rstrip())
    return safe


def _from_the_users_code(frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith("byref."):
        frames = frames.tb_next
    return frames
