"""For a loop of your own around a `Model`. The calls run through the same scheduler as a chat's."""

from collections.abc import Iterable, Mapping
from typing import Any

from byref import bridge
from byref.errors import UsageError
from byref.messages import EXTRA, Message, Reply, ToolCall, to_messages
from byref.models.model import Model
from byref.tools.making import as_tools, tool
from byref.tools.tool import Tool
from byref.workspace.base import BaseWorkspace
from byref.workspace.calls import with_own_ids
from byref.workspace.hooks import Call, Deny
from byref.workspace.options import Config
from byref.workspace.scheduler import Caller, Scheduler

Functions = Mapping[str, Any] | Iterable[Any]


def _by_name(functions: Functions) -> dict[str, Tool]:
    if isinstance(functions, Mapping):
        # The model was given a schema from elsewhere. If that was strict, it wrote null for what it left out.
        return {name: tool(function, name=name, strict=True) for name, function in functions.items()}
    return {one.name: one for one in as_tools(functions)}


async def _execute(
    reply: Reply | Iterable[ToolCall], tools: dict[str, Tool], deps: Any, run_plain: bridge.ThreadRunner
) -> list[Message]:
    calls = list(reply.tool_calls if isinstance(reply, Reply) else reply)
    for call in calls:
        if call.problem:
            continue
        if call.name not in tools:
            raise UsageError(
                f"Unknown function: {call.name}. The functions are: {', '.join(tools) or 'none'}."
            )
        if tools[call.name].function is None:
            raise UsageError(f"Tool {call.name} is only a schema. To run it, give it function=.")
    space = BaseWorkspace(Config(tools=tools, deps=deps, approve=_nobody), references=False)
    round_ = space.open(space.new_round(), with_own_ids(calls))
    await Scheduler(round_, Caller(run_plain)).run()
    messages = space.close(round_)
    for call, message in zip(calls, messages, strict=True):
        message["tool_call_id"] = call.id
        if not message[EXTRA].get("error"):
            del message[EXTRA]  # It says nothing that the call does not.
    return messages


async def _nobody(call: Call) -> Deny:
    return Deny("It needs approval, and only a Chat or a Workspace can ask for that.")


def execute_tool_calls(
    reply: Reply | Iterable[ToolCall], functions: Functions, *, deps: Any = None
) -> list[Message]:
    """Run a reply's calls, and return one tool message for each. For references or approval, use `Workspace`.

    An unknown name raises `ValueError` before anything runs. Any other failure becomes that call's message.
    A call that needs approval is denied.

    Args:
        reply: A `Reply`, or its `tool_calls`.
        functions: A list of functions and tools, or a dict of them by name.
        deps: Your own object, for a tool's `CallContext`.
    """
    return bridge.run(_execute(reply, _by_name(functions), deps, bridge.in_caller))


async def aexecute_tool_calls(
    reply: Reply | Iterable[ToolCall], functions: Functions, *, deps: Any = None
) -> list[Message]:
    """`execute_tool_calls` under `await`. Plain functions run on worker threads.

    Args:
        reply: A `Reply`, or its `tool_calls`.
        functions: A list of functions and tools, or a dict of them by name.
        deps: Your own object, for a tool's `CallContext`.
    """
    return await _execute(reply, _by_name(functions), deps, bridge.in_worker)


def create_conversation_history(
    original_messages: Any, tool_result: Reply, tool_outputs: Iterable[Message]
) -> list[Message]:
    """A new list: the messages so far, the reply, and the results of its calls."""
    return [*to_messages(original_messages), tool_result.to_message(), *tool_outputs]


class ToolCallHelper:
    """Runs one round of calls at a time. `history` is what its last `continue_conversation` sent."""

    def __init__(self, functions: Functions) -> None:
        self.functions = functions if isinstance(functions, Mapping) else list(functions)
        self.history: list[Message] = []

    def execute_tool_calls(self, result: Reply) -> list[Message]:
        """Run the reply's calls, and return one tool message for each."""
        return execute_tool_calls(result, self.functions)

    def continue_conversation(
        self, chat: Model, messages: Any, tool_result: Reply, tools: Any = None, **options: Any
    ) -> Reply:
        """Run the calls of `tool_result`, send their results, and return the next reply.

        Args:
            chat: The model to ask.
            messages: The messages that `tool_result` answers.
            tool_result: The reply whose calls are to run.
            tools: The tools to offer. By default, those that are bound to the model.
            **options: As for `Model.invoke`.
        """
        self.history = create_conversation_history(
            messages, tool_result, self.execute_tool_calls(tool_result)
        )
        return chat(self.history, **options, **({} if tools is None else {"tools": tools}))
