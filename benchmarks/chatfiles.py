"""Chat files: the time to parse and write, a warm tool file's call, and a round's cost as a chat grows.

Run: python -m benchmarks.chatfiles
"""

import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from byref import Chat
from byref.chatfile.reader import parse
from byref.chatfile.session import run_chat
from byref.chatfile.writer import write
from byref.sources.load import tools_from
from byref.testing import ScriptedModel, call

MEGABYTE = 1_000_000
LINE = "The quick brown fox, says me@example.org, jumps over the lazy dog.\n"


def seconds(work, repeat=3, clock=time.process_time):
    times = []
    for _ in range(repeat):
        start = clock()
        work()
        times.append(clock() - start)
    return statistics.median(times)


def exchange(number, lines):
    function = {"name": "search", "arguments": json.dumps({"query": f"fox {number}"})}
    extra = {"tool": "search", "ref": f"r{number}", "form": "text"}
    return [
        {"role": "user", "content": f"What does the fox do in case {number}?"},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": f"call_{number}", "content": LINE * lines, "byref": extra},
        {"role": "assistant", "content": "It jumps."},
    ]


def parsing():
    print("Text, CPU seconds             write   parse   Chat.load")
    for label, lines in (("2 KB results", 30), ("one-line results", 1)):
        for size in (1, 10):
            count = size * MEGABYTE // len(write(exchange(10_000, lines)))
            messages = [message for number in range(1, count + 1) for message in exchange(number, lines)]
            text = write(messages)
            assert parse(text) == messages
            Path("long.chat").write_text(text, encoding="utf-8")
            writing = seconds(partial(write, messages), 1)
            del messages
            reading = seconds(partial(parse, text))
            loading = seconds(lambda: Chat.load("long.chat", model=ScriptedModel([])), 1)
            print(f"  {size:2} MB, {label:18} {writing:7.3f} {reading:7.3f} {loading:9.3f}")


def tool_files():
    print("Tool files, wall ms           warm call   bare interpreter start   ratio")
    kinds = [("py", "def main(args): return args", [sys.executable, "-I", "-S", "-c", ""])]
    if node := shutil.which("node"):
        kinds.append(("mjs", "export default (args) => args", [node, "-e", ""]))
    Path("echo.schema.json").write_text('{"description": "Echo.", "parameters": {"type": "object"}}')
    for kind, source, bare in kinds:
        Path(f"echo.tool.{kind}").write_text(source)
        [tool] = tools_from(f"echo.tool.{kind}")
        assert tool.invoke({"a": 1}) == {"a": 1}
        warm = seconds(partial(tool.invoke, {"a": 1}), 500, time.perf_counter)
        cold = seconds(partial(subprocess.run, bare, check=True), 15, time.perf_counter)
        print(f"  .tool.{kind:20} {warm * 1000:9.3f} {cold * 1000:24.1f} {warm / cold:7.3f}")


def note(number: int) -> str:
    return LINE * 10


def long_runs():
    print("A run that appends to its file, CPU ms a round")
    for rounds in (100, 1000, 5000):
        file = Path(f"{rounds}.chat")
        file.write_text("user: Go.\n")
        model = ScriptedModel([*(call("note", number=number) for number in range(rounds)), "Done."])
        model.requests = Discard()
        start = time.process_time()
        run_chat(file, model=model, tools=[note], save=True, max_steps=rounds + 1)
        print(f"  {rounds:5} rounds {(time.process_time() - start) / rounds * 1000:8.2f}")


class Discard(list):
    def append(self, request):
        """Keeping every request would be the quadratic part."""


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        parsing()
        tool_files()
        long_runs()
