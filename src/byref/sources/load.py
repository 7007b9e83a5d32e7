"""The tools at a path, whatever its kind. Every `--tools` option and every mention of a file comes here."""

import os
from pathlib import Path

from byref.errors import UsageError
from byref.reading import TOOL_FILE, read_bytes, shown
from byref.sources.host import ToolHost
from byref.tools.making import as_tools
from byref.tools.tool import Tool


def is_tool_source(file: Path) -> bool:
    """Whether a mention of this file offers tools, where a mention of any other includes its text."""
    return TOOL_FILE.fullmatch(file.name) is not None or f".{file.name.lower()}".endswith(".mcp.json")


def tool_files_in(folder: Path) -> list[Path]:
    return [
        file for file in sorted(folder.iterdir()) if TOOL_FILE.fullmatch(file.name) and file.name[0] != "."
    ]


def tools_from(path: str | os.PathLike[str], host: ToolHost | None = None) -> tuple[Tool, ...]:
    """The tools of a Python file, a tool file, a folder of tool files, or an `mcpServers` JSON file."""
    host, file = host or ToolHost(), Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its name
    if file not in host.loaded:
        host.loaded[file] = _load(file, host)
    return host.loaded[file]


def _load(file: Path, host: ToolHost) -> tuple[Tool, ...]:
    if file.is_dir():
        if not (found := tool_files_in(file)):
            raise UsageError(f"The folder {shown(file)} holds no file such as NAME.tool.py or NAME.tool.mjs.")
        return as_tools([tools_from(each, host) for each in found])
    if TOOL_FILE.fullmatch(file.name):
        from byref.sources.tool_files import load_tool_file

        return (load_tool_file(file, host),)
    if file.suffix.lower() == ".py":
        from byref.sources.python import load_tools

        return load_tools(file)
    if file.suffix.lower() == ".json" and not file.name.endswith(".schema.json"):
        from byref.sources.mcp import tools_from_config

        return tuple(tools_from_config(file))
    read_bytes(file)  # raises if the file is missing, which is the likelier mistake
    raise UsageError(
        f"{shown(file)} is no source of tools. "
        "Give FILE.py, NAME.tool.EXT, a folder of tool files, or an mcpServers JSON file."
    )
