"""Finds the secrets in text that names a field once, away from its values. No I/O.

Such text is CSV, a Markdown table, and what `previews` and `reader` write: outlines, tables and series.
Any of it may be cut short, and may stand inside a longer text.
"""

import re
from collections.abc import Iterator
from itertools import chain

from byref.values.credential_patterns import Findings, Secret, Span, is_secret, is_secret_name

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'  # a preview may have cut off the closing quote
_STEP = rf"\.\w+|\[(?:\*|-?\d+|{_STRING})\]"
_NAMED_STEP = re.compile(r'\.(\w+)|\["((?:[^"\\\n]|\\.)*+)"\]')
_NUMBER = re.compile(r"-?[\d.]+")
_NO_VALUE = ("null", "NaN", "true", "false", "<NA>", "…")


def secrets_in_tables(found: Findings) -> list[Secret]:
    """The values of each secret field. `found` says where the names of such fields are."""
    if not found.names:
        return []
    text = found.text
    return list(
        chain(_in_outlines(text), _in_tables(text), _in_series(text), _in_csv(found), _in_notes(text))
    )


def names_in_path(path: str) -> list[str]:
    """The keys of a path such as `.rows[0]["full name"]`."""
    return [word or quoted for word, quoted in _NAMED_STEP.findall(path)]


def _secret_cell(text: str, span: Span, name: str) -> Iterator[Secret]:
    """The cell without its quotes and padding, if it holds a secret."""
    raw = text[span[0] : span[1]]
    cell = raw.strip().removeprefix('"').removesuffix('"')
    is_number = _NUMBER.fullmatch(raw.strip()) and len(cell) < 16
    if cell not in _NO_VALUE and is_secret(name, 0 if is_number else cell):
        start = span[0] + raw.find(cell)
        yield Secret(start, start + len(cell), name)


# Outlines, a table's counts, and the matches of a search: `.rows[*].password: "a" (2), "b" (1); null in 3`

_OUTLINE_LINE = re.compile(rf"^((?:{_STEP})++): (?:text, [\d,]+ characters: )?(.*)", re.MULTILINE)
_SUMMARY = re.compile(
    r"(?:\w+|JSON text)(?: \(a string, not parsed\) holding a \w+)?, "
    r"(?:[\d,]+ to )?[\d,]+ (?:key|item|character)s?\b"
)
_CELL_OF_ROWS = re.compile(r"\[\*\]\[(?:\d+|\*)\]$")
_STRINGS = re.compile(_STRING)
_GAP = r"(?:null|NaN|missing) in [\d,]+"
_EXAMPLE = re.compile(rf"(?!{_GAP})({_STRING}|[\w.+-]++|…)(?: \([\d,]+\))?(?:, |(?=[; >]|$))")
# Stored chats hold the last of these. A closing bracket ends a preview that stands inside other data.
_AFTER_EXAMPLES = re.compile(rf"(?:(?:; )?{_GAP})*+(?: \(not in every item\))?>?")


def _examples(text: str, start: int, end: int) -> list[Span]:
    """Where each value of a line is. If it is no list of values, all of it counts as one."""
    spans, position = [], start
    while found := _EXAMPLE.match(text, position, end):
        spans.append(found.span(1))
        position = found.end()
    return spans if _AFTER_EXAMPLES.fullmatch(text, position, end) else [(start, end)]


def _in_outlines(text: str) -> Iterator[Secret]:
    lines = [line for line in _OUTLINE_LINE.finditer(text) if not _SUMMARY.match(line[2])]
    secret_beside: dict[str, str] = {}  # by the path of an item such as {"name": "API_KEY", "value": ...}
    for line in lines:
        item, _, name = line[1].rpartition(".")
        if name.lower() in ("name", "key"):
            names = (text[start:end].strip('"') for start, end in _examples(text, *line.span(2)))
            secret_beside[item] = next(filter(is_secret_name, names), secret_beside.get(item, ""))
    for line in lines:
        path, shown = line.groups()
        spans = _examples(text, *line.span(2))
        examples = [text[start:end].strip('"') for start, end in spans]
        *outer, name = names_in_path(path) or [""]
        if name.lower() == "value":
            name = secret_beside.get(path.rpartition(".")[0]) or name
        elif _CELL_OF_ROWS.search(path) and (heads := list(filter(is_secret_name, examples[:-1]))):
            name, spans = heads[0], spans[examples.index(heads[0]) + 1 :]  # the first row is the head
        if any(is_secret(outer_name, {name: shown}) for outer_name in outer):
            name = "secret"
        for span in spans:
            yield from _secret_cell(text, span, name)


