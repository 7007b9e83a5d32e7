"""Estimates how many tokens a request has, without a tokenizer."""

import re
from collections.abc import Iterable, Sequence

from byref.files import file_in
from byref.messages import EXTRA, Block, Message, text_of
from byref.protocols.fields import encode
from byref.tools.tool import Tool

BYTES_PER_TOKEN = 3.5  # Prose has about 4, and JSON fewer.
IMAGE_TOKENS = 1_000
PAGE_TOKENS = 2_000  # Providers read a page both as text and as an image.
BYTES_PER_PAGE = 50_000  # for a PDF whose list of pages is compressed
AUDIO_BYTES_PER_TOKEN = 500  # 32 tokens a second, at 128 kbit/s


def tokens_in(messages: Iterable[Message]) -> int:
    """An estimate, which errs on the high side by counting the JSON around the text."""
    total = 0
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            total += sum(_tokens_of_file(block) for block in content if block.get("type") != "text")
        sent = {key: value for key, value in message.items() if key != EXTRA} | {"content": text_of(content)}
        total += int(len(_encode(sent)) / BYTES_PER_TOKEN) + 1
    return total


def _encode(message: Message) -> bytes:
    try:
        return encode(message)
    except TypeError:  # A user's message may hold anything under a key that is never sent.
        return repr(message).encode(errors="replace")


def _tokens_of_file(block: Block) -> int:
    file = file_in(block)
    if file is None or file.is_link or file.kind == "image":
        return IMAGE_TOKENS
    if file.kind == "pdf":
        pages = len(re.findall(rb"/Type\s*/Page\b", file.read()))
        return PAGE_TOKENS * (pages or file.size // BYTES_PER_PAGE + 1)
    return int(file.size / (BYTES_PER_TOKEN if file.kind == "text" else AUDIO_BYTES_PER_TOKEN)) + 1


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
