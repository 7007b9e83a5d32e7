"""Warm processes that run tool files.

A request is one line of JSON on the worker's stdin. An answer is MARK and a line of JSON on its stdout,
and whatever comes before MARK was printed by the tool.
"""

import atexit
import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from byref import bridge
from byref.errors import OutcomeUnknown, UsageError

MAX_IDLE_WORKERS = 32
MAX_ANSWER_BYTES = 256_000_000

Read = Callable[[str], str | None]

_idle: list["_ToolProcess"] = []  # the most recently used is last
_lock = threading.Lock()


class ToolFailed(Exception):
    """A tool file raised, or its process ended."""


def interpreter(file: Path) -> list[str]:
    """The command that starts a worker for the file."""
    here = Path(__file__).parent
    if file.suffix.lower() == ".py":
        return [sys.executable, "-P", str(here / "python_worker.py")]
    if node := shutil.which("node"):
        return [node, str(here / "node_worker.mjs")]
    raise UsageError(f"{file.name} needs Node.js, and there is no `node` on the PATH.")


class _ProcessEnded(ToolFailed, OutcomeUnknown):
    """The tool may have done its work first."""


class _ToolProcess:
    def __init__(self, file: Path, version: tuple[Any, ...]) -> None:
        self.file, self.version = file, version
        self._mark = f"<byref {secrets.token_hex(8)}>".encode()
        self._process = subprocess.Popen(
            [*interpreter(file), str(file), self._mark.decode()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # so that a hung tool can be ended together with its children
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, request: dict[str, Any], read: Read) -> dict[str, Any]:
        printed: list[bytes] = []
        try:
            self._send(request)
            while "read" in (answer := self._receive(printed)):
                try:
                    self._send({"id": answer["id"], "text": read(answer["read"])})
                except UsageError as error:
                    self._send({"id": answer["id"], "error": str(error)})
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self.end()
            raise _ProcessEnded(f"its process ended with status {self._process.returncode}") from None
        except BaseException:
            self.end()
            raise
        return answer | {"printed": b"".join(printed).decode(errors="replace")}

    def _send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def _receive(self, printed: list[bytes]) -> dict[str, Any]:
        assert self._process.stdout is not None
        room = MAX_ANSWER_BYTES
        while line := self._process.stdout.readline(room):
            if (room := room - len(line)) <= 0:
                raise ToolFailed(f"it wrote more than the limit of {MAX_ANSWER_BYTES:,} bytes")
            before, mark, answer = line.partition(self._mark)
            printed.append(before)
            if mark and line.endswith(b"\n"):
                return json.loads(answer)  # type: ignore[no-any-return]
        raise EOFError

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()

    def end(self, wait_seconds: float = 0) -> None:
        """An idle worker leaves when its stdin closes. Any other is killed."""
        assert self._process.stdin is not None and self._process.stdout is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(wait_seconds)
        self.kill()
        self._process.wait()
        self._process.stdout.close()


def _take(file: Path) -> _ToolProcess:
    status = file.stat()
    version = status.st_mtime_ns, status.st_ctime_ns, status.st_size, Path.cwd()
    while True:
        with _lock:
            worker = next((each for each in reversed(_idle) if each.file == file), None)
            if worker is None:
                break
            _idle.remove(worker)
        if worker.version == version and worker.alive:
            return worker
        worker.end()
    return _ToolProcess(file, version)


def _give_back(worker: _ToolProcess) -> None:
    with _lock:
        _idle.append(worker)
        spare = _idle.pop(0) if len(_idle) > MAX_IDLE_WORKERS else None
    if spare:
        spare.end()


async def ask(file: Path, request: dict[str, Any], read: Read) -> dict[str, Any]:
    """Have a worker for the file's present text answer. If this is cancelled, the worker is killed."""
    worker = _take(file)
    try:
        answer = await bridge.in_worker(worker.exchange, request, read)
    except BaseException:
        if worker.alive:
            worker.kill()  # the thread that waits for it then cleans up
        raise
    if answer.get("unloadable"):  # it may be an import that is at fault, so try afresh next time
        worker.end()
    else:
        _give_back(worker)
    if "error" in answer:
        error = ToolFailed(answer["error"])
        error.add_note(answer.get("traceback") or "")
        raise error
    return answer


@atexit.register
def _end_idle_workers() -> None:
    while _idle:
        _idle.pop().end(wait_seconds=1)


def _forget_parents_workers() -> None:
    global _lock
    _lock = threading.Lock()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_workers)
