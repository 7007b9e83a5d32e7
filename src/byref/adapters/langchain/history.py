"""Reads replies and results from LangChain's messages."""

from collections.abc import Sequence
from functools import partial

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from byref.adapters.conversation import GivenResult
from byref.adapters.conversations import LastReply
from byref.messages import ToolCall
from byref.protocols.fields import arguments_text

WITHHELD = "byref_withheld"  # in a reply's metadata, the reachable tools that its request did not offer


def last_reply(messages: Sequence[BaseMessage]) -> LastReply | None:
    for at in reversed(range(len(messages))):
        if isinstance(reply := messages[at], AIMessage) and reply.tool_calls:
            before, after = partial(_results_in, messages, 0, at), _results_in(messages, at, None)
            return LastReply(reply.response_metadata, partial(calls_of, reply), before, after)
    return None


def calls_of(reply: AIMessage) -> list[ToolCall]:
    return [
        ToolCall(call["id"] or "", call["name"], arguments_text(call["args"])) for call in reply.tool_calls
    ]


def _results_in(messages: Sequence[BaseMessage], start: int, end: int | None) -> list[GivenResult]:
    return [
        GivenResult(message.tool_call_id, message.content, message.status == "error")
        for message in messages[start:end]
        if isinstance(message, ToolMessage)
    ]
