import pytest

from support.server import ModelServer


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running
