"""Finds the calls in what a vendor's SDK returned."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, structs

from byref.errors import UsageError
from byref.messages import Reply, ToolCall
from byref.protocols import endings
from byref.protocols.endings import CUT_OFF, Ending
from byref.protocols.fields import arguments_text, field
from byref.protocols.names import ProtocolName, digest, wire_name

_ACCEPTED = (
    "Give a byref Reply, or one of these as object or dict: a ChatCompletion, its choice or its message; "
    "a response of OpenAI's Responses API, or its output; an Anthropic Message, or an assistant message with "
    "its content; a Gemini response, its candidate or its Content. Of a stream, give the final response."
)


class VendorReply(Struct, frozen=True):
    """The calls of one response, and what it takes to answer them. All of it has a JSON form."""

    protocol: ProtocolName
    calls: list[ToolCall]
    """They bear our tools' names. Their ids are distinct, or "" where none can be derived."""
    originals: list[ToolCall]
    """The id and the name of each call as the vendor gave them."""
    cut_off: bool = False
    """The response met its token limit, so each call has a `problem`."""
    id: str = ""
    """The response's id, if it has one."""
    model: str = ""
    """The model that answered, if the response says so."""
    from_byref: bool = False
    """It was a byref `Reply`, so its results go back to a byref `Model`."""


class _Contents(NamedTuple):
    protocol: ProtocolName
    calls: Sequence[ToolCall]
    ending: Ending | None = "stop"  # None while the response is unfinished
    id: str | None = None
    model: str | None = None


def read_response(response: Any, tool_names: Iterable[str]) -> VendorReply:
    """Read a byref `Reply`, or a vendor SDK's response or assistant message, as an object or a dict.

    A response that was refused, has failed or is unfinished has no calls. Of several choices or candidates
    the first is read. Raises `UsageError` for anything else.
    """
    try:
        contents = _contents_of(response)
    except (TypeError, AttributeError, LookupError, ValueError, RecursionError) as error:
        raise UsageError(f"This response is damaged: {error}. {_ACCEPTED}") from None
    if contents is None:
        raise UsageError(f"This {type(response).__name__} is not a model's response. {_ACCEPTED}")
    if contents.ending is None and contents.calls:
        import logging

        logging.getLogger("byref").warning(
            "The response does not say that it is finished, so its calls did not run. "
            "If your server never says so, give the response's message in its place."
        )
    cut_off, from_byref = contents.ending == "length", isinstance(response, Reply)
    given = contents.calls if contents.ending in ("stop", "length") else ()
    our_names = {wire_name(name): name for name in tool_names} if given and not from_byref else {}
    response_id = str(contents.id or "")
    calls = [
        ToolCall(
            id, our_names.get(call.name, call.name), call.arguments, CUT_OFF if cut_off else call.problem
        )
        for id, call in zip(_distinct_ids(given, response_id), given, strict=True)
    ]
    originals = [structs.replace(call, arguments="{}", problem=None) for call in given]
    model = str(contents.model or "")
    return VendorReply(contents.protocol, calls, originals, cut_off, response_id, model, from_byref)


def _distinct_ids(calls: Sequence[ToolCall], response_id: str) -> list[str]:
    """An id for each call that is the same whenever the response is read."""
    ids, seen = [], set()
    for position, call in enumerate(calls):
        is_usable = call.id not in seen if call.id else not response_id
        ids.append(call.id if is_usable else f"call_{digest(f'{call.id or response_id} {position}', 16)}")
        seen.add(call.id)
    return ids


def _contents_of(item: Any) -> _Contents | None:
    if isinstance(item, Reply):
        ending: Ending = "length" if item.finish_reason == "length" else "stop"
        calls = () if item.finish_reason == "refusal" else item.tool_calls
        return _Contents("openai-chat", calls, ending, item.id, item.model)
    if isinstance(item, list | tuple):
        return _read_list(item)
    if (choices := field(item, "choices")) is not None:
        choice = _read_choice(choices[0]) if choices else _Contents("openai-chat", ())
        return choice and choice._replace(id=field(item, "id"), model=field(item, "model"))
    if isinstance(field(item, "output"), list) and field(item, "call_id") is None:
        return _read_responses(item)
    if field(item, "role") == "assistant":
        is_anthropic = isinstance(field(item, "content"), list) and not field(item, "tool_calls")
        return _read_anthropic(item) if is_anthropic else _read_chat_message(item)
    return _read_choice(item) or _read_gemini(item)


