import os
import re
import sys

import pytest

OUTSIDE_SETTINGS = re.compile(r"(?i).*_(API_KEY|AUTH_TOKEN|BASE_URL|PROXY)|TCC_.*|BYREF_.*")

# Hundreds of tests start Python. Where bytecode is switched off, as in many containers, each of them
# would compile byref and its dependencies again, which more than doubles the time of a run.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("real_model"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path_factory):
    """Keep the developer's keys, proxies and records out of every test."""
    for name in filter(OUTSIDE_SETTINGS.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("BYREF_HOME", str(tmp_path_factory.mktemp("home")))
