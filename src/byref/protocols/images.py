"""Images whose label can be trusted. A provider refuses a wrong one, in every request that holds it."""

import binascii
from collections.abc import Container

from byref.files import media_type_in
from byref.messages import Block

COMMON_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # every provider takes these

_FROM_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n=")


def checked_image(block: Block, accepted: Container[str] = COMMON_TYPES) -> Block:
    """The block, labelled with the type that its bytes have. If that is not accepted, a text that says so.

    Any block but an image with a `data:` URL is returned as it is.
    """
    if block.get("type") != "image_url" or not (url := block["image_url"]["url"]).startswith("data:"):
        return block
    head, _, given = url.partition(",")
    data = given
    if len(data) % 4 or any(character in data for character in "\n\r -_"):
        data = data.translate(_FROM_URL_SAFE)
        data += "=" * (-len(data) % 4)
    media = _media_type(data)
    if media not in accepted:
        return _left_out(media or head[5:].partition(";")[0][:100] or "data")
    if data is given and head == f"data:{media};base64":
        return block
    return {**block, "image_url": {**block["image_url"], "url": f"data:{media};base64,{data}"}}


def _media_type(data: str) -> str | None:
    try:
        start = binascii.a2b_base64(data[:16])
    except ValueError:
        return None
    return "image/heic" if start[4:] == b"ftypheic" else media_type_in(start)


def _left_out(label: str) -> Block:
    import logging

    why = "it is no PNG, JPEG, GIF or WebP image"
    logging.getLogger("byref").warning("A file (%r) was not sent to the model: %s.", label, why)
    return {"type": "text", "text": f"[A file ({label}) cannot be shown: {why}.]"}
