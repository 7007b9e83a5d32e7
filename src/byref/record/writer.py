"""Masks a run's records and commits them, and corrects those that prove to hold a secret.

A secret is often recognised late. A prompt says "log in with tulip-77", and only the call
`login(password="tulip-77")` shows what that text is. By then the prompt has been recorded.
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from byref.record import wire
from byref.record.masking import encode, mask_record
from byref.record.outbox import Outbox, warn_once
from byref.record.values import prepare
from byref.record.wire import Record
from byref.values.credential_patterns import is_suspect
from byref.values.credentials import KnownSecret, Masker

MAX_CORRECTABLE_BYTES = 8 << 20  # the newest records are kept in memory, up to this size


@dataclass(slots=True)
class _CommittedRecord:
    outbox: Outbox
    latest: bytes  # a record is committed when it starts and again when it ends
    rows: list[int]  # where the outbox has put each version


class RecordWriter:
    """Writes for one run and those nested in it, or for the turns of one chat. Threads may share it."""

    def __init__(self) -> None:
        self.masker = Masker()
        self._committed: dict[tuple[str, str, str], _CommittedRecord] = {}
        self._committed_bytes = 0

    def write(self, record: Record, outbox: Outbox) -> bool:
        """Commit a record. It never raises: False means that the record is lost, with a warning."""
        known = self.masker.known
        try:
            data = prepare(record, self.masker)
            self._keep(wire.key(record), outbox, data, outbox.put(data))
            # This covers what another thread has learned meanwhile too, so no lock is needed.
            self._correct_since(known)
        except Exception:
            warn_once("write", "a record could not be written.", with_traceback=True)
            return False
        return True

    def learn_from_value(self, value: Any) -> None:
        """Learn the secrets of a text or message that is not recorded now, such as a call's arguments."""
        if is_suspect(encode({"value": value})):
            known = self.masker.known
            self.masker.mask(value)
            self._correct_since(known)

    def learn_from(self, other: "RecordWriter") -> None:
        """Mask the other's secrets too, also in what has been committed."""
        known = self.masker.known
        if other is not self and self.masker.learn(other.masker.known.values()):
            self._correct_since(known)

    def _keep(self, key: tuple[str, str, str], outbox: Outbox, data: bytes, row: int | None) -> None:
        rows = [] if row is None else [row]
        if (earlier := self._committed.pop(key, None)) is not None:
            self._committed_bytes -= len(earlier.latest)
            if earlier.outbox is outbox:
                earlier.rows += rows
                rows = earlier.rows
        self._committed[key] = _CommittedRecord(outbox, data, rows)
        self._committed_bytes += len(data)
        if self._committed_bytes > MAX_CORRECTABLE_BYTES * 1.25:
            for oldest in list(self._committed):
                if self._committed_bytes > MAX_CORRECTABLE_BYTES and (
                    gone := self._committed.pop(oldest, None)
                ):
                    self._committed_bytes -= len(gone.latest)

    def _correct_since(self, known: dict[str, KnownSecret]) -> None:
        if self.masker.known is known:
            return
        new = [secret for text, secret in self.masker.known.items() if text not in known]
        rows: dict[Outbox, list[int]] = {}
        for committed in list(self._committed.values()):
            if not any(secret.may_be_in(committed.latest) for secret in new):
                continue
            record = msgspec.json.decode(committed.latest)
            if (masked := mask_record(record, self.masker, committed.latest)) != record:
                # The old version may have left the outbox, or be leaving now. This one replaces it there.
                rows.setdefault(committed.outbox, []).extend(committed.rows)
                data = encode(masked | {"corrected": True})
                self._committed_bytes += len(data) - len(committed.latest)
                committed.latest = data
                if (row := committed.outbox.put(data)) is not None:
                    committed.rows.append(row)
        for outbox, ids in rows.items():
            outbox.overwrite(
                ids, lambda data: encode(mask_record(msgspec.json.decode(data), self.masker, data))
            )
