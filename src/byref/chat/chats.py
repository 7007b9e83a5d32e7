"""The two ways to talk to a chat. All that they share is in `BaseChat`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from byref import bridge
from byref.chat.base import BaseChat
from byref.chat.options import NO_TYPE, MessageOptions
from byref.events import Event
from byref.messages import Output, Reply
from byref.workspace.hooks import Deps
from byref.workspace.round import Decisions

if TYPE_CHECKING:
    from typing_extensions import TypeForm


class Chat(BaseChat[Deps]):
    """A conversation with a model that can call `tools`. Calling it sends a message and returns the reply.

    It works in notebooks, inside a running event loop, from many threads, and after a fork.
    """

    _run_plain = staticmethod(bridge.in_caller)

    def __call__(
        self,
        message: Any = None,
        *,
        output: TypeForm[Output] = NO_TYPE,
        **options: Unpack[MessageOptions],
    ) -> Reply[Output]:
        """Send a message, and run tools until the model answers.

        The limits span the whole message, with its pauses, errors and restores.

        Args:
            message: A string, or a list of strings, `File`s and content blocks. With none, the chat
                goes on from its history.
            output: The type of the answer, which `reply.output` then has.
            max_steps: The most rounds of calls, pauses included. Default: 10.
            token_budget: No request is sent that would take the message past this many tokens.
            cost_budget: The same in dollars. It needs the extra `prices`, and a model with a known price.
            tool_choice: "required" or a tool's name holds for one step, and "none" for the message.
            parallel_tool_calls: Goes to the provider, and never changes how tools run.
            values: Your own objects by name, for the model to refer to.
            **options: Any of the model's `Settings`, such as `temperature` or `max_tokens`.
        """
        return bridge.run(self._turn(message, None, _joined(output, options), None))

    def stream(
        self,
        message: Any = None,
        *,
        output: TypeForm[Output] = NO_TYPE,
        **options: Unpack[MessageOptions],
    ) -> bridge.Stream[Event, Reply[Output]]:
        """Send a message as calling the chat does, and get its events. The stream's `result` is the reply.

        Args:
            message: A string, or a list of strings, `File`s and content blocks.
            output: The type of the answer.
            **options: `max_steps`, `token_budget`, `cost_budget`, `tool_choice`,
                `parallel_tool_calls`, `values` and the model's `Settings`, as when you call the chat.
        """
        return bridge.Stream(partial(self._turn, message, None, _joined(output, options)))

    def resume(
        self,
        decisions: Decisions | None = None,
        *,
        output: TypeForm[Output] = NO_TYPE,
        **options: Unpack[MessageOptions],
    ) -> Reply[Output]:
        """Go on after a pause. The message's options still hold, unless you give others.

        Args:
            decisions: For the ids of some or all of the `pending` calls: True, False, `Deny(reason)`, or
                `call.replace(arguments=...)` to allow it with other arguments.
            output: The type that the message asked for. A chat that was restored needs it again.
            **options: `max_steps`, `token_budget`, `cost_budget`, `tool_choice`,
                `parallel_tool_calls` and the model's `Settings`, as when you call the chat.
                `values` needs a new message.
        """
        return bridge.run(self._turn(None, decisions or {}, _joined(output, options), None))

    def stream_resume(
        self,
        decisions: Decisions | None = None,
        *,
        output: TypeForm[Output] = NO_TYPE,
        **options: Unpack[MessageOptions],
    ) -> bridge.Stream[Event, Reply[Output]]:
        """Go on after a pause as `resume` does, and get the events. The stream's `result` is the reply.

        Args:
            decisions: For the ids of some or all of the `pending` calls: True, False, `Deny(reason)`, or
                `call.replace(arguments=...)` to allow it with other arguments.
            output: The type that the message asked for. A chat that was restored needs it again.
            **options: `max_steps`, `token_budget`, `cost_budget`, `tool_choice`,
                `parallel_tool_calls` and the model's `Settings`, as when you call the chat.
                `values` needs a new message.
        """
        return bridge.Stream(partial(self._turn, None, decisions or {}, _joined(output, options)))


class AsyncChat(BaseChat[Deps]):
    """`Chat` under `await`. Plain functions run on worker threads."""

    _run_plain = staticmethod(bridge.in_worker)

    async def __call__(
        self,
        message: Any = None,
        *,
        output: TypeForm[Output] = NO_TYPE,
        **options: Unpack[MessageOptions],
    ) -> Reply[Output]:
        """Send a message, and run tools until the model answers.

        The limits span the whole message, with its pauses, errors and restores.

        Args:
            message: A string, or a list of strings, `File`s and content blocks. With none, the chat
                goes on from its history.
            output: The type of the answer, which `reply.output` then has.
            max_steps: The most rounds of calls, pauses included. Default: 10.
            token_budget: No request is sent that would take the message past this many tokens.
            cost_budget: The same in dollars. It needs the extra `prices`, and a model with a known price.
            tool_choice: "required" or a tool's name holds for one step, and "none" for the message.
            parallel_tool_calls: Goes to the provider, and never changes how tools run.
            values: Your own objects by name, for the model to refer to.
            **options: Any of the model's `Settings`, such as `temperature` or `max_tokens`.
        """
        return await self._turn(message, None, _joined(output, options), None)

    def stream(
        self,
        message: Any = None,
        *,
        output: TypeForm[Output] = NO_TYPE,
        **options: Unpack[MessageOptions],
    ) -> bridge.AsyncStream[Event, Reply[Output]]:
        """Send a message as calling the chat does, and get its events. The stream's `result` is the reply.

        Args:
            message: A string, or a list of strings, `File`s and content blocks.
            output: The type of the answer.
            **options: `max_steps`, `token_budget`, `cost_budget`, `tool_choice`,
                `parallel_tool_calls`, `values` and the model's `Settings`, as when you call the chat.
        """
        return bridge.AsyncStream(partial(self._turn, message, None, _joined(output, options)))

    async def resume(
        self,
        decisions: Decisions | None = None,
        *,
        output: TypeForm[Output] = NO_TYPE,
        **options: Unpack[MessageOptions],
    ) -> Reply[Output]:
        """Go on after a pause. The message's options still hold, unless you give others.

        Args:
            decisions: For the ids of some or all of the `pending` calls: True, False, `Deny(reason)`, or
                `call.replace(arguments=...)` to allow it with other arguments.
            output: The type that the message asked for. A chat that was restored needs it again.
            **options: `max_steps`, `token_budget`, `cost_budget`, `tool_choice`,
                `parallel_tool_calls` and the model's `Settings`, as when you call the chat.
                `values` needs a new message.
        """
        return await self._turn(None, decisions or {}, _joined(output, options), None)

    def stream_resume(
        self,
        decisions: Decisions | None = None,
        *,
        output: TypeForm[Output] = NO_TYPE,
        **options: Unpack[MessageOptions],
    ) -> bridge.AsyncStream[Event, Reply[Output]]:
        """Go on after a pause as `resume` does, and get the events. The stream's `result` is the reply.

        Args:
            decisions: For the ids of some or all of the `pending` calls: True, False, `Deny(reason)`, or
                `call.replace(arguments=...)` to allow it with other arguments.
            output: The type that the message asked for. A chat that was restored needs it again.
            **options: `max_steps`, `token_budget`, `cost_budget`, `tool_choice`,
                `parallel_tool_calls` and the model's `Settings`, as when you call the chat.
                `values` needs a new message.
        """
        return bridge.AsyncStream(partial(self._turn, None, decisions or {}, _joined(output, options)))


def _joined(output: Any, options: MessageOptions) -> dict[str, Any]:
    return dict(options) if output is None else {"output": output, **options}
