"""Makes any value fit for a record: as text, valid, without credentials and within the size limit. No I/O."""

import gc
import math
import re
import reprlib
import traceback
from contextlib import suppress
from typing import Any

import msgspec

from byref.errors import UsageError
from byref.record import wire
from byref.record.masking import encode, mask_record, rewrite
from byref.record.wire import Record
from byref.values.credentials import Masker, is_image
from byref.values.jsonform import SCALARS, map_texts, to_loose_text, to_text

MAX_RECORD_BYTES = 15_000_000
EXCERPT_LENGTH = 2000
MAX_SPACED_BYTES = 20_000  # Nobody reads longer JSON as it is, and a space after each comma adds a sixth.

_PLAIN_TYPES = SCALARS | {str, list, tuple, dict}
_outline = reprlib.Repr()
_outline.maxstring = _outline.maxother = 8000
_outline.maxdict = _outline.maxlist = _outline.maxtuple = _outline.maxset = 20
_outline.maxlevel = 3


def _with_outlines(value: Any) -> str:
    return to_loose_text(value, lambda part: "..." if part is ... else _outline.repr(part))


def _is_plain(value: Any) -> bool:
    """Whether a value with no cycles holds only JSON's own types, and no NaN or infinity."""
    level = [value]
    while level:
        kinds = set(map(type, level))
        if not kinds <= _PLAIN_TYPES:
            return False
        if float in kinds and not all(math.isfinite(item) for item in level if type(item) is float):
            return False
        level = gc.get_referents(*level)  # the items of all its lists and dicts, without a loop in Python
    return True


def _quickly_if_plain(value: Any) -> str:
    """msgspec is four times as fast as `to_text`, but has its own forms for objects, bytes and NaN."""
    if type(value) in (dict, list):
        with suppress(Exception):  # such as for a cycle, or a type that it does not know
            data = msgspec.json.encode(value)
            if _is_plain(value):
                return (
                    data if len(data) > MAX_SPACED_BYTES else msgspec.json.format(data, indent=0)
                ).decode()
    return to_text(value)


def as_text(value: Any) -> str:
    """A string as it is, else JSON, with `repr` for the parts that have no JSON form. Never raises."""
    if type(value) is str:
        return value
    for attempt in (_quickly_if_plain, _with_outlines, _outline.repr):
        try:
            return attempt(value)
        except Exception:  # a value's own methods can raise anything
            continue
    return f"<{type(value).__name__}>"


def describe(error: BaseException) -> Record:
    """The fields of a record that ended with this exception."""
    lines = traceback.format_exception(error)  # safe against a `__str__` that raises
    summary = "".join(traceback.format_exception_only(error)).strip()
    return {"status_code": wire.ERROR, "status_message": summary, "traceback": "".join(lines)}


def prepare(record: Record, masker: Masker) -> bytes:
    """The bytes to store for a record. Fields that are None are left out."""
    record = made_valid(record)
    data = encode(record)
    if (masked := mask_record(record, masker, data)) is not record:
        record, data = masked, encode(masked)
    length = MAX_RECORD_BYTES // 2
    while len(data) > MAX_RECORD_BYTES and length:
        data = encode(shorten(record, length))
        length //= 4
    return data


def made_valid(record: Record) -> Record:
    """One wrong value, such as `tokens(completion="many")`, must not cost the whole record."""
    record = {name: value for name, value in record.items() if value is not None}
    try:
        return wire.check(record)
    except UsageError:
        return _set_bad_fields_aside(record)


def _set_bad_fields_aside(record: Record) -> Record:
    required = {*wire.ID_FIELDS.values(), "type", "start_time", "end_time", "tool_name"}
    minimal = {name: record[name] for name in required & record.keys()} | {"status_code": wire.ERROR}
    good, bad = dict(minimal), {}
    for name in record.keys() - required:
        try:
            good[name] = wire.check(minimal | {name: record[name]})[name]
        except UsageError:
            bad[name] = as_text(record[name])
    return good | {"invalid_fields": bad}


def shorten(record: Record, length: int) -> Record:
    """A copy in which no text is longer than about `length`."""
    return rewrite(record, lambda _, value: map_texts(value, lambda text: cut(text, length)))


def cut(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    if is_image(text):
        return f"[an image of {len(text):,} characters was not recorded]"
    return f"{text[:length]}\n[{len(text) - length:,} more characters were not recorded]"


def before_cut(text: str) -> str:
    """The text without the note that `cut` ends it with."""
    return re.sub(r"\n\[[\d,]+ more characters were not recorded\]\Z", "", text)


def excerpt(text: str) -> str:
    """The start of a text that is recorded whole elsewhere. Masked first, since a cut can hide a secret."""
    return text if len(text) <= EXCERPT_LENGTH else cut(Masker().mask(text), EXCERPT_LENGTH)
