"""What mypy and pyright tell a user. In `programs/`, they must report the lines marked `# wrong`, only."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.mypy import strict_mypy
from support.needs import ROOT, lacking

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))
PYRIGHT = ROOT / ".envs" / "pyright" / "node_modules" / ".bin" / "pyright"


def assert_only_wrong_lines_are_reported(report):
    wrong = {
        f"{program.name}:{number}"
        for program in PROGRAMS
        for number, line in enumerate(program.read_text("utf-8").splitlines(), 1)
        if line.endswith("# wrong")
    }
    reported = set(re.findall(r"(\w+\.py:\d+)\S*(?: -)? error", report))
    assert not wrong - reported, f"These mistakes were missed: {sorted(wrong - reported)}"
    assert not reported - wrong, f"These lines are right: {sorted(reported - wrong)}\n{report}"


def test_mypy():
    assert_only_wrong_lines_are_reported(strict_mypy(PROGRAMS))


@pytest.mark.slow
def test_pyright(tmp_path):
    if not PYRIGHT.exists():
        lacking("pyright, which `make test-slow` installs,")
    # Of its strict mode, this is the one rule that is needed: it finds a misspelt string in a comparison.
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"reportUnnecessaryComparison": "error"}))
    command = [PYRIGHT, "--project", tmp_path, "--pythonpath", sys.executable, *PROGRAMS]
    assert_only_wrong_lines_are_reported(subprocess.run(command, capture_output=True, text=True).stdout)
