"""What every kind of tool provides: a schema for the model, and a check of what the model sent."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MethodType
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

from byref.errors import CallError
from byref.events import ProgressListener, progress_listener
from byref.schemas.slots import Slot
from byref.schemas.walking import Schema
from byref.values.steps import format_step

Deps_co = TypeVar("Deps_co", covariant=True, default=Any)
FAULTS_SHOWN = 20
_MAX_LAYERS = 50  # a proxy object answers every attribute with another


@dataclass(frozen=True)
class CallContext(Generic[Deps_co]):
    """Annotate a tool's parameter with `CallContext[T]` to receive this. The model never sees the parameter.

    Attributes:
        call_id: The id of the call that is running.
        deps: The object that the chat was given as `deps`. It is never sent, saved or recorded.
    """

    call_id: str
    deps: Deps_co
    # It is looked up now, so that it also works on a thread that the tool starts.
    _listener: ProgressListener | None = field(
        default_factory=progress_listener.get, init=False, compare=False
    )

    def report_progress(self, progress: float, total: float | None = None, message: str = "") -> None:
        """Send the event `call_progress`, from any thread. Outside a chat this does nothing.

        The model does not see it. If a `Chat` runs the tool on the thread that reads its stream, the events
        arrive only when the tool returns. To avoid that, make the tool async or give it a `timeout`.

        Args:
            progress: How much is done, in any unit.
            total: How much there is in all, if that is known.
            message: What is going on, for a person to read. It is cut at 1,000 characters.
        """
        if self._listener is not None:
            self._listener(float(progress), None if total is None else float(total), str(message))

    def __repr__(self) -> str:
        return f"CallContext(call_id={self.call_id!r})"  # deps are never to reach a log or a record


class BadArguments(CallError):
    """Arguments that fail validation. `parameters` names those at fault."""

    def __init__(self, faults: Iterable[tuple[Sequence[str | int], str]] = ()) -> None:
        self.faults = list(faults)
        self.parameters = tuple(dict.fromkeys(str(path[0]) for path, _ in self.faults if path))
        super().__init__(self.faults)

    def __str__(self) -> str:
        lines = [
            f"- {''.join(map(format_step, path)).lstrip('.')[:200] or 'arguments'}: {fault[:400]}"
            for path, fault in self.faults[:FAULTS_SHOWN]
        ]
        if len(self.faults) > FAULTS_SHOWN:
            lines.append(f"- and {len(self.faults) - FAULTS_SHOWN} more")
        return "\n".join(["Invalid arguments:", *lines])


def layers(function: Any) -> list[Any]:
    """A callable, then what it wraps, and so on through partials, bound methods and decorators."""
    found = [function]
    while len(found) < _MAX_LAYERS:
        if isinstance(function, partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif (function := getattr(function, "__wrapped__", None)) is None:
            break
        found.append(function)
    return found


class Signature(Protocol):
    """What a tool takes, whether that was read from a function or from a JSON Schema."""

    description: str
    parameters: Schema
    annotations: dict[str, Any]  # of the function's parameters, evaluated
    reference_only: dict[str, tuple[type, ...]]  # the classes that a parameter takes by reference alone
    only_checked: set[str]  # those of them that no validator of the user's looks into
    defaults: dict[str, Any]  # what a call gets for the parameters that it leaves out
    portable: bool  # a call needs nothing but its arguments, so it can run in another process

    @property
    def slot(self) -> Slot:
        """The place of the arguments, under every spelling that validation accepts."""

    def validate(self, arguments: dict[str, Any], *, from_json: bool) -> dict[str, Any]:
        """The arguments as the function takes them, as in `Tool.validate`. Raises `BadArguments`."""

    def bind(
        self, function: Callable[..., Any], arguments: dict[str, Any], call_id: str, deps: Any
    ) -> Callable[[], Any]:
        """The call, ready to run."""
