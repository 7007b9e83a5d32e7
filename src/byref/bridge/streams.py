"""Work whose items can be looped over, with `for` or with `async for`, and which then has a result."""

import asyncio
from collections import deque
from collections.abc import Generator
from typing import Any, Generic, Self, TypeVar

from byref.bridge.mailbox import Mailbox, Work, background_loop, result_of
from byref.bridge.tasks import cancel_and_wait, on_thread_of

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stream(Generic[Item, Result]):
    """Items to loop over, then a `result`. The work starts with the loop, and leaving it cancels the work."""

    def __init__(self, work: Work[Result]) -> None:
        self._mailbox = Mailbox(background_loop())
        self._items: Generator[Item, None, None] | None = self._mailbox.serve(work)
        self._held = False

    def __iter__(self) -> Generator[Item, None, None]:
        items = self._items or (item for item in list[Item]())
        if not self._held:
            self._items = None  # the loop alone holds it now, so that `break` closes it
        return items

    def __next__(self) -> Item:
        return next(self.__enter__().__iter__())

    def __enter__(self) -> Self:
        self._held = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._items is not None:
            self._items.close()
        elif self._mailbox.task is not None and not self._mailbox.finished:
            self._mailbox.stop()

    @property
    def result(self) -> Result:
        if self._items is not None:
            deque(self._items, maxlen=0)
        return result_of(self._mailbox.task)  # type: ignore[no-any-return]


class _Channel(Generic[Item, Result]):
    """Joins one task to the coroutine that reads its items."""

    def __init__(self, work: Work[Result]) -> None:
        self.work = work
        self.items: deque[Item] = deque()
        self.task: asyncio.Task[Result] | None = None
        self.closed = False
        self.arrived = asyncio.Event()
        self.wanted = asyncio.Event()

    def send(self, items: list[Item]) -> None:
        self.items.extend(items)
        self.wanted.clear()
        self.arrived.set()

    def send_soon(self, item: Item) -> None:
        self.send([item])

    async def caught_up(self) -> None:
        await self.wanted.wait()

    async def refill(self) -> None:
        if self.task is None and not self.closed:
            self.task = asyncio.create_task(self.work(self))
            self.task.add_done_callback(lambda _: self.arrived.set())
        while not self.items:
            if self.closed or self.task is None:
                raise StopAsyncIteration
            if self.task.done():
                self.closed = True
                self.task.result()
                continue
            self.arrived.clear()
            self.wanted.set()
            try:
                await self.arrived.wait()
            except asyncio.CancelledError:
                await self.close()
                raise

    async def close(self) -> None:
        self.closed = True
        if self.task is not None:
            await cancel_and_wait([self.task])
        self.items.clear()


class _Reader(Generic[Item]):
    """Not an async generator, since those are closed only some time after a `break`."""

    def __init__(self, channel: _Channel[Item, Any]) -> None:
        self._channel = channel
        self._items = channel.items

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        if not self._items:
            await self._channel.refill()
        return self._items.popleft()

    def __del__(self) -> None:
        channel, task = self._channel, self._channel.task
        if task is not None and not task.done() and not task.get_loop().is_closed():
            channel.closed = True
            if on_thread_of(task.get_loop()):
                task.cancel()
            else:
                task.get_loop().call_soon_threadsafe(task.cancel)


class AsyncStream(Generic[Item, Result]):
    """`Stream` for `async for`."""

    def __init__(self, work: Work[Result]) -> None:
        self._channel: _Channel[Item, Result] = _Channel(work)
        self._held: _Reader[Item] | None = None

    def __aiter__(self) -> _Reader[Item]:
        return self._held or _Reader(self._channel)

    async def __anext__(self) -> Item:
        self._held = self.__aiter__()
        return await self._held.__anext__()

    async def __aenter__(self) -> Self:
        self._held = self.__aiter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._channel.close()

    @property
    def result(self) -> Result:
        return result_of(self._channel.task)  # type: ignore[no-any-return]
