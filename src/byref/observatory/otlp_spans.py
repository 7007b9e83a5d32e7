"""OTLP/HTTP's two encodings: a request's bytes to plain spans, and the bytes of replies. No I/O."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from byref.errors import UsageError, missing_extra

STATUS_ERROR = 2
Attributes = dict[str, Any]


class Span(Struct, gc=False):
    trace_id: str  # ids are lower-case hex
    span_id: str
    parent_id: str
    name: str
    start: float
    end: float
    failed: bool
    status_message: str
    attributes: Attributes
    exception: Attributes  # those of its last "exception" event
    resource: Attributes


def read_protobuf(body: bytes) -> Iterator[Span | str]:
    try:
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
    except ImportError:
        raise missing_extra("otel", "Reading OTLP as protobuf") from None
    try:
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise UsageError("The body is not a protobuf ExportTraceServiceRequest.") from None
    for group in request.resource_spans:
        resource = _protobuf_attributes(group.resource.attributes)
        for scope in group.scope_spans:
            for span in scope.spans:
                exceptions = [event.attributes for event in span.events if event.name == "exception"]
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
                    _protobuf_attributes(span.attributes),
                    _protobuf_attributes(exceptions[-1]) if exceptions else {},
                    resource,
                )


def _protobuf_attributes(pairs: Any) -> Attributes:
    return {pair.key: (value := pair.value).string_value or _protobuf_value(value) for pair in pairs}


def _protobuf_value(value: Any) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_protobuf_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _protobuf_attributes(value.kvlist_value.values)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
        case kind:
            return getattr(value, kind)


class _OtlpJson(Struct, rename="camel", gc=False):
    """A message in protobuf's JSON form, where any field may be left out or null."""


class _JsonAnyValue(_OtlpJson):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    bytes_value: str | None = None
    array_value: "_JsonArray | None" = None
    kvlist_value: "_JsonKeyValueList | None" = None

    def plain(self) -> Any:
        if self.array_value is not None:
            return [item.plain() for item in self.array_value.values or ()]
        if self.kvlist_value is not None:
            return _json_attributes(self.kvlist_value.values)
        for value in (self.string_value, self.int_value, self.double_value, self.bool_value):
            if value is not None:
                return value
        return self.bytes_value


class _JsonArray(_OtlpJson):
    values: list[_JsonAnyValue] | None = None


class _JsonKeyValue(_OtlpJson):
    key: str = ""
    value: _JsonAnyValue | None = None


class _JsonKeyValueList(_OtlpJson):
    values: list[_JsonKeyValue] | None = None


class _JsonWithAttributes(_OtlpJson):
    name: str | None = None
    attributes: list[_JsonKeyValue] | None = None


class _JsonStatus(_OtlpJson):
    code: int | str | None = None
    message: str | None = None


class _JsonSpan(_JsonWithAttributes):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: float | None = None
    end_time_unix_nano: float | None = None
    events: list[_JsonWithAttributes] | None = None
    status: _JsonStatus | None = None


class _JsonScopeSpans(_OtlpJson):
    spans: list[Raw] | None = None  # decoded one by one, so that a bad span costs no other


class _JsonResourceSpans(_OtlpJson):
    resource: _JsonWithAttributes | None = None
    scope_spans: list[_JsonScopeSpans] | None = None


class _JsonExportRequest(_OtlpJson):
    resource_spans: list[_JsonResourceSpans] | None = None


# Not strict, since 64-bit numbers come as strings too.
_decode_request = msgspec.json.Decoder(_JsonExportRequest, strict=False).decode
_decode_span = msgspec.json.Decoder(_JsonSpan, strict=False).decode


def _json_attributes(pairs: list[_JsonKeyValue] | None) -> Attributes:
    return {pair.key: pair.value and pair.value.plain() for pair in pairs or ()}


def read_json(body: bytes) -> Iterator[Span | str]:
    """The spans, and in place of each that cannot be read, the reason."""
    try:
        request = _decode_request(body or b"{}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The body is not an OTLP/JSON trace request: {error}") from None
    for group in request.resource_spans or ():
        resource = _json_attributes(group.resource.attributes if group.resource else None)
        for raw in (raw for scope in group.scope_spans or () for raw in scope.spans or ()):
            try:
                yield _json_span(_decode_span(raw), resource)
            except (ValueError, RecursionError) as error:
                yield f"Bad span: {error}"


def _json_span(span: _JsonSpan, resource: Attributes) -> Span:
    exceptions = [event.attributes for event in span.events or () if event.name == "exception"]
    status = span.status or _JsonStatus()
    return Span(
        (span.trace_id or "").lower(),
        (span.span_id or "").lower(),
        (span.parent_span_id or "").lower(),
        span.name or "",
        (span.start_time_unix_nano or 0) / 1e9,
        (span.end_time_unix_nano or 0) / 1e9,
        status.code in (STATUS_ERROR, "STATUS_CODE_ERROR"),
        status.message or "",
        _json_attributes(span.attributes),
        _json_attributes(exceptions[-1]) if exceptions else {},
        resource,
    )


# Replies are encoded by hand, so that even a server without the protobuf package can say that it lacks it.


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def export_response(rejected: int, message: str, protobuf: bool) -> bytes:
    """An `ExportTraceServiceResponse`."""
    if protobuf:
        return _field(1, _field(1, rejected) + _field(2, message.encode())) if rejected else b""
    partial = {"rejectedSpans": str(rejected), "errorMessage": message}
    return msgspec.json.encode({"partialSuccess": partial} if rejected else {})


def error_reply(message: str) -> bytes:
    """A `google.rpc.Status` in protobuf, the body of an OTLP error."""
    return _field(2, message.encode())
