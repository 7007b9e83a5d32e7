"""Keeps the arguments of a held call, so that what was approved is what runs."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, Self

from byref.errors import CallError
from byref.tools.tool import Tool
from byref.values.copies import fingerprint, own_copy, shared_parts
from byref.values.sizes import estimate
from byref.values.storage import NotStorable, restore, store
from byref.workspace.calls import StoredArguments

Arguments = dict[str, Any]

LARGE_ARGUMENT = 2_000  # bytes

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
        self._by_digest: list[str] = []  # These parameters are not stored, but found again and compared.
        self._seen: Any = None
        self._is_storable = True
        self.source_values: dict[str, Any] = {}  # the results that its references named

    def leave_large_ones_unstored(self) -> None:
        """For an item. Otherwise a state would hold an argument that all items share once for each."""
        plain = ((name, value) for name, value in self.given.items() if name not in self._shared)
        self._by_digest = [name for name, value in plain if estimate(value)[0] > LARGE_ARGUMENT]

    def copy(self) -> Arguments:
        """The arguments for a hook, a person or the tool. Only shared objects can be changed through them."""
        return {
            name: value if name in self._objects else own_copy(value)
            for name, value in self._validated.items()
        }

    def changed_to(self, tool: Tool, arguments: Arguments) -> tuple[Self, Arguments]:
        """The arguments as an approver has changed them, and the changes alone. Raises `CallError`.

        Only those are validated from their new values, since a validator may convert a value each time.
        """
        kept = {
            name: value
            for name, value in self._validated.items()
            if _is_same(value, arguments.get(name, self))
        }
        changes = {name: value for name, value in arguments.items() if name not in kept}
        given = {name: value for name, value in self.given.items() if name in kept} | changes
        other = type(self)(tool, given, tool.validate(own_copy(given)) | kept)
        other.source_values = self.source_values
        other._by_digest = [name for name in self._by_digest if name in kept]
        # After a restore, a shared object is found again through the reference that the model wrote.
        other._is_storable = self._is_storable and not changes.keys() & other._shared
        if not self.has_changed():  # Otherwise it has to be held again.
            other.mark_as_seen()
        dropped = {
            name: tool.signature.defaults.get(name) for name in self._validated.keys() - arguments.keys()
        }
        return other, changes | dropped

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
        if not self._is_storable:
            return None
        try:
            forms = self._store(self.given), self._store(self._validated)
            return StoredArguments(*forms, self._shared, digests=self._digests())
        except NotStorable:
            return None

    def _store(self, arguments: Arguments) -> Any:
        left_out = {*self._shared, *self._by_digest}
        plain = {name: value for name, value in sorted(arguments.items()) if name not in left_out}
        return store(plain, rebuilds=False)  # `restore` checks the outcome of validation itself.

    def _digests(self) -> dict[str, str]:
        forms = ((name, store(self._validated.get(name), rebuilds=False)) for name in self._by_digest)
        return {name: hashlib.sha256(json.dumps(form).encode()).hexdigest() for name, form in forms}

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
            unstored = [*stored.shared, *stored.digests]
            unstored += [name for name, value in given.items() if shared_parts(value)]
            resolved = resolve() if unstored else {}
            objects = {name: resolved[name] for name in unstored}
        except (ValueError, TypeError, KeyError):
            raise CallError(NOT_RESTORED) from None
        # Validating the input again would repeat a default such as a fresh id. Validating the output again
        # would repeat a validator that converts. So both are tried, and a mix of the two.
        for plain in (given, shown, shown | given):
            try:
                held = cls(tool, plain | objects, tool.validate(own_copy(plain) | objects))
                held._by_digest = list(stored.digests)
                if held._store(held._validated) == held._store(shown) and held._digests() == stored.digests:
                    break
            except (NotStorable, CallError):
                continue
        else:
            raise CallError(NOT_RESTORED)
        if not stored.changed:
            held.mark_as_seen()
        return held


def _is_same(shown: Any, returned: Any) -> bool:
    return shown is returned or (
        type(shown) is type(returned) and fingerprint([shown]) == fingerprint([returned])
    )
