"""A run as the text of a chat file. No I/O but `find_step`.

The file must be safe to continue and to replay. So every call in it has a result, which keeps `byref run`
from running one again, and only a result that was recorded whole is marked as the value of its name.
"""

from collections.abc import Container
from itertools import count, takewhile
from typing import Any

from byref.chatfile import writer
from byref.chatfile.syntax import escape_mentions
from byref.messages import EXTRA, Message, ToolCall
from byref.observatory.pages.formats import clip, iso, plural
from byref.observatory.pages.items import CallItem, StepItem
from byref.observatory.pages.messages import RecordedMessage, field, read_message
from byref.observatory.pages.story import calls_by_step
from byref.record import wire
from byref.record.store.results import RunDetail
from byref.refs.labels import unlabelled, without_note
from byref.values.credentials import MASK

_HELD = "This call was held for approval and did not run."
_PAUSED = "This call paused for approval of some of its items. Others may have run."
_UNKNOWN = "The run ended before this call had a result. Its outcome is unknown."
_NOTED: dict[str, Any] = {"ref": str, "tool": str, "failure": str, "error": bool, "native": dict}
_NOTED |= {"incomplete": bool, "clock": float}  # of `call_each` and `compute`, for their replay
_NOTED |= {"digest": str}
_NOTED |= {"added": str}  # of what byref said in the role of the user


def holder_of_history(run: RunDetail) -> wire.Record | None:
    """The record with the latest conversation. A run has one only once it has ended."""
    records = (run.record, *reversed(run.steps))
    if run.steps and _length(run.steps[-1]) > _length(run.record):  # A failed chat took its message back.
        records = records[1:]
    return next((record for record in records if record and record.get("history")), None)


def _length(record: wire.Record | None) -> int:
    history = (record or {}).get("history") or {"messages": []}
    return int(history.get("keep", 0)) + len(history["messages"])


def chat_text(run: RunDetail, find_step: wire.FindStep) -> str | None:
    """None if the run's sender recorded no conversation."""
    if (holder := holder_of_history(run)) is None:
        return None
    recorded, missing = wire.conversation(holder, find_step)
    messages = [message for each in recorded if (message := _plain(each))]
    if missing and (system := field(run.record, "prompt", "system_prompt")):
        messages.insert(0, {"role": "system", "content": system})
    messages += _last_round(run, holder) or _unsent_message(run)
    _add_items(messages, run)
    body = writer.write(_whole_rounds(messages))

    models = ", ".join(clip(name, 80) for name in run.summary.models) or "not recorded"
    lines = [
        f"Run {clip(run.summary.run_id, 200)}, recorded {iso(run.summary.start_time)}. Model: {models}.",
        "Continue it: byref run FILE.chat --model MODEL --tools TOOLS.py",
        "Replay it as a test: byref test FILE.chat --tools TOOLS.py",
        "Test a model and the prompt too: add --model MODEL",
        "A large result is here as its preview, so a reference to it needs the tool to be called again.",
    ]
    if missing:
        lines.append(f"The store does not have the {plural(missing, 'message')} that came first.")
    if MASK in body:
        lines.append(f"{MASK} stands where a credential was masked.")
    return writer.BlockWriter().block("comment", escape_mentions("\n".join(lines))) + body


def _plain(recorded: dict[str, Any]) -> Message | None:
    """The message as a chat would be given it: well-formed, and without what references add to a request."""
    said = read_message(recorded, ())
    message: Message = {"role": said.role, "content": _content(said)}
    noted = {name: field(recorded, EXTRA, name) for name in _NOTED}
    extra = {name: value for name, value in noted.items() if value and isinstance(value, _NOTED[name])}
    masked = field(recorded, EXTRA, "masked")
    if said.role == "system":
        text = without_note(said.text)
        return {"role": "system", "content": text} if text else None
    if said.role == "tool":
        if masked:
            extra["masked"] = True
        elif (form := field(recorded, EXTRA, "form")) in ("text", "json"):
            extra["form"] = form
        message |= {"tool_call_id": said.answers, "content": unlabelled(message | {EXTRA: extra})}
    elif said.role == "assistant" and said.calls:
        calls = [ToolCall(call.id, call.name, call.arguments.text or "{}") for call in said.calls]
        message |= {"content": message["content"] or None, "tool_calls": [call.to_dict() for call in calls]}
        if masked:
            extra["masked"] = [call.id for call in calls if not isinstance(masked, list) or call.id in masked]
    return message | {EXTRA: extra} if extra else message


