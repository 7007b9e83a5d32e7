"""Takes credentials out of records, by the name they go under and by their shape. No I/O.

Every record passes through here on the caller's time. So each pattern starts with a literal, which `re`
finds ten times as fast as a choice of words, and looks behind only once it is there.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from byref.jsonform import encodable
from byref.record.wire import ID_FIELDS, Record

MASK = "[REDACTED]"
MAX_REMEMBERED = 64

Span = tuple[int, int]

# Shapes

_RANDOM = r"(?=[\w-]{0,80}(?:\d|[A-Z]))"  # so that "sk-learn-style-estimators" is left alone
_TOKENS = {  # the last character of a prefix -> the prefixes that end in it -> what follows
    "-": {
        "sk xai pplx glpat nvapi tvly xapp xoxa xoxb xoxe xoxp xoxr xoxs GOCSPX": _RANDOM + r"[\w-]{16,}",
        "pypi": r"AgE[\w-]{20,}",
    },
    "_": {
        "ghp gho ghu ghs ghr gsk hf npm r8 whsec service shpat": _RANDOM + r"[A-Za-z\d]{20,}",
        "sk_live sk_test rk_live rk_test github_pat": r"\w{16,}",
    },
    "I": {"AK AS": r"A[A-Z\d]{16}\b", "A": r"za[\w-]{30,}"},
    "J": {"ey": r"[\w-]{8,2000}+\.[\w-]{8,}+\.[\w-]*"},
    ".": {"ya29": r"[\w-]{20,}", "SG": r"[\w-]{16,64}\.[\w-]{16,}"},
}
_WORD_GOES_ON = re.compile(rb"(?<!\\)[A-Za-z\d]")  # the "n" of an escaped line break is no part of a word


def _token_pattern(anchor: str, families: dict[str, str]) -> tuple[re.Pattern[bytes], list[int]]:
    """One group a prefix, and the length of each group's prefix."""
    choices = [(prefix, rest) for prefixes, rest in families.items() for prefix in prefixes.split()]
    last = "".join({prefix[-1] for prefix, _ in choices})
    groups = "|".join(f"(?<={prefix}.)({rest})" for prefix, rest in choices)
    pattern = rf"{re.escape(anchor)}(?<=[{last}].)(?=[\w-]{{8}})(?:{groups})"
    return re.compile(pattern.encode()), [0, *(len(prefix) for prefix, _ in choices)]


_TOKEN_PATTERNS = [_token_pattern(*entry) for entry in _TOKENS.items()]
_PHRASES = [  # on lower-case text; the last group that matched is the secret
    re.compile(pattern)
    for pattern in (
        rb"://[^\s/:@\"']{0,200}:(?!\d+[/?#\\\"',)])([^\s/\"]{1,200})@[\w\[]",
        rb"bearer (?=[\w.~+/-]{0,80}[\d_]|[\w.~+/-]{20})([\w.~+/-]{6,}=*)",
        rb"-(?:----begin [a-z ]{0,20}private key[a-z ]{0,6}-----((?:[^-\"']|-(?!----))*+)"
        rb"|(?<= -)(?:u|-user) [\\\"']{0,4}[\w.@-]{1,80}:(?!\d+\s)([^\s\\\"'$][^\s\\\"']*))",
        rb"sig(?:(?<=[?&]sig)|(?<=[?&-]sig)nature)=([\w%+/=-]{16,})",
    )
]
_BASIC = re.compile(rb"Basic (?=[A-Za-z]{0,80}[\d+/=]|[A-Za-z]*?[a-z][A-Z]{2})([A-Za-z\d+/]{4}){3,}+[\w=]*")


def _shaped(data: bytes, lower: bytes) -> Iterator[Span]:
    for pattern, lengths in _TOKEN_PATTERNS:
        for match in pattern.finditer(data):
            start = match.start() - lengths[match.lastindex or 0]
            if not (start and _WORD_GOES_ON.match(data, start - 1)):
                yield start, match.end()
    for pattern in _PHRASES:
        for match in pattern.finditer(lower):
            yield match.span(match.lastindex or 0)
    for match in _BASIC.finditer(data):
        yield match.start() + len("Basic "), match.end()


# Names

