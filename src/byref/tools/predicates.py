"""Calls the predicate that says which of a tool's calls need approval."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from byref import bridge
from byref.tools.non_finite import has_nan
from byref.tools.signature import CallContext


class ApprovalPredicate:
    """The user's predicate, which gets a `CallContext` if it asks for one. A NaN always holds a call."""

    def __init__(self, function: Callable[..., Any], defaults: Mapping[str, Any]) -> None:
        self._function = function
        self.is_async = bridge.is_async(function)
        self._defaults = defaults
        self._context_position = _context_position(function)

    def __call__(self, arguments: dict[str, Any], context: CallContext[Any] | None = None) -> Any:
        if has_nan([value for name, value in arguments.items() if value is not self._defaults.get(name)]):
            return True
        given: list[Any] = [arguments]
        if self._context_position is not None:
            given.insert(self._context_position, context)
        return self._function(*given)


def _context_position(function: Callable[..., Any]) -> int | None:
    """That of the parameter that is annotated so. A lambda has no annotations, so there it is the second."""
    with contextlib.suppress(ValueError, TypeError):  # A built-in function may have no signature.
        parameters = list(inspect.signature(function).parameters.values())[:2]
        for position, parameter in enumerate(parameters):
            if "CallContext" in str(parameter.annotation):
                return position
        is_required = [p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters]
        if is_required == [True, True]:
            return 1
    return None
