"""Tables of one run, or of saved runs side by side."""

import argparse
import json
from pathlib import Path

from byref import UsageError

VERSION = 2  # raise it when a name comes to mean another job, so that old runs are not compared with new
COLUMNS = ("right", "requests", "sent", "written")


def totals(rows):
    return {column: sum(row[column] for row in rows) for column in COLUMNS}


def table(*runs):
    """A line for each job that all the runs have. A cell holds each run's figure in turn."""
    shared = [name for name in runs[0]["jobs"] if all(name in run["jobs"] for run in runs)]
    lines = [" / ".join(f"{run['system']} with {run['model']}" for run in runs), ""]
    lines += ["| Job | Right | Requests | Characters sent | Characters written |", "|---" * 5 + "|"]
    rows = {name: [run["jobs"][name] for run in runs] for name in shared}
    rows[f"Total of {len(shared)}"] = [totals([run["jobs"][name] for name in shared]) for run in runs]
    for name, figures in rows.items():
        cells = [" / ".join(_cell(one[column]) for one in figures) for column in COLUMNS]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _cell(figure):
    if isinstance(figure, bool):
        return "yes" if figure else "NO"
    return f"{figure:,}"


def _read(path):
    try:
        run = json.loads(path.read_bytes())
        if (run["suite"], run["version"]) == ("jobs", VERSION):
            return run
    except (ValueError, LookupError, TypeError):
        pass
    raise UsageError(f"{path} was not saved by this version of `python -m evals jobs --save`.")


def compare(arguments):
    parser = argparse.ArgumentParser(
        "python -m evals compare", description="Print two saved runs side by side."
    )
    parser.add_argument("files", type=Path, nargs=2, metavar="FILE")
    first, second = map(_read, parser.parse_args(arguments).files)
    if first["split"] != second["split"] or not first["jobs"].keys() & second["jobs"].keys():
        raise UsageError("These runs have no job in common.")
    print(table(first, second), end="\n\n")

    # A job that was given up early is cheap, so costs are also compared where both runs are right.
    shared = [name for name in first["jobs"] if name in second["jobs"]]
    both = [name for name in shared if first["jobs"][name]["right"] and second["jobs"][name]["right"]]
    for label, names in (("all jobs", shared), ("the jobs that both got right", both)):
        ours, theirs = (totals([run["jobs"][name] for name in names]) for run in (first, second))
        if shares := [
            f"{column} {ours[column] / theirs[column]:.0%}" for column in COLUMNS[1:] if theirs[column]
        ]:
            print(f"The first as a share of the second, on {label} ({len(names)}): {', '.join(shares)}")
