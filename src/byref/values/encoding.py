"""Writes a value as lines of JSON, and reads it back. Reading imports and runs nothing that the data names.

`{"$byref": NAME, "value": DATA}` stands for what JSON has no type for. The last line is the value. A large
container is cut into pieces, which it names by their line numbers, so no line takes long to write or read.
"""

import base64
import dataclasses
import hashlib
import math
from collections.abc import Mapping
from itertools import chain
from typing import Any

import msgspec

from byref.values import codecs, kinds
from byref.values.adapter import Adapter, slices
from byref.values.copies import own_copy
from byref.values.jsonform import SCALARS, encodable
from byref.values.remote import RemoteValue, is_remote

TAG = "$byref"
MAX_TABLE_BYTES = 5_000_000  # of one table or array, where there are no blobs
OWN_BLOB = 64_000  # bytes or text of this length get a blob to themselves, wherever they lie in a value

_ITEMS_PER_LINE = 1_000
_PARTS_PER_LINE = 50_000
_CHARACTERS_PER_PART = 50
_BYTES_PER_LINE = 1_500_000
_JSON_TYPES = SCALARS | {str, list, dict}
_encode = msgspec.json.encode


def blob_name(data: bytes) -> str:
    """The key under which these bytes are kept."""
    return hashlib.sha256(data).hexdigest()


def tagged(name: str, data: Any) -> dict[str, Any]:
    return {TAG: name, "value": data}


class Encoder:
    """Turns values into JSON trees. What it moves out of a tree is in `lines` and `blobs` afterwards.

    With `rebuilds`, a record is refused unless validating its fields gives an equal one.
    """

    def __init__(self, *, has_blobs: bool, rebuilds: bool) -> None:
        self.lines: list[bytes] = []
        self.blobs: dict[str, bytes] = {}
        self._has_blobs = has_blobs
        self._rebuilds = rebuilds
        self._long_text = OWN_BLOB if has_blobs else _BYTES_PER_LINE
        self._in_table = False
        self._waiting = 0  # about the parts in trees that are on no line yet
        self._written = 0  # bytes in all lines, with binary data counted as it was before base64

    def add_line(self, line: bytes) -> int:
        self.lines.append(line)
        self._written += len(line)
        return len(self.lines) - 1

    def encode(self, value: Any) -> Any:
        kind = type(value)
        self._waiting += 1
        if kind is str:
            return self.text(value)
        if kind is int:
            return value if value.bit_length() < 64 else tagged("int", hex(value))
        if kind is bool or value is None:
            return value
        if kind is float:
            return value if math.isfinite(value) else tagged("float", repr(value))
        if kind is list:
            return self.items(value)
        if kind is dict:
            return self._mapping(value)
        return self.encode(self._fetched(value)) if is_remote(value) else self._other(value)

    def text(self, text: str) -> Any:
        if len(text) < self._long_text and (text.isascii() or encodable(text) == text):
            self._waiting += len(text) // _CHARACTERS_PER_PART
            return text
        pieces = [text[part].encode("utf-8", "surrogatepass") for part in slices(len(text), _BYTES_PER_LINE)]
        return tagged("text", self.binary(b"".join(pieces)))

    def binary(self, data: bytes) -> Any:
        if len(data) < OWN_BLOB:
            self._waiting += len(data) // _CHARACTERS_PER_PART
            return tagged("bytes", base64.b64encode(data).decode())
        if self._has_blobs:
            self.blobs[name := blob_name(data)] = data
            return tagged("blob", name)
        lines = [b'"%s"' % base64.b64encode(data[part]) for part in slices(len(data), _BYTES_PER_LINE)]
        self._written -= len(data) // 3
        return tagged("joined bytes", [self.add_line(line) for line in lines])

    def items(self, items: list[Any]) -> Any:
        before, trees, numbers = self._waiting, [], []
        if len(items) > _ITEMS_PER_LINE:
            for part in slices(len(items), _ITEMS_PER_LINE):
                piece = items[part]
                numbers.append(self.add_line(_as_json(piece, self._long_text) or _encode(self.items(piece))))
                self._waiting = before
            return tagged("joined list", numbers)
        for item in items:
            trees.append(self.encode(item))
            if self._waiting - before > _PARTS_PER_LINE:
                numbers.append(self.add_line(_encode(trees)))
                self._waiting, trees = before, []
        if not numbers:
            return trees
        self._waiting = before
        return tagged("joined list", [*numbers, self.add_line(_encode(trees))])

    def _mapping(self, mapping: dict[Any, Any]) -> Any:
        keys, values = self.items(list(mapping)), self.items(list(mapping.values()))
        if type(keys) is not list or type(values) is not list:
            return tagged("joined dict", [keys, values])
        if TAG in keys or not {str}.issuperset(map(type, keys)):
            return tagged("dict", [list(pair) for pair in zip(keys, values, strict=True)])
        return dict(zip(keys, values, strict=True))

    def _fetched(self, remote: RemoteValue) -> Any:
        kind, adapter = remote.kind, kinds.adapter_for(remote.kind)
        if codecs.registered_codec(kind) is None:
            if type(adapter) is Adapter:
                raise ValueError(f"a {kind.__name__} cannot be stored")
            if adapter.tabular:
                self._check_size(kind, remote.memory / 2)
        return remote.get()

    def _other(self, value: Any) -> Any:
        kind = type(value)
        adapter = kinds.adapter_for(kind)
        if (codec := codecs.registered_codec(kind)) is not None:
            return tagged(codec.name, self.encode(codec.dump(value)))
        if isinstance(value, bytes):
            return self.binary(bytes(value))
        if adapter.tabular:
            return self.table(value, adapter)
        if (dumped := adapter.dump(value)) is not None:
            return tagged(dumped[0], self.encode(dumped[1]))
        fields = adapter.fields(value)
        if fields is None and (codec := codecs.standard_codec(kind)) is not None:
            return tagged(codec.name, self.encode(codec.dump(value)))
        if (data := adapter.to_stored_data(value)) is NotImplemented:
            raise ValueError(f"a {kind.__name__} cannot be stored. Say how with register_type")
        if self._in_table and data != value:
            raise ValueError(f"a {kind.__name__} in a table would come back as a {type(data).__name__}")
        is_validated = fields is not None and _is_dict_of(data, fields) and _parameters_rebuild(kind)
        if self._rebuilds and is_validated and not kinds.survives_validation(value, own_copy(data)):
            raise ValueError(f"validating a {kind.__name__} again would change it")
        return self.encode(data)

    def table(self, value: Any, adapter: Adapter) -> Any:
        view = adapter.table(value, 0)
        self._check_size(type(value), view.height * view.width / 8)  # no cell takes less than one bit
        dumped, written, was_in_table = adapter.dump(value), self._written, self._in_table
        assert dumped is not None
        self._in_table = True
        tree = self.encode(dumped[1])
        self._in_table = was_in_table
        self._check_size(type(value), self._written - written + len(_encode(tree)))
        return tagged(dumped[0], tree)

    def _check_size(self, kind: type, size: float) -> None:
        if size > MAX_TABLE_BYTES and not self._has_blobs:
            raise ValueError(
                f"the {kind.__name__} is larger than the {MAX_TABLE_BYTES // 10**6} MB that a state holds "
                "of one table or array. Pass blobs= to store it"
            )


