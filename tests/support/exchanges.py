"""Exchanges of the project's own making, in the form of the public recordings. No provider wrote these.

In each, the model reasons, makes two calls and then answers. The requests are written as a user of the
vendor's SDK would, and tests check both sides against the SDK's types.
"""

import json

QUESTION, THOUGHT, SAID, ANSWER = "Rain in Tromsø or 東京?", "Two cities.", "Looking.", "Only in 東京 🌧"
CALLS = {"call_north": {"city": "Tromsø"}, "call_east": {"city": "東京"}}
RESULTS = {"call_north": "dry", "call_east": "rain"}
SIGNATURE = "c2lnbmVk"


def _text(value):
    return json.dumps(value, ensure_ascii=False)


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat():
    calls = [
        {"id": id, "type": "function", "function": {"name": "weather", "arguments": _text(arguments)}}
        for id, arguments in CALLS.items()
    ]
    asks = {"role": "assistant", "content": SAID, "reasoning_content": THOUGHT, "tool_calls": calls}
    results = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in RESULTS.items()]
    first = [{"role": "user", "content": QUESTION}]
    head = {"id": "chatcmpl-1", "created": 1, "model": "made-up"}
    usage = {"prompt_tokens": 40, "completion_tokens": 9, "total_tokens": 49}
    for messages, message in (
        (first, asks),
        ([*first, asks, *results], {"role": "assistant", "content": ANSWER}),
    ):
        reason = "tool_calls" if message is asks else "stop"
        deltas = [{"role": "assistant", "content": ""}]
        for key in "reasoning_content", "content":
            deltas += [{key: half} for half in _halves(message.get(key, "")) if half]
        for index, call in enumerate(message.get("tool_calls", ())):
            start = call | {"index": index, "function": {"name": "weather", "arguments": ""}}
            rest = [
                {"index": index, "function": {"arguments": h}} for h in _halves(call["function"]["arguments"])
            ]
            deltas += [{"tool_calls": [entry]} for entry in (start, *rest)]
        choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": reason}]
        chunk = head | {"object": "chat.completion.chunk"}
        events = [chunk | {"choices": [{"index": 0, **choice}]} for choice in choices]
        choice = {"index": 0, "message": message, "finish_reason": reason}
        whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
        yield {"messages": messages}, whole, [*events, chunk | {"choices": [], "usage": usage}]


