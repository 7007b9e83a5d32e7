"""Groups failures by their messages. No I/O.

A cause is a message without what differs from case to case, such as ids and quoted values. It keeps what
tells two faults apart, such as the name of a missing key or an HTTP status.
"""

import re
from functools import lru_cache
from http import HTTPStatus

from byref.record.wire import Record

_MAX_READ = 1000  # characters of a message
_NEARBY = 30  # characters before a part, which say what it is

_VARIABLE_PARTS = re.compile(
    r"""(?P<quoted>(?<!\w)(?:'[^']*'|"(?:[^"\\]|\\.)*"))"""
    r"|(?P<address>\b\w+://\S+|(?<![\w/])/[^\s/]+/\S+|\b[\w.+-]+@[\w.-]+)"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?=\w*\d)\w{8,}\b|(?<![A-Za-z\d])\d+(?:[.:]\d+)*"
)
_NAME = re.compile(r"[^\W\d][\w.-]{0,60}")
_BEFORE_A_NAME = re.compile(
    r"(?:KeyError|\b(?i:key|column|field|attribute|argument|parameter|property|table|relation|module|name"
    r"|named|tool|type|reading))\W{1,3}$"
)
_ERRORS_ABOUT_NAMES = ("AttributeError: ", "TypeError: ", "NameError: ", "ImportError: ")
_BEFORE_AN_EXPLANATION = re.compile(
    r"""(?i)["'](?:errors?|(?:error_?)?(?:code|type|message|description)|msg|detail|reason|status|title)["']"""
    r"\s*:\s*\[?\s*$"
)
_BEFORE_A_STATUS = re.compile(
    r"(?i)(?:^|(?:http(?:/[\d.]+)?|status|code|error|exception|returned|responded|response|got|with)\W{0,4})$"
)
_UNIT = re.compile(r" ?(?:m?s|[kmg]?b|bytes|seconds|rows|items|tokens|characters)\b", re.IGNORECASE)
_PHRASES = {str(status.value): status.phrase for status in HTTPStatus if status >= 400}


def cause_of(call: Record) -> str:
    """The cause of a call that failed."""
    message = call.get("status_message") or call.get("result") or ""
    start = message[:_MAX_READ].removeprefix(f"Error executing {call['tool_name']}: ")
    lines = [line.strip() for line in start.splitlines() if line.strip()] or ["(no message)"]
    if lines[0].startswith("Traceback (most recent call last)"):
        lines = message[-_MAX_READ:].strip().splitlines()[-1:] or lines
    if lines[0].endswith(("{", "[")):  # JSON that is laid out over many lines
        return _generalised(" ".join(lines))
    return _generalised(" ".join(lines[:2] if lines[0].endswith(":") else lines[:1]))


@lru_cache(maxsize=256)
def _generalised(line: str) -> str:
    return _VARIABLE_PARTS.sub(_stand_in, line)


def _stand_in(part: re.Match[str]) -> str:
    before, after = part.string[: part.start()][-_NEARBY:], part.string[part.end() :]
    if part["address"]:
        return "…"
    if not part["quoted"]:
        return part[0] if _is_status(part[0], before, after) else "#"
    quote, text = part[0][0], part[0][1:-1]
    is_json_key = after.startswith(":") and before.rstrip().endswith(("{", ","))
    is_named = _BEFORE_A_NAME.search(before) or part.string.startswith(_ERRORS_ABOUT_NAMES)
    if _NAME.fullmatch(text) and (is_json_key or is_named):
        return quote + re.sub(r"\d+", "#", _generalised(text)) + quote
    if _BEFORE_AN_EXPLANATION.search(before) or _has_phrase(text[:3], text[3:]):
        return quote + _generalised(text.replace('\\"', '"')) + quote
    return "…"


def _is_status(number: str, before: str, after: str) -> bool:
    if number not in _PHRASES or _UNIT.match(after):
        return False
    return _has_phrase(number, after) or bool(_BEFORE_A_STATUS.search(before))


def _has_phrase(number: str, after: str) -> bool:
    """Whether this reads like `401 Unauthorized`."""
    return number in _PHRASES and after.lstrip(" :(").lower().startswith(_PHRASES[number].lower())
