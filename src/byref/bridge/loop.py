"""The background event loop that serves all sync callers, and what becomes of it at exit and at a fork."""

import asyncio
import atexit
import contextlib
import os
import socket
import sys
import threading

_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()
# A forked child keeps these alive, since collecting one would unregister sockets that the parent still uses.
_inherited_loops: list[asyncio.AbstractEventLoop] = []


def background_loop() -> asyncio.AbstractEventLoop:
    """This process's background loop, which starts on first use."""
    global _loop
    with _loop_lock:
        if _loop is None:
            loop = _new_loop()
            threading.Thread(target=_run_forever, args=(loop,), name="byref-loop", daemon=True).start()
            _loop = loop
        return _loop


def is_inherited(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether this is the background loop of a process that we were forked from. No thread runs it here."""
    return loop in _inherited_loops


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop  # It takes an eighth off a step. The program's own loops are left as they are.

    return uvloop.new_event_loop()


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these two out of the loop. The task that raised one still hands it to its caller.
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


@atexit.register
def _close_connections() -> None:
    if _loop is not None:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_loop.shutdown_asyncgens(), _loop).result(timeout=2)


def _reset_in_child() -> None:
    global _loop, _loop_lock
    if _loop is not None:
        _inherited_loops.append(_loop)
    _loop, _loop_lock = None, threading.Lock()
    if "uvloop" in sys.modules:
        atexit.register(_replace_libuv_threads)


def _replace_libuv_threads() -> None:
    """Keep a forked child from crashing as it exits.

    libuv, on which uvloop is built, looks up addresses on threads of its own, and joins them at exit. In a
    child those threads are gone, and joining them is a segmentation fault. The child's first look-up makes
    libuv start new ones in their place. This one only formats a number, so it asks no name server.
    """
    with contextlib.closing(_new_loop()) as loop:
        numeric = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV
        loop.run_until_complete(loop.getnameinfo(("127.0.0.1", 0), numeric))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
