import pytest

from support.agents import help_desk


@pytest.fixture
def effects():
    return []


@pytest.fixture
def tools(effects):
    return help_desk(effects)
