"""One turn of a chat in the terminal: calls and results as they happen, approvals, and the answer."""

import math
import time
from collections.abc import Iterable
from typing import TextIO

from byref import events
from byref.chat import Chat
from byref.cli.console import confirm, note, one_line, running_tools
from byref.cli.terminal import safe
from byref.messages import Content, Reply, ToolCall
from byref.values.jsonform import NoJsonForm, to_json
from byref.values.previews import preview
from byref.workspace.hooks import Call

PAUSED = 3  # the exit status
PROGRESS_SECONDS = 1  # between two lines about one call
_UNFINISHED = {
    "max_steps": "The model had to stop calling tools. Raise --max-steps to give it more rounds.",
    "length": "The reply was cut off at the model's output limit.",
    "refusal": "The model refused to answer.",
}


def show_call(call: ToolCall, ref: str | None = None) -> None:
    note(f"-> {f'{ref} = ' if ref else ''}{one_line(f'{call.name} {call.arguments}')}", "cyan")


def take_turn(chat: Chat, prompt: Content | None, max_steps: int) -> Reply:
    """The reply is "paused" if a call needs approval and nobody is there to ask."""
    with running_tools() as out:
        screen = _Screen(out)
        stream = chat.stream(prompt, max_steps=max_steps)
        while True:
            with stream:
                screen.show(stream)
            if stream.result.finish_reason != "paused":
                break
            decisions = {}
            for call in chat.pending:
                if (decision := confirm(_question(call))) is None:
                    break
                decisions[call.id] = decision
            if not decisions:
                return stream.result
            stream = chat.stream_resume(decisions)
        screen.answer(stream.result)
    return stream.result


def exit_status(reply: Reply) -> int:
    if reply.finish_reason in _UNFINISHED:
        note(_UNFINISHED[reply.finish_reason], "yellow")
        return 1
    return PAUSED if reply.finish_reason == "paused" else 0


def _question(call: Call) -> str:
    """Every argument in full, since this is what the person agrees to."""
    lines = [f"{call.name} needs your approval."]
    for name, value in call.arguments.items():
        try:
            text = to_json(value)
        except NoJsonForm:
            text = preview(value).replace("\n", "\n    ")
        lines.append(f"  {name if name.isidentifier() else to_json(name)}: {text}")
    return "\n".join([*lines, "Run it?"])


class _Screen:
    """On a terminal, text shows as it is written. A pipe gets the final answer alone."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._live = self._out.isatty()
        self._line_is_open = False
        self._progress_shown_at: dict[str, float] = {}  # by call id

    def show(self, stream: Iterable[events.Event]) -> None:
        try:
            for event in stream:
                self._show(event)
        finally:
            self._end_line()

    def _show(self, event: events.Event) -> None:
        match event:
            case events.TextDelta() if self._live:
                self._write(event.text)
            case events.ReplyFinished():
                self._end_line()
                if event.reply.has_tool_calls and event.text.strip() and not self._live:
                    note(event.text.strip())
            case events.CallStarted() | events.CallFinished() if event.parent_id is not None:
                self._show_child(event)
            case events.CallStarted():
                show_call(event.call, event.ref)
            case events.CallProgress():
                self._show_progress(event)
            case events.CallFinished():
                if event.started_at is None:
                    show_call(event.call, event.ref)
                note(
                    f"<- {event.ref or event.name}: {one_line(event.text)}",
                    "red" if event.is_error else "green",
                )

    def _show_progress(self, event: events.CallProgress) -> None:
        now = time.monotonic()
        if now - self._progress_shown_at.get(event.id, -math.inf) >= PROGRESS_SECONDS:
            self._progress_shown_at[event.id] = now
            done = f"{event.progress / event.total:.0%}" if event.total else f"{event.progress:,.10g}"
            note(one_line(f".. {event.ref or event.name}: {done} {event.message}"))

    def _show_child(self, event: events.CallStarted | events.CallFinished) -> None:
        """One line for each that has run. Its parent's result counts the others."""
        if isinstance(event, events.CallFinished) and event.started_at is not None:
            line = one_line(f"{event.name} {event.call.arguments}: {event.text}")
            note(f"   {line}", "red" if event.is_error else None)

    def answer(self, reply: Reply) -> None:
        if not self._live or reply.finish_reason == "stopped":
            self._write(reply.text)
            self._end_line()

    def _write(self, text: str) -> None:
        if text:
            self._out.write(safe(text))
            self._out.flush()
            self._line_is_open = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._line_is_open:
            self._write("\n")
