"""A program that asks one question and prints the answer. It imports nothing that its contestant does not."""

import sys
from importlib import import_module

from benchmarks.tools import toolbox

if __name__ == "__main__":
    contestant, url, prompt, tools = sys.argv[1:]
    module, name = contestant.split(":")
    kind = getattr(import_module(f"benchmarks.contestants.{module}"), name)
    print(kind(url, toolbox("steps", int(tools)), {}).ask(prompt, []), flush=True)
