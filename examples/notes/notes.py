"""Tools for notes.chat: two that only read, and one that asks before it writes."""

from pathlib import Path

from byref import tool

FOLDER = Path(__file__).parent


@tool(read_only=True)
def read_notes() -> str:
    """Read the meeting notes."""
    return (FOLDER / "meeting.txt").read_text(encoding="utf-8")


@tool(read_only=True)
def find_lines(text: str, word: str) -> str:
    """Keep the lines of a text that hold a word."""
    return "\n".join(line for line in text.splitlines() if word.lower() in line.lower())


@tool(approve=True)
def save_tasks(text: str) -> str:
    """Write the task list, in place of the old one."""
    (FOLDER / "tasks.txt").write_text(text + "\n", encoding="utf-8")
    return "Saved."
