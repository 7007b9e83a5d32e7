"""Spans from OTLP's protobuf encoding. No I/O."""

from base64 import b64encode
from collections.abc import Iterator
from functools import cache
from typing import Any

from byref.errors import UsageError, missing_extra
from byref.observatory.bodies import check_counts
from byref.observatory.otlp_spans import MAX_DEPTH, STATUS_ERROR, Attributes, Span

_UNCOUNTED_BYTES = 2 << 20  # A body of this size cannot hold too many values.
_MAX_NESTING = 10 + 3 * MAX_DEPTH  # A level of a value takes three messages. The library stops at 100.
_VARINT, _WITH_LENGTH = 0, 2  # wire types
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type
_UNKNOWN_FIELD = 15 << 3 | _WITH_LENGTH


def read_protobuf(body: bytes) -> Iterator[Span]:
    """The spans of an `ExportTraceServiceRequest`."""
    groups = _parse(body).resource_spans
    check_counts(records=sum(len(scope.spans) for group in groups for scope in group.scope_spans))
    for group in groups:
        resource = _attributes(group.resource.attributes)
        for scope in group.scope_spans:
            instrumentation = scope.scope.name
            for span in scope.spans:
                status = span.status
                yield Span(
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    span.name,
                    span.start_time_unix_nano / 1e9,
                    span.end_time_unix_nano / 1e9,
                    status.code == STATUS_ERROR,
                    status.message,
                    _attributes(span.attributes),
                    [(event.name, _attributes(event.attributes)) for event in span.events],
                    instrumentation,
                    resource,
                )


def _parse(body: bytes) -> Any:
    try:
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
    except ImportError:
        raise missing_extra("otel", "Reading OTLP as protobuf") from None
    if len(body) <= _UNCOUNTED_BYTES:
        try:
            return ExportTraceServiceRequest.FromString(body)
        except DecodeError:
            pass  # It may be for one bad value.
    try:
        inspection = _Inspection(body)
        inspection.visit(ExportTraceServiceRequest.DESCRIPTOR, 0, len(body), 0)
        return ExportTraceServiceRequest.FromString(bytes(inspection.data))
    except (DecodeError, LookupError):
        raise UsageError("The body is not a protobuf ExportTraceServiceRequest.") from None


def _attributes(pairs: Any, depth: int = 0) -> Attributes:
    return {pair.key: (value := pair.value).string_value or _value(value, depth) for pair in pairs}


def _value(value: Any, depth: int) -> Any:
    match value.WhichOneof("value") if depth <= MAX_DEPTH else None:
        case None:
            return None
        case "array_value":
            return [_value(item, depth + 1) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values, depth + 1)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
        case kind:
            return getattr(value, kind)


class _Inspection:
    """Counts a body's values before the library builds them, and mends those that it would refuse.

    Mending keeps every length: a byte that is not UTF-8 becomes "?", and a value that lies too deep becomes
    an unknown field.
    """

    def __init__(self, body: bytes) -> None:
        self.data = bytearray(body)
        self._spans = self._values = 0

    def visit(self, descriptor: Any, at: int, end: int, depth: int) -> None:
        """Go through one message. Raises `LookupError` if it is damaged."""
        data, (messages, texts) = self.data, _fields_of(descriptor)
        while at < end:
            tag_at = at
            tag, at = self._varint(at)
            if tag & 7 == _WITH_LENGTH:
                length, start = self._varint(at)
                at = start + length
            else:
                at = self._varint(at)[1] if tag & 7 == _VARINT else at + _FIXED_SIZES[tag & 7]
            if at > end:
                raise IndexError("A field ends after its message.")
            self._values += 1
            if not self._values % 4096:
                check_counts(self._spans, self._values)
            if tag in texts and not (text := data[start:at]).isascii():
                data[start:at] = text.decode("utf-8", "surrogateescape").encode("utf-8", "replace")
            elif tag in messages and depth >= _MAX_NESTING:
                data[tag_at] = _UNKNOWN_FIELD
            elif tag in messages:
                self._spans += depth <= 2  # Their groups count too, since each takes as much memory.
                self.visit(messages[tag], start, at, depth + 1)

    def _varint(self, at: int) -> tuple[int, int]:
        """The number that starts here, and where it ends."""
        if (byte := self.data[at]) < 0x80:
            return byte, at + 1
        number = 0
        for index in range(10):
            byte = self.data[at + index]
            number |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return number, at + index + 1
        raise IndexError("A number has more than ten bytes.")


@cache
def _fields_of(descriptor: Any) -> tuple[dict[int, Any], set[int]]:
    """By tag, the fields of a message that are messages, and those that are text."""
    fields = {field.number << 3 | _WITH_LENGTH: field for field in descriptor.fields}
    messages = {tag: field.message_type for tag, field in fields.items() if field.message_type}
    return messages, {tag for tag, field in fields.items() if field.type == field.TYPE_STRING}
