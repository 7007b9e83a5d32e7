"""Turns a request into prompt text: through the model's own tool template, or else by a convention.

The convention is the one that SmolLM2 was trained on, as its model card gives it: schemas between
<tools> tags, and calls as a JSON list between <tool_call> tags. It has no form for results or references,
and a small model learns those from an example far better than from a description.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from byref.errors import CallError, RequestError
from byref.jsonform import to_json
from byref.messages import EXTRA, Message, ToolCall, text_of
from byref.models.local.template import CallFormat, Template
from byref.models.request import Request
from byref.refs.labels import NOTE, unlabelled
from byref.refs.sizes import text_size
from byref.refs.syntax import reference_to
from byref.tools import read_result
from byref.tools.tool import Tool

INSTRUCTIONS = """\
You are an expert in composing functions. You are given a question and a set of possible functions.
Based on the question, you will need to make one or more function/tool calls to achieve the purpose.
If none of the functions can be used, point it out and refuse to answer.

You have access to the following tools:
<tools>{tools}</tools>

Write the calls as one list. Please make sure the parameter type is correct.
<tool_call>[{{"name": "func_name1", "arguments": {{"argument1": "value1"}}}}, ...]</tool_call>
Once the results answer the question, give the answer in plain words."""

REFERENCES = "Each call's result has a name. To use a result in a later call, pass its name as the argument."


class Step(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    result: str


# Its names are not r1, r2, ..., since a name stands for one value only.
EXAMPLE_QUESTION = "Open the album Coast, keep the photos from 2019, and tell me how many there are."
EXAMPLE_STEPS = (
    Step("open_album", {"title": "Coast"}, "Album, 240 photos"),
    Step("keep_year", {"album": reference_to("x1"), "year": 2019}, "Album"),
    Step("count_photos", {"album": reference_to("x2")}, "36"),
)
EXAMPLE_ANSWER = "There are 36 photos from 2019."
PLAIN_EXAMPLE = (
    "How many photos are in the album Coast?",
    Step("count_photos", {"album": "Coast"}, "36"),
    "There are 36 photos in the album Coast.",
)


def convention(name: str | None, following: str | None) -> CallFormat:
    """How the call `name` is written. Stating its name saves the model from counting."""

    def head(name: str | None) -> str:
        return f'{{"result": "{reference_to(name)}", "name": "' if name else '{"name": "'

    return CallFormat(
        f"<tool_call>[{head(name)}", '", "arguments": ', f"}}, {head(following)}", "}]</tool_call>"
    )


def render(request: Request, template: Template) -> str:
    messages = [_as_text(message) for message in request.messages]
    if template.call_format:
        return template.render(list(map(_native, messages)), [tool.to_dict() for tool in request.tools])
    return template.render(_conventional(messages, request))


def _as_text(message: Message) -> Message:
    content = message.get("content")
    if isinstance(content, list) and any(block.get("type") != "text" for block in content):
        if message["role"] != "tool":
            raise RequestError("A local model reads text only. Use a provider's model for images.")
        return message | {"content": text_of(content) + "\n[The result has an image, which you cannot see.]"}
    return message | {"content": text_of(content)}


def _arguments(call: ToolCall) -> dict[str, Any]:
    try:
        return call.get_arguments()
    except CallError:  # its result says what was wrong
        return {}


def calls_of(message: Message) -> list[tuple[ToolCall, dict[str, Any]]]:
    return [(call, _arguments(call)) for call in map(ToolCall.from_dict, message.get("tool_calls") or ())]


def _native(message: Message) -> Message:
    plain = {key: message[key] for key in ("role", "content", "tool_call_id") if key in message}
    if calls := calls_of(message):
        plain["tool_calls"] = [
            call.to_dict() | {"function": {"name": call.name, "arguments": arguments}}
            for call, arguments in calls
        ]
    return plain


def _calls_text(calls: Sequence[tuple[str | None, str, dict[str, Any]]]) -> str:
    text = ""
    for name, tool, arguments in calls:
        form = convention(name, name)
        text += f"{form.between if text else form.opening}{tool}{form.middle}{to_json(arguments)}"
    return text + convention(None, None).closing


def _results_text(results: Sequence[tuple[str | None, str]]) -> str:
    lines = (f"{reference_to(name)} = {text}" if name else text for name, text in results)
    return "Results:\n" + "\n".join(lines)


def _example(references: bool) -> list[Message]:
    question, steps, answer = EXAMPLE_QUESTION, EXAMPLE_STEPS, EXAMPLE_ANSWER
    if not references:
        question, steps, answer = PLAIN_EXAMPLE[0], PLAIN_EXAMPLE[1:2], PLAIN_EXAMPLE[2]
    named = [(f"x{number}" if references else None, step) for number, step in enumerate(steps, 1)]
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": _calls_text([(name, s.tool, s.arguments) for name, s in named])},
        {"role": "user", "content": _results_text([(name, step.result) for name, step in named])},
        {"role": "assistant", "content": answer},
    ]


def _definition(tool: Tool) -> dict[str, Any]:
    properties = {
        name: {key: value for key, value in schema.items() if key != "pattern"}
        if name in tool.reference_only
        else schema
        for name, schema in tool.args.items()
    }
    parameters = {key: value for key, value in tool.parameters.items() if key != "additionalProperties"}
    function = {
        "name": tool.name,
        "description": tool.description,
        "parameters": parameters | {"properties": properties},
    }
    return {"type": "function", "function": function}


def offered(request: Request, template: Template) -> list[Tool]:
    """A small model would page through every result, so it hears of `read_result` only after a preview."""
    if template.call_format or any(_is_preview(message, request) for message in request.messages):
        return list(request.tools)
    return _own_tools(request)


def _own_tools(request: Request) -> list[Tool]:
    return [tool for tool in request.tools if request.references is None or tool.name != read_result.NAME]


def _is_preview(message: Message, request: Request) -> bool:
    """True for a part of a text or of JSON. An object such as a table is left to the tools that take it."""
    facts = message.get(EXTRA, {})
    value = request.references.values.get(facts.get("ref")) if request.references else None
    return (
        "form" not in facts
        and text_size(value, 10_000) > 2 * len(text_of(message.get("content"))) > 0
        and isinstance(value, str | dict | list)
    )


def _conventional(messages: list[Message], request: Request) -> list[Message]:
    references = request.references is not None
    system = [
        message["content"].replace(NOTE, "").strip() for message in messages if message["role"] == "system"
    ]
    turns: list[Message] = []
    if tools := _own_tools(request):
        system.append(INSTRUCTIONS.format(tools=to_json(list(map(_definition, tools)))))
        system.append(REFERENCES if references else "")
        turns += _example(references)
    unmentioned = [tool for tool in request.tools if tool not in tools]
    names = {message.get("tool_call_id"): message.get(EXTRA, {}).get("ref") for message in messages}
    for role, group in groupby(messages, key=lambda message: message["role"]):
        if role == "tool":
            results = list(group)
            text = _results_text([(names[one["tool_call_id"]], text_of(unlabelled(one))) for one in results])
            if unmentioned and any(_is_preview(result, request) for result in results):
                # Here and not in the system text, so that the prompt so far stays cached.
                text += (
                    f"\nTo see more of a preview: <tools>{to_json([_definition(unmentioned.pop())])}</tools>"
                )
            turns.append({"role": "user", "content": text})
        elif role != "system":
            for message in group:
                calls = [(names.get(call.id), call.name, arguments) for call, arguments in calls_of(message)]
                turns.append(
                    {"role": role, "content": message["content"] + (_calls_text(calls) if calls else "")}
                )
    text = "\n\n".join(filter(None, system))
    return [{"role": "system", "content": text}, *turns] if text else turns
