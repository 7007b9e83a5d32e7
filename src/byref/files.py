"""Files for a model to read, and the blocks that hold them in a message.

An image's bytes make an `image_url` block. All else makes a `file` block, whose field `file` is one of

    {"filename": "report.pdf", "file_data": "data:application/pdf;base64,..."}      as on Chat Completions
    {"filename": "report.pdf", "file_url": "https://...", "media_type": "application/pdf"}

No block holds a path. So only a `File` that a program makes from a `Path` reads from the disk.
"""

import binascii
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from byref.errors import UsageError
from byref.reading import MAX_FILE_BYTES, decode, read_bytes

FileKind = Literal["pdf", "text", "image", "audio"]

PDF = "application/pdf"
URL_STARTS = ("https://", "http://", "gs://")

_TYPE_OF_SUFFIX = {
    ".pdf": PDF,
    **{f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp")},
    ".jpg": "image/jpeg",
    **{f".{name}": f"audio/{name}" for name in ("wav", "ogg", "flac", "aac", "aiff")},
    ".mp3": "audio/mpeg",
    ".m4a": "audio/mp4",
    **{f".{name}": f"text/{name}" for name in ("csv", "html", "xml")},
    **dict.fromkeys((".txt", ".md", ".json"), "text/plain"),
}
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
    PDF: rb"(\xef\xbb\xbf)?\s*%PDF-",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\2-\4]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "audio/ogg": rb"OggS\0",
    "audio/flac": rb"fLaC[\0\x80]",
    "audio/aac": rb"\xff[\xf1\xf9]",
    "audio/aiff": rb"FORM....AIF[FC]",
    "audio/mp4": rb"....ftypM4A",
}


