"""What a chat reports while it works. The set is closed: `Event` lists all of it.

`to_dict()` is fit to send to a browser. So it leaves out what is for the process alone: requests,
Python values, provider-native data, exceptions and tracebacks. Times are seconds since the epoch.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ClassVar, Literal

from msgspec import Struct

from byref.files import without_files
from byref.messages import Citation, Content, FinishReason, Message, Reply, ToolCall, Usage, text_of
from byref.values.jsonform import NoJsonForm, to_plain

Failure = Literal["invalid", "error", "timeout", "denied", "skipped", "unknown"]

current_call: ContextVar[str | None] = ContextVar("current_call", default=None)
"""The id of the call whose tool is running in this context."""

ProgressListener = Callable[[float, float | None, str], None]
progress_listener: ContextVar[ProgressListener | None] = ContextVar("progress_listener", default=None)
"""Takes that call's `progress`, `total` and `message`, on any thread."""


class _Event(Struct, frozen=True):
    type: ClassVar[str]
    _public: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """The `type` and the public fields as JSON values, fit to send to a browser."""
        return {"type": self.type} | {name: _for_browser(getattr(self, name)) for name in self._public}


def _for_browser(value: Any) -> Any:
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, Usage | _Event):
        return value.to_dict()
    if isinstance(value, dict):
        return {str(key): _for_browser(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_browser(item) for item in value]
    try:
        plain = to_plain(value)
    except NoJsonForm:
        return f"<{type(value).__name__}>"
    if isinstance(plain, float):
        return plain if plain - plain == 0 else str(plain)  # JSON.parse refuses NaN and Infinity
    return _for_browser(plain)


class TurnStarted(_Event, frozen=True):
    """The chat took a message, or goes on without one (`prompt` is None)."""

    type: ClassVar[Literal["turn_started"]] = "turn_started"
    _public = ("prompt",)
    prompt: Content | None
    system: str | None
    """The chat's system text."""
    resumed: "tuple[CallStarted, ...]" = ()
    """The calls of an earlier turn that go on with their child calls, such as a `call_each` that paused."""


class RequestStarted(_Event, frozen=True):
    """A request goes to the model. `step` counts the turn's requests from 1."""

    type: ClassVar[Literal["request_started"]] = "request_started"
    _public = ("step", "model", "at")
    step: int
    model: str
    """The model's name."""
    at: float
    """When the request was sent."""
    request: Any
    """The `byref.Request` as it was sent, after any hook."""


class TextDelta(_Event, frozen=True, gc=False):
    """The next piece of the model's text."""

    type: ClassVar[Literal["text_delta"]] = "text_delta"
    _public = ("text",)
    text: str
    """The piece alone, without the earlier ones."""


class ReasoningDelta(_Event, frozen=True, gc=False):
    """The next piece of the model's reasoning."""

    type: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    _public = ("text",)
    text: str
    """The piece alone, without the earlier ones."""


class OutputDelta(_Event, frozen=True):
    """A typed answer as far as it has been written. It takes the place of the earlier ones."""

    type: ClassVar[Literal["output_delta"]] = "output_delta"
    _public = ("partial",)
    partial: Any
    """A dict or a list of JSON values that fit the type. Fields may be missing, and the last string cut."""
    _make_output: Callable[[], Any]
    """Validates `partial`, once someone asks for `output`."""

    @property
    def output(self) -> Any:
        """The same as the type itself, less an unfinished item. None while a required field is missing."""
        return self._make_output()


class _ReplyEvent(_Event, frozen=True):
    reply: Reply
    """The whole reply."""

    @property
    def text(self) -> str:
        """The reply's text."""
        return self.reply.text

    @property
    def finish_reason(self) -> FinishReason:
        """Why the reply ended."""
        return self.reply.finish_reason

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that the provider gives for parts of the text."""
        return self.reply.citations

    def to_dict(self) -> dict[str, Any]:
        """The `type` and the public fields as JSON values, with `citations` if there are any."""
        citations = [citation.to_dict() for citation in self.citations]
        return super().to_dict() | ({"citations": citations} if citations else {})

    @property
    def usage(self) -> Usage:
        """The tokens that the reply cost."""
        return self.reply.usage


class ReplyFinished(_ReplyEvent, frozen=True):
    """The model's reply is complete. `first_token_at` is None unless it was streamed."""

    type: ClassVar[Literal["reply_finished"]] = "reply_finished"
    _public = ("step", "text", "finish_reason", "usage", "first_token_at", "at")
    step: int
    """The `step` of its request."""
    first_token_at: float | None
    at: float
    """When the reply was complete."""
    shown: str | None = None
    """The text of its deltas, where references became values. `reply` keeps what the model wrote."""

    @property
    def text(self) -> str:
        """The reply's text, as its deltas had it."""
        return self.reply.text if self.shown is None else self.shown


class _CallEvent(_Event, frozen=True):
    call: ToolCall
    """The call as the model wrote it."""
    ref: str | None
    """The result's name, such as r1. None with references off, and for a child call."""
    parent_id: str | None
    """For a child call, the id of the call that made it, such as a `call_each`."""

    def to_dict(self) -> dict[str, Any]:
        """The `type` and the public fields as JSON values. A child call's event has `parent_id` too."""
        return super().to_dict() | ({} if self.parent_id is None else {"parent_id": self.parent_id})

    @property
    def id(self) -> str:
        """The call's id."""
        return self.call.id

    @property
    def name(self) -> str:
        """The tool's name."""
        return self.call.name


class CallStarted(_CallEvent, frozen=True):
    """A tool starts. For an early start the event waits for the reply, and `at` is the true time."""

    type: ClassVar[Literal["call_started"]] = "call_started"
    _public = ("id", "name", "ref", "arguments", "at")
    at: float
    sources: "tuple[Source, ...]" = ()
    """The results that its arguments refer to."""
    inputs: dict[str, Any] = {}
    """The Python value that each of those references gave, by `Source.reference`. Leave them as they are."""
    items: int | None = None
    """For a `call_each` or `call_tool`, how many of its child calls have yet to finish."""

    @property
    def arguments(self) -> str:
        """The JSON text that the model wrote, with its references unresolved."""
        return self.call.arguments


class CallProgress(_CallEvent, frozen=True):
    """A running tool says how far it is: `progress` out of `total`, in a unit of its own."""

    type: ClassVar[Literal["call_progress"]] = "call_progress"
    _public = ("id", "name", "ref", "progress", "total", "message")
    progress: float
    total: float | None
    message: str
    """What the tool says of it, which may be empty."""


class ApprovalNeeded(_CallEvent, frozen=True):
    """A call is held until someone decides. `arguments` are resolved: exactly those that will run.

    It comes again for the same call if an object among them has changed since.
    """

    type: ClassVar[Literal["approval_needed"]] = "approval_needed"
    _public = ("id", "name", "ref", "arguments")
    arguments: dict[str, Any]
    sources: "tuple[Source, ...]" = ()
    """The results that its arguments refer to."""
    inputs: dict[str, Any] = {}
    """As in `CallStarted`."""


class Source(Struct, frozen=True):
    """A result that fed an argument. `argument` is such as `rows[0]`, and `reference` such as `r1.a`."""

    argument: str
    reference: str
    name: str
    """The result's own name."""
    call_id: str | None
    """The call that made it, or None for one of the caller's `values`."""


class CallFinished(_CallEvent, frozen=True):
    """A call has its result. Every call gets this event once, also one whose tool never ran.

    `failure` is None, or "invalid" (the model's mistake), "error" (the tool raised), "timeout", "denied",
    "skipped" (not run) or "unknown" (interrupted while it ran).
    """

    type: ClassVar[Literal["call_finished"]] = "call_finished"
    _public = ("id", "name", "ref", "text", "failure", "sources", "started_at", "at")
    content: Content
    """What the model is shown, less the label with the name."""
    failure: Failure | None
    started_at: float | None
    """When the tool started, or None if it never ran."""
    at: float
    """When the call had its result."""
    value: Any = None
    """The Python value that the tool returned."""
    sources: tuple[Source, ...] = ()
    """The results that its arguments referred to."""
    bad_arguments: tuple[str, ...] = ()
    """The parameters that failed validation."""
    traceback: str | None = None
    """The traceback of the tool's exception."""
    saved_tokens: int = 0
    """An estimate of what references kept out of the model for this call. Negative for `read_result`."""
    inputs: dict[str, Any] = {}
    """As in `CallStarted`."""
    is_preview: bool = False
    """Whether `content` shows less than all of `value`."""

    @property
    def text(self) -> str:
        """What the model is shown, without any images, and with a line for each file."""
        return text_of(without_files(self.content))

    @property
    def is_error(self) -> bool:
        """Whether the call failed in any way. `failure` says how."""
        return self.failure is not None


class RoundFinished(_Event, frozen=True):
    """A reply and the results of its calls, if it had any, have entered the history."""

    type: ClassVar[Literal["round_finished"]] = "round_finished"
    messages: list[Message]
    """Those messages, the reply first."""


class Compacted(_Event, frozen=True):
    """From now on, requests show old results as stubs. The sizes are estimates, in tokens."""

    type: ClassVar[Literal["compacted"]] = "compacted"
    _public = ("before", "after")
    before: int
    """The size that the request would have had."""
    after: int
    """Its size now."""


class TurnFinished(_ReplyEvent, frozen=True):
    """The last event of a turn that raised nothing."""

    type: ClassVar[Literal["turn_finished"]] = "turn_finished"
    _public = ("text", "output", "finish_reason", "usage")
    written: str
    """The text before its references became values."""

    @property
    def output(self) -> Any:
        """The answer of the type that `output=` asked for, or the value of a `Stop`. Otherwise None."""
        return self.reply.output


class SubAgentEvent(_Event, frozen=True):
    """An event of a sub-agent, such as its text. Those of its calls come unwrapped, with a `parent_id`."""

    type: ClassVar[Literal["sub_agent_event"]] = "sub_agent_event"
    _public = ("id", "name", "event")
    id: str
    """The id of the call that the sub-agent works for."""
    name: str
    """The sub-agent's name."""
    event: "Event"
    """What the sub-agent's own stream would have had."""


Event = (
    TurnStarted
    | RequestStarted
    | TextDelta
    | ReasoningDelta
    | OutputDelta
    | ReplyFinished
    | CallStarted
    | CallProgress
    | ApprovalNeeded
    | CallFinished
    | RoundFinished
    | Compacted
    | TurnFinished
    | SubAgentEvent
)
"""Any event of a chat. Comparing `event.type` with a string tells a type checker which."""
