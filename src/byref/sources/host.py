"""What tool files need from the program that loads them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from byref.tools.tool import Tool

if TYPE_CHECKING:
    from byref.models.model import Model


@dataclass(frozen=True)
class ToolHost:
    """`read(file, name)` answers a tool file's `context.read(name)`. `model` gives the model that writes a
    missing schema, and is called only then. `load_chat` makes the tool for a `NAME.tool.chat`. `notify` tells
    the user something. `loaded` holds the tools by path, so that a file runs once however often it is named.
    """

    read: Callable[[Path, str], str | None] = lambda file, name: None
    model: "Callable[[], Model] | None" = None
    load_chat: Callable[[Path], Tool] | None = None
    notify: Callable[[str], None] = lambda text: None
    loaded: dict[Path, tuple[Tool, ...]] = field(default_factory=dict)
