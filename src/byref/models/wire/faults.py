"""Sorts a provider's error, from a response or from inside a stream, by who has to act."""

import json
import re
from typing import Any

from byref.errors import (
    AuthError,
    ContextOverflowError,
    ModelError,
    ProviderError,
    RateLimitError,
    RequestError,
)

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input|request) (is )?too (long|large)|request_too_large"
    r"|maximum (model|prompt) length|input token count.{0,30}exceeds|reduce the length of the messages"
    r"|too large for model|input tokens exceed",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API key not valid|API key expired|API_KEY_INVALID")
# These come as HTTP 429, but no wait of minutes helps.
_NO_QUOTA = re.compile(
    r"insufficient[ _](quota|balance|credits)|spend(ing)?[ _](limit|cap)|quotaId': '\w*PerDay", re.IGNORECASE
)
_LARGER_THAN_RATE_LIMIT = "Request too large for"
# OpenAI has many codes of these families, and gives them under HTTP 200.
_REFUSED_INPUT = re.compile(r"image|policy|data_residency")
_WAIT = re.compile(r"""retryDelay['"]: ['"](\d+(?:\.\d+)?)s""")

# An error inside a stream has no HTTP status of its own.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "exceed_context_size_error": 400,
    "content_filter": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}


def parse_body(body: bytes) -> Any:
    """An error's body as JSON if it is that, else as its words."""
    text = body.decode("utf-8-sig", "replace").strip()
    try:
        return json.loads(text.removeprefix("data:"))
    except (ValueError, RecursionError):
        if text.startswith("<"):
            title = re.search(r"(?i)<(?:title|h1)[^<>]*>([^<]+)", text[:20_000])
            return "an HTML page, not a model's reply" + (f": {' '.join(title[1].split())}" if title else "")
        return text


def fields_of(body: Any) -> dict[str, Any]:
    """The object that holds the message, wherever this provider keeps it."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": body}


def to_error(body: Any, status: int | None = None) -> ModelError:
    """The exception for an error body. `status` is None if the error came under HTTP 200."""
    fields = fields_of(body)
    message = str(fields.get("message") or fields.get("detail") or "")
    message = message or (json.dumps(fields) if "message" not in fields else "no reason given")
    if isinstance(upstream := fields.get("metadata"), dict) and upstream.get("raw"):  # OpenRouter
        message += f" ({upstream['raw']})"
    details = fields.get("details")
    labels = [details.get("error_code")] if isinstance(details, dict) else []
    labels += [fields.get(key) for key in ("error_code", "code", "status", "type", "status_code")]
    names = [label for label in labels if isinstance(label, str) and label not in ("", "error")]
    code = names[0] if names else None
    if status is None:
        numbers = [int(str(label)) for label in labels if re.fullmatch(r"[45]\d\d", str(label))]
        numbers += [_STATUS_OF_CODE[name] for name in names if name in _STATUS_OF_CODE]
        numbers += [400 for name in names if _REFUSED_INPUT.search(name)]
        status = numbers[0] if numbers else None
    else:
        message = f"HTTP {status}: {message}"

    kind: type[ModelError] = ProviderError
    if status == 429 and _LARGER_THAN_RATE_LIMIT in message:
        kind = ContextOverflowError
    elif status == 429:
        kind = RequestError if _NO_QUOTA.search(f"{message} {names} {details}") else RateLimitError
    elif status in (401, 403) or _BAD_KEY.search(message):
        kind = RequestError if status == 403 and "flagged" in message else AuthError
    elif status == 413 or _OVERFLOW.search(f"{message} {names}"):
        kind = ContextOverflowError
    elif status and status < 500 and status not in (408, 409):
        kind = RequestError
    wait = _WAIT.search(str(details))
    return kind(message, status=status, code=code, retry_after=float(wait[1]) if wait else None)
