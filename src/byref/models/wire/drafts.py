"""The parts of a reply while it arrives, and how the fragments of streamed calls are put together.

Gateways leave out indexes and ids, repeat them and reuse them. They split names, and they send all the
text so far where only the new piece belongs. Whole calls that come twice are the matter of `repeats.py`.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any, Literal

from byref.errors import ReplyError
from byref.protocols.fields import Fields
from byref.values.written_json import parse_json

MAX_PARTS = 20_000
MAX_NAME_PIECES = 256

PartKind = Literal["text", "call", "raw"]

_decode_from = json.JSONDecoder(strict=False).raw_decode
_skip_blanks = json.decoder.WHITESPACE.match  # type: ignore[attr-defined]


class Draft:
    """One part of a reply: text, a call, or raw fields that only go back to the provider."""

    __slots__ = ("fields", "id", "index", "kind", "name", "name_pieces", "pieces", "problem")

    def __init__(self, kind: PartKind, fields: Fields, index: int | None) -> None:
        self.kind, self.fields = kind, fields
        self.index = index  # the place that the stream gave it, if any
        self.id = self.name = ""
        self.name_pieces: list[str] = []
        self.pieces: list[str] = []  # of the text, or of the call's arguments
        self.problem: str | None = None

    def arguments(self) -> str:
        """The call's arguments, without what was sent again. Text that is in doubt is left as it came."""
        text = "".join(self.pieces)
        if text.find("{", 1) < 0 or is_object(text):
            return text
        return _single_object(text) or _single_object(_since_last_restart(self.pieces)) or text

    def has_whole_arguments(self) -> bool:
        last = next(filter(None, map(str.rstrip, reversed(self.pieces))), "")
        return last.endswith("}") and is_object(self.arguments())

    def has_no_arguments(self) -> bool:
        return self.arguments().strip() in ("", "{}")


class Drafts:
    """All parts of one reply, in order. `tool_names` are the offered tools' names on the wire."""

    def __init__(self, tool_names: Collection[str]) -> None:
        self.parts: list[Draft] = []
        self.calls: list[Draft] = []
        self.call_at: dict[int | None, Draft] = {}  # the latest call under each index
        self._call_with_id: dict[str, Draft] = {}
        self._tool_names = tool_names

    def begin(self, kind: PartKind, fields: Fields, index: int | None = None) -> Draft:
        """Add a part to the reply."""
        if len(self.parts) >= MAX_PARTS:
            raise ReplyError(f"the reply has passed the limit of {MAX_PARTS:,} calls and blocks")
        draft = Draft(kind, fields, index)
        self.parts.append(draft)
        if kind == "call":
            self.calls.append(draft)
        return draft

    def add_fragment(self, index: int | None, id: str, name: str, arguments: str) -> Draft:
        """Add a fragment to the call that it belongs to, which may be a new one, and return that call."""
        draft = self._call_continued_by(index, id, name, arguments) or self.begin("call", {}, index)
        self.extend(draft, id, name, arguments)
        self.call_at[index] = self._call_with_id[draft.id] = draft
        return draft

    def extend(self, draft: Draft, id: str, name: str, arguments: str) -> None:
        """Add a fragment to this call."""
        draft.id = draft.id or id
        if not draft.name:
            draft.name, draft.name_pieces = name, [name]
        elif name and (name != draft.name or not (name in self._tool_names or any(draft.pieces))):
            self._extend_name(draft, name)
        if arguments or not draft.pieces:
            draft.pieces.append(arguments)

    def _extend_name(self, draft: Draft, piece: str) -> None:
        if len(draft.name_pieces) >= MAX_NAME_PIECES:
            raise ReplyError(f"a call's name has passed the limit of {MAX_NAME_PIECES} pieces")
        draft.name_pieces.append(piece)
        draft.name = _since_last_restart(draft.name_pieces)
        if draft.name not in self._tool_names and (joined := "".join(draft.name_pieces)) in self._tool_names:
            draft.name = joined

    def _call_continued_by(self, index: int | None, id: str, name: str, arguments: str) -> Draft | None:
        if not self.calls:
            return None
        draft = self.call_at.get(index)
        with_id = self._call_with_id.get(id) if id else None
        if with_id and (not draft or draft.id != id) and (not name or with_id.index == index):
            draft = with_id
        if not name:
            return draft or (None if id else self.calls[-1])
        latest = draft or self.calls[-1]
        if not self._begins_a_tool_name(name) and self._begins_a_tool_name(latest.name + name):
            return latest
        if draft is None or not draft.name:
            return draft
        has_new_id = bool(id and draft.id and id != draft.id)
        if name != draft.name:
            return None if self._names_another_call(draft, name, id, has_new_id) else draft
        # Some servers repeat the name in every fragment, and some send every call under one index.
        may_be_first = arguments.lstrip()[:1] in ("", "{")
        if has_new_id or (index is None and not id):
            is_new = not arguments or (may_be_first and draft.has_whole_arguments())
        else:  # "{}" may only hold the place of the arguments that follow under the same id
            is_new = (
                may_be_first and draft.has_whole_arguments() and not (draft.id and draft.has_no_arguments())
            )
        return None if is_new else draft

    def _names_another_call(self, draft: Draft, name: str, id: str, has_new_id: bool) -> bool:
        """If not, the name is one more piece. In doubt it is, since the worst result is an unknown tool."""
        if draft.has_whole_arguments():
            return True
        if self._begins_a_tool_name(draft.name + name):
            return False
        if has_new_id:
            return self._begins_a_tool_name(name)
        both_are_tools = name in self._tool_names and draft.name in self._tool_names
        return not id and both_are_tools and not name.startswith(draft.name)

    def _begins_a_tool_name(self, text: str) -> bool:
        return text in self._tool_names or any(name.startswith(text) for name in self._tool_names)


def is_object(text: str) -> bool:
    """Is this the text of one JSON object?"""
    try:
        return isinstance(parse_json(text), dict)
    except ValueError:
        return False


def _since_last_restart(pieces: list[str]) -> str:
    """The pieces joined. A piece that begins with all the text so far replaces that text."""
    kept: list[str] = []
    size = 0
    for piece in pieces:
        if len(piece) >= size and piece.startswith("".join(kept)):
            kept, size = [], 0
        kept.append(piece)
        size += len(piece)
    return "".join(kept)


def _single_object(text: str) -> str | None:
    """The one object that a run of JSON values holds, if all the others are copies of it or empty."""
    try:
        values = list(_values_in(text))
        filled = [(value, written) for value, written in values if value != {}] or values
        first, written = filled[0]
        return written if is_object(written) and all(value == first for value, _ in filled) else None
    except (ValueError, RecursionError):
        return None


def _values_in(text: str) -> Iterator[tuple[Any, str]]:
    end = 0
    while (start := _skip_blanks(text, end).end()) < len(text):
        value, end = _decode_from(text, start)
        if isinstance(value, str):  # one gateway encodes its copy twice
            yield parse_json(value), value
        else:
            yield value, text[start:end]
