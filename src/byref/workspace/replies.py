"""Remembers the replies that a workspace has run, so that running one again runs nothing."""

import copy
import hashlib
import json
import os
from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct

from byref.messages import EXTRA, Message
from byref.protocols import VendorReply
from byref.workspace.state import ResultsState, escaped


class AnsweredReply(Struct):
    response_id: str
    messages: list[Message]


class OpenReply(Struct):
    """The reply whose round is open."""

    key: str
    reply: VendorReply


class WorkspaceState(ResultsState, kw_only=True):
    answered: dict[str, AnsweredReply]  # by the reply's key
    reply: OpenReply | None = None


class Replies:
    def __init__(self) -> None:
        self.open: OpenReply | None = None
        self._answered: dict[str, AnsweredReply] = {}
        self._stored: dict[str, Any] = {}  # the same, as they go into a state
        self._last_without_ids: tuple[object, str] = (None, "")

    def key_of(self, reply: VendorReply, response: object, earlier: Sequence[tuple[str, str]] | None) -> str:
        """What is the same each time that this reply is run. `earlier` has the results in its history."""
        parts: list[Any] = [(call.id, call.name, call.arguments) for call in reply.calls]
        if not all(call.id for call in reply.calls):
            # Without ids, a call that the model repeats looks like the same reply. What came before tells
            # the two apart. Where that is not known, only the very object counts as the same reply.
            if earlier is not None:
                parts.append([len(earlier), earlier[-1:]])
            else:
                if self._last_without_ids[0] is not response:
                    self._last_without_ids = response, os.urandom(8).hex()
                parts.append(self._last_without_ids[1])
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]

    def messages_for(self, key: str, reply: VendorReply) -> list[Message] | None:
        """The results of a reply that has been run, or None."""
        answered = self._answered.get(key)
        if answered is None or (answered.response_id and reply.id and answered.response_id != reply.id):
            return None  # Some servers give the same ids to the calls of every reply.
        return answered.messages

    def close(self, messages: list[Message]) -> None:
        assert self.open is not None
        self._answered[self.open.key] = AnsweredReply(self.open.reply.id, messages)
        self._stored.pop(self.open.key, None)
        self.open = None

    def fields(self) -> dict[str, Any]:
        """Its part of a state."""
        if len(self._stored) < len(self._answered):
            for key in self._answered.keys() - self._stored.keys():
                self._stored[key] = escaped(self._answered[key])
        return {"answered": self._stored.copy(), "reply": escaped(self.open)}

    def fork(self, without: Collection[str] = ()) -> "Replies":
        """A copy that has never seen the replies whose calls have the names in `without`."""
        other = copy.copy(self)
        other._stored = {}
        other._answered = {
            key: answered
            for key, answered in self._answered.copy().items()
            if answered.messages[0][EXTRA].get("ref") not in without
        }
        return other

    def restore(self, state: WorkspaceState) -> list[Message]:
        """Take a state's replies, and return all of their results."""
        self._answered, self.open = state.answered, state.reply
        return [message for answered in state.answered.values() for message in answered.messages]
