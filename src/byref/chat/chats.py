"""The two ways to talk to a chat. All that they share is in `BaseChat`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from byref import bridge
from byref.chat.base import BaseChat
from byref.events import Event
from byref.messages import Reply
from byref.workspace.hooks import Deny

Decisions = Mapping[str, bool | Deny]


class Chat(BaseChat):
    """A conversation with a model that can call `tools`. Calling it sends a message and returns the reply."""

    _sync = True

    def __call__(self, message: Any = None, **options: Any) -> Reply:
        """Send a message, or with none go on from the history, and run tools until the model answers.

        The options are `max_steps`, `tool_choice`, `parallel_tool_calls`, `values`, `output`,
        `token_budget`, and model settings such as `max_tokens`.
        """
        return bridge.run(self._turn(message, None, options, None))

    def stream(self, message: Any = None, **options: Any) -> bridge.Stream[Event, Reply]:
        """The same as events. The stream's `result` is the reply."""
        return bridge.Stream(partial(self._turn, message, None, options))

    def resume(self, decisions: Decisions | None = None, **options: Any) -> Reply:
        """Go on after a pause, with True, False or `Deny(reason)` for the id of each pending call."""
        return bridge.run(self._turn(None, decisions or {}, options, None))

    def stream_resume(
        self, decisions: Decisions | None = None, **options: Any
    ) -> bridge.Stream[Event, Reply]:
        return bridge.Stream(partial(self._turn, None, decisions or {}, options))


class AsyncChat(BaseChat):
    """`Chat` under `await`. Plain functions run on worker threads."""

    _sync = False

    async def __call__(self, message: Any = None, **options: Any) -> Reply:
        return await self._turn(message, None, options, None)

    def stream(self, message: Any = None, **options: Any) -> bridge.AsyncStream[Event, Reply]:
        return bridge.AsyncStream(partial(self._turn, message, None, options))

    async def resume(self, decisions: Decisions | None = None, **options: Any) -> Reply:
        return await self._turn(None, decisions or {}, options, None)

    def stream_resume(
        self, decisions: Decisions | None = None, **options: Any
    ) -> bridge.AsyncStream[Event, Reply]:
        return bridge.AsyncStream(partial(self._turn, None, decisions or {}, options))
