"""results.json, and the tables of docs/performance.md that are made from it."""

import datetime
import json
import math
import os
import platform
import re
from pathlib import Path

import psutil

from benchmarks import chart
from benchmarks.environments import ROOT, pins
from benchmarks.workloads import BYREF, CODE_MODE, PEERS, SLOW, STANDALONE, SUITES, VENDORS

VERSION = 1
RESULTS = ROOT / "benchmarks" / "results.json"
PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "images" / "benchmarks.svg"


def row(workload, figures):
    return {
        "title": workload.title,
        "unit": workload.unit,
        "goal": workload.goal,
        "chats": workload.chats,
        "figures": figures,
    }


def setting():
    """The hardware and versions that the figures hold for."""
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
    entrants = (BYREF, *PEERS, CODE_MODE, *VENDORS.values())
    return {
        "processor": named[1] if named else platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": {entrant.package: pins(entrant.environment)[entrant.package] for entrant in entrants},
    }


def load():
    return json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}


def save(suite, figures):
    """Replace one suite's figures. Those of other suites stay only if they were taken in the same setting."""
    results, now = load(), setting()
    suites = results["suites"] if results.get("version") == VERSION and results["setting"] == now else {}
    suites[suite] = {"date": datetime.date.today().isoformat(), **figures}
    results = {
        "version": VERSION,
        "setting": now,
        "suites": {name: suites[name] for name in (*SUITES, *STANDALONE) if name in suites},
    }
    text = json.dumps(results, indent=1, ensure_ascii=False)
    compact = re.sub(r"\[[\s\d.,e-]+\]", lambda numbers: json.dumps(json.loads(numbers[0])), text)
    RESULTS.write_text(compact + "\n", encoding="utf-8")
    return results


def publish(results):
    """Fill in each pair of `<!-- bench: NAME -->` and `<!-- /bench -->` on the page, and draw the chart."""
    suites = results["suites"]

    def fill(match):
        name = match[1]
        if name == "setting":
            text = describe(results)
        elif name == "goals":
            text = goals(suites)
        else:
            text = table(name, suites[name]) if name in suites else f"Run `python -m benchmarks {name}`."
        return f"<!-- bench: {name} -->\n{text}\n<!-- /bench -->"

    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(
        re.sub(r"<!-- bench: (\w+) -->.*?<!-- /bench -->", fill, page, flags=re.DOTALL), encoding="utf-8"
    )
    if "race" in suites:
        CHART.parent.mkdir(exist_ok=True)
        panels = [
            (
                row["title"],
                [(label, value, amount(value, row["unit"])) for label, value in medians(row).items()],
            )
            for name in ("race", "early")
            for row in suites.get(name, {}).get("rows", ())
        ]
        CHART.write_text(chart.draw(panels), encoding="utf-8")


def describe(results):
    machine = results["setting"]
    dates = ", ".join(sorted({suite["date"] for suite in results["suites"].values()}))
    versions = ", ".join(f"{package} {version}" for package, version in machine["versions"].items())
    return (
        f"Measured on {dates}: {machine['processor']}, {machine['cores']} cores, {machine['memory_gb']} GB, "
        f"{machine['system']}, Python {machine['python']}.\n\nVersions: {versions}."
    )


def medians(row):
    return {label: figure["median"] for label, figure in row["figures"].items()}


def amount(value, unit):
    digits = 0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3
    return f"{value:,.{digits}f} {unit}"


def table(suite, figures):
    if "lines" in figures:
        return _markdown(figures["lines"])
    layouts = {
        "protocols": _pairs,
        "options": _options,
        "scale": _scale,
        "early": _early,
        "references": _savings,
        "commands": _commands,
    }
    return _markdown(layouts.get(suite, _race)(figures["rows"]))


def goals(suites):
    """One table of the workloads that have a goal. Those of the protocols stay in their own."""
    lines = [["Workload", "byref", "Against", "Its figure", "Goal"]]
    for name, suite in suites.items():
        for row in suite.get("rows", ()):
            if row["goal"] and name != "protocols":
                figures, peer = medians(row), _rival(row)
                ours, theirs = (amount(figures[label], row["unit"]) for label in ("byref", peer))
                lines.append([row["title"], ours, peer, theirs, _verdict(row)])
    return _markdown(lines)


def _markdown(lines):
    head, *body = lines
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *body]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _fastest_peer(row):
    peers = medians(row)
    del peers["byref"]
    return min(peers, key=peers.get)


def _rival(row):
    """The peer that a goal is set against."""
    return row["goal"][1] or _fastest_peer(row)


def _times_as_fast(row, peer):
    return medians(row)[peer] / medians(row)["byref"]


def _lead(row):
    ratio = _times_as_fast(row, _fastest_peer(row))
    return f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:.2f}x (behind)"


def _verdict(row):
    if not row["goal"]:
        return ""
    factor, peer = row["goal"]
    reached = math.floor(_times_as_fast(row, _rival(row)) * 100) / 100  # A miss must not round up.
    outcome = "met" if reached >= factor else "missed"
    return f"{factor}x{f' {peer}' if peer else ''}: {outcome} ({reached:.2f}x)"


def _race(rows):
    yield ["Workload", *rows[0]["figures"], "Lead over the fastest peer", "Goal"]
    for row in rows:
        figures = (amount(value, row["unit"]) for value in medians(row).values())
        yield [row["title"], *figures, _lead(row), _verdict(row)]


def _pairs(rows):
    yield ["Workload", "byref", "Vendor's SDK", "Lead", "Goal"]
    yield from list(_race(rows))[1:]


def _options(rows):
    names = {"byref": "references and recording", "lexilux": "lexilux's bare step"}
    yield ["Switched on", "CPU per step"]
    for label, value in sorted(medians(rows[0]).items(), key=lambda entry: entry[0] == "lexilux"):
        yield [names.get(label, label), amount(value, rows[0]["unit"])]


def _commands(rows):
    yield ["Command", "Time to its output"]
    for row in rows:
        yield [row["title"], amount(medians(row)["byref"] * 1000, "ms")]


def _scale(rows):
    yield ["Workload", "byref", "CPU in all", "Memory added", "Largest request"]
    for row in rows:
        figure = row["figures"]["byref"]
        memory = amount(figure["memory"] / 1e6, "MB") if "memory" in figure else ""
        if row["chats"] > 1:
            memory += f" ({figure['memory'] / row['chats'] / 1e3:.0f} KB a chat)"
        yield [
            row["title"],
            amount(figure["median"], row["unit"]),
            amount(figure["cpu"], "s") if "cpu" in figure else "",
            memory,
            amount(figure["largest"] / 1e3, "KB") if "largest" in figure else "",
        ]


def _early(rows):
    yield ["Library", "Time", f"Over the earliest possible {SLOW.earliest_end:.2f} s"]
    for label, value in medians(rows[0]).items():
        yield [label, amount(value, "s"), f"{value / SLOW.earliest_end - 1:.1%}"]


def _savings(rows):
    yield ["Library", "Requests", "Tokens sent to the model", "Tokens of arguments that it writes"]
    for label, figure in rows[0]["figures"].items():
        yield [label, figure["requests"], f"{figure['read'] // 4:,}", f"{figure['written'] // 4:,}"]
