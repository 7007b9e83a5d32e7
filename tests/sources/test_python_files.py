"""What a Python file offers."""

import calendar

import pytest

from byref import UsageError
from byref.sources.load import tools_from
from support.cli import put

FUNCTIONS = """
import functools
from os.path import join
from shutil import rmtree
from sibling_of_tools import *
from byref import FunctionTool, tool
LIMIT = 3
class Shape: ...
def _hidden(): ...
def one(): ...
@functools.cache
def two(): ...
"""


@pytest.mark.parametrize(
    ("more", "names"),
    [
        ("alias = one", ["one", "two"]),
        ("@tool\ndef three(): ...\nfour = FunctionTool('four', function=one)", ["three", "four"]),
        ("@tool\ndef three(): ...\n__all__ = ['two', 'LIMIT', 'Shape', 'theirs']", ["two", "theirs"]),
    ],
)
def test_all_then_tools_then_functions_and_never_imports(more, names):
    put("sibling_of_tools.py", "from byref import tool\n@tool\ndef theirs(): ...\ndef plain(): ...")
    assert [tool.name for tool in tools_from(put("tools.py", FUNCTIONS + more))] == names


def test_a_file_hides_no_module_and_prints_to_stderr(capsys):
    put("calendar.py", "import calendar\nprint('loading')\ndef leap(year: int): return calendar.isleap(year)")
    assert tools_from("calendar.py")[0].invoke({"year": 2024}) is calendar.isleap(2024) is True
    assert capsys.readouterr() == ("", "loading\n")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef f(:", r"tools.py:2: SyntaxError"),
        ("x = 1\n\nimport not_installed", r"tools.py:3: ModuleNotFoundError"),
        ("import sys\nsys.exit(0)", r"tools.py:2: SystemExit"),
        ("from os import remove", "offers no tools"),
        ("__all__ = ['gone']", "'gone'"),
        ("def f(*rest): ...", "tools.py: .*rest"),
    ],
)
def test_errors_name_file_and_cause(source, message):
    with pytest.raises(UsageError, match=message):
        tools_from(put("tools.py", source))


def test_a_misspelt_path_gets_the_nearest_name():
    put("tools.py", "def f(): ...")
    with pytest.raises(UsageError, match=r"tool.py does not exist. Did you mean tools.py\?"):
        tools_from("tool.py")
