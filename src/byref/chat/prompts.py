"""The user's message, and the messages that byref adds in the user's role."""

from collections.abc import Sequence
from typing import Any, Literal

from byref.errors import UsageError
from byref.foreign_messages import is_foreign
from byref.messages import EXTRA, Message, added_as, text_of, to_content, to_message
from byref.values.jsonform import encodable


def user_message(prompt: Any, *, may_be_empty: bool) -> Message:
    if (isinstance(prompt, dict) and "role" in prompt) or is_foreign(prompt):
        message = dict(to_message(prompt))
        if message["role"] != "user":
            raise UsageError("A chat takes the user's messages. Put others into hist.")
    else:
        message = {"role": "user", "content": to_content(prompt)}
    if not message.get("content") and not may_be_empty:
        raise UsageError("The message is empty. To go on without one, call the chat with no message.")
    if isinstance(content := message.get("content") or "", str):
        message["content"] = encodable(content)
    return message


def added_message(kind: Literal["values", "output", "retry", "next_name"], text: str) -> Message:
    """Something that byref has to tell the model, marked so that a transcript can leave it out."""
    return {"role": "user", "content": encodable(text), EXTRA: {"added": kind}}


def was_said(text: str, messages: Sequence[Message]) -> bool:
    """Whether the model has been told this in the user's last message, or since."""
    for message in reversed(messages):
        if message["role"] == "user":
            if text in text_of(message.get("content")):
                return True
            if not added_as(message):
                break
    return False