def _content(said: RecordedMessage) -> str | list[dict[str, Any]]:
    if len(said.pieces) <= 1 and not any(piece.is_image for piece in said.pieces):
        return said.text
    return [
        {"type": "image_url", "image_url": {"url": text}}
        if is_image and text.startswith(("data:", "http:", "https:"))  # else it was too large to record
        else {"type": "text", "text": text}
        for text, _, is_image in said.pieces
    ]


def _last_round(run: RunDetail, holder: wire.Record) -> list[Message]:
    """The reply and the calls that never entered the history, since the run paused, failed or crashed."""
    if not run.steps or (holder["type"] == "run" and _ends_in_reply_to(run.steps[-1], holder)):
        return []
    steps = [StepItem(record) for record in run.steps]
    own = [record for record in run.tool_calls if not record.get("parent_call_id")]  # as in a history
    calls = calls_by_step(steps, [CallItem(record) for record in own])[steps[-1].id]
    text = steps[-1].record.get("response")
    if not calls:
        is_reply = holder["type"] == "step" and steps[-1].state == "ok"
        return [{"role": "assistant", "content": text}] if text and is_reply else []
    ids = [call.model_id for call in calls]
    reply: Message = {"role": "assistant", "content": text or None, "tool_calls": []}
    for call_id, call in zip(ids, calls, strict=True):
        reply["tool_calls"].append(ToolCall(call_id, call.name, call.record.get("args") or "{}").to_dict())
        if call.record.get("args_masked"):
            reply.setdefault(EXTRA, {"masked": []})["masked"].append(call_id)
    parents = {record.get("parent_call_id") for record in run.tool_calls}
    return [reply, *(_result(call_id, call, parents) for call_id, call in zip(ids, calls, strict=True))]


def _unsent_message(run: RunDetail) -> list[Message]:
    """The user's message, if the first request would have passed the budget."""
    is_unsent = not run.steps and field(run.record, "finish_reason") == "budget"
    prompt = None if field(run.record, "continues") else field(run.record, "prompt", "user_prompt")
    return [{"role": "user", "content": prompt}] if is_unsent and prompt else []


def _add_items(messages: list[Message], run: RunDetail) -> None:
    """The text of a `call_each` only counts its items. A test has to give a model the result of each."""
    calls = {call.model_id: call.record for call in map(CallItem, run.tool_calls)}
    for message in messages:
        if message["role"] == "tool" and message.get(EXTRA, {}).get("tool", "").endswith("call_each"):
            ids = takewhile(calls.__contains__, (f"{message['tool_call_id']}/{index}" for index in count()))
            if items := [(calls[id_].get("result") or "", calls[id_].get("failure")) for id_ in ids]:
                message[EXTRA]["items"] = items


def _ends_in_reply_to(step: wire.Record, run: wire.Record) -> bool:
    """Whether the run's history goes on past the step's request."""
    history, request = run["history"], step.get("history")
    if not request:
        return True
    asked = request.get("keep", 0) + len(request["messages"])
    added = history["messages"][max(asked - history.get("keep", 0), 0) :]
    return any(message.get("role") == "assistant" for message in added)


def _result(call_id: str, call: CallItem, parents: Container[str | None]) -> Message:
    """Never with a `form`: a call's record does not say whether its text is the whole value."""
    failure, content = call.record.get("failure"), call.record.get("result")
    if failure == "held" and call.id in parents:  # Some of its items may have run.
        failure, content = "unknown", _PAUSED
    elif failure == "held":
        failure, content = "denied", _HELD
    elif call.record.get("running") or failure == "unknown":
        failure, content = "unknown", content or _UNKNOWN
    elif call.state == "error":
        failure, content = failure or "error", content or call.record.get("status_message")
    extra = {"tool": call.name, "ref": call.ref, "error": bool(failure), "failure": failure}
    extra["masked"] = MASK in (content or "")
    extra = {name: value for name, value in extra.items() if value}
    return {"role": "tool", "tool_call_id": call_id, "content": content or "", EXTRA: extra}


def _whole_rounds(messages: list[Message]) -> list[Message]:
    """Without results whose call is gone, and with a result for each call that lacks one."""
    whole: list[Message] = []
    waiting: list[dict[str, Any]] = []
    for message in messages:
        if message["role"] != "tool":
            whole += [*map(writer.unanswered, waiting), message]
            waiting = list(message.get("tool_calls", ()))
        elif call := next((call for call in waiting if call["id"] == message["tool_call_id"]), None):
            waiting.remove(call)
            whole.append(message)
    return [*whole, *map(writer.unanswered, waiting)]
