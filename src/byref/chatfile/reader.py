"""Blocks to messages. Nothing here resolves or runs anything."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, cast

import msgspec
from msgspec import Struct, field

from byref.chatfile.notes import EXTRA_FIELDS, Note, NoteEntry, checksum, parse_note
from byref.chatfile.syntax import Block, parse_call, sections, split_blocks, unescape_mentions
from byref.messages import EXTRA, Content, Message, to_block
from byref.values.rows import read_json_or_rows

Fetch = Callable[[str], Any]
"""Gives the JSON that the writer's `store` stored under a name, or None if it is gone."""


class Transcript(Struct):
    """One conversation, as a file holds it."""

    messages: list[Message] = field(default_factory=list)
    calls: dict[str, Block] = field(default_factory=dict)  # by call id
    results: dict[str, Block] = field(default_factory=dict)  # by call id
    names: dict[str, str] = field(default_factory=dict)  # by call id, also where the result was deleted
    entries: dict[str, tuple[Block, int]] = field(default_factory=dict)  # by call id: note and position
    prompts: dict[int, Block] = field(default_factory=dict)  # the user's, by their position in `messages`
    comments: list[tuple[int, Block]] = field(default_factory=list)  # each with the messages above it
    last_number: int = 0  # of any result name that a note mentions
    open_round: tuple[Block, str] | None = None  # the note of one that has no results, and its first call


def parse(text: str, source: str = "<chat>") -> list[Message]:
    """The messages of the text's last conversation, with mentions left as they were written."""
    return read(conversation(text, source)).messages


def conversation(text: str, source: str = "<chat>", *, titled: bool = False) -> list[Block]:
    """The blocks of the text's last conversation.

    A text without a role line is what the user says, unless it is `titled`: a block is about to follow it.
    """
    title, *blocks = split_blocks(text, source)
    marked = blocks and blocks[0].role == "comment" and "title" in (parse_note(blocks[0]) or {})
    if marked or not (blocks or titled):
        title.role = "user"
        blocks.insert(0, title)
    return sections(blocks)[-1]


def read(blocks: Iterable[Block], fetch: Fetch | None = None) -> Transcript:
    reader = _TranscriptReader(fetch)
    for block in blocks:
        reader.take(block)
    reader.close_group()
    return reader.transcript


