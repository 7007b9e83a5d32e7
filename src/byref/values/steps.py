"""How the steps of a path are spelled. Previews show them, and `refs.syntax` reads them."""

import json
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

EVERY = ...  # the step [*]
Step = str | int | slice | EllipsisType


def format_step(step: Step) -> str:
    """Such as `.name`, `["odd key"]`, `[0]`, `[2:5]` or `[*]`."""
    if isinstance(step, str):
        return f".{step}" if step.isidentifier() else f"[{json.dumps(step, ensure_ascii=False)}]"
    if isinstance(step, slice):
        return f"[{'' if step.start is None else step.start}:{'' if step.stop is None else step.stop}]"
    return "[*]" if step is EVERY else f"[{step}]"


def step(key: Any) -> str:
    """The piece of a path that selects `key`, which may be of any type."""
    piece = format_step(key if type(key) is int else (key if isinstance(key, str) else str(key))[:200])
    return piece.replace("`", "\\u0060")  # a backtick would end the reference


def clip(text: str, limit: int) -> str:
    """At most `limit` characters, ending in an ellipsis if there were more."""
    return text if len(text) <= limit else text[: max(limit - 1, 0)] + "…"[:limit]


def column_list(columns: Sequence[tuple[Any, str]], width: int, room: int) -> str:
    """Each of a table's `width` columns as the step that selects it, with its type, as far as they fit."""
    names: list[str] = []
    for name, kind in columns:
        names.append(f"{step(str(name))} ({clip(kind, 60)})")  # as text, since [0] would select a row
        room -= len(names[-1]) + 2
        if room < 0 and len(names) > 1:
            names.pop()
            break
    more = f", and {width - len(names):,} more" if width > len(names) else ""
    return f"columns: {', '.join(names)}{more}"
