"""The program of a helper process, which drives one Monty worker for its owner.

Monty's client does not survive a fork, and holds the GIL while it converts values, so it is kept out of the
user's process. This file runs as a script and imports nothing of byref, to start quickly.

Requests and replies are pickled tuples on standard input and output:

    ping()                                                   "ready"
    start(settings, prelude, source), then the variables     the code runs up to its next reply
    resume(outcome of the function)                          likewise
    park()                                                   parked(snapshot), and the helper is free
    restore(settings, snapshot)                              no reply; `resume` comes next
    end()                                                    no reply

When code has run, the reply is the text that it printed, and one of call(name, args, kwargs), done(value) and
failed(type of error, message, line and column).
"""

import contextlib
import gc
import os
import pickle
import signal
import sys
import threading
import time
from typing import Any

import msgspec
import pydantic_monty as monty

OWNER_CHECK_SECONDS = 0.2
SOURCE_FILE = "<python-input-2>"  # Monty numbers what it is fed: the prelude, the variables, the source
Reply = tuple[Any, ...]


class MontyRun:
    """One run of code."""

    def __init__(self, pool: monty.Monty, settings: dict[str, Any]) -> None:
        self._session = pool.checkout(limits=settings["limits"], os_policy=settings["os_policy"]).__enter__()
        self._room_to_print: int = settings["max_printed"]
        self._printed: list[str] = []
        self._paused: Any = None

    def _print(self, stream: str, text: str) -> None:
        if self._room_to_print > 0:
            self._printed.append(text[: self._room_to_print])
            self._room_to_print -= len(text)

    def take_printed(self) -> str:
        text, self._printed = "".join(self._printed), []
        return text

    def start(self, prelude: str, source: str, variables: dict[str, Any]) -> Reply:
        self._session.feed_run(prelude)
        texts = {name: text for name, value in variables.items() if (text := _exact_json(value))}
        decoding = "\n".join(f"{name} = _byref_json.loads({name})" for name in texts)
        self._session.feed_run(decoding or "pass", inputs=variables | texts)
        return self._run_on(self._session.feed_start(source, print_callback=self._print))

    def resume(self, outcome: Any) -> Reply:
        return self._run_on(self._paused.resume(outcome))

    def park(self) -> Reply:
        return "parked", self._paused.dump()

    def restore(self, snapshot: bytes) -> None:
        self._paused = self._session.load_snapshot(snapshot, print_callback=self._print)

    def end(self) -> None:
        with contextlib.suppress(monty.MontyError):
            self._session.__exit__(None, None, None)
        self._paused = None

    def _run_on(self, state: Any) -> Reply:
        while not isinstance(state, monty.MontyComplete):
            name = getattr(state, "function_name", None)
            if name == "_byref_call":
                self._paused = state
                return "call", *state.args
            if name != "import" and getattr(state, "is_os_function", False):
                state = state.resume({"exception": PermissionError(f"{name} is not available")})
            else:
                state = state.resume_auto()  # nothing is offered, so the name or the module is not found
        return "done", state.output


def _exact_json(value: Any) -> str | None:
    """The JSON of a container that JSON holds exactly. Monty reads that several times as fast as objects."""
    if not isinstance(value, list | dict):
        return None
    try:
        for part in (value[:1] if isinstance(value, list) else [], value):  # one row often settles it
            text = msgspec.json.encode(part)
            if msgspec.json.decode(text) != part:
                return None
    except (TypeError, ValueError, OverflowError, msgspec.MsgspecError):
        return None
    return text.decode()


def _failure(error: Exception) -> Reply:
    if isinstance(error, monty.MontyCrashedError):
        return (
            "failed",
            *(("TimeoutError", "time limit exceeded") if error.timed_out else ("crash", "")),
            None,
        )
    if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
        places = [(at.line, at.column - 1) for at in error.traceback() if at.filename == SOURCE_FILE]
        kind = type(error.exception()).__name__
        return "failed", kind, error.display("msg")[:1000], places[-1] if places else None
    return "failed", type(error).__name__, str(error)[:1000], None


def _receive() -> tuple[Any, Any]:
    """The classes of data and the request, as `messages` writes them."""
    unpickler = pickle.Unpickler(sys.stdin.buffer)
    return unpickler.load(), unpickler.load()


def _send(classes: Any, reply: Any) -> None:
    pickler = pickle.Pickler(sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
    pickler.dump(classes)
    pickler.fast = True
    pickler.dump(reply)
    sys.stdout.buffer.flush()


def _serve(pool: monty.Monty) -> None:
    while True:
        classes, (kind, *details) = _receive()
        if kind == "ping":
            _send(classes, "ready")
            continue
        if kind in ("start", "restore"):
            run = MontyRun(pool, details.pop(0))
        if kind == "start":
            details.append(_receive()[1])
        try:
            reply = getattr(run, kind)(*details)
        except (monty.MontyError, RecursionError, TypeError, ValueError) as error:
            if kind == "restore":
                raise
            reply = _failure(error)
        if reply is not None:
            _send(classes, (run.take_printed(), reply))
            if reply[0] != "call":
                run.end()
        del details, reply  # an idle helper holds no data


def _end_with_worker() -> None:
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)  # this takes the Monty worker along
    os._exit(0)


def _watch_owner(owner: int) -> None:
    while os.getppid() == owner:
        time.sleep(OWNER_CHECK_SECONDS)
    _end_with_worker()


def main(owner: int) -> None:
    gc.set_threshold(1_000_000)  # data has no cycles, and looking for them is slow
    if sys.platform != "win32":  # there a process keeps its parent's id, and the closed pipe has to do
        threading.Thread(target=_watch_owner, args=(owner,), daemon=True).start()
    try:
        pool = monty.Monty(max_processes=1).__enter__()
    except Exception as error:
        sys.exit(str(error))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        _serve(pool)
    finally:
        _end_with_worker()


if __name__ == "__main__":
    main(int(sys.argv[1]))
