"""What a tool file needs from the chat that uses it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from byref.chatfile.context import Context
    from byref.models.model import Model


@dataclass(frozen=True)
class Host:
    context: "Context"
    model: "Callable[[], Model] | None" = None  # writes a missing schema; made only if that is needed
    run_chat: Callable[[Path, dict[str, Any]], Awaitable[str]] | None = None  # runs a `.tool.chat`
    notify: Callable[[str], None] = lambda text: None
    loaded: dict[Path, tuple[Any, ...]] = field(default_factory=dict)  # a file runs once, however often named
