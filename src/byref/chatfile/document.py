"""A chat file on disk. A run only adds whole rounds, whoever else edits it and whenever we are killed.

While a round is open, the file's last line says so, in case the file is parted from its folder. That line is
no part of the file's fingerprint, and whatever is appended next takes its place.
"""

import os
import re
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from byref.chatfile.folder import JSON_FILE, Folder, replace_file, writing
from byref.chatfile.journal import VERSION, Fingerprint, Journal, JournalChange
from byref.chatfile.notes import Note
from byref.chatfile.reader import Transcript
from byref.chatfile.syntax import has_role_line, uses_short_names
from byref.chatfile.writer import BlockWriter, rounds, write
from byref.errors import UsageError
from byref.messages import Message
from byref.reading import decode, read_bytes, shown

MAX_CHAT_BYTES = 200_000_000
EDITED = "The file was edited during a run. What follows goes on from the text as it was before."
TOOLS_NAMED = 10  # in the note of an open round

_OPEN_ROUND = re.compile(rb'\r?\n(?:comment|c): byref 2 \{"open":[^\n]*\}\r?\n\Z')


def fingerprint(data: bytes, before: Fingerprint = (0, 0)) -> Fingerprint:
    return before[0] + len(data), zlib.crc32(data, before[1])


def _without_open_round(data: bytes) -> bytes:
    last_line = data.rfind(b"\n", 0, -1)
    found = _OPEN_ROUND.search(data, max(last_line - 1, 0))
    return data[: found.start()] if found else data


def is_chat_name(path: Path) -> bool:
    return path.suffix.lower() == ".chat"


