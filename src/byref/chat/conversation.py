"""All that a chat remembers: its history, its workspace, the message under way, and what it has used."""

import copy
from collections.abc import Callable
from typing import Any, Self

from byref.chat.compaction import Compaction
from byref.chat.history import ChatHistory, copied
from byref.chat.options import Progress
from byref.messages import Message, ToolCall, Usage
from byref.record.bookmark import Bookmark
from byref.workspace.base import BaseWorkspace
from byref.workspace.calls import CallRecord
from byref.workspace.round import Round
from byref.workspace.state import OpenRound


class Conversation:
    def __init__(self, workspace: BaseWorkspace, history: ChatHistory, system: str | None) -> None:
        self.workspace = workspace
        self.history = history
        self.system = system
        self.usage = Usage()
        self.compaction = Compaction()
        self.session_id: str | None = None  # of its recording
        self.bookmark: Callable[[], Bookmark | None] = lambda: None  # says how much of it is on record
        self.progress: Progress | None = None
        self.options: dict[str, Any] = {}  # of the message under way, also those that have no JSON form
        # The reply whose round is open. The two enter the history together, once each call has a result.
        self.reply: Message | None = None
        self.memo: dict[Any, Any] = {}

    def system_message(self) -> Message | None:
        """The user's system text, and what the model has to be told of references."""
        text = "\n\n".join(filter(None, (self.system, self.workspace.instructions)))
        return {"role": "system", "content": text} if text else None

    def adopt_edits(self) -> None:
        if self.history.adopt_edits():
            self.workspace.follow_messages(self.history.messages)
            if self.reply is None:  # What the model goes on from is no longer the message that had begun.
                self.end_message()

    def end_message(self) -> None:
        self.progress, self.options = None, {}

    def close_round(self, round_: Round) -> list[Message]:
        assert self.reply is not None
        messages, self.reply = [self.reply, *self.workspace.close(round_)], None
        self.history.extend(messages)
        return messages

    def reopen_last_round(self) -> None:
        """If the history ends in calls that lack results, make them the open round."""
        messages = self.history.messages
        start = len(messages) - 1
        while start >= 0 and messages[start]["role"] == "tool":
            start -= 1
        if start < 0:
            return
        reply, results = messages[start], {result["tool_call_id"]: result for result in messages[start + 1 :]}
        calls = [ToolCall.from_dict(call) for call in reply.get("tool_calls") or ()]
        if not all(call.id in results for call in calls):
            self.workspace.reopen(OpenRound([CallRecord.from_messages(c, results.get(c.id)) for c in calls]))
            self.reply = reply
            self.history.take_back(len(messages) - start)

    def fork(self) -> Self:
        other = copy.copy(self)
        other.workspace, other.history = self.workspace.fork(), self.history.fork()
        other.compaction, other.progress = copy.copy(self.compaction), copy.copy(self.progress)
        other.reply, other.session_id, other.memo = copied(self.reply), None, {}
        other.bookmark = lambda: None
        return other
