"""Estimates how many tokens a request has, without a tokenizer."""

from collections.abc import Iterable, Sequence

from byref.messages import EXTRA, Message, text_of
from byref.tools.tool import Tool
from byref.values.jsonform import to_json

BYTES_PER_TOKEN = 3.5  # Prose has about 4, and JSON fewer.
IMAGE_TOKENS = 1_000


def tokens_in(messages: Iterable[Message]) -> int:
    """An estimate, which errs on the high side by counting the JSON around the text."""
    total = 0
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            total += IMAGE_TOKENS * sum(block.get("type") != "text" for block in content)
        sent = {key: value for key, value in message.items() if key != EXTRA} | {"content": text_of(content)}
        total += int(len(to_json(sent).encode(errors="replace")) / BYTES_PER_TOKEN) + 1
    return total


class RequestSize:
    """Estimates one request after another. A request that extends the last is counted from there on."""

    def __init__(self) -> None:
        self.tools = 0
        self.messages = 0
        self._counted_tools: Sequence[Tool] = ()
        self._counted: list[Message] = []

    def of(self, messages: list[Message], tools: Sequence[Tool] = (), *, references: bool = False) -> int:
        if tools != self._counted_tools:
            self._counted_tools = tools
            self.tools = tokens_in(tool.to_dict(references=references) for tool in tools)
        if messages[: len(self._counted)] != self._counted:
            self._counted, self.messages = [], 0
        added = messages[len(self._counted) :]
        self.messages += tokens_in(added)
        self._counted += added
        return self.tools + self.messages
