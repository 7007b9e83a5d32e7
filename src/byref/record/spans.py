"""Makes one record of all the spans that describe one request or call. No I/O.

A framework, an SDK and a gateway may each make a span for the same request. Those spans nest, or lie side by
side if two libraries wrap the same function.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from functools import partial
from typing import Any

from byref.messages import Message, text_of
from byref.record import wire
from byref.record.wire import Record

_USAGE = (
    "prompt_uncached_tokens",
    "prompt_cached_tokens",
    "completion_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)
# What an outer record takes from an inner one, if it has none of its own.
_DETAILS = (
    *("prompt", "response", "reasoning", "history", "tool_call_ids", "tool_definitions", "finish_reason"),
    *("model_requested", "model_used", "provider", "response_id", "ttft_ms", "real_total_cost"),
    *("args", "result", "model_call_id"),
)
_COMPARED = 50  # of a library's earlier steps that look alike


def once_each(records: Iterable[Record]) -> list[Record]:
    """Of one trace's steps and calls, those that count. Any that change are copies.

    The outermost span of a request or call stands for it. A span that names no run joins its parent's.
    """
    records = list(records)
    if not _may_repeat(records):
        return records
    kept: dict[str, Record] = {}
    stands_for: dict[str, str] = {}  # from the id of each span to that of the one that is kept
    lookalikes = _Lookalikes()
    for record in _outermost_first(records):
        span_id, parent_id = record["span_id"], record.get("parent_span_id") or ""
        outer = kept.get(stands_for.get(span_id) or stands_for.get(parent_id, ""))
        if outer is not None and record["run_id"] == record["trace_id"] != outer["run_id"]:
            record = record | {"run_id": outer["run_id"]}
        if outer is None or not _repeats_its_parent(record, outer):
            outer = kept.get(lookalikes.around(record))
        if outer is None:
            outer = kept[span_id] = record
            lookalikes.add(record)
        else:
            outer = kept[outer["span_id"]] = with_details_of(record, outer)
        for each in span_id, *record.get("inner_span_ids", ()):
            stands_for[each] = outer["span_id"]
    return [kept[record["span_id"]] for record in records if record["span_id"] in kept]


def _may_repeat(records: list[Record]) -> bool:
    """False for the common case, in which one library made the steps and no span lies inside another."""
    ids = {record["span_id"] for record in records}
    if any(record.get("parent_span_id") in ids or "inner_span_ids" in record for record in records):
        return True
    return len({_library(record) for record in records if record["type"] == "step"}) > 1


def with_details_of(inner: Record, outer: Record) -> Record:
    """The outer record, completed by one that describes the same request or call."""
    taken = {
        name: inner[name]
        for name in _DETAILS
        if inner.get(name) is not None and outer.get(name) in (None, "")
    }
    if any(_usage(inner)) and not any(_usage(outer)):
        taken |= {name: inner[name] for name in _USAGE if name in inner} | {"usage_is_borrowed": True}
    ids = {inner["span_id"], *inner.get("inner_span_ids", ()), *outer.get("inner_span_ids", ())}
    return outer | taken | {"inner_span_ids": sorted(ids - {outer["span_id"]})}


def prompt_in(messages: list[Message]) -> dict[str, str]:
    """A run's `prompt`, from the conversation that its first step was sent."""
    texts = {str(message.get("role")): message.get("content") for message in messages}
    return {f"{role}_prompt": _text(texts[role]) for role in ("user", "system") if role in texts}


def _text(content: Any) -> str:
    try:
        return text_of(content)
    except (TypeError, LookupError, AttributeError):  # Another sender's history can be of any shape.
        return ""


def _outermost_first(records: list[Record]) -> list[Record]:
    """Parents come before their children whatever their clocks say, and otherwise longer spans first."""
    owners = {each: record for record in records for each in record.get("inner_span_ids", ())}
    owners |= {record["span_id"]: record for record in records}

    def depth(record: Record) -> int:
        found = 0
        while found < 20 and (record := owners.get(record.get("parent_span_id"), {})):
            found += 1
        return found

    return sorted(records, key=lambda record: (depth(record), -_duration(record)))


def _library(record: Record) -> str:
    """A record that was not made from its span is byref's own."""
    return str(record.get("instrumentation", "byref"))


def _duration(record: Record) -> float:
    return wire.parse_time(record["end_time"]) - wire.parse_time(record["start_time"])


def _usage(step: Record) -> tuple[int, int]:
    given = (step.get("prompt_uncached_tokens") or 0) + (step.get("prompt_cached_tokens") or 0)
    return given, step.get("completion_tokens") or 0


def _repeats_its_parent(inner: Record, outer: Record) -> bool:
    if inner["span_id"] in outer.get("inner_span_ids", ()):
        return True
    if inner["type"] != outer["type"]:
        return False
    if inner["type"] == "step":
        # A span without counts of its own may wrap several requests, and each of those was billed.
        return not (outer.get("usage_is_borrowed") and any(_usage(inner))) or _is_same_reply(inner, outer)
    if inner.get("model_call_id") and inner.get("model_call_id") == outer.get("model_call_id"):
        return True
    # Within one library, a tool inside a tool is another call. MCP clients put a server's name in front.
    is_other_library = _library(inner) != _library(outer)
    return is_other_library and bool(outer["tool_name"].endswith(inner["tool_name"]))


def _is_same_reply(one: Record, other: Record) -> bool:
    ids = one.get("response_id"), other.get("response_id")
    return ids[0] == ids[1] if all(ids) else _usage(one) == _usage(other)


class _Lookalikes:
    """Finds another library's step for the same request, where neither span is the other's parent."""

    def __init__(self) -> None:
        # By the reply's id or its counts of tokens, and then by library.
        self._steps: defaultdict[object, defaultdict[str, deque[Record]]] = defaultdict(
            partial(defaultdict, partial(deque, maxlen=_COMPARED))
        )

    def add(self, record: Record) -> None:
        for mark in self._marks(record):
            self._steps[mark][_library(record)].append(record)

    def around(self, inner: Record) -> str:
        """The id of the span that was open for all of this one's time and got the same reply, or else ""."""
        for mark in self._marks(inner):
            for library, steps in self._steps.get(mark, {}).items():
                for outer in steps if library != _library(inner) else ():
                    if _contains(outer, inner) and _is_same_reply(outer, inner):
                        return str(outer["span_id"])
        return ""

    @staticmethod
    def _marks(record: Record) -> list[object]:
        usage = _usage(record)
        return [mark for mark in (record.get("response_id"), any(usage) and usage) if mark]


def _contains(outer: Record, inner: Record) -> bool:
    # Spans' times are all written in one format, so they compare as text.
    return bool(outer["start_time"] <= inner["start_time"] and inner["end_time"] <= outer["end_time"])
