"""A message's text, images and files, in the shape of each protocol. `with_files_fitted` comes first."""

from byref.errors import UsageError
from byref.files import file_in
from byref.messages import Block, Content
from byref.protocols.fields import Fields
from byref.protocols.files import anthropic_file, chat_file, gemini_file, responses_file
from byref.protocols.images import COMMON_TYPES, checked_image

_GEMINI_TYPES = (*COMMON_TYPES, "image/heic", "application/pdf")


def chat_content(content: Content) -> Content:
    return content if isinstance(content, str) else chat_blocks(content)


def chat_blocks(content: list[Block]) -> list[Block]:
    return [chat_file(file) if (file := file_in(block)) else checked_image(block) for block in content]


def responses_content(content: Content) -> str | list[Fields]:
    if isinstance(content, str):
        return content
    parts: list[Fields] = []
    for block in map(checked_image, content):
        if block.get("type") == "text":
            parts.append({"type": "input_text", "text": block["text"]})
        elif file := file_in(block):
            parts.append(responses_file(file))
        else:
            url, detail = _url_of(block), block["image_url"].get("detail", "auto")
            parts.append({"type": "input_image", "image_url": url, "detail": detail})
    return parts


def anthropic_content(content: Content | None) -> list[Fields]:
    """Blank text is left out, since Anthropic refuses it."""
    blocks: list[Fields] = []
    for block in _blocks_of(content, COMMON_TYPES):
        if block.get("type") == "text":
            blocks += [{"type": "text", "text": block["text"]}] if block["text"].strip() else []
        elif file := file_in(block):
            blocks.append(anthropic_file(file))
        else:
            media, data = _image_of(block)
            source = {"type": "base64", "media_type": media, "data": data}
            blocks.append({"type": "image", "source": source if media else {"type": "url", "url": data}})
    return blocks


def gemini_content(content: Content | None) -> list[Fields]:
    parts: list[Fields] = []
    for block in _blocks_of(content, _GEMINI_TYPES):
        if block.get("type") == "text":
            parts += [{"text": block["text"]}] if block["text"] else []
            continue
        if file := file_in(block):
            parts.append(gemini_file(file))
            continue
        media, data = _image_of(block)
        if media:
            parts.append({"inlineData": {"mimeType": media, "data": data}})
        else:
            from mimetypes import guess_type

            parts.append({"fileData": {"mimeType": guess_type(data)[0] or "image/jpeg", "fileUri": data}})
    return parts


def _blocks_of(content: Content | None, image_types: tuple[str, ...]) -> list[Block]:
    if isinstance(content, list):
        return [checked_image(block, image_types) for block in content]
    return [{"type": "text", "text": content or ""}]


def _url_of(block: Block) -> str:
    if block.get("type") != "image_url":
        raise UsageError(f"This protocol cannot take that {block.get('type')!r} block. Give a File.")
    url: str = block["image_url"]["url"]
    return url


def _image_of(block: Block) -> tuple[str | None, str]:
    """An image's media type and base64 data, or None and its URL."""
    if not (url := _url_of(block)).startswith("data:"):
        return None, url
    head, _, data = url.partition(",")
    return head[5:].partition(";")[0], data
