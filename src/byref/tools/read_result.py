"""The built-in tool that pages and searches results."""

import functools
from typing import Any

from byref.refs.syntax import REFERENCE, reference_to
from byref.tools.tool import Tool, tool

NAME = "read_result"


class Result:
    """Stands for any value. As a class with no JSON form, it makes its parameter reference-only."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return {"type": "is-instance", "cls": object}


def read_result(reference: Result, offset: int = 0, search: str | None = None) -> str:
    """Read a long result: a page from `offset`, or the matches of `search`."""
    from byref.values.reader import read

    return read(reference, offset, search)


@functools.cache
def read_result_tool() -> Tool:
    made = tool(read_result, read_only=True, inline_limit=20_000)  # a page is never itself previewed
    properties = made.parameters["properties"]  # every request pays for each word of these
    properties["reference"]["description"] = "Such as $`r1`."
    properties |= {"offset": {"type": "integer"}, "search": {"type": "string"}}
    made.result_shape = ""  # a page is for reading, not for passing on
    return made


def with_reference(arguments: dict[str, Any]) -> dict[str, Any]:
    """Here a bare `r1` can mean only one thing."""
    target = arguments.get("reference")
    if isinstance(target, str) and not REFERENCE.fullmatch(target):
        return arguments | {"reference": reference_to(target.strip("$` "))}
    return arguments
