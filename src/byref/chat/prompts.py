"""The user's message as the model gets it, with notes of ours at its end."""

from collections.abc import Sequence
from typing import Any

from byref.errors import UsageError
from byref.messages import Message, to_block, to_content, to_message
from byref.values.jsonform import encodable


def user_message(prompt: Any, *, may_be_empty: bool) -> Message:
    if isinstance(prompt, dict) and "role" in prompt:
        message = dict(to_message(prompt))
        if message["role"] != "user":
            raise UsageError("A chat takes the user's messages. Put others into hist.")
    else:
        message = {"role": "user", "content": to_content(prompt)}
    if not message.get("content") and not may_be_empty:
        raise UsageError("The message is empty. To go on without one, call the chat with no message.")
    return message


def with_notes(message: Message, notes: Sequence[str]) -> Message:
    content = message.get("content") or ""
    if isinstance(content, str):
        return message | {"content": encodable("\n\n".join([content, *notes]))}
    return message | {"content": [*content, *map(to_block, notes)]}
