"""`NAME.schema.json`: reading it, and making up for a missing one."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from byref.errors import UsageError, suggestion
from byref.messages import Message
from byref.reading import read_text, shown
from byref.schemas.walking import walk
from byref.sources.lenient_json import parse_lenient_json
from byref.tools.tool import FunctionTool, Tool

if TYPE_CHECKING:
    from byref.models.model import Model

ATTEMPTS = 3
MAX_SOURCE_SHOWN = 40_000

_PROMPT = """\
You write the JSON Schema for a tool from its source code. The tool receives one object of arguments. \
List each key of that object that the code uses, and nothing else: a second parameter such as `context` \
is no argument. Answer with JSON alone, in this shape:
{"description": "What the tool does", "parameters": {"type": "object", "properties": {"KEY": \
{"type": "string", "description": "What it means"}}, "required": ["KEY"]}}"""
_JSDOC = re.compile(r"/\*\*((?:(?!\*/).)*+)\*/\s*(?:export default|module\.exports)", re.DOTALL)
_JSDOC_PARAMETER = re.compile(
    r"@param\s+\{([^}\n]*)\}\s+(\[?)\w+\.([\w.\[\]]*\w)(?:=[^\]\n]*)?\]?[ \t-]*(.*)"
)
_JS_TYPES = ("string", "number", "integer", "boolean", "object")


class _SchemaFile(msgspec.Struct, omit_defaults=True):
    description: str
    parameters: dict[str, Any]
    strict: bool = False
    read_only: bool = False
    approve: bool = False
    concurrent: bool | None = None
    timeout: float | None = None
    inline_limit: int | None = None
    defer: bool = False


def make_tool(name: str, definition: Any, function: Callable[..., Any] | None) -> Tool:
    """A tool from a schema file's content. Raises `UsageError`."""
    if not isinstance(definition, dict):
        raise UsageError('A schema is a JSON object with "description" and "parameters".')
    definition = definition.get("function", definition)
    known = (*_SchemaFile.__struct_fields__, "name", "type")
    for key in definition if isinstance(definition, dict) else ():
        # A misspelt "approve" must not pass in silence. Keys of other systems may.
        if key not in known and (hint := suggestion(key, known)):
            raise UsageError(f"A schema has no key {key!r}.{hint}")
    try:
        options = msgspec.to_builtins(msgspec.convert(definition, _SchemaFile))
    except msgspec.ValidationError as error:
        raise UsageError(f'{error}. A schema needs "description" and "parameters".') from None
    return FunctionTool(name, function=function, **options)


def read_schema(file: Path) -> Any:
    text = read_text(file)
    try:
        return parse_lenient_json(text)
    except ValueError as error:
        place = re.match(r"<string>:(\d+) ", str(error))
        line = place[1] if place else getattr(error, "lineno", 1)
        raise UsageError(
            f"{shown(file)}:{line}: This is not JSON: {str(error)[place.end() if place else 0 :]}"
        ) from None


def from_jsdoc(source: str) -> dict[str, Any] | None:
    """The schema that the comment on the exported function gives, if all of its types are simple."""
    comment = _JSDOC.search(source)
    text = re.sub(r"(?m)^[ \t]*\*+ ?", "", comment[1]) if comment else ""
    properties, required = {}, []
    for kind, optional, name, description in _JSDOC_PARAMETER.findall(text):
        item = kind.lower().removesuffix("[]")
        if item not in _JS_TYPES or not name.isidentifier():
            return None
        schema = {"type": "array", "items": {"type": item}} if kind.endswith("[]") else {"type": item}
        properties[name] = schema | ({"description": description.strip()} if description.strip() else {})
        required += [] if optional else [name]
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"description": text.partition("@")[0].strip(), "parameters": parameters} if properties else None


def write_schema(tool_file: Path, schema_file: Path, model: "Model") -> dict[str, Any]:
    """Have the model write the schema. It is saved once it is valid."""
    source = read_text(tool_file)
    messages: list[Message] = [
        {"role": "system", "content": _PROMPT},
        {"role": "user", "content": f"{tool_file.name}:\n{source[:MAX_SOURCE_SHOWN]}"},
    ]
    for _ in range(ATTEMPTS):
        reply = model(messages)
        try:
            definition = _checked(reply.text, source, tool_file.name.partition(".")[0])
        except ValueError as error:
            cause = str(error)
            messages += [
                reply.to_message(),
                {"role": "user", "content": f"{cause} Answer with the JSON alone."},
            ]
            continue
        try:
            schema_file.write_text(
                json.dumps(definition, indent=2, ensure_ascii=False) + "\n", encoding="utf-8"
            )
        except OSError as error:
            raise UsageError(f"{shown(schema_file)} cannot be written: {error.strerror}.") from None
        return definition
    raise UsageError(
        f"{shown(schema_file)} is missing, and the model wrote no valid one in {ATTEMPTS} attempts. "
        f"Write it by hand. The last fault was: {cause}"
    )


def _gather_required(schema: Any) -> None:
    """Small models write `"required": true` into a property, which can mean only one thing."""
    for node, _ in walk(schema) if isinstance(schema, dict) else ():
        properties = node.get("properties")
        for name, part in properties.items() if isinstance(properties, dict) else ():
            if isinstance(part, dict) and isinstance(part.get("required"), bool) and part.pop("required"):
                listed = node.get("required")
                others = [each for each in listed if each != name] if isinstance(listed, list) else []
                node["required"] = [*others, name]


def _checked(answer: str, source: str, tool_name: str) -> dict[str, Any]:
    start, end = answer.find("{"), answer.rfind("}")
    if not 0 <= start < end:
        raise ValueError("The answer holds no JSON object.")
    written = parse_lenient_json(answer[start : end + 1])
    listed = written.get("parameters")
    if (
        isinstance(listed, dict)
        and "properties" not in listed
        and all(type(p) is dict for p in listed.values())
    ):
        written["parameters"] = {"type": "object", "properties": listed}  # it left out the outer object
    _gather_required(written.get("parameters"))
    # The model says what the tool takes, and never when it may run.
    tool = make_tool(
        tool_name, {key: written[key] for key in ("description", "parameters") if key in written}, None
    )
    for name in tool.args:
        if not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", source):
            raise ValueError(f"The code uses no argument {name!r}.")
    if unlisted := [name for name in tool.parameters.get("required", ()) if name not in tool.args]:
        raise ValueError(f"{unlisted[0]!r} is required, but is not among the properties.")
    return {"description": tool.description, "parameters": tool.parameters}
