"""A scripted turn in each provider's wire format.

Each function gives the whole body, and the events of the stream. An event is (is it a delta, its JSON).
"""

import json


def _calls(turn):
    """The id, name, argument text and deltas of each call."""
    return [
        (f"call_{turn.number:06}{index:018}", name, "".join(deltas), deltas)
        for index, (name, deltas) in enumerate(turn.calls)
    ]


def openai_chat(turn):
    # A real model's name, since lisette fails on one whose price it cannot look up.
    head = {"id": f"chatcmpl-{turn.number}", "created": 1767225600, "model": "gpt-4o-mini"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    finish = "tool_calls" if turn.calls else "stop"

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**head, "object": "chat.completion.chunk", "choices": [choice]}

    def call(call_id, name, arguments):
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}

    def events():
        yield False, chunk({"role": "assistant", "content": None if turn.calls else ""})
        for text in turn.text:
            yield True, chunk({"content": text})
        for index, (call_id, name, _, deltas) in enumerate(_calls(turn)):
            yield False, chunk({"tool_calls": [{"index": index, **call(call_id, name, "")}]})
            for text in deltas:
                yield True, chunk({"tool_calls": [{"index": index, "function": {"arguments": text}}]})
        yield False, chunk({}, finish)
        yield False, {**chunk({}), "choices": [], "usage": usage}
        yield False, "[DONE]"

    message = {"role": "assistant", "content": "".join(turn.text) or None}
    if turn.calls:
        message["tool_calls"] = [call(*parts[:3]) for parts in _calls(turn)]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events()


def openai_responses(turn):
    output = [
        {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name, "arguments": text}
        for call_id, name, text, _ in _calls(turn)
    ]
    part = {"type": "output_text", "text": "".join(turn.text), "annotations": []}
    if turn.text:
        output = [{"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}]
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": 10,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 110,
    }
    output = [{**item, "status": "completed"} for item in output]
    whole = {"id": f"resp_{turn.number}", "object": "response", "created_at": 1767225600, "model": "scripted"}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    whole |= {"status": "completed", "output": output, "usage": usage}

    def steps():
        yield "created", {"response": {**whole, "status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(output):
            place = {"output_index": index, "item_id": item["id"]}
            empty = {"content": []} if turn.text else {"arguments": ""}
            yield (
                "output_item.added",
                {"output_index": index, "item": item | empty | {"status": "in_progress"}},
            )
            if turn.text:
                place["content_index"] = 0
                yield "content_part.added", {**place, "part": {**part, "text": ""}}
                for text in turn.text:
                    yield "output_text.delta", {**place, "delta": text, "logprobs": []}
                yield "output_text.done", {**place, "text": part["text"], "logprobs": []}
                yield "content_part.done", {**place, "part": part}
            else:
                for text in turn.calls[index][1]:
                    yield "function_call_arguments.delta", {**place, "delta": text}
                yield "function_call_arguments.done", {**place, "arguments": item["arguments"]}
            yield "output_item.done", {"output_index": index, "item": item}
        yield "completed", {"response": whole}

    return whole, (
        (kind.endswith("delta"), {"type": f"response.{kind}", "sequence_number": number, **fields})
        for number, (kind, fields) in enumerate(steps())
    )


def anthropic(turn):
    content = [
        {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(text)}
        for call_id, name, text, _ in _calls(turn)
    ] or [{"type": "text", "text": "".join(turn.text)}]
    stop = {"stop_reason": "tool_use" if turn.calls else "end_turn", "stop_sequence": None}
    whole = {"id": f"msg_{turn.number}", "type": "message", "role": "assistant", "model": "scripted", **stop}
    whole |= {"content": content, "usage": {"input_tokens": 100, "output_tokens": 10}}

    def events():
        yield False, {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}
        for index, block in enumerate(content):
            empty = block | ({"input": {}} if turn.calls else {"text": ""})
            yield False, {"type": "content_block_start", "index": index, "content_block": empty}
            kind, key = ("input_json_delta", "partial_json") if turn.calls else ("text_delta", "text")
            for text in turn.text or turn.calls[index][1]:
                yield (
                    True,
                    {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: text}},
                )
            yield False, {"type": "content_block_stop", "index": index}
        yield False, {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}}
        yield False, {"type": "message_stop"}

    return whole, events()


def gemini(turn):
    def response(parts, **ending):
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **ending}],
            "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110},
            "modelVersion": "scripted",
            "responseId": f"r{turn.number}",
        }

    # Gemini sends each call whole.
    calls = [{"functionCall": {"name": name, "args": json.loads(text)}} for _, name, text, _ in _calls(turn)]

    def events():
        *earlier, last = calls or [{"text": text} for text in turn.text]
        for part in earlier:
            yield True, response([part])
        yield True, response([last], finishReason="STOP")

    return response(calls or [{"text": "".join(turn.text)}], finishReason="STOP"), events()


def for_path(path):
    """The protocol that a request's path asks for."""
    for ending, protocol in (("/chat/completions", openai_chat), ("/responses", openai_responses)):
        if path.endswith(ending):
            return protocol
    return gemini if "enerateContent" in path else anthropic
