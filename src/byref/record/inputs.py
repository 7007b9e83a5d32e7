"""What each of a call's references gave to it, in short and without secrets. No I/O.

A path takes a value out of its field, as in `r1.users[3].password` or `r1[3][2]`, and the record's masking
could not tell what it is. So the path, and the parameter that it goes to, are looked at here.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from byref.events import Source
from byref.record.secret_pages import SecretPages, keys_in, names_its_value
from byref.record.wire import Record
from byref.record.writer import RecordWriter
from byref.tools.rendering import show
from byref.values.credential_patterns import is_secret, is_secret_name
from byref.values.credential_tables import names_in_path
from byref.values.credentials import MASK
from byref.values.jsonform import public_fields, to_json
from byref.values.parts import as_table
from byref.values.sizes import text_size

MAX_INPUTS = 20  # of one call
WHOLE_UP_TO = 1000  # characters; a longer value gets a preview


def describe_input(source: Source, value: Any, pages: SecretPages, writer: RecordWriter) -> Record | None:
    """A `wire.CallInput`, or None for all of a large, plain result, which its own call's record shows.

    The writer learns a secret, since the tool's error or result may repeat it.
    """
    path = source.reference.removeprefix(source.name)
    for name in source.name, *keys_in(path), *names_in_path(f".{source.argument}"):
        if is_secret(name, value) if isinstance(value, str | int | float | None) else is_secret_name(name):
            if isinstance(value, str | int):
                writer.learn_from_value({name: value})
            return {"reference": source.reference, "text": MASK}
    is_named = names_its_value(path) or _names_its_fields(value)
    if pages.was_left_out(source.name) or (not is_named and pages.may_hold_secret_fields(source.name)):
        return {"reference": source.reference, "text": MASK}
    is_plain_result = source.call_id and not path and type(value) in (str, list, dict)
    if is_plain_result and text_size(value, WHOLE_UP_TO) > WHOLE_UP_TO:
        return None
    if isinstance(value, Iterator | AsyncIterator):  # By now, it may have been read.
        return {"reference": source.reference, "text": "an iterator", "is_preview": True}
    shown = show(value, WHOLE_UP_TO)
    text = shown.content if isinstance(shown.content, str) else "content blocks"
    if shown.is_preview:
        return {"reference": source.reference, "text": text, "is_preview": True}
    is_one_line = isinstance(value, str) and "\n" not in value
    return {"reference": source.reference, "text": to_json(text) if is_one_line else text}


def _names_its_fields(value: Any) -> bool:
    if (table := as_table(value, 0)) is not None:
        return table.is_frame
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, Mapping) or public_fields(first) is not None