class _TranscriptReader:
    def __init__(self, fetch: Fetch | None) -> None:
        self.transcript = Transcript()
        self._fetch = fetch
        self._note: Note = {}  # for the next block
        self._last_reply: Block | None = None  # an assistant's block that calls may still join
        self._named: set[tuple[str | None, ...]] = set()
        self._repeats: Counter[str] = Counter()
        # The group of calls that is open:
        self._group_note: Note = {}
        self._calls: list[Block] = []
        self._results: list[Block] = []
        self._above: list[NoteEntry] = []
        self._places: dict[int, tuple[Block, int, NoteEntry]] = {}  # by the identity of a call's entry

    def take(self, block: Block) -> None:
        role = block.role
        if role == "comment":
            self._take_note(block)
        elif role == "tool_call":
            # A call joins a group that is partly answered, unless we wrote it as the start of another.
            if self._calls and (len(self._results) == len(self._calls) or "calls" in self._note):
                self.close_group()
            if not self._calls:
                self._group_note = self._note
            self._calls.append(block)
            self._note = {}
        elif role == "tool_result":
            if len(self._results) == len(self._calls):
                raise block.error(
                    "This tool_result has no tool_call to answer. Add the call, or delete the result."
                )
            self._results.append(block)
            self.transcript.open_round = None
        elif role == "audio":
            raise block.error(
                "Audio blocks are not supported. Make it an assistant block with the transcript."
            )
        elif role != "error":
            self.close_group()
            entry = None if "calls" in self._note else cast(NoteEntry | None, self._note.get(role))
            message = self._message(role, block, entry, checksum(block.text) if entry else "")
            self._note, self._last_reply = {}, None
            if message["content"] or (entry and entry.get("check") == checksum("")) or block.speaker:
                if role == "user":
                    self.transcript.prompts[len(self.transcript.messages)] = block
                self.transcript.messages.append(message)
                self._last_reply = block if role == "assistant" else None

    def _take_note(self, block: Block) -> None:
        note = parse_note(block)
        if note is None or "\n" in block.text:  # A person may type below our line.
            above = len(self.transcript.messages) + bool(self._calls and not self._last_reply)
            self.transcript.comments.append((above, block))
        if note is None:
            return
        if "open" in note:
            self.transcript.open_round = block, note["open"]
            return
        for position, entry in enumerate(note.get("calls") or note.get("above") or ()):
            self._places[id(entry)] = block, position, entry
            if (digits := entry.get("ref", "")[1:]).isdecimal() and len(digits) < 16:
                self.transcript.last_number = max(self.transcript.last_number, int(digits))
        if "above" not in note:
            self._note = note
        elif self._calls:
            self._above += note["above"]

    def close_group(self) -> None:
        if not self._calls:
            return
        blocks, note, transcript = self._calls, self._group_note, self.transcript
        checks = [checksum(block.text) for block in blocks]
        entries = _match(checks, note.get("calls", []))
        if not self._results:
            entries = _with_names_kept(entries, note.get("calls", []))
        if self._above:
            later = _match(checks, self._above, from_end=True)
            entries = [new or old for new, old in zip(later, entries, strict=True)]
        entries = [self._with_stored_fields(entry) for entry in entries]
        calls = [self._call(*each) for each in zip(blocks, entries, checks, strict=True)]

        said = None if note.get("apart") else self._last_reply
        if said:
            transcript.messages.pop()
        else:
            said = Block("assistant", "", blocks[0].source, blocks[0].line)
        own = note.get("assistant") if "calls" in note else None
        check = checksum("\n".join([said.text, *(block.text for block in blocks)])) if own else ""
        reply = self._message("assistant", said, own, check, empty=None)
        reply["tool_calls"] = calls
        if masked := [call["id"] for call, entry in zip(calls, entries, strict=True) if entry.get("masked")]:
            reply.setdefault(EXTRA, {})["masked"] = masked
        transcript.messages.append(reply)

        for call, entry, answer in zip(calls, entries, _pair(entries, self._results), strict=True):
            if place := self._places.pop(id(entry), None):
                transcript.entries[call["id"]] = place[:2]
            ref = entry.pop("ref", None)
            # A pasted copy of a round loses its result names, which stay with the original.
            # If two different calls have one name, both keep it, and the chat reports that.
            if ref and (identity := (ref, entry.get("id"), entry.get("check"))) not in self._named:
                self._named.add(identity)
                transcript.names[call["id"]] = entry["ref"] = ref
            if answer:
                transcript.messages.append(self._result(call, entry, *answer))
        self._calls, self._results, self._above, self._last_reply = [], [], [], None

    def _call(self, block: Block, entry: NoteEntry, check: str) -> dict[str, Any]:
        call = entry.get("call")
        match call:
            case {"function": {"name": str()}}:
                pass
            case _:
                try:
                    name, arguments = parse_call(block.text)
                except ValueError as error:
                    raise block.error(str(error)) from None
                call = {"id": "", "type": "function", "function": {"name": name, "arguments": arguments}}
        assert call is not None
        # An id made from the call's text stays its own when other calls are deleted or moved.
        call["id"] = stem = entry.get("id") or f"call_{check}"
        while call["id"] in self.transcript.calls:
            self._repeats[stem] += 1
            call["id"] = f"{stem}_{self._repeats[stem] + 1}"
        self.transcript.calls[call["id"]] = block
        return call

    def _result(self, call: dict[str, Any], entry: NoteEntry, block: Block, check: str) -> Message:
        self.transcript.results[call["id"]] = block
        check = entry.get("check", "")[:6] + check
        message = self._message("tool", block, entry, check)
        message["tool_call_id"] = call["id"]
        extra = message.setdefault(EXTRA, {})
        if entry and entry.get("check") != check:
            # The edited text is the value now, unless it was only a preview. A call that never ran stays so.
            if "ref" in entry:
                extra["ref"] = entry["ref"]
            if entry.get("failure") == "denied":
                extra["failure"] = "denied"
            if isinstance(message["content"], str) and ("form" in entry or entry.get("error")):
                is_json = entry.get("form") != "text" and _is_json(message["content"])
                extra["form"] = "json" if is_json else "text"
        if extra.setdefault("tool", call["function"]["name"]) is None:
            del extra["tool"]
        if not extra:
            del message[EXTRA]
        return message

    def _message(
        self, role: str, block: Block, entry: NoteEntry | None, check: str, empty: str | None = ""
    ) -> Message:
        content: Content | None = block.content
        if content is None:
            content = block.text if role == "assistant" else unescape_mentions(block.text)
        message: Message = {"role": role, "content": content or empty}
        if block.speaker:
            message["name"] = block.speaker
        if not entry:
            return message
        entry = self._with_stored_fields(entry)
        if entry.get("check") != check:
            exact = entry.get("content")
            if (
                images := [part for part in exact if part.get("type") != "text"]
                if isinstance(exact, list)
                else []
            ):
                parts = content if isinstance(content, list) else [to_block(content)] if content else []
                message["content"] = parts + images
            return message
        if "content" in entry:
            message["content"] = entry["content"]
        elif isinstance(content, str) and content:
            lead, trail = entry.get("pad", ("", ""))
            message["content"] = (
                lead + (content.replace("\n", "\r\n") if entry.get("crlf") else content) + trail
            )
        fields = cast(dict[str, Any], entry)
        if extra := {name: fields[name] for name in EXTRA_FIELDS if name in fields} | entry.get("extra", {}):
            message[EXTRA] = extra
        return entry["keys"] | message if "keys" in entry else message

    def _with_stored_fields(self, entry: NoteEntry) -> NoteEntry:
        """The entry with the fields that were too long for a comment."""
        if name := entry.pop("more", None):
            try:
                entry.update(msgspec.convert(self._fetch(name) if self._fetch else None, NoteEntry))
            except msgspec.ValidationError:
                entry.pop("form", None)  # the text may not be the exact value
        return entry


