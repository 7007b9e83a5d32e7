"""OTLP requests in both encodings. Protobuf's is written by its own library."""

import base64
import json

from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from byref.observatory import otlp
from byref.observatory.bodies import parse_json
from byref.observatory.otlp_json import read_json
from byref.observatory.otlp_protobuf import read_protobuf

TRACE = "5b8efff798038103d269b633813fc60c"
IDS = ("traceId", "spanId", "parentSpanId")


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    kind = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}[type(value)]
    return {kind: str(value) if kind == "intValue" else value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span_id(number):
    return f"{number:016x}"


def span(number, attributes, parent=None, **more):
    return {
        "traceId": TRACE,
        "spanId": span_id(number),
        "parentSpanId": span_id(parent) if parent else "",
        "name": f"span {number}",
        "startTimeUnixNano": "1772600767089000000",
        "endTimeUnixNano": str(1772600768000000000 + number * 10**9),
        "attributes": pairs(attributes),
        **more,
    }


def request(spans, protobuf):
    """A span's "library" becomes the name of its scope."""
    if protobuf:
        spans = [s | {name: base64.b64encode(bytes.fromhex(s[name])).decode() for name in IDS} for s in spans]
    scopes = [{"scope": {"name": s.pop("library", "")}, "spans": [s]} for s in map(dict, spans)]
    body = {
        "resourceSpans": [{"resource": {"attributes": pairs({"service.name": "shop"})}, "scopeSpans": scopes}]
    }
    if protobuf:
        return json_format.ParseDict(body, service.ExportTraceServiceRequest()).SerializeToString()
    return json.dumps(body).encode()


def translated(body, protobuf):
    return otlp.translate(read_protobuf(body) if protobuf else read_json(parse_json(body)))
