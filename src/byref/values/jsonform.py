"""The JSON form of Python values: the one place that says which values have one, and what it is."""

import json
from collections.abc import Callable
from typing import Any

from byref.values.kinds import adapter_for

SCALARS = frozenset({int, float, bool, type(None)})


class NoJsonForm(ValueError):
    """The value, or a part of it, cannot be written as JSON."""


def public_fields(value: Any) -> dict[str, Any] | None:
    """The declared public fields of a record, under the names that a model sees. None for other values.

    Records are dataclasses, pydantic models, named tuples, attrs classes and msgspec structs.
    """
    return adapter_for(type(value)).fields(value)


def simplify(value: Any) -> Any:
    """Take one step from a value that `json` does not know towards one that it does."""
    try:
        simpler = adapter_for(type(value)).to_json(value)
    except RecursionError:
        raise
    except Exception as error:  # from a serialiser or a container of the user's
        raise NoJsonForm(str(error) or type(error).__name__) from error
    if simpler is NotImplemented:
        raise NoJsonForm(f"a {type(value).__name__} has no JSON form")
    return simpler


def _with_text_keys(value: Any, step: Callable[[Any], Any] = simplify) -> Any:
    if isinstance(value, str) or type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        return {
            to_text(_with_text_keys(key, step)): _with_text_keys(item, step) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_with_text_keys(item, step) for item in value]
    return value if isinstance(value, int | float) else _with_text_keys(step(value), step)


_encode = json.JSONEncoder(ensure_ascii=False, default=simplify).encode


def to_json(value: Any) -> str:
    """JSON text. NaN and infinity keep their names, since `null` would be another value."""
    try:
        try:
            return _encode(value)
        except TypeError:  # keys such as dates, which `json` never offers to `default`
            return _encode(_with_text_keys(value))
    except (ValueError, RecursionError) as error:
        raise NoJsonForm(str(error)) from None


def to_loose_text(
    value: Any, otherwise: Callable[[Any], Any], instead: Callable[[Any], str | None] = lambda _: None
) -> str:
    """As `to_text`, with `otherwise(part)` in place of each part that has no JSON form.

    `instead` is asked first for each part that is not JSON as it is, and may give a text to take its place.
    """

    def step(part: Any) -> Any:
        if (text := instead(part)) is not None:
            return text
        try:
            return simplify(part)
        except NoJsonForm:
            return otherwise(part)

    return to_text(_with_text_keys(value, step))


def to_plain(value: Any) -> Any:
    """The JSON form as fresh dicts, lists and scalars."""
    return json.loads(to_json(value))


def to_text(value: Any) -> str:
    """A string as it is, a value whose JSON form is a string (a date, a path) as that, the rest as JSON."""
    if type(value) is str:
        return value
    text = to_json(value)
    return str(json.loads(text)) if text[0] == '"' else text


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with `change` applied to each string."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(str(key)): map_texts(item, change) for key, item in value.items()}
    return [map_texts(item, change) for item in value] if isinstance(value, list | tuple) else value


def encodable(text: str) -> str:
    """The text with lone surrogates escaped. File names can hold them, and UTF-8 cannot."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
