"""`NAME.chat.d`, the folder beside a chat file: large values, the journal, and the lock."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct, field

from byref.errors import UsageError
from byref.messages import Usage
from byref.sources.files import shown

VERSION = 1
BLOB_NAME = re.compile(r"[0-9a-f]{16}\.json")

Fingerprint = tuple[int, int]  # a file's size and CRC


class Journal(Struct, kw_only=True, omit_defaults=True):
    """`state.json`: all of a chat's state that is not in its messages. It does not grow with them."""

    version: int
    references: bool = True
    next_number: Annotated[int, msgspec.Meta(ge=1)] = 1
    usage: Usage = Usage()
    compaction: dict[str, int] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)  # by name, the blobs that no message points to
    names: dict[str, str] = field(default_factory=dict)  # by call id, for calls that have left the history
    missing: dict[str, str] = field(default_factory=dict)
    round: dict[str, Any] | None = None  # the round under way, as in `Chat.state()`
    appending: str | None = None  # text that is on its way into the file
    file: Fingerprint = (0, 0)  # of the text that `round` and `appending` follow
    saved: tuple[int, Fingerprint] | None = None  # where `chat.save` began to write, and the file it left


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{shown(path)} cannot be written: {error.strerror or error}.") from None


def replace_file(path: Path, data: bytes, *, durable: bool = False) -> None:
    """A reader finds the old content or the new, also after a crash. The caller holds the lock."""
    temporary = path.with_name(f".{path.name}.tmp")
    with writing(path):
        try:
            with temporary.open("wb") as file:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copymode(path, temporary)
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            temporary.replace(path)
        except BaseException:
            temporary.unlink(missing_ok=True)
            raise


class Folder:
    def __init__(self, chat_file: Path) -> None:
        self._chat_file = chat_file
        self.path = chat_file.with_name(f"{chat_file.name}.d")
        self._journal_file = self.path / "state.json"
        self._written = b""

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The right to write. The system takes it back from a process that is killed."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / "lock", timeout=0, thread_local=False)
        with writing(self._chat_file):
            self.path.mkdir(mode=0o700, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise UsageError(
                    f"Another run is working on {shown(self._chat_file)}. "
                    "Nothing was changed. Try again after it."
                ) from None
        self._written = b""
        try:
            for leftover in self.path.glob(".*.tmp"):  # of a run that was killed
                leftover.unlink()
            yield
        finally:
            lock.release()

    def put(self, value: Any) -> str:
        """Store JSON under a name made from its content, so that a name never comes to mean another value."""
        data = json.dumps(value).encode()
        name = _blob_name(data)
        if not (self.path / name).exists():
            replace_file(self.path / name, data)
        return name

    def get(self, name: str) -> Any:
        """Raises `LookupError` if the value is gone, or is not the one that was stored."""
        file = self.path / name
        with contextlib.suppress(OSError, ValueError, RecursionError):
            if BLOB_NAME.fullmatch(name) and file.is_file() and _blob_name(data := file.read_bytes()) == name:
                return json.loads(data)
        raise LookupError(name)

    def fetch(self, name: str) -> Any:
        try:
            return self.get(name)
        except LookupError:
            return None

    def keep_only(self, names: set[str]) -> None:
        for file in self.path.iterdir():
            if BLOB_NAME.fullmatch(file.name) and file.name not in names:
                file.unlink(missing_ok=True)

    def drop_journal(self) -> None:
        with writing(self._journal_file):
            self._journal_file.unlink(missing_ok=True)

    def read_journal(self) -> Journal | None:
        try:
            plain = json.loads(self._journal_file.read_bytes())
            if isinstance(plain, dict) and plain.get("version", VERSION) != VERSION:
                raise UsageError(
                    f"{shown(self._journal_file)} has version {plain['version']!r:.20}, and this byref reads "
                    f"{VERSION}. Upgrade byref."
                )
            return msgspec.convert(plain, Journal)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except UsageError:
            raise
        except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> UsageError:
        return UsageError(
            f"{shown(self._journal_file)} is damaged ({cause}). "
            "To go on from the chat file alone, delete it. A call that was under way may then run again."
        )

    def write_journal(self, journal: Journal) -> None:
        data = json.dumps(msgspec.to_builtins(journal)).encode() + b"\n"
        if data != self._written:
            replace_file(self._journal_file, data)
            self._written = data


def _blob_name(data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()[:16]}.json"
