"""An effect as a test compares it: a tool and its resolved arguments, however the model got there."""

import json
import re
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

from byref.chatfile.replay.patterns import TypedPattern
from byref.chatfile.replay.texts import TextPair, fits_around_masks, nearest, paired, without_varying
from byref.errors import CallError
from byref.values.credentials import MASK, mask_text
from byref.values.digests import canonical_json
from byref.workspace.hooks import Call, Deny

NO_RESULT = "The call succeeded."  # what the model gets for an effect whose result the file lacks
ARGUMENTS_SHOWN = 300  # characters


class StoredAnswer(NamedTuple):
    """What came of an effect: its value, or how it failed and the message that the model got."""

    value: Any = NO_RESULT
    failure: str | None = None

    def play(self) -> Any:
        """Act as the tool did, in `around_call`."""
        if self.failure == "denied":
            return Deny(self.value.partition(" Reason: ")[2])
        if self.failure:
            raise CallError(self.value)
        return self.value


@dataclass(eq=False)
class Effect:
    """One of a stored turn. The items of a `call_each` are one each, and share its `call_id`."""

    tool: str
    arguments: str  # from `comparable_arguments`
    answer: StoredAnswer
    call_id: str
    place: str
    after: frozenset[str]  # the ids of the turn's calls with effects whose results it refers to
    is_item: bool
    is_optional: bool = False


class Difference(NamedTuple):
    """The first way in which a model strayed from a stored turn."""

    text: str
    texts: TextPair = TextPair()


def comparable_arguments(call: Call, varying: Sequence[TypedPattern]) -> str:
    """Indented JSON with sorted keys, in which neither a default that is spelled out nor 5.0 for 5 shows."""
    given = call.tool.signature.defaults | call.arguments
    arguments = {name: _without_zeros(value) for name, value in given.items()}
    plain = json.loads(canonical_json(arguments), parse_float=_number)
    return without_varying(json.dumps(plain, indent=2, ensure_ascii=False), varying)


def _without_zeros(value: Any) -> Any:
    if isinstance(value, Decimal) and value.is_finite() and "." in (text := str(value)) and "E" not in text:
        return text.rstrip("0").rstrip(".")
    return value


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _described(tool: str, arguments: str) -> str:
    line = mask_text(re.sub(r"\n *", "", arguments.replace(",\n", ", \n")))
    return f"{tool} {line[:ARGUMENTS_SHOWN]}{'...' * (len(line) > ARGUMENTS_SHOWN)}"


class AwaitedEffects:
    """The effects of a stored turn that a model has yet to ask for."""

    def __init__(self, effects: Iterable[Effect]) -> None:
        self._waiting = dict.fromkeys(effects)
        self._by_call: dict[tuple[str, str], deque[Effect]] = {}
        for effect in self._waiting:
            self._by_call.setdefault((effect.tool, effect.arguments), deque()).append(effect)
        self._masked = [key for key in self._by_call if MASK in key[1]]
        self._required = Counter(effect.call_id for effect in self._waiting if not effect.is_optional)
        self._asked: Counter[str] = Counter()  # of those that are required

    def take(self, tool: str, arguments: str) -> StoredAnswer | Difference:
        """The stored answer to a call, or else why the model should not have made it."""
        fitting = (key for key in self._masked if key[0] == tool and fits_around_masks(key[1], arguments))
        queues = map(self._by_call.get, chain([(tool, arguments)], fitting))
        if not (same := next(filter(None, queues), None)):
            return self._unexpected(tool, arguments)
        effect = same.popleft()
        for call_id in effect.after:
            # The items of two `call_each` may also be taken in pairs.
            needed = min(self._required[call_id], 1) if effect.is_item else self._required[call_id]
            if self._asked[call_id] < needed:
                first = next(each for each in self._waiting if each.call_id == call_id)
                return Difference(
                    f"it asked for {_described(tool, arguments)} before {first.tool}, whose result that needs"
                )
        del self._waiting[effect]
        self._asked[effect.call_id] += not effect.is_optional
        return effect.answer

    def _unexpected(self, tool: str, arguments: str) -> Difference:
        if (tool, arguments) in self._by_call:
            return Difference(f"it asked once too often for {_described(tool, arguments)}")
        if others := [paired(each.arguments, arguments) for each in self._waiting if each.tool == tool]:
            return Difference(f"it asked for {tool} with other arguments", nearest(others))
        return Difference(f"it asked for {_described(tool, arguments)}, which the stored turn did not")

    def first_missing(self) -> Difference | None:
        missing = [effect for effect in self._waiting if not effect.is_optional]
        if not missing:
            return None
        first, more = missing[0], f", nor for {len(missing) - 1:,} more" * (len(missing) > 1)
        return Difference(
            f"it did not ask for {_described(first.tool, first.arguments)} ({first.place}){more}"
        )
