"""What a model request cost, from the table that genai-prices ships. Nothing is fetched."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from byref.messages import Usage

Rate = list[tuple[int, float]]  # dollars a million tokens, each from a size of prompt on, largest size first

_CLOSED_MODEL = re.compile(
    r"(?:[\w-]+/)?(?:gpt-(?!oss)|chatgpt-|codex-|o\d|text-embedding-|claude-|gemini-|grok-)"
)
_OWNERS_ON_HUBS = ("openai", "google", "mistralai", "deepseek-ai", "meta-llama", "moonshotai", "zai-org")
_SPELLINGS = {"x_ai": "x-ai", "gcp.gen_ai": "google"}  # OpenTelemetry's, and the table's


class Destination(NamedTuple):
    """Where a model's requests go. What is not known is None."""

    provider: str | None
    server: str | None  # a URL without its path, query or password
    model: str


def may_have_a_price(destination: Destination) -> bool:
    """False if that is plain without the table, which takes a tenth of a second to load."""
    if destination.provider == "local":
        return True
    is_users_own = not destination.provider and not (destination.server or "").startswith("https:")
    return installed() and not (is_users_own and not _CLOSED_MODEL.match(destination.model))


def cost_now(destination: Destination, usage: Usage, answered_by: str = "") -> float | None:
    """Dollars for one request, or None if that is not known. `answered_by` is the reply's model."""
    if destination.provider == "local":
        return 0.0
    if not may_have_a_price(destination):
        return None
    uncached = max(usage.input_tokens - usage.cached_tokens, 0)
    counts = uncached, usage.cache_write_tokens, usage.cached_tokens, usage.output_tokens
    for model in filter(None, (answered_by, destination.model)):
        if (
            cost := cost_of(model, destination.provider or destination.server, time.time(), *counts)
        ) is not None:
            return cost
    return None


def cost_of(
    model: str, provider: str | None, at: float, uncached: int, written: int, cached: int, output: int
) -> float | None:
    """Dollars, or None if the model has no known price. `written` to the cache is a part of `uncached`.

    The sum is ours because the library's takes longer than all the rest of storing a record.
    """
    known = _rates(model, provider, int(at // 900))  # prices change on a date or at a time of day
    if known is None:
        return None
    cost, rates = known
    written = min(written, uncached)
    for tokens, rate in zip((uncached - written, written, cached, output), rates, strict=True):
        for threshold, price in rate:
            if uncached + cached > threshold:
                cost += tokens * price / 1e6
                break
    return cost


@lru_cache(maxsize=1024)
def _rates(model: str, provider: str | None, quarter_hour: int) -> tuple[float, list[Rate]] | None:
    if (info := _find_model(model, provider)) is None:
        return None
    prices = info.get_prices(datetime.fromtimestamp(quarter_hour * 900, UTC))
    plain = prices.input_mtok
    per_token = [plain, prices.cache_write_mtok, prices.cache_read_mtok]
    rates = [_rate(plain if price is None else price) for price in per_token] + [_rate(prices.output_mtok)]
    return float(prices.requests_kcount or 0) / 1000, rates


def _rate(price: Any) -> Rate:
    tiers = [(tier.start, float(tier.price)) for tier in getattr(price, "tiers", ())]
    return [*sorted(tiers, reverse=True), (-1, float(getattr(price, "base", price) or 0))]


@cache
def installed() -> bool:
    return find_spec("genai_prices") is not None


@lru_cache(maxsize=1024)
def _find_model(model: str, provider: str | None) -> Any:
    """`provider` is a name, the URL of a server, or None if it is not known."""
    if not installed():
        return None
    from genai_prices import Usage as PricedUsage, calc_price

    model = model.removeprefix("models/")  # as Google's API writes it
    if provider is not None and "://" in provider:
        with suppress(LookupError):
            return calc_price(PricedUsage(), model, provider_api_url=provider).model
        # The server may be a gateway, or the user's own. Only a model that its maker alone runs has a price.
        return _find_model(model, None) if _CLOSED_MODEL.match(model) else None
    if provider is None and "/" in model:
        provider, _, model = model.partition("/")
        if provider in _OWNERS_ON_HUBS and not _CLOSED_MODEL.match(model):
            return None  # "openai/gpt-oss-120b" is the model's name on a hub, and says nothing of its server
    provider = _SPELLINGS.get(provider or "", provider)
    # A provider that the table lacks gets no price: a local "mistral-small" costs nothing.
    for name in model, model.removeprefix(f"{provider}/"):
        with suppress(LookupError):
            return calc_price(PricedUsage(), name, provider_id=provider).model
    return None


def provider_in(requested: str | None, used: str | None) -> str | None:
    """The provider that a request's "PROVIDER/MODEL" names, where the reply's model leaves that open."""
    provider, slash, _ = (requested or "").partition("/")
    if not (slash and used) or used.startswith(f"{provider}/") or _CLOSED_MODEL.match(used):
        return None
    return provider