# Tables and series: `columns: .id (int64), .password (object)`, then `[0] [1, "a"]`

_COLUMNS = re.compile(r"^columns: (.*)", re.MULTILINE)
_COLUMN = re.compile(rf"(?:^|(?<=\)), )({_STEP}) \(")
_SERIES = re.compile(r"(?:pandas|polars) Series (?:'(.*)')?.*")
_COUNTS_OF_SERIES = re.compile(r"(?:\n[\[…].*)*+\nCounts in .*\nvalues: (.*)")
_ROW = re.compile(rf"\n\[\d+\] (?:\(index ((?:{_STRING}|[^)\n])*+)\) )?(.*)")
_PIECES = re.compile(rf"{_STRING}|[\[\](){{}},]")


def _rows(text: str, position: int) -> Iterator[re.Match[str]]:
    while row := _ROW.match(text, position):
        yield row
        position = row.end()


def _cells(text: str, start: int, end: int) -> list[Span]:
    """The items of the list that starts at `start`."""
    cells, depth, first = [], 0, start + 1
    for piece in _PIECES.finditer(text, start, end):
        depth += (piece[0] in "[({") - (piece[0] in "])}")
        if depth == 0 or (depth == 1 and piece[0] == ","):
            cells.append((first, piece.start()))
            first = piece.end()
    return [*cells, (first, end)] if first < end else cells


def _secret_cells(text: str, names: list[str], cells: list[Span]) -> Iterator[Secret]:
    """A row's secrets. In a table of settings, the column `name` or `key` says what `value` is."""
    row = {
        name.lower(): text[start:end].strip(' "') for name, (start, end) in zip(names, cells, strict=False)
    }
    for name, cell in zip(names, cells, strict=False):
        label = (row.get("name") or row.get("key") or "") if name.lower() == "value" else name
        yield from _secret_cell(text, cell, label)


def _in_tables(text: str) -> Iterator[Secret]:
    for head in _COLUMNS.finditer(text):
        names = ["".join(names_in_path(step)) for step in _COLUMN.findall(head[1])]
        for row in _rows(text, head.end()):
            yield from _secret_cells(text, names, _cells(text, *row.span(2)))


def _in_series(text: str) -> Iterator[Secret]:
    for title in _SERIES.finditer(text.replace("Series, ", "Series  ")):
        if counts := _COUNTS_OF_SERIES.match(text, title.end()):
            for span in _examples(text, *counts.span(1)):
                yield from _secret_cell(text, span, title[1] or "")
        for row in _rows(text, title.end()):
            for name in title[1] or "", (row[1] or "").strip('"'):  # the series's own, and the row's label
                yield from _secret_cell(text, row.span(2), name)


# The note on one of a message's `values`: "$`db_password` is: a"

_NOTE = re.compile(r"^\$`([^`\n]+)` is: ((?:.|\n(?!\n))*)", re.MULTILINE)


def _in_notes(text: str) -> Iterator[Secret]:
    for note in _NOTE.finditer(text):
        yield from _secret_cell(text, note.span(2), note[1])


# CSV, with any usual delimiter, and Markdown

