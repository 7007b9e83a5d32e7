"""Runs the Python examples of each page, in order and in one namespace.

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

import pytest

from byref.testing import ScriptedModel, forbid_requests, use_model
from support.needs import ROOT
from support.server import ModelServer

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(
    r"(?:^<!-- (model|server|file|not run): ((?:(?!-->).)*) -->\n)?^```(\w*)\n(.*?)^```$", re.M | re.S
)


def name(page):
    return str(page.relative_to(ROOT))


@contextmanager
def serving(turns, monkeypatch):
    with ModelServer(turns) as server:
        for vendor, url in (("OPENAI", server.url), ("ANTHROPIC", server.url.removesuffix("/v1"))):
            monkeypatch.setenv(f"{vendor}_BASE_URL", url)
            monkeypatch.setenv(f"{vendor}_API_KEY", "not-a-key")
        yield
    assert len(server.requests) == len(turns)


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    text = page.read_text("utf-8")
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
            code = compile(padded, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            with server, use_model(model) if model else nullcontext():
                if inspect.iscoroutine(running := eval(code, vars(module))):
                    asyncio.run(running)
            assert not (model and model.turns), f"unused turns before: {source[:80]}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
