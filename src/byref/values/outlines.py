"""Shows a nested value as lines that start with a path, so that a model only has to copy one.

    dict, 2 keys; all items were counted
    .total: 5000
    .rows: list, 5,000 items
    .rows[*]: dict, 2 to 3 keys
    .rows[*].id: 0, 1, 2, …
    .rows[*].status: "open" (4,999), "lost" (1)
    .rows[*]["full name"]: "Ada", "Grace", "Edsger", …; null in 97; missing in 3

`credential_tables` reads this layout to mask it.
"""

import random
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import Any

from byref.values.adapter import counted
from byref.values.field_summaries import (
    EXAMPLES,
    MAX_COUNTED_ITEMS,
    MAX_COUNTED_VALUES,
    SAMPLE,
    FieldSummary,
    error_example,
    example,
    holds_errors,
    is_named_by_neighbour,
)
from byref.values.json_text import parse_start
from byref.values.parts import as_table, parts
from byref.values.steps import clip, column_list, step

JSON_TEXT = "JSON text (a string, not parsed)"
MORE = "… more not shown"

_ALL_COUNTED = "; all items were counted"
_SMALLEST_SAMPLE = 12
_MAX_KEYS = 60
_MAX_PARSED = 20_000  # characters of each JSON string
_ERROR_ROOM = 480


def no_preview(value: Any, error: Exception) -> str:
    """What stands for a value whose own methods failed."""
    return f"{type(value).__name__} (no preview: {type(error).__name__})"


def _sample_note(size: int) -> str:
    return f"counts are from a sample of {size:,}"


@dataclass
class _Field:
    """A path, and the values found at it: several, once the path has passed through a `[*]`."""

    path: str
    values: list[Any]
    missing: int = 0  # the items that do not have this key
    named_by_neighbour: bool = False
    order: tuple[int, ...] = ()
    above: frozenset[int] = frozenset()
    in_list: bool = False
    is_sample: bool = False


