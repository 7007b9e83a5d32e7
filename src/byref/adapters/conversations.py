"""Finds the conversation that a framework's history belongs to, and bounds the memory of all of them.

Each reply with calls gets a stamp that nobody can guess. So a conversation needs no id from the program,
and two that go on from one history part there.
"""

import contextlib
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, MutableMapping, Sequence
from functools import partial
from typing import Any, TypedDict, Unpack

import msgspec
from msgspec import Struct

from byref.adapters.conversation import AgentConversation, GivenResult, Stamp, run_child
from byref.errors import UsageError
from byref.messages import ToolCall
from byref.refs.results import MAX_RESULT_BYTES, number_of
from byref.refs.syntax import REFERENCE, splits
from byref.schemas.walking import Schema
from byref.tools.built_in import is_built_in
from byref.tools.checked_elsewhere import FrameworkSignature
from byref.tools.tool import Tool
from byref.workspace.options import WorkspaceOptions, check_count, check_names
from byref.workspace.workspace import Workspace

STAMP = "byref"  # its key in a reply's metadata
MAX_CONVERSATIONS = 1_000
HELD = "It needs approval, so it cannot be called through another tool. Call it directly."
NO_REFERENCES_IN_ANSWERS = "The answer cannot hold references. Write the values out."


class AdapterOptions(TypedDict, total=False):
    """The options of every adapter. Each adapter's docstring describes them."""

    reachable: Collection[str]
    read_only: Collection[str]
    compute: bool
    inline_limit: int
    max_items: int
    max_conversations: int
    max_result_bytes: int | None
    result_store: MutableMapping[str, bytes] | None


class LastReply(Struct):
    """The last reply with calls in a framework's history. Its parts are read only if they are needed."""

    metadata: dict[str, Any]
    calls: Callable[[], list[ToolCall]]
    results_before: Callable[[], list[GivenResult]]
    results_after: list[GivenResult]


