"""What search sees of a record, and of a query. No I/O.

SQLite forgets a record's words by being told them again, so a change here needs a migration that rebuilds
the index.
"""

import json
import re
import unicodedata
from typing import NamedTuple

from byref.record.store import metadata
from byref.record.wire import Record

MAX_FIELD = 100_000  # characters of one field that are searched
MAX_RECORD = 200_000
MAX_METADATA = 500  # of one key with its value
MAX_RAISED = 2000  # of the exceptions in a traceback
MAX_TERMS = 32

_FIELDS = ("tool_name", "session_id", "status_message", "text", "args", "prompt", "response", "result")
# The lines of a traceback that name an exception. Its frames are indented.
_RAISED = re.compile(r"^(?!Traceback \(|During handling|The above exception)\S.*", re.MULTILINE)
_ESCAPED = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_ACCENTS = re.compile("[\u0300-\u036f]+")
_SEPARATORS = re.compile(r"[^\x00-\x7f\w]+")
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each character counts as a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")
_WORD = re.compile(r"[^\W_]{1,400}")
_TERM = re.compile(r"([^\W_]+)((?<=[^\W_]{3})\*(?!\w))?")  # a shorter prefix would read much of the index


class Term(NamedTuple):
    word: str
    is_prefix: bool


def searchable(record: Record) -> str:
    """The record's text, in which only ASCII characters, all but letters and digits, separate words."""
    texts = []
    if record["type"] == "run":
        texts += [f"{key} {value}"[:MAX_METADATA] for key, value in metadata.pairs(record.get("metadata"))]
    if type(traceback := record.get("traceback")) is str:
        texts.append(" ".join(_RAISED.findall(traceback[-MAX_FIELD:]))[-MAX_RAISED:])
    for name in _FIELDS:
        value = record.get(name)
        if type(value) is str:
            texts.append(_without_escapes(value[:MAX_FIELD]))
        elif name == "prompt" and type(value) is dict and type(value.get("user_prompt")) is str:
            texts.append(value["user_prompt"][:MAX_FIELD])
    return _folded(" ".join(texts))[:MAX_RECORD]


def split(text: str) -> list[str]:
    """The words of a `searchable` text."""
    return _WORD.findall(text.lower())


def terms(query: str) -> list[Term]:
    """The words that a query asks for. A star after a word matches any ending; no other sign is special."""
    found = _TERM.findall(_folded(query).lower())
    return [Term(word[:400], bool(star) or len(word) > 400) for word, star in dict.fromkeys(found)]


def _without_escapes(text: str) -> str:
    """In JSON, a line's first word would be glued to the n before it, and an accent would be digits."""
    if "\\" not in text or text[0] not in '{["':
        return text
    text = text.replace("\\\\", " ").replace("\\n", " ").replace("\\t", " ").replace("\\r", " ")
    return _ESCAPED.sub(lambda match: json.loads(f'"{match[0]}"'), text)


def _folded(text: str) -> str:
    if text.isascii():
        return text
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return _UNSPACED.sub(lambda match: f" {' '.join(match[0])} ", _SEPARATORS.sub(" ", text))
