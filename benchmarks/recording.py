"""What one record costs the program that makes it, in byref and in the contextcompany package.

    python -m benchmarks recording

Both record the same tool calls. Where they ship, it is to the same kind of loopback server, in a process
of its own, which only counts. Each case runs in a fresh process, and the cases take turns.
"""

import asyncio
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request

ROUNDS = 5
ROW = {"id": 17, "city": "San Francisco", "temperature": 65, "condition": "sunny", "wind": "light"}
PAYLOADS = {  # the arguments, the result, and how many records a round makes
    "small": ({"location": "San Francisco"}, {"temperature": 65, "condition": "sunny"}, 1000),
    "1 KB": ({"location": "San Francisco"}, {"rows": [ROW] * 10}, 1000),
    "100 KB": ({"location": "San Francisco"}, {"rows": [ROW] * 1000}, 100),
}
CASES = {
    "contextcompany": ("contextcompany", True),
    "byref, shipped": ("byref", True),
    "byref, local": ("byref", False),
}


async def count_records():
    from aiohttp import web

    count = 0

    async def take(request):
        nonlocal count
        count += (await request.read()).count(b'"tool_call_id"')
        return web.json_response({})

    async def tell(request):
        nonlocal count
        told, count = count, 0
        return web.json_response(told)

    app = web.Application(client_max_size=1 << 26)
    app.add_routes([web.post("/v1/custom", take), web.get("/count", tell)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


def record(package_name, payload):
    """Print the mean time that the caller waits for a record, and the process's CPU time with shipping."""
    package = importlib.import_module(package_name)
    arguments, result, count = PAYLOADS[payload]
    flush = getattr(package, "flush", lambda: True)

    def one():
        package.tool_call("run", tool_name="get_weather").args(arguments).result(result).end()

    one()
    flush()
    began, cpu = time.perf_counter(), time.process_time()
    for _ in range(count):
        one()
    waited = time.perf_counter() - began
    assert flush()
    print(json.dumps([waited / count * 1e6, (time.process_time() - cpu) / count * 1e6]))


def in_new_process(case, payload, url):
    package, ships = CASES[case]
    environment = {k: v for k, v in os.environ.items() if not (k.startswith("TCC_") or "proxy" in k.lower())}
    if ships:  # without TCC_BASE_URL, contextcompany would send to its vendor
        environment |= {"TCC_BASE_URL": url, "TCC_API_KEY": "benchmark"}
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, __file__, "record", package, payload]
        figures = json.loads(subprocess.check_output(command, env=environment | {"BYREF_HOME": home}))
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/count") as answer:
        assert json.load(answer) == (PAYLOADS[payload][2] + 1 if ships else 0), f"{case} lost records"
    return figures


def measure(quick):
    # Imported here, since the processes that record run this file too, and should hold nothing else.
    from benchmarks.standalone import goal_row

    lines, waits = [["Record", "Recorder", "The caller waits", "Lead", "CPU in all"]], {}
    with subprocess.Popen([sys.executable, __file__, "serve"], stdout=subprocess.PIPE) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            for payload in PAYLOADS:
                rounds = [
                    {case: in_new_process(case, payload, url) for case in CASES}
                    for _ in range(1 if quick else ROUNDS)
                ]
                for case in CASES:
                    waited, cpu = map(statistics.median, zip(*(each[case] for each in rounds), strict=True))
                    waits[payload, case] = waited
                    lead = waits[payload, "contextcompany"] / waited
                    lines.append([payload, case, f"{waited:,.0f} µs", f"{lead:.1f}x", f"{cpu:,.0f} µs"])
        finally:
            server.terminate()
    large = {"byref": waits["100 KB", "byref, shipped"], "contextcompany": waits["100 KB", "contextcompany"]}
    return {"lines": lines, "rows": [goal_row("Recording a 100 KB call", "µs", (3, "contextcompany"), large)]}


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve"]:
            asyncio.run(count_records())
        case ["record", package_name, payload]:
            record(package_name, payload)
