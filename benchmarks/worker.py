"""Runs one contestant, in its own environment. It takes a job a line on stdin and answers with its timing.

A contestant is a class made from (url, functions, options), with some of these methods:

    ask(prompt, history) -> text          stream(prompt) -> iterator of text deltas
    aask(prompt) -> text                  astream(prompt) -> async iterator of text deltas
    history(messages) -> the same in the library's own form
    rounds(script), hold_rows(script) -> further figures; these two are async, and check their own work

Making the contestant and its history, and a short warm-up, are not timed. A conversation is.
"""

import asyncio
import gc
import json
import os
import sys
import time
import traceback
from dataclasses import replace
from importlib import import_module

from benchmarks.script import Script, WrongWork
from benchmarks.tools import toolbox

WITHOUT_SERVER = ("rounds", "hold_rows")


def allow_many_sockets():
    if os.name == "posix":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240)), hard))


class Runner:
    def __init__(self, job, loop):
        self.script, self.mode, self.chats = Script(**job["script"]), job["mode"], job["chats"]
        self.loop = loop
        module, name = job["contestant"].split(":")
        kind = getattr(import_module(f"benchmarks.contestants.{module}"), name)
        if self.mode == "stream" and not hasattr(kind, "stream"):
            self.mode = "astream"  # the library streams only under await
        functions = toolbox(self.script.kind, self.script.tools, awaited=self.mode in ("aask", "astream"))
        self.contestant = kind(job["url"], functions, job["options"])
        self.run(replace(self.script, count=min(self.script.count, 3), latency=0, pace=0), min(self.chats, 2))

    def run(self, script, chats):
        prompt = script.prompt
        history = self.contestant.history(script.messages) if script.history else []
        gc.collect()
        cpu, wall = time.process_time(), time.perf_counter()
        if self.mode in WITHOUT_SERVER:
            answers, figures = [], self.loop.run_until_complete(getattr(self.contestant, self.mode)(script))
        else:
            answers, figures = self.converse(prompt, history, chats), {}
        timing = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall, **figures}
        expected = script.answer.text
        for deltas in answers:
            if "".join(deltas) != "".join(expected):
                raise WrongWork(f"the answer was {''.join(deltas)[:300]!r}")
            if "stream" in self.mode and sum(map(bool, deltas)) != len(expected):
                raise WrongWork(f"{len(deltas)} deltas were handed over, not {len(expected)}")
        return timing

    def converse(self, prompt, history, chats):
        if self.mode == "ask":
            return [[self.contestant.ask(prompt, history)]]
        if self.mode == "stream":
            return [list(self.contestant.stream(prompt))]

        async def chat():
            if self.mode == "aask":
                return [await self.contestant.aask(prompt)]
            return [delta async for delta in self.contestant.astream(prompt)]

        async def crowd():
            return await asyncio.gather(*(chat() for _ in range(chats)))

        return self.loop.run_until_complete(crowd())


def main():
    allow_many_sockets()
    answers, sys.stdout = sys.stdout, sys.stderr  # what a library prints must not pass for an answer
    with asyncio.Runner() as loop_owner:
        for line in sys.stdin:
            try:
                if job := json.loads(line):
                    runner, answer = Runner(job, loop_owner.get_loop()), {}
                else:  # an empty job times the last one
                    answer = runner.run(runner.script, runner.chats)
            except Exception:
                answer = {"error": traceback.format_exc(limit=-6)}
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
