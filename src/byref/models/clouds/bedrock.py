"""Claude on Amazon Bedrock: Anthropic's messages through InvokeModel, streamed in AWS's binary frames."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec
from botocore.eventstream import EventStreamBuffer, ParserError
from msgspec import Raw, Struct

from byref.errors import ProviderError, UsageError
from byref.messages import Chunk
from byref.models.clouds.aws import AwsLogin, region_of
from byref.models.clouds.login import Login, checked_region, shared_login
from byref.models.providers import Bedrock, Provider
from byref.models.request import Request
from byref.models.wire.anthropic import AnthropicReader, AnthropicWriter
from byref.models.wire.faults import fields_of, parse_body
from byref.models.wire.writer import RequestCache, RequestWriter
from byref.protocols.fields import Fields
from byref.protocols.tool_definitions import ANTHROPIC_LIMITS

_VERSION = "bedrock-2023-05-31"
_END_OF_LAST_BLOCK = b"}]}"  # it closes the block, the message's content, and the message
_CACHE_MARK = b',"cache_control":{"type":"ephemeral"}'
_STATUS_OF_EXCEPTION = {"validationException": 400, "throttlingException": 429}  # a retry may help the rest


class _BedrockChunk(Struct, gc=False):
    event: bytes = msgspec.field(name="bytes")


_decode_chunk = msgspec.json.Decoder(_BedrockChunk).decode


class BedrockReader(AnthropicReader):
    _frames: Any = None  # botocore's buffer, once the response has turned out to be a stream
    _has_begun = False

    def feed(self, data: bytes) -> list[Chunk]:
        if not self._has_begun and data.startswith(b"\0"):  # the highest byte of a frame's length
            self._frames = EventStreamBuffer()
        self._has_begun = True
        if self._frames is None:
            return super().feed(data)
        self._frames.add_data(data)
        try:
            events = b"".join([self._to_event(frame.headers, frame.payload) for frame in self._frames])
        except (ParserError, ValueError) as error:
            raise ProviderError(f"the stream is damaged ({error})", code="connection") from None
        return super().feed(events)

    def _to_event(self, headers: Mapping[str, Any], payload: bytes) -> bytes:
        """A frame as the server-sent event that Anthropic would have written."""
        if headers.get(":event-type") == "chunk":
            return b"data:%b\n\n" % _decode_chunk(payload).event.replace(b"\n", b" ")
        if code := headers.get(":exception-type") or headers.get(":error-code"):
            message = headers.get(":error-message") or fields_of(parse_body(payload)).get("message")
            error = {"code": code, "message": message, "status_code": _STATUS_OF_EXCEPTION.get(code)}
            self.fail(error)
        return b""


class BedrockWriter(AnthropicWriter):
    reader_type = BedrockReader
    key_header = "authorization"

    def __init__(self, provider: Provider, model: str) -> None:
        super().__init__(provider, model)
        self.strict_limits = ANTHROPIC_LIMITS
        self.file_support = self.file_support._replace(name="Claude on Bedrock", as_urls=())

    def path(self, base: str, stream: bool) -> str:
        method = "invoke-with-response-stream" if stream else "invoke"
        return f"{base}/model/{quote(self.model, safe=':')}/{method}"

    def write_body(self, request: Request, cache: RequestCache, items: list[Raw], stream: bool) -> Fields:
        body = super().write_body(request, cache, items, stream)
        for field in "model", "stream", "cache_control":
            body.pop(field, None)
        # Older models refuse `cache_control` at the top here. A mark on the last block does the same.
        if cache.role != "assistant" and "cache_control" not in request.settings.get("extra_body", ()):
            start = bytes(items[-1]).removesuffix(_END_OF_LAST_BLOCK)
            body["messages"] = [*items[:-1], Raw(start + _CACHE_MARK + _END_OF_LAST_BLOCK)]
        if beta := super().headers(request, cache).get("anthropic-beta"):
            body["anthropic_beta"] = [beta]
        return {"anthropic_version": _VERSION, **body}

    def _with_settings(self, body: Fields, settings: Mapping[str, Any]) -> Fields:
        ours = body.get("anthropic_beta", ())
        body = super()._with_settings(body, settings)
        if ours:  # those in extra_body go beside ours
            body["anthropic_beta"] = list(dict.fromkeys([*ours, *body.get("anthropic_beta", ())]))
        return body

    def headers(self, request: Request, cache: RequestCache) -> Mapping[str, str]:
        return {}


_writer_for = lru_cache(maxsize=256)(BedrockWriter)


def connect(row: Bedrock, model: str, headers: Mapping[str, str]) -> tuple[RequestWriter, Login]:
    """The model's writer, whose provider has the URL to use, and the login. This reads AWS's files."""
    if "claude" not in model and not model.startswith("arn:"):
        raise UsageError(f"On Bedrock, byref speaks to Claude models only, and {model!r} names none.")
    if "anthropic-beta" in map(str.lower, headers):
        raise UsageError(
            'Bedrock ignores the header anthropic-beta. Give extra_body={"anthropic_beta": [...]}.'
        )
    region = row.region or os.environ.get("AWS_REGION") or region_of(row.profile) or ""
    if region or row.key_required:  # a gateway that is given its own key needs none
        if not region:
            raise UsageError("Bedrock needs a region. Set AWS_REGION, or give provider=Bedrock(region=...).")
        region = checked_region(region, "us-east-1")
    row = row.replace(base_url=row.base_url or f"https://bedrock-runtime.{region}.amazonaws.com")
    if row.profile:  # a profile that is named in the program wins over a key in the environment
        row = row.replace(key_variables=())
    return _writer_for(row, model), shared_login(AwsLogin, row.profile, region, variables=("AWS_",))
