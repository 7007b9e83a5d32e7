import pytest
from aiohttp.test_utils import TestClient, TestServer
from pages.browsing import browser, page
from pages.reading import Site

from byref.observatory.access import AccessRules
from byref.observatory.app import make_app
from support.observatory import location, store

__all__ = ["browser", "location", "page", "store"]


@pytest.fixture
async def site(store):
    """The pages of an empty store, on each database, served on loopback."""
    server = TestServer(make_app(store, AccessRules("token", None)))
    async with TestClient(server, headers={"Authorization": "Bearer token"}) as client:
        yield Site(client, store)
