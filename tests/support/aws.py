"""AWS's side of a request, written from its specifications: event stream frames, and signature version 4."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from urllib.parse import quote


def frame(headers, payload):
    fields = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    data = struct.pack(">II", 16 + len(fields) + len(payload), len(fields))
    data += struct.pack(">I", zlib.crc32(data)) + fields + payload
    return data + struct.pack(">I", zlib.crc32(data))


def bedrock_chunk(event):
    payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "padding"}
    return frame({":message-type": "event", ":event-type": "chunk"}, json.dumps(payload).encode())


def signer_of(path, headers, body, secret):
    """The key's id, the region and the service of a request. None if its signature does not verify."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, signature = re.fullmatch(pattern, headers["authorization"]).groups()
    signed = names.split(";")
    if "host" not in signed or any(name.startswith("x-amz-") and name not in signed for name in headers):
        return None
    lines = "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in signed)
    request = "\n".join(["POST", quote(path), "", lines, names, hashlib.sha256(body).hexdigest()])
    text = ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(request.encode()).hexdigest()]
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    return (key_id, *scope.split("/")[1:3]) if key.hex() == signature else None
