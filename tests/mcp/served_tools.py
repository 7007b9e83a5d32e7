"""Python tools for `byref mcp` to serve in the tests."""

import os
import sqlite3
import sys
import threading
import time
from pathlib import Path

from byref import Abort, ToolResponse, tool

print("a banner, on import")
database = sqlite3.connect(":memory:")
meeting = threading.Barrier(3)
events = []


class Basket:
    def __init__(self, items):
        self.items = items


@tool(read_only=True)
def rows(count: int) -> list[dict]:
    """Make rows."""
    return [{"n": n} for n in range(count)]


@tool
def total(numbers: list[int]) -> int:
    return sum(numbers)


@tool
def pack(items: list[str]) -> Basket:
    return Basket(items)


@tool
def unpack(basket: Basket) -> list[str]:
    return basket.items


@tool
def noisy() -> int:
    print("printed", end="")
    os.write(1, b"written")
    return len(sys.stdin.read()) + database.execute("select 42").fetchone()[0]


@tool
def picture() -> ToolResponse:
    return ToolResponse(["a dot", b"\x89PNG\r\n\x1a\n"])


@tool
def fail(how: str) -> None:
    raise {"exit": SystemExit(1), "abort": Abort("stop"), "error": OSError("disk full")}[how]


@tool(read_only=True)
def meet() -> int:
    return meeting.wait(20)


@tool(timeout=20)  # so it runs on a worker, where only the scheduler keeps calls apart
def edit(mark: str) -> None:
    events.append(f"+{mark}")
    time.sleep(0.05)
    events.append(f"-{mark}")


@tool(read_only=True)
def edits() -> str:
    return "".join(events)


@tool(approve=lambda arguments: arguments["text"] != "harmless")
def send(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(text)


@tool
def hang(marker: Path) -> None:
    marker.touch()
    time.sleep(100)
