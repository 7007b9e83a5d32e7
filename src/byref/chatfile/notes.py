"""Our comments, `comment: byref 1 {...}`, which hold what Tune's format has no place for.

A person may edit, move or delete any block, and leave its note behind. So an entry carries checksums
of the text that it was written for, and counts for that text alone.
"""

import json
import re
import zlib
from typing import Any, Literal, TypedDict

import msgspec

from byref.chatfile.syntax import Block

VERSION = 2  # Only the note of an open round needs it, so the others still say 1.
_NOTE = re.compile(r"byref (\d{1,9}) (\{[^\n]*)")


class NoteEntry(TypedDict, total=False):
    """What a note says of one message, or of one call and its result."""

    id: str
    ref: str
    form: Literal["text", "json"]
    error: bool | str
    failure: str
    masked: bool  # the call's arguments are not the real ones
    stored: str  # the file in the chat's folder that holds the result's value
    digest: str  # of the whole value, as the chat noted it
    stored_digest: str  # of the value in `stored`, for when the folder is gone
    items: list[tuple[str, str | None]]  # of a `call_each` without `stored`: each item's text and failure
    tool: str | None
    native: Any
    extra: dict[str, Any]  # further keys of `message["byref"]`
    keys: dict[str, Any]  # further keys of the message
    call: dict[str, Any]  # the call, where its block cannot show it exactly
    pad: tuple[str, str]  # the white space around the text
    crlf: bool
    content: str | list[dict[str, Any]] | None  # where the block cannot show it exactly
    more: str  # the file in the chat's folder that holds this entry's long fields
    check: str  # for a call: its own checksum, then its result's


EXTRA_FIELDS = (
    "ref",
    "form",
    "error",
    "failure",
    "stored",
    "digest",
    "stored_digest",
    "items",
    "tool",
    "native",
)


class Note(TypedDict, total=False):
    system: NoteEntry  # of the block below
    user: NoteEntry
    assistant: NoteEntry
    calls: list[NoteEntry]  # of the calls below
    apart: bool  # the assistant block above is a message of its own
    above: list[NoteEntry]  # of the calls above, which were in the file before they ran
    title: Literal["user"]  # the text above the first role line is a message
    open: str  # the first call of a round that has begun, and that only the chat's folder holds
    tools: list[str]  # some of the tools that this round calls, for a person to read


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode('utf-8', 'surrogatepass')) >> 8:06x}"


def format_note(note: Note) -> str:
    version = VERSION if "open" in note else 1
    # Tune expands mentions in comments.
    return f"byref {version} " + json.dumps(note, separators=(",", ":")).replace("@", "\\u0040")


def parse_note(block: Block) -> Note | None:
    """The note in a comment, or None if the comment is a person's."""
    match = _NOTE.match(block.text)
    if not match:
        return None
    if not 1 <= int(match[1]) <= VERSION:
        raise block.error(
            f"This comment is in format {match[1]}, and this byref reads up to {VERSION}. Upgrade byref."
        )
    try:
        return msgspec.convert(json.loads(match[2]), Note)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise block.error(
            f"This byref comment is damaged ({error}). Restore it, or delete the line."
        ) from None
