"""A server's bytes as whole lines: within a limit, and without the characters that a parser would refuse."""

import re
from collections.abc import AsyncIterable, AsyncIterator

MAX_MESSAGE_BYTES = 200_000_000

_ANY_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
# An escaped backslash and a whole pair match too, so that no part of them is taken for half a pair.
_SURROGATE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<half>ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)


class MessageTooLarge(Exception):
    """A message is longer than `MAX_MESSAGE_BYTES`."""


async def whole_lines(chunks: AsyncIterable[bytes], *, one_message: bool = False) -> AsyncIterator[bytes]:
    """The same bytes, mended, in pieces that end where a line does. A message is a line, or all of them."""
    pending: list[bytes] = []
    size = 0
    async for chunk in chunks:
        end = 0 if one_message else max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            lines, pending, size = b"".join([*pending, chunk[:end]]), [], 0
            yield _mended(lines)
        pending.append(chunk[end:])
        size += len(chunk) - end
        if size > MAX_MESSAGE_BYTES:
            pending.clear()
            raise MessageTooLarge(f"it sent a message that is over the limit of {MAX_MESSAGE_BYTES:,} bytes")
    yield _mended(b"".join(pending))


def _mended(data: bytes) -> bytes:
    """Bytes that are no UTF-8 become U+FFFD. So does the half of an emoji that JavaScript has cut in two."""
    if not data.isascii():
        data = data.decode(errors="replace").encode()
    if _ANY_SURROGATE.search(data):
        data = _SURROGATE.sub(lambda found: rb"\ufffd" if found["half"] else found[0], data)
    return data
