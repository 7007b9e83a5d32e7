"""Takes a turn's events to the `on_event` functions, in order, and to its stream if it has one."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any

from byref import bridge
from byref.events import Event


class Listeners:
    """It stands where a stream's sender does, so no request or effect starts until they have caught up."""

    def __init__(
        self,
        functions: Sequence[Callable[[Event], Any]],
        stream: bridge.StreamSender | None,
    ) -> None:
        self._functions = functions
        self._stream = stream
        self._waiting: list[Event] = []
        self._delivery: asyncio.Task[None] | None = None
        self._failure: Exception | None = None
        self._context = copy_context()  # Otherwise they would run in that of the tool whose event came first.

    def send(self, items: list[Event], /) -> None:
        self._add(items)
        if self._stream is not None:
            self._stream.send(items)

    def send_soon(self, item: Event, /) -> None:
        self._add([item])
        if self._stream is not None:
            self._stream.send_soon(item)

    async def caught_up(self) -> None:
        """Raises the first error of a function."""
        await self._delivered()
        if self._stream is not None:
            await self._stream.caught_up()

    async def _delivered(self) -> None:
        while self._delivery is not None:
            await asyncio.wait([self._delivery])
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        """They get the last events too, unless the turn was cancelled. Its own error outranks theirs."""
        try:
            if kind is None:
                await self._delivered()
            elif issubclass(kind, Exception):
                with contextlib.suppress(Exception):
                    await self._delivered()
        finally:
            await bridge.cancel_and_wait([self._delivery] if self._delivery else [])

    def _add(self, events: list[Event]) -> None:
        self._waiting += events
        if self._delivery is None:
            self._delivery = asyncio.get_running_loop().create_task(self._deliver(), context=self._context)

    async def _deliver(self) -> None:
        try:
            while self._waiting:
                events, self._waiting = self._waiting, []
                for function in self._functions:
                    await self._deliver_to(function, iter(events))
        finally:
            self._delivery = None

    async def _deliver_to(self, function: Callable[[Event], Any], events: Iterator[Event]) -> None:
        # A plain function gets many events in one switch of threads. The caller's thread may be in a tool.
        thread = None if bridge.is_async(function) else bridge.in_worker
        while waiting := await bridge.call(partial(self._call_until_one_waits, function, events), thread):
            try:
                await waiting[0]
            except Exception as error:
                self._failure = self._failure or error

    def _call_until_one_waits(self, function: Callable[[Event], Any], events: Iterator[Event]) -> list[Any]:
        for event in events:
            try:
                if inspect.isawaitable(outcome := function(event)):
                    return [outcome]
            except Exception as error:  # It still gets the later events, as the other functions do.
                self._failure = self._failure or error
        return []
