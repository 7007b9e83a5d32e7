import subprocess
import sys
from pathlib import Path

import pytest

from support.needs import ROOT, lacking, program


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_on_a_two_node_cluster():
    """Ray probes outside addresses, so its tests run where there is nothing but loopback."""
    isolated = [
        program("unshare"),
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        f'{program("ip")} link set lo up && exec "$@"',
        "-",
    ]
    if subprocess.run([*isolated, "true"]).returncode:
        lacking("the right to make a network namespace")
    inner = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).parent / "on_cluster.py",
    ]
    done = subprocess.run([*isolated, *inner], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert "skipped" not in done.stdout
