"""What reading a reply has in common on all protocols. A subclass reads its protocol's events."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from byref.errors import ModelError, ProviderError, ReplyError
from byref.messages import MAX_ARGUMENTS_DEPTH, MAX_ARGUMENTS_SIZE, Chunk, Reply, ToolCall, Usage, parse_json
from byref.models.wire.faults import parse_body, to_error
from byref.models.wire.native import Fields, Part, to_native
from byref.models.wire.sse import EventSplitter

MAX_REPLY_SIZE = 2 * MAX_ARGUMENTS_SIZE
MAX_EVENTS = 3_000_000
MAX_PARTS = 20_000

_NO_USAGE = Usage()
_MISSHAPEN = (TypeError, AttributeError, ValueError)  # from open-ended fields, which have no declared type


class Draft:
    """A part of the reply while it arrives: "text", a "call", or "raw" fields."""

    __slots__ = ("fields", "id", "kind", "name", "pieces", "problem")

    def __init__(self, kind: str, fields: Fields, id: str = "", name: str = "") -> None:
        self.kind, self.fields, self.id, self.name = kind, fields, id, name
        self.pieces: list[str] = []  # of the text, or of the call's arguments
        self.problem: str | None = None


class Reader:
    """Takes a response read by read, and sees for itself whether it is a stream or one document."""

    event_decoder: ClassVar[msgspec.json.Decoder[Any]]
    whole_decoder: ClassVar[msgspec.json.Decoder[Any]]

    def __init__(self, origin: str, names: Mapping[str, str]) -> None:
        self.origin = origin
        self.names = names  # of tools, from the wire's to ours
        self.drafts: list[Draft] = []
        self.calls: list[Draft] = []
        self.reasoning: list[str] = []
        self.ending = ""  # "stop", "length" or "refusal", once the provider has said
        self.closed = False  # the stream's last event has come
        self.usage = _NO_USAGE
        self.id = self.model = ""
        self.size = 0  # characters of output so far
        self._released = 0
        self._events = 0
        self._idle = 0  # bytes since the last event: an endless line, or endless comments
        self._body = bytearray()
        self._splitter: EventSplitter | None = None
        self._half_pair: str | None = None  # None until the reply turns out to need mending

    def read_events(self, events: list[Any], chunks: list[Chunk]) -> None:
        """Take in decoded events, and add to `chunks` what a listener should get."""
        raise NotImplementedError

    def read_whole(self, body: Any) -> None:
        """Take in a decoded reply that was not streamed."""
        raise NotImplementedError

    def is_whole_without_reason(self) -> bool:
        """Is a stream that never said why it ended a reply? Gateways add a last event to a cut one, too."""
        return False

    def fail(self, body: Any, status: int | None = None) -> None:
        """Take in an error."""
        raise to_error(body, status)

    def refused(self, status: int, body: bytes) -> None:
        """Take in a response with an error status. Raises, unless it holds a reply after all."""
        self.fail(parse_body(body), status)

    def feed(self, data: bytes) -> list[Chunk]:
        if self._splitter is None:
            self._body += data
            self._check_size(len(self._body))
            start = bytes(self._body[:4096]).lstrip(b"\xef\xbb\xbf \t\r\n")
            if start[:1] == b"<" and (len(self._body) > 20_000 or b"</title>" in self._body.lower()):
                raise self._not_a_reply(self._body)
            if start[:1] in (b"", b"{", b"[", b"<"):
                return []
            self._splitter = EventSplitter()
            data = bytes(self._body.removeprefix(b"\xef\xbb\xbf"))
        chunks: list[Chunk] = []
        if lines := self._splitter.feed(data):
            self._idle = 0
            try:
                self._read_lines(lines, chunks)
            except _MISSHAPEN as error:
                raise self._not_a_reply(b"\n".join(lines)) from error
        else:
            self._idle += len(data)
        self._check_size(self.size + self._idle)
        return chunks

    def finish(self) -> Reply:
        """The reply, once the response has ended."""
        try:
            return self._finish()
        except _MISSHAPEN as error:
            raise self._not_a_reply(self._body) from error

    def _finish(self) -> Reply:
        if self._splitter is not None:
            self._finish_stream(self._splitter)
        elif not self.ending:
            self._finish_whole(self._body.removeprefix(b"\xef\xbb\xbf"))
        parts = self.parts()
        return Reply(
            text="".join([value for value, _ in parts if type(value) is str]),
            tool_calls=[value for value, _ in parts if type(value) is ToolCall],
            finish_reason=self.ending,
            usage=self.usage,
            id=self.id,
            model=self.model,
            reasoning=self.joined(self.reasoning),
            native=self.native(parts),
        )

    def parts(self) -> list[Part]:
        return [
            (
                self._to_call(d) if d.kind == "call" else self.joined(d.pieces) if d.kind == "text" else None,
                d.fields,
            )
            for d in self.drafts
        ]

    def native(self, parts: list[Part]) -> Fields | None:
        return to_native(self.origin, parts)

    def begin(self, kind: str, fields: Fields, id: str = "", name: str = "") -> Draft:
        """Add a part to the reply."""
        draft = Draft(kind, fields, id, name)
        self.drafts.append(draft)
        self.size += 1
        if kind == "call":
            self.calls.append(draft)
        if len(self.drafts) > MAX_PARTS:
            raise ReplyError(f"the reply has passed the limit of {MAX_PARTS:,} calls and blocks")
        return draft

    def release(self, chunks: list[Chunk], at: int) -> None:
        """Pass on the call at position `at`, if it is whole. One that is not holds back all later ones."""
        if at == self._released:
            call = self._to_call(self.calls[at])
            if call.name and is_object(call.arguments):
                chunks.append(Chunk(tool_calls=(call,)))
                self._released += 1

    def joined(self, pieces: list[str]) -> str:
        text = "".join(pieces)
        return text if self._half_pair is None else _mended(text)

    def _to_call(self, draft: Draft) -> ToolCall:
        arguments = self.joined(draft.pieces)
        name = self.names.get(draft.name, draft.name)
        return ToolCall(str(draft.id), str(name), arguments if arguments.strip() else "{}", draft.problem)

    def _check_size(self, size: int) -> None:
        if size > MAX_REPLY_SIZE or self._events > MAX_EVENTS:
            raise ReplyError(
                f"the reply does not end: it has passed the limit of {MAX_REPLY_SIZE:,} characters "
                f"or {MAX_EVENTS:,} events"
            )

    def _read_lines(self, lines: list[bytes], chunks: list[Chunk]) -> None:
        self._events += len(lines)
        while lines and len(lines[-1]) < 12 and lines[-1].strip() == b"[DONE]":
            self.closed = True
            lines.pop()
        try:
            events = self.event_decoder.decode_lines(b"\n".join(lines))
        except (ValueError, RecursionError):
            events = self._decode_each(lines)
        self.read_events(events, chunks)
        if self._half_pair is not None:
            chunks[:] = map(self._mend_chunk, chunks)

    def _decode_each(self, lines: list[bytes]) -> list[Any]:
        events = []
        for line in map(bytes.strip, lines):
            if line == b"[DONE]":
                self.closed = True
                break
            if line not in (b"", b"null", b"ping", b"keep-alive"):
                events.append(self._decode(self.event_decoder, line))
        return events

    def _decode(self, decoder: msgspec.json.Decoder[Any], data: bytes | bytearray) -> Any:
        try:
            try:
                return decoder.decode(data)
            except ValueError:  # `json` also takes the halves of a character that was split across events
                self._half_pair = self._half_pair or ""
                return msgspec.convert(json.loads(data.decode(errors="replace")), decoder.type, strict=False)
        except RecursionError:
            raise ReplyError(
                f"the reply nests deeper than the limit of {MAX_ARGUMENTS_DEPTH} levels"
            ) from None
        except ValueError:
            pass
        raise self._not_a_reply(data)

    def _mend_chunk(self, chunk: Chunk) -> Chunk:
        if not chunk.delta:
            return Chunk("", _mended(chunk.reasoning), chunk.tool_calls)
        text, self._half_pair = f"{self._half_pair}{chunk.delta}", ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._half_pair = text[:-1], text[-1]
        return Chunk(_mended(text))

    def _finish_whole(self, body: bytearray) -> None:
        self.read_whole(self._decode(self.whole_decoder, body))
        if not self.ending:
            raise self._not_a_reply(body)

    def _finish_stream(self, splitter: EventSplitter) -> None:
        stray = b"" if self.ending else splitter.stray_text()
        if splitter.pending and not self.closed:  # the last event may lack its blank line, or be cut
            lines = splitter.feed(b"\n\n")
            if lines and lines[-1].rstrip().endswith((b"}", b"[DONE]")):
                self._read_lines(lines, [])
        if self.ending:
            return
        if stray.startswith((b"{", b"[")):
            raise to_error(parse_body(stray))
        if stray and not self._events:
            raise self._not_a_reply(stray)
        if not self.is_whole_without_reason():
            raise ProviderError("the stream ended before the reply was complete", code="connection")
        self.ending = "stop"

    def _not_a_reply(self, data: bytes | bytearray) -> ModelError:
        body = parse_body(bytes(data))
        if isinstance(body, dict) and body.keys() & {"error", "message", "detail"}:
            return to_error(body)
        if data.lstrip().startswith(b"<"):
            return ProviderError(f"it sent {body}. Check base_url.", retryable=False)
        return ProviderError(f"it sent something that is not a reply in this protocol: {body or 'nothing'}")


def is_object(text: str) -> bool:
    try:
        return isinstance(parse_json(text), dict)
    except ValueError:
        return False


def _mended(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def arguments_text(arguments: Any) -> str:
    """Arguments as text, whether they came as that or as an object."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else _dump(arguments)


_dump = json.JSONEncoder(ensure_ascii=False).encode
