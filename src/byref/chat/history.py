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
    def __init__(self, messages: list[Any] | None = None) -> None:
        # This is `chat.hist`. It is made when first asked for: until then there are no edits to look for.
        self._editable = messages or None
        self.messages: list[Message] = []  # Requests and states are made of these.
        self.used_ids: set[str] = set()
        self._stored: list[Any] = []  # the first of `messages`, as they go into a checkpoint

    @property
    def editable(self) -> list[Any]:
        if self._editable is None:
            self._editable = copied(self.messages)
        return self._editable

    @editable.setter
    def editable(self, messages: list[Any]) -> None:
        self._editable = messages

    def extend(self, messages: list[Message]) -> None:
        self.messages += messages
        if self._editable is not None:
            self._editable += copied(messages)

    def take_back(self, count: int) -> None:
        del self.messages[-count:], self._stored[len(self.messages) :]
        if self._editable is not None:
            del self._editable[-count:]

    def adopt_edits(self) -> bool:
        """Make the user's edits count. False if there were none."""
        edited = self._editable
        if edited is None or edited == self.messages:
            return False
        pairs = enumerate(zip(edited, self.messages, strict=False))
        same = next((at for at, (new, old) in pairs if new != old), min(len(edited), len(self.messages)))
        edited[same:] = converted(edited[same:])
        try:
            for position in range(same, len(edited)):
                message = edited[position] = to_message(edited[position])
                self.used_ids.update(ToolCall.from_dict(call).id for call in message.get("tool_calls") or ())
        except (UsageError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"hist[{position}] is not in the Chat Completions shape: {error!r}") from None
        self.messages[same:] = copied(edited[same:])
        del self._stored[same:]
        return True

    def for_checkpoint(self) -> list[Any]:
        """The messages as JSON values. Each is encoded once, and shared with later checkpoints."""
        self._stored += escaped(self.messages[len(self._stored) :])
        return self._stored.copy()

    def fork(self) -> "ChatHistory":
        other = ChatHistory()
        other.messages, other.used_ids = copied(self.messages), self.used_ids.copy()
        return other