class Document:
    """Call `read` first. Whoever writes has to hold `folder.locked()`."""

    def __init__(
        self, path: str | os.PathLike[str], notify: Callable[[str], None] = lambda text: None
    ) -> None:
        self.path = Path(path).resolve()
        self.name = shown(self.path)
        self.folder = Folder(self.path)
        self.journal = Journal(version=VERSION)
        self.has_journal = False
        self.text = ""  # as it was read
        self.fingerprint: Fingerprint = (0, 0)
        self.open_calls: dict[str, str] = {}  # by id, the text of the last calls, if they have no result
        self._notify = notify
        self._unwritten = b""  # the rest of an append that was cut short
        self._appended: list[tuple[str, str]] = []  # as written, and in a form that fits anywhere
        self._open_round_line = b""  # as the file ends with it
        self._marked: tuple[int, ...] | None = None  # the file's status when it last had that line
        self._take(b"", None)

    def check_is_chat(self) -> None:
        """Call this before writing, so that a slip of the hand leaves a file of another kind alone."""
        if not is_chat_name(self.path) and self.path.exists():
            text = decode(read_bytes(self.path, MAX_CHAT_BYTES), self.path)
            if text.strip() and not has_role_line(text):
                raise UsageError(f"{self.name} is no chat file, so nothing is written to it. Use NAME.chat.")

    def read(self) -> None:
        """A round that a killed run left half written counts as whole."""
        journal = self.folder.read_journal()
        status = self._status()
        data = read_bytes(self.path, MAX_CHAT_BYTES)
        self.journal, self.has_journal = journal or self.journal, journal is not None
        body, size = _without_open_round(data), self.journal.file[0]
        is_ours = fingerprint(body[:size]) == self.journal.file
        if self.journal.appending is not None:
            text = self.journal.appending.encode()
            if is_ours and text.startswith(body[size:]):
                self._unwritten = text[len(body) - size :]
            elif text.strip() not in body:
                self._unwritten = b"\n" + text
            self.journal.appending = None
        elif is_ours and self.journal.round and body[size:]:
            self._take(body[:size], status)  # for the style of the line
            if (line := self._line_for_open_round()).startswith(body[size:]):
                self._unwritten = line[len(body) - size :]
        self.text = self._take(body + self._unwritten if self._unwritten else data, status)
        self._open_round_line = data[len(body) :]

    def start(self, text: str) -> None:
        """Begin a new file. What an earlier chat of its name has left in the folder goes."""
        self.folder.keep_only(set(JSON_FILE.findall(text)))
        self._seen = self._status()
        self._append(text)

    def saved_from(self) -> int | None:
        """Where the text of the last `save` starts, if nobody has changed the file since."""
        saved = self.journal.saved
        return saved[0] if saved and saved[1] == self.fingerprint else None

    def save(self, messages: Sequence[Message], start: int | None) -> None:
        """Write a conversation in place of the bytes from `start` on, or else below all that is there."""
        kept = read_bytes(self.path, MAX_CHAT_BYTES)[:start] if self.text.strip() else b""
        if start is None and kept:
            kept += self._encoded("\n" * self._line_is_open + self.writer.block("comment", "---"))
        data = kept + self._encoded(write(messages, short=self._short, store=self.folder.put))
        self.fingerprint = fingerprint(data)
        self.journal.saved = len(kept), self.fingerprint
        self.journal.file = self.fingerprint
        self.folder.write_journal(self.journal)
        self._title_is_message = False
        replace_file(self.path, data + self._line_for_open_round(), durable=True)
        self.folder.keep_only({*JSON_FILE.findall(data.decode()), *self.journal.values.values()})

    def _encoded(self, text: str) -> bytes:
        return text.replace("\n", self._newline).encode()

    def expect_results(self, transcript: Transcript) -> None:
        """Take note of the calls at the file's end that wait for their results."""
        reply = next((message for message in reversed(transcript.messages) if message["role"] != "tool"), {})
        ids = [call["id"] for call in reply.get("tool_calls", ())]
        self.open_calls = {id: transcript.calls[id].text for id in ids if id not in transcript.results}

    def _take(self, data: bytes, status: tuple[int, ...] | None) -> str:
        whole, body = decode(data, self.path), _without_open_round(data)
        text = whole if body is data else decode(body, self.path)
        self.fingerprint, self._seen, self._open_round_line = fingerprint(body), status, data[len(body) :]
        self._newline = "\r\n" if "\r\n" in text[: text.find("\n") + 1] else "\n"
        self._line_is_open = bool(text) and not text.endswith("\n")
        self._title_is_message = bool(text.strip()) and not has_role_line(text)
        self._short: bool = uses_short_names(text)
        self.writer: BlockWriter = BlockWriter(self._short, self.folder.put)
        return whole

    def _status(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def write_journal(self) -> None:
        self.repair()
        self.journal.file = self.fingerprint
        self.folder.write_journal(self.journal)
        self._say_if_round_is_open()

    def add_to_journal(self, change: JournalChange) -> None:
        """Note a change to the round that `write_journal` wrote."""
        if change != JournalChange():
            self.journal.apply(change)
            self.folder.add_to_journal(change)
            self._say_if_round_is_open()

    def _line_for_open_round(self) -> bytes:
        """Empty unless the journal has a round that it would be a loss to ask for again."""
        calls = self.journal.round.calls if self.journal.round else []
        if all(call.finished and call.read_only for call in calls):
            return b""
        note: Note = {"open": calls[0].id, "tools": list({call.name: None for call in calls})[:TOOLS_NAMED]}
        if self._title_is_message:
            note["title"] = "user"
        return self._encoded("\n" + self.writer.note(note))

    def _say_if_round_is_open(self) -> None:
        """It says so again if an editor has saved the file without that line."""
        if self.journal.round is None or self.journal.appending is not None:
            return
        if (status := self._status()) == self._marked and status is not None:
            return
        if not (line := self._line_for_open_round()):
            return
        is_unedited = status == self._seen
        if is_unedited:
            has_line = bool(self._open_round_line)
        else:
            has_line = status is not None and line.strip() in read_bytes(self.path, MAX_CHAT_BYTES)
        if not has_line:
            with writing(self.path), self.path.open("ab") as file:
                file.write(line)
            self._open_round_line = line
        self._marked = self._status()
        if is_unedited:
            self._seen = self._marked

    def repair(self) -> None:
        if self._unwritten:
            self._write(self._unwritten)
            self._unwritten = b""
            self._take(read_bytes(self.path, MAX_CHAT_BYTES), self._seen)

    def append_prompt(self, text: str) -> None:
        """Append a user block whose mentions stay live."""
        self.catch_up()
        self._title_is_message = False
        self._append("\n" * bool(self.fingerprint[0]) + self.writer.block("user", text))

    def append(self, messages: Sequence[Message]) -> None:
        """Append messages, without labels. The first may be a reply whose calls are in the file already."""
        self.catch_up()
        text, whole = "", None
        reply, results = next(rounds(messages))
        if calls := [call for call in reply.get("tool_calls") or () if call["id"] in self.open_calls]:
            whole = write(messages, short=self._short, store=self.folder.put)
            new = [result for result in results if result["tool_call_id"] in self.open_calls]
            text = (
                self.writer.answers(calls, [self.open_calls[call["id"]] for call in calls], new)
                if new
                else ""
            )
            messages = messages[1 + len(results) :]
        elif reply["role"] == "user" and self.fingerprint[0]:
            text = "\n"
        if not calls or new:
            self.open_calls = {}
        self._append(text + write(messages, short=self._short, store=self.folder.put), whole)

    def catch_up(self, *, more_follows: bool = True) -> None:
        """If someone has changed the file, keep their text, and add again what it lacks of ours."""
        self.repair()
        if (status := self._status()) == self._seen:
            return
        before = self.fingerprint
        text = self._take(read_bytes(self.path, MAX_CHAT_BYTES) if status else b"", status)
        if self.fingerprint == before:
            return
        self.open_calls = {}
        # An editor that saves what it loaded before our last rounds takes them out again.
        text, position, kept, lost = text.replace("\r\n", "\n"), 0, [], []
        for written, whole in self._appended:
            if (found := text.find(written.strip(), position)) < 0:
                lost.append(whole)
            else:
                position = found + len(written.strip())
                kept.append((written, whole))
        if not (lost or more_follows):
            return
        self._notify(
            f"{self.name} was edited during the run. The edit is kept, and the run's text follows it."
        )
        self._write_whole(self.writer.block("comment", EDITED) + "".join(lost))
        self._appended = kept + [(whole, whole) for whole in lost]

    def _append(self, text: str, whole: str | None = None) -> None:
        self._write_whole(text)
        self._appended.append((text, whole or text))

    def _write_whole(self, text: str) -> None:
        if self._title_is_message:
            text = self.writer.note({"title": "user"}) + text
        data = self._encoded("\n" * self._line_is_open + text)
        self.journal.appending = data.decode()
        self.write_journal()
        self._write(data)
        self.fingerprint = fingerprint(data, self.fingerprint)
        self._line_is_open = self._title_is_message = False
        self.journal.appending = None
        self.write_journal()

    def _write(self, data: bytes) -> None:
        with writing(self.path), self.path.open("ab") as file:
            if self._open_round_line and self._status() == self._seen:
                file.truncate(file.tell() - len(self._open_round_line))
            file.write(data)
        self._seen, self._open_round_line = self._status(), b""
