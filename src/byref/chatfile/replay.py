"""Replays a chat file: its model's turns for `ScriptedModel`, and its calls for `byref test`."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from byref import bridge
from byref.chatfile.document import Document
from byref.chatfile.reader import conversation, read
from byref.chatfile.script import Script
from byref.chatfile.syntax import Block
from byref.chatfile.writer import rounds
from byref.errors import suggestion
from byref.events import CallFinished, Event
from byref.files import without_files
from byref.messages import EXTRA, Content, Message, Reply, ToolCall, text_of
from byref.refs.labels import exact_value
from byref.refs.results import FAILED, Entry
from byref.tools import read_result
from byref.tools.built_in import BuiltIn
from byref.tools.rendering import show
from byref.tools.tool import Tool
from byref.values.credentials import MASK, Masker
from byref.values.jsonform import to_json
from byref.values.previews import preview
from byref.values.rows import read_json_or_rows
from byref.values.storage import NotStorable, comparable_text, restore, store
from byref.workspace.base import BaseWorkspace
from byref.workspace.calls import CallRecord
from byref.workspace.hooks import Call
from byref.workspace.options import Config
from byref.workspace.scheduler import Caller, Scheduler
from byref.workspace.state import OpenRound

_NUMBERED = re.compile(r"(?<!\$)\$`(r\d+)\b")
_NEVER_RAN = {
    "denied": "it was denied",
    "skipped": "it did not run",
    "invalid": "it did not run",
    "unknown": "its outcome is unknown",
    "timeout": "its outcome is unknown",
}


def turns_from_chat(path: str | os.PathLike[str]) -> list[Reply]:
    """The model's turns. A new chat counts its calls from r1, so references are renumbered to match."""
    document = Document(path)
    document.read()
    transcript = read(conversation(document.text, document.name), document.folder.fetch)
    names = {
        transcript.names[call_id]: f"r{number}"
        for number, call_id in enumerate(transcript.calls, 1)
        if call_id in transcript.names
    }

    def renumbered(entry: dict[str, Any]) -> ToolCall:
        call = ToolCall.from_dict(entry)
        # No call is named r0, so a reference to a deleted round fails.
        arguments = _NUMBERED.sub(lambda found: f"$`{names.get(found[1], 'r0')}", call.arguments)
        return ToolCall(call.id, call.name, arguments) if names else call

    return [
        Reply(text=text_of(message["content"]), tool_calls=[*map(renumbered, message.get("tool_calls", ()))])
        for message in transcript.messages
        if message["role"] == "assistant"
    ]


@dataclass
class Outcome:
    """What became of one call. With `expected` and `actual` unequal, its result differs."""

    call: dict[str, Any]
    block: Block
    skipped: str | None = None  # the reason
    expected: str = ""
    actual: str = ""
    ran: CallRecord | None = None
    value: Any = None  # what it returned

    @property
    def differs(self) -> bool:
        return self.expected != self.actual


def replay(
    script: Script, tools: Sequence[Tool], allow: Collection[str], varying: Sequence[re.Pattern[str]]
) -> Iterator[Outcome]:
    """Run the calls that may run, one by one, and compare each result with the stored one."""
    checker = _Checker(script, tools, allow, varying)
    for reply, results in rounds(script.transcript.messages):
        stored = {result["tool_call_id"]: result for result in results}
        for call in reply.get("tool_calls", ()):
            yield checker.check(
                call, stored.get(call["id"]), call["id"] in reply.get(EXTRA, {}).get("masked", ())
            )


def varying_in(script: Script) -> list[re.Pattern[str]]:
    """The patterns of the file's `comment: byref ignore PATTERN` lines."""
    patterns = []
    for block in script.blocks:
        for line in re.finditer(r"(?m)^byref ignore +(.+)", block.text) if block.role == "comment" else ():
            try:
                patterns.append(re.compile(line[1].strip()))
            except re.error as error:
                raise block.error(f"This is no regular expression: {error}.", line.start()) from None
    return patterns


