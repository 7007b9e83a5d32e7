"""An agent's tools: as a workspace knows them, as the model is told of them, and as they are run."""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException, tool as make_tool
from langchain_core.utils.function_calling import convert_to_openai_function

from byref import bridge
from byref.adapters.conversations import Conversations, with_references
from byref.tools.foreign import langchain_signature
from byref.tools.tool import Tool

# LangChain turns a result into text at once, so a tool also leaves the value itself in this list.
returned_values: ContextVar[list[Any]] = ContextVar("returned_values")

# Runs the built-in call that is under way. Given its arguments, it returns the content and whether it failed.
built_in_runner: ContextVar[Callable[[dict[str, Any]], Awaitable[tuple[str, bool]]]] = ContextVar("runner")


class KnownTool(NamedTuple):
    original: BaseTool
    stand_in: Tool  # for a workspace
    offered: BaseTool  # for the model
    running: BaseTool  # It fills `returned_values`.


class AgentTools:
    """Those that the agent was made with, and those that its middleware adds to requests."""

    def __init__(self, conversations: Conversations, given: Iterable[Any]) -> None:
        self._conversations = conversations
        self._known: dict[str, KnownTool] = {}
        self._built_in: dict[Tool, BaseTool] = {}
        for item in given:
            if not isinstance(item, dict):  # That is a provider's own tool.
                self.of(item if isinstance(item, BaseTool) else make_tool(item))
        self.built_in(self.stand_ins())  # It refuses a tool that has the name of `read_result`.

    def stand_ins(self) -> list[Tool]:
        return [known.stand_in for known in list(self._known.values())]

    def of(self, tool: BaseTool) -> KnownTool:
        known = self._known.get(tool.name)
        if known is None or known.original is not tool:
            definition = convert_to_openai_function(tool)
            signature = langchain_signature(tool, definition.get("parameters", {}))
            stand_in = self._conversations.stand_in(tool.name, definition.get("description"), signature)
            description, parameters = with_references(stand_in)
            offered = tool.model_copy(update={"description": description, "args_schema": parameters})
            known = self._known[tool.name] = KnownTool(tool, stand_in, offered, _noting_values(tool))
        return known

    def built_in(self, stand_ins: list[Tool]) -> list[BaseTool]:
        return list(map(self.for_langchain, self._conversations.built_in_tools(stand_ins)))

    def for_langchain(self, own: Tool) -> BaseTool:
        if own not in self._built_in:
            description, parameters = with_references(own)
            self._built_in[own] = ByrefTool(
                name=own.name, description=description, args_schema=parameters, handle_tool_error=True
            )
        return self._built_in[own]


class ByrefTool(BaseTool):
    """A built-in tool. It is a tool to LangChain too, so that middleware and callbacks see its calls."""

    def _run(self, /, **arguments: Any) -> str:
        return bridge.run(self._arun(**arguments))

    async def _arun(self, /, **arguments: Any) -> str:
        content, failed = await built_in_runner.get()(arguments)
        if failed:
            raise ToolException(content)
        return content


def _noting_values(tool: BaseTool) -> BaseTool:
    """A copy whose work is done by the tool itself, through the two methods that every tool implements."""

    def noted(value: Any) -> Any:
        has_artifact = tool.response_format == "content_and_artifact" and isinstance(value, tuple) and value
        returned_values.get([]).append(value[0] if has_artifact else value)
        return value

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        return noted(tool._run(*args, **kwargs))

    @functools.wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        return noted(await tool._arun(*args, **kwargs))

    vars(run)["__signature__"] = inspect.signature(run)  # LangChain asks for it at every call.
    return tool.model_copy(update={"_run": run, "_arun": arun})


def value_of(message: ToolMessage, values: list[Any]) -> tuple[Any, str]:
    """What a reference to this result stands for, and any note that a middleware has put before it.

    If a middleware has rewritten the result, as to redact it, then its text counts and not the tool's value.
    """
    content = message.content
    if isinstance(content, list):
        texts = [block if isinstance(block, str) else block.get("text") for block in content]
        if content and not (values and values[-1] == content and all(isinstance(b, str) for b in content)):
            return ("\n".join(map(str, texts)) if all(isinstance(t, str) for t in texts) else content), ""
        return content, ""
    if values:
        text = _as_langchain_writes(values[-1])
        if content == text:
            return values[-1], ""
        if text and content.endswith(f"\n{text}"):
            return values[-1], content.removesuffix(f"\n{text}")
    return content, ""


def _as_langchain_writes(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return str(value)
