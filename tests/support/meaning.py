"""What a request or a response says, in any protocol. Written apart from the wire modules, to check them."""

import json
import re
from dataclasses import dataclass, field


@dataclass
class Turn:
    role: str
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    images: list = field(default_factory=list)  # base64
    ids: list = field(default_factory=list, compare=False)
    signed: list = field(default_factory=list, compare=False)  # signatures and echoed reasoning
    error: bool = field(default=False, compare=False)


def _base64(text):
    return text.rpartition(",")[2].replace("-", "+").replace("_", "/")


def _fill(turn, content):
    for block in [{"text": content or ""}] if not isinstance(content, list) else content:
        turn.text += block.get("text") or ""
        image = (
            block.get("image_url")
            or block.get("source")
            or block.get("inlineData")
            or block.get("inline_data")
        )
        if image:
            turn.images.append(
                _base64(image if isinstance(image, str) else image.get("url") or image["data"])
            )
    return turn


def _chat(body):
    for message in body["messages"]:
        turn = _fill(Turn(message["role"]), message.get("content"))
        turn.signed = [message[key] for key in ("reasoning", "reasoning_content") if message.get(key)]
        turn.ids = [message["tool_call_id"]] if message["role"] == "tool" else []
        for call in message.get("tool_calls") or ():
            turn.calls.append((call["function"]["name"], json.loads(call["function"]["arguments"] or "{}")))
            turn.ids.append(call["id"])
        yield turn


def _responses(body):
    if body.get("instructions"):
        yield Turn("system", body["instructions"])
    for item in body["input"]:
        if item.get("type") == "function_call":
            yield Turn(
                "assistant", calls=[(item["name"], json.loads(item["arguments"]))], ids=[item["call_id"]]
            )
        elif item.get("type") == "function_call_output":
            yield _fill(Turn("tool", ids=[item["call_id"]]), item["output"])
        elif item.get("type") == "reasoning":
            yield Turn("assistant", signed=[item["id"], item.get("encrypted_content") or item.get("content")])
        elif item.get("phase") == "commentary":
            text = _fill(Turn(""), item["content"]).text  # a recorded request has its quotes straightened
            yield Turn("assistant", signed=[item["id"], re.sub(r"[^\w ]", "", text)])
        else:
            yield _fill(Turn(item["role"]), item["content"])


def _anthropic(body):
    if body.get("system"):
        yield _fill(Turn("system"), body["system"])
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                yield Turn("assistant", calls=[(block["name"], block["input"])], ids=[block["id"]])
            elif block["type"] == "tool_result":
                turn = Turn("tool", ids=[block["tool_use_id"]], error=bool(block.get("is_error")))
                yield _fill(turn, block["content"])
            elif block["type"] == "thinking":
                yield Turn("assistant", signed=[block["thinking"], block["signature"]])
            else:
                yield _fill(Turn(message["role"]), [block])


def _gemini(body):
    if system := body.get("systemInstruction"):
        yield _fill(Turn("system"), system["parts"])
    for content in body["contents"]:
        for part in content["parts"]:
            turn = Turn("assistant" if content["role"] == "model" else "user")
            if call := part.get("functionCall") or part.get("function_call"):
                turn.calls, turn.ids = [(call["name"], call.get("args", {}))], [call.get("id")]
            elif result := part.get("functionResponse") or part.get("function_response"):
                value = next(iter(result["response"].values()), "")
                turn = Turn("tool", ids=[result.get("id")], error="error" in result["response"])
                _fill(
                    turn,
                    [
                        {"text": value if isinstance(value, str) else json.dumps(value)},
                        *result.get("parts", ()),
                    ],
                )
            elif not part.get("thought"):
                _fill(turn, [part])
            turn.signed = [_base64(part["thoughtSignature"])] if part.get("thoughtSignature") else []
            yield turn


def turns_of(protocol, body):
    """A request's conversation. Neighbours of one role are joined, except for results."""
    readers = {
        "openai-chat": _chat,
        "openai-responses": _responses,
        "anthropic": _anthropic,
        "gemini": _gemini,
    }
    turns = []
    for turn in readers[protocol](body):
        turn.role = turn.role.replace("developer", "system")
        if turns and turns[-1].role == turn.role != "tool":
            for name in ("text", "calls", "images", "ids", "signed"):
                setattr(turns[-1], name, getattr(turns[-1], name) + getattr(turn, name))
        else:
            turns.append(turn)
    return turns


def _streamed_chat(events):
    message, calls = {"role": "assistant", "content": ""}, {}
    for delta in (choice["delta"] for event in events for choice in event.get("choices", ())):
        message["content"] += delta.get("content") or ""
        for piece in delta.get("tool_calls") or ():
            if calls.setdefault(piece["index"], piece) is not piece:
                calls[piece["index"]]["function"]["arguments"] += piece["function"].get("arguments", "")
    return message | {"tool_calls": list(calls.values())}


def _streamed_blocks(events):
    blocks = [event["content_block"] for event in events if "content_block" in event]
    for event in (event for event in events if event["type"] == "content_block_delta"):
        for key in event["delta"].keys() - {"type"}:
            blocks[event["index"]][key] = blocks[event["index"]].get(key, "") + event["delta"][key]
    return [block | {"input": json.loads(block.get("partial_json") or "{}")} for block in blocks]


def reply_of(protocol, text):
    """A recorded response's turn, and its counts of input and output tokens."""
    streamed = text.lstrip()[0] not in "{["
    lines = [line[5:] for line in text.split("\n") if line.startswith("data:") and "[DONE]" not in line]
    events = [json.loads(line) for line in lines] if streamed else json.loads(text)
    events = events if isinstance(events, list) else [events]
    if protocol == "openai-chat":
        body = {"messages": [_streamed_chat(events) if streamed else events[0]["choices"][0]["message"]]}
        usage = [u for event in events if (u := event.get("usage") or event.get("x_groq", {}).get("usage"))][
            -1
        ]
        counts = usage["prompt_tokens"], usage["total_tokens"] - usage["prompt_tokens"]
    elif protocol == "openai-responses":
        response = events[-1].get("response", events[-1])
        body, counts = (
            {"input": response["output"]},
            [response["usage"][f"{k}_tokens"] for k in ("input", "output")],
        )
    elif protocol == "anthropic":
        content = _streamed_blocks(events) if streamed else events[0]["content"]
        body = {"messages": [{"role": "assistant", "content": content}]}
        usage = [event["usage"] for event in events if "usage" in event][-1]
        counts = sum(n for key, n in usage.items() if key.endswith("input_tokens")), usage["output_tokens"]
    else:
        body = {"contents": [{"parts": [], **event["candidates"][0]["content"]} for event in events]}
        usage = events[-1]["usageMetadata"]
        counts = usage["promptTokenCount"], usage["totalTokenCount"] - usage["promptTokenCount"]
    return next(iter(turns_of(protocol, body)), Turn("assistant")), tuple(counts)
