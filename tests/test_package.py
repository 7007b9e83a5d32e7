import os
import subprocess
import sys
from pathlib import Path

import pytest

import byref
from support.needs import ROOT, program
from support.server import ModelServer, call


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_export_exists_and_is_declared_for_type_checkers():
    source = Path(byref.__file__).read_text()
    for name in byref.__all__:
        assert getattr(byref, name) is not None
        assert f"{name} as {name}" in source


@pytest.mark.parametrize(
    ("statement", "unused"),
    [
        ("import byref", "asyncio msgspec"),
        ("from byref import *", "aiohttp pydantic jinja2 mcp ray rich click mistralrs pandas"),
        ("from byref import Chat; Chat('m', tc_refs=True)", "pydantic sqlite3"),
        ("import byref\ndef add(a: int, b: list[float] | None = None): ...\nbyref.tool(add)", "pydantic"),
        ("import byref.cli.show", "aiohttp asyncio pydantic"),
    ],
)
def test_only_what_is_used_is_loaded(statement, unused, without_coverage):
    loaded = run(sys.executable, "-c", f"{statement}; import sys; print(*sys.modules)").split()
    assert not set(loaded) & set(unused.split())


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(source, tmp_path):
    uv, scripts = (
        [sys.executable, "-m", "uv", "--quiet"],
        tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin"),
    )
    if source == "wheel":
        run(*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    else:
        program("git")
        if not (ROOT / ".git").exists():
            pytest.skip("this is no git checkout")
        package = f"byref @ git+{ROOT.as_uri()}"
    run(*uv, "venv", "--python", sys.executable, tmp_path / "env")
    run(*uv, "pip", "install", "--python", tmp_path / "env", "-c", ROOT / "requirements-dev.txt", package)
    (tmp_path / "tools.py").write_text("def multiply(a: int, b: int) -> int:\n    return a * b\n")
    ask = [scripts / "byref", "ask", "847293 times 3821?", "--tools", "tools.py"]
    with ModelServer(
        [call("multiply", a=847293, b=3821), lambda body: body["messages"][-1]["content"]]
    ) as server:
        assert run(*ask, "--model", "m", "--base-url", server.url, cwd=tmp_path).endswith("3237506553\n")
    without_extra = subprocess.run(ask, capture_output=True, text=True, cwd=tmp_path)
    assert without_extra.returncode == 2
    assert 'pip install ".[local]"' in without_extra.stderr
    installed = next((tmp_path / "env").rglob("byref/py.typed")).parent
    for data in (ROOT / "src" / "byref").rglob("*.*"):
        if data.suffix in (".mjs", ".js", ".css", ".html") and source == "wheel":
            assert (installed / data.relative_to(ROOT / "src" / "byref")).exists()
