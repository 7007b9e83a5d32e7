"""The provider table: where each one is, and how it departs from its protocol."""

import os
import re
from typing import Any, Literal, Self

from msgspec import Struct, structs

from byref.errors import UsageError
from byref.protocols.names import ProtocolName, check_protocol

SECRET_NAME = re.compile(r"key|auth|token|secret|cookie", re.IGNORECASE)  # of a header or a query parameter


class Provider(Struct, frozen=True):
    """Where a provider is, and how it departs from its protocol. `add_provider` makes it known."""

    name: str
    """`Model("NAME/MODEL")` picks the provider, and the variable NAME_BASE_URL replaces its URL."""
    base_url: str | None = None
    """Such as "https://api.example.com/v1". With None, NAME_BASE_URL has to be set."""
    protocol: ProtocolName = "openai-chat"
    """The protocol that it speaks."""
    key_variables: tuple[str, ...] = ()
    """Environment variables, of which the first that is set holds the key."""
    key_required: bool = True
    """Without a key, a request fails before it is sent."""
    key_header: str | None = None
    """The header that carries the key, if it is not the protocol's own."""
    prefixes: tuple[str, ...] = ()
    """Model names that begin with one of these need no "NAME/"."""
    max_tokens_field: str = "max_tokens"
    """The name of that setting on Chat Completions."""
    strict: bool = True
    """It takes strict schemas."""
    enforces_schemas: bool = False
    """It holds the model to schemas that are not strict, too."""
    forcing: Literal["named", "required", "ask"] = "named"
    """What it can force: a call to a named tool, just some call, or none, so that byref asks in words."""
    parallel_by_default: bool = True
    """False if several calls in one reply have to be switched on."""
    reasoning_field: str | None = None
    """A field that it demands on every assistant message with calls."""
    stream_usage: bool = True
    """It takes `stream_options`, and then reports a stream's usage."""
    renames: tuple[tuple[str, str], ...] = ()
    """Pairs of a setting and its field in the request. A dot in the field nests it."""
    own_api: Literal["ollama"] | None = None
    """An API that is spoken in place of `protocol`, unless a model is given `protocol=`."""
    output_with_tools: bool = False
    """It can hold an answer to a schema and still let the model call tools."""

    def __post_init__(self) -> None:
        check_protocol(self.protocol)
        if not all(type(value) is tuple for value in (self.key_variables, self.prefixes, self.renames)):
            raise UsageError('key_variables, prefixes and renames are tuples, such as ("MY_API_KEY",).')

    @property
    def url_variable(self) -> str:
        """The environment variable that replaces `base_url`."""
        return f"{self.name.upper().replace('-', '_')}_BASE_URL"

    def replace(self, **changes: Any) -> Self:
        """A copy in which the named fields have other values."""
        return structs.replace(self, **changes)


class Bedrock(Provider, frozen=True):
    """Claude on Amazon Bedrock, as in `Model(MODEL_ID, provider=Bedrock(region="eu-west-1"))`.

    Without a key, requests are signed with the credentials that botocore finds.
    """

    name: str = "bedrock"
    protocol: ProtocolName = "anthropic"
    key_variables: tuple[str, ...] = ("AWS_BEARER_TOKEN_BEDROCK",)
    output_with_tools: bool = True
    region: str | None = None
    """By default AWS_REGION, AWS_DEFAULT_REGION or the profile's region."""
    profile: str | None = None
    """A profile in AWS's configuration files. By default AWS_PROFILE."""


class Vertex(Provider, frozen=True):
    """Claude and Gemini on Google's Vertex AI, as in `Model(NAME, provider=Vertex(location="eu"))`.

    Without an access token in `api_key`, requests carry one from the Application Default Credentials.
    """

    name: str = "vertex"
    protocol: ProtocolName = "gemini"
    output_with_tools: bool = True
    project: str | None = None
    """By default GOOGLE_CLOUD_PROJECT, or the project of the credentials."""
    location: str | None = None
    """By default GOOGLE_CLOUD_LOCATION, or "global"."""


PROVIDERS: dict[str, Provider] = {}


def add_provider(provider: Provider) -> None:
    """Make a provider known to `Model("NAME/MODEL")`, in place of any other of that name."""
    PROVIDERS[provider.name] = provider


