"""Sums up the values that one field has in many items, such as `"open" (499), "lost" (1); null in 3`."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime
from typing import Any

from byref.values.excerpts import excerpt
from byref.values.jsonform import SCALARS
from byref.values.kinds import adapter_for
from byref.values.parts import to_python

MAX_COUNTED_ITEMS = 10_000  # of one list or table
MAX_COUNTED_VALUES = 100_000  # in one preview
SAMPLE = 1_000  # the items that are counted if there are more than that
EXAMPLES = 3

_SHORT = 40  # characters of an example
_FEW = 8  # distinct values
_COMPARED = 2_000  # characters of each string
_PYTHONS_OWN = SCALARS | {str, list, dict, tuple, date, datetime}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ERROR_FIELD = re.compile(r"(?i)error|exception|traceback|stderr|failure|reason|\berr\b")


def holds_errors(path: str) -> bool:
    """Whether the names in a path suggest error texts, which are of no use if they are cut short."""
    return bool(_ERROR_FIELD.search(path))


def is_named_by_neighbour(name: Any, names: Iterable[Any]) -> bool:
    """Whether this is the value in items such as `{"name": "API_KEY", "value": ...}`.

    A value from far down the list would be shown without its name, and so could not be masked in a record.
    """
    return str(name).lower() == "value" and any(str(other).lower() in ("name", "key") for other in names)


def example(value: Any, room: int) -> str:
    """A value in about `room` characters. A string that is cut keeps its closing quote."""
    text = excerpt(value, room)
    if not isinstance(value, str) or not text.endswith("…"):
        return text
    return re.sub(r"(?<!\\)((?:\\\\)*)\\…$", r"\1…", text) + '"'  # half of an escape would hide the quote


def error_example(value: Any, room: int) -> str:
    """As `example`, with the last line of a long text too, since a traceback ends with its cause."""
    if not isinstance(value, str) or len(value) <= room:
        return example(value, room + 20)
    _, line_break, last = value[-_COMPARED:].rstrip().rpartition("\n")
    if not line_break:
        return example(value, room)
    end = example(f"\n{last}", room * 2 // 3)
    return example(value, room - len(end))[:-1] + end[1:]


class FieldSummary:
    """`values` are those of one field. `missing` is how many more items do not have the field."""

    def __init__(self, values: list[Any], missing: int = 0) -> None:
        if not _PYTHONS_OWN.issuperset(map(type, values)):
            values = [to_python(value) for value in values]
        self.present = present = [value for value in values if value is not None]
        if float in map(type, present):
            self.present = [value for value in present if type(value) is not float or value == value]
        self._gaps = {
            "null": len(values) - len(present),
            "NaN": len(present) - len(self.present),
            "missing": missing,
        }
        self.first_of_type = dict(zip(map(type, self.present[::-1]), self.present[::-1], strict=True))

    def gaps(self) -> list[str]:
        """Such as `["null in 97"]`."""
        return [f"{name} in {count:,}" for name, count in self._gaps.items() if count]

    def few_values(self, *, is_sample: bool) -> str | None:
        """Every value and how often it occurs, if there are few. Those of a sample may not be all."""
        if len(self._counts(self.present[: 8 * _FEW])) > _FEW:  # most fields are settled by their start
            return None
        counts = self._counts(self.present)
        if not counts or len(counts) > _FEW or len(counts) > max(len(self.present) // 2, EXAMPLES):
            return None
        repeats = len(counts) < len(self.present)
        room = max(4 * _SHORT // len(counts), _SHORT)
        shown = [example(value, room) + (f" ({count:,})" if repeats else "") for value, count in counts]
        is_complete = not is_sample or (self.first_of_type.keys() == {bool} and len(counts) == 2)
        return ", ".join(shown if is_complete else [*shown, "…"])

    def errors(self, room: int) -> str | None:
        """Up to three distinct texts, at length. None unless all values are texts and one is long."""
        if self.first_of_type.keys() != {str} or max(map(len, self.present)) < _SHORT:
            return None
        counts = self._counts(self.present)
        chosen, repeats = counts[:EXAMPLES], len(counts) < len(self.present)
        shown = [
            error_example(text, room // len(chosen)) + (f" ({count:,})" if repeats else "")
            for text, count in chosen
        ]
        return ", ".join(shown if len(counts) <= EXAMPLES else [*shown, "…"])

    def examples(self) -> str:
        """The first values, and one of each other type."""
        first = self.present[:EXAMPLES]
        others = [value for kind, value in self.first_of_type.items() if kind not in map(type, first)]
        shown = list(dict.fromkeys(example(value, _SHORT) for value in [*first, *others[:EXAMPLES]]))
        return ", ".join([*shown, "…"] if len(self.present) > EXAMPLES else shown)

    def extent(self) -> str | None:
        """The least and the greatest of numbers or dates. Sorted ones are usually ids, and get none."""
        values, kinds = self.present, self.first_of_type.keys()
        are_dates = kinds == {str} and all(map(_DATE.match, values))
        if len(values) <= EXAMPLES or not (kinds <= {int, float} or are_dates) or values == sorted(values):
            return None
        return f"from {example(min(values), _SHORT)} to {example(max(values), _SHORT)}"

    def _counts(self, values: list[Any]) -> list[tuple[Any, int]]:
        """Each distinct value and its number, in order of appearance. Empty if they cannot be compared."""
        if not all(kind in SCALARS or adapter_for(kind).immutable for kind in self.first_of_type):
            return []
        # With its type in the key, `true` is not taken for 1. A long text is compared by its two ends.
        keys = [
            (type(value), value)
            if type(value) is not str or len(value) <= _COMPARED
            else (value[:_COMPARED], value[-_COMPARED:], len(value))
            for value in values
        ]
        try:
            by_key = dict(zip(keys, values, strict=True))
        except TypeError:  # such as a signalling NaN of Decimal, which has no hash
            return []
        return [(by_key[key], count) for key, count in Counter(keys).items()]
