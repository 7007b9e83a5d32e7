"""The object around a typed answer, such as `{"answer": [1, 2]}`. No I/O.

Providers enforce only schemas of objects. So a list, a number or a reference has to stand inside one.
"""

import re

from byref.schemas.slots import Slot
from byref.schemas.walking import types_of


def envelope_key(answer: Slot) -> str | None:
    """A key that the answer itself cannot have, so that it is read rightly with or without the envelope."""
    objects = [branch for branch in answer.branches if "object" in (types_of(branch) or ["object"])]
    if not answer.branches or any(map(_takes_any_key, objects)):
        return None
    key = "answer"
    while any(key in branch.get("properties", ()) for branch in objects):
        key += "_"
    return key


def _takes_any_key(schema: dict[str, object]) -> bool:
    return bool(schema.get("additionalProperties", not schema.keys() & {"properties", "enum", "const"}))


class Unwrapper:
    """Takes one text in pieces, and gives it back without the envelope, if it has one."""

    def __init__(self, key: str | None) -> None:
        self._opening = f'{{"{key}":'
        self._start = re.compile(rf'\s*\{{\s*"{key}"\s*:\s*(?=\S)')
        self._is_wrapped = None if key else False  # None until enough has arrived to tell
        self._held = ""

    def add(self, piece: str, *, last: bool = False) -> str:
        text, self._held = self._held + piece, ""
        if self._is_wrapped is None:
            if found := self._start.match(text):
                self._is_wrapped, text = True, text[found.end() :]
            elif not last and self._opening.startswith("".join(text.split())):
                self._held = text
                return ""
            else:
                self._is_wrapped = False
        if not self._is_wrapped:
            return text
        inner = text.rstrip().removesuffix("}").rstrip()
        self._held = text[len(inner) :]  # This may be the envelope's own brace.
        return inner