for _row in (
    Provider(
        "openai",
        "https://api.openai.com/v1",
        "openai-responses",
        ("OPENAI_API_KEY",),
        prefixes=("gpt-", "chatgpt-", "codex-", "o1", "o3", "o4", "ft:gpt-"),
        output_with_tools=True,
        max_tokens_field="max_completion_tokens",
    ),
    Provider(
        "anthropic",
        "https://api.anthropic.com",
        "anthropic",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        prefixes=("claude-",),
        output_with_tools=True,
    ),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        "gemini",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        prefixes=("gemini-",),
        output_with_tools=True,
    ),
    Provider(
        "azure",
        None,
        "openai-responses",
        ("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        output_with_tools=True,
        max_tokens_field="max_completion_tokens",
    ),
    Bedrock(),
    Vertex(),
    Provider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        enforces_schemas=True,  # some of its upstreams do
        renames=(("reasoning_effort", "reasoning.effort"),),
    ),
    Provider(
        "groq",
        "https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        max_tokens_field="max_completion_tokens",
        enforces_schemas=True,
    ),
    Provider(
        "mistral",
        "https://api.mistral.ai/v1",
        key_variables=("MISTRAL_API_KEY",),
        prefixes=("mistral-", "ministral-", "magistral-", "codestral-", "devstral-", "pixtral-"),
        stream_usage=False,
        renames=(("seed", "random_seed"),),
    ),
    Provider(
        "deepseek",
        "https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        prefixes=("deepseek-",),
        strict=False,
        forcing="ask",
        reasoning_field="reasoning_content",
    ),
    Provider(
        "ollama",
        "http://localhost:11434/v1",
        key_required=False,
        strict=False,
        forcing="ask",
        own_api="ollama",
    ),
    Provider(
        "ollama-cloud",
        "https://ollama.com/v1",
        key_variables=("OLLAMA_API_KEY",),
        strict=False,
        forcing="ask",
    ),
    Provider(
        "vllm",
        "http://localhost:8000/v1",
        key_variables=("VLLM_API_KEY",),
        key_required=False,
        enforces_schemas=True,
    ),
    Provider(
        "llamacpp",
        "http://localhost:8080/v1",
        key_variables=("LLAMA_API_KEY",),
        key_required=False,
        enforces_schemas=True,
        forcing="required",
        parallel_by_default=False,
    ),
):
    add_provider(_row)

# A server that we know nothing of may well be vLLM or llama.cpp, whose grammars would block references.
_UNKNOWN = Provider("", key_required=False, enforces_schemas=True)
_OLLAMA_PORT = re.compile(r"https?://[^/?]*:11434(/|$)", re.IGNORECASE)


def _named(provider: str | Provider) -> Provider:
    if isinstance(provider, Provider):
        return provider
    if provider not in PROVIDERS:
        raise UsageError(f"There is no provider {provider!r}. The providers are {', '.join(PROVIDERS)}.")
    return PROVIDERS[provider]


def _by_model(name: str) -> tuple[Provider, str]:
    prefix, _, model = name.partition("/")
    if model and prefix in PROVIDERS:
        return PROVIDERS[prefix], model
    # "deepseek-ai/X" is a hub's name and "mistral-small:24b" is Ollama's: neither is meant for the vendor.
    if not model and (":" not in name or name.startswith("ft:")):
        for row in PROVIDERS.values():
            if name.startswith(row.prefixes):
                return row, name
    raise UsageError(
        f"The model name {name!r} does not say who serves it. Write it as PROVIDER/MODEL, with one of "
        f'{", ".join(PROVIDERS)}; or give base_url; or use "local".'
    )


def _comparable_url(url: str) -> str:
    """A base URL without the parts that people write in more than one way."""
    url = url.strip().lower().rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
    return url.replace("//127.0.0.1:", "//localhost:")


def locate(
    name: str, base_url: str | None, protocol: ProtocolName | None, provider: str | Provider | None
) -> tuple[Provider, str]:
    """The row for a model, with the URL and protocol to use filled in, and the name to send."""
    is_protocol_chosen = protocol is not None
    if base_url:
        if provider is None:
            rows = (
                row
                for row in PROVIDERS.values()
                if _comparable_url(row.base_url or "") == _comparable_url(base_url)
            )
            other = PROVIDERS["ollama"] if _OLLAMA_PORT.match(base_url) else _UNKNOWN
            row, protocol = next(rows, other), protocol or "openai-chat"
        else:
            row = _named(provider)
        row = row.replace(key_variables=(), key_required=False)  # those keys were not given for this URL
    else:
        row, name = _by_model(name) if provider is None else (_named(provider), name)
        base_url = os.environ.get(row.url_variable) or row.base_url
        if not base_url and not isinstance(row, Bedrock | Vertex):  # theirs follows from the region
            raise UsageError(f"{row.name} has no fixed URL. Set {row.url_variable}, or give base_url.")
    if isinstance(row, Bedrock | Vertex):
        spoken: ProtocolName = "anthropic" if name.startswith("claude") else row.protocol
        if protocol not in (None, spoken):
            raise UsageError(f"On {row.name}, {name} speaks {spoken}. Leave protocol out.")
        protocol = spoken
    own_api = None if is_protocol_chosen else row.own_api
    return row.replace(base_url=base_url, protocol=protocol or row.protocol, own_api=own_api), name
