"""How a sync caller waits for a task on an event loop, and serves that task in the meantime."""

import asyncio
import contextlib
import sys
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from byref.bridge.loop import background_loop, is_inherited
from byref.bridge.tasks import on_thread_of
from byref.bridge.threads import ThreadCall, send_to_caller
from byref.errors import UsageError

Result = TypeVar("Result")

# A wait sleeps through Ctrl-C on Windows, and through `_thread.interrupt_main` anywhere. So the loop wakes
# the thread this often, which costs less than a timeout on each wait.
INTERRUPT_CHECK_SECONDS = 0.1


class StreamSender(Protocol):
    """Where a task sends the items of its stream."""

    def send(self, items: list[Any], /) -> None:
        """Hand these items to the reader now."""

    def send_soon(self, item: Any, /) -> None:
        """Hand the item over once the task next waits, so that several items wake the reader only once."""

    async def caught_up(self) -> None:
        """Return once the reader has taken every item and wants more."""


# An async function that sends the items of a stream, and returns the stream's result.
Producer = Callable[[StreamSender], Coroutine[Any, Any, Result]]


class Mailbox:
    """Joins one task on a loop to the thread that waits for it.

    The task posts three things to the thread: a list of stream items, a function to call, or None at its end.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        if on_thread_of(loop):
            raise UsageError(
                "A sync call would block byref's own event loop, which runs async tools and hooks. "
                "Await the async form here: AsyncChat, ainvoke or astream."
            )
        self.loop = loop
        self.queue: SimpleQueue[list[Any] | ThreadCall | None] = SimpleQueue()
        self.task: asyncio.Task[Any] | None = None
        self.finished = False
        self._unsent: list[Any] = []
        self._alarm: asyncio.TimerHandle | None = None

    def send(self, items: list[Any]) -> None:
        self._flush()
        self.queue.put(items)

    def send_soon(self, item: Any) -> None:
        if not self._unsent:
            self.loop.call_soon(self._flush)
        self._unsent.append(item)

    def _flush(self) -> None:
        if self._unsent:
            items, self._unsent = self._unsent, []
            self.queue.put(items)

    def _send_call(self, thread_call: ThreadCall) -> None:
        self._flush()
        self.queue.put(thread_call)

    async def caught_up(self) -> None:
        # The thread takes its mail in order, so it reaches this call only after all earlier items.
        marker = ThreadCall(lambda: None, self.loop)
        self._send_call(marker)
        await marker.result()

    def serve(self, producer: Producer[Any]) -> Generator[Any, None, None]:
        """Start the task, then yield its items and make its calls on this thread until it ends."""
        try:
            self.loop.call_soon_threadsafe(self._start, producer, context=copy_context())
            while (mail := self.queue.get()) is not None:
                if isinstance(mail, list):
                    yield from mail
                else:
                    mail.run()
                    if mail.error is not None and not isinstance(mail.error, Exception):
                        raise mail.error  # Ctrl-C or an exit belongs to this thread, and cancels the task.
                    mail.wake_task()
                    del mail  # Waiting for the next mail must not keep a large result alive.
        finally:
            if not self.finished:
                self.stop()
        if self.task is not None:
            self.task.result()

    def _start(self, producer: Producer[Any]) -> None:
        send_to_caller.set(self._send_call)
        self.task = self.loop.create_task(producer(self))
        self.task.add_done_callback(self._finish)
        self._alarm = self.loop.call_later(INTERRUPT_CHECK_SECONDS, self._wake_thread)

    def _wake_thread(self) -> None:
        if self.queue.empty():
            self.queue.put([])
        self._alarm = self.loop.call_later(INTERRUPT_CHECK_SECONDS, self._wake_thread)

    def _finish(self, task: asyncio.Task[Any] | None) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        if task is not None and not task.cancelled():
            task.exception()  # If the caller has left, asyncio would log that nobody looked at it.
        self._flush()
        self.finished = True
        self.queue.put(None)

    def _cancel(self) -> None:
        if self.task is None:
            self._finish(None)
        else:
            self.task.cancel()

    def stop(self) -> None:
        """Cancel the task, and wait until it has finished cleaning up."""
        if sys.is_finalizing() or self.loop.is_closed() or is_inherited(self.loop):
            return
        self.loop.call_soon_threadsafe(self._cancel)
        # The garbage collector can close a stream on the loop's own thread, where waiting would never end.
        while not self.finished and not on_thread_of(self.loop):
            with contextlib.suppress(Empty):
                self.queue.get(timeout=INTERRUPT_CHECK_SECONDS)


def run(coroutine: Coroutine[Any, Any, Result], loop: asyncio.AbstractEventLoop | None = None) -> Result:
    """Wait for a coroutine, on the background loop unless another is given. Ctrl-C cancels it."""
    mailbox = None
    try:
        mailbox = Mailbox(loop or background_loop())
        deque(mailbox.serve(lambda _: coroutine), maxlen=0)
    finally:
        if mailbox is None or (mailbox.finished and mailbox.task is None):
            coroutine.close()  # It never started, and Python would warn of that.
    return result_of(mailbox.task)  # type: ignore[no-any-return]


def result_of(task: asyncio.Task[Any] | None) -> Any:
    """What a stream's task returned or raised."""
    if task is None or not task.done() or task.cancelled():
        raise UsageError("The stream has no result: read it to its end first.")
    return task.result()