_MAX_HEAD = 20_000  # characters
_BEFORE_HEAD = re.compile(r"(?:\$`[^`\n]+` is: )?\ufeff?")
_DELIMITER_AFTER = re.compile(r'"? *([,;|\t])')
_DELIMITER_BEFORE = re.compile(r"([,;|\t])[^,;|\t]*$")
_COLUMN_NAME = re.compile(r'"[^"]{0,80}"|(?:[\w#%$./()?:-]{1,40}(?: |$)){0,5}')
_ESCAPED_HEAD = re.compile(r'(?:[,;|]|\\t)[\w ,;|"\\-]{0,2000}?\\n|(?:\\")?(?:\\r)?\\n')
_START_OF_STRING = re.compile(r'(?:: |\[|, )"(?:[\w ,;|-]|\\["t])*$')
_ONE_COLUMN = re.compile(r'"?(\w+)"?((?:\r?\n\S++(?=[\r\n]|\Z))++)')
_WORDS = re.compile(r"\S+")
_RULE = re.compile(r"[|: -]+")  # under the head of a Markdown table
_QUOTED_CELL = r' *"(?:(?!\n…\n)[^"]|""){0,5000}"'  # none goes on across the part that a preview leaves out
_CSV_CELLS = {d: re.compile(rf"{_QUOTED_CELL}(?=[{d}\r\n]|\Z)|[^{d}\r\n]*") for d in ",;|\t"}


def _in_csv(found: Findings) -> Iterator[Secret]:
    text, reached = found.text, 0
    for end, _ in found.names:
        if end <= reached:
            continue
        if (head := _ESCAPED_HEAD.match(text, end)) and _START_OF_STRING.search(text, max(end - 500, 0), end):
            # A preview shows the start of a nested text as a JSON string. All of it after the head goes.
            rest = _STRINGS.match(f'"{text[head.end() : head.end() + _MAX_HEAD]}')
            reached = head.end() + len(rest[0][1:].removesuffix('"') if rest else "")
            yield Secret(head.end(), reached)
            continue
        line_start = text.rfind("\n", max(end - _MAX_HEAD, 0), end) + 1
        if end - line_start > _MAX_HEAD:
            continue
        before = _BEFORE_HEAD.match(text, line_start)
        start = before.end() if before else line_start
        if not (delimiter := _DELIMITER_AFTER.match(text, end) or _DELIMITER_BEFORE.search(text, start, end)):
            column = _ONE_COLUMN.match(text, start)
            if column and (not start or text.endswith((":\n", "]\n", "is: "), 0, start)):
                reached = column.end()
                for cell in _WORDS.finditer(text, *column.span(2)):
                    yield from _secret_cell(text, cell.span(), column[1])
            continue
        rows = _csv_rows(text, start, delimiter[1])
        head_cells = next(rows)
        reached = head_cells[-1][1]
        names = [text[first:last] for first, last in head_cells]
        if _is_head(names, delimiter[1]):
            secrets, reached = _in_csv_rows(text, [name.strip(' "') for name in names], rows, reached)
            yield from secrets


def _is_head(cells: list[str], delimiter: str) -> bool:
    """Whether the cells of a line are the names of columns, and not a sentence or code with commas."""
    names = [cell.strip() for cell in cells]
    if delimiter in ",;" and any(cell.startswith(" ") for cell in cells):
        return all(name and " " not in name and _COLUMN_NAME.fullmatch(name) for name in names)
    return len(names) > 1 and all(map(_COLUMN_NAME.fullmatch, names))


def _csv_rows(text: str, position: int, delimiter: str) -> Iterator[list[Span]]:
    cells: list[Span] = []
    while position <= len(text) and (cell := _CSV_CELLS[delimiter].match(text, position)):
        cells.append(cell.span())
        position = cell.end() + 1 + text.startswith("\r\n", cell.end())
        if not text.startswith(delimiter, cell.end()):
            yield cells
            cells = []


def _in_csv_rows(
    text: str, names: list[str], rows: Iterator[list[Span]], reached: int
) -> tuple[list[Secret], int]:
    """The secrets under a head, and where the table ends: at a blank line that no whole row follows."""
    secrets: list[Secret] = []
    previous = "the head"
    for cells in rows:
        start, end = cells[0][0], cells[-1][1]
        line = text[start:end]
        is_sentence = len(cells) == 1 and " " in line
        if line and not previous and (len(cells) != len(names) or is_sentence):
            break
        if previous == "…" or len(cells) > len(names):  # it starts mid-row, or a cell holds the delimiter
            secrets += [Secret(start, end)] if line else []
        elif not (is_sentence or _RULE.fullmatch(line)):
            secrets += _secret_cells(text, names, cells)
        previous, reached = line, end
    return secrets, reached
