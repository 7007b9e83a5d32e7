"""`byref test --update`: puts new results into a chat file, and leaves every other line as it is."""

import contextlib
import re
from collections.abc import Iterable

from byref.chatfile.document import Document
from byref.chatfile.folder import replace_file
from byref.chatfile.notes import Note, NoteEntry, parse_note
from byref.chatfile.replay.results import Outcome
from byref.chatfile.script import Script
from byref.chatfile.syntax import Block, unescape_mentions
from byref.errors import UsageError
from byref.messages import EXTRA, Message
from byref.refs.labels import unlabelled
from byref.tools.rendering import show
from byref.values.credentials import MASK
from byref.values.digests import digest
from byref.values.storage import NotStorable, store

Edits = dict[int, tuple[int, str]]  # by first line: the last line, and the new text


def update(script: Script, outcomes: Iterable[Outcome]) -> None:
    """Store the result of each call that ran and did not pass. The caller holds the folder's lock."""
    document, transcript = script.document, script.transcript
    assert document is not None
    changed = [outcome for outcome in outcomes if outcome.ran and outcome.status != "passed"]
    if not changed:
        return
    edits: Edits = {}
    notes = _NoteEditor(script)
    for outcome in changed:
        stored = outcome.stored
        old = transcript.results[stored.call.id]
        if old.source != document.name or old.content not in (None, unescape_mentions(old.text)):
            raise old.error("This result is in an included file. Update that file itself.")
        if MASK in old.text:
            raise old.error(
                "An update could put back the credential that this result masks. Edit it by hand."
            )
        result = _result(outcome, document, transcript.names.get(stored.call.id))
        _, [entry], [text] = document.writer.calls([stored.entry], [result], [stored.block.text])
        edits[old.line] = old.text_line + old.text.count("\n") if old.text else old.line, text
        notes.replace(stored.call.id, entry)
    notes.take_names_from_copies()
    for block, note in notes.changed.values():
        edits[block.line] = block.text_line, document.writer.note(note)
    _apply(edits, document)
    for outcome in changed:
        outcome.status, outcome.reason = "updated", "its whole value is stored now"


class _NoteEditor:
    """Finds a call's entry by its place in the file, since a pasted copy of a round has the same ids."""

    def __init__(self, script: Script) -> None:
        self._script, self._transcript = script, script.transcript
        self._read: dict[int, tuple[Block, Note]] = {}  # by line
        self.changed: dict[int, tuple[Block, Note]] = {}

    def _entry(self, call_id: str) -> NoteEntry | None:
        block, position = self._transcript.entries.get(call_id, (None, 0))
        if block is None or block.source != self._script.name:
            return None
        if block.line not in self._read:
            self._read[block.line] = block, parse_note(block) or {}
        note = self._read[block.line][1]
        return (note.get("calls") or note["above"])[position]

    def replace(self, call_id: str, entry: NoteEntry) -> None:
        if self._entry(call_id) is not None:
            block, position = self._transcript.entries[call_id]
            _, note = self.changed[block.line] = self._read[block.line]
            (note.get("calls") or note["above"])[position] = entry

    def take_names_from_copies(self) -> None:
        """A copy is known by being the same as its original. Once they differ, both would claim the name."""
        for call_id in self._transcript.entries.keys() - self._transcript.names.keys():
            if (entry := self._entry(call_id)) and entry.pop("ref", None):
                self.replace(call_id, entry)


def _apply(edits: Edits, document: Document) -> None:
    data = document.path.read_bytes()
    if data.decode("utf-8-sig") != document.text:
        raise UsageError(f"{document.name} was edited during the test, so it was not updated.")
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", document.text)
    for first, (last, text) in sorted(edits.items(), reverse=True):
        lines[first - 1 : last] = [text.replace("\n", "\r\n") if lines[first - 1].endswith("\r\n") else text]
    mark = "\ufeff" if data.startswith("\ufeff".encode()) else ""
    replace_file(document.path, (mark + "".join(lines)).encode(), durable=True)


def _result(outcome: Outcome, document: Document, ref: str | None) -> Message:
    ran = outcome.ran
    assert ran is not None
    result = ran.to_message()
    result["content"], extra = unlabelled(result), result[EXTRA]
    if ref is None:  # without a name there is no reference, so the file holds the whole result
        result[EXTRA] = {key: value for key, value in extra.items() if key not in ("ref", "form")}
        if not ran.failure and isinstance(ran.content, str) and outcome.value is not None:
            result["content"] = show(outcome.value, None).content
    elif not ran.exact and not ran.failure:
        if whole := digest(outcome.value):
            extra["digest"] = whole
        with contextlib.suppress(NotStorable):
            extra["stored"] = document.folder.put(store(outcome.value, document.folder.blobs))
    return result
