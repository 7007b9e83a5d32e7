"""The user's message as the model gets it: with previews of `values`, and what `output` asks for."""

from collections.abc import Mapping
from typing import Any

from byref.errors import UsageError
from byref.loop.output import Output
from byref.messages import Message, text_of, to_block, to_content, to_message
from byref.refs.results import Results
from byref.refs.syntax import reference_to
from byref.tools.rendering import show
from byref.values.jsonform import encodable

VALUE_INLINE_LIMIT = 1_000


def user_message(prompt: Any, values: Mapping[str, Any], output: Output | None, results: Results) -> Message:
    """Also puts `values` into `results`."""
    if isinstance(prompt, dict) and "role" in prompt:
        message = dict(to_message(prompt))
        if message["role"] != "user":
            raise UsageError("A chat takes the user's messages. Put others into hist.")
    else:
        message = {"role": "user", "content": to_content(prompt)}
    if not message.get("content") and not values:
        raise UsageError("The message is empty. To go on without one, call the chat with no message.")
    for name in values:
        results.check_name(name)
    results.update(values)
    notes = [
        f"{reference_to(name)} is: {text_of(show(value, VALUE_INLINE_LIMIT).content)}"
        for name, value in values.items()
    ]
    if output is not None:
        notes.append(output.instruction())
    if isinstance(message["content"], str):
        message["content"] = encodable("\n\n".join([message["content"], *notes]))
    else:
        message["content"] = [*message["content"], *map(to_block, notes)]
    return message
