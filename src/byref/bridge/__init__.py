"""Runs async code for sync callers, and sync code for async ones.

All sync calls share one background event loop. The caller's thread waits at a mailbox, where it
takes events in batches and runs the functions that have to stay on that thread.
"""

from byref.bridge.loop import background_loop
from byref.bridge.mailbox import StreamSender, run
from byref.bridge.streams import AsyncStream, Stream
from byref.bridge.tasks import TimedOut, cancel_and_wait, in_own_task, on_thread_of, within
from byref.bridge.threads import ThreadRunner, call, in_caller, in_worker, in_worker_if, is_async

__all__ = [
    "AsyncStream",
    "Stream",
    "StreamSender",
    "ThreadRunner",
    "TimedOut",
    "background_loop",
    "call",
    "cancel_and_wait",
    "in_caller",
    "in_own_task",
    "in_worker",
    "in_worker_if",
    "is_async",
    "on_thread_of",
    "run",
    "within",
]
