"""The background event loop, and the mailbox at which a sync caller waits for it."""

import asyncio
import atexit
import contextlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from byref.bridge.tasks import on_thread_of
from byref.bridge.threads import on_thread, waiting
from byref.errors import UsageError

Result = TypeVar("Result")

# A plain wait would sleep through Ctrl-C on Windows, and through `_thread.interrupt_main` anywhere.
INTERRUPT_CHECK_SECONDS = 0.1


class StreamSender(Protocol):
    """Where streamed work sends its items."""

    def send(self, items: list[Any], /) -> None: ...

    def send_soon(self, item: Any, /) -> None:
        """Send it with those that follow at once, since each wake of a reader's thread has a cost."""

    async def caught_up(self) -> None:
        """Return once the reader has taken every item and wants more."""


Work = Callable[[StreamSender], Coroutine[Any, Any, Result]]

_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()
_parents_loops: list[asyncio.AbstractEventLoop | None] = []


def background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _loop_lock:
        if _loop is None:
            loop = _new_loop()
            threading.Thread(target=_serve, args=(loop,), name="byref-loop", daemon=True).start()
            _loop = loop
        return _loop


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop  # for our own loop alone: it takes an eighth off a step

    return uvloop.new_event_loop()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these two out of the loop. The task that raised one still hands it to its caller.
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


@atexit.register
def _close_connections() -> None:
    if _loop is not None:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_loop.shutdown_asyncgens(), _loop).result(timeout=2)


def _forget_parent() -> None:
    global _loop, _loop_lock
    _parents_loops.append(_loop)  # collecting it would unregister sockets that the parent still uses
    _loop, _loop_lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


class Mailbox:
    """Joins one task on a loop to the thread that waits for it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        if on_thread_of(loop):
            raise UsageError(
                "A sync call would block byref's own event loop, which runs async tools and hooks. "
                "Await the async form here: AsyncChat, ainvoke or astream."
            )
        self.loop = loop
        self.queue: SimpleQueue[list[Any] | Callable[[], None] | None] = SimpleQueue()
        self.task: asyncio.Task[Any] | None = None
        self.finished = False
        self._unsent: list[Any] = []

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

    def _submit(self, job: Callable[[], None]) -> None:
        self._flush()
        self.queue.put(job)

    async def caught_up(self) -> None:
        await on_thread(self._submit, lambda: None)

    def serve(self, work: Work[Any]) -> Generator[Any, None, None]:
        try:
            self.loop.call_soon_threadsafe(self._start, work, context=copy_context())
            while True:
                try:
                    mail = self.queue.get(timeout=INTERRUPT_CHECK_SECONDS)
                except Empty:
                    continue
                if mail is None:
                    break
                if isinstance(mail, list):
                    yield from mail
                else:
                    mail()
        finally:
            if not self.finished:
                self.stop()
        if self.task is not None:
            self.task.result()

    def _start(self, work: Work[Any]) -> None:
        waiting.set(self._submit)
        self.task = self.loop.create_task(work(self))
        self.task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[Any] | None) -> None:
        if task is not None and not task.cancelled():
            task.exception()  # if the caller has left, asyncio would log it
        self._flush()
        self.finished = True
        self.queue.put(None)

    def _cancel(self) -> None:
        if self.task is None:
            self._finish(None)
        else:
            self.task.cancel()

    def stop(self) -> None:
        """Cancel the work and wait for it, so that the caller gets control back with all in order."""
        if sys.is_finalizing() or self.loop.is_closed() or self.loop in _parents_loops:
            return
        self.loop.call_soon_threadsafe(self._cancel)
        while not self.finished and not on_thread_of(self.loop):  # the garbage collector can run there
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
            coroutine.close()  # it never started, and Python would warn of that
    return result_of(mailbox.task)  # type: ignore[no-any-return]


def result_of(task: asyncio.Task[Any] | None) -> Any:
    if task is None or not task.done() or task.cancelled():
        raise UsageError("The stream has no result: read it to its end first.")
    return task.result()
