"""What has been recorded of one chat, so that nothing has to be recorded again."""

import hashlib
import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from byref.files import without_files
from byref.messages import Message
from byref.record.bookmark import Bookmark
from byref.record.outbox import Outbox
from byref.record.requests import SentMessages
from byref.record.secret_pages import SecretPages
from byref.record.store.spool import INBOX
from byref.record.values import as_text
from byref.record.wire import Record
from byref.tools.tool import Tool
from byref.values.jsonform import SCALARS, encodable, map_texts, to_json

LINK_SECONDS = 3600.0  # an older run may have been pruned, so new records do not link to it

StepIds = tuple[str, str]  # the run's and the step's

# A database may give a state's keys back in another order.
_encode_sorted = msgspec.json.Encoder(order="sorted", enc_hook=as_text).encode


@dataclass(frozen=True)
class CallLocation:
    """Where a call is recorded."""

    run_id: str
    tool_call_id: str
    step_id: str | None


class ChatMemory:
    """It relies on what a chat does with an edit: the message, and all after it, become new objects."""

    def __init__(self, outbox: Outbox, restored: Bookmark | None) -> None:
        self.outbox = outbox
        self._restored = restored
        self.pages = pages = SecretPages(restored.left_out if restored else None)
        self.sent = SentMessages(lambda message: _copy(pages.message(with_files_described(message))))
        self.calls: dict[str, CallLocation] = {}
        self.held: set[str] = set()  # the ids of calls that have waited for approval
        # A local store is another one on another machine. An outbox's name is made from its URL and key.
        is_local = outbox.path.name == INBOX
        self._destination = _digest(f"{platform.node()} {outbox.path}" if is_local else outbox.path.name)
        self._forget_links()

    def _forget_links(self) -> None:
        self.messages: list[Message] = []  # the last step's conversation
        self._hash = hashlib.sha256()  # of those messages
        self._step: StepIds | None = None
        self._tools: Sequence[Tool] = ()
        self._tools_step: StepIds | None = None
        self._tools_digest = ""
        self._since = time.time()

    def drop_old_links(self) -> None:
        if time.time() - self._since > LINK_SECONDS:
            self._forget_links()

    def bookmark(self) -> Bookmark | None:
        if self._step is None:
            return None
        conversation = self._step, len(self.messages), self._hash.hexdigest()[:32]
        tools, left_out = (self._tools_step, self._tools_digest), tuple(sorted(self.pages.left_out))
        return Bookmark(self._destination, self._since, *conversation, *tools, left_out)

    def resume(self, system: list[Message], hist: list[Message]) -> None:
        """Go on from what another object has recorded, if the conversation still starts with that."""
        bookmark, self._restored = self._restored, None
        if (
            not bookmark
            or bookmark.destination != self._destination
            or time.time() - bookmark.since > LINK_SECONDS
        ):
            return
        messages = [*system, *hist][: bookmark.messages]
        hashed = hashlib.sha256(b"".join(map(_canonical, messages)))
        if hashed.hexdigest()[:32] == bookmark.digest:
            self.messages, self._hash, self._step, self._since = (
                messages,
                hashed,
                bookmark.step,
                bookmark.since,
            )
            self._tools_step, self._tools_digest = bookmark.tools_step, bookmark.tools_digest
            for message in messages:
                self.pages.message(message)

    def history(self, system: list[Message], hist: list[Message]) -> Record:
        """A conversation, as what it adds to that of the last step."""
        return self._history(*self._compare(system, hist))

    def advance(self, system: list[Message], hist: list[Message], step: StepIds) -> Record:
        """The `history` for a new step."""
        same, equal, rest = self._compare(system, hist)
        history = self._history(same, equal, rest)
        if equal < len(self.messages):
            self._hash = hashlib.sha256(b"".join(map(_canonical, self.messages[:equal])))
        self._hash.update(b"".join(map(_canonical, rest[equal - same :])))
        self.messages[same:], self._step = rest, step
        return history

    def _compare(self, system: list[Message], hist: list[Message]) -> tuple[int, int, list[Message]]:
        """How many leading messages are the last step's very objects, how many are equal, and the others."""
        old, start = self.messages, len(system)
        if old[:start] != system:
            return 0, 0, [*system, *hist]
        same = end = min(len(old), start + len(hist))
        while same > start and old[same - 1] is not hist[same - 1 - start]:
            same -= 1
        equal = next((at for at in range(same, end) if old[at] != hist[at - start]), end)
        return same, equal, hist[same - start :]

    def _history(self, same: int, equal: int, rest: list[Message]) -> Record:
        added = [_copy(self.pages.message(with_files_described(message))) for message in rest[equal - same :]]
        return {"messages": added, "base": _link(self._step), "keep": equal} if equal else {"messages": added}

    def describe_tools(self, tools: Sequence[Tool], step: StepIds, references: bool) -> Record:
        """The fields that give a step's tool definitions."""
        if tools and tools != self._tools:
            self._tools, definitions = tools, to_json(definitions_of(tools, references))
            if (digest := _digest(definitions)) != self._tools_digest:
                self._tools_step, self._tools_digest = step, digest
                return {"tool_definitions": definitions}
        return {"tools_from": _link(self._tools_step) if tools else None}


def definitions_of(tools: Sequence[Tool], references: bool) -> list[Record]:
    return [
        {
            "name": tool.name,
            "description": tool.describe(references=references),
            "parameters": tool.parameters,
        }
        for tool in tools
    ]


def with_files_described(message: Message) -> Message:
    """A record says which files a message had. Their bytes would fill the store, and cannot be masked."""
    content = message.get("content")
    return message | {"content": without_files(content)} if type(content) is list else message


def _link(step: StepIds | None) -> Record | None:
    return None if step is None else {"run_id": step[0], "step_id": step[1]}


def _digest(text: str) -> str:
    return hashlib.sha256(encodable(text).encode()).hexdigest()[:16]


def _canonical(message: Message) -> bytes:
    try:
        return _encode_sorted(message)
    except (UnicodeEncodeError, TypeError):  # half a surrogate pair, or a key that is no text
        return _encode_sorted(map_texts(message, encodable))


def _copy(value: Any) -> Any:
    """A JSON value that later edits to the history do not reach."""
    if type(value) is str or type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        return {str(key): _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    return as_text(value)
