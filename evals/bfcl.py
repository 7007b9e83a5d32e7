"""The Berkeley Function Calling Leaderboard's single-turn Python categories, by its matching rules."""

import json
import re
from functools import partial

from byref import FunctionTool
from evals.cases import Case, json_schema, sample

CATEGORIES = ("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance")
_CLASSES = {"string": str, "any": str, "integer": int, "float": float, "boolean": bool, "dict": dict}


def standardised(value):
    """Text is compared without case, spaces and the marks that people write in more than one way."""
    if isinstance(value, str):
        return re.sub(r"[ ,./\-_*^]", "", value).lower().replace("'", '"')
    return [standardised(item) for item in value] if isinstance(value, list) else value


def _equal(value, accepted):
    if isinstance(accepted, dict):
        return isinstance(value, dict) and _fields_match(value, accepted)
    if isinstance(accepted, list):
        return isinstance(value, list) and len(value) == len(accepted) and all(map(_equal, value, accepted))
    return standardised(value) == standardised(accepted)


def _fields_match(given, accepted):
    """`accepted` lists the right values of each field. An empty string among them lets it be left out."""
    options = {name: values if isinstance(values, list) else [values] for name, values in accepted.items()}
    return all(
        any(_equal(value, one) or (value == [] and one == "") for one in options.get(name, ()))
        for name, value in given.items()
    ) and all(name in given or "" in values for name, values in options.items())


def _has_type(value, spec, accepted):
    wanted = _CLASSES.get(spec["type"], list)
    # An answer of another type than the schema's stands for a variable, and then that type is right too.
    example = next((one for one in accepted if one != ""), "")
    return type(value) in (wanted, type(example)) or (wanted is float and type(value) is int)


def _call_matches(call, truth, functions):
    (name, arguments), ((wanted, accepted),) = call, truth.items()
    if name != wanted:
        return False
    schema = next(function["parameters"] for function in functions if function["name"] == name)
    return (
        set(schema.get("required", ())) <= arguments.keys() <= schema["properties"].keys()
        and _fields_match(arguments, accepted)
        and all(
            _has_type(value, schema["properties"][key], accepted[key]) for key, value in arguments.items()
        )
    )


def score(functions, truths, attempt):
    """Each expected call is made once, in any order, and no other call is made."""
    left = list(attempt.calls)
    for truth in truths:
        found = next((at for at, call in enumerate(left) if _call_matches(call, truth, functions)), None)
        if found is None:
            return 0
        del left[found]
    return int(not left)


def _lines(path):
    return [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _category(folder, category):
    file = f"BFCL_v4_{category}.json"
    answers = [] if category == "irrelevance" else _lines(folder / "possible_answer" / file)
    truths = {answer["id"]: answer["ground_truth"] for answer in answers}
    for entry in _lines(folder / file):
        said = {message["role"]: message["content"] for message in entry["question"][0]}
        tools = [
            FunctionTool(spec["name"], spec["description"], json_schema(spec["parameters"]), function=dict)
            for spec in {spec["name"]: spec for spec in entry["function"]}.values()
        ]
        judge = partial(score, entry["function"], truths[entry["id"]] if answers else [])
        yield Case(entry["id"], said["user"], tools, judge, system=said.get("system"))


def cases(data, split):
    return sample([list(_category(data / "bfcl", category)) for category in CATEGORIES], split)
