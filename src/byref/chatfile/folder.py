"""`NAME.chat.d`, the folder beside a chat file: large values, the journal, and the lock."""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

from byref.chatfile.journal import VERSION, Journal, JournalChange, NewerJournal, parse_journal, to_line
from byref.errors import UsageError
from byref.reading import shown
from byref.values.storage import blob_names

JSON_FILE = re.compile(r"[0-9a-f]{16}\.json")
_BLOB_KEY = re.compile(r"[\w-]{1,200}", re.ASCII)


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


class BlobFiles(MutableMapping[str, bytes]):
    """The large pieces of stored values, such as tables in Arrow's format. Each is a file `HASH.blob`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _file(self, key: object) -> Path:
        if not isinstance(key, str) or not _BLOB_KEY.fullmatch(key):  # A damaged key could name any file.
            raise KeyError(key)
        return self._folder / f"{key}.blob"

    def __contains__(self, key: object) -> bool:
        return self._file(key).is_file()

    def __getitem__(self, key: str) -> bytes:
        if key not in self:
            raise KeyError(key)
        return self._file(key).read_bytes()

    def __setitem__(self, key: str, data: bytes) -> None:
        replace_file(self._file(key), data)

    def __delitem__(self, key: str) -> None:
        self._file(key).unlink()

    def __iter__(self) -> Iterator[str]:
        return (file.stem for file in self._folder.glob("*.blob") if _BLOB_KEY.fullmatch(file.stem))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Folder:
    def __init__(self, chat_file: Path) -> None:
        self._chat_file = chat_file
        self.path = chat_file.with_name(f"{chat_file.name}.d")
        self.blobs = BlobFiles(self.path)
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
        name = _name_for(data)
        if not (self.path / name).exists():
            replace_file(self.path / name, data)
        return name

    def get(self, name: str) -> Any:
        """Raises `LookupError` if the value is gone, or is not the one that was stored."""
        file = self.path / name
        with contextlib.suppress(OSError, ValueError, RecursionError):
            if JSON_FILE.fullmatch(name) and file.is_file() and _name_for(data := file.read_bytes()) == name:
                return json.loads(data)
        raise LookupError(name)

    def fetch(self, name: str) -> Any:
        try:
            return self.get(name)
        except LookupError:
            return None

    def keep_only(self, names: set[str]) -> None:
        for file in self.path.iterdir():
            if JSON_FILE.fullmatch(file.name) and file.name not in names:
                file.unlink(missing_ok=True)
        if present := set(self.blobs):
            for key in present.difference(*(blob_names(self.fetch(name)) for name in names)):
                del self.blobs[key]

    def drop_journal(self) -> None:
        with writing(self._journal_file):
            self._journal_file.unlink(missing_ok=True)

    def read_journal(self) -> Journal | None:
        try:
            return parse_journal(self._journal_file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except NewerJournal as newer:
            raise UsageError(
                f"{shown(self._journal_file)} has version {newer.args[0]!r:.20}, and this byref reads up to "
                f"{VERSION}. Upgrade byref."
            ) from None
        except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> UsageError:
        return UsageError(
            f"{shown(self._journal_file)} is damaged ({cause}). To go on from the chat file alone, delete it."
        )

    def write_journal(self, journal: Journal) -> None:
        data = to_line(journal)
        if data != self._written:
            replace_file(self._journal_file, data)
            self._written = data

    def add_to_journal(self, change: JournalChange) -> None:
        self._written = b""
        with writing(self._journal_file), self._journal_file.open("ab") as file:
            file.write(to_line(change))


def _name_for(data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()[:16]}.json"
