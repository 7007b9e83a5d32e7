"""A request's body, decompressed and parsed within limits. No I/O.

A few kilobytes of gzip can hold millions of empty objects, and each takes far more memory once it is parsed.
So values are counted first.
"""

import gzip
import io
import json
import zlib
from typing import Any

from byref.errors import UsageError

ENCODINGS = ("identity", "gzip", "deflate")
MAX_BODY = 64 << 20  # also after decompression
MAX_RECORDS = 100_000  # or spans, in one request
MAX_VALUES = 4_000_000  # at any depth

_SLICE = 1 << 18


class BodyTooLarge(Exception):
    """The sender has to split its batch."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"A request can have up to {limit}. Send smaller batches.")


def check_size(size: int) -> None:
    if size > MAX_BODY:
        raise BodyTooLarge(f"{MAX_BODY >> 20} MiB, decompressed")


def check_counts(records: int = 0, values: int = 0) -> None:
    if records > MAX_RECORDS:
        raise BodyTooLarge(f"{MAX_RECORDS:,} records or spans")
    if values > MAX_VALUES:
        raise BodyTooLarge(f"{MAX_VALUES:,} values")


def decompress(body: bytes, encoding: str) -> bytes:
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY + 1)
        elif encoding == "deflate":
            body = zlib.decompressobj().decompress(body, MAX_BODY + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"The body is not whole {encoding} data: {error}") from None
    check_size(len(body))
    return body


def parse_json(body: bytes) -> Any:
    """A byte that is not valid in the body's encoding costs one character, not the batch."""
    text = body.decode(json.detect_encoding(body), "replace")
    if len(text) > MAX_VALUES:
        _count_values(text)
    try:
        return json.loads(text, strict=False)  # msgspec would refuse it all for one lone surrogate
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The body is not JSON: {error}") from None


def _count_values(text: str) -> None:
    """Outside strings, each value follows a comma or an opening bracket."""
    text = text.replace("\\\\", "").replace('\\"', "")
    count = in_string = 0
    for start in range(0, len(text), _SLICE):
        pieces = text[start : start + _SLICE].split('"')
        outside = "".join(pieces[in_string::2])
        in_string = (in_string + len(pieces) - 1) % 2
        count += sum(map(outside.count, ",[{"))
        check_counts(values=count)
