"""Has pytest collect `.chat` files, when it is asked to. Every run of pytest imports this, so it is light."""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("byref", "chat files as tests, as with `byref test`")
    group.addoption("--chat-files", action="store_true", help="Collect .chat files.")
    repeatable = {
        "--chat-tools": ("PATH", "A file or a folder of tools."),
        "--chat-allow": ("NAME", "Run this tool's stored calls, though it is not read-only."),
        "--chat-model": ("NAME", "Ask this model each turn again. No effect runs for it."),
        "--chat-system": ("FILE", "Give the model this system text, not the file's."),
        "--chat-path": ("FOLDER", "Let mentions reach this folder too."),
        "--chat-set": ("NAME=TEXT", "Give the mention @NAME a text."),
    }
    for name, (metavar, purpose) in repeatable.items():
        group.addoption(name, action="append", default=[], metavar=metavar, help=f"{purpose} Repeatable.")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".chat":
        return None
    is_asked_for = parent.config.getoption("chat_files") or parent.session.isinitpath(file_path)
    if not is_asked_for or file_path.name.endswith(".tool.chat"):
        return None
    from byref.cli.test_items import CollectedChat

    return CollectedChat.from_parent(parent, path=file_path)
