"""How references are written: $`name`, then an optional path such as `.rows[0]["odd key"][2:5][*]`."""

import json
import re

from byref.errors import CallError
from byref.values.steps import EVERY, Step

# A second dollar sign is the escape. The bound keeps the scan of a long text linear.
REFERENCE = re.compile(r"(\$?)\$`([^`\n]{1,2000})`")
REFERENCE_START = re.compile(r"\$?\$(`[^`\n]{0,2000})?\Z")  # at the end of a text that goes on

_STEP = re.compile(
    r"""\.(?P<word>[^.\[\]]+)
      | \[\s*(?: (?P<every>\*)
               | (?P<index>-?\d{1,18})
               | (?P<start>-?\d{1,18})?\s*:\s*(?P<stop>-?\d{1,18})?
               | (?P<json>"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*")
               | '(?P<quoted>[^']*)'
            )\s*\]""",
    re.VERBOSE,
)
_PATH_START = re.compile(r"[.\[]|$")
MAX_STEPS = 100


def reference_to(target: str) -> str:
    """The reference to a name, or to a name with a path."""
    return f"$`{target}`"


def splits(target: str) -> list[tuple[str, str]]:
    """Each way to read `target` as a name and a path, shortest name first. Call ids can hold dots."""
    return [(target[: cut.start()], target[cut.start() :]) for cut in _PATH_START.finditer(target)]


def parse_path(path: str) -> list[Step]:
    """The steps of a path. Raises `CallError` with what a path may hold."""
    steps: list[Step] = []
    position = 0
    while position < len(path):
        found = _STEP.match(path, position)
        if found is None or len(steps) == MAX_STEPS:
            raise CallError(
                f"Cannot read the path at {path[position:][:40]!r}. A path has up to {MAX_STEPS} steps "
                'such as .key, ["odd key"], [0], [-1], [2:5] and [*], and cannot compute anything.'
            )
        steps.append(_step(found))
        position = found.end()
    return steps


def _step(found: re.Match[str]) -> Step:
    if found["every"]:
        return EVERY
    if found["index"]:
        return int(found["index"])
    if found["json"]:
        return str(json.loads(found["json"], strict=False))
    if found["word"] or found["quoted"] is not None:
        return found["word"] or found["quoted"]
    return slice(*(int(bound) if bound else None for bound in (found["start"], found["stop"])))
