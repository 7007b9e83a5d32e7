"""Score a model on BFCL, NESTFUL and pipelines of real tools, with references on and off."""

import argparse
import json
import re
import sys
import time
from pathlib import Path

from byref import ByrefError, Model, UsageError
from evals import bfcl, fresh_pipelines, nestful, pipelines, wordings
from evals.card import CardModel
from evals.cases import SEED
from evals.jobs.command import run_jobs
from evals.jobs.figures import compare
from evals.run import fits, make_model, run_case
from evals.search import run_search
from evals.summary import summarise, table

VERSION = 1
SUITES = {
    "bfcl": bfcl,
    "nestful": nestful,
    "pipelines": pipelines,
    "fresh": fresh_pipelines,
    "wordings": wordings,
}
COMMANDS = {"jobs": run_jobs, "compare": compare, "search": run_search}


def parse(arguments):
    more = "These commands have their own --help: jobs (whole jobs), compare (two such runs), search (tools)."
    parser = argparse.ArgumentParser("python -m evals", description=__doc__, epilog=more)
    add = parser.add_argument
    add("--data", type=Path, help="a folder that holds bfcl/ and nestful/")
    add("--model", default="local", help="default: local")
    add("--base-url", help="of a server that needs no key")
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    add(
        "--modes",
        nargs="+",
        choices=["plain", "refs", "card"],
        help="default: plain, refs, and for local card",
    )
    add("--split", choices=["report", "tune"], default="report")
    add("--bfcl", type=int, default=50, metavar="N", help="cases to take (default: 50)")
    add("--nestful", type=int, default=10, metavar="N", help="cases to take (default: 10)")
    add("--log", type=Path, help="each outcome is added here, and never run again (default: in evals/runs/)")
    add("--seconds", type=float, default=float("inf"), help="start no case after this long")
    add("--save", type=Path, metavar="FILE", help="write the figures as JSON")
    options = parser.parse_args(arguments)
    for suite in {"bfcl", "nestful"}.intersection(options.suites):
        if options.data is None or not (options.data / suite).is_dir():
            parser.error(f"--data must hold {suite}/ (see docs/evaluation.md), or pass --suites pipelines")
        if getattr(options, suite) < 1:
            parser.error(f"--{suite} must be 1 or more")
    options.modes = options.modes or ["plain", "refs", *(["card"] if options.model == "local" else [])]
    name = re.sub(r"[^\w.-]", "_", options.model)
    options.log = (options.log or Path(__file__).parent / "runs" / f"{name}.jsonl").resolve()
    return options


def read_log(path, who):
    """The outcomes so far. A last line that was cut short is dropped, and its case runs again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    whole = path.read_bytes().rpartition(b"\n")[0]
    try:
        entries = [json.loads(line) for line in whole.splitlines()]
        known = all(entry.items() >= who.items() for entry in entries)
    except (ValueError, AttributeError):
        known = False
    if not known:
        raise UsageError(f"{path} is not a log of this model and version. Name another with --log.")
    with path.open("r+b") as file:
        file.truncate(len(whole) + bool(whole))
    return {(entry["suite"], entry["case"], entry["mode"]): entry for entry in entries}


def evaluate(options):
    deadline = time.monotonic() + options.seconds
    who = {"version": VERSION, "model": options.model}
    plan = {
        (suite, case.id, mode): case
        for suite in options.suites
        for case in SUITES[suite].cases(options.data, options.split)[: getattr(options, suite, None)]
        for mode in options.modes
        if fits(case, mode)
    }
    done = read_log(options.log, who)
    for number, (key, case) in enumerate(plan.items(), 1):
        if key in done or time.monotonic() > deadline:
            continue
        suite, _, mode = key
        model = make_model(options.model, options.base_url, CardModel if mode == "card" else Model)
        done[key] = who | {"suite": suite, "case": case.id, "mode": mode} | run_case(model, case, mode)
        with options.log.open("a", encoding="utf-8") as log:
            print(json.dumps(done[key]), file=log)
        verdict = "right" if done[key]["score"] == 1 else "wrong"
        print(f"[{number}/{len(plan)}] {' '.join(key)}: {verdict}", file=sys.stderr, flush=True)

    rows = [
        {"suite": suite, "mode": mode} | summarise(outcomes)
        for suite in options.suites
        for mode in options.modes
        if (outcomes := [done[key] for key in plan if key in done and (key[0], key[2]) == (suite, mode)])
    ]
    print(table(rows))
    if left := len(plan.keys() - done.keys()):
        print(f"{left} of {len(plan)} are still to run. The same command goes on from here.")
    elif options.save:
        figures = who | {"split": options.split, "seed": SEED, "rows": rows}
        options.save.write_text(json.dumps(figures, indent=2) + "\n")


def main(arguments=None):
    arguments = sys.argv[1:] if arguments is None else arguments
    command = COMMANDS.get(arguments[0]) if arguments else None
    try:
        if command:
            command(arguments[1:])
        else:
            evaluate(parse(arguments))
    except (ByrefError, OSError) as error:
        sys.exit(f"evals: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped." if command else "Stopped. The same command goes on from here.")


if __name__ == "__main__":
    main()
