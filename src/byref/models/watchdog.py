"""Ends an attempt whose server is silent for too long, or whose reply never ends."""

import asyncio
import math
import time
from contextvars import Context
from typing import Self

ATTEMPT_TIMEOUTS = 10  # One attempt may take this many times `timeout`, even if data keeps coming.
SHORTEST_SLEEP = 0.01  # Otherwise thousands of silent servers would each cause a look at all attempts.


class AttemptTimedOut(TimeoutError):
    """The server was silent for `timeout` seconds, or the whole attempt took too long."""

    def __init__(self, timeout: float, silent: bool) -> None:
        limit = timeout * ATTEMPT_TIMEOUTS
        whole = f"the reply did not end within {limit:g} s ({ATTEMPT_TIMEOUTS} times timeout)"
        super().__init__(f"nothing came for {timeout:g} s (timeout)" if silent else whole)
        self.silent = silent


class Watchdog:
    """Watches all attempts of one event loop with one timer, where aiohttp sets one for every packet."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.attempts: set[WatchedAttempt] = set()
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None
        self._wakes_at = math.inf

    def wake_by(self, moment: float) -> None:
        if moment < self._wakes_at:
            if self._timer is not None:
                self._timer.cancel()
            self._wakes_at, seconds = moment, max(moment - time.monotonic(), SHORTEST_SLEEP)
            # The timer outlives the attempt, so it must not keep a chat alive through its context.
            self._timer = self._loop.call_later(seconds, self._wake, context=Context())

    def _wake(self) -> None:
        self._wakes_at, now = math.inf, time.monotonic()
        for attempt in [attempt for attempt in self.attempts if attempt.deadline <= now]:
            self.attempts.remove(attempt)
            attempt.expire()
        self.wake_by(min((attempt.deadline for attempt in self.attempts), default=math.inf))


class WatchedAttempt:
    """Raises `AttemptTimedOut` in its block."""

    __slots__ = ("_cancelling", "_end", "_expired", "_task", "_timeout", "_watchdog", "last_data_at")

    def __init__(self, watchdog: Watchdog, timeout: float) -> None:
        self.last_data_at = time.monotonic()  # Whoever reads the response keeps this up to date.
        self._watchdog = watchdog
        self._timeout = timeout
        self._end = self.last_data_at + timeout * ATTEMPT_TIMEOUTS
        self._expired: AttemptTimedOut | None = None

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task, self._cancelling = task, task.cancelling()
        self._watchdog.attempts.add(self)
        self._watchdog.wake_by(self.deadline)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._watchdog.attempts.discard(self)
        if self._expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise self._expired

    @property
    def deadline(self) -> float:
        return min(self.last_data_at + self._timeout, self._end)

    def expire(self) -> None:
        self._expired = AttemptTimedOut(self._timeout, silent=self.deadline < self._end)
        self._task.cancel()
