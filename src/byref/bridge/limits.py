"""Limits how many worker threads are busy at once, in a way that cannot deadlock."""

import asyncio
import time
from collections import deque

MAX_RUNNING = 512
PRESUMED_STUCK_SECONDS = 5.0


class WorkerLimit:
    """Lets `MAX_RUNNING` calls of one event loop run at once. The others wait, in the order they came.

    A call stops counting once it has run for `PRESUMED_STUCK_SECONDS`. It may hang for ever, or be
    waiting for one that has not started yet, and a strict limit would then stop all work for good.
    """

    def __init__(self) -> None:
        self._started_at: dict[object, float] = {}  # The calls that count towards the limit.
        self._queue: deque[tuple[object, asyncio.Future[None]]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def start_if_free(self, call: object) -> bool:
        """Count the call as running and return True, unless it has to wait."""
        if self._queue or len(self._started_at) >= MAX_RUNNING:
            return False
        self._started_at[call] = time.monotonic()
        return True

    async def wait_to_start(self, call: object) -> None:
        """Queue the call, and return once it counts as running."""
        loop = asyncio.get_running_loop()
        may_start = loop.create_future()
        self._queue.append((call, may_start))
        self._timer = self._timer or loop.call_later(0, self._stop_counting_stuck, loop)
        await may_start

    def release(self, call: object) -> None:
        """The call has ended, or nobody waits for it any longer."""
        self._started_at.pop(call, None)
        if self._queue:
            self._start_queued()

    def _start_queued(self) -> None:
        while self._queue and len(self._started_at) < MAX_RUNNING:
            call, may_start = self._queue.popleft()
            if not may_start.cancelled():
                self._started_at[call] = time.monotonic()
                may_start.set_result(None)
        if not self._queue and self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _stop_counting_stuck(self, loop: asyncio.AbstractEventLoop) -> None:
        cutoff = time.monotonic() - PRESUMED_STUCK_SECONDS
        self._started_at = {call: start for call, start in self._started_at.items() if start > cutoff}
        self._timer = loop.call_later(PRESUMED_STUCK_SECONDS / 10, self._stop_counting_stuck, loop)
        self._start_queued()
