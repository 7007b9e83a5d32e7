"""A workspace's part of a state: its results and its open round, as versioned JSON."""

import itertools
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Struct, structs

from byref.errors import UsageError
from byref.values.jsonform import encodable, map_texts
from byref.workspace.calls import CallRecord

VERSION = 2

Parsed = TypeVar("Parsed")
GivenState = Mapping[str, Any] | str | bytes

# Databases refuse NUL and half a surrogate pair in JSON. A string with either is stored as this
# character, which Unicode keeps free for such uses, and then the string's own JSON text.
_ESCAPED = "\ufdd0"


class OpenRound(Struct, omit_defaults=True):
    """A round whose results have not been handed over yet."""

    calls: list[CallRecord]
    withheld: list[str] = []  # the tools that its request did not offer
    children: dict[str, CallRecord] = {}  # by id, the child calls of those that are delegated

    def children_of(self, call: CallRecord) -> list[CallRecord]:
        ids = (f"{call.id}/{index}" for index in itertools.count())
        return [self.children[id_] for id_ in itertools.takewhile(self.children.__contains__, ids)]


class ResultsState(Struct, kw_only=True):
    """What the states of a `Workspace` and of a `Chat` have in common."""

    version: int
    references: bool = False
    next_number: Annotated[int, msgspec.Meta(ge=1)] = 1
    results: dict[str, Any] = {}  # storage forms by name, but for the values that a message shows whole
    same_objects: list[list[str]] = []  # Each list names one object.
    missing: dict[str, str] = {}  # why a name has no value
    names: dict[str, str] = {}  # by call id, those that no message carries
    round: OpenRound | None = None


def escaped(value: Any) -> Any:
    """A fresh copy as JSON values that any database takes."""
    return map_texts(msgspec.to_builtins(value), _escape)


def escaped_call(call: CallRecord) -> Any:
    """Its `inner_state` is escaped already. Going through it again would slow each checkpoint."""
    if call.inner_state is None:
        return escaped(call)
    return escaped(structs.replace(call, inner_state=None)) | {"inner_state": call.inner_state}


def _escape(text: str) -> str:
    if "\0" in text or (not text.isascii() and (text.startswith(_ESCAPED) or encodable(text) != text)):
        return _ESCAPED + json.dumps(text)
    return text


def _unescape(text: str) -> str:
    return str(json.loads(text[1:])) if text.startswith(_ESCAPED) else text


def parse(
    given: GivenState, kind: type[Parsed], from_version_1: Callable[[dict[str, Any]], Any] | None = None
) -> Parsed:
    """A state of that kind, which shares nothing with `given`. Raises `UsageError`."""
    try:
        plain = json.loads(given) if isinstance(given, str | bytes) else dict(given)
        version = plain["version"]
        if isinstance(version, int) and version > VERSION:
            raise UsageError(
                f"This state has version {version}, and this byref reads up to {VERSION}. Upgrade byref."
            )
        if version == 1 and from_version_1 is not None:
            return msgspec.convert(from_version_1(map_texts(plain, str)), kind)
        if version != VERSION:
            raise ValueError(f"there is no version {version!r:.20}")
        state = msgspec.convert(map_texts(plain, _unescape), kind)
        if isinstance(state, ResultsState) and state.round is not None:
            for call in *state.round.calls, *state.round.children.values():
                call.inner_state = escaped(call.inner_state)  # It is parsed in its turn.
        return state
    except UsageError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"The state is damaged, or did not come from state(): {cause}") from None
