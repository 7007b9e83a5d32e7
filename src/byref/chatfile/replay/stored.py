"""A file's calls with their stored results, and a workspace in which they run again, one by one."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from byref import bridge
from byref.chatfile.script import Script
from byref.chatfile.syntax import Block
from byref.chatfile.writer import rounds
from byref.errors import CallError, suggestion
from byref.events import CallFinished, Event
from byref.messages import EXTRA, Message, ToolCall, text_of
from byref.refs.labels import exact_value, read_value_notes
from byref.refs.results import FAILED, NOT_STORED, Entry
from byref.tools import read_result
from byref.tools.built_in import BuiltIn
from byref.tools.tool import Tool
from byref.values.credentials import MASK
from byref.values.storage import NotStorable, restore
from byref.workspace.base import BaseWorkspace
from byref.workspace.calls import CallRecord
from byref.workspace.options import Config
from byref.workspace.outcomes import failure_text
from byref.workspace.preparing import marked_arguments
from byref.workspace.scheduler import Caller, Scheduler
from byref.workspace.state import OpenRound


@dataclass
class StoredCall:
    entry: dict[str, Any]  # as its message has it
    call: ToolCall
    block: Block
    result: Message | None
    is_masked: bool  # Its arguments are not the real ones.

    @property
    def facts(self) -> dict[str, Any]:
        """What the file's comment says of the result."""
        return self.result.get(EXTRA, {}) if self.result else {}

    @property
    def text(self) -> str:
        return text_of(self.result["content"]) if self.result else ""

    @property
    def failure(self) -> str | None:
        if self.text.startswith(failure_text(self.call.name, "The call was denied")):
            return "denied"  # also if its comment was deleted
        return self.facts.get("failure") or ("error" if self.facts.get("error") else None)


def stored_rounds(script: Script) -> Iterator[tuple[Message, list[StoredCall]]]:
    """Each message that is no result, with its calls."""
    for message, results in rounds(script.transcript.messages):
        by_id = {result["tool_call_id"]: result for result in results}
        masked, calls = message.get(EXTRA, {}).get("masked", ()), []
        for entry in message.get("tool_calls") or ():
            call = ToolCall.from_dict(entry)
            is_masked = call.id in masked or MASK in call.arguments
            calls.append(
                StoredCall(entry, call, script.transcript.calls[call.id], by_id.get(call.id), is_masked)
            )
        yield message, calls


def without_approval(tools: Iterable[Tool]) -> list[Tool]:
    """The tools as a test has them: one that needs approval is an effect, which runs only if it is allowed.

    An `approve` function that allows all would also answer for any chat inside a tool.
    """
    return [
        tool.with_options(approve=False, read_only=False) if tool.approve else tool
        for tool in tools
        if tool.name != read_result.NAME
    ]


class Replayer:
    """Take the calls in order. Ask for each one's `name`, then `run` it, `keep` a value or `lose` it."""

    def __init__(
        self, script: Script, tools: Iterable[Tool], around_call: Callable[..., Any] | None = None
    ) -> None:
        assert script.document is not None
        self._transcript, self.folder = script.transcript, script.document.folder
        # All count as deferred, so that `call_tool` finds any that was deferred when the file was written.
        offered = {tool.name: tool.with_options(defer=True) for tool in without_approval(tools)}
        config = Config(tools=offered, around_call=around_call, max_result_bytes=None)
        self._workspace = BaseWorkspace(config, references=True)
        self.results = self._workspace.results
        self.results.next_number = script.transcript.last_number + 1
        self.given = self._given_values(script.document.journal.values)

    def _given_values(self, files: dict[str, str]) -> list[str]:
        """Take in what the program gave as `values`. Only the folder can hold those."""
        said = (text_of(m["content"]) for m in self._transcript.messages if m["role"] == "user")
        noted = [name for text in said for name, _ in read_value_notes(text)]
        names = [
            n for n in dict.fromkeys([*files, *noted]) if n.isidentifier() and not self.results.number_of(n)
        ]
        for name in names:
            try:
                self.results.keep(name, Entry(self._restored(files[name])), None)
            except LookupError:
                self.results.forget(name, NOT_STORED)
        return names

    def _restored(self, file: str) -> Any:
        try:
            return restore(self.folder.get(file), self.folder.blobs)
        except NotStorable:
            raise LookupError(file) from None

    def name(self, stored: StoredCall) -> str:
        """In a file that was written by hand, calls are named by their order."""
        return self._transcript.names.get(stored.call.id) or self.results.name_at()

    def stored_value(self, stored: StoredCall) -> Any:
        """Raises `LookupError` if the file does not hold the whole value."""
        if stored.result is None or stored.failure or MASK in stored.text:
            raise LookupError(stored.call.id)
        if "stored" in stored.facts:
            return self._restored(stored.facts["stored"])
        form: Any = stored.facts.get("form") if self._transcript.names else "json"
        return exact_value(stored.result["content"], form)

    def keep(self, stored: StoredCall, name: str, value: Any) -> None:
        self.results.claim(name, stored.call.id)
        self.results.keep(name, Entry(value), 0)

    def lose(self, stored: StoredCall, name: str) -> None:
        self.results.claim(name, stored.call.id)
        self.results.forget(name, FAILED if stored.failure else NOT_STORED)

    def job(self, stored: StoredCall) -> str | None:
        """Which built-in tool the call is to, if any."""
        tool = self._workspace.config.tools.get(stored.call.name)
        if isinstance(tool, BuiltIn):
            return tool.job
        return read_result.NAME if stored.call.name == read_result.NAME else None

    def target(self, stored: StoredCall) -> Tool | None:
        """The tool that the call is to, or that it reaches through `call_each` or `call_tool`."""
        call = stored.call
        return self._workspace.new_round().target_of(CallRecord(call.id, call.name, call.arguments))

    def no_such_tool(self, stored: StoredCall) -> str:
        name = stored.call.name
        if self.job(stored) is not None:
            with contextlib.suppress(CallError):
                name = str(stored.call.get_arguments().get("tool"))
        hint = suggestion(name, self._workspace.config.tools)
        return f"There is no tool {name}.{hint or ' Mention it in the file, or give it with --tools.'}"

    def sources(self, stored: StoredCall) -> list[str]:
        """The names that the call refers to."""
        call = CallRecord(stored.call.id, stored.call.name, stored.call.arguments)
        try:
            return [each.name for each in marked_arguments(self._workspace.new_round(), call).references]
        except CallError:
            return []

    def lacks(self, sources: Iterable[str]) -> str | None:
        """Why a call with these sources cannot run, if the file has lost the value of one."""
        name = next((name for name in sources if self.results.missing.get(name) == NOT_STORED), None)
        return name and f"it needs {name}, whose value is not stored"

    def run(self, stored: StoredCall, name: str) -> tuple[CallRecord, Any]:
        """The call's new record, and what it returned."""
        call = CallRecord(stored.call.id, stored.call.name, stored.call.arguments, ref=name)
        call.clock = stored.facts.get("clock")
        return call, bridge.run(self._run(call))

    async def _run(self, call: CallRecord) -> Any:
        events: list[Event] = []
        round_ = self._workspace.reopen(OpenRound([call]))
        round_.listen(events.append)
        await Scheduler(round_, Caller(bridge.in_caller)).run()
        self._workspace.close(round_)
        return next(each.value for each in events if isinstance(each, CallFinished) and each.id == call.id)
