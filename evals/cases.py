"""What all suites share: a case, a model's attempt at it, and seeded samples."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import zip_longest

SEED = 0


@dataclass
class Attempt:
    calls: list = field(default_factory=list)  # (name, arguments) as written, in the first reply
    executed: list = field(default_factory=list)  # (name, resolved arguments, value) of the calls that ran
    answer: str = ""


@dataclass
class Case:
    id: str
    question: str
    tools: list
    score: Callable[[Attempt], float]  # 1 is right; a share of the way counts as wrong, and is reported too
    system: str | None = None
    rounds: int = 0  # 0 judges the first reply alone
    files: Callable[[], None] | None = None  # fills the current folder


def sample(groups, split):
    """The split's cases, taken from each group in turn. A larger sample only adds to a smaller one."""
    parts = []
    for group in groups:
        shuffled = random.Random(SEED).sample(group, len(group))
        cut = len(shuffled) // 4
        parts.append(shuffled[:cut] if split == "tune" else shuffled[cut:])
    return [case for row in zip_longest(*parts) for case in row if case is not None]


_TYPES = {"dict": "object", "float": "number", "tuple": "array"} | {
    name: name for name in ("object", "number", "array", "string", "integer", "boolean")
}


def json_schema(spec):
    """Both data sets write schemas in a dialect of their own."""
    if not isinstance(spec, dict):
        spec = {"type": spec}
    schema = {key: spec[key] for key in ("description", "default", "enum") if key in spec}
    if kind := _TYPES.get(str(spec.get("type")).lower()):
        schema = {"type": kind} | schema
    if kind == "array" and "enum" in schema:  # meant for the items
        spec = spec | {"items": spec.get("items", {}) | {"enum": schema.pop("enum")}}
    if isinstance(spec.get("items"), dict):
        schema["items"] = json_schema(spec["items"])
    if "properties" in spec:
        schema["properties"] = {name: json_schema(part) for name, part in spec["properties"].items()}
    if isinstance(spec.get("required"), list):
        schema["required"] = spec["required"]
    return schema
