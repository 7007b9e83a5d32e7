"""A model that plays a script."""

import inspect
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, Self

from byref.errors import UsageError
from byref.messages import Chunk, Reply, ToolCall
from byref.models.model import Model
from byref.models.request import Listener, Request
from byref.values.jsonform import to_json, to_text


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A call for a script. It gets its id when it is played."""
    return ToolCall("", name, to_json(arguments))


class ScriptedModel(Model):
    """Answers each request with the next of `turns`, and keeps the `requests`.

    A turn is a text; a call (`call("add", a=1)`, a `ToolCall`, or `{"name": ..., "arguments": ...}`); a list
    of those; a `Reply`; an exception to raise; or a function that takes the request and returns a turn.
    """

    def __init__(self, turns: Iterable[Any]) -> None:
        super().__init__("scripted")
        self.turns = deque([turns] if isinstance(turns, str) else turns)
        self.requests: list[Request] = []
        self._ids = count(1)

    @classmethod
    def from_chat(cls, path: str | os.PathLike[str], *, strict: bool = True) -> Self:
        """Play the model's turns of a `.chat` file.

        Args:
            path: The file.
            strict: Raise `UsageError` if a request has another system text, message or result than the
                file has there, or lacks a tool that the file calls. A mention stands for any text,
                `byref ignore` lines count, and a file without system text allows any.
        """
        from byref.testing.playback import Playback

        return cls(Playback(path).turns(strict=strict))

    async def respond(self, request: Request, listener: Listener | None = None) -> Reply:
        """Keep `request`, and play the next turn. A `listener` gets its text word by word."""
        self.requests.append(request)
        if not self.turns:
            raise UsageError(f"The script has no turn left for request {len(self.requests)}.")
        turn = self.turns.popleft()
        if callable(turn):
            turn = turn(request)
            turn = await turn if inspect.isawaitable(turn) else turn
        if isinstance(turn, BaseException):
            raise turn
        reply = turn if isinstance(turn, Reply) else self._reply(turn)
        if listener is not None:
            listener.add([Chunk(word) for word in re.findall(r"\s*\S+|\s+", reply.text)])
        return reply

    def _reply(self, turn: Any) -> Reply:
        parts = turn if isinstance(turn, list | tuple) else [turn]
        calls = [self._call(part) for part in parts if not isinstance(part, str)]
        text = "".join(part for part in parts if isinstance(part, str))
        return Reply(
            text=text, tool_calls=calls, finish_reason="tool_calls" if calls else "stop", model=self.name
        )

    def _call(self, part: Any) -> ToolCall:
        if isinstance(part, Mapping) and "name" in part:
            part = ToolCall(
                part.get("id", ""), part["name"], to_text(part.get("arguments", part.get("args", {})))
            )
        if not isinstance(part, ToolCall):
            raise UsageError(
                f"A script's turn is made of texts and calls, such as call('add', a=1): {part!r:.80}"
            )
        return ToolCall(part.id or f"call_{next(self._ids)}", part.name, part.arguments, part.problem)
