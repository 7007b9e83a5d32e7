import os
import re

import pytest

OUTSIDE_SETTINGS = re.compile(r"(?i).*_(API_KEY|AUTH_TOKEN|BASE_URL|PROXY)|TCC_.*|BYREF_.*")


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path_factory):
    """Keep the developer's keys, proxies and records out of every test."""
    for name in filter(OUTSIDE_SETTINGS.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("BYREF_HOME", str(tmp_path_factory.mktemp("home")))
