"""Stores a value with a chat, as JSON that any database gives back unchanged.

A short string or a plain number is stored as it is. Any other value is written as JSON text (see `encoding`)
and kept as `{"$byref": "json", "text": [...]}`, since PostgreSQL's jsonb would sort its keys and rewrite its
numbers. Long text goes to a blob instead, under `"blob"`, and `"blobs"` lists those that the text names.
Version 1 stored the bare tree, which reads the same way.
"""

import io
import json
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from byref.errors import CallError
from byref.values import codecs
from byref.values.adapter import Adapter, slices
from byref.values.encoding import TAG, Decoder, Encoder, blob_name, tagged
from byref.values.jsonform import encodable

LARGE_BYTES = 8_000  # from this size on, a value goes to the blobs if there are any

_CHARACTERS_PER_STRING = 4_000_000


class NotStorable(ValueError):
    """A value cannot be stored, or a stored one cannot be read here."""


@contextmanager
def _as_not_storable() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise NotStorable("it contains itself, or nests too deeply") from None
    except Exception as error:  # damage, or anything from a user's `dump` or `load`
        raise NotStorable(str(error) or type(error).__name__) from error


def store(value: Any, blobs: MutableMapping[str, bytes] | None = None, *, rebuilds: bool = True) -> Any:
    """The JSON that stands for the value. Raises `NotStorable`; an error of `blobs` itself passes through.

    Without `blobs` that holds everything, and a table or an array may take 5 MB. With them, each large
    part goes there once, under its hash. With `rebuilds`, a record is refused unless validating its fields
    gives an equal one.
    """
    if _is_stored_as_it_is(value) and (blobs is None or type(value) is not str or len(value) < LARGE_BYTES):
        return value
    encoder = Encoder(has_blobs=blobs is not None, rebuilds=rebuilds)
    with _as_not_storable():
        encoder.add_line(msgspec.json.encode(encoder.encode(value)))
    stored: dict[str, Any] = {TAG: "json"}
    if encoder.blobs:
        stored["blobs"] = list(encoder.blobs)
    if blobs is None or sum(map(len, encoder.lines)) < LARGE_BYTES:
        stored["text"] = list(_as_strings(encoder.lines))
    else:
        data = b"\n".join(encoder.lines)
        stored["blob"] = name = blob_name(data)
        encoder.blobs[name] = data
    for name, data in encoder.blobs.items():
        if blobs is not None and name not in blobs:
            blobs[name] = data
    return stored


def _is_stored_as_it_is(value: Any) -> bool:
    kind = type(value)
    if kind is str:
        pieces = () if value.isascii() else (value[part] for part in slices(len(value), 1_000_000))
        return "\0" not in value and all(encodable(piece) == piece for piece in pieces)
    if kind is float:
        return 1e-4 < abs(value) < 1e15 and not value.is_integer()
    return value is None or kind is bool or (kind is int and abs(value) < 2**53)


def _as_strings(lines: list[bytes]) -> Iterator[str]:
    start = size = 0
    for stop, line in enumerate(lines, 1):
        size += len(line)
        if size > _CHARACTERS_PER_STRING or stop == len(lines):
            yield b"\n".join(lines[start:stop]).decode()
            start, size = stop, 0


def _is_text(stored: Any) -> bool:
    return isinstance(stored, dict) and stored.get(TAG) == "json"


def blob_names(stored: Any) -> set[str]:
    """The keys of the blobs that a stored value needs."""
    if not _is_text(stored):
        return set()
    listed = stored.get("blobs")
    names = [stored.get("blob"), *(listed if isinstance(listed, list) else ())]
    return {name for name in names if isinstance(name, str)}


def restore(stored: Any, blobs: Mapping[str, bytes] | None = None) -> Any:
    """The value for what `store` gave. Raises `NotStorable`; an error of `blobs` itself passes through."""
    return _decoded(stored, blobs, Decoder)


def _decoded(stored: Any, blobs: Mapping[str, bytes] | None, decoder: type[Decoder]) -> Any:
    found = {name: _read_blob(name, blobs) for name in blob_names(stored)}
    with _as_not_storable():
        if not _is_text(stored):
            return decoder([], {}).decode(stored)
        texts = [found[stored["blob"]]] if "blob" in stored else (text.encode() for text in stored["text"])
        lines = [line for text in texts for line in io.BytesIO(text)]
        return decoder(lines, found).line(len(lines) - 1)


def _read_blob(name: str, blobs: Mapping[str, bytes] | None) -> bytes:
    if blobs is None:
        raise NotStorable("it was stored in blobs, and none were given. Pass the same blobs= again")
    # The name comes from stored data, and the mapping may make a path of it.
    if len(name) != 64 or name.strip("0123456789abcdef"):
        raise NotStorable("the name of its blob is damaged")
    try:
        data = bytes(blobs[name])  # a database driver may give a memoryview
    except KeyError:
        raise NotStorable(f"its blob {name} is missing") from None
    if blob_name(data) != name:
        raise NotStorable(f"its blob {name} is damaged")
    return data


def comparable_text(stored: Any, blobs: Mapping[str, bytes] | None = None) -> str:
    """A stored value in a layout that suits a diff. Raises `NotStorable`.

    Equal values give one text, whatever version stored them and in whatever order their keys are.
    A table is laid out as its rows. The user's `load` functions are not run.
    """
    value = _decoded(stored, blobs, _DecoderWithoutUserCode)
    with _as_not_storable():
        tree = _LayoutEncoder(has_blobs=False, rebuilds=False).encode(value)
        return (
            tree if isinstance(tree, str) else json.dumps(tree, indent=2, sort_keys=True, ensure_ascii=False)
        )


class _UserData(NamedTuple):
    """What a user's `dump` gave. It is held as text, so that it can be a key or lie in a set."""

    name: str
    layout: str


class _DecoderWithoutUserCode(Decoder):
    def load(self, name: str, data: Any) -> Any:
        if not name.startswith(codecs.REGISTERED):
            return super().load(name, data)
        return _UserData(name, json.dumps(_LayoutEncoder(has_blobs=False, rebuilds=False).encode(data)))


class _LayoutEncoder(Encoder):
    """Writes one tree, however large, with all that a person would look for in plain sight."""

    def encode(self, value: Any) -> Any:
        if type(value) is _UserData:
            return tagged(value.name, json.loads(value.layout))
        return value if type(value) is int and value.bit_length() < 4_000 else super().encode(value)

    def text(self, text: str) -> Any:
        return encodable(text)

    def binary(self, data: bytes) -> Any:
        return super().binary(data) if len(data) < LARGE_BYTES else tagged("sha256", blob_name(data))

    def items(self, items: list[Any]) -> Any:
        return [self.encode(item) for item in items]

    def table(self, value: Any, adapter: Adapter) -> Any:
        view = adapter.table(value, 10**9)
        try:
            rows = view.records()
        except CallError:  # two columns have one name
            rows = [[name for name, _ in view.columns], view.labels(0, view.height), *view.cells()]
        return tagged(type(value).__name__, self.encode(rows or [name for name, _ in view.columns]))
