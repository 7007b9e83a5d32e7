"""A span, whichever way OTLP/HTTP encoded it, and the bytes of replies. No I/O."""

from typing import Any

import msgspec
from msgspec import Struct

STATUS_ERROR = 2
MAX_DEPTH = 20  # of an attribute's value. What lies deeper is left out.
Attributes = dict[str, Any]


class Span(Struct, gc=False):
    trace_id: str  # ids are lower-case hex
    span_id: str
    parent_id: str
    name: str
    start: float  # 0 if it is missing
    end: float
    failed: bool
    status_message: str
    attributes: Attributes
    events: list[tuple[str, Attributes]]
    instrumentation: str  # the name of the library that made it
    resource: Attributes

    @property
    def is_root(self) -> bool:
        return not self.parent_id.strip("0")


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
