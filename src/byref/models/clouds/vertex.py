"""Claude and Gemini on Google's Vertex AI."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import quote

from msgspec import Raw

from byref.errors import UsageError
from byref.models.clouds.google import GoogleLogin
from byref.models.clouds.login import Login, checked_region, shared_login
from byref.models.providers import Provider, Vertex
from byref.models.request import Request
from byref.models.wire.anthropic import AnthropicWriter
from byref.models.wire.gemini import GeminiWriter
from byref.models.wire.writer import RequestCache, RequestWriter
from byref.protocols.fields import Fields
from byref.protocols.tool_definitions import ANTHROPIC_LIMITS

_VERSION = "vertex-2023-10-16"
_API_VERSION = re.compile(r"/v1(beta1)?$")
_SPECIAL_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


def _model_path(base: str, version: str, row: Provider, publisher: str, model: str) -> str:
    assert isinstance(row, Vertex)
    project, name = quote(row.project or "", safe=":"), quote(model, safe="@")
    place = f"projects/{project}/locations/{row.location}"
    return f"{_API_VERSION.sub('', base)}/{version}/{place}/publishers/{publisher}/models/{name}"


class VertexClaudeWriter(AnthropicWriter):
    key_header = "authorization"

    def __init__(self, provider: Provider, model: str) -> None:
        super().__init__(provider, model)
        self.strict_limits = ANTHROPIC_LIMITS
        self.file_support = self.file_support._replace(name="Claude on Vertex", as_urls=())

    def path(self, base: str, stream: bool) -> str:
        method = "streamRawPredict" if stream else "rawPredict"
        return f"{_model_path(base, 'v1', self.provider, 'anthropic', self.model)}:{method}"

    def write_body(self, request: Request, cache: RequestCache, items: list[Raw], stream: bool) -> Fields:
        body = super().write_body(request, cache, items, stream)
        del body["model"]
        return {"anthropic_version": _VERSION, **body}

    def headers(self, request: Request, cache: RequestCache) -> Mapping[str, str]:
        return {name: value for name, value in super().headers(request, cache).items() if "beta" in name}


class VertexGeminiWriter(GeminiWriter):
    key_header = "authorization"
    lists_own_calls = False

    def path(self, base: str, stream: bool) -> str:
        """Google's SDK uses v1beta1 too. Version 1 has refused the ids of calls."""
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"{_model_path(base, 'v1beta1', self.provider, 'google', self._name)}:{method}"


def _setting(row: Provider, for_claude: str, for_all: str) -> str | None:
    """Anthropic's SDK and Google's each have a variable of their own."""
    return (row.protocol == "anthropic" and os.environ.get(for_claude)) or os.environ.get(for_all)


def project_of(row: Vertex) -> str | None:
    """The project that the program or the environment names."""
    return row.project or _setting(row, "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")


def login() -> Login:
    return shared_login(GoogleLogin, variables=("GOOGLE_", "CLOUDSDK_"))


def writer(row: Vertex, model: str, project: str | None) -> RequestWriter:
    """The model's writer, whose provider has the URL to use."""
    if not project:
        raise UsageError(
            "Vertex needs a project. Set GOOGLE_CLOUD_PROJECT, or give provider=Vertex(project=...)."
        )
    location = row.location or _setting(row, "CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION") or "global"
    location = checked_region(location, "europe-west1")
    host = _SPECIAL_HOSTS.get(location, f"{location}-aiplatform.googleapis.com")
    placed = row.replace(
        base_url=row.base_url or f"https://{host}", project=project.strip(), location=location
    )
    return _writer_for(placed, model)


@lru_cache(maxsize=256)
def _writer_for(row: Vertex, model: str) -> RequestWriter:
    return (VertexClaudeWriter if row.protocol == "anthropic" else VertexGeminiWriter)(row, model)
