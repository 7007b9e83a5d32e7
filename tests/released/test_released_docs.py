"""A program that follows the docs of a release keeps working. The pages come from the git history."""

import pkgutil
import re
import subprocess

import pytest

from support.examples import run_examples
from support.needs import ROOT

RELEASE = "87a09a2"  # 0.1.0


def git(*arguments):
    command = ["git", "-C", ROOT, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


try:
    FOUND = git("grep", "--files-with-matches", "^```python", RELEASE, "--", "README.md", "docs/*.md").split()
except (OSError, subprocess.CalledProcessError):
    pytest.skip("the git history does not reach back to the release", allow_module_level=True)


@pytest.mark.parametrize("page", FOUND)
def test_examples(page, tmp_path, monkeypatch):
    run_examples(git("show", page), page, tmp_path, monkeypatch)


def test_each_function_that_the_pages_name_by_its_path_is_there():
    pages = git("grep", "-h", "byref", RELEASE, "--", "README.md", "docs/*.md")
    paths = re.findall(r"`(byref(?:\.\w+)+)\(", pages)
    assert "byref.sources.mcp.tools_from_config" in paths
    for path in paths:
        assert callable(pkgutil.resolve_name(path)), path
