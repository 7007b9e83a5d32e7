"""Sums up a text of many lines: the values in each column of CSV, or the rare kinds of line in a log."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from byref.values.field_summaries import MAX_COUNTED_ITEMS, FieldSummary, is_named_by_neighbour
from byref.values.steps import clip, step

MANY_LINES = 30

_MAX_CHARACTERS = 1_000_000
_MAX_COLUMNS = 40
_MAX_KINDS = 30  # A text with more kinds of line is prose or code.
_KINDS_SHOWN = 4
_VARYING_WORD = re.compile(r"(?<!\S)[^\s\d/=]*+[\d/=]\S*+")  # such as a time, a path or an id


def summary_lines(text: str, shown: list[str]) -> list[str]:
    """What a preview should add to the lines that it has `shown`."""
    start = text[:_MAX_CHARACTERS]
    if start.count("\n") < MANY_LINES:
        return []
    lines = start.split("\n", MAX_COUNTED_ITEMS)
    is_sample = len(start) < len(text) or len(lines) > MAX_COUNTED_ITEMS
    lines = lines[:-1] if is_sample else lines
    scope = f"the first {len(lines):,} lines" if is_sample else "all lines"
    if rows := _csv_rows("\n".join(lines)):
        counts = _column_counts(rows, is_sample)
        return [f"Counts in {scope}:", *counts] if counts else []
    rare = _rare_lines(lines, shown)
    return [f"Other kinds among {scope}:", *rare] if rare else []


def is_long_csv(text: str) -> bool:
    return len(_csv_rows(text) or ()) > MANY_LINES


def _csv_rows(text: str) -> list[list[str]] | None:
    head = text.partition("\n")[0]
    delimiter = max(",;\t", key=head.count)
    try:
        first = list(islice(csv.reader(io.StringIO(text), delimiter=delimiter), 10))
        if len(first[0]) < 2 or any(len(row) != len(first[0]) for row in first):
            return None
        return [row for row in csv.reader(io.StringIO(text), delimiter=delimiter) if row]
    except csv.Error:
        return None


def _column_counts(rows: list[list[str]], is_sample: bool) -> list[str]:
    names, *rows = rows
    whole = [row for row in rows if len(row) == len(names)]
    lines = [f"rows of another length: {len(rows) - len(whole):,}"] if len(whole) < len(rows) else []
    for position, name in enumerate(names[:_MAX_COLUMNS]):
        cells = [row[position] for row in whole if row[position]]
        values = (
            None
            if is_named_by_neighbour(name, names)
            else FieldSummary(cells).few_values(is_sample=is_sample)
        )
        empty = f"empty in {len(whole) - len(cells):,}" if len(cells) < len(whole) else None
        if notes := [note for note in (values, empty) if note]:
            lines.append(f"{step(name)}: {'; '.join(notes)}")
    return lines


def _kind_of(line: str) -> tuple[str, ...]:
    return tuple(_VARYING_WORD.sub("", line[:200]).split()[:2])


def _rare_lines(lines: list[str], shown: list[str]) -> list[str]:
    """An example of each of the rarest kinds. Indented lines and single words belong to the line above."""
    lines = [line for line in lines if " " in line.strip() and not line[0].isspace()]
    if len(set(map(_kind_of, lines[: 3 * _MAX_KINDS]))) > _MAX_KINDS:
        return []
    kinds = list(map(_kind_of, lines))
    counts = Counter(kinds)
    if len(counts) > _MAX_KINDS:
        return []
    rarest = sorted(counts.keys() - set(map(_kind_of, shown)), key=lambda kind: (counts[kind], kind))
    return [f"{counts[kind]:,} like: {clip(lines[kinds.index(kind)], 120)}" for kind in rarest[:_KINDS_SHOWN]]
