"""Workloads for byref's engine alone: references are on, and the model is a function in the process."""

import asyncio
import json
import time

import byref
from benchmarks.contestants.with_byref import discard
from benchmarks.script import WrongWork
from benchmarks.tools import mark


class Player(byref.Model):
    """Makes the calls, one a reply, and then repeats the last message. It keeps no requests."""

    def __init__(self, calls):
        super().__init__("player")
        self.calls = enumerate(calls)

    async def respond(self, request, listener=None):
        for number, (name, arguments) in self.calls:
            call = byref.ToolCall(f"call_{number}", name, json.dumps(arguments))
            return byref.Reply(tool_calls=[call], finish_reason="tool_calls")
        return byref.Reply(text=request.messages[-1]["content"], finish_reason="stop")


async def play(tools, calls, expected):
    chat = byref.AsyncChat(Player(calls), tools, tc_refs=True, checkpoint=discard)
    reply = await chat("Go on.", max_steps=len(calls) + 1)
    if expected not in reply.text:
        raise WrongWork(f"the last result was {reply.text[:300]!r}")


class InProcess:
    def __init__(self, url, functions, options):
        self.functions = functions
        self.data_frame = options.get("data_frame", False)

    async def rounds(self, script):
        """One call a round. The last one references the first result."""
        notes = ["keep going"] * (script.count - 1) + ["$`r1`"]
        calls = [("advance", {"step": step, "note": note}) for step, note in enumerate(notes, 1)]
        await play(self.functions, calls, f"{mark(script.count)} {mark(1)}")
        return {}

    async def hold_rows(self, script):
        """The longest time between two replies of one chat, while another gets rows and passes them on."""
        # The rows are made before the other chat starts, so that the tool's own work delays nobody.
        rows = [{"id": n, "name": f"customer {n}", "total": n / 4} for n in range(script.count)]
        if self.data_frame:
            import pandas

            rows = pandas.DataFrame(rows)

        def count(rows: type(rows) if self.data_frame else list[dict]):
            return mark(len(rows))

        tools = [byref.tool(lambda: rows, name="load"), count]
        calls = [("load", {}), ("count", {"rows": "$`r1`"})]
        holder = asyncio.create_task(play(tools, calls, mark(script.count)))
        longest, last_reply_at = 0, time.perf_counter()
        while not holder.done():
            await asyncio.sleep(0.001)
            await byref.AsyncChat(Player([]))("Are you there?")
            now = time.perf_counter()
            longest, last_reply_at = max(longest, now - last_reply_at), now
        await holder
        return {"delay": longest}