class Conversations:
    """All conversations of one agent."""

    def __init__(self, owner: str, **options: Unpack[AdapterOptions]) -> None:
        check_names(options, AdapterOptions.__optional_keys__, owner)
        self.read_only = _names("read_only", options.get("read_only", ()))
        self.reachable = _names("reachable", options.get("reachable", ())) | self.read_only
        self.store = options.get("result_store")
        if self.store is not None and not isinstance(self.store, MutableMapping):
            raise UsageError(
                f"result_store must be a mutable mapping of names to bytes, not {self.store!r:.50}."
            )
        self._max_count = options.get("max_conversations", MAX_CONVERSATIONS)
        check_count("max_conversations", self._max_count, 1)
        self._max_bytes = options.get("max_result_bytes", MAX_RESULT_BYTES)
        shared: Any = {
            key: value for key, value in options.items() if key in WorkspaceOptions.__optional_keys__
        }
        self._options: WorkspaceOptions[Any] = shared | {"reachable": self.reachable}
        self.instructions = Workspace(**self._options).instructions
        self._lock = threading.RLock()
        self._by_id: OrderedDict[str, AgentConversation] = OrderedDict()  # least recently used first
        self._sizes: dict[str, int] = {}
        self._total_size = 0
        self._aliases: OrderedDict[str, bytes] = OrderedDict()
        self._built_in: tuple[Sequence[Tool] | None, list[Tool]] = None, []

    # Tools

    def stand_in(self, name: str, description: str | None, signature: FrameworkSignature) -> Tool:
        """A tool that stands for one of the framework's in a workspace."""
        read_only = name in self.read_only
        return Tool(
            partial(run_child, name),
            signature,
            {"name": name, "description": description or "", "read_only": read_only},
        )

    def built_in_tools(self, tools: Sequence[Tool]) -> list[Tool]:
        """Those to offer beside these."""
        known, built_in = self._built_in
        if known != tools:
            built_in = list(filter(is_built_in, Workspace(tools, **self._options).tools.values()))
            self._built_in = tools, built_in
        return built_in

    # Conversations

    def begin(
        self, last: LastReply | None, calls: Sequence[ToolCall], tools: Sequence[Tool], unreadable: int = 0
    ) -> dict[str, Any]:
        """Name the calls of a new reply, and return its stamp.

        `unreadable` counts the reply's other calls, which the framework has left out.
        """
        if last is None:
            conversation, earlier = AgentConversation(tools, self._options, self.store), []
        else:
            conversation, earlier = self.find(last, tools), [*last.results_before(), *last.results_after]
        with conversation.lock:
            if last is not None:
                expected = self._stamp_of(last)
                assert expected is not None, "`find` has given it one"
                if conversation.is_busy or conversation.space.results.next_number != expected.next:
                    conversation = conversation.fork(expected.next)
                conversation.give_up_the_rest()
            if unreadable:  # The model has counted them, so its names for this reply must not find others.
                conversation.space.results.next_number += len(calls) + unreadable
            stamp = conversation.name(calls, earlier)
            conversation.save()
        self._remember(conversation)
        return msgspec.structs.asdict(stamp)

    def find(self, last: LastReply, tools: Sequence[Tool]) -> AgentConversation:
        """The conversation whose latest reply this is. If it has been lost, one without its values."""
        stamp = self._stamp_of(last) or self._adopt(last, tools)
        conversation = self._get(stamp.workspace, tools)
        with conversation.lock:
            if conversation.stamp != stamp:
                results, calls, earlier = conversation.space.results, last.calls(), None
                if results.next_number > stamp.next:  # It has gone on since.
                    conversation = conversation.fork(stamp.next)
                elif results.next_number <= stamp.first:
                    is_whole = len(calls) == stamp.next - stamp.first  # Otherwise the names would shift.
                    results.next_number = stamp.first if is_whole else stamp.next
                    earlier = last.results_before()
                conversation.use(tools)
                conversation.name(calls, earlier, stamp)
            elif not conversation.is_busy:
                conversation.use(tools)
            conversation.take_note_of(last.results_after)
        return conversation

    @staticmethod
    def _stamp_of(last: LastReply) -> Stamp | None:
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(last.metadata.get(STAMP), Stamp)
        return None

    def _adopt(self, last: LastReply, tools: Sequence[Tool]) -> Stamp:
        """Stamp a reply from a history that began without byref."""
        with self._lock:  # Each of its calls may ask at the same time.
            if stamp := self._stamp_of(last):
                return stamp
            conversation, earlier = AgentConversation(tools, self._options, self.store), last.results_before()
            conversation.space.results.next_number = len(earlier) + 1
            stamp = conversation.name(last.calls(), earlier)
            last.metadata[STAMP] = msgspec.structs.asdict(stamp)
            self._remember(conversation)
            return stamp

    def _get(self, id_: str, tools: Sequence[Tool]) -> AgentConversation:
        known, state = self._by_id.get(id_), None
        if self.store is not None:
            with known.lock if known else contextlib.nullcontext():
                state = self.store.get(id_)
                is_current = known is not None and state in (None, known.saved)
        else:
            is_current = known is not None
        found = (
            known
            if known and is_current
            else AgentConversation(tools, self._options, self.store, (id_, state))
        )
        with self._lock:
            if (meanwhile := self._by_id.get(id_)) not in (known, None):
                return meanwhile
            self._remember(found)
        return found

    def _remember(self, conversation: AgentConversation) -> None:
        """Count it as the most recently used, and drop the least recently used that no longer fit."""
        with self._lock:
            self._by_id[conversation.id] = conversation
            self._by_id.move_to_end(conversation.id)
            size = conversation.space.results.size
            self._total_size += size - self._sizes.get(conversation.id, 0)
            self._sizes[conversation.id] = size
            while len(self._by_id) > self._max_count or (
                self._max_bytes is not None and self._total_size > self._max_bytes
            ):
                oldest = next(
                    other for other in self._by_id.values() if other is conversation or not other.is_busy
                )
                if oldest is conversation:
                    return
                del self._by_id[oldest.id]
                self._total_size -= self._sizes.pop(oldest.id)

    def count_size(self, conversation: AgentConversation) -> None:
        """Call it when a conversation has gained a result."""
        if self._by_id.get(conversation.id) is conversation:
            self._remember(conversation)

    # For histories that come back without their metadata, as from a browser

    def note_stamp(self, alias: str, stamp: dict[str, Any]) -> None:
        key, value = _alias_key(alias), msgspec.json.encode(stamp)
        if self.store is not None:
            self.store[key] = value
            return
        with self._lock:
            self._aliases[key] = value
            if len(self._aliases) > 10 * self._max_count:
                self._aliases.popitem(last=False)

    def noted_stamp(self, alias: str) -> dict[str, Any] | None:
        value = (self._aliases if self.store is None else self.store).get(_alias_key(alias))
        return None if value is None else msgspec.json.decode(value, type=dict[str, Any])


def with_references(tool: Tool) -> tuple[str, Schema]:
    """A tool's description with the shape of its result, and parameters that admit references."""
    from byref.schemas.widening import widen

    return tool.describe(references=True), widen(tool.parameters)


def refers_to_results(arguments: str) -> bool:
    """Whether this JSON text has a reference to a name such as `r1`."""
    return any(number_of(splits(target)[0][0]) for _, target in REFERENCE.findall(arguments))


def _alias_key(alias: str) -> str:
    return f"reply-{hashlib.sha256(alias.encode(errors='replace')).hexdigest()[:32]}"


def _names(option: str, names: Any) -> frozenset[str]:
    if not isinstance(names, Collection) or isinstance(names, str) or not all(type(n) is str for n in names):
        raise UsageError(f'{option} takes a list of tools\' names, such as {option}=["close_ticket"].')
    return frozenset(names)
