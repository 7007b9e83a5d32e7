"""What some tests need from outside the project."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORPUS = ROOT.parent / "shared" / "corpus"


def corpus(name):
    """A folder of public test data, which is not part of the project."""
    if not (CORPUS / name).exists():
        pytest.skip(f"the public data {name} is not beside the checkout", allow_module_level=True)
    return CORPUS / name


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI has to install it")
    pytest.skip(f"{what} is missing", allow_module_level=True)


def program(name):
    return shutil.which(name) or lacking(f"the program {name}")
