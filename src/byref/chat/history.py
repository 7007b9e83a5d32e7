"""A chat's messages: the list that the user may edit, and our own copy, which tells what they changed."""

from typing import Any

from byref.errors import UsageError
from byref.foreign_messages import converted
from byref.messages import Message, ToolCall, to_message
from byref.workspace.state import escaped


def copied(value: Any) -> Any:
    """A copy that shares only what cannot change, so that comparing the two later is quick."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list) else value


class ChatHistory:
    def __init__(self, messages: list[Any]) -> None:
        self.editable = messages  # `chat.hist`
        self.messages: list[Message] = []  # Requests and states are made of these.
        self.used_ids: set[str] = set()
        self._stored: list[Any] = []  # the first of `messages`, as they go into a checkpoint

    def extend(self, messages: list[Message]) -> None:
        self.messages += messages
        self.editable += copied(messages)

    def take_back(self, count: int) -> None:
        del self.messages[-count:], self.editable[-count:], self._stored[len(self.messages) :]

    def adopt_edits(self) -> bool:
        """Make the user's edits count. False if there were none."""
        if self.editable == self.messages:
            return False
        pairs = enumerate(zip(self.editable, self.messages, strict=False))
        same = next(
            (at for at, (new, old) in pairs if new != old), min(len(self.editable), len(self.messages))
        )
        self.editable[same:] = converted(self.editable[same:])
        try:
            for position in range(same, len(self.editable)):
                message = self.editable[position] = to_message(self.editable[position])
                self.used_ids.update(ToolCall.from_dict(call).id for call in message.get("tool_calls") or ())
        except (UsageError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"hist[{position}] is not in the Chat Completions shape: {error!r}") from None
        self.messages[same:] = copied(self.editable[same:])
        del self._stored[same:]
        return True

    def for_checkpoint(self) -> list[Any]:
        """The messages as JSON values. Each is encoded once, and shared with later checkpoints."""
        self._stored += escaped(self.messages[len(self._stored) :])
        return self._stored.copy()

    def fork(self) -> "ChatHistory":
        other = ChatHistory(copied(self.messages))
        other.messages, other.used_ids = copied(self.messages), self.used_ids.copy()
        return other