def _is_dict_of(data: Any, fields: dict[str, Any]) -> bool:
    """False for a model that is stored as the one value that it wraps."""
    return type(data) is dict and data.keys() == fields.keys()


def _parameters_rebuild(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or kinds.is_model(cls)


def _only(kind: type, items: list[Any]) -> list[Any]:
    return [item for item in items if type(item) is kind]


def _as_json(items: list[Any], long_text: int) -> bytes | None:
    """The line for items that are JSON as they are, and not too many. Else None.

    This is a shortcut for the usual rows of data: it checks a whole level of nesting at once.
    """
    level, room = items, _PARTS_PER_LINE
    while level:
        types = set(map(type, level))
        if not types <= _JSON_TYPES:
            return None
        dicts, lists, texts, floats = (
            _only(kind, level) if kind in types else [] for kind in (dict, list, str, float)
        )
        room -= 100 + sum(map(len, chain(dicts, lists))) + sum(map(len, texts)) // _CHARACTERS_PER_PART
        if room < 0 or max(map(len, texts), default=0) >= long_text or not math.isfinite(sum(floats)):
            return None
        keys = set(chain.from_iterable(dicts))
        if TAG in keys or not {str}.issuperset(map(type, keys)):
            return None
        level = [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, dicts))]
    try:
        return _encode(items)
    except (ValueError, OverflowError):  # half of a surrogate pair, or a very long number
        return None


class Decoder:
    """Turns trees back into values."""

    def __init__(self, lines: list[bytes], blobs: Mapping[str, bytes]) -> None:
        self._lines = dict(enumerate(lines))
        self._blobs = blobs

    def line(self, number: int) -> Any:
        line = self._lines.pop(number)  # each is read once, so a damaged text cannot grow without bound
        tree = msgspec.json.decode(line)
        return self.decode(tree) if b'"$byref"' in line else tree

    def decode(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self.decode(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        if TAG not in tree:
            return {key: self.decode(item) for key, item in tree.items()}
        return self.load(tree[TAG], self.decode(tree["value"]))

    def load(self, name: str, data: Any) -> Any:
        if (codec := codecs.codec_named(name)) is not None:
            return codec.load(data)
        match name:
            case "float":
                return float(data)
            case "int":
                return int(data, 16)
            case "text":
                return data.decode("utf-8", "surrogatepass")
            case "bytes":
                return base64.b64decode(data)
            case "blob":
                return self._blobs[data]
            case "dict":
                return dict(data)
            case "joined bytes":
                return b"".join([base64.b64decode(self.line(number)) for number in data])
            case "joined list":
                return [item for number in data for item in self.line(number)]
            case "joined dict":
                return {key: item for key, item in zip(*data, strict=True)}  # noqa: C416 - it lets threads run
        return kinds.load(name, data)
