"""The leading example, on the default model."""

import subprocess
import sys

import pytest

from support.needs import ROOT

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(900)]


def test_the_sales_example_is_one_chain(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    output = subprocess.check_output([sys.executable, ROOT / "examples" / "sales.py"], text=True)
    assert '"table": "$`r1`", "column": "region", "equals": "North"' in output
    assert '"table": "$`r2`", "group_by": "product", "sum_column": "revenue"' in output
    assert '"totals": "$`r3`"' in output and "(2 requests" in output
