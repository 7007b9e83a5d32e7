"""`state.json` in a chat's folder: all of the chat's state that is not in its messages.

The file holds one JSON object. While a round runs, each checkpoint adds a line that says what has changed,
so that a round of a thousand calls is not written two thousand times.
"""

import json
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from byref.chat.options import Progress
from byref.chat.state import CompactedUpTo
from byref.chat.state_version_1 import upgraded_missing, upgraded_round
from byref.messages import Message, Usage
from byref.record.bookmark import Bookmark
from byref.workspace.calls import CallRecord
from byref.workspace.state import OpenRound

VERSION = 2

Fingerprint = tuple[int, int]  # a file's size and CRC


class NewerJournal(Exception):
    """A later byref wrote it."""


class JournalChange(Struct, omit_defaults=True):
    calls: dict[int, CallRecord] = {}  # by position in the round
    children: dict[str, CallRecord] = {}  # by id
    values: dict[str, str | None] = {}  # None takes a value out
    names: dict[str, str] = {}
    missing: dict[str, str] = {}


class Journal(Struct, kw_only=True, omit_defaults=True):
    """It does not grow with the messages."""

    version: int
    references: bool = True
    next_number: Annotated[int, msgspec.Meta(ge=1)] = 1
    usage: Usage = Usage()
    compaction: CompactedUpTo = CompactedUpTo()
    values: dict[str, str] = {}  # by name, the files of values that no message points to
    same_objects: list[list[str]] = []
    names: dict[str, str] = {}  # by call id, where no message says it or where `values` or `missing` has it
    missing: dict[str, str] = {}
    reply: Message | None = None  # These five are as in a chat's state.
    round: OpenRound | None = None
    progress: Progress | None = None
    session_id: str | None = None
    recorded: Bookmark | None = None
    appending: str | None = None  # text that is on its way into the chat file
    file: Fingerprint = (0, 0)  # of the text that `round` and `appending` follow
    saved: tuple[int, Fingerprint] | None = None  # where `chat.save` began to write, and the file it left

    def apply(self, change: JournalChange) -> None:
        if change.calls or change.children:
            if self.round is None:
                raise LookupError("a call has changed, and no round is open")
            for position, call in change.calls.items():
                self.round.calls[position] = call
            self.round.children |= change.children
        for name, file in change.values.items():
            self.missing.pop(name, None)
            if file is None:
                self.values.pop(name, None)
            else:
                self.values[name] = file
        self.names |= change.names
        self.missing |= change.missing


def to_line(part: Journal | JournalChange) -> bytes:
    return json.dumps(msgspec.to_builtins(part)).encode() + b"\n"


def parse_journal(data: bytes) -> Journal:
    """Raises `NewerJournal`, or one of Python's usual errors if the data is damaged."""
    text = data.decode("utf-8-sig").lstrip()
    plain: dict[str, Any]
    plain, end = json.JSONDecoder().raw_decode(text)
    if plain["version"] == 1:
        missing = upgraded_missing(plain.get("missing", {}))
        plain |= upgraded_round(plain.get("round")) | {"version": VERSION, "missing": missing}
    elif plain["version"] != VERSION:
        raise NewerJournal(plain["version"])
    journal = msgspec.convert(plain, Journal)
    *lines, _cut_short = text[end:].split("\n")  # A line that a kill cut short had no effect yet.
    for line in filter(str.strip, lines):
        journal.apply(msgspec.convert(json.loads(line), JournalChange, str_keys=True))
    if (journal.reply is None) != (journal.round is None):
        raise ValueError("its open round lacks a part")
    return journal
