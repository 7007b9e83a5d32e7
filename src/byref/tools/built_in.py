"""The tools that byref offers to a model itself, and the words that describe them.

Every request pays for these words, so they are few. A workspace runs these tools; they have no function.
"""

from collections.abc import Callable, Container, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal

from byref.schemas.slots import Slot
from byref.schemas.walking import Schema
from byref.tools.from_schema import SchemaSignature
from byref.tools.read_result import read_result
from byref.tools.tool import Tool

Job = Literal["compute", "call_each", "call_tool", "find_tools"]

FUNCTIONS_NAMED = 30  # in the description of `compute`
FOUND_LIMIT = 100_000  # characters. Definitions are of no use as a preview.

_TEXT: Schema = {"type": "string"}
_OBJECT: Schema = {"type": "object"}
_PARAMETERS: dict[Job, tuple[dict[str, Schema], list[str]]] = {
    "compute": ({"code": _TEXT}, ["code"]),
    "call_each": (
        {"tool": _TEXT, "arguments": {"type": "array", "items": _OBJECT}, "shared": _OBJECT},
        ["tool", "arguments"],
    ),
    "call_tool": ({"tool": _TEXT, "arguments": _OBJECT}, ["tool"]),
    "find_tools": ({"query": _TEXT}, ["query"]),
}


class _LateSignature:
    """Builds its validator at first use, so that a chat which never calls the tool does not pay for it."""

    portable = False
    description = ""

    def __init__(self, job: Job) -> None:
        properties, required = _PARAMETERS[job]
        self._job = job
        self._exact: Schema = {"type": "object", "properties": properties, "required": required}
        # The description says what the others take. A schema that also admits references would be long.
        shown = {name: schema if schema is _TEXT else {} for name, schema in properties.items()}
        self.parameters = self._exact | {"properties": shown}
        self.annotations: dict[str, Any] = {}
        self.reference_only: dict[str, tuple[type, ...]] = {}
        self.only_checked: set[str] = set()
        self.defaults: dict[str, Any] = {}

    @cached_property
    def _checked(self) -> SchemaSignature:
        return SchemaSignature(self._job, self._exact | {"additionalProperties": False})

    @property
    def slot(self) -> Slot:
        return self._checked.slot

    def validate(self, arguments: dict[str, Any], *, from_json: bool) -> dict[str, Any]:
        return self._checked.validate(arguments, from_json=from_json)

    def bind(
        self, function: Callable[..., Any], arguments: dict[str, Any], call_id: str, deps: Any
    ) -> Callable[[], Any]:
        return self._checked.bind(function, arguments, call_id, deps)


class BuiltIn(Tool[..., Any, Any]):
    """One of byref's own tools. Its name is its `job`, unless a tool of the user's has that name."""

    def __init__(self, job: Job, name: str, description: str) -> None:
        super().__init__(None, _LateSignature(job), {"name": name, "description": description})
        self.job = job
        self.read_only = job in ("compute", "find_tools")
        self.inline_limit = FOUND_LIMIT if job == "find_tools" else None

    @property
    def calls_another(self) -> bool:
        """Whether it stands for calls to the tool that its argument `tool` names."""
        return self.job in ("call_each", "call_tool")


def is_built_in(tool: Tool) -> bool:
    return isinstance(tool, BuiltIn) or getattr(tool.function, "func", None) is read_result


def name_for(job: Job, taken: Container[str]) -> str:
    name: str = job
    while name in taken:
        name = f"byref_{name}"
    return name


# These are cached, since each protocol remembers how it has encoded a tool.


@lru_cache(maxsize=256)
def compute_tool(name: str, first_result: str, listed: Sequence[str], count: int) -> BuiltIn:
    """Its code can call `count` tools. `listed` names those of them that the model is offered."""
    description = (
        f"Run Python on results, which are variables ({first_result}). Tables are lists of dicts, "
        "with None in gaps. The last expression is the result. Common standard modules only."
    )
    if count > min(len(listed), FUNCTIONS_NAMED):
        description += " Read-only tools are functions."
    elif count:
        description += f" These tools are functions: {', '.join(listed)}."
    return BuiltIn("compute", name, description)


@lru_cache(maxsize=16)
def call_each_tool(name: str) -> BuiltIn:
    return BuiltIn(
        "call_each",
        name,
        "Call a tool for each object in the list arguments, plus shared. "
        "Returns {done: [{arguments, result}], failed: [{arguments, error}]}",
    )


@lru_cache(maxsize=256)
def find_tools_tool(name: str, count: int) -> BuiltIn:
    description = f"Search {count} more tools by keywords. If none fits, try other words."
    return BuiltIn("find_tools", name, description)


@lru_cache(maxsize=16)
def call_tool_tool(name: str, finder: str) -> BuiltIn:
    return BuiltIn("call_tool", name, f"Call a tool from {finder} with an object of arguments.")
