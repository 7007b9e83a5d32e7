"""Server-sent events, cut as bytes: JSON strings may hold characters that `str.splitlines` would cut at."""


class EventSplitter:
    """Takes a stream read by read, and gives the data lines of the events that each read completes."""

    __slots__ = ("last", "pending")

    def __init__(self) -> None:
        self.pending = bytearray()
        self.last = b""  # the latest events as they came, for an error that was sent without "data:"

    def feed(self, data: bytes) -> list[bytes]:
        pending = self.pending
        if pending or not data.endswith(b"\n\n"):
            start = max(len(pending) - 2, 0)
            pending += data
            end = pending.rfind(b"\n\n", start)
            if pending.find(b"\r", max(start, end)) >= 0:
                end = max(end, pending.rfind(b"\n\r", start), pending.rfind(b"\r\r", start))
            if end < 0:
                return []
            data = bytes(pending[: end + 2])
            del pending[: end + 2]
        self.last = data
        lines = []
        for line in data.splitlines():  # quicker than a comprehension for the few lines of a usual read
            if line[:5] == b"data:":
                lines.append(line[5:])
        return lines

    def stray_text(self) -> bytes:
        """The lines at the stream's end that are no part of an event."""
        lines = (self.last + self.pending).splitlines()
        return b"\n".join(
            line for line in lines if not line.startswith((b"data:", b"event:", b"id:", b":"))
        ).strip()


class LineSplitter(EventSplitter):
    """For a stream that has one JSON object on each line."""

    __slots__ = ()

    def feed(self, data: bytes) -> list[bytes]:
        end = data.rfind(b"\n") + 1
        if not end:
            self.pending += data
            return []
        lines = (bytes(self.pending) + data[:end]).splitlines()
        self.pending[:] = data[end:]
        return [line for line in lines if line]

    def stray_text(self) -> bytes:
        return b""
