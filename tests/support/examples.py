"""Runs the Python examples of a page, in order and in one namespace.

A comment on the line before a block steers it: `<!-- model: JSON -->` scripts the turns of every model,
`<!-- server: JSON -->` those of a server to which the vendors' SDKs are pointed, `<!-- file: NAME -->` writes
the block to that file, and `<!-- not run: REASON -->` leaves it out.
"""

import ast
import asyncio
import inspect
import json
import re
import sys
import types
from contextlib import contextmanager, nullcontext

from byref.testing import ScriptedModel, forbid_requests, use_model
from support.server import ModelServer

BLOCK = re.compile(
    r"(?:^<!-- (model|server|file|not run): ((?:(?!-->).)*) -->\n)?^```(\w*)\n(.*?)^```$", re.M | re.S
)


@contextmanager
def serving(turns, monkeypatch):
    with ModelServer(turns) as server:
        for vendor, url in (("OPENAI", server.url), ("ANTHROPIC", server.url.removesuffix("/v1"))):
            monkeypatch.setenv(f"{vendor}_BASE_URL", url)
            monkeypatch.setenv(f"{vendor}_API_KEY", "not-a-key")
        yield
    assert len(server.requests) == len(turns)


def run_examples(text, filename, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    # An example may register a class, such as DataFrame, that other tests use.
    monkeypatch.setattr("byref.values.codecs._registered", {})
    monkeypatch.setattr("byref.values.previews._registered", {})
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for block in BLOCK.finditer(text):
        directive, argument, language, source = block.groups()
        if directive == "file":
            (tmp_path / argument).parent.mkdir(exist_ok=True)
            (tmp_path / argument).write_text(source, "utf-8")
        elif language == "python" and directive != "not run":
            model = ScriptedModel(json.loads(argument)) if directive == "model" else None
            server = (
                serving(json.loads(argument), monkeypatch) if directive == "server" else forbid_requests()
            )
            padded = "\n" * text.count("\n", 0, block.start(4)) + source
            code = compile(padded, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            with server, use_model(model) if model else nullcontext():
                if inspect.iscoroutine(running := eval(code, vars(module))):
                    asyncio.run(running)
            assert not (model and model.turns), f"unused turns before: {source[:80]}"


def as_one_module(text):
    """All Python blocks of a page, each on the lines that it has there."""
    module = ""
    for block in BLOCK.finditer(text):
        if block[3] == "python":
            module += "\n" * (text.count("\n", 0, block.start(4)) - module.count("\n")) + block[4]
    # The page's own files are part of this module, so there is nothing to import from them.
    for name in re.findall(r"^<!-- file: (\w+)\.py -->", text, re.M):
        module = re.sub(rf"(?m)^from {name} import .*", "", module)
    return module
