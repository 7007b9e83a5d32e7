"""Source that runs inside the sandbox, before the model's code, and so keeps to what Monty supports.

`program` takes the definitions that a run needs from this file, and gives every global name in them a prefix,
so that the model's code cannot rebind one. This module is never imported.
"""

import collections
import datetime
import decimal
import json
import re
import statistics
from typing import Any

OrderedDict = dict
UTC = datetime.timezone.utc  # noqa: UP017
SCALARS = {str, int, float, bool, type(None), bytes, decimal.Decimal}
TIMES = {datetime.datetime, datetime.date, datetime.time, datetime.timedelta}


def checked(value: Any, name: str, max_size: int) -> Any:
    """The value as data. Left alone, Monty hands out the `repr` of whatever it cannot convert."""

    def scalar_only(part: Any) -> str:
        if type(part) not in TIMES and type(part) not in SCALARS:
            raise TypeError("not data yet")
        return ""

    try:
        # `dumps` visits every part far faster than a loop can, and most values need no change.
        size = len(json.dumps(value, default=scalar_only, ensure_ascii=False))
    except (TypeError, ValueError, RecursionError):
        size = None
    if size is None:
        return converted(value, [name])
    if size > max_size:
        raise MemoryError("result limit exceeded")
    return value


def converted(value: Any, path: list[Any]) -> Any:
    kind = type(value)
    if kind in SCALARS or kind in TIMES:
        return value
    if len(path) > 100:
        raise ValueError(f"{path[0]} contains itself, or is more than 100 levels deep.")
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        value = dict(zip(value._fields, value))  # noqa: B905
    if isinstance(value, dict):
        return {
            key if type(key) in SCALARS else converted_key(key, path): (
                item if type(item) in SCALARS else converted(item, [*path, key])
            )
            for key, item in value.items()
        }
    try:
        items = iter(value)
    except TypeError:
        raise TypeError(not_data(value, path, "is")) from None
    made = [item if type(item) in SCALARS else converted(item, [*path, at]) for at, item in enumerate(items)]
    return tuple(made) if kind is tuple else made


def converted_key(key: Any, path: list[Any]) -> Any:
    if isinstance(key, tuple):
        return tuple([converted_key(part, path) for part in key])
    if type(key) not in SCALARS and type(key) not in TIMES:
        raise TypeError(not_data(key, path, "has a key that is"))
    return key


def not_data(value: Any, path: list[Any], verb: str) -> str:
    place = path[0] + "".join([f"[{key!r}]" for key in path[1:]])
    return (
        f"{place} {verb} a {type(value).__name__} object, which is not data. "
        "Use dicts, lists, strings, numbers, dates and None."
    )


def itemgetter(*keys: Any) -> Any:
    return lambda item: item[keys[0]] if len(keys) == 1 else tuple([item[key] for key in keys])


def mean(data: Any) -> Any:
    """Monty's own takes no Decimals, and amounts of money often are."""
    numbers = list(data)
    if decimal.Decimal in map(type, numbers):
        return sum(numbers) / len(numbers)
    return statistics.mean(numbers)


def nlargest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def nsmallest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]


class StringIO:
    """Enough of one for `csv`: it is either read or written."""

    def __init__(self, initial_value: str = "", newline: str | None = "\n") -> None:
        text = initial_value if newline is not None else re.sub("\r\n?", "\n", initial_value)
        self.pieces = [text]
        self.seek(0)

    def seek(self, position: int) -> None:
        self.lines = iter(re.findall("[^\n]*\n|[^\n]+", self.getvalue()[position:]))
        self.is_for_reading = bool(self.getvalue())

    def __iter__(self) -> Any:
        return self.lines

    def __next__(self) -> str:
        return str(next(self.lines))

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: Any) -> None:
        return None

    def readline(self) -> str:
        return str(next(self.lines, ""))

    def readlines(self) -> list[str]:
        return list(self.lines)

    def read(self) -> str:
        return "".join(self.lines)

    def write(self, text: str) -> int:
        if self.is_for_reading:
            raise ValueError("Here a StringIO cannot write over its text. Write to a new, empty one.")
        self.pieces.append(text)
        return len(text)

    def getvalue(self) -> str:
        return "".join(self.pieces)


def sub(owner: Any, *args: Any, **options: Any) -> Any:
    """`owner.sub(...)`, which in Monty's `re` takes no function as the replacement."""
    if isinstance(owner, type(re)) and len(args) >= 3 and not isinstance(args[1], str):
        flags = args[4] if len(args) > 4 else options.pop("flags", 0)
        owner, args = re.compile(args[0], flags), args[1:4]
    if not isinstance(owner, re.Pattern) or len(args) < 2 or isinstance(args[0], str):
        return owner.sub(*args, **options)
    replace, text = args[:2]
    count = args[2] if len(args) > 2 else options.get("count", 0)
    pieces, end = [], 0
    for match in list(owner.finditer(text))[: count or None]:
        pieces += [text[end : match.start()], replace(match)]
        end = match.end()
    return "".join(pieces) + text[end:]


def isocalendar(day: Any) -> Any:
    thursday = day + datetime.timedelta(days=3 - day.weekday())
    week = (thursday.toordinal() - datetime.date(thursday.year, 1, 1).toordinal()) // 7 + 1
    return IsoCalendarDate(thursday.year, week, day.weekday() + 1)


IsoCalendarDate = collections.namedtuple("IsoCalendarDate", ["year", "week", "weekday"])


def utcnow(owner: Any) -> Any:
    return owner.now()  # the sandbox's zone is UTC
