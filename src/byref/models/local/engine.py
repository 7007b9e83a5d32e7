"""Runs a model in a child process, which all threads and event loops share.

A process of its own can be stopped at any moment, keeps the engine's log off our stdout, and turns
running out of memory into an error.
"""

import atexit
import contextlib
import io
import json
import math
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, NamedTuple

from byref import errors
from byref.models.local.template import ChatTemplate
from byref.models.local.weights import folder_of, source_of

STOP_CHECK_SECONDS = 0.05
# On a CPU the engine caches every finished sequence for good, in blocks, at 0.2 MB a token for the default
# model. Only a restart frees them.
MAX_CACHED_TOKENS = 4096
CACHE_BLOCK = 512
_END_OF_TEXT = re.compile(r"</s>|<eos>|<.end.?of.?(text|sentence).>")


class Stopped(Exception):
    """Nobody waits for the reply any more."""


class Generated(NamedTuple):
    text: str
    cut_off: bool
    input_tokens: int
    output_tokens: int


class _EngineProcess:
    def __init__(self, job: str, name: str, folder: Path) -> None:
        # -P: a file in the current folder must not stand in for a library.
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", job, name, str(folder)]
        pipe = subprocess.PIPE
        # Unbuffered, since a buffer's lock would stay held in a forked child.
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
        self.lines: SimpleQueue[bytes] = SimpleQueue()
        self.cached_tokens = 0
        threading.Thread(target=self._read, args=(self.process.stdout,), daemon=True).start()
        threading.Thread(target=self._relay, args=(self.process.stderr,), daemon=True).start()

    def _read(self, answers: IO[bytes]) -> None:
        with answers:
            for line in answers:
                self.lines.put(line)
        self.lines.put(b"")

    def _relay(self, progress: io.RawIOBase) -> None:
        with progress:  # through sys.stderr, so that a notebook shows the download too
            while data := progress.read(65536):
                print(data.decode(errors="replace"), end="", file=sys.stderr, flush=True)

    def send(self, request: Mapping[str, Any]) -> None:
        assert self.process.stdin is not None
        data = memoryview(json.dumps(request).encode() + b"\n")
        with contextlib.suppress(BrokenPipeError):  # `receive` reports the death
            while data:
                data = data[self.process.stdin.write(data) :]

    def receive(self, stop: threading.Event) -> dict[str, Any]:
        while not stop.is_set():
            try:
                line = self.lines.get(timeout=STOP_CHECK_SECONDS)
            except Empty:
                continue
            if not line.endswith(b"\n"):
                raise errors.ProviderError(
                    f"The local engine ended with status {self.process.wait()}. "
                    "If the machine ran out of memory, close other programs or use a smaller model."
                )
            answer: dict[str, Any] = json.loads(line)
            if "error" in answer:
                raise getattr(errors, answer["error"])(answer["message"])
            return answer
        raise Stopped

    def spent(self) -> bool:
        return self.process.poll() is not None or self.cached_tokens >= MAX_CACHED_TOKENS

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdin is not None
        self.process.stdin.close()


class LocalEngine:
    """One model. It generates for one caller at a time, inside `reserved`."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        self._lock = threading.Lock()
        self._worker: _EngineProcess | None = None
        self._stop = threading.Event()

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate.read(self.folder, self.name)

    @contextlib.contextmanager
    def reserved(self, stop: threading.Event) -> Iterator[None]:
        """Wait for our turn and for the model to load. Setting `stop` ends whatever is under way."""
        with self._lock:
            if stop.is_set():
                raise Stopped
            self._stop = stop
            try:
                if self._worker is None or self._worker.spent():
                    if not self.folder.exists():
                        self._start("prepare")
                    self._start("serve")
                yield
            except errors.RequestError:
                raise  # the worker is idle, and fit for the next request
            except BaseException:
                self.close()
                raise

    def _start(self, job: str) -> None:
        self.close()
        self._worker = _EngineProcess(job, self.name, self.folder)
        self._worker.receive(self._stop)

    def generate(
        self,
        prompt: str,
        grammar: str | None,
        settings: Mapping[str, Any],
        on_text: Callable[[str], None] | None = None,
    ) -> Generated:
        """Continue the prompt, within a Lark grammar if there is one."""
        assert self._worker is not None
        constraint = {"grammar": grammar, "grammar_type": "lark"} if grammar else {}
        # A finished grammar yields the end-of-text token, and the engine stops only at the end of a turn.
        stops = [*settings.get("stop_seqs", ()), *filter(_END_OF_TEXT.fullmatch, self.template.tokens)]
        self._worker.send({"prompt": prompt, **constraint, **settings, "stop_seqs": stops or None})
        text = ""
        while "text" in (answer := self._worker.receive(self._stop)):
            text += answer["text"]
            if on_text:
                on_text(text)
        if answer["cached"]:
            self._worker.cached_tokens += (
                math.ceil((answer["input"] + answer["output"]) / CACHE_BLOCK) * CACHE_BLOCK
            )
        return Generated(text, answer["cut_off"], answer["input"], answer["output"])

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.end()


_engines: dict[Path, LocalEngine] = {}
_parents_engines: list[LocalEngine] = []


def engine_for(name: str) -> LocalEngine:
    folder = folder_of(source_of(name))
    return _engines.setdefault(folder, LocalEngine(name, folder))


@atexit.register
def unload() -> None:
    """End every local model's process, to free its memory. The next request starts it again."""
    for engine in list(_engines.values()):
        engine.close()


def _forget_parent() -> None:
    _parents_engines.extend(_engines.values())  # collecting them would warn of processes that still run
    _engines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
