"""Which built-in tools a workspace offers beside the user's, and which tools the model's code can call."""

import builtins
import keyword
import re
from collections.abc import Collection

from byref.errors import UsageError
from byref.refs.results import Results
from byref.tools import built_in, read_result
from byref.tools.built_in import name_for
from byref.tools.tool import Tool
from byref.workspace.options import Config
from byref.workspace.pausing import may_pause


def tools_for_references(config: Config, results: Results) -> list[Tool]:
    if read_result.NAME in config.tools:
        raise UsageError(f"With references on, {read_result.NAME} is a built-in tool. Rename yours.")
    tools = [read_result.read_result_tool(for_a_large_model=config.compute)]
    if config.compute:
        functions = functions_for_code(config)
        listed = [name for name, tool in functions.items() if not tool.defer]
        name = name_for("compute", config.tools)
        tools.append(built_in.compute_tool(name, f"{results.prefix}1", tuple(listed), len(functions)))
        if any(map(config.reaches, config.tools.values())):
            tools.append(built_in.call_each_tool(name_for("call_each", config.tools)))
    return tools


def tools_for_deferring(config: Config) -> list[Tool]:
    count = sum(map(config.is_deferred, config.tools.values()))
    if not count:
        return []
    finder = name_for("find_tools", config.tools)
    caller = name_for("call_tool", config.tools)
    return [built_in.find_tools_tool(finder, count), built_in.call_tool_tool(caller, finder)]


def functions_for_code(config: Config, withheld: Collection[str] = ()) -> dict[str, Tool]:
    """The tools that only read, need no approval and take only data, by their names in code."""
    functions: dict[str, Tool] = {}
    for tool in config.tools.values():
        if tool.read_only and not may_pause(tool) and not tool.reference_only and config.reaches(tool):
            name = name_in_code(tool.name)
            if tool.name not in withheld and (name == tool.name or name not in config.tools):
                functions.setdefault(name, tool)
    return functions


def name_in_code(name: str) -> str:
    """`list-issues` is `list_issues` in code. A tool named `sum` is `sum_`, so that Python's own stays."""
    if not name.isidentifier():
        name = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{name}_" if keyword.iskeyword(name) or hasattr(builtins, name) else name
