"""The pages' Python examples run and pass strict mypy, and their links lead somewhere."""

import re

import pytest

from byref.workspace.calls import NEXT_STATUSES
from support.examples import BLOCK, as_one_module, run_examples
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
