"""Race byref against its peers on a scripted model. Nothing but package installs leaves this machine."""

import argparse
import dataclasses
import sys

from benchmarks import report
from benchmarks.script import WrongWork
from benchmarks.track import Track
from benchmarks.workloads import SUITES


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)} (default: all)"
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
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"there is no suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")
    if options.draw:
        return report.publish(report.load())
    failed = False
    with Track(*((3, 1.0) if options.quick else (11, 3.0))) as track:
        for suite in options.suites or SUITES:
            workloads = [
                workload for workload in SUITES[suite] if options.match.lower() in workload.title.lower()
            ]
            rows = []
            for workload in workloads:
                if options.quick:
                    workload = dataclasses.replace(workload, entrants=workload.entrants[:4])
                print(f"{suite}: {workload.title}", file=sys.stderr)
                try:
                    rows.append(report.row(workload, track.measure(workload)))
                except WrongWork as error:
                    failed = True
                    print(f"FAILED: {error}", file=sys.stderr)
            if rows:
                print(f"\n{report.table(suite, rows)}\n", flush=True)
            if len(rows) == len(workloads) and not (options.quick or options.match):
                report.publish(report.save(suite, rows))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
