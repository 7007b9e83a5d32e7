"""Messages to the text of a chat file. `reader.parse` gives the same messages back."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

from byref.chatfile.notes import EXTRA_FIELDS, Note, NoteEntry, checksum, format_note
from byref.chatfile.syntax import (
    CALL_NAME,
    SHORT,
    dump_arguments,
    escape_mentions,
    escape_roles,
    parse_call,
)
from byref.errors import UsageError
from byref.messages import EXTRA, Message, ToolCall, text_of
from byref.values.jsonform import encodable
from byref.values.written_json import parse_json

StoreJson = Callable[[dict[str, Any]], str]
"""Stores JSON beside the chat file and returns the name that it has there."""

MAX_INLINE_FIELD = 120
NOT_RUN = "This call was cancelled and did not run."

# Editors and Tune take these for line breaks, or the file for a binary one.
_UNSAFE_CHARACTERS = re.compile("\r\n?|[\0\u2028\u2029]")
_SPEAKER = re.compile(r"[\w.-]+(?: [\w.-]+)*")


def write(messages: Iterable[Message], *, short: bool = False, store: StoreJson | None = None) -> str:
    """The text for these messages. Results are written in the order of their calls.

    Without `store` the text stands alone, and images and providers' own data make long comments.
    """
    writer, previous = BlockWriter(short, store), None
    parts = []
    for message, results in rounds(messages):
        if message.get("tool_calls"):
            apart = (
                previous is not None and previous["role"] == "assistant" and not previous.get("tool_calls")
            )
            parts.append(writer.round(message, results, apart=apart))
        else:
            parts.append(("\n" if parts and message["role"] == "user" else "") + writer.message(message))
        previous = message
    return "".join(parts)


def rounds(messages: Iterable[Message]) -> Iterator[tuple[Message, list[Message]]]:
    """Each message that is no result, with the results that follow it."""
    head, results = None, list[Message]()
    for message in messages:
        if message["role"] != "tool":
            if head is not None:
                yield head, results
            head, results = message, []
        elif head is not None and head.get("tool_calls"):
            results.append(message)
        else:
            raise _result_without_call(message)
    if head is not None:
        yield head, results


def _result_without_call(result: Message) -> UsageError:
    return UsageError(f"The result for {result['tool_call_id']!r} does not follow a call with that id.")


def unanswered(call: dict[str, Any], ref: str | None = None) -> Message:
    """The result that stands in for a missing one."""
    extra = {"tool": call["function"]["name"], "error": True, "failure": "skipped"}
    extra |= {"ref": ref} if ref else {}
    return {"role": "tool", "tool_call_id": call["id"], "content": NOT_RUN, EXTRA: extra}


class BlockWriter:
    def __init__(self, short: bool = False, store: StoreJson | None = None) -> None:
        self._short = short
        self._store = store

    def block(self, role: str, text: str, speaker: str | None = None) -> str:
        """One block. Role lines in the text are escaped, and mentions are not."""
        head = (SHORT[role] if self._short else role) + (f"({speaker}):" if speaker else ":")
        gap = " " if self._short or role in ("tool_call", "comment") else "\n"
        return f"{head}{gap}{escape_roles(text)}\n" if text else f"{head}\n"

    def note(self, note: Note) -> str:
        return self.block("comment", format_note(note))

    def message(self, message: Message) -> str:
        """A message without calls."""
        role = message["role"]
        text, speaker, entry = _describe(message)
        if not text:
            entry["content"] = message.get("content")  # an empty block alone is no message
        note = self.note(cast(Note, {role: self._finish(entry, checksum(text))})) if entry else ""
        return note + self.block(role, text, speaker)

    def round(self, reply: Message, results: Sequence[Message], *, apart: bool = False) -> str:
        """A reply with calls, and as many of their results as there are.

        Its extra data may list the ids of `masked` calls, and the `names` by id of calls that are yet to run.
        """
        extra = dict(reply.get(EXTRA) or {})
        masked, names = extra.pop("masked", ()), extra.pop("names", {})
        text, speaker, entry = _describe(reply | {EXTRA: extra})
        calls, entries, answers = self.calls(reply["tool_calls"], results)
        for each in entries:
            if each["id"] in masked:
                each["masked"] = True
            if each["id"] in names:
                each["ref"] = names[each["id"]]
        note: Note = {"calls": entries}
        if entry:
            note["assistant"] = self._finish(entry, checksum("\n".join([text, *calls])))
        if apart and not (text or speaker):
            note["apart"] = True
        opening = self.block("assistant", text, speaker) if text or speaker else ""
        return (
            opening
            + self.note(note)
            + "".join(self.block("tool_call", call) for call in calls)
            + "".join(answers)
        )

    def answers(
        self, calls: Sequence[dict[str, Any]], written: Sequence[str], results: Sequence[Message]
    ) -> str:
        """The results for calls that are in the file already, with the texts `written`."""
        _, entries, answers = self.calls(calls, results, written)
        return "".join(answers) + self.note({"above": entries})

    def calls(
        self, calls: Sequence[dict[str, Any]], results: Sequence[Message], written: Sequence[str] = ()
    ) -> tuple[list[str], list[NoteEntry], list[str]]:
        """Each call's text and entry, and the blocks of the results."""
        waiting: dict[str, list[Message]] = {}
        for result in results:
            waiting.setdefault(result["tool_call_id"], []).append(result)
        texts, entries, answers, left = [], [], [], len(results)
        for index, call in enumerate(calls):
            text, exact = _call_text(call)
            if written and written[index] != text:
                text, exact = written[index], True
            entry: NoteEntry = {"id": call["id"]}
            check = checksum(text)
            if left:
                own = waiting.get(call["id"])
                left -= bool(own)
                result = own.pop(0) if own else unanswered(call)  # results pair with calls by position
                shown, speaker, details = _describe(result, call["function"]["name"])
                entry.update(details)
                check += checksum(shown)
                answers.append(self.block("tool_result", shown, speaker))
            if not exact:
                entry["call"] = call
            texts.append(text)
            entries.append(self._finish(entry, check))
        if left:
            raise _result_without_call(next(own[0] for own in waiting.values() if own))
        return texts, entries, answers

    def _finish(self, entry: NoteEntry, check: str) -> NoteEntry:
        if self._store:
            fields = cast(dict[str, Any], entry)
            names = [name for name in ("native", "content", "call", "keys", "extra") if name in fields]
            if long := [name for name in names if len(json.dumps(fields[name])) > MAX_INLINE_FIELD]:
                entry["more"] = self._store({name: fields.pop(name) for name in long})
        entry["check"] = check
        return entry


