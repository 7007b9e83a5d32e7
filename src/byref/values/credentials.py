"""Takes credentials out of text and JSON values. No I/O."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from byref.values.credential_patterns import Secret, find, is_header, is_password_name, is_secret
from byref.values.credential_tables import secrets_in_tables
from byref.values.jsonform import encodable, to_json

MASK = "[REDACTED]"
MAX_KNOWN = 1000  # past this, the oldest secret is forgotten
MAX_NEW = 100  # learned from one value, so that a table of passwords does not push out all others

_JSON_START = re.compile(r'\s*[{\["]')
_ESCAPED = re.compile(r"""["'\\/]|[^ -~]""")
_WORDLIKE = re.compile(r"[A-Za-z_ ]{0,15}|[\d.]+|.{0,5}")
_NEVER_A_PASSWORD = re.compile(
    r"(?i)pass|password|secret|true|false|null|none|required|optional|string|missing|invalid|hidden"
)
_COMPLAINT = re.compile(
    r"(?i)\b(?:must|should|cannot|can't|not|too|required|invalid|incorrect|wrong|missing|expired|revoked"
    r"|failed|denied|empty)\b"
)
_SENTENCE = re.compile(r"""(?:(?:[A-Za-z][a-z']*|\d{1,3})\b[\s"',.:;()\[\]{}-]*+)++""")
# These fields of a message hold fixed words. They stay even if a password is such a word, as "user" is.
_STRUCTURE = frozenset({"role", "type", "id", "tool_call_id", "ref", "tool", "form", "failure", "masked"})


def mask_text(text: str) -> str:
    """An error message or a traceback with `[REDACTED]` in place of each credential.

    It finds passwords in URLs and connection strings, keys and tokens, and values under a secret's name.
    What a message says about a secret stays, as in `{"password": "must have 8 characters"}`.
    """
    return str(Masker(keep_complaints=True).mask(text))


def is_image(text: str) -> bool:
    return text.startswith("data:image/") and " " not in text


@dataclass(frozen=True)
class KnownSecret:
    """A secret that was masked once, and how to find it where it is repeated without its name."""

    text: str
    spellings: tuple[str, ...]  # as it is, and as JSON, `repr` and URLs escape it
    hints: tuple[bytes, ...]  # JSON that repeats the secret holds one of these
    whole_word: re.Pattern[str] | None  # for one such as "swordfish" or "4821", which other words may contain

    @classmethod
    def of(cls, text: str, is_word: bool) -> "KnownSecret":
        in_url = quote(encodable(text), safe="")
        spellings = {text, json.dumps(text)[1:-1], to_json(text)[1:-1], repr(text)[1:-1], in_url}
        hints = {max(_ESCAPED.split(text), key=len).encode(), in_url.encode()}
        whole_word = re.compile(rf"(?<![\w$`]){re.escape(text)}(?![\w`])") if is_word else None
        return cls(text, tuple(sorted(spellings, key=len, reverse=True)), tuple(hints), whole_word)

    def may_be_in(self, encoded: bytes) -> bool:
        return any(map(encoded.__contains__, self.hints))

    def is_in(self, text: str) -> bool:
        return any(map(text.__contains__, self.spellings))

    def masked_in(self, text: str) -> str:
        if self.whole_word:
            return self.whole_word.sub(MASK, text)
        for spelling in self.spellings:
            text = text.replace(spelling, MASK)
        return text


class Masker:
    """Masks values, and remembers their secrets, since prompts, errors and replies repeat them unnamed.

    Several threads may use one. With `keep_complaints`, a sentence such as "is too short" is no secret.
    """

    def __init__(self, *, keep_complaints: bool = False) -> None:
        self._keep_complaints = keep_complaints
        self.known: dict[str, KnownSecret] = {}  # replaced on each change, so that a reader needs no lock
        self._all: dict[str, KnownSecret] = {}

    def mask(self, value: Any) -> Any:
        """A text or JSON value without credentials. JSON inside a text stays JSON."""
        found: dict[str, bool] = {}
        masked = _MaskingPass(self.known.values(), found, self._keep_complaints).value(value)
        new = [KnownSecret.of(*entry) for entry in list(found.items())[:MAX_NEW]]
        if not self.learn(new):
            return masked
        encoded = encodable(_as_json(masked)).encode()
        if not any(secret.may_be_in(encoded) for secret in new):
            return masked
        return _MaskingPass(new, {}, self._keep_complaints).value(masked)

    def learn(self, secrets: Iterable[KnownSecret]) -> bool:
        """Mask these from now on. True if one of them is new."""
        if not (new := {secret.text: secret for secret in secrets if secret.text not in self.known}):
            return False
        self._all.update(new)
        for oldest in list(self._all)[:-MAX_KNOWN]:
            self._all.pop(oldest, None)
        self.known = self._all.copy()
        return True

    def may_repeat(self, encoded: bytes) -> bool:
        """False if this JSON surely holds no known secret."""
        return any(secret.may_be_in(encoded) for secret in self.known.values())


