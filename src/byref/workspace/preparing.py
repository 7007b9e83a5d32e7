"""From a call as it was written to the arguments that its tool gets: resolve and validate."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec import Struct

from byref import bridge
from byref.refs.marking import Reference
from byref.tools import read_result
from byref.tools.arguments import fetched
from byref.tools.built_in import BuiltIn
from byref.tools.tool import Tool
from byref.values.copies import own_copy
from byref.values.freeing import MANY_BYTES, FreedInSlices
from byref.values.remote import local
from byref.values.sizes import is_large
from byref.workspace.approval import Arguments
from byref.workspace.call_each import ItemsRound
from byref.workspace.calls import CallRecord
from byref.workspace.children import ChildRound
from byref.workspace.items import WrittenItems
from byref.workspace.resolving import Marked, Sources, mark, tool_for, use_up
from byref.workspace.round import Round

MANY_ITEMS = 50  # Validating more takes over a millisecond.


class ReadyArguments(Struct, frozen=True):
    """A call's arguments before and after validation."""

    given: Arguments
    validated: Arguments
    source_values: dict[str, Any] = {}
    unwritten: int = 0  # about the characters that references spared the model
    freeing: FreedInSlices | None = None


class Waits(Struct, frozen=True):
    """What preparing a call may have to wait for."""

    for_calls: Callable[[list[CallRecord]], Awaitable[None]]
    # Using up an iterator cannot be undone, so this waits for the whole reply. False if the call has to wait.
    until_certain: Callable[[CallRecord], Awaitable[bool]]
    run_plain: bridge.ThreadRunner


def marked_arguments(round_: Round, call: CallRecord, tool: Tool | None = None) -> Marked:
    """A call's arguments with the references among them. Raises `CallError`."""
    if isinstance(round_, ChildRound):
        marked = round_.arguments[call.id]
        return marked if marked.references else Marked(marked.tool, own_copy(marked.arguments))
    tool = tool or tool_for(round_, call)
    typed = call.as_written().get_arguments()
    if round_.results is not None and tool.name == read_result.NAME:
        return mark(round_, tool, read_result.with_reference(typed), "$`")
    if not isinstance(tool, BuiltIn):
        return mark(round_, tool, typed, call.arguments)
    if tool.job == "compute":
        from byref.workspace.compute import references_in  # It loads the sandbox.

        return Marked(tool, typed, references_in(round_, tool.validate(typed, from_json=True)["code"]))
    if tool.calls_another:
        return Marked(tool, typed, WrittenItems(round_, call).references)
    return mark(round_, tool, typed, call.arguments)


async def prepare(
    round_: Round, call: CallRecord, waits: Waits, tool: Tool | None = None
) -> ReadyArguments | None:
    """Resolve and validate a call's arguments. None if they depend on a held call. Raises `CallError`."""
    marked = marked_arguments(round_, call, tool)
    tool = marked.tool
    is_code = isinstance(tool, BuiltIn) and tool.job == "compute"
    if not marked.references and not is_code:
        return ReadyArguments(marked.arguments, tool.validate(marked.arguments, from_json=True))
    source_values = marked.values or await _source_values(round_, call, marked.references, waits)
    if source_values is None:
        return None
    values = await _fetched(round_, tool, marked.references, source_values)
    if is_code:  # A hook that caches by arguments has to see all that decides the result.
        return ReadyArguments(marked.arguments, marked.arguments | {"variables": values})
    large = any(map(is_large, values.values()))
    resolved = await bridge.in_worker_if(large, partial(marked.filled, values))
    only_pages = tool.name == read_result.NAME  # It shows a value, and takes none.
    if not only_pages:
        round_.inputs[call.id] = resolved.parts

    def validate() -> ReadyArguments:
        given, validated = resolved.validate()
        unwritten = 0 if only_pages else resolved.unwritten()
        freeing = FreedInSlices([given, validated]) if unwritten > MANY_BYTES else None
        return ReadyArguments(given, validated, source_values, unwritten, freeing)

    if only_pages or not resolved.iterators:
        return await bridge.in_worker_if(large, validate)
    if not await waits.until_certain(call):
        return None
    use_up(resolved, (round_.outer if isinstance(round_, ChildRound) else round_).results)
    # Reading it runs the user's code, which may block, or need the caller's thread as a cursor does.
    return await waits.run_plain(validate)  # type: ignore[no-any-return]


async def prepare_items(round_: Round, call: CallRecord, waits: Waits) -> ItemsRound | None:
    """The child calls of `call_each` or `call_tool`. None if they depend on a held call."""
    written = WrittenItems(round_, call)
    references = written.references
    source_values = await _source_values(round_, call, references, waits)
    if source_values is None:
        return None
    values = await _fetched(round_, written.tool, references, source_values)
    children = ItemsRound(round_, call)
    items = await bridge.in_worker_if(any(map(is_large, values.values())), partial(written.items, values))

    def check() -> None:
        written.check(items)
        children.watch_objects_in(source_values)

    await bridge.in_worker_if(len(items) > MANY_ITEMS or any(map(is_large, values.values())), check)
    children.add_items(items)
    return children


def values_here(round_: Round, call: CallRecord, references: list[Reference]) -> dict[str, Any]:
    """The values that a call refers to, without waiting for any call. It blocks to fetch a remote one."""
    if not references:
        return {}
    sources = Sources(round_, call, references)
    call.sources = sources.for_the_record()
    sources.calls_needed()
    return {name: local(value) for name, value in sources.values().items()}


async def _source_values(
    round_: Round, call: CallRecord, references: list[Reference], waits: Waits
) -> dict[str, Any] | None:
    if not references:
        return {}
    sources = Sources(round_, call, references)
    call.sources = sources.for_the_record()
    needed = sources.calls_needed()
    await waits.for_calls(needed)
    return sources.values() if all(other.finished for other in needed) else None


def _fetched(
    round_: Round, tool: Tool, references: list[Reference], values: dict[str, Any]
) -> Awaitable[dict[str, Any]]:
    passes_on = round_.config.executor_for(tool) is not None and not tool.approve
    return fetched(tool, references, values, leave_remote=passes_on)
