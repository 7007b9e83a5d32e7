"""`call_each`, tool search and `byref mcp`, each as its user reaches it. The figures are wall time.

Run: python -m benchmarks interfaces
"""

import json
import random
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import byref
from benchmarks.report import amount
from benchmarks.tools import advance, mark

TOOL_COUNT = 3000
_ids = count()


def seconds(work, repeats):
    """The median time of `work()`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run_call(space, name, **arguments):
    """The text of one call's result."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    reply = {"role": "assistant", "tool_calls": [{"id": f"call_{next(_ids)}", "function": function}]}
    return space.run(reply)[0]["content"]


async def advance_async(step: int, note: str) -> str:
    """Carry out one step of the plan."""
    return advance(step, note)


def call_each(repeats):
    for kind, function in ("a plain", advance), ("an async", advance_async):
        for size in 10, 1000:
            items = [{"step": step, "note": "keep going"} for step in range(size)]

            def work(function=function, items=items):
                space = byref.Workspace([function])
                run_call(space, "call_each", tool=function.__name__, arguments=items)
                assert len(space.results["r1"]["done"]) == len(items)

            work()
            yield f"`call_each` of {kind} tool, {size:,} items: each item", seconds(work, repeats) / size


def made_up_tools():
    """Deferred tools whose descriptions have 30 words of 2,000, some far more common than others."""
    choose = random.Random(0).choices
    words = ["".join(choose("abcdefghijklmnoprstuvw", k=7)) for _ in range(2000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    template = byref.tool(advance, defer=True)
    for number in range(TOOL_COUNT):
        name = "_".join([*choose(words, k=2), str(number)])
        yield template.with_options(name=name, description=" ".join(choose(words, weights, k=30)))


def tool_search(repeats):
    tools = list(made_up_tools())
    start = time.perf_counter()
    space, wanted = byref.Workspace(tools), iter(tools)

    def search():
        tool = next(wanted)
        query = " ".join([*tool.name.split("_")[:2], *tool.description.split()[:4]])
        assert tool.name in run_call(space, "find_tools", query=query)

    search()
    yield f"{TOOL_COUNT:,} deferred tools: a new workspace and its first search", time.perf_counter() - start
    yield f"{TOOL_COUNT:,} deferred tools: each later search", seconds(search, 10 * repeats)


@contextmanager
def mcp_client(*command):
    """A function that makes a request. It is bare JSON-RPC, so that the time is nearly all the server's."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def request(method, **params):
            send(id=next(_ids), method=method, params=params)
            return json.loads(server.stdout.readline())["result"]

        client = {"name": "benchmark", "version": "1"}
        request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        send(method="notifications/initialized")
        yield request


def mcp_calls(repeats):
    Path("plan.py").write_text("from benchmarks.tools import advance\n\n__all__ = ['advance']\n")
    Path("with_sdk.py").write_text(
        "from mcp.server import MCPServer\nfrom plan import advance\n\n"
        "server = MCPServer('plan', log_level='ERROR')\nserver.tool()(advance)\nserver.run()\n"
    )
    for title, command in (
        ("`byref mcp`: each call", ("-m", "byref", "mcp", "plan.py")),
        ("`byref mcp --no-record`: each call", ("-m", "byref", "mcp", "plan.py", "--no-record")),
        ("The MCP SDK's own server, for comparison: each call", ("with_sdk.py",)),
    ):
        with mcp_client(sys.executable, *command) as request:

            def work():
                result = request("tools/call", name="advance", arguments={"step": 1, "note": "keep going"})
                assert mark(1) in result["content"][0]["text"], result

            yield title, seconds(work, 50 * repeats)


def measure(quick):
    figures = [each for part in (call_each, tool_search, mcp_calls) for each in part(3 if quick else 11)]
    return {"lines": [["Workload", "Time"], *([title, amount(took * 1e3, "ms")] for title, took in figures)]}