def media_type_in(data: bytes) -> str | None:
    """The media type of an image, a PDF or audio, from its first bytes. None for all else."""
    return next((media for media, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)


def kind_of(media_type: str) -> FileKind | None:
    kinds: dict[str, FileKind] = {PDF: "pdf", "text": "text", "image": "image", "audio": "audio"}
    return kinds.get(media_type) or kinds.get(media_type.partition("/")[0])


class File:
    """A PDF, a text, an image or audio, for a model to read. Put it into a message, or return it from a tool.

    Raises `UsageError` if the file is missing, empty, larger than 20 MB or of another kind.

    Args:
        source: The bytes, a `Path` that is read at once, or a URL that the provider fetches. A string is
            never taken for a path.
        name: What the model is told that it is called. By default the last part of the path or the URL.
        media_type: Such as "application/pdf". Only a URL without a telling suffix needs it.
    """

    __slots__ = ("data", "media_type", "name", "url")

    name: str
    """Its name, without a folder."""
    media_type: str
    """Such as "application/pdf". The bytes decide it, where they can."""
    data: bytes
    """Its bytes. Empty for a URL, which byref does not fetch."""
    url: str | None
    """Where the provider fetches it, if it was made from a URL."""

    def __init__(
        self,
        source: bytes | os.PathLike[str] | str,
        *,
        name: str | None = None,
        media_type: str | None = None,
    ) -> None:
        self.data, self.url = b"", None
        if isinstance(source, str):
            self.url = source.strip()
            own_name = _name_in_url(self.url)
        elif isinstance(source, os.PathLike):
            self.data, own_name = read_bytes(Path(source)), Path(source).name
        elif isinstance(source, bytes | bytearray | memoryview):
            self.data, own_name = bytes(source), ""
        else:
            raise UsageError(f"A File is made from bytes, a Path or a URL, not a {type(source).__name__}.")
        self.name = " ".join((name or own_name or "file").split())
        given = (media_type or "").partition(";")[0].strip().lower()
        claimed = given or _type_by_name(own_name) or _type_by_name(self.name)
        self.media_type = self._type_of_url(claimed) if self.url else self._type_of_data(claimed)

    def _type_of_url(self, claimed: str) -> str:
        if not kind_of(claimed):
            raise UsageError(
                f"The URL of {self.name} does not show a PDF, a text, an image or audio. "
                f'If it is one, say so: File(url, media_type="{PDF}").'
            )
        return claimed

    def _type_of_data(self, claimed: str) -> str:
        if not self.data:
            raise UsageError(f"{self.name} is empty.")
        if len(self.data) > MAX_FILE_BYTES:
            raise UsageError(
                f"{self.name} has {len(self.data):,} bytes, and the limit is {MAX_FILE_BYTES:,}."
            )
        if found := media_type_in(self.data):
            return found
        kind, is_binary = kind_of(claimed), b"\0" in self.data[:1024]
        if kind == "audio" and is_binary:  # there are more containers for audio than signatures above
            return claimed
        if kind not in (None, "text"):
            raise UsageError(f"{self.name} is not {claimed}: it starts with {self.data[:20]!r}.")
        if is_binary and not self.data.startswith((b"\xff\xfe", b"\xfe\xff")):  # those begin UTF-16
            raise UsageError(f"{self.name} is no PDF, text, audio, or PNG, JPEG, GIF or WebP image.")
        if not decode(self.data, Path(self.name)).strip():
            raise UsageError(f"{self.name} is empty.")
        return claimed if kind else "text/plain"

    def to_block(self) -> dict[str, Any]:
        """The content block that stands for the file in a message."""
        if self.url:
            fields = {"file_url": self.url, "media_type": self.media_type}
            return {"type": "file", "file": {"filename": self.name, **fields}}
        url = f"data:{self.media_type};base64,{binascii.b2a_base64(self.data, newline=False).decode()}"
        if kind_of(self.media_type) == "image":
            return {"type": "image_url", "image_url": {"url": url}}
        return {"type": "file", "file": {"filename": self.name, "file_data": url}}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and dump_file(self) == dump_file(other)

    def __hash__(self) -> int:
        return hash((self.name, self.url, len(self.data)))

    def __sizeof__(self) -> int:
        return len(self.data) + 200

    def __repr__(self) -> str:
        size = "at a URL" if self.url else f"{len(self.data):,} bytes"
        return f"<File {self.name!r}: {self.media_type}, {size}>"


def _name_in_url(url: str) -> str:
    try:
        if url.lower().startswith(URL_STARTS) and (parts := urlsplit(url)).netloc:
            return PurePosixPath(unquote(parts.path)).name
    except ValueError:
        pass
    raise UsageError(f"{url[:80]!r} is no https, http or gs URL. For a file on disk, write File(Path(...)).")


def _type_by_name(name: str) -> str:
    return _TYPE_OF_SUFFIX.get(PurePosixPath(name).suffix.lower(), "")


def dump_file(file: File) -> list[Any]:
    return [file.url or file.data, file.name, file.media_type]


def load_file(stored: list[Any]) -> File:
    source, name, media_type = stored
    if not isinstance(source, str | bytes):  # a stored path must not be read
        raise ValueError("a stored file holds bytes or a URL")
    return File(source, name=name, media_type=media_type)


class FileBlock(NamedTuple):
    """What a `file` block holds."""

    name: str
    kind: FileKind
    media_type: str
    url: str  # a `data:` URL, unless `is_link`

    @property
    def is_link(self) -> bool:
        return not self.url.startswith("data:")

    @property
    def base64(self) -> str:
        return self.url.partition(",")[2]

    @property
    def size(self) -> int:
        return (len(self.url) - self.url.find(",") - 1) * 3 // 4 - self.url[-2:].count("=")

    def read(self) -> bytes:
        try:
            return binascii.a2b_base64(self.base64)
        except ValueError:
            raise UsageError(f"The data of the file {self.name} is no valid Base64.") from None

    def text(self) -> str:
        return self.read().decode("utf-8-sig", "replace").replace("\r\n", "\n")


def file_in(block: Any) -> FileBlock | None:
    """None for any other block, and for one that only its provider can read, such as an upload's id."""
    match block:
        case {"type": "file", "file": {"file_data": str(url)} as fields} if url.startswith("data:"):
            media_type = url[5:200].partition(";base64,")[0]
        case {"type": "file", "file": {"file_url": str(url), "media_type": str(media_type)} as fields}:
            if not url.lower().startswith(URL_STARTS):
                return None
        case _:
            return None
    kind = kind_of(media_type)
    return FileBlock(str(fields.get("filename") or "file"), kind, media_type, url) if kind else None


def without_files(content: Any) -> Any:
    """A message's content, with a line that describes each file in its place. Images stay."""
    if type(content) is not list:
        return content
    return [_description(file) if (file := file_in(block)) else block for block in content]


def _description(file: FileBlock) -> dict[str, Any]:
    from hashlib import sha256

    if file.is_link:  # without the query, which may hold a signature
        facts = re.sub(r"(?<=//)[^/]*@|[?#].*", "", file.url)
    else:
        facts = f"{file.size:,} bytes, digest {sha256(file.url.encode(errors='replace')).hexdigest()[:12]}"
    return {"type": "text", "text": f"[File {file.name}: {file.media_type}, {facts}]"}
