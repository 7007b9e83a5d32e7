"""What reading a reply has in common on all protocols. A subclass reads its protocol's events."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

import msgspec

from byref.errors import ModelError, ProviderError, ReplyError
from byref.messages import Chunk, Citation, Reply, ToolCall, Usage
from byref.models.wire.citations import moved
from byref.models.wire.drafts import Draft, Drafts, is_object
from byref.models.wire.faults import parse_body, to_error
from byref.models.wire.native import Part, to_native, without_text
from byref.models.wire.repeats import find_copies
from byref.models.wire.shapes import without_odd_fields
from byref.models.wire.sse import EventSplitter
from byref.models.wire.thoughts import ThoughtFilter, may_hold_thought, thought_in
from byref.protocols.fields import Fields
from byref.values.written_json import MAX_ARGUMENTS_DEPTH, MAX_ARGUMENTS_SIZE

MAX_REPLY_SIZE = 2 * MAX_ARGUMENTS_SIZE
MAX_EVENTS = 3_000_000

_NO_USAGE = Usage(requests=1)
# What reading raises if a field without a declared type holds something unexpected.
_WRONG_SHAPE = (TypeError, AttributeError, ValueError, LookupError, RecursionError)


class ReplyReader:
    """Turns a response's bytes into a reply, as they arrive. It detects whether they are a stream."""

    event_decoder: ClassVar[msgspec.json.Decoder[Any]]
    whole_decoder: ClassVar[msgspec.json.Decoder[Any]]

    earlier: "ReplyReader | None" = None  # the reader of the paused reply that this response continues
    continuation: Fields | None = None  # if the provider has paused the reply, the fields that ask for more
    all_parts: list[Part]  # once the response has ended; those of `earlier` come first
    all_citations: tuple[Citation, ...] = ()  # likewise, with spans in the text of `all_parts`

    def __init__(self, origin: str, names: Mapping[str, str], asked_model: str = "") -> None:
        self.origin = origin
        self.asked_model = asked_model
        self.names = names  # of tools, from the wire's to ours
        self.drafts = Drafts(names)
        self.calls = self.drafts.calls
        self.reasoning: list[str] = []
        # The protocol's own citations, by the text that they are for. None stands for all of the text.
        self.cited: dict[Draft | None, list[Any]] = {}
        self.ending: Literal["", "stop", "length", "refusal"] = ""  # "" until the provider has said
        self.closed = False  # the stream's last event has come
        self.usage = _NO_USAGE
        self.billed: float | None = None
        self.id = self.model = ""
        self.size = 0  # characters of output so far
        self._released = 0  # how many calls the listener has
        self._released_marks: set[object] = set()  # their ids, and their names with their indexes
        self._events = 0
        self._bytes_since_event = 0  # limited too, since a line or a run of comments may never end
        self._body = bytearray()
        self._splitter: EventSplitter | None = None
        self._thought_filter: ThoughtFilter | None = ThoughtFilter()  # None once the answer has begun
        # The first half of a character that was split across events. None until the reply splits one.
        self._half_pair: str | None = None

    def read_events(self, events: list[Any], chunks: list[Chunk]) -> None:
        """Take in decoded events, and add to `chunks` what a listener should get."""
        raise NotImplementedError

    def read_whole(self, body: Any) -> None:
        """Take in a decoded reply that was not streamed."""
        raise NotImplementedError

    def citations_in(self, entries: list[Any], text: str) -> Iterable[Citation]:
        """Read what `cited` holds for one text, with spans in that text."""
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

    @property
    def is_stream(self) -> bool:
        return self._splitter is not None

    def feed(self, data: bytes) -> list[Chunk]:
        """Take in the next bytes, and return what a listener should get of them."""
        if self._splitter is None:
            self._body += data
            if len(self._body) > MAX_REPLY_SIZE:
                raise _endless_reply()
            start = bytes(self._body[:4096]).lstrip(b"\xef\xbb\xbf \t\r\n")
            if start[:1] == b"<" and (len(self._body) > 20_000 or b"</title>" in self._body.lower()):
                raise self._not_a_reply(self._body)
            if start[:1] in (b"", b"{", b"[", b"<"):
                return []
            self._splitter = EventSplitter()
            data = bytes(self._body.removeprefix(b"\xef\xbb\xbf"))
        chunks: list[Chunk] = []
        if lines := self._splitter.feed(data):
            self._bytes_since_event = 0
            try:
                self._read_lines(lines, chunks)
            except _WRONG_SHAPE as error:
                raise self._not_a_reply(b"\n".join(lines)) from error
        else:
            self._bytes_since_event += len(data)
        if self.size + self._bytes_since_event > MAX_REPLY_SIZE or self._events > MAX_EVENTS:
            raise _endless_reply()
        return chunks

    def finish(self) -> Reply:
        """The reply, once the response has ended."""
        try:
            return self._finish()
        except _WRONG_SHAPE as error:
            raise self._not_a_reply(self._body) from error

    def _finish(self) -> Reply:
        if self._splitter is not None:
            self._finish_stream(self._splitter)
        elif not self.ending:
            self._finish_whole(self._body.removeprefix(b"\xef\xbb\xbf"))
        parts = self.parts()
        if self.cited:
            self.all_citations = self._citations()
        if earlier := self.earlier:
            self.all_citations = earlier.all_citations + self.all_citations
            parts = earlier.all_parts + parts
            self.reasoning[:0] = earlier.reasoning
            self.usage += earlier.usage
        self.all_parts = parts
        text = "".join([value for value, _ in parts if type(value) is str])
        reasoning, tagged = self.joined(self.reasoning), ""
        if text and may_hold_thought(text) and (thought := thought_in(text, bool(reasoning))):
            tagged, text = text[: thought.length], text[thought.length :]
            parts = without_text(parts, thought.length)
            if thought.words not in reasoning:  # some servers give it in both places
                reasoning = f"{reasoning}\n\n{thought.words}" if reasoning else thought.words
        citations = self.all_citations
        if citations and tagged:
            citations = tuple(moved(citation, -len(tagged), len(text)) for citation in citations)
        return Reply(
            text=text,
            tool_calls=[value for value, _ in parts if type(value) is ToolCall],
            finish_reason=self.ending or "stop",
            usage=self.usage,
            id=self.id,
            model=self.model,
            reasoning=reasoning,
            citations=citations,
            native=to_native(self.origin, self.asked_model, self.parts_to_send_back(parts), tagged),
            billed=self.billed,
        )

    def _cited_texts(self) -> Iterable[tuple[str, list[Any]]]:
        """Each piece of this response's text, with its entries of `cited`."""
        texts = {draft: self.joined(draft.pieces) for draft in self.drafts.parts if draft.kind == "text"}
        if None in self.cited:
            return [("".join(texts.values()), self.cited[None])]
        return [(text, self.cited.get(draft, [])) for draft, text in texts.items()]

    def _citations(self) -> tuple[Citation, ...]:
        earlier_parts = self.earlier.all_parts if self.earlier else ()
        start = sum(len(value) for value, _ in earlier_parts if type(value) is str)
        citations: list[Citation] = []
        for text, entries in self._cited_texts():
            end = start + len(text)
            citations += [
                moved(moved(each, 0, len(text)), start, end) for each in self.citations_in(entries, text)
            ]
            start = end
        return tuple(dict.fromkeys(citations))

    def parts(self) -> list[Part]:
        copies = find_copies(self.calls) if self.is_stream and len(self.calls) > 1 else ()
        return [
            (
                self._to_call(d) if d.kind == "call" else self.joined(d.pieces) if d.kind == "text" else None,
                d.fields,
            )
            for d in self.drafts.parts
            if d not in copies
        ]

    def parts_to_send_back(self, parts: list[Part]) -> list[Part]:
        return parts

    def add_fragment(
        self, chunks: list[Chunk], index: int | None, id: Any, name: Any, arguments: str
    ) -> Draft:
        """Take in a fragment of a streamed call. If it begins a call, the one before is passed on."""
        count = len(self.calls)
        draft = self.drafts.add_fragment(index, str(id or ""), str(name or ""), arguments)
        self.size += len(arguments) + 1
        # With no text yet, the earlier call's arguments may still come, between those of the new one.
        if 0 < count < len(self.calls) and any(self.calls[count - 1].pieces):
            self.release(chunks, count - 1)
        return draft

    def add_call(self, index: int | None, id: Any, name: Any, arguments: str) -> Draft:
        """Begin a call that is known to be no fragment of another."""
        draft = self.drafts.begin("call", {}, index)
        self.drafts.extend(draft, str(id or ""), str(name or ""), arguments)
        self.size += len(arguments) + 1
        return draft

    def explain_refusal(self, words: Any, chunks: list[Chunk]) -> None:
        """Add the provider's reason to the text, which is where OpenAI's protocols put it."""
        if words and isinstance(words, str):
            has_text = any(draft.kind == "text" and draft.pieces for draft in self.drafts.parts)
            text = f"\n\n{words}" if has_text else words
            self.drafts.begin("text", {}).pieces.append(text)
            chunks.append(Chunk(text))

    def release(self, chunks: list[Chunk], at: int) -> None:
        """Pass on the call at position `at`, if it is whole and cannot be a copy of an earlier one.

        A call that is held back also holds back all later ones, until the reply is complete.
        """
        if at != self._released:
            return
        draft = self.calls[at]
        if (draft.id or (draft.name, draft.index)) in self._released_marks:
            return
        call = self._to_call(draft)
        if call.name and is_object(call.arguments):
            chunks.append(Chunk(tool_calls=(call,)))
            self._released += 1
            self._released_marks.update((draft.id, (draft.name, draft.index), (draft.name, None)))

    def refuse_second_start(self) -> None:
        """A gateway that retries in the middle of a stream would send the calls again, under new ids."""
        if self.calls and not self.ending:
            raise ProviderError("the stream began again before the reply was complete", code="connection")

    def joined(self, pieces: list[str]) -> str:
        text = "".join(pieces)
        return text if self._half_pair is None else _mended(text)

    def _to_call(self, draft: Draft) -> ToolCall:
        arguments = self.joined([draft.arguments()])
        name = self.names.get(draft.name, draft.name)
        return ToolCall(draft.id, name, arguments if arguments.strip() else "{}", draft.problem)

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
        if self._thought_filter is not None and chunks:
            chunks[:] = self._thought_filter.sort(chunks)
            if self._thought_filter.has_answer_begun:
                self._thought_filter = None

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
                return without_odd_fields(
                    json.loads(data.decode(errors="replace"), strict=False), decoder.type
                )
        except RecursionError:
            raise ReplyError(
                f"the reply nests deeper than the limit of {MAX_ARGUMENTS_DEPTH} levels"
            ) from None
        except (ValueError, LookupError):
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


def _endless_reply() -> ReplyError:
    return ReplyError(
        f"the reply does not end: it has passed the limit of {MAX_REPLY_SIZE:,} characters "
        f"or {MAX_EVENTS:,} events"
    )


def _mended(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
