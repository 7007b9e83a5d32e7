"""Keeps the arguments of a held call, so that what was approved is what runs."""

from collections.abc import Callable
from typing import Any, Self

from byref.errors import CallError
from byref.tools.tool import Tool
from byref.values.copies import fingerprint, own_copy, shared_parts
from byref.values.storage import NotStorable, restore, store
from byref.workspace.calls import StoredArguments

Arguments = dict[str, Any]

NOT_RESTORED = (
    "Not run: its arguments could not be restored exactly as they were held for approval. "
    "Call the tools that made them again, and then this one."
)


class HeldArguments:
    """Validated arguments. Plain data stays as it was shown, and any other object is the very object."""

    def __init__(self, tool: Tool, given: Arguments, validated: Arguments) -> None:
        self.given = given
        self._validated = validated
        # A reference-only parameter is never copied, even if its value looks like plain data.
        self._objects = {
            name: value for name, value in validated.items() if name in tool.reference_only and name in given
        }
        self._shared = [name for name, value in given.items() if name in self._objects or shared_parts(value)]
        self._seen: Any = None
        self.source_values: dict[str, Any] = {}  # the results that its references named

    def copy(self) -> Arguments:
        """The arguments for a hook, a person or the tool. Only shared objects can be changed through them."""
        return {
            name: value if name in self._objects else own_copy(value)
            for name, value in self._validated.items()
        }

    def mark_as_seen(self) -> bool:
        """Remember what the shared objects hold now. True if that differs from the last time."""
        before, self._seen = self._seen, self._fingerprint()
        return bool(before != self._seen)

    @property
    def holds_objects(self) -> bool:
        return bool(self._shared)

    def has_changed(self) -> bool:
        return bool(self._fingerprint() != self._seen)

    def _fingerprint(self) -> Any:
        return fingerprint([self.given[name] for name in self._shared]) if self._shared else None

    def store(self) -> StoredArguments | None:
        """The storage form, or None if there is none."""
        try:
            return StoredArguments(self._store(self.given), self._store(self._validated), self._shared)
        except NotStorable:
            return None

    def _store(self, arguments: Arguments) -> Any:
        plain = {name: value for name, value in sorted(arguments.items()) if name not in self._shared}
        return store(plain, rebuilds=False)  # `restore` checks the outcome of validation itself.

    @classmethod
    def restore(cls, tool: Tool, stored: StoredArguments | None, resolve: Callable[[], Arguments]) -> Self:
        """Raises `CallError` unless validation gives exactly the arguments that were shown.

        `resolve` fills the call's references again. Objects come from there, since a stored copy would
        not be the object that other calls share.
        """
        if stored is None:
            raise CallError(NOT_RESTORED)
        try:
            given, shown = dict(restore(stored.given)), dict(restore(stored.validated))
            shared = [*stored.shared, *(name for name, value in given.items() if shared_parts(value))]
            resolved = resolve() if shared else {}
            objects = {name: resolved[name] for name in shared}
        except (ValueError, TypeError, KeyError):
            raise CallError(NOT_RESTORED) from None
        # Validating the input again would repeat a default such as a fresh id. Validating the output again
        # would repeat a validator that converts. So both are tried.
        for plain in (given, shown):
            try:
                held = cls(tool, plain | objects, tool.validate(own_copy(plain) | objects))
                if held._store(held._validated) == held._store(shown):
                    break
            except (NotStorable, CallError):
                continue
        else:
            raise CallError(NOT_RESTORED)
        if not stored.changed:
            held.mark_as_seen()
        return held
