"""A program that follows the docs of a release keeps working. The pages come from the git history."""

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
