"""The shapes of records, and their validation. No I/O.

The format is contextcompany's, plus optional fields of ours. A record travels and is stored as a plain
dict, so unknown fields survive; the structs below say what the known ones hold.

A record is identified by `key(record)`. A finished record replaces a `running` one and is replaced only
by one that starts after its end. Of two `running` ones the later `end_time` wins.
"""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from byref.errors import UsageError
from byref.values.jsonform import encodable, map_texts

Record = dict[str, Any]

VERSION = 1  # our server's replies hold {"byref": VERSION}, which tells it from a plain endpoint
OK, PARTIAL, ERROR = 0, 1, 2
MAX_FEEDBACK = 2000
HEARTBEAT = 10.0  # an open run repeats its `running` record this often, in seconds
LEASE = 35.0  # and counts as crashed after this long without one

Id = Annotated[str, Meta(min_length=1, max_length=1000)]
Integer = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Count = Annotated[int, Meta(ge=0, le=10**12)]
Amount = Annotated[float, Meta(ge=-1e15, le=1e15)]


class StepLink(Struct):
    run_id: Id
    step_id: Id


class History(Struct):
    """A conversation: the first `keep` messages of the history of the step `base`, then `messages`.

    Messages are those of `Chat.hist`, after the system message if there is one. An assistant message whose
    calls had arguments masked or cut lists their ids in `message["byref"]["masked"]`; a tool message whose
    content was has `true` there.
    """

    messages: list[dict[str, Any]]
    base: StepLink | None = None  # may lie in an earlier run: each turn of a chat is a run
    keep: Count = 0


class SentPart(Struct):
    """The messages from `start` to before `stop`, of those that `of` names.

    "history" is the step's conversation, "stubs" is the same with its long results in short, and "added" is
    the step's `added_messages`. "omitted" ones were added too, but were too large to record.
    """

    of: Literal["history", "stubs", "added", "omitted"]
    start: Count
    stop: Count


class SourceLink(Struct):
    """A result that fed an argument. The ids are absent for one of the caller's `values`."""

    argument: str  # such as "rows[0]"
    reference: str  # such as "r1.items[0]"
    name: str  # such as "r1"
    run_id: Id | None = None
    tool_call_id: Id | None = None
    model_call_id: str | None = None  # in place of those, if another process recorded the call


class CallInput(Struct):
    """What a reference gave to a call."""

    reference: str  # as in its `SourceLink`
    text: str  # A string of one line has quotes, to tell it from a number.
    is_preview: bool = False


class Prompt(Struct):
    user_prompt: str | None = None
    system_prompt: str | None = None


class _TimedRecord(Struct, kw_only=True):
    run_id: Id
    start_time: str
    end_time: str  # while running: the last sign of life
    status_code: Integer
    status_message: str | None = None
    # Ours:
    running: bool = False
    corrected: bool = False  # sent again, with a secret masked that was recognised only later
    traceback: str | None = None
    # If there is an OpenTelemetry span for it:
    trace_id: Id | None = None
    span_id: Id | None = None
    parent_span_id: Id | None = None
    instrumentation: str | None = None  # only if the record was made from the span: the library that sent it
    inner_span_ids: list[Id] = []  # of other spans for the same request or call, which have no record


class RunRecord(_TimedRecord, kw_only=True):
    prompt: Prompt | None = None
    response: str | None = None
    session_id: str | None = None  # the turns of one chat share it
    conversational: bool | None = None
    metadata: dict[str, Any] | None = None
    # Ours:
    parent_run_id: Id | None = None  # for a tool's own chat; the store sets both if the parent span is a call
    parent_call_id: Id | None = None
    is_tentative: bool = False  # its span is not about AI, so it is stored only if steps or calls lie in it
    finish_reason: str | None = None
    continues: bool = False  # it goes on with an earlier message, such as after a pause; that is its prompt
    references: bool | None = None  # whether the chat had them on
    history: History | None = None  # the (last) chat's conversation when the run ended


class StepRecord(_TimedRecord, kw_only=True):
    step_id: Id
    prompt: str | None = None
    response: str | None = None
    model_requested: str | None = None
    model_used: str | None = None
    finish_reason: str | None = None
    prompt_uncached_tokens: Count | None = None
    prompt_cached_tokens: Count | None = None
    completion_tokens: Count | None = None
    real_total_cost: Amount | None = None
    tool_definitions: str | None = None  # ours are a JSON list of {name, description, parameters}
    ttft_ms: Amount | None = None
    # Ours:
    provider: str | None = None  # its name, or else the URL of its server
    response_id: str | None = None  # the provider's id for the reply
    usage_is_borrowed: bool = False  # the counts of tokens come from an inner span
    cache_write_tokens: Count | None = None  # part of prompt_uncached_tokens
    reasoning_tokens: Count | None = None  # part of completion_tokens
    reasoning: str | None = None
    tool_call_ids: list[str] | None = None  # the calls that the reply asked for
    history: History | None = None  # the conversation when the request was made
    compacted: bool = False  # the request showed the older part of it in short
    sent: list[SentPart] | None = None  # the request's messages, if they were not those of `history`
    added_messages: list[dict[str, Any]] | None = None
    settings: str | None = None  # a JSON object, with such as temperature and tool_choice
    tools_from: StepLink | None = None  # the step that holds the same `tool_definitions`


