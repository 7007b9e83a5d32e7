"""Race byref against its peers on a scripted model. Nothing but package installs leaves this machine."""

import argparse
import dataclasses
import sys
import time

from benchmarks import report, standalone
from benchmarks.script import WrongWork
from benchmarks.track import Track
from benchmarks.workloads import STANDALONE, SUITES

NAMES = (*SUITES, *STANDALONE)


def race(suite, options):
    """The figures of a suite's workloads, and whether all of them did the right work."""
    rows, is_right = [], True
    with Track(*((3, 1.0) if options.quick else (11, 3.0))) as track:
        for workload in SUITES[suite]:
            if options.match.lower() not in workload.title.lower():
                continue
            if options.quick:
                workload = dataclasses.replace(workload, entrants=workload.entrants[:4])
            print(f"{suite}: {workload.title}", file=sys.stderr)
            try:
                rows.append(report.row(workload, track.measure(workload)))
            except WrongWork as error:
                is_right = False
                print(f"FAILED: {error}", file=sys.stderr)
    return {"rows": rows} if rows else None, is_right


def run_alone(suite, options):
    """The same for a standalone suite, whose name is its title."""
    if options.match.lower() not in suite:
        return None, True
    print(suite, file=sys.stderr)
    try:
        return standalone.run(suite, options.quick), True
    except WrongWork as error:
        print(f"FAILED: {error}", file=sys.stderr)
        return None, False


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(NAMES)} (default: all)"
    )
    parser.add_argument(
        "--quick", action="store_true", help="few repeats and the nearest peers; saves nothing"
    )
    parser.add_argument(
        "--match", default="", metavar="TEXT", help="only workloads with TEXT in the title; saves nothing"
    )
    parser.add_argument(
        "--draw", action="store_true", help="only redraw the tables and chart from results.json"
    )
    options = parser.parse_args()
    if unknown := set(options.suites) - set(NAMES):
        parser.error(f"there is no suite {unknown.pop()!r}; choose from {', '.join(NAMES)}")
    if options.draw:
        return report.publish(report.load())
    failed, measured, started = False, {}, time.monotonic()
    for suite in options.suites or NAMES:
        figures, is_right = (race if suite in SUITES else run_alone)(suite, options)
        failed |= not is_right
        if figures:
            measured[suite] = figures
            print(f"\n{report.table(suite, figures)}\n", flush=True)
            print(f"{time.monotonic() - started:.0f} s so far", file=sys.stderr)
        if is_right and not (options.quick or options.match):
            report.publish(report.save(suite, figures))
    print(report.goals(measured))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