_SECRET_NAME = re.compile(
    r"(?:password|passwd|passphrase|secret|(?:^|_)(?:pwd|authorization|cookies?|credentials?)|_pass"
    r"|(?:api|secret|private|access|signing|encryption|auth|license|master|subscription|account|app)_?key"
    r"|(?:api|access|refresh|auth|session|bearer|id|bot|csrf|security|private)_?token)$"
)
_DOUBTFUL_NAME = re.compile(r"(?:token|(?:^|_)auth)$")  # also a word of a sentence, a currency, a mode
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:page|next|continuation|pagination|cursor|sync|eos|bos|pad|unk|stop|first|last|per|max)_?token$"
    r"|^(?:has|is|use|needs|requires?|show|first|second|mountain|forward|backward)_"
)
_NAME_ENDS = [
    re.compile(ending + rb"(?:(?=\\*[\"']?\]?\s{0,40}[:=>])|(?=\\*[\"'],)|(?= ))")
    for ending in (
        rb"k(?:ey|en|ies?)",
        rb"p(?:ass(?:word|wd|phrase)?|wd)",
        rb"cre(?:t|dentials?)",
        rb"auth(?:orization)?",
    )
]
_NAME_BACKWARDS = re.compile(rb"(?:[\w-](?!\\))*")
_SPOKEN = re.compile(rb" (?:is|was):? ")
_SEPARATOR = re.compile(
    r"""\\*["']?\]?[ \t]*(=>|:=|:(?: ?str =)?|=(?!=)|>(?=[^<\n]{1,500}</))[ \t]*| (is|was):? | """
)
# Not the quote that closes a text, as in `input("Password: ")`.
_QUOTED = re.compile(r"""b?(\\*["'`])(?!, | [+|]|\)(?:\s|$))((?:(?!\1)(?:\\.|[^\n]))*+)""")
_BARE = re.compile(r"""[^\s"'`<\\]+""")
_BARE_END = re.compile(r"[&;,](?=[\w.-]{1,40}=)|(?:[,;.)}\]]|(?<=\)):){1,8}$")
_NESTED = re.compile(
    r"""[\[{(]\s*\\*["'](?!type\b|\$ref|anyOf|description|title)[^\[\]{}()]{0,4000}[\]})]?"""
)
_HEADER = re.compile(
    r"""(?i)(?:(?:bearer|basic|token|digest|bot|api-?key|negotiate|aws4\S*) |[\w.-]{1,80}=)[^\r\n"'\\]+"""
)
_NO_SECRET = re.compile(  # nothing, a reference, a variable or a placeholder
    r"|(?:Bearer )?(?:\$`[^`]*`|\$[A-Z_]+|\$\{\w+\})|\{\{? ?\w+ ?\}\}?"
    r"|<[\w -]+>|\*+|\.\.\.|(?:\w+ )?\[REDACTED\]?"
)
_CODE = re.compile(
    r"(?i)(?:str|string|int|bool|none|null|true|false|required|optional|await)$"
    r"|[a-z_.]+[(\[]|[\[{(]|\$$|(?:self|args|os|config|settings|process)\."
)
_PROSE_GOES_ON = re.compile(r",? [A-Za-z]+(?![\w=:])")
_PLAIN_WORD = re.compile(r"\W?[A-Za-z]{0,15}\W?|\d{1,5}")
_SCHEMA_TYPES = ("string", "object", "array", "integer", "number")


@lru_cache(maxsize=2048)
def _secrecy(name: str) -> int:
    """2 if the name is that of a secret, 1 if it may be, else 0."""
    name = re.sub(r"(?<=[a-z\d])(?=[A-Z])|[-. ]", "_", name).lower()
    if _HARMLESS_NAME.search(name):
        return 0
    return 2 if _SECRET_NAME.search(name) else 1 if _DOUBTFUL_NAME.search(name) else 0


def _is_secret(name: Any, value: Any) -> bool:
    """Whether a value has to be masked for the name that it goes under."""
    secrecy = isinstance(name, str) and _secrecy(name[-64:])
    if not secrecy or isinstance(value, bool | None):
        return False
    if isinstance(value, dict):
        return secrecy == 2 and bool(value) and value.get("type") not in _SCHEMA_TYPES
    if isinstance(value, str):
        if _NO_SECRET.fullmatch(value) or (name == "PWD" and value.startswith("/")):
            return False
        return secrecy == 2 or not _PLAIN_WORD.fullmatch(value)
    return bool(value) if isinstance(value, list) else secrecy == 2


