"""The built-in tool `find_tools`, which gives the definitions of deferred tools."""

from typing import Any

from byref.tools.search import ToolIndex
from byref.tools.tool import Tool
from byref.workspace.round import Round
from byref.workspace.toolset import functions_for_code

TOOLS_FOUND = 5


def find_tools(round_: Round, query: str) -> list[dict[str, Any]] | str:
    """The first search builds the index, so this belongs on a worker thread."""
    config = round_.config
    if config.index is None:
        config.index = ToolIndex(filter(config.is_deferred, config.tools.values()))
    ranked = config.index.find(query, TOOLS_FOUND + len(round_.withheld))
    found = [tool for tool in ranked if tool.name not in round_.withheld][:TOOLS_FOUND]
    computes = round_.results is not None and config.compute
    functions = {tool.name: name for name, tool in functions_for_code(config).items()} if computes else {}
    return [
        _definition(tool, functions.get(tool.name), round_.results is not None) for tool in found
    ] or "No tool matches. Try other words."


def _definition(tool: Tool, name_in_code: str | None, references: bool) -> dict[str, Any]:
    parameters = {
        key: part for key, part in tool.parameters.items() if key not in ("type", "$schema", "title")
    }
    if parameters.get("additionalProperties") is False:
        del parameters["additionalProperties"]
    definition = {
        "name": tool.name,
        "description": tool.describe(references=references),
        "parameters": parameters,
    }
    if name_in_code is None:
        return definition
    return definition | {"read_only": True} | ({} if name_in_code == tool.name else {"in_code": name_in_code})
