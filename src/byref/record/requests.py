"""What a request held, where compaction or a hook made that differ from the conversation. No I/O.

Most of such a request is still in the conversation, which is recorded anyway. So it is recorded as ranges
of that, and only messages that are nowhere else are recorded again.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from byref.messages import Message
from byref.models.request import Request
from byref.models.settings import merged
from byref.record import wire
from byref.record.masking import encode
from byref.record.values import as_text, excerpt
from byref.record.wire import Record
from byref.refs.labels import as_stub

MAX_ADDED_BYTES = 200_000  # in one step, so that a hook which rewrites all messages cannot fill the store
MAX_MESSAGES = 100_000  # that are read back. A few ranges can stand for any number.


def settings_of(request: Request) -> str | None:
    """The settings that the request was made with, as a JSON object."""
    settings = merged(request.model.settings, request.settings)
    if request.tool_choice is not None:
        settings["tool_choice"] = request.tool_choice.name or request.tool_choice.type
    if request.parallel_tool_calls is not None:
        settings["parallel_tool_calls"] = request.parallel_tool_calls
    return excerpt(as_text(settings)) if settings else None


class SentMessages:
    """Describes one chat's requests in turn. One that extends the last costs only what it adds.

    `for_record` gives a copy of a message that is fit to be recorded.
    """

    def __init__(self, for_record: Callable[[Message], Message]) -> None:
        self._for_record = for_record
        self._forget()

    def _forget(self) -> None:
        self._sent: list[Message] = []
        self._history_length = 0
        self._parts: list[Record] = []
        self._added: list[Message] = []
        self._added_bytes = 0
        self._next = 0  # the position in the history that most likely comes next

    def fields(self, sent: list[Message], history: list[Message], unchanged: int) -> Record:
        """The step's fields. The first `unchanged` messages of the history are as at the last request."""
        if sent == history:
            self._forget()
            return {}
        if unchanged < self._history_length or sent[: len(self._sent)] != self._sent:
            self._forget()
        positions: dict[Any, int] = {}
        for message in sent[len(self._sent) :]:
            if not self._take(message, history, self._next):
                positions = positions or {_key(each): position for position, each in enumerate(history)}
                if not self._take(message, history, positions.get(_key(message), len(history))):
                    self._add(message)
            self._sent.append(dict(message))  # A hook may use one dict for all its requests.
        self._history_length = len(history)
        return {"sent": [dict(part) for part in self._parts], "added_messages": list(self._added) or None}

    def _take(self, message: Message, history: list[Message], position: int) -> bool:
        """Note that the message is the one at this position, or its stub, if that is so."""
        if position >= len(history):
            return False
        original = history[position]
        if message == original:
            # A stub leaves most messages as they are, and one long range is smaller than many short ones.
            is_in_stubs = self._parts and self._parts[-1]["of"] == "stubs" and as_stub(original) is original
            self._extend("stubs" if is_in_stubs else "history", position)
        elif message == as_stub(original):
            self._extend("stubs", position)
        else:
            return False
        self._next = position + 1
        return True

    def _add(self, message: Message) -> None:
        copy = self._for_record(message)
        size = len(encode(copy))
        if self._added_bytes + size <= MAX_ADDED_BYTES:
            self._extend("added", len(self._added))
            self._added.append(copy)
            self._added_bytes += size
        else:
            self._extend("omitted", len(self._sent))

    def _extend(self, of: str, position: int) -> None:
        if self._parts and (self._parts[-1]["of"], self._parts[-1]["stop"]) == (of, position):
            self._parts[-1]["stop"] += 1
        else:
            self._parts.append({"of": of, "start": position, "stop": position + 1})


def _key(message: Message) -> Any:
    """What tells a message from most others, and is the same for a result's stub."""
    content, calls = message.get("content"), message.get("tool_calls")
    own = message.get("tool_call_id") or (calls and calls[0].get("id"))
    return message.get("role"), own or (content if isinstance(content, str) else as_text(content)[:200])


def sent_messages(step: Record, find_step: wire.FindStep) -> tuple[list[Message], int]:
    """The messages of a step's request, and how many more it had that the store does not."""
    history, gone = wire.conversation(step, find_step)
    if (parts := step.get("sent")) is None:
        return history, gone

    def messages() -> Iterator[Message]:
        for part in parts:
            if part["of"] == "added":
                yield from (step.get("added_messages") or [])[part["start"] : part["stop"]]
            elif part["of"] != "omitted":
                found = history[max(part["start"] - gone, 0) : max(part["stop"] - gone, 0)]
                yield from map(_stub_if_well_formed, found) if part["of"] == "stubs" else found

    found = list(islice(messages(), MAX_MESSAGES))
    return found, sum(max(part["stop"] - part["start"], 0) for part in parts) - len(found)


def _stub_if_well_formed(message: Message) -> Message:
    with suppress(LookupError, TypeError, AttributeError):  # Any sender can write a history.
        return as_stub(message)
    return message
