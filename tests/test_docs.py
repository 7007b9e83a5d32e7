"""The pages' Python examples run and pass strict mypy, and their links lead somewhere."""

import json
import re

import pytest

from byref.workspace.calls import NEXT_STATUSES
from support.cli import byref
from support.examples import BLOCK, as_one_module, run_examples, serving
from support.mypy import strict_mypy
from support.needs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
WITH_EXAMPLES = [page for page in PAGES if "```python" in page.read_text("utf-8")]

# Reading the types of these takes mypy longer than all the rest.
LARGE_LIBRARY = re.compile(r"^(from|import) (openai|anthropic|google|pydantic_ai|langchain)", re.M)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name)
def test_examples(page, tmp_path, monkeypatch):
    run_examples(page.read_text("utf-8"), page, tmp_path, monkeypatch)


@pytest.mark.timeout(600)  # with no cache, on a slow machine
@pytest.mark.parametrize("with_large_library", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_examples_pass_strict_mypy(with_large_library, tmp_path):
    for page in WITH_EXAMPLES:
        module = as_one_module(page.read_text("utf-8"))
        if bool(LARGE_LIBRARY.search(module)) == with_large_library:
            (tmp_path / (re.sub(r"\W", "_", name(page)) + ".py")).write_text(module, "utf-8")
    errors = strict_mypy(tmp_path.glob("*.py")).splitlines()
    # As in a notebook, an example may await at the top level.
    errors = [error for error in errors if not re.search("outside (async )?function", error)]
    assert not errors, "\n".join(errors)


def test_the_tutorial_gives_what_it_says(tmp_path, monkeypatch, capsys):
    page = ROOT / "docs/tutorial.md"
    text = page.read_text("utf-8")
    run_examples(text, page, tmp_path, monkeypatch)
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*\)  # (.*)", text, re.M)
    assert len(json.loads(byref("runs", "--json").stdout)) == 2

    results, with_model = (block for block in BLOCK.finditer(text) if block[4].startswith("byref test"))
    assert "2 passed, 1 skipped" in byref(*results[4].split()[1:]).stdout
    with serving(json.loads(with_model[2]), monkeypatch):
        assert byref(*with_model[4].split()[1:]).returncode == 0

    tools = tmp_path / "tickets.py"
    tools.write_text(tools.read_text("utf-8").replace("range(2_000)", "range(1_999)"), "utf-8")
    failed = byref(*results[4].split()[1:])
    assert failed.returncode == 1
    assert '"id": 1999' in failed.stdout


def test_the_table_of_a_calls_states_is_true():
    rows = re.findall(
        r"^\| `(\w+)` \|[^|]*\|([^|]*)\|[^|]*\|$", (ROOT / "docs/architecture.md").read_text(), re.M
    )
    stated = {status: set(re.findall(r"`(\w+)`", following)) for status, following in rows}
    assert stated == {status: set(following) for status, following in NEXT_STATUSES.items()}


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