def _named(data: bytes, lower: bytes) -> Iterator[tuple[int, str]]:
    """Where the name of a secret ends, with something after it that may be its value, and that name."""
    for pattern in _NAME_ENDS:
        for match in pattern.finditer(lower):
            end = match.end()
            backwards = _NAME_BACKWARDS.match(data[max(end - 64, 0) : end][::-1])
            name = backwards[0][::-1].decode() if backwards else ""
            if name.lower() == "key" and lower.endswith((b"api key", b"secret key", b"access key"), 0, end):
                name = "api key"
            if _secrecy(name) and (
                name.startswith("--") or lower[end : end + 1] != b" " or _follows(lower, end)
            ):
                yield end, name


def _follows(lower: bytes, end: int) -> bool:
    return bool(_SPOKEN.match(lower, end)) or lower[end : end + 41].lstrip().startswith((b":", b"="))


def _value_after(text: str, end: int, name: str) -> Span | None:
    """The secret that follows its name in free text: a header, a setting, source code or a sentence."""
    separator = _SEPARATOR.match(text, end)
    if not (separator and (separator[1] or separator[2] or name.startswith("--"))):
        return None
    start = separator.end()
    if quoted := _QUOTED.match(text, start):
        return quoted.span(2) if _is_secret(name, quoted[2]) else None
    if name.lower().endswith(("authorization", "cookie")) and (header := _HEADER.match(text, start)):
        return header.span() if _is_secret(name, header[0]) else None
    if nested := _NESTED.match(text, start):
        return nested.span() if separator[1] and (_secrecy(name) == 2 or text[start] != "{") else None
    if not (bare := _BARE.match(text, start, start + 8192)):
        return None
    value = _BARE_END.split(bare[0], maxsplit=1)[0]
    in_prose = separator[2] or (separator[1] == ":" and _PROSE_GOES_ON.match(text, start + len(value)))
    if _CODE.match(value) or value in (name, "--") or (in_prose and _PLAIN_WORD.fullmatch(value)):
        return None
    if separator[2] and not re.search(r"[\d@#$%*_]", value):  # "the password is case-sensitive"
        return None
    return (start, start + len(value)) if _is_secret(name, value) else None


def _findings(text: str) -> tuple[list[Span], list[tuple[int, str]]]:
    data = text.encode("ascii", "replace")  # one byte a character, so that positions carry over
    lower = data.lower()
    return list(_shaped(data, lower)), sorted(_named(data, lower))


def _is_suspect(data: bytes) -> bool:
    lower = data.lower()
    return any(_shaped(data, lower)) or any(_named(data, lower))