class _Checker:
    def __init__(
        self,
        script: Script,
        tools: Sequence[Tool],
        allow: Collection[str],
        varying: Sequence[re.Pattern[str]],
    ) -> None:
        assert script.document is not None
        self._transcript, self._folder = script.transcript, script.document.folder
        self._allow, self._varying = allow, varying
        # All count as deferred, so that `call_tool` finds any that was deferred when the file was written.
        offered = {
            tool.name: tool.with_options(defer=True) for tool in tools if tool.name != read_result.NAME
        }
        self._needs_leave = {tool.name for tool in tools if tool.approve or not tool.read_only}
        self._workspace = BaseWorkspace(Config(tools=offered, approve=_allowed), references=True)
        self._results = self._workspace.results
        self._results.next_number = script.transcript.last_number + 1
        self._unavailable: set[str] = set()
        for name, blob in script.document.journal.values.items():
            if self._results.number_of(name) is None:
                self._keep_stored(name, {EXTRA: {"stored": blob}, "content": ""})

    def check(self, entry: dict[str, Any], stored: Message | None, masked: bool) -> Outcome:
        call, block = ToolCall.from_dict(entry), self._transcript.calls[entry["id"]]
        # In a file that was written by hand, calls are named by their order.
        ref = self._transcript.names.get(call.id) or self._results.name_at()
        reason = self._reason_to_skip(call, stored, masked)
        if reason is None and call.name not in self._workspace.config.tools:
            hint = (
                suggestion(call.name, self._workspace.config.tools)
                or " Mention it in the file, or give it with --tools."
            )
            return Outcome(entry, block, expected="a result", actual=f"There is no tool {call.name}.{hint}")
        if reason is None and stored is not None:
            ran = CallRecord(call.id, call.name, call.arguments, ref=ref)
            ran.clock = stored.get(EXTRA, {}).get("clock")
            value = bridge.run(self._run(ran))
            lacking = [source.name for source in ran.sources if source.name in self._unavailable]
            if not (lacking and ran.started_at is None):
                return Outcome(entry, block, None, *self._compared(stored, ran, value), ran, value)
            reason = f"it needs {lacking[0]}, whose value is not stored"
        self._results.claim(ref, call.id)
        self._keep_stored(ref, stored)
        return Outcome(entry, block, reason)

    async def _run(self, call: CallRecord) -> Any:
        events: list[Event] = []
        round_ = self._workspace.reopen(OpenRound([call]))
        round_.listen(events.append)
        await Scheduler(round_, Caller(bridge.in_caller)).run()
        self._workspace.close(round_)
        return next(
            event.value for event in events if isinstance(event, CallFinished) and event.id == call.id
        )

    def _reason_to_skip(self, call: ToolCall, stored: Message | None, masked: bool) -> str | None:
        if stored is None:
            return "it has no result"
        failure = stored.get(EXTRA, {}).get("failure")
        if text_of(stored["content"]).startswith(f"Error executing {call.name}: The call was denied"):
            failure = "denied"  # also if its comment was deleted
        if failure in _NEVER_RAN:
            return _NEVER_RAN[failure]
        if masked or MASK in call.arguments:
            return "its arguments were masked"
        round_, record = self._workspace.new_round(), CallRecord(call.id, call.name, call.arguments)
        tool = round_.target_of(record)
        if call.name == read_result.NAME or (isinstance(tool, BuiltIn) and tool.job == "find_tools"):
            return "it is built in"
        if tool is not None and tool.name in self._needs_leave and tool.name not in self._allow:
            return f"it needs --allow {tool.name}"
        return None

    def _keep_stored(self, name: str, stored: Message | None) -> None:
        """Have later calls find the value that the file holds for a call that does not run."""
        self._results.missing[name] = FAILED
        try:
            if stored is None or stored.get(EXTRA, {}).get("error") or MASK in text_of(stored["content"]):
                raise LookupError(name)
            extra = stored.setdefault(EXTRA, {})
            if "stored" in extra:
                value = restore(self._folder.get(extra["stored"]), self._folder.blobs)
            else:
                by_hand = not self._transcript.names
                value = exact_value(stored["content"], "json" if by_hand else extra.get("form"))
        except (LookupError, NotStorable):
            self._unavailable.add(name)
        else:
            self._results.keep(name, Entry(value), 0)

    def _compared(self, stored: Message, ran: CallRecord, value: Any) -> tuple[str, str]:
        """The two texts to compare, in a layout that suits a diff."""
        extra, shown = stored.get(EXTRA, {}), ran.content
        if "stored" in extra and not ran.failure:
            try:
                blobs: dict[str, bytes] = {}
                expected = comparable_text(self._folder.get(extra["stored"]), self._folder.blobs)
                return self._texts(expected, comparable_text(store(value, blobs), blobs))
            except (LookupError, NotStorable):
                pass  # then the previews are all that can be compared
        if "ref" not in extra and not ran.failure and isinstance(shown, str):
            shown = show(value, None).content  # without references, the model saw the whole of it
        if "form" not in extra and not ran.failure and stored["content"] == preview(value):
            shown = stored["content"]  # Its round had no room for all of it, and here it runs alone.
        expected, actual = _flat(stored["content"]), _flat(shown)
        form = extra.get("form")
        if form is None:
            expected, actual = expected.strip(), actual.strip()
        if form != "text" and (form is None or not isinstance(value, str)):
            return self._texts(_as_json(expected), _as_json(actual))
        if (form == "text") != isinstance(value, str) and not ran.failure:  # "5" has become 5, or the reverse
            expected, actual = (to_json(expected), actual) if form == "text" else (expected, to_json(actual))
        return self._texts(expected, actual)

    def _texts(self, expected: str, actual: str) -> tuple[str, str]:
        for pattern in self._varying:
            expected, actual = pattern.sub("<ignored>", expected), pattern.sub("<ignored>", actual)
        if MASK in expected:  # the diff must not show what the file hides
            actual = expected if _fits_around_masks(expected, actual) else _masked(actual)
        return expected, actual


async def _allowed(call: Call) -> bool:
    """A tool that needs approval runs only if `allow` names it, and that is the approval."""
    return True


def _fits_around_masks(expected: str, actual: str) -> bool:
    first, *others = expected.split(MASK)
    position = len(first)
    for part in others[:-1]:
        if (found := actual.find(part, position)) < 0:
            return False
        position = found + len(part)
    return actual.startswith(first) and actual[position:].endswith(others[-1])


def _masked(text: str) -> str:
    masked = Masker().mask(text)
    return _as_json(masked) if masked != text else text


def _flat(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(
        part["text"] if "text" in part else f"[image {hashlib.sha256(repr(part).encode()).hexdigest()[:12]}]"
        for part in without_files(content)
    )


def _as_json(text: str) -> str:
    try:
        return json.dumps(read_json_or_rows(text), indent=2, sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return text