class ToolCallRecord(_TimedRecord, kw_only=True):
    tool_call_id: Id
    tool_name: str
    args: str | None = None  # as the model wrote them, references included
    result: str | None = None  # as the model saw it
    # Ours:
    step_id: Id | None = None
    model_call_id: str | None = None  # its id in the history, if two chats of one run used the same
    failure: str | None = None  # invalid, error, timeout, denied, skipped or unknown; "held" awaits approval
    was_held: bool = False  # it waited for approval in this process
    bad_arguments: list[str] | None = None
    ref: str | None = None  # the result's name
    sources: list[SourceLink] | None = None
    inputs: list[CallInput] | None = None
    is_preview: bool | None = None  # whether `result` shows less than all of the value
    items: Count | None = None  # of a `call_each`: those that had yet to finish when it started in this run
    # For a call made by a built-in tool. Its own id is that call's, then a slash and its number.
    parent_call_id: Id | None = None
    saved_tokens: Annotated[int, Meta(ge=-(10**12), le=10**12)] | None = None  # negative for a page
    images: list[str] | None = None  # URLs, mostly data: ones
    args_masked: bool = False


class FeedbackRecord(Struct, kw_only=True):
    run_id: Id
    feedback_id: Id
    start_time: str
    score: str | None = None  # "thumbs_up" or "thumbs_down"
    text: Annotated[str, Meta(max_length=MAX_FEEDBACK)] | None = None


_SHAPES = {"run": RunRecord, "step": StepRecord, "tool_call": ToolCallRecord, "feedback": FeedbackRecord}
ID_FIELDS = {"run": "run_id", "step": "step_id", "tool_call": "tool_call_id", "feedback": "feedback_id"}


def key(record: Record) -> tuple[str, str, str]:
    """The type, the run's id and the record's own id."""
    return record["type"], record["run_id"], record[ID_FIELDS[record["type"]]]


def check(record: Any) -> Record:
    """Return the record, or raise a `UsageError` that names the field at fault."""
    if not isinstance(record, dict):
        raise UsageError("A record must be a JSON object.")
    kind = record.get("type")
    if not isinstance(kind, str) or kind not in _SHAPES:
        raise UsageError(f"The field `type` must be one of {', '.join(_SHAPES)}.")
    try:
        msgspec.convert(record, _SHAPES[kind])
    except msgspec.ValidationError as error:
        raise UsageError(f"Bad {kind} record: {error}".replace("`$.", "`")) from None
    for name in ("start_time",) if kind == "feedback" else ("start_time", "end_time"):
        try:
            parse_time(record[name])
        except (ValueError, OverflowError):
            raise UsageError(
                f"Bad {kind} record: `{name}` must be a time such as 2026-03-04T05:06:07.089Z."
            ) from None
    if kind == "feedback" and not (record.get("score") or record.get("text")):
        raise UsageError("Bad feedback record: it needs a `score` or a `text`.")
    return record


def records_in(body: Any) -> list[Any]:
    """The unchecked records of a request's JSON body: one record, a batch, or feedback.

    A batch of ours has its `running` records under "started", where a plain endpoint does not look.
    """
    if not isinstance(body, dict):
        raise UsageError("The body must be a JSON object.")
    if body.get("type") == "batch":
        for name, default in (("items", None), ("started", [])):
            if not isinstance(body.get(name, default), list):
                raise UsageError(f"The field `{name}` of a batch must be a list.")
        return [*body["items"], *body.get("started", ())]
    if "type" not in body and "runId" in body:
        said = map_texts({name: value for name, value in body.items() if name != "runId"}, encodable)
        # The plain format has no id, so a repeat is known by its content.
        digest = hashlib.sha256(msgspec.json.encode(said, order="sorted")).hexdigest()[:32]
        known = {"feedback_id": digest, "start_time": format_time(time.time())}
        return [known | said | {"type": "feedback", "run_id": body["runId"]}]
    return [body]


@lru_cache(maxsize=64)
def _format_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def format_time(seconds: float) -> str:
    """Seconds since the epoch as UTC with milliseconds."""
    second, millisecond = divmod(round(seconds * 1000), 1000)
    return f"{_format_second(second)}.{millisecond:03}Z"


def parse_time(text: str) -> float:
    """Seconds since the epoch from an ISO 8601 time. One without a zone is UTC."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


FindStep = Callable[[str, str], Mapping[str, Any] | None]


def _histories(record: Mapping[str, Any] | None, find_step: FindStep) -> Iterator[Mapping[str, Any]]:
    seen = set()
    while record and (history := record.get("history")):
        yield history
        base = history.get("base")
        if not base or (link := (base["run_id"], base["step_id"])) in seen:
            return
        seen.add(link)
        record = find_step(*link)


def conversation(record: Mapping[str, Any], find_step: FindStep) -> tuple[list[dict[str, Any]], int]:
    """The messages of a run's or step's `history`, and how many before them are gone (pruned, or not here).

    `find_step(run_id, step_id)` gives a step's record or None. A run that did not end has no history:
    ask for that of its last step.
    """
    parts = []
    wanted = None  # how many of the earlier messages are still to be found
    for history in _histories(record, find_step):
        keep = history.get("keep", 0)
        parts.append(history["messages"][: None if wanted is None else max(wanted - keep, 0)])
        wanted = keep if wanted is None else min(wanted, keep)
        if not wanted:
            break
    return [message for part in reversed(parts) for message in part], wanted or 0


def tool_definitions(step: Mapping[str, Any], find_step: FindStep) -> str | None:
    """The tool definitions that a step's request held."""
    link = step.get("tools_from")
    holder = find_step(link["run_id"], link["step_id"]) if link else step
    return holder.get("tool_definitions") if holder else None
