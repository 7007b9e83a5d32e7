"""What byref asks of a value. `kinds/` has the answers, in one adapter for each kind of value."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

Parts = Mapping[Any, Any] | Collection[Any]

# A function written in C keeps other threads waiting until it returns, so none is given more items at once.
SLICE = 10_000


def slices(length: int, size: int = SLICE) -> Iterator[slice]:
    """Slices that together cover `length` items."""
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, length, size))


def counted(number: int, noun: str, plural: str = "s") -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else plural}"


class Adapter:
    """Handles the values of one class. This base is for objects that byref knows nothing about."""

    immutable = False  # it is data that cannot change, so it needs no copy
    plain = False  # it is data that `copy` copies, and no parameter could ask for the very object
    tabular = False  # `table` gives a view of it

    def to_json(self, value: Any) -> Any:
        """The value one step nearer to JSON, or `NotImplemented` if it has no JSON form."""
        return NotImplemented

    def to_python(self, value: Any) -> Any:
        """For a library's own number, time or missing value, Python's equivalent. Else the value."""
        return value

    def parts(self, value: Any) -> Parts | None:
        """A mapping for a value with keys or fields, a collection for one with items, else None."""
        return None

    def fields(self, value: Any) -> dict[str, Any] | None:
        """A record's public fields, under the names that a model sees. None for any other value."""
        return None

    def field_types(self, cls: type) -> dict[str, Any] | None:
        """The annotation of each of a record's public fields, by the name that a model sees. Else None."""
        return None

    def spelling(self, name: str) -> str:
        """The name under which a model sees the field that Python calls `name`."""
        return name

    def table(self, value: Any, max_columns: int) -> "Table":
        """The view of a tabular value, in which at most `max_columns` columns are shown."""
        raise NotImplementedError

    def size(self, value: Any) -> tuple[int, int] | None:
        """Its bytes of memory and characters as text, if it states them and needs no measuring."""
        return None

    def preview(self, value: Any) -> str | None:
        """Its preview, if that cannot be made from its parts."""
        return None

    def copy(self, value: Any, copy_part: Callable[[Any], Any]) -> Any:
        """A copy of a record or a plain container, with `copy_part(part)` in place of each part."""
        raise NotImplementedError

    def dump(self, value: Any) -> tuple[str, Any] | None:
        """A tag and the data to store, if `kinds.load` can make the same value from those."""
        return None

    def to_stored_data(self, value: Any) -> Any:
        """The data that is stored in place of a value that has no `dump`, or `NotImplemented`."""
        return self.to_json(value)


class Table(ABC):
    """One view of frames, series and arrays. A series or an array has no columns: each row is one value."""

    title: str
    height: int
    width: int = 1
    is_frame = False
    is_series = False
    columns: Sequence[tuple[Any, str]] = ()  # the name and the type of those that are shown
    index_names: Sequence[str] = ()  # of a meaningful index, which `records` turns into columns

    @abstractmethod
    def rows(self, start: int, stop: int) -> list[Any]:
        """Some rows as they are shown: each a list of cells, or one value. A missing cell is None."""

    def sample(self) -> list[Any]:
        """The cells of the first few rows, in one list."""
        rows = self.rows(0, 16)
        return [cell for row in rows for cell in row] if self.columns else rows

    def nested_items(self) -> Iterable[Any] | None:
        """For an array, the items that stand for it inside another value. Other tables show their title."""
        return None

    def labels(self, start: int, stop: int) -> list[Any] | None:
        """The labels of those rows, if an index says more than their positions."""
        return None

    def records(self) -> list[Any]:
        """All of it as Python data. Raises `CallError` if two columns have one name."""
        return self.cells()

    def items(self) -> list[Any]:
        """What `[*]` gives."""
        return self.records()

    def by_label(self) -> dict[Any, Any] | None:
        """For a series with an index, each cell under its label. Raises `CallError` if two have one label."""
        return None

    def cells(self) -> list[Any]:
        """All rows without their labels."""
        return [row for part in slices(self.height) for row in self.rows(part.start, part.stop)]

    def keys(self) -> Collection[Any] | None:
        """What a path can name in it, or None if it has only positions."""
        return None

    def by_key(self, key: Any) -> Any:
        """The column or the cell under one of `keys`."""
        raise KeyError(key)

    @abstractmethod
    def by_position(self, step: int | slice) -> Any:
        """One row, or a table of the same kind with some rows. Raises `IndexError`."""

    @abstractmethod
    def memory(self) -> tuple[float, dict[int, int]]:
        """The bytes that are its own, and by identity the sizes of the buffers that others may share."""

    @abstractmethod
    def content(self) -> Iterator[Any]:
        """All of its data in small pieces, which stay equal for as long as the data does."""
