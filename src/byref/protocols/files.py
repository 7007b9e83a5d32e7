"""Which files each protocol takes, and what becomes of the others."""

import json
from typing import NamedTuple

from byref.errors import UsageError
from byref.files import PDF, FileBlock, file_in
from byref.messages import Block, Message

_PLURALS = {"pdf": "PDFs", "text": "texts", "image": "images", "audio": "audio"}


class FileSupport(NamedTuple):
    """What a model can be sent. All take a text's bytes, and `images.py` sees to an image's bytes."""

    name: str  # of who takes them, at the start of a sentence
    as_bytes: tuple[str, ...] = ()  # media types, or how they start
    as_urls: tuple[str, ...] = ()
    schemes: tuple[str, ...] = ("https:", "http:")

    def refusal(self, file: FileBlock) -> str | None:
        """Why the file cannot be sent, if it cannot."""
        takes_bytes = file.media_type.startswith(("text/", "image/", *self.as_bytes))
        if not takes_bytes:
            takes_kind = any(media.startswith(file.kind) for media in self.as_bytes)
            what = f"{file.media_type}, only {' and '.join(self.as_bytes[1:])}" if takes_kind else None
            return f"{self.name} takes no {what or _PLURALS[file.kind]}"
        if file.is_link and not file.media_type.startswith(self.as_urls):
            return f"{self.name} fetches no {_PLURALS[file.kind]} from a URL, so give the bytes"
        if file.is_link and not file.url.lower().startswith(self.schemes):
            return f"{self.name} fetches only https and http URLs"
        return None


SUPPORT = {
    "openai-chat": FileSupport("Chat Completions", (PDF, "audio/wav", "audio/mpeg"), ("image/",)),
    "openai-responses": FileSupport("The Responses protocol", (PDF,), ("image/", "text/", PDF)),
    "anthropic": FileSupport("Anthropic's protocol", (PDF,), ("image/", PDF)),
    "gemini": FileSupport("Gemini", (PDF, "audio/"), ("",), ("https:", "http:", "gs:")),
}


def with_files_fitted(message: Message, support: FileSupport) -> Message:
    """The message with its text files as text. Raises `UsageError` for a file that cannot be sent.

    In a tool's result such a file becomes a note. The call has run, and an error would end the chat for good.
    """
    if type(content := message.get("content")) is not list:
        return message
    return message | {"content": [_fitted(block, support, message["role"] == "tool") for block in content]}


def _fitted(block: Block, support: FileSupport, is_result: bool) -> Block:
    if (file := file_in(block) or _linked_image(block)) is None:
        return block
    if refusal := support.refusal(file):
        if not is_result:
            raise UsageError(f"{file.name} cannot be sent: {refusal}.")
        import logging

        logging.getLogger("byref").warning("A tool's file %r was not sent: %s.", file.name, refusal)
        return {"type": "text", "text": f"[The file {file.name} cannot be shown: {refusal}.]"}
    if file.kind == "text" and not file.is_link:
        name = json.dumps(file.name, ensure_ascii=False)
        return {"type": "text", "text": f"<file name={name}>\n{file.text()}\n</file>"}
    return block


def _linked_image(block: Block) -> FileBlock | None:
    if block.get("type") == "image_url" and (url := block["image_url"]["url"]).startswith("http"):
        return FileBlock("An image", "image", "image/", url)
    return None


def chat_file(file: FileBlock) -> Block:
    if file.kind == "image":
        return {"type": "image_url", "image_url": {"url": file.url}}
    if file.kind == "audio":
        encoding = "wav" if file.media_type == "audio/wav" else "mp3"
        return {"type": "input_audio", "input_audio": {"data": file.base64, "format": encoding}}
    return {"type": "file", "file": {"filename": _pdf_name(file), "file_data": file.url}}


def responses_file(file: FileBlock) -> Block:
    if file.kind == "image":
        return {"type": "input_image", "image_url": file.url, "detail": "auto"}
    if file.is_link:
        return {"type": "input_file", "file_url": file.url}
    return {"type": "input_file", "filename": _pdf_name(file), "file_data": file.url}


def anthropic_file(file: FileBlock) -> Block:
    source = {"type": "url", "url": file.url}
    if not file.is_link:
        source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
    if file.kind == "image":
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": file.name}


def gemini_file(file: FileBlock) -> Block:
    if file.is_link:
        return {"fileData": {"mimeType": file.media_type, "fileUri": file.url}}
    return {"inlineData": {"mimeType": file.media_type, "data": file.base64}}


def _pdf_name(file: FileBlock) -> str:
    """OpenAI may go by the suffix."""
    return file.name if file.name.lower().endswith(".pdf") else f"{file.name}.pdf"