def _responses():
    def message(id, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content}

    summary = [{"type": "summary_text", "text": THOUGHT}]
    asks = [{"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE}]
    asks.append(message("msg_1", SAID))
    for id, arguments in CALLS.items():
        call = {"id": f"fc_{id}", "call_id": id, "name": "weather", "arguments": _text(arguments)}
        asks.append({"type": "function_call", **call})
    results = [
        {"type": "function_call_output", "call_id": id, "output": text} for id, text in RESULTS.items()
    ]
    first = [{"role": "user", "content": QUESTION}]
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "made-up", "output": []}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    usage = {"input_tokens": 40, "input_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 0}}
    usage |= {"output_tokens": 9, "output_tokens_details": {"reasoning_tokens": 3}, "total_tokens": 49}
    for items, output in (first, asks), ([*first, *asks, *results], [message("msg_2", ANSWER)]):
        events = [{"type": "response.created", "response": head | {"status": "in_progress"}}]
        for index, item in enumerate(output):
            blank, kind, fields, text = (
                {"summary": []},
                "reasoning_summary_text",
                {"summary_index": 0},
                THOUGHT,
            )
            if item["type"] == "message":
                blank, kind, text = {"content": []}, "output_text", item["content"][0]["text"]
                fields = {"content_index": 0, "logprobs": []}
            elif item["type"] == "function_call":
                blank, kind, fields, text = (
                    {"arguments": ""},
                    "function_call_arguments",
                    {},
                    item["arguments"],
                )
            delta = {"type": f"response.{kind}.delta", "output_index": index, "item_id": item["id"], **fields}
            events.append({"type": "response.output_item.added", "output_index": index, "item": item | blank})
            events += [delta | {"delta": half} for half in _halves(text)]
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        whole = head | {"status": "completed", "output": output, "usage": usage}
        events.append({"type": "response.completed", "response": whole})
        yield {"input": items}, whole, [event | {"sequence_number": n} for n, event in enumerate(events)]


def _anthropic():
    asks = [{"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}, {"type": "text", "text": SAID}]
    asks += [{"type": "tool_use", "id": id, "name": "weather", "input": given} for id, given in CALLS.items()]
    results = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in RESULTS.items()]
    first = [{"role": "user", "content": QUESTION}]
    second = [*first, {"role": "assistant", "content": asks}, {"role": "user", "content": results}]
    usage = {"input_tokens": 32, "cache_read_input_tokens": 8, "output_tokens": 9}
    head = {"type": "message", "id": "msg_1", "role": "assistant", "model": "made-up", "content": []}
    for messages, blocks in (first, asks), (second, [{"type": "text", "text": ANSWER}]):
        events = [{"type": "message_start", "message": head | {"usage": usage | {"output_tokens": 1}}}]
        for index, block in enumerate(blocks):
            texts = {key: block[key] for key in ("thinking", "signature", "text") if key in block}
            blank = dict.fromkeys(texts, "") or {"input": {}}
            deltas = [{"type": f"{key}_delta", key: h} for key, text in texts.items() for h in _halves(text)]
            if not texts:
                deltas = [
                    {"type": "input_json_delta", "partial_json": h} for h in _halves(_text(block["input"]))
                ]
            events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ending = {"stop_reason": "tool_use" if blocks is asks else "end_turn"}
        events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
        yield (
            {"messages": messages, "max_tokens": 99},
            head | ending | {"content": blocks, "usage": usage},
            events,
        )


def _gemini():
    def response(parts, **ending):
        usage = {"promptTokenCount": 40, "candidatesTokenCount": 6, "thoughtsTokenCount": 3}
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
        return {"candidates": [candidate], "usageMetadata": usage | {"totalTokenCount": 49}}

    calls = [{"functionCall": {"id": id, "name": "weather", "args": given}} for id, given in CALLS.items()]
    asks = [
        {"text": THOUGHT, "thought": True},
        {"text": SAID},
        calls[0] | {"thoughtSignature": SIGNATURE},
        calls[1],
    ]
    results = [
        {"functionResponse": {"id": id, "name": "weather", "response": {"output": text}}}
        for id, text in RESULTS.items()
    ]
    first = [{"role": "user", "parts": [{"text": QUESTION}]}]
    second = [*first, {"role": "model", "parts": asks}, {"role": "user", "parts": results}]
    for contents, parts in (first, asks), (second, [{"text": half} for half in _halves(ANSWER)]):
        events = [*(response([part]) for part in parts), response([{"text": ""}], finishReason="STOP")]
        yield {"contents": contents}, response(parts, finishReason="STOP"), events


# Each gives, for both of its requests: the request's body, the whole response, and the stream's events.
CONVERSATIONS = {
    "openai-chat": _chat,
    "openai-responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
}
_ERRORS = {
    "openai-chat": (
        401,
        {"error": {"message": "Unknown key.", "type": "invalid_request_error", "code": None}},
    ),
    "openai-responses": (429, {"error": {"message": "Slow down.", "code": "rate_limit_exceeded"}}),
    "anthropic": (404, {"type": "error", "error": {"type": "not_found_error", "message": "model: made-up"}}),
    "gemini": (400, {"error": {"code": 400, "message": "Unknown field.", "status": "INVALID_ARGUMENT"}}),
}


def _stream(protocol, events):
    end = "\r\n" if protocol == "gemini" else "\n"
    names = [f"event: {event['type']}{end}" if "type" in event else "" for event in events]
    text = "".join(f"{name}data: {_text(event)}{end}{end}" for name, event in zip(names, events, strict=True))
    return f": waiting\n\n{text}data: [DONE]\n\n" if protocol == "openai-chat" else text


def _exchange(request, response, status=200):
    kind = "application/json" if response.startswith("{") else "text/event-stream"
    return {"request": request, "response": response, "status": status, "content_type": kind}


def own_recordings():
    """Each recording's protocol and exchanges, by its name."""
    recordings = {}
    for protocol, conversation in CONVERSATIONS.items():
        steps, (status, error) = list(conversation()), _ERRORS[protocol]
        forms = {
            "whole": [_exchange(request, _text(whole)) for request, whole, _ in steps],
            "stream": [_exchange(request, _stream(protocol, events)) for request, _, events in steps],
            "error": [_exchange(steps[0][0], _text(error), status)],
        }
        recordings |= {f"own-{protocol}-{form}": (protocol, exchanges) for form, exchanges in forms.items()}
    return recordings
