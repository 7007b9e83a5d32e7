"""The rules of `make check` each fail on a small source tree that breaks them."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib

import pytest

from support.needs import ROOT

LAYERS = [shutil.which("lint-imports", path=sysconfig.get_path("scripts")), "--no-cache"]
STRUCTURE = [sys.executable, ROOT / ".ci" / "check_structure.py"]
ALLOWED = {
    "chat/base.py": "def save():\n    import byref.chatfile.saving",
    "chatfile/saving.py": "import byref.chat.base",
    "tools/a.py": "import os\nimport byref.tools.b\nclass A:\n    _size = 1\n    _exit = os._exit",
    "tools/b.py": "import typing\nif typing.TYPE_CHECKING:\n    from byref.tools.a import A\nA._size",
}


@pytest.fixture
def check(tmp_path):
    def run(command, files):
        shutil.copy(ROOT / "pyproject.toml", tmp_path)
        [contract] = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
        packages = {f"{part}/__init__.py": "" for part in (".", *contract["layers"])}
        for name, text in (packages | ALLOWED | files).items():
            file = tmp_path / "src" / "byref" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        env = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("command", [LAYERS, STRUCTURE], ids=["layers", "structure"])
def test_a_tree_that_keeps_the_rules_passes(check, command):
    done = check(command, {})
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_import_against_the_layers_fails(check):
    done = check(LAYERS, {"sources/x.py": "import byref.chatfile.saving"})
    assert done.returncode == 1
    assert "byref.sources.x -> byref.chatfile.saving" in done.stdout


def test_a_circle_a_private_name_and_a_shared_class_name_are_each_reported(check):
    files = {
        "tools/b.py": "def late():\n    import byref.tools.a",
        "chat/x.py": "from byref.tools.a import _helper\ndef size(a):\n    return a._size\nclass _A: ...",
    }
    done = check(STRUCTURE, files)
    assert done.returncode == 1
    assert done.stdout.replace(os.sep, "/").splitlines() == [
        "These files import each other in a circle: byref.tools.a -> byref.tools.b -> byref.tools.a",
        "src/byref/chat/x.py:1: _helper is private to tools.",
        "src/byref/chat/x.py:3: _size is private to tools.",
        "Several classes are named A: src/byref/chat/x.py:4, src/byref/tools/a.py:3",
    ]
