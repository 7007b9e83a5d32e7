"""The tools that a Python file offers."""

import ast
import contextlib
import inspect
import os
import sys
import traceback
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from byref.errors import UsageError
from byref.reading import read_bytes, shown
from byref.tools.making import as_tools
from byref.tools.tool import Tool


def load_tools(path: str | os.PathLike[str]) -> tuple[Tool, ...]:
    """Run the file. It offers its `__all__`, else its `@tool` objects, else its public functions."""
    file = Path(path).absolute()
    module, tree = _run(file)
    try:
        tools = as_tools(_offered(module, tree))
    except UsageError as error:
        raise UsageError(f"{shown(file)}: {error}") from None
    if not tools:
        raise UsageError(f"{shown(file)} offers no tools. Define a function in it, or list some in __all__.")
    return tools


def _run(file: Path) -> tuple[ModuleType, ast.Module]:
    source = read_bytes(file)
    # A name of its own, and the end of the path, so that a `calendar.py` hides nothing of Python's.
    module = ModuleType(f"{file.stem.replace('.', '_')}_{zlib.crc32(os.fsencode(file)):08x}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        tree = ast.parse(source, str(file))
        with contextlib.redirect_stdout(sys.stderr):  # stdout carries an answer or a protocol
            exec(compile(tree, str(file), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        own_syntax = isinstance(error, SyntaxError) and not lines
        line = getattr(error, "lineno", 1) if own_syntax else lines[-1] if lines else 1
        cause = getattr(error, "msg", error) if own_syntax else error
        raise UsageError(f"{shown(file)}:{line or 1}: {type(error).__name__}: {cause}") from error
    return module, tree


def _offered(module: ModuleType, tree: ast.Module) -> list[Any]:
    names = vars(module)
    if "__all__" in names:
        if missing := [name for name in names["__all__"] if name not in names]:
            raise UsageError(f"__all__ lists {missing[0]!r}, which the file does not define.")
        listed = [names[name] for name in names["__all__"]]
        return [
            value for value in listed if _is_tools(value) or (callable(value) and not inspect.isclass(value))
        ]
    sources = [
        sys.modules.get(node.module or "") for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)
    ]
    imported = {id(value) for source in sources if source for value in vars(source).values()}
    own = [value for name, value in names.items() if not name.startswith("_") and id(value) not in imported]
    return [value for value in own if isinstance(value, Tool)] or [
        value
        for value in own
        if callable(value)
        and getattr(value, "__module__", None) == module.__name__
        and inspect.isfunction(inspect.unwrap(value))
        and getattr(value, "__name__", "") != "<lambda>"
    ]


def _is_tools(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, Tool) for item in value)
