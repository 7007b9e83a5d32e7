"""`instrument_otel`: switches on the OpenTelemetry spans of all chats."""

from typing import TYPE_CHECKING, Self

from byref.errors import UsageError, missing_extra
from byref.record import scope

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer, TracerProvider


class OtelExport:
    """What `instrument_otel` returns. `stop()`, or the end of a `with` block, switches the spans off."""

    def __init__(self, tracer: "Tracer", include_content: bool) -> None:
        self.tracer = tracer
        self.include_content = include_content

    def stop(self) -> None:
        """Make no spans for turns that start from now on, unless `instrument_otel` was called again."""
        if scope.otel_export is self:
            scope.otel_export = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def instrument_otel(
    include_content: bool = False, *, tracer_provider: "TracerProvider | None" = None
) -> OtelExport:
    """Make an OpenTelemetry span for each turn, request and call of every chat, by the GenAI conventions.

    A turn's span is a child of the program's current one. This is independent of recording, and a second
    call replaces the first. It needs the extra `otel`.

    Args:
        include_content: Whether spans hold messages, arguments, results and the text of errors.
            Credentials in them are masked.
        tracer_provider: Makes the spans. By default the global one, which may also be set later.
    """
    if not isinstance(include_content, bool):
        raise UsageError(
            f"include_content must be True or False, not {include_content!r:.60}. "
            "Give a provider as tracer_provider=."
        )
    try:
        from opentelemetry import trace
    except ImportError:
        raise missing_extra("otel", "instrument_otel") from None
    from importlib.metadata import version

    export = OtelExport(trace.get_tracer("byref", version("byref"), tracer_provider), include_content)
    scope.otel_export = export
    return export
