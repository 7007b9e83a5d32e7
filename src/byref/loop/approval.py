"""Keeps a held call's arguments, so that what was approved is what runs."""

import pickle
from typing import Any, Self

from byref.errors import CallError
from byref.tools.tool import Tool
from byref.values.copies import own_copy
from byref.values.storage import NotStorable, comparable_text, restore, store


class Held:
    """Validated arguments, as they were when the call was held."""

    def __init__(self, tool: Tool, given: dict[str, Any], arguments: dict[str, Any]) -> None:
        self._tool = tool
        self._arguments = arguments
        # Shared objects can change while the call waits. These snapshots never leave the process.
        self._snapshots = {
            name: _snapshot(value)
            for name, value in arguments.items()
            if name in tool.reference_only or _is_shared(value)
        }
        try:
            self.stored: dict[str, Any] | None = {
                "given": store(given, rebuilds=False),  # `from_stored` checks the outcome itself
                "validated": store(arguments, rebuilds=False),
            }
        except NotStorable:
            self.stored = None

    def arguments(self) -> dict[str, Any]:
        """A copy, in which a shared object is the very object unless it has changed since."""
        arguments: dict[str, Any] = own_copy(self._arguments)
        for name, snapshot in self._snapshots.items():
            if snapshot is not None:
                unchanged = _snapshot(self._arguments[name]) == snapshot
                arguments[name] = self._arguments[name] if unchanged else pickle.loads(snapshot)
        return arguments

    @classmethod
    def from_stored(cls, tool: Tool, stored: dict[str, Any] | None) -> Self:
        """Raises `CallError` unless validation gives exactly the arguments that were shown."""
        # Validating the output again would repeat a validator that converts. Validating the input again
        # would repeat a default such as a fresh id. So try both.
        for source in ("given", "validated") if stored else ():
            assert stored is not None
            try:
                given = restore(stored[source])
                held = cls(tool, given, tool.validate(given))
                if (
                    held.stored
                    and len({comparable_text(one["validated"]) for one in (held.stored, stored)}) == 1
                ):
                    return held
            except (NotStorable, CallError):
                continue
        raise CallError(
            "Not run: its arguments could not be restored exactly as they were held for approval. "
            "Call the tools that made them again, and then this one."
        )


def _is_shared(value: Any) -> bool:
    shared: list[Any] = []
    own_copy(value, shared)
    return bool(shared)


def _snapshot(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:  # a connection, say, which has no value to keep apart from itself
        return None
