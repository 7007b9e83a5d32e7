"""Gives the reply of every back end unique call ids, and a `problem` on each call that must not run."""

import os
import re
from collections.abc import Container

from msgspec import structs

from byref.messages import Chunk, Reply, ToolCall
from byref.models.request import Listener, Request
from byref.protocols.endings import CUT_OFF
from byref.values.jsonform import to_text
from byref.values.written_json import parse_json

CHANGED = "This call did not run: it went on after it was complete. Write it again."

_TAGGED_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_CALL_AS_TEXT = re.compile(
    r"\s*(<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=)|.*</tool_call>\s*\Z", re.S
)


class ReplyCheck:
    """Stands between a back end and the listener, so that the chunks and the reply agree."""

    __slots__ = ("_calls", "_has_sent_text", "_ids", "_listener", "_request", "_used")

    def __init__(self, request: Request, listener: Listener | None) -> None:
        self._request = request
        self._listener = listener
        self._used = request.used_ids
        self._calls: list[ToolCall] = []  # those that the listener has
        self._ids: set[str] = set()
        self._has_sent_text = False

    def add(self, chunks: list[Chunk]) -> None:
        assert self._listener is not None
        for chunk in chunks:
            if chunk.tool_calls:
                chunks = [self._checked_chunk(each) if each.tool_calls else each for each in chunks]
                break
        if not self._has_sent_text:
            self._has_sent_text = any(chunk.delta for chunk in chunks)
        self._listener.add(chunks)

    def restart(self) -> bool:
        assert self._listener is not None
        if not self._listener.restart():
            return False
        self._calls, self._ids, self._has_sent_text = [], set(), False
        return True

    def settle(self, reply: Reply) -> Reply:
        """The reply as callers get it. The listener is sent whatever it has not had yet."""
        if not reply.tool_calls and self._request.tools and reply.finish_reason == "stop":
            reply = self._with_calls_from_text(reply)
        streamed, finish = len(self._calls), reply.finish_reason
        calls = [] if finish == "refusal" else reply.tool_calls
        if streamed:
            calls = [*map(_confirmed, self._calls, calls), *map(self._checked, calls[streamed:])]
        else:
            calls = [self._checked(call) for call in calls]
        if finish == "length":
            calls = [structs.replace(call, problem=CUT_OFF) for call in calls]
        elif finish in ("stop", "tool_calls"):
            finish = "tool_calls" if calls else "stop"
        usage = reply.usage if reply.usage.requests else structs.replace(reply.usage, requests=1)
        if self._listener is not None:
            chunks = [Chunk(reply.text)] if reply.text and not self._has_sent_text else []
            if chunks := chunks + [Chunk(tool_calls=(call,)) for call in calls[streamed:]]:
                self._listener.add(chunks)
        return structs.replace(reply, tool_calls=calls, finish_reason=finish, usage=usage)

    def _checked_chunk(self, chunk: Chunk) -> Chunk:
        calls = tuple(map(self._checked, chunk.tool_calls))
        self._calls += calls
        return Chunk(chunk.delta, chunk.reasoning, calls)

    def _checked(self, call: ToolCall) -> ToolCall:
        if not call.id or call.id in self._ids or call.id in self._used_ids():
            call = structs.replace(call, id=f"call_{os.urandom(8).hex()}")
        self._ids.add(call.id)
        if (choice := self._request.tool_choice) and not call.problem:
            if choice.type == "none":
                return structs.replace(call, problem="This call did not run: no tool may be called now.")
            if choice.name and choice.name != call.name:
                problem = f"This call did not run: only {choice.name} may be called now."
                return structs.replace(call, problem=problem)
        return call

    def _used_ids(self) -> Container[str]:
        if self._used is None:
            self._used = {
                entry.get("id")
                for message in self._request.messages
                for entry in message.get("tool_calls") or ()
            }
        return self._used

    def _with_calls_from_text(self, reply: Reply) -> Reply:
        """Text can quote a call, so it counts as one only if the user said so."""
        if self._request.settings.get("text_calls"):
            offered = [tool.name for tool in self._request.tools]
            calls = [_tagged_call(text, offered) for text in _TAGGED_CALL.findall(reply.text)]
            if calls and all(calls):
                text = _TAGGED_CALL.sub("", reply.text).strip()
                return reply.replace(text=text, tool_calls=list(filter(None, calls)))
        elif _CALL_AS_TEXT.match(reply.text[:40]) or _CALL_AS_TEXT.match(reply.text[-40:]):
            import logging

            logging.getLogger("byref").warning(
                "%s wrote a tool call as text, so nothing ran. Set the server's tool-call parser to suit the "
                "model (vLLM: --tool-call-parser; llama.cpp: --jinja), or pass text_calls=True.",
                self._request.model.name,
            )
        return reply


def _confirmed(streamed: ToolCall, final: ToolCall) -> ToolCall:
    """The call under the id that the listener knows. It must not run if it has changed since."""
    if streamed.name != final.name or streamed.arguments.strip() != final.arguments.strip():
        return ToolCall(streamed.id, final.name, final.arguments, final.problem or CHANGED)
    return structs.replace(streamed, problem=final.problem) if final.problem else streamed


def _tagged_call(text: str, offered: list[str]) -> ToolCall | None:
    try:
        written = parse_json(text)
    except ValueError:
        return None
    if not isinstance(written, dict) or written.get("name") not in offered:
        return None
    return ToolCall("", written["name"], to_text(written.get("arguments", written.get("parameters", {}))))
