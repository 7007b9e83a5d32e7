"""The embedded model: `Model("local")` and `Model("local/HUB_ID_OR_PATH")`."""

import asyncio
import contextlib
import threading

from byref import bridge
from byref.messages import Chunk, Reply
from byref.models.local.engine import engine_for, unload
from byref.models.local.weights import pending_download
from byref.models.local.writer import ReplyGenerator, settings_of
from byref.models.request import Listener, Request

__all__ = ["pending_download", "respond", "unload"]


async def respond(name: str, request: Request, listener: Listener | None = None) -> Reply:
    """The model's reply. The first request downloads the model if need be, and starts it."""
    settings_of(request)  # refuse a bad one before any download
    loop, stop = asyncio.get_running_loop(), threading.Event()

    def deliver(chunk: Chunk) -> None:
        if listener is not None and not stop.is_set():
            listener.add([chunk])

    def emit(chunk: Chunk) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed since
            loop.call_soon_threadsafe(deliver, chunk)

    def write() -> Reply:
        engine = engine_for(name)
        with engine.reserved(stop):
            return ReplyGenerator(engine, request, emit).write()

    try:
        return await bridge.in_worker(write)
    finally:
        stop.set()
