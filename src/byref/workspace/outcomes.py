"""What a tool returned or raised, as the model and the log are told it."""

import logging
import traceback
from difflib import get_close_matches
from types import TracebackType
from typing import Any

from msgspec import Struct

from byref.messages import Content, Exact, ToolResponse, to_block
from byref.tools.rendering import INLINE_LIMIT, cut, show
from byref.values.copies import snapshot

log = logging.getLogger("byref")

TOOLS_SHOWN = 50

INTERRUPTED = "The call was interrupted while it ran, so its outcome is unknown."
CANCELLED = "Not run: the turn was cancelled first."
AFTER_STOP = "Not run: an earlier call ended the turn."
AFTER_ERROR = "Not run: the turn ended with an error first."


class Returned(Struct, frozen=True):
    """A tool's result, ready to be kept."""

    value: Any
    content: Content
    exact: Exact | None
    size: int  # about the bytes that the value holds
    hidden: int  # about the characters that the model was spared


def returned(value: Any, inline_limit: int | None, note: str | None = None) -> Returned:
    """`inline_limit` is None with references off. `note` is shown below the result."""
    if inline_limit is not None:
        value = snapshot(value)  # A reference has to give what the model saw, whatever the tool does later.
    shown = show(value, inline_limit)
    content, exact = shown.content, shown.exact
    if note:
        content, exact = (
            f"{content}\n{note}" if isinstance(content, str) else [*content, to_block(note)],
            None,
        )
    if isinstance(value, ToolResponse):
        value = snapshot(value.content)
    return Returned(value, content, exact, shown.size, shown.hidden)


def failure_text(tool_name: str, message: str) -> str:
    return cut(f"Error executing {tool_name[:200]}: {message}", INLINE_LIMIT)


def unknown_tool(name: str, known: list[str]) -> str:
    if len(known) > TOOLS_SHOWN:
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
