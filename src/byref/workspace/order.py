"""Which earlier calls a call has to wait for."""

import asyncio
from collections import OrderedDict, defaultdict, deque
from typing import Literal

from msgspec import Struct

CallKind = Literal["alone", "concurrent", "read_only"]

WAITS_FOR: dict[CallKind, tuple[CallKind, ...]] = {
    "alone": ("alone", "concurrent", "read_only"),
    "concurrent": ("alone",),
    "read_only": ("alone", "concurrent"),
}


class Ticket(Struct):
    """A call's position in the queue."""

    number: int
    kind: CallKind
    turn: asyncio.Future[None] | None = None  # If the call has to wait, this tells when it may go on.


class CallQueue:
    """Calls join in the order in which they were written, and leave when they have got as far as they can."""

    def __init__(self) -> None:
        self._count = 0
        self._present: defaultdict[CallKind, OrderedDict[int, None]] = defaultdict(OrderedDict)
        self._waiting: defaultdict[CallKind, deque[Ticket]] = defaultdict(deque)

    def join(self, kind: CallKind) -> Ticket:
        self._count += 1
        ticket = Ticket(self._count, kind)
        if self._present and self._is_blocked(ticket):
            ticket.turn = asyncio.get_running_loop().create_future()
            self._waiting[kind].append(ticket)
        self._present[kind][ticket.number] = None
        return ticket

    def leave(self, ticket: Ticket) -> None:
        del self._present[ticket.kind][ticket.number]
        for waiting in self._waiting.values():
            while waiting and not self._is_blocked(waiting[0]):
                turn = waiting.popleft().turn
                if turn is not None and not turn.done():
                    turn.set_result(None)

    def _is_blocked(self, ticket: Ticket) -> bool:
        for kind in WAITS_FOR[ticket.kind]:
            if (present := self._present.get(kind)) and next(iter(present)) < ticket.number:
                return True
        return False