class Masker:
    """Masks values. It remembers the secrets that it met, since errors and replies repeat them unnamed."""

    def __init__(self) -> None:
        self.remembered: dict[str, None] = {}
        self._learned = 0

    def record(self, record: Record) -> Record:
        """The record without credentials: itself if it had none, else a copy."""
        if not self.remembered and not _is_suspect(encode(record)):
            return record
        learned = self._learned
        masked = rewrite(record, self._field)
        return masked if learned == self._learned else rewrite(masked, self._field)

    def _field(self, name: str, value: Any) -> Any:
        if name == "tool_definitions" and isinstance(value, str):  # it names parameters, but has no values
            return self._replace(value, _findings(value)[0])
        return self._named_value(name, value)

    def _named_value(self, name: Any, value: Any) -> Any:
        if not _is_secret(name, value):
            return self.value(value)
        if isinstance(value, str):
            self.remember(value)
        return MASK

    def value(self, value: Any) -> Any:
        """A JSON value without credentials."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            label = value.get("name", value.get("key"))  # {"name": "API_KEY", "value": ...}
            return {
                self.text(key): self._named_value(label if key == "value" else key, item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            if len(value) == 2 and isinstance(value[0], str) and _is_header(value[0]):
                return [value[0], self._named_value(*value)]
            return [self.value(item) for item in value]
        return value

    def text(self, text: str) -> str:
        """A text without credentials. JSON stays JSON."""
        if len(text) < 6 or is_image(text):
            return text
        spans, names = _findings(text)
        if spans or names:
            for start in 0, text.find("\n") + 1:  # a result's first line may be its label
                with suppress(ValueError, RecursionError):
                    if _JSON_START.match(text, start):
                        masked = self.value(parsed := json.loads(rest := text[start:]))
                        rest = rest if masked == parsed else json.dumps(masked, ensure_ascii=False)
                        head = text[:start]
                        return self._text(head, *_findings(head)) + rest
        return self._text(text, spans, names)

    def _text(self, text: str, spans: list[Span], names: list[tuple[int, str]]) -> str:
        reached = 0
        for end, name in names:
            if end >= reached and (span := _value_after(text, end, name)):
                spans.append(span)
                reached = span[1]
        return self._replace(text, spans)

    def _replace(self, text: str, spans: list[Span]) -> str:
        parts, reached = [], 0
        for start, end in sorted(spans):
            if start >= reached:
                parts += [text[reached:start], MASK]
                self.remember(text[start:end])
            reached = max(reached, end)
        text = "".join(parts) + text[reached:]
        for secret in list(self.remembered):  # another thread may add one
            text = text.replace(secret, MASK)
        return text

    def remember(self, secret: str) -> None:
        secret = secret.removeprefix("Bearer ")
        # A short or wordlike one would be found in ordinary text too, and a number would be in JSON.
        if 6 <= len(secret) <= 500 and not _WORDLIKE.fullmatch(secret) and secret not in self.remembered:
            self.remembered[secret] = None
            self._learned += 1
            for oldest in list(self.remembered)[:-MAX_REMEMBERED]:
                self.remembered.pop(oldest, None)


_JSON_START = re.compile(r'\s*[{\["]')
_WORDLIKE = re.compile(r"[A-Za-z_ ]{0,15}|[\d.]+|.*REDACTED.*")


def _is_header(name: str) -> bool:
    """Whether a list of two is a header and its value, and not two column names."""
    return name.lower().endswith(("authorization", "cookie", "-key", "-token"))


def is_image(text: str) -> bool:
    return text.startswith("data:image/") and " " not in text


def mask_record(record: Record) -> Record:
    """The record without credentials: itself if it had none, else a copy."""
    return Masker().record(record)


# Records

_KEPT = {*ID_FIELDS.values(), "type", "start_time", "end_time", "parent_run_id", "parent_call_id"}
_KEPT |= {"tool_name", "tool_call_ids", "model_call_id", "tools_from", "sources", "bad_arguments"}
Change = Callable[[str, Any], Any]


def rewrite(record: Record, change: Change) -> Record:
    """A copy with `change(name, value)` applied to all content, and the changed calls marked as such."""
    result = {
        name: value if name in _KEPT or name == "history" else change(name, value)
        for name, value in record.items()
    }
    if result.get("args") != record.get("args"):
        result["args_masked"] = True
    if isinstance(history := record.get("history"), dict) and isinstance(history.get("messages"), list):
        result["history"] = history | {"messages": [_rewrite_message(m, change) for m in history["messages"]]}
    elif history is not None:
        result["history"] = change("history", history)
    return result


def _rewrite_message(message: Any, change: Change) -> Any:
    result = change("message", message)
    if result == message or not isinstance(message, dict):
        return result
    # The provider's own form of the turn is signed, and `form` would vouch for the content as the value.
    extra = result["byref"] if isinstance(result.get("byref"), dict) else {}
    extra = {name: value for name, value in extra.items() if name not in ("native", "form")}
    if message.get("role") == "tool":
        extra["masked"] = True
    elif isinstance(calls := message.get("tool_calls"), list):
        changed = [old for old, new in zip(calls, result["tool_calls"], strict=True) if old != new]
        ids = [call.get("id") for call in changed if isinstance(call, dict)]
        before = extra["masked"] if isinstance(extra.get("masked"), list) else []
        if ids:
            extra["masked"] = before + [call_id for call_id in ids if call_id not in before]
    result.pop("byref", None)
    return result | {"byref": extra} if extra else result


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with `change` applied to each string."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(str(key)): map_texts(item, change) for key, item in value.items()}
    return [map_texts(item, change) for item in value] if isinstance(value, list | tuple) else value


_encode = msgspec.json.Encoder().encode


def encode(record: Record) -> bytes:
    """A record as JSON."""
    try:
        return _encode(record)
    except UnicodeEncodeError:
        return _encode(map_texts(record, encodable))