def _safe_text(text: str) -> str:
    return encodable(
        _UNSAFE_CHARACTERS.sub(lambda match: "\ufffd" if match[0] == "\0" else "\n", text)
    ).strip()


def _describe(message: Message, tool: str | None = None) -> tuple[str, str | None, NoteEntry]:
    """The text and the speaker of a message's block, and what has to be noted to get the message back."""
    extra = dict(message.get(EXTRA) or {})
    if tool is not None and extra.setdefault("tool", None) == tool:
        del extra["tool"]
    entry = cast(NoteEntry, {name: extra.pop(name) for name in EXTRA_FIELDS if name in extra})
    if extra:
        entry["extra"] = extra

    own = ("role", "content", EXTRA, "tool_call_id" if tool is not None else "")
    keys = {key: value for key, value in message.items() if key not in own}
    if keys.get("tool_calls"):
        del keys["tool_calls"]
    name = keys.get("name")
    speaker = keys.pop("name") if isinstance(name, str) and _SPEAKER.fullmatch(name) else None
    if keys:
        entry["keys"] = keys

    content = message.get("content")
    text = _safe_text(text_of(content))
    if content != (text or (None if message.get("tool_calls") else "")):
        core = content.strip() if isinstance(content, str) else ""
        if isinstance(content, str) and core and core in (text, text.replace("\n", "\r\n")):
            if core != text:
                entry["crlf"] = True
            if core != content:
                entry["pad"] = (
                    content[: len(content) - len(content.lstrip())],
                    content[len(content.rstrip()) :],
                )
        else:
            entry["content"] = content
    return text if message["role"] == "assistant" else escape_mentions(text), speaker, entry


def _call_text(entry: dict[str, Any]) -> tuple[str, bool]:
    """The text of a call's block, and whether reading it gives exactly this call."""
    call = ToolCall.from_dict(entry)
    name = "_".join(CALL_NAME.findall(call.name)) or "_"
    try:
        arguments = parse_json(call.arguments)
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        return _safe_text(f"{name}\n{call.arguments}"), False

    def header(arguments: dict[str, Any], spaced: bool) -> str:
        return f"{name} {dump_arguments(arguments, spaced=spaced)}" if arguments else name

    spellings = [name if call.arguments == "{}" else f"{name} {call.arguments}"]
    if isinstance(body := arguments.get("text"), str):
        rest = {key: value for key, value in arguments.items() if key != "text"}
        spellings[:0] = [f"{header(rest, spaced)}\n{body}" for spaced in (False, True)]
    for spelling in spellings:
        whole_header = spelling is not spellings[-1] or "\n" not in spelling
        if (
            whole_header
            and _safe_text(spelling) == spelling
            and ToolCall(call.id, *parse_call(spelling)).to_dict() == entry
        ):
            return spelling, True
    return (f"{name} {json.dumps(arguments)}" if arguments else name), False
