"""Turns a request into prompt text: through the model's own tool template, or else by a convention.

The convention is the one that SmolLM2 was trained on, as its model card gives it: schemas between
<tools> tags, and calls as a JSON list between <tool_call> tags. It has no form for results or references,
and a small model learns those from an example far better than from a description.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from byref.errors import RequestError
from byref.messages import EXTRA, Message, ToolCall, text_of
from byref.models.history import repair
from byref.models.local.slots import kind_returned
from byref.models.local.template import CallFormat, ChatTemplate
from byref.models.request import Request
from byref.protocols.files import FileSupport, with_files_fitted
from byref.refs.labels import NOTE, NOTE_FOR_EXPANDING, unlabelled
from byref.refs.syntax import reference_to
from byref.tools import read_result
from byref.tools.tool import Tool
from byref.values.jsonform import to_json
from byref.values.sizes import text_size

INSTRUCTIONS = """\
You are an expert in composing functions. You are given a question and a set of possible functions.
Based on the question, you will need to make one or more function/tool calls to achieve the purpose.
If none of the functions can be used, point it out and refuse to answer.
If the given question lacks the parameters required by the function, also point it out.

You have access to the following tools:
<tools>{tools}</tools>

The output MUST strictly adhere to the following format, and NO other text MUST be included.
The example format is as follows. Please make sure the parameter type is correct. \
If no function call is needed, please make the tool calls an empty list '[]'.
{format}"""

NO_CALLS = "<tool_call>[]"
REFERENCES = "Never guess the result of a call. To use it in a later call, pass its name as the argument."
AFTER_RESULTS = (
    "If that is all that I asked for, tell me the answer in a sentence. If not, make the next call."
)
AFTER_FAILURE = "A call failed. Make only that call again, with corrected arguments."
SHORT_RESULT = 100  # characters
IN_WORDS = "Reply to me in plain words."

Calls = Sequence[tuple[str | None, str, dict[str, Any]]]  # each call's name, tool and arguments
PLAIN_FORMAT: Calls = [(None, "func_name1", {"argument1": "value1", "argument2": "value2"})]
CHAINED_FORMAT: Calls = [
    ("x1", "func_name1", {"argument1": "value1", "argument2": "value2"}),
    ("x2", "func_name2", {"argument1": reference_to("x1")}),
]
# Shown as turns of the chat. Their names are not r1, r2, ..., since a name stands for one value only.
EXAMPLES: dict[str, Calls] = {
    "Print 2 copies of the recipe Paella in French.": [
        ("x1", "get_recipe", {"title": "Paella"}),
        ("x2", "translate", {"recipe": reference_to("x1"), "language": "French"}),
        ("x3", "print_out", {"recipe": reference_to("x2"), "copies": 2}),
    ],
    "When does the train of ticket AB12 leave?": [
        ("x4", "find_ticket", {"code": "AB12"}),
        ("x5", "get_departure", {"train_number": reference_to("x4.train")}),
    ],
}


def convention(name: str | None, following: str | None) -> CallFormat:
    """How the call `name` is written. Stating its name saves the model from counting."""

    def head(name: str | None) -> str:
        return f'{{"result": "{reference_to(name)}", "name": "' if name else '{"name": "'

    return CallFormat(
        f"<tool_call>[{head(name)}", '", "arguments": ', f"}}, {head(following)}", "}]</tool_call>"
    )


def render(request: Request, template: ChatTemplate, *, in_words: bool = False) -> str:
    """`in_words` says that the reply may make no call."""
    messages = [_as_text(message) for message in repair(request.messages)]
    if template.call_format:
        return template.render(list(map(_native, messages)), [tool.to_dict() for tool in request.tools])
    turns = _conventional(messages, request, in_words)
    if in_words and _own_tools(request) and turns[-1]["role"] == "user":
        asked = turns[-1]["content"].removesuffix(AFTER_FAILURE).removesuffix(AFTER_RESULTS).rstrip()
        turns[-1] = {"role": "user", "content": f"{asked}\n\n{IN_WORDS}"}
    return template.render(turns)


def _as_text(message: Message) -> Message:
    content = with_files_fitted(message, FileSupport("A local model")).get("content")
    if isinstance(content, list) and any(block.get("type") != "text" for block in content):
        if message["role"] != "tool":
            raise RequestError("A local model reads text only. Use a provider's model for images.")
        return message | {"content": text_of(content) + "\n[The result has an image, which you cannot see.]"}
    return message | {"content": text_of(content)}


def calls_of(message: Message) -> list[tuple[ToolCall, dict[str, Any]]]:
    """The calls of a repaired message, whose arguments are sure to be JSON objects."""
    return [(call, call.get_arguments()) for call in map(ToolCall.from_dict, message.get("tool_calls") or ())]


def _failed(result: Message) -> bool:
    return bool(result.get(EXTRA, {}).get("error"))


def last_calls(messages: list[Message]) -> list[tuple[str, dict[str, Any], bool]]:
    """The calls whose results the messages end with: tool, arguments, and whether it failed."""
    last = next((message for message in reversed(repair(messages)) if message["role"] != "tool"), {})
    failed = {message.get("tool_call_id") for message in messages if _failed(message)}
    return [(call.name, arguments, call.id in failed) for call, arguments in calls_of(last)]


def _native(message: Message) -> Message:
    plain: Message = {key: message[key] for key in ("role", "content", "tool_call_id") if key in message}
    if calls := calls_of(message):
        plain["tool_calls"] = [
            call.to_dict() | {"function": {"name": call.name, "arguments": arguments}}
            for call, arguments in calls
        ]
    return plain


def _calls_text(calls: Calls) -> str:
    text = ""
    for name, tool, arguments in calls:
        form = convention(name, name)
        text += f"{form.between if text else form.opening}{tool}{form.middle}{to_json(arguments)}"
    return text + convention(None, None).closing


def _results_text(results: Sequence[tuple[str | None, str]]) -> str:
    lines = (f"{reference_to(name)} = {text}" if name else text for name, text in results)
    return "Results:\n" + "\n".join(lines)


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


def offered(request: Request, template: ChatTemplate) -> list[Tool]:
    """A small model would page through every result, so it hears of `read_result` only after a preview."""
    if template.call_format or any(_is_preview(message, request) for message in request.messages):
        return list(request.tools)
    return _own_tools(request)


def _own_tools(request: Request) -> list[Tool]:
    return [tool for tool in request.tools if request.references is None or tool.name != read_result.NAME]


def _is_preview(message: Message, request: Request) -> bool:
    """True for a part of a text or of JSON. An object such as a table is left to the tools that take it."""
    facts = message.get(EXTRA, {})
    if request.references is None or "ref" not in facts or "form" in facts:
        return False
    value, shown = request.references.values.get(facts["ref"]), len(text_of(message.get("content")))
    return isinstance(value, str | dict | list) and text_size(value, 2 * shown) > 2 * shown


def _needs_examples(tools: list[Tool], messages: list[Message]) -> bool:
    """They teach the model to fetch data first. Once there are results, they only leak into the answer."""
    fresh = all(message["role"] != "tool" for message in messages)
    return fresh and len(tools) > 1 and any(kind_returned(tool).is_structured for tool in tools)


def for_first_call(request: Request, template: ChatTemplate) -> Request:
    """The request with references off, if its first call can have no use for them.

    Any word of references makes a small model worse at picking a tool, and at picking none.
    """
    tools = _own_tools(request)
    if template.call_format or request.references is None or request.references.next_number > 1:
        return request
    if request.references.values or _needs_examples(tools, request.messages):
        return request
    return request.replace(references=None, tools=tuple(tools))


def without_notes(text: str) -> str:
    """The system text less what byref tells larger models of references."""
    return text.replace(NOTE, "").replace(NOTE_FOR_EXPANDING, "").strip()


def _result_lines(results: list[Message], calls: Calls) -> list[tuple[str | None, str]]:
    """The model would answer from a result that it has passed on. So that is left out, or marked if short."""
    written = "" if any(map(_failed, results)) else to_json([arguments for _, _, arguments in calls])
    lines = []
    for result, (name, tool, _) in zip(results, calls, strict=True):
        text = text_of(unlabelled(result))
        if name is None or reference_to(name) not in written:
            lines.append((name, text))
        elif len(text) <= SHORT_RESULT:
            lines.append((name, f"{text} (an intermediate result, from {tool})"))
    return lines


def _conventional(messages: list[Message], request: Request, in_words: bool) -> list[Message]:
    references = request.references is not None
    system = [without_notes(message["content"]) for message in messages if message["role"] == "system"]
    turns: list[Message] = []
    if tools := _own_tools(request):
        definitions = to_json(list(map(_definition, tools)))
        form = f"{_calls_text(CHAINED_FORMAT)}\n{REFERENCES}" if references else _calls_text(PLAIN_FORMAT)
        system.append(INSTRUCTIONS.format(tools=definitions, format=form))
        if references and not in_words and _needs_examples(tools, messages):
            for question, example in EXAMPLES.items():
                turns.append({"role": "user", "content": question})
                turns.append({"role": "assistant", "content": _calls_text(example)})
    unmentioned = [tool for tool in request.tools if tool not in tools]
    names = {message.get("tool_call_id"): message.get(EXTRA, {}).get("ref") for message in messages}
    calls: Calls = []  # of the latest reply
    for role, group in groupby(messages, key=lambda message: message["role"]):
        if role == "tool":
            results = list(group)
            text = _results_text(_result_lines(results, calls))
            if unmentioned and any(_is_preview(result, request) for result in results):
                # Here and not in the system text, so that the prompt so far stays cached.
                text += (
                    f"\nTo see more of a preview: <tools>{to_json([_definition(unmentioned.pop())])}</tools>"
                )
            cue = AFTER_FAILURE if any(map(_failed, results)) else AFTER_RESULTS
            turns.append({"role": "user", "content": f"{text}\n\n{cue}"})
        elif role != "system":
            for message in group:
                calls = [(names.get(call.id), call.name, arguments) for call, arguments in calls_of(message)]
                turns.append(
                    {"role": role, "content": message["content"] + (_calls_text(calls) if calls else "")}
                )
    text = "\n\n".join(filter(None, system))
    return [{"role": "system", "content": text}, *turns] if text else turns
