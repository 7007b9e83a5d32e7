"""NESTFUL v1: questions whose calls take other calls' results. Its tools are played by stand-ins."""

import json
import random
import re
import zlib
from functools import partial

from byref import CallError, FunctionTool
from evals.bfcl import standardised
from evals.cases import Case, json_schema, sample

PARTS = ("non-executable-glaive", "executable")
_VARIABLE = re.compile(r"\$(var\d+)\.([^$]+)\$")


def _parameters(spec):
    fields = spec.get("query_parameters", {}) | spec.get("path_parameters", {}) | spec.get("parameters", {})
    required = [name for name, field in fields.items() if field.get("required") is True]
    return json_schema({"type": "object", "properties": fields, "required": required})


def _comparable(value):
    if isinstance(value, dict):
        return {key: _comparable(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_comparable, value))
    return float(value) if type(value) is int else standardised(value)


def _stand_in(spec, required, /, **arguments):
    """Made-up results that no model can guess, and that follow from the required arguments."""
    key = [spec["name"], *(_comparable(arguments[name]) for name in required)]
    result = {}
    for name, field in spec["output_parameters"].items():
        number = 1000 + zlib.crc32(json.dumps([key, name]).encode()) % 9000
        text = f"{name}-{number}"
        values = {
            "number": number,
            "integer": number,
            "boolean": True,
            "array": [text],
            "object": {"id": text},
        }
        result[name] = values.get(json_schema(field).get("type"), text)
    return result


def _tool(spec):
    parameters = _parameters(spec)
    description = f"{spec['description'].rstrip('.')}. Returns: {', '.join(spec['output_parameters'])}."
    function = partial(_stand_in, spec, parameters["required"])
    return FunctionTool(spec["name"], description, parameters, function=function)


def expected_calls(steps, tools):
    """The gold calls with their variables filled in. None if they break the data set's own specs."""
    results, calls = {}, []
    for step in steps:
        tool = tools.get(step["name"])
        if tool is None or step["arguments"].keys() - tool.args.keys():
            return None
        arguments = {}
        for name, value in step["arguments"].items():
            if variable := isinstance(value, str) and _VARIABLE.fullmatch(value):
                value = results.get(variable[1], {}).get(variable[2], value)
            arguments[name] = value
        if "$var" in json.dumps(arguments):  # an undeclared field, or a formula with no one right form
            return None
        try:
            results[step["label"]] = tool.invoke(arguments)
        except CallError:
            return None
        calls.append((step["name"], arguments))
    return calls


def score(expected, tools, attempt):
    """The share of gold calls that ran with the gold values. Further calls and arguments are no fault."""

    def ran(name, wanted):
        defaults = {key: schema.get("default") for key, schema in tools[name].args.items()}
        return any(
            made == name
            and all(_comparable((defaults | given)[key]) == _comparable(wanted[key]) for key in wanted)
            for made, given, _ in attempt.executed
        )

    return sum(ran(*call) for call in expected) / len(expected)


def _part(folder, part):
    specs = json.loads((folder / f"{part}-spec.json").read_bytes())
    tools = {spec["name"]: _tool(spec) for spec in specs}
    for number, entry in enumerate(json.loads((folder / f"{part}-data.json").read_bytes())):
        steps = [step for step in entry["output"] if step["name"] != "var_result"]
        if "$var" in json.dumps(steps) and (expected := expected_calls(steps, tools)):
            needed, chance = sorted({name for name, _ in expected}), random.Random(number)
            names = [*needed, chance.choice(sorted(tools.keys() - needed))]  # and one that is not needed
            offered = [tools[name] for name in chance.sample(names, len(names))]
            judge = partial(score, expected, tools)
            yield Case(f"{part}_{number}", entry["input"], offered, judge, rounds=len(steps) + 1)


def cases(data, split):
    return sample([[case for part in PARTS for case in _part(data / "nestful", part)]], split)