class Outline:
    """Writes one outline. `custom_preview` gives the user's own words for a value, or None."""

    def __init__(self, custom_preview: Callable[[Any], str | None]) -> None:
        self._custom_preview = custom_preview
        self._values_left = MAX_COUNTED_VALUES

    def write(self, value: Any, limit: int, *, is_whole: bool = True) -> str:
        """Lines are chosen level by level, so that the top is never crowded out, and shown in nested order.

        `is_whole` is False if the value is only the start of a larger one.
        """
        lines: list[tuple[_Field, str]] = []
        queue = deque([_Field("", [value], is_sample=not is_whole)])
        room = limit - len(_ALL_COUNTED) - len(MORE) - 1
        while queue:
            field = queue.popleft()
            try:
                summary, children = self._look_at(field, min(_ERROR_ROOM, max(room * 2 // 3, 120)))
            except Exception as error:  # one odd value must not cost the other lines
                summary, children = no_preview(field.values[0], error), []
            text = f"{field.path}: {summary}" if field.path else summary
            room -= len(text) + 1
            if room < 0 and lines:
                queue.append(field)
                break
            lines.append((field, text))
            queue.extend(child for child in children if not holds_errors(child.path))
            queue.extendleft(child for child in reversed(children) if holds_errors(child.path))
        texts = [text for _, text in sorted(lines, key=lambda line: line[0].order)]
        in_lists = [field for field in (*(field for field, _ in lines), *queue) if field.in_list]
        if in_lists and not any(field.is_sample for field in in_lists):
            texts[0] += _ALL_COUNTED
        return "\n".join([*texts, MORE] if queue else texts)

    def _look_at(self, field: _Field, error_room: int) -> tuple[str, list[_Field]]:
        summary = FieldSummary(field.values, field.missing)
        if not summary.present:
            return "; ".join(summary.gaps()) if field.in_list else example(field.values[0], 10), []
        # Where containers and other values are mixed, the containers have more to show.
        candidates = [summary.present[0], *summary.first_of_type.values()]
        first = next((value for value in candidates if parts(value) is not None), candidates[0])
        children: list[_Field] = []
        if id(first) in field.above:
            text = "<cycle>"
        elif (custom := self._custom_preview(first)) is not None:
            text = clip(" ".join(custom[:400].split()), 200)
        elif (table := as_table(first)) is not None:
            text = table.title
            text += f"; {column_list(table.columns, table.width, 200)}" if table.columns else ""
        elif parts(first) is not None:
            text, children = self._open(field, first, summary.present)
        elif isinstance(first, str) and parse_start(first, _MAX_PARSED) is not None:
            text, children = self._open_json(field, summary.present)
        else:
            text = _leaves(field, summary, error_room)
        return "; ".join([text, *summary.gaps()]), children

    def _open_json(self, field: _Field, values: list[Any]) -> tuple[str, list[_Field]]:
        texts = values[:_SMALLEST_SAMPLE]
        is_cut = any(isinstance(text, str) and len(text) > _MAX_PARSED for text in texts)
        found = [parse_start(text, _MAX_PARSED) if isinstance(text, str) else None for text in texts]
        parsed = [text if inside is None else inside for text, inside in zip(texts, found, strict=True)]
        is_sample = field.is_sample or is_cut or len(texts) < len(values)
        text, children = self._open(replace(field, is_sample=is_sample), parsed[0], parsed)
        if is_cut:
            text += f"; counts cover only the first {_MAX_PARSED:,} characters"
        elif len(texts) < len(values):
            text += f"; {_sample_note(len(texts))}"
        return f"{JSON_TEXT} holding a {text}", children

    def _open(self, field: _Field, first: Any, values: list[Any]) -> tuple[str, list[_Field]]:
        """Describe the containers at a path, and find the fields inside them."""
        inner = parts(first)
        assert inner is not None
        keyed = isinstance(inner, Mapping)
        chosen = self._within_budget([values], min(len(inner), _MAX_KEYS) if keyed else 1)
        alike: list[Any] = []
        others: Counter[str] = Counter()
        for value in chosen:
            inside = inner if value is first else parts(value)
            if type(inside) is type(inner) or (inside is not None and isinstance(inside, Mapping) == keyed):
                alike.append(inside)
            else:
                others[type(value).__name__] += 1
        alike = alike or [inner]
        notes = [f"{name} in {count:,}" for name, count in others.most_common(EXAMPLES)]
        sample = len(chosen) if len(chosen) < len(values) else 0
        if keyed:
            children, are_all = _by_key(alike)
            notes += [] if are_all else [f"the first {len(children)} keys are shown"]
        elif _are_rows(alike, isinstance(first, tuple)):
            children = [_Field(f"[{n}]", list(cells)) for n, cells in enumerate(zip(*alike, strict=True))]
        else:
            items = self._within_budget(alike, 1)
            sample = len(items) if len(items) < sum(map(len, alike)) else sample
            children = [_Field("[*]", items, in_list=True)] if items else []
        for position, child in enumerate(children):
            child.path, child.order = field.path + child.path, (*field.order, position)
            child.above = field.above | {id(first)}
            child.in_list |= field.in_list
            child.is_sample = field.is_sample or bool(sample)
        shortest, longest = min(map(len, alike)), max(map(len, alike))
        size = (f"{shortest:,} to " if shortest < longest else "") + counted(
            longest, "key" if keyed else "item"
        )
        notes += [_sample_note(sample)] if sample else []
        return "; ".join([f"{type(first).__name__}, {size}", *notes]), children

    def _within_budget(self, collections: list[Collection[Any]], cost: int) -> list[Any]:
        """All items of the collections, or a sample if they are too many. One item costs `cost` values."""
        total, affordable = sum(map(len, collections)), self._values_left // max(cost, 1)
        size = max(min(SAMPLE, affordable // 4), _SMALLEST_SAMPLE)
        if total <= max(min(MAX_COUNTED_ITEMS, affordable), size):
            items = list(chain.from_iterable(collections))
        elif len(collections) == 1:
            items = _spread(collections[0], size)
        else:
            each = max(size // len(collections), 1)
            filled = [collection for collection in collections if len(collection)]
            items = [item for collection in _spread(filled, size) for item in islice(collection, each)]
        self._values_left -= len(items) * cost
        return items


def _spread(items: Collection[Any], size: int) -> list[Any]:
    """The first few items, the last, and others from all over. The same items give the same sample."""
    if not isinstance(items, Sequence) or isinstance(items, deque) or len(items) <= size:
        return list(islice(items, size))
    # Even steps would miss whatever repeats in step with them, such as every second row.
    chance, between, count = random.Random(0).random, len(items) - EXAMPLES - 1, size - EXAMPLES - 1
    starts = [EXAMPLES + n * between // count for n in range(count + 1)]
    middle = [start + int(chance() * (stop - start)) for start, stop in pairwise(starts)]
    return [items[position] for position in (*range(EXAMPLES), *middle, len(items) - 1)]


def _by_key(mappings: list[Any]) -> tuple[list[_Field], bool]:
    """The fields of some mappings, and whether those are all."""
    longest = max(map(len, mappings))
    most = _MAX_KEYS if longest <= _MAX_KEYS * 2 else EXAMPLES  # so many keys are data, such as ids
    keys = list(dict.fromkeys(chain.from_iterable(islice(mapping, most) for mapping in mappings)))
    fields = []
    for key in keys[:most]:
        values = [mapping[key] for mapping in mappings if key in mapping]
        fields.append(
            _Field(step(key), values, len(mappings) - len(values), is_named_by_neighbour(key, keys))
        )
    return fields, max(longest, len(keys)) <= most


def _are_rows(collections: list[Collection[Any]], is_tuple: bool) -> bool:
    """A short, mixed list is a row or a pair, in which each position has its own meaning."""
    first = collections[0]
    if len(first) >= _SMALLEST_SAMPLE or len(set(map(len, collections))) > 1:
        return False
    return is_tuple or len(set(map(type, first)) - {type(None)}) > 1


def _leaves(field: _Field, summary: FieldSummary, error_room: int) -> str:
    is_error, first = holds_errors(field.path), summary.present[0]
    if not field.in_list:
        text = error_example(first, error_room) if is_error else example(first, 102)
        is_cut = isinstance(first, str) and len(first) > (error_room if is_error else 100)
        return f"text, {counted(len(first), 'character')}: {text}" if is_cut else text
    if field.named_by_neighbour:
        shown = [example(value, 40) for value in field.values[:EXAMPLES]]
        return ", ".join([*shown, "…"] if len(field.values) > EXAMPLES else shown)
    errors = summary.errors(error_room) if is_error else None
    if values := errors or summary.few_values(is_sample=field.is_sample):
        return values
    extent = None if field.is_sample else summary.extent()
    return f"{summary.examples()}; {extent}" if extent else summary.examples()
