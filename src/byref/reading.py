"""Reading files, with errors that name the file and the cause."""

import os
import re
from pathlib import Path

from byref.errors import UsageError, suggestion

MAX_FILE_BYTES = 20_000_000
TOOL_FILE = re.compile(r"(?P<name>.+)\.tool\.(?P<kind>py|mjs|js|cjs|chat|php)", re.IGNORECASE)


def shown(path: Path) -> str:
    """The path as a person in the working directory would write it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    if not path.is_file():
        if path.exists():
            raise UsageError(f"{shown(path)} is not a regular file.")
        raise UsageError(f"{shown(path)} does not exist.{suggestion(path.name, visible_names(path.parent))}")
    try:
        if (size := path.stat().st_size) > limit:
            raise UsageError(f"{shown(path)} has {size:,} bytes, and the limit is {limit:,}.")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{shown(path)} cannot be read: {error.strerror}.") from None


def decode(data: bytes, path: Path) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        position = error.start
    else:
        if (position := data.find(b"\0")) < 0:
            return text
    line = data.count(b"\n", 0, position) + 1
    raise UsageError(f"{shown(path)}:{line}: This is not UTF-8 text. If it is a text file, save it as UTF-8.")


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path).replace("\r\n", "\n")


def visible_names(folder: Path) -> list[str]:
    """What the folder holds, less dotfiles. Empty if it cannot be listed."""
    try:
        return sorted(entry.name for entry in os.scandir(folder) if not entry.name.startswith("."))
    except (OSError, ValueError):
        return []
