import gc
import os
import re
import sys
import tempfile

import pytest

OUTSIDE_SETTINGS = re.compile(
    r"(?i).*_(API_KEY|AUTH_TOKEN|BASE_URL|PROXY)|(TCC|BYREF|AWS|GOOGLE|CLOUD_ML)_.*"
)

# google-auth reads this when it is imported. It keeps tests from asking a cloud's metadata server.
os.environ["NO_GCE_CHECK"] = "true"

# Hundreds of tests start Python. Where bytecode is switched off, as in many containers, each of them
# would compile byref and its dependencies again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# The frameworks that some tests run must send no traces to their makers.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)

# The vendors' SDKs and the collected tests are many long-lived objects. At its default pace, the
# garbage collector would spend a good part of the run on looking at them.
gc.set_threshold(50_000, 20, 100)


def pytest_collection_finish():
    gc.freeze()


def pytest_xdist_auto_num_workers():
    """One worker more than there are cores, since tests of timeouts wait without using one."""
    return min((os.cpu_count() or 1) + 1, 8)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("real_model"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """One folder for all, because `mktemp` lists every earlier folder each time that it is called."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, homes):
    """Keep the developer's keys, proxies and records out of every test."""
    for name in filter(OUTSIDE_SETTINGS.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("BYREF_HOME", home := tempfile.mkdtemp(dir=homes))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG":
        monkeypatch.setenv(name, f"{home}/{name.lower()}")


@pytest.fixture
def without_coverage(monkeypatch):
    """CI measures coverage in child processes too, which loads sqlite3 there and writes a file."""
    monkeypatch.delenv("COVERAGE_PROCESS_START", raising=False)
