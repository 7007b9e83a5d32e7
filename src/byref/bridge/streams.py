"""Streams: items to loop over, with `for` or with `async for`, and then a result."""

import asyncio
from collections import deque
from collections.abc import Generator
from typing import Any, Generic, Self, TypeVar

from byref.bridge.loop import background_loop
from byref.bridge.mailbox import Mailbox, Producer, result_of
from byref.bridge.tasks import cancel_and_wait, on_thread_of

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stream(Generic[Item, Result]):
    """The events of a chat's turn, or the chunks of a model's reply, as they come. `result` is the reply.

        stream = chat.stream("Hello")
        for event in stream:
            print(event.type)
        print(stream.result.text)

    Nothing is sent until you begin to read, and a stream can be read once. An error is raised from the loop.
    Leaving the loop early cancels what is still running. To leave it and read on later, use the stream in a
    `with` block: the end of the block then cancels. After `next(stream)`, likewise, only `close()` does.
    """

    def __init__(self, producer: Producer[Result]) -> None:
        self._mailbox = Mailbox(background_loop())
        self._items: Generator[Item, None, None] | None = self._mailbox.serve(producer)
        self._stays_open = False  # Whether it survives the end of a `for` loop.

    def __iter__(self) -> Generator[Item, None, None]:
        items = self._items or (item for item in list[Item]())
        if not self._stays_open:
            self._items = None  # Only the `for` loop refers to the generator now, so `break` closes it.
        return items

    def __next__(self) -> Item:
        self._stays_open = True
        return next(iter(self))

    def __enter__(self) -> Self:
        self._stays_open = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel what is still running, and wait until it has stopped. Closing twice does no harm."""
        if self._items is not None:
            self._items.close()
        elif self._mailbox.task is not None and not self._mailbox.finished:
            self._mailbox.stop()

    @property
    def result(self) -> Result:
        """The final reply. This waits for it, and skips any items that you have not read.

        It raises the error that ended the stream, or `UsageError` if the stream was cancelled first.
        """
        if self._items is not None:
            deque(self._items, maxlen=0)
        return result_of(self._mailbox.task)  # type: ignore[no-any-return]


class _AsyncChannel(Generic[Item, Result]):
    """Joins one task to the coroutine that reads its items."""

    def __init__(self, producer: Producer[Result]) -> None:
        self.producer = producer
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

    async def wait_for_items(self) -> None:
        """Start the task if need be, and return once there is an item, or raise if none will come."""
        if self.task is None and not self.closed:
            self.task = asyncio.create_task(self.producer(self))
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


class _CancellingIterator(Generic[Item]):
    """Iterates over a channel, and cancels its task as soon as nothing refers to the iterator.

    An async generator would not do, since it is closed only some time after a `break`.
    """

    def __init__(self, channel: _AsyncChannel[Item, Any]) -> None:
        self._channel = channel
        self._items = channel.items

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        if not self._items:
            await self._channel.wait_for_items()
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
    """The events of a chat's turn, or the chunks of a model's reply, for `async for`. `result` is the reply.

        stream = chat.stream("Hello")
        async for event in stream:
            print(event.type)
        print(stream.result.text)

    Nothing is sent until you begin to read, and a stream can be read once. An error is raised from the loop.
    Leaving the loop early cancels what is still running. To leave it and read on later, use the stream in an
    `async with` block: the end of the block then cancels. After `anext(stream)`, likewise, `aclose()` does.
    """

    def __init__(self, producer: Producer[Result]) -> None:
        self._channel: _AsyncChannel[Item, Result] = _AsyncChannel(producer)
        self._kept_iterator: _CancellingIterator[Item] | None = None

    def __aiter__(self) -> _CancellingIterator[Item]:
        return self._kept_iterator or _CancellingIterator(self._channel)

    async def __anext__(self) -> Item:
        self._kept_iterator = self.__aiter__()
        return await self._kept_iterator.__anext__()

    async def __aenter__(self) -> Self:
        self._kept_iterator = self.__aiter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Cancel what is still running, and wait until it has stopped. Closing twice does no harm."""
        await self._channel.close()

    @property
    def result(self) -> Result:
        """The final reply, once you have read the stream to its end.

        It raises the error that ended the stream, or `UsageError` if the stream is unfinished or cancelled.
        """
        return result_of(self._channel.task)  # type: ignore[no-any-return]
