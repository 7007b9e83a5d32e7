"""The built-in tool that pages and searches results."""

import contextlib
import functools
from typing import Any

from byref.refs.syntax import REFERENCE, reference_to
from byref.tools.compiling import AnyResult
from byref.tools.making import tool
from byref.tools.tool import Tool
from byref.values.jsonform import NoJsonForm
from byref.values.rows import as_rows
from byref.values.sizes import text_size

NAME = "read_result"
SHORT_PAGE = 4_000  # characters
LONG_PAGE = 16_000


def read_result(reference: AnyResult, offset: int = 0, search: str | None = None, *, page: int) -> str:
    from byref.values.reader import read

    if page == LONG_PAGE and not offset and not search and text_size(reference, 2 * page) <= 2 * page:
        with contextlib.suppress(NoJsonForm):
            if (rows := as_rows(reference)) and len(rows) <= page:
                return rows
    return read(reference, offset, search, page)


@functools.cache
def read_result_tool(*, for_a_large_model: bool) -> Tool:
    """For a model with room for it, a long page costs less than another request."""
    function = functools.partial(read_result, page=LONG_PAGE if for_a_large_model else SHORT_PAGE)
    description = (
        "Read or search a previewed result."
        if for_a_large_model
        else "Read more of a result that was shown as a preview: a page from `offset`, or the matches of "
        "`search`."
    )
    # A page is never itself previewed.
    made = tool(function, description=description, read_only=True, inline_limit=2 * LONG_PAGE)
    made.result_shape = ""
    properties = made.parameters["properties"]
    if for_a_large_model:  # Every request pays for each word of a schema.
        reference = {"type": "string", "pattern": properties["reference"]["pattern"]}
        properties |= {"reference": reference, "offset": {}, "search": {"type": "string"}}
    else:
        properties["reference"]["description"] = "Such as $`r1` or $`r1.rows`."
    return made


def with_reference(arguments: dict[str, Any]) -> dict[str, Any]:
    """Here a bare `r1` can mean only one thing."""
    target = arguments.get("reference")
    if isinstance(target, str) and not REFERENCE.fullmatch(target):
        return arguments | {"reference": reference_to(target.strip("$` "))}
    return arguments