def _match(checks: list[str], entries: list[NoteEntry], *, from_end: bool = False) -> list[NoteEntry]:
    """Each call's entry, or an empty one. Equal calls keep theirs only if their number is the same."""
    noted = [entry.get("check", "")[:6] for entry in entries]
    if from_end and noted == checks[len(checks) - len(noted) :]:
        return [{} for _ in range(len(checks) - len(noted))] + entries  # type: ignore[return-value]
    if noted == checks:
        return entries
    by_check: dict[str, list[NoteEntry]] = {}
    for check, entry in zip(reversed(noted), reversed(entries), strict=True):
        by_check.setdefault(check, []).append(entry)
    sure = {check for check, count in Counter(checks).items() if len(by_check.get(check, ())) == count}
    return [by_check[check].pop() if check in sure else {} for check in checks]


def _with_names_kept(matched: list[NoteEntry], noted: list[NoteEntry]) -> list[NoteEntry]:
    """A call that is yet to run keeps its name through an edit, if no call has come, gone or moved."""
    if len(matched) != len(noted) or any(
        own and own is not old for own, old in zip(matched, noted, strict=True)
    ):
        return matched
    return [
        own or ({"ref": old["ref"]} if "ref" in old else {}) for own, old in zip(matched, noted, strict=True)
    ]


def _pair(entries: list[NoteEntry], results: list[Block]) -> list[tuple[Block, str] | None]:
    """Each call's result and its checksum: the one that was written for it, or else the next in order."""
    checks = [checksum(block.text) for block in results]
    noted = [entry.get("check", "")[6:] for entry in entries]
    if noted == checks:
        return list(zip(results, checks, strict=True))
    paired: list[tuple[Block, str] | None] = [None] * len(entries)
    moved, unmatched = [], []
    for index, answer in enumerate(zip(results, checks, strict=True)):
        if answer[1] == noted[index]:
            paired[index] = answer
        else:
            moved.append(answer)
    owners: dict[str, list[int]] = {}
    for index in reversed(range(len(noted))):
        if not paired[index]:
            owners.setdefault(noted[index], []).append(index)
    for answer in moved:
        if owners.get(answer[1]):
            paired[owners[answer[1]].pop()] = answer
        else:
            unmatched.append(answer)
    rest = iter(unmatched)
    return [answer or next(rest, None) for answer in paired]


def _is_json(text: str) -> bool:
    try:
        read_json_or_rows(text)
    except ValueError:
        return False
    return True