class _MaskingPass:
    """One walk over a value. `found` gets each secret, and whether it is a plain word or number."""

    def __init__(self, known: Iterable[KnownSecret], found: dict[str, bool], keep_complaints: bool) -> None:
        self._known = sorted(known, key=lambda secret: -len(secret.text))  # one may contain another
        self._spellings = [spelling for secret in self._known for spelling in secret.spellings]
        self._keys: dict[str, str] = {}  # rows repeat their keys, so each is searched once
        self._found = found
        self._keep_complaints = keep_complaints

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            # As in {"name": "API_KEY", "value": ...}.
            label = next((value[key] for key in ("name", "key", "Name", "Key") if key in value), None)
            return {
                self._key(key): self._field(label if key in ("value", "Value") else key, item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return self._list(value)
        return MASK if type(value) is int and str(value) in self._spellings else value

    def _key(self, key: str) -> str:
        if key not in self._keys:
            self._keys[key] = self._text(key, words=False)
        return self._keys[key]

    def _list(self, items: list[Any]) -> list[Any]:
        if len(items) == 2 and isinstance(items[0], str) and is_header(items[0]):
            return [items[0], self._field(*items)]
        head = items[0] if items and isinstance(items[0], list) else []
        if (  # rows under a head, as `csv.reader` gives them
            all(isinstance(name, str) for name in head)
            and any(is_secret(name, 0) for name in head)
            and all(isinstance(row, list) and len(row) == len(head) for row in items)
        ):
            rows = [list(map(self._field, head, row)) for row in items[1:]]
            return [self._list(head), *rows]
        return [self.value(item) for item in items]

    def _field(self, name: Any, value: Any) -> Any:
        if is_secret(name, value) and not self._is_complaint(value):
            self._note_all(name, value)
            return MASK
        if isinstance(value, str) and isinstance(name, str) and name in _STRUCTURE:
            return self._text(value, words=False)
        return self.value(value)

    def _text(self, text: str, words: bool = True) -> str:
        if len(text) < 4 or is_image(text):
            return text
        found = find(text)
        known = self._known if any(map(text.__contains__, self._spellings)) else []
        repeated = [secret for secret in known if (words or not secret.whole_word) and secret.is_in(text)]
        if not (found.by_shape or found.names or repeated):
            return text
        for start in 0, text.find("\n") + 1:  # JSON may follow a line of text, such as a label
            with suppress(ValueError, RecursionError):
                if _JSON_START.match(text, start):
                    masked = self.value(parsed := json.loads(text[start:], parse_float=_ExactNumber))
                    return self._text(text[:start]) + (text[start:] if masked == parsed else _as_json(masked))
        text = self._replace(text, [*found.by_shape, *found.by_name(), *secrets_in_tables(found)])
        for secret in repeated:
            text = secret.masked_in(text)
        return text

    def _replace(self, text: str, secrets: list[Secret]) -> str:
        parts, reached = [], 0
        for start, end, name in sorted(secrets):
            if self._is_complaint(text[start:end]):
                continue
            self._note(name, text[start:end])
            if start >= reached:
                parts += [text[reached:start], MASK]
            reached = max(reached, end)
        return "".join(parts) + text[reached:]

    def _is_complaint(self, value: Any) -> bool:
        if not self._keep_complaints:
            return False
        text = (value if isinstance(value, str) else _as_json(value)).lstrip("\"'[{( ")
        return bool(_COMPLAINT.search(text) and _SENTENCE.fullmatch(text))

    def _note_all(self, name: str, value: Any) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self._note_all(key, item)
        elif isinstance(value, list):
            for item in value:
                self._note_all(name, item)
        elif type(value) in (str, int):
            self._note(name, str(value))

    def _note(self, name: str, secret: str) -> None:
        secret = secret.removeprefix("Bearer ")
        if not 4 <= len(secret) <= 500 or "REDACTED" in secret:
            return
        # Ordinary text holds words and numbers too, so one counts only if a field says it is a password.
        is_word = bool(_WORDLIKE.fullmatch(secret))
        if not is_word or (is_password_name(name) and not _NEVER_A_PASSWORD.fullmatch(secret)):
            self._found.setdefault(secret, is_word)


@dataclass
class _ExactNumber:
    """A number as it was written: a float would lose digits."""

    text: str


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return value.text if isinstance(value, _ExactNumber) else to_json(value)
