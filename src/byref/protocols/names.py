"""The names of the protocols, and the names that tools have on the wire."""

import json
import re
from typing import Literal, get_args

from byref.errors import UsageError

ProtocolName = Literal["openai-chat", "openai-responses", "anthropic", "gemini"]

_PROTOCOLS = get_args(ProtocolName)
_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def check_protocol(protocol: str) -> None:
    """Raise `UsageError` unless this names one of the protocols."""
    if protocol not in _PROTOCOLS:
        raise UsageError(f"protocol must be one of {', '.join(_PROTOCOLS)}, not {protocol!r}.")


def digest(text: str, length: int) -> str:
    """Hexadecimal digits that stand for the text, and are the same in every process."""
    from hashlib import sha256

    return sha256(json.dumps(text).encode()).hexdigest()[:length]


def wire_name(name: str) -> str:
    """The tool's name, or a stand-in for it that every provider takes."""
    if _PORTABLE_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]|^(?![A-Za-z_])', '_', name)[:55]}_{digest(name, 6)}"
