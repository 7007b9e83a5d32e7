"""Each protocol's citations, as `Citation`s. One that has an odd shape is passed over, and costs no reply."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from byref.messages import Citation
from byref.protocols.fields import Fields, field


def moved(citation: Citation, by: int, length: int) -> Citation:
    """The citation with its span moved by some characters, and kept within a text of this length."""
    start = min(max(citation.start + by, 0), length)
    return structs.replace(citation, start=start, end=min(max(citation.end + by, start), length))


def from_anthropic(entries: Any, length: int) -> Iterator[Citation]:
    """Each backs the whole of its text block, which has this length."""
    for entry in objects_in(entries):
        url, title = _text(entry, "url", "source"), _text(entry, "title", "document_title")
        yield Citation(url or None, title, _text(entry, "cited_text"), 0, length)


def from_openai(annotations: Any) -> Iterator[Citation]:
    """Responses has the fields in the annotation itself, and Chat Completions under the annotation's type."""
    for annotation in objects_in(annotations):
        if (kind := _text(annotation, "type")).endswith("citation"):
            entry = annotation.get(kind, annotation)
            end = _number(entry, "end_index", "index")
            start = _number(entry, "start_index", "index")
            title = _text(entry, "title", "filename")
            yield Citation(_text(entry, "url") or None, title, _text(entry, "content"), start, end)


def from_gemini(metadata: list[Any], text: str) -> Iterator[Citation]:
    """The citations in the `groundingMetadata` of all of a response's events."""
    sources: list[Any] = []
    for entry in metadata:  # an event has only the new sources, unless a gateway repeats the earlier ones
        if isinstance(listed := field(entry, "groundingChunks"), list):
            sources += listed[len(sources) :] if listed[: len(sources)] == sources else listed
    data = text.encode(errors="replace")
    for support in (each for entry in metadata for each in objects_in(field(entry, "groundingSupports"))):
        span = _span_of(support.get("segment"), text, data)
        indexes = support.get("groundingChunkIndices")
        for index in indexes if isinstance(indexes, list) else ():
            if type(index) is int and 0 <= index < len(sources) and isinstance(sources[index], dict):
                for source in objects_in([*sources[index].values()]):  # "web", "maps" or "retrievedContext"
                    url, title = _text(source, "uri", "sourceUri"), _text(source, "title")
                    yield Citation(url or None, title, _text(source, "text"), *span)


def _span_of(segment: Any, text: str, data: bytes) -> tuple[int, int]:
    """Gemini counts bytes, and may count them from a later part. So the segment's own words come first."""
    start, end = (
        len(data[: _number(segment, name)].decode(errors="ignore")) for name in ("startIndex", "endIndex")
    )
    words = _text(segment, "text")
    if words and ((found := text.find(words, start)) >= 0 or (found := text.rfind(words)) >= 0):
        return found, found + len(words)
    return start, end


def objects_in(value: Any) -> list[Fields]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _first(entry: Any, names: tuple[str, ...], kind: type) -> Any:
    values = map(entry.get, names) if isinstance(entry, dict) else ()
    return next((value for value in values if type(value) is kind), kind())


def _text(entry: Any, *names: str) -> str:
    return str(_first(entry, names, str))


def _number(entry: Any, *names: str) -> int:
    return int(_first(entry, names, int))
