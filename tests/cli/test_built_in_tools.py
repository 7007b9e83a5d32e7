"""`compute`, `call_each` and `--defer` on the command line."""

from pathlib import Path

import pytest

from support.cli import byref, put
from support.server import ModelServer, call

TOOLS = """
from byref import tool

@tool(read_only=True)
def invoices() -> list[dict]:
    "List the invoices."
    return [{"n": n, "open": n % 2 == 1} for n in range(6)]

@tool
def pay(n: int) -> None:
    "Pay an invoice."
    with open("paid", "a") as paid:
        paid.write(str(n))
"""
TURNS = [
    call("find_tools", query="pay an invoice"),
    [
        call("compute", code="[{'n': row['n']} for row in invoices() if row['open']]"),
        call("call_each", tool="pay", arguments="$`r2`"),
        call("call_tool", tool="pay", arguments={"n": 9}),
    ],
    "Paid.",
]


@pytest.mark.parametrize("command", [["ask", "Pay."], ["run", "job.chat"]], ids=lambda words: words[0])
def test_a_job_with_a_deferred_tool(command):
    put("tools.py", TOOLS)
    put("job.chat", "user: Pay.\n")
    with ModelServer(TURNS) as server:
        done = byref(*command, "--tools", "tools.py", "--defer", "p*", server=server)
    assert (done.returncode, done.stdout, Path("paid").read_text()) == (0, "Paid.\n", "1359"), done.stderr
    offered = {tool["function"]["name"] for tool in server.requests[0]["tools"]}
    assert "pay" not in offered and {"invoices", "find_tools"} <= offered
    assert "Pay an invoice." in server.requests[1]["messages"][-1]["content"]


def test_a_pattern_that_matches_no_tool_is_refused():
    put("tools.py", TOOLS)
    with ModelServer([]) as server:
        done = byref("ask", "Pay.", "--tools", "tools.py", "--defer", "pya", server=server)
    assert done.returncode and "--defer 'pya' matches no tool. Did you mean pay?" in done.stderr
