"""One scripted reply, written as each protocol would: a whole body, and the events of a stream."""

import json
import re
from dataclasses import dataclass, field


@dataclass
class Answer:
    """A reply in full. `finish` is "stop", "length" or "refusal"."""

    text: str = ""
    calls: list = field(default_factory=list)
    finish: str = "stop"
    input_tokens: int = 10
    output_tokens: int = 5


def call(name, /, **arguments):
    """A call. Write the dict yourself to give an "id", or "arguments" as text."""
    return {"name": name, "arguments": arguments}


def sse(*events):
    return "".join(
        f"data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n"
        for event in events
    )


def to_answer(turn, ids):
    if not isinstance(turn, Answer):
        parts = turn if isinstance(turn, list | tuple) else [turn]
        turn = Answer(
            "".join(p for p in parts if isinstance(p, str)), [p for p in parts if isinstance(p, dict)]
        )
    calls = [
        {"id": next(ids), **entry, "arguments": _text(entry.get("arguments", {}))} for entry in turn.calls
    ]
    return Answer(turn.text, calls, turn.finish, turn.input_tokens, turn.output_tokens)


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _object(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def chat(answer):
    finish = {"refusal": "content_filter", "stop": "tool_calls" if answer.calls else "stop"}.get(
        answer.finish, "length"
    )
    head = {"id": "reply_1", "model": "scripted"}
    usage = {"prompt_tokens": answer.input_tokens, "completion_tokens": answer.output_tokens}
    usage["total_tokens"] = answer.input_tokens + answer.output_tokens
    calls = [
        {"id": c["id"], "type": "function", "function": {"name": c["name"], "arguments": c["arguments"]}}
        for c in answer.calls
    ]
    message = {"role": "assistant", "content": answer.text or None} | ({"tool_calls": calls} if calls else {})
    deltas = [{"role": "assistant"}, *({"content": word} for word in _words(answer.text))]
    for index, entry in enumerate(calls):
        function = entry["function"]
        deltas.append({"tool_calls": [{**entry, "index": index, "function": {**function, "arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": word}}]}
            for word in _words(function["arguments"])
        ]
    events = [{**head, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    events += [{**head, "choices": [], "usage": usage}, "[DONE]"]
    return {
        **head,
        "object": "chat.completion",
        "created": 1,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage,
    }, events


def responses(answer):
    items = []
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
        items.append((message, {"content": []}, "output_text", answer.text))
    for c in answer.calls:
        item = {"type": "function_call", **c, "id": f"fc_{c['id']}", "call_id": c["id"]}
        items.append((item, {"arguments": ""}, "function_call_arguments", c["arguments"]))
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.finish)
    whole = {
        "id": "reply_1",
        "model": "scripted",
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": [item for item, *_ in items],
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens},
    }
    events = [{"type": "response.created", "response": {"id": "reply_1", "status": "in_progress"}}]
    for index, (item, blank, kind, text) in enumerate(items):
        at = {"output_index": index}
        events.append({"type": "response.output_item.added", **at, "item": item | blank})
        events += [{"type": f"response.{kind}.delta", **at, "delta": word} for word in _words(text)]
        events.append({"type": "response.output_item.done", **at, "item": item})
    return whole, [*events, {"type": f"response.{whole['status']}", "response": whole}]


def anthropic(answer):
    blocks = []
    if answer.text:
        deltas = [{"type": "text_delta", "text": word} for word in _words(answer.text)]
        blocks.append(({"type": "text", "text": answer.text}, {"text": ""}, deltas))
    for c in answer.calls:
        deltas = [{"type": "input_json_delta", "partial_json": word} for word in _words(c["arguments"])]
        block = {"type": "tool_use", "id": c["id"], "name": c["name"], "input": _object(c["arguments"])}
        blocks.append((block, {"input": {}}, deltas))
    stop = {"length": "max_tokens", "stop": "tool_use" if answer.calls else "end_turn"}.get(
        answer.finish, "refusal"
    )
    usage = {"input_tokens": answer.input_tokens, "output_tokens": answer.output_tokens}
    head = {"type": "message", "id": "reply_1", "model": "scripted", "role": "assistant"}
    events = [
        {"type": "message_start", "message": {**head, "content": [], "usage": usage | {"output_tokens": 1}}}
    ]
    for index, (block, blank, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    total = {"output_tokens": answer.output_tokens}
    events += [
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": total},
        {"type": "message_stop"},
    ]
    return {**head, "content": [block for block, *_ in blocks], "stop_reason": stop, "usage": usage}, events


def anthropic_stream(blocks, reason="end_turn", usage=None, **ending):
    """The stream of a message with any blocks. Their long fields come as deltas."""
    start = {"id": "reply_1", "content": [], "usage": {"input_tokens": 10, "output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        later = block.keys() & {"text", "thinking", "signature", "input"}
        if block["type"] == "compaction":
            later = {"content", "encrypted_content"}
        blank = block | {key: {} if key == "input" else "" for key in later}
        events.append({"type": "content_block_start", "index": index, "content_block": blank})
        for key in sorted(later, reverse=True):
            delta = {"partial_json": json.dumps(block[key])} if key == "input" else {key: block[key]}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": reason, **ending}
    events.append({"type": "message_delta", "delta": delta, "usage": usage or {"output_tokens": 5}})
    return sse(*events, {"type": "message_stop"})


def gemini(answer):
    def response(parts, **ending):
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, **ending}],
            "usageMetadata": {
                "promptTokenCount": answer.input_tokens,
                "candidatesTokenCount": answer.output_tokens,
            },
            "responseId": "reply_1",
            "modelVersion": "scripted",
        }

    reason = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[answer.finish]
    calls = [
        {"functionCall": {"id": c["id"], "name": c["name"], "args": _object(c["arguments"])}}
        for c in answer.calls
    ]
    events = [response([part]) for part in [*({"text": word} for word in _words(answer.text)), *calls]]
    whole = response([{"text": answer.text}] * bool(answer.text) + calls, finishReason=reason)
    return whole, [*events, response([{"text": ""}], finishReason=reason)]


def ollama(answer):
    """Its events are lines of JSON."""
    calls = [
        {"id": c["id"], "function": {"name": c["name"], "arguments": _object(c["arguments"])}}
        for c in answer.calls
    ]
    counts = {"prompt_eval_count": answer.input_tokens, "eval_count": answer.output_tokens}
    last = {"model": "scripted", "done": True, "done_reason": answer.finish, **counts}
    messages = [{"content": word} for word in _words(answer.text)] + [{"tool_calls": [c]} for c in calls]
    events = [*({"message": message, "done": False} for message in messages), last]
    return {"message": {"content": answer.text, "tool_calls": calls}, **last}, events


RENDERERS = {"openai-chat": chat, "openai-responses": responses, "anthropic": anthropic, "gemini": gemini}
