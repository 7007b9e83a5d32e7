"""The attributes that the GenAI conventions have for a model, a request and a reply. No I/O."""

from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from byref import events
from byref.models.prices import Destination
from byref.models.request import Request
from byref.models.settings import merged
from byref.values.jsonform import encodable

Attributes = dict[str, Any]

_PROVIDER_NAMES = {
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
}
_SETTINGS = ("max_tokens", "temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed")


@lru_cache(maxsize=256)
def model_attributes(destination: Destination, name: str) -> Attributes:
    provider = destination.provider or ("openai" if destination.server else "custom")  # whose protocol it has
    attributes: Attributes = {
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": destination.model,
    }
    if attributes["gen_ai.provider.name"] != destination.provider:
        attributes["byref.provider"] = destination.provider or destination.server or ""
    if name != destination.model:
        attributes["byref.model_requested"] = name
    if destination.server and (url := urlsplit(destination.server)).hostname:
        attributes["server.address"] = url.hostname
        with suppress(ValueError):  # The request itself reports a port that is no number.
            attributes["server.port"] = url.port or (443 if url.scheme == "https" else 80)
    return attributes


def settings_attributes(request: Request) -> Attributes:
    settings = merged(request.model.settings, request.settings)
    attributes = {
        f"gen_ai.request.{name}": settings[name] for name in _SETTINGS if settings.get(name) is not None
    }
    if stop := settings.get("stop"):
        attributes["gen_ai.request.stop_sequences"] = [stop] if isinstance(stop, str) else stop
    return attributes


def reply_attributes(event: events.ReplyFinished, started_at: float) -> Attributes:
    reply, usage = event.reply, event.reply.usage
    optional = {
        "gen_ai.response.id": encodable(reply.id),
        "gen_ai.response.model": encodable(reply.model),
        "gen_ai.response.time_to_first_chunk": event.first_token_at and event.first_token_at - started_at,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    attributes: Attributes = {name: value for name, value in optional.items() if value}
    if reply.billed is not None:
        attributes["gen_ai.usage.cost"] = reply.billed
    return attributes | {
        "gen_ai.response.finish_reasons": (reply.finish_reason,),
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }
