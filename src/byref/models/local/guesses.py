"""Notices when a small model makes up a list or a number, instead of calling the tool that fetches it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from byref.models.local.slots import kind_returned
from byref.tools.tool import Tool

Needs = dict[str, tuple[type, ...]]  # for each parameter, the classes that a reference for it may give

_NUMBER = re.compile(
    r"(?i)\b(\d|(zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty"
    r"|forty|fifty|sixty|seventy|eighty|ninety|hundred|thousand|million|dozen|half|twice|double)\b)"
)


def fetchable(tool: Tool, tools: Sequence[Tool], said: str) -> Needs:
    """The required parameters that the model may guess, though a tool that takes only text could give them.

    Numbers are in doubt only if the tool takes nothing else, and nobody has said any.
    """
    types = _required_types(tool)
    sources = [other for other in tools if set(_required_types(other).values()) <= {"string"}]
    if set(types.values()) <= {"integer", "number"}:
        has_a_source = any(map(_may_give_a_number, sources))
        return dict.fromkeys(types, (int, float)) if has_a_source and not _NUMBER.search(said) else {}
    returned = [other.signature.annotations.get("return") for other in sources]
    lists = [name for name, kind in types.items() if kind == "array" and name in tool.signature.annotations]
    return {name: (list,) for name in lists if tool.signature.annotations[name] in returned}


def _may_give_a_number(tool: Tool) -> bool:
    kind = kind_returned(tool)
    return kind.is_structured or not {int, float}.isdisjoint(kind.classes)


def _required_types(tool: Tool) -> dict[str, str]:
    required = tool.parameters.get("required", ())
    return {
        name: "reference" if name in tool.reference_only else str(schema.get("type"))
        for name, schema in tool.args.items()
        if name in required
    }


def is_made_up(argument: Any, said: str) -> bool:
    """Whether nobody said most of its values. A few may just be spelled in another way."""
    found = [value.startswith("$`") or value.casefold() in said.casefold() for value in _values(argument)]
    return found.count(False) > found.count(True)


def _values(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _values(part)
    else:
        yield str(data).removesuffix(".0")
