"""Score tool search: how often a query finds its tool among 300 real ones. It needs no model."""

import argparse
import json
import random
from pathlib import Path

from byref import FunctionTool
from byref.tools.search import ToolIndex
from evals.cases import SEED, json_schema
from evals.summary import interval

TOOLS_PER_SOURCE = 150
# How many queries are joined into one that has several needs, and by what.
JOINS = {"three, with commas": (3, ", "), 'two, with "and"': (2, " and "), "two, with a space": (2, " ")}


def _server_tools(data):
    """The tools of MCP servers. Some were saved with a schema that is not an object's, which is left out."""
    folder = data / "tool-schemas"
    for path in [folder / "github-mcp-server.json", *sorted(folder.glob("community/*.json"))]:
        for spec in json.loads(path.read_bytes())["tools"]:
            schema = spec.get("inputSchema") or spec.get("input_schema")
            usable = isinstance(schema, dict) and schema.get("type") == "object"
            yield spec["name"], spec.get("description"), schema if usable else None


def _bfcl_tools(data):
    """The functions of BFCL's questions that offer only one."""
    for line in (data / "bfcl" / "BFCL_v4_simple_python.json").read_bytes().splitlines():
        [spec] = json.loads(line)["function"]
        yield spec["name"], spec["description"], json_schema(spec["parameters"])


def tools(data, split):
    """A seeded sample of each source. Of the tools that share a name, only the first can be drawn.

    The report split is drawn from the tools that the tune split has left.
    """
    seen, chosen = set(), []
    for source in (_server_tools, _bfcl_tools):
        distinct = []
        for name, description, schema in source(data):
            if name not in seen:
                seen.add(name)
                distinct.append((name, description, schema))
        sample = random.Random(SEED).sample(distinct, TOOLS_PER_SOURCE)
        if split == "report":
            rest = [definition for definition in distinct if definition not in sample]
            sample = random.Random(SEED).sample(rest, TOOLS_PER_SOURCE)
        chosen += sample
    return [FunctionTool(*definition) for definition in chosen]


def queries(split):
    """Model-labelled. Each has its `source`, its `query`, and the `tools` of which any one is right."""
    lines = (Path(__file__).parent / "queries" / f"{split}.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def groups(labelled, size):
    """The queries in seeded groups, each of one source."""
    for source in ("mcp", "bfcl"):
        own = [one for one in labelled if one["source"] == source]
        random.Random(SEED).shuffle(own)
        for start in range(0, len(own) - size + 1, size):
            yield own[start : start + size]


def _joined_row(index, labelled, label):
    size, separator = JOINS[label]
    met = []
    for group in groups(labelled, size):
        names = {tool.name for tool in index.find(separator.join(one["query"] for one in group))}
        met.append(all(names.intersection(one["tools"]) for one in group))
    return f"| {label} | {len(met)} | {sum(met)} ({sum(met) / len(met):.1%}) |"


def _row(source, outcomes):
    first = sum(names[0] in query["tools"] for query, names in outcomes if names)
    found = sum(not set(names).isdisjoint(query["tools"]) for query, names in outcomes)
    count, (low, high) = len(outcomes), interval(found, len(outcomes))
    shares = " | ".join(f"{right} ({right / count:.1%})" for right in (first, found))
    return f"| {source} | {count} | {shares} | {low:.0%} to {high:.0%} |"


def run_search(arguments):
    parser = argparse.ArgumentParser("python -m evals search", description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="a folder that holds bfcl/ and tool-schemas/"
    )
    parser.add_argument("--split", choices=["tune", "report"], default="tune", help="default: tune")
    options = parser.parse_args(arguments)
    index = ToolIndex(tools(options.data, options.split))
    labelled = queries(options.split)
    outcomes = [(one, [tool.name for tool in index.find(one["query"])]) for one in labelled]
    if options.split == "tune":  # Whoever saw the other split's misses could no longer report on it.
        for query, names in outcomes:
            if set(names).isdisjoint(query["tools"]):
                print(f"Missed {query['tools'][0]} for {query['query']!r}, and found: {', '.join(names)}")
    print("| Tools | Queries | Right tool first | Among the first five | 95% interval |")
    print("|---" * 5 + "|")
    for source in ("mcp", "bfcl"):
        print(_row(source, [outcome for outcome in outcomes if outcome[0]["source"] == source]))
    print(_row("all", outcomes))
    print("\n| Needs in one query | Queries | A right tool for each among the first five |")
    print("|---" * 3 + "|")
    for label in JOINS:
        print(_joined_row(index, labelled, label))
