"""The schema of a `NAME.tool.chat`, for one that has no schema file."""

from pathlib import Path
from typing import Any

from byref.chatfile.context import Context
from byref.chatfile.mentions import mentions_in
from byref.chatfile.reader import conversation
from byref.reading import shown


def definition_from_mentions(file: Path, source: str, context: Context) -> dict[str, Any]:
    """Each mention that names nothing is a parameter."""
    finder, blocks = context.beside(file).finder(), conversation(source, shown(file))
    required: dict[str, bool] = {}
    for block in blocks:
        for mention in mentions_in(block) if block.role != "tool_result" else ():
            name, *stages = mention.stages
            if name.isidentifier() and finder.find(name, [str(file)]) is None:
                optional = any(stage.startswith("init") for stage in stages)
                required[name] = required.get(name, False) or not optional
    lines = (
        line for block in blocks if block.role in ("comment", "system") for line in block.text.split("\n")
    )
    return {
        "description": next((line for line in lines if line and "@" not in line), ""),
        "parameters": {
            "type": "object",
            "properties": {name: {"type": "string"} for name in required},
            "required": [name for name in required if required[name]],
            "additionalProperties": False,
        },
    }
