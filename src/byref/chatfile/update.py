"""`byref test --update`: puts new results into a chat file, and leaves every other line as it is."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

from byref.chatfile.document import Document
from byref.chatfile.folder import replace_file
from byref.chatfile.notes import Note, NoteEntry, parse_note
from byref.chatfile.replay import Outcome
from byref.chatfile.script import Script
from byref.chatfile.syntax import Block, unescape_mentions
from byref.errors import UsageError
from byref.messages import EXTRA, Message
from byref.refs.labels import unlabelled
from byref.tools.rendering import show
from byref.values.credentials import MASK
from byref.values.storage import NotStorable, store


def update(script: Script, outcomes: Iterable[Outcome]) -> None:
    """The caller holds the folder's lock."""
    document = script.document
    assert document is not None
    notes: dict[str, tuple[Block, Note, NoteEntry]] = {}
    for block in script.blocks:
        if block.role == "comment" and (note := parse_note(block)):
            entries = note.get("calls") or note.get("above") or ()
            notes |= {entry["id"]: (block, note, entry) for entry in entries if "id" in entry}

    edits: dict[int, tuple[int, str]] = {}  # by first line: the last line, and the new text
    for outcome in outcomes:
        old = script.transcript.results[outcome.call["id"]]
        if old.source != document.name or old.content not in (None, unescape_mentions(old.text)):
            raise old.error("This result is in an included file. Update that file itself.")
        if MASK in old.text:
            raise old.error(
                "An update could put back the credential that this result masks. Edit it by hand."
            )
        noted = notes.get(outcome.call["id"])
        result = _result(outcome, document, noted[2].get("ref") if noted else None)
        _, [entry], [text] = document.writer.calls([outcome.call], [result], [outcome.block.text])
        edits[old.line] = old.text_line + old.text.count("\n") if old.text else old.line, text
        if noted:
            block, note, former = noted
            fields: Any = former
            fields.clear()
            fields.update(entry)
            edits[block.line] = block.text_line, document.writer.note(note)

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
        if not ran.failure and isinstance(ran.content, str):
            result["content"] = show(outcome.value, None).content
    elif not ran.exact and not ran.failure:
        with contextlib.suppress(NotStorable):
            extra["stored"] = document.folder.put(store(outcome.value, document.folder.blobs))
    return result
