"""Spans from OTLP's JSON encoding. No I/O.

People write this encoding by hand, so a value of the wrong type costs only itself.
"""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from byref.errors import UsageError
from byref.observatory.bodies import check_counts
from byref.observatory.otlp_spans import MAX_DEPTH, STATUS_ERROR, Attributes, Span

_LATEST_TIME = 2**64 / 1e9


def read_json(request: Any) -> Iterator[Span]:
    """The spans of a parsed `ExportTraceServiceRequest`."""
    if not isinstance(request, dict) or not isinstance(request.get("resourceSpans") or [], list):
        raise UsageError("The body is not an OTLP/JSON trace request: `resourceSpans` must be a list.")
    count = 0
    for group in _list(request, "resourceSpans"):
        resource = _attributes(_field(_field(group, "resource"), "attributes"))
        for scope in _list(group, "scopeSpans"):
            instrumentation, spans = _text(_field(scope, "scope"), "name"), _list(scope, "spans")
            count += len(spans)
            check_counts(records=count)
            for span in spans:
                yield _span(span, instrumentation, resource)


def _span(span: Any, instrumentation: str, resource: Attributes) -> Span:
    status = _field(span, "status")
    return Span(
        _id(span, "traceId"),
        _id(span, "spanId"),
        _id(span, "parentSpanId"),
        _text(span, "name"),
        _seconds(span, "startTimeUnixNano"),
        _seconds(span, "endTimeUnixNano"),
        _field(status, "code") in (STATUS_ERROR, str(STATUS_ERROR), "STATUS_CODE_ERROR"),
        _text(status, "message"),
        _attributes(_field(span, "attributes")),
        [(_text(event, "name"), _attributes(_field(event, "attributes"))) for event in _list(span, "events")],
        instrumentation,
        resource,
    )


def _field(message: Any, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else None


def _list(message: Any, name: str) -> list[Any]:
    return value if isinstance(value := _field(message, name), list) else []


def _text(message: Any, name: str) -> str:
    return value if isinstance(value := _field(message, name), str) else ""


def _id(span: Any, name: str) -> str:
    text = _text(span, name)
    if text.endswith("="):  # OTLP asks for hex, but protobuf's own JSON writers give base64
        with suppress(ValueError):
            return b64decode(text).hex()
    return text.lower()


def _seconds(span: Any, name: str) -> float:
    try:
        seconds = float(_field(span, name)) / 1e9
    except (TypeError, ValueError, OverflowError):
        return 0
    return seconds if 0 <= seconds <= _LATEST_TIME else 0


def _attributes(pairs: Any, depth: int = 0) -> Attributes:
    if isinstance(pairs, dict):  # written as a plain object
        return {key: _value(value, depth) for key, value in pairs.items()}
    listed = pairs if isinstance(pairs, list) else ()
    return {_text(pair, "key"): _value(_field(pair, "value"), depth) for pair in listed}


def _value(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        return None
    if isinstance(value, list):
        return [_value(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    kind = next((kind for kind in value if value[kind] is not None), None)
    if kind == "arrayValue":
        return _value(_list(value[kind], "values"), depth)
    if kind == "kvlistValue":
        return _attributes(_list(value[kind], "values"), depth + 1)
    if kind in ("intValue", "doubleValue") and isinstance(value[kind], str):  # as 64-bit numbers are written
        with suppress(ValueError):
            return int(value[kind]) if kind == "intValue" else float(value[kind])
    if kind in ("stringValue", "boolValue", "intValue", "doubleValue", "bytesValue"):
        return _value(value[kind], depth + 1)
    return None if kind is None else _attributes(value, depth + 1)