def _read_list(items: Sequence[Any]) -> _Contents | None:
    """The output of a Responses response, or the content of an Anthropic message."""
    kinds = {field(item, "type") for item in items}
    if kinds & {None, "function_call_output", "tool_result"}:  # a history, whose calls have had their turn
        return None
    return _read_anthropic({"content": items}) if "tool_use" in kinds else _read_responses({"output": items})


def _to_call(id: Any, name: Any, arguments: Any) -> ToolCall:
    if not isinstance(name, str) or not isinstance(id, str | None):
        raise TypeError("a call's name and id must be strings")
    text = arguments_text(arguments)
    return ToolCall(id or "", name, text if text.strip() else "{}")


def _read_choice(choice: Any) -> _Contents | None:
    message = field(choice, "message")
    if all(field(message, name) is None for name in ("role", "content", "tool_calls", "refusal")):
        return None
    contents, reason = _read_chat_message(message), field(choice, "finish_reason")
    if contents.ending != "stop":
        return contents
    return contents._replace(ending=endings.chat_ending(reason) if reason else None)


def _read_chat_message(message: Any) -> _Contents:
    calls = []
    for entry in field(message, "tool_calls") or ():
        if field(entry, "type") != "custom":  # such a tool is the caller's own, and so is its answer
            function = field(entry, "function")
            calls.append(_to_call(field(entry, "id"), field(function, "name"), field(function, "arguments")))
    return _Contents("openai-chat", calls, "refusal" if field(message, "refusal") else "stop")


def _read_responses(response: Any) -> _Contents:
    output = field(response, "output")
    items = [item for item in output if field(item, "type") == "function_call"]
    messages = [item for item in output if field(item, "type") == "message"]
    calls = [
        _to_call(field(item, "call_id"), field(item, "name"), field(item, "arguments")) for item in items
    ]
    statuses = {field(item, "status") for item in (response, *items, *messages)}
    ending: Ending | None = "stop"
    if field(response, "error") or statuses & {"failed", "cancelled"}:
        ending = "failed"
    elif any(field(part, "type") == "refusal" for item in messages for part in field(item, "content") or ()):
        ending = "refusal"
    elif "incomplete" in statuses:
        ending = endings.responses_ending(field(field(response, "incomplete_details"), "reason"))
    elif field(response, "status") != "completed" and statuses - {None, "completed"}:
        ending = None
    return _Contents("openai-responses", calls, ending, field(response, "id"), field(response, "model"))


def _read_anthropic(message: Any) -> _Contents:
    calls = [
        _to_call(field(block, "id"), field(block, "name"), field(block, "input"))
        for block in field(message, "content")
        if field(block, "type") == "tool_use"
    ]
    ending: Ending | None = "stop"
    if reason := field(message, "stop_reason"):
        ending = endings.anthropic_ending(reason)
    elif field(message, "type") == "message":  # a whole response, and not a message of the history
        ending = None
    return _Contents("anthropic", calls, ending, field(message, "id"), field(message, "model"))


def _read_gemini(item: Any) -> _Contents | None:
    candidates = field(item, "candidates")
    if candidates is None and not field(item, "prompt_feedback", "promptFeedback"):
        return _read_gemini_content(item) or _read_candidate(item)
    contents = (candidates and _read_candidate(candidates[0])) or _Contents("gemini", ())
    id, model = field(item, "response_id", "responseId"), field(item, "model_version", "modelVersion")
    return contents._replace(id=id, model=model)


def _read_candidate(candidate: Any) -> _Contents | None:
    contents = _read_gemini_content(field(candidate, "content"))
    reason = field(candidate, "finish_reason", "finishReason")
    if contents is None and (not reason or field(candidate, "delta") is not None):
        return None
    contents = contents or _Contents("gemini", ())
    ending = endings.gemini_ending(getattr(reason, "value", reason))  # the SDK makes it an enum
    return contents._replace(ending=contents.ending and ending)


def _read_gemini_content(content: Any) -> _Contents | None:
    role, parts = field(content, "role"), field(content, "parts")
    if role != "model" and (role or parts is None):
        return None
    given = [call for part in parts or () if (call := field(part, "function_call", "functionCall"))]
    calls = [_to_call(field(call, "id"), field(call, "name") or "", field(call, "args")) for call in given]
    in_pieces = any(field(call, "will_continue", "willContinue") for call in given)
    return _Contents("gemini", calls, None if in_pieces else "stop")
