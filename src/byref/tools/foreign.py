"""The tools of LangChain, pydantic-ai and openai-agents, read by their fields with none of those imported."""

import contextlib
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from byref import bridge
from byref.errors import CallError, UsageError
from byref.schemas.walking import Schema
from byref.tools.checked_elsewhere import FrameworkSignature
from byref.tools.signature import Signature


class ToolParts(NamedTuple):
    """What a `Tool` is made of. Without a signature, it is read from the function."""

    function: Callable[..., Any]
    signature: Signature | None
    options: dict[str, Any]


def parts_of(item: Any) -> ToolParts | None:
    """None unless this is a tool of one of those frameworks. Raises `UsageError` if it can run only there."""
    for name in _class_names(type(item)):
        if read := _READERS.get(name):
            return read(item)
    return None


def _class_names(kind: Any) -> Iterator[str]:
    """Such as `agents.FunctionTool`, for a class and its bases."""
    for base in getattr(typing.get_origin(kind) or kind, "__mro__", ()):
        yield f"{base.__module__.partition('.')[0]}.{base.__name__}"


def _refuse(name: str, framework: str, cause: str) -> NoReturn:
    adapter = "" if framework == "openai-agents" else ", or keep the agent and use byref.adapters"
    raise UsageError(
        f"Tool {name} can run only inside {framework}, since {cause}. "
        f"Write it as a function, with a CallContext for what it needs{adapter}."
    )


def _hints(function: Any) -> dict[str, Any]:
    with contextlib.suppress(NameError, TypeError):  # A name may exist only for type checkers.
        return typing.get_type_hints(function, include_extras=True)
    return {}


# LangChain


def _langchain_function(tool: Any) -> Any:
    """What does the work: the function that the tool was made of, or the method that a subclass defines."""
    return next(filter(None, (getattr(tool, name, None) for name in ("func", "coroutine", "_run"))))


def langchain_signature(tool: Any, parameters: Schema) -> FrameworkSignature:
    returns = _hints(_langchain_function(tool)).get("return")
    if tool.response_format == "content_and_artifact":
        returns = next(iter(typing.get_args(returns)), None)
    check = getattr(tool.tool_call_schema, "model_validate", None) if tool.args_schema else None
    return FrameworkSignature(tool.name, parameters, check, returns)


def _is_injected(hint: Any) -> bool:
    marks = [hint, *typing.get_args(hint)]
    names = {name for mark in marks for kind in (mark, type(mark)) for name in _class_names(kind)}
    return not names.isdisjoint(("langchain_core.InjectedToolArg", "langchain_core._DirectlyInjectedToolArg"))


def _from_langchain(tool: Any) -> ToolParts:
    function = _langchain_function(tool)
    hints = _hints(function) | (_hints(tool.args_schema) if isinstance(tool.args_schema, type) else {})
    if "langgraph.Command" in _class_names(hints.pop("return", None)):
        _refuse(tool.name, "LangChain", "it returns a Command")
    if injected := [name for name, hint in hints.items() if _is_injected(hint)]:
        _refuse(tool.name, "LangChain", f"its parameter {injected[0]!r} is injected")
    schema = tool.tool_call_schema
    if tool.args_schema is None and hasattr(tool, "func"):  # the oldest kind, which takes one string
        schema = {"properties": tool.args, "required": list(tool.args)}
    parameters = schema if isinstance(schema, dict) else getattr(schema, "model_json_schema", schema.schema)()
    parameters = {key: value for key, value in parameters.items() if key not in ("title", "description")}
    # Left to itself it would return an error as if that were its result.
    strict = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})

    def run(call_id: str, arguments: dict[str, Any]) -> Any:
        return strict.invoke(arguments)

    async def arun(call_id: str, arguments: dict[str, Any]) -> Any:
        return await strict.ainvoke(arguments)

    options = {"name": tool.name, "description": tool.description}
    return ToolParts(
        arun if bridge.is_async(function) else run, langchain_signature(tool, parameters), options
    )


# pydantic-ai


def _from_pydantic_ai(tool: Any) -> ToolParts:
    if tool.takes_ctx:
        _refuse(tool.name, "pydantic-ai", "it takes a RunContext")
    for hook in ("prepare", "args_validator"):
        if getattr(tool, hook, None) is not None:
            _refuse(tool.name, "pydantic-ai", f"its {hook} takes a RunContext")
    schema = tool.function_schema
    validate = schema.validator.validate_python

    async def run(call_id: str, arguments: dict[str, Any]) -> Any:
        try:
            result = await schema.call(validate(arguments), None)
        except Exception as error:
            if {"pydantic_ai.ApprovalRequired", "pydantic_ai.CallDeferred"} & set(_class_names(type(error))):
                raise CallError(
                    "Not run: the tool asks for an approval that only pydantic-ai can give."
                ) from None
            raise
        return result.return_value if "pydantic_ai.ToolReturn" in _class_names(type(result)) else result

    returns = _hints(tool.function).get("return")
    is_wrapped = "pydantic_ai.ToolReturn" in _class_names(returns)
    signature = FrameworkSignature(tool.name, schema.json_schema, validate, None if is_wrapped else returns)
    options = {
        "name": tool.name,
        "description": tool.description or "",
        "approve": bool(tool.requires_approval),
        "timeout": getattr(tool, "timeout", None),
        "defer": getattr(tool, "defer_loading", False),
        "concurrent": False if tool.sequential else None,
    }
    return ToolParts(run, signature, options)


# openai-agents


def _from_openai_agents(tool: Any) -> ToolParts:
    function = getattr(tool, "__wrapped__", None)
    if function is None:
        _refuse(tool.name, "openai-agents", "it was not made of a function by @function_tool")
    contexts = ("agents.RunContextWrapper", "agents.ToolContext")
    if any(name in contexts for hint in _hints(function).values() for name in _class_names(hint)):
        _refuse(tool.name, "openai-agents", "it takes a context")
    if tool.tool_input_guardrails or tool.tool_output_guardrails:
        _refuse(tool.name, "openai-agents", "it has guardrails")
    if tool.is_enabled is not True:
        _refuse(tool.name, "openai-agents", "is_enabled decides whether it may be used")
    options = {
        "name": tool.name,
        "description": tool.description,
        "approve": bool(tool.needs_approval),  # A predicate takes the context, so then every call is held.
        "timeout": tool.timeout_seconds,
        "defer": tool.defer_loading,
    }
    return ToolParts(function, None, options)


_READERS: dict[str, Callable[[Any], ToolParts]] = {
    "langchain_core.BaseTool": _from_langchain,
    "pydantic_ai.Tool": _from_pydantic_ai,
    "agents.FunctionTool": _from_openai_agents,
}
