"""Finds where a cloud serves a model, and who is asking. The clouds' libraries are imported only here."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from byref import bridge
from byref.errors import AuthError, missing_extra
from byref.models.clouds.login import Login
from byref.models.providers import Bedrock, Vertex
from byref.models.wire.writer import RequestWriter


async def connect(
    row: Bedrock | Vertex, model: str, headers: Mapping[str, str], has_key: bool, timeout: float
) -> tuple[RequestWriter, Login]:
    """The model's writer, whose provider has the URL to use, and the login that serves where no key does."""
    if isinstance(row, Bedrock):
        bedrock = await bridge.in_worker(_load, "bedrock")
        writer, login = await bridge.in_worker(bedrock.connect, row, model, headers)
        return writer, login
    vertex = await bridge.in_worker(_load, "vertex")
    login, project = vertex.login(), vertex.project_of(row)
    if not project and row.key_required and not has_key:
        try:
            project = (await login.credentials(timeout)).project
        except AuthError as error:
            raise AuthError(f"{model} on Vertex: {error} ({login.advice})") from None
    return vertex.writer(row, model, project), login


def _load(cloud: str) -> Any:
    try:
        return import_module(f"byref.models.clouds.{cloud}")
    except ImportError as error:
        raise missing_extra(cloud, f"A model on {cloud.title()}") from error
