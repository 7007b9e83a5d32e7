"""The calls that a built-in tool makes. They go the way of any call, in a round of their own."""

from collections.abc import Mapping
from typing import Any

from byref.events import Event
from byref.refs.marking import Reference
from byref.tools.tool import Tool
from byref.values.steps import format_step
from byref.workspace.calls import CallRecord
from byref.workspace.resolving import Marked
from byref.workspace.round import Round


class ChildRound(Round):
    """Its events and its ending are those of the `outer` round, in which `parent` is a call."""

    def __init__(self, outer: Round, parent: CallRecord) -> None:
        super().__init__(outer.config, None, outer.withheld)
        self.outer = outer
        self.parent: CallRecord = parent
        self.parent_id = parent.id
        self.accepted = True
        self.arguments: dict[str, Marked] = {}  # by call id. Nobody typed them, so they are not searched.

    def add_child(self, index: int, arguments: Marked, as_text: str) -> CallRecord:
        child = self.add(CallRecord(f"{self.parent.id}/{index}", arguments.tool.name, as_text))
        self.arguments[child.id] = arguments
        return child

    def inline_limit(self, tool: Tool) -> int | None:
        return self.outer.inline_limit(tool)

    @property
    def ending(self) -> BaseException | None:
        return self.outer.ending

    def report(self, event: Event) -> None:
        self.outer.report(event)

    def end(self, cause: BaseException) -> None:
        self.outer.end(cause)
        super().end(cause)

    def skip_effects_after(self, call: CallRecord, message: str) -> None:
        super().skip_effects_after(call, message)
        self.outer.skip_effects_after(self.parent, message)


def as_arguments(tool: Tool, fields: Mapping[str, Any], name: str) -> Marked:
    """Values as a tool's arguments. Each is fitted to its parameter as a reference into `name` would be."""
    references = {key: Reference(name, format_step(key), [key], key, whole=True) for key in fields}
    return Marked(tool, dict(references), list(references.values()), {name: fields})
