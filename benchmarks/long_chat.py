"""Whether a step of a long chat costs more than one of a new chat.

Run: python -m benchmarks long_chat

The model is a function in this process, since a request over HTTP must grow with the history. References are
on. The figures are the CPU time of all threads, over the first rounds and over the last.
"""

import json
import statistics
import time

import byref
from benchmarks.report import amount
from benchmarks.standalone import goal_row
from benchmarks.tools import advance, mark

ROUNDS, WINDOW, REPEATS = 4000, 200, 3
FLAT = 0.8  # A late step counts as flat if it is at least this many times as fast as an early one.


class Stepper(byref.Model):
    """Makes one call a reply, answers after each `rounds_a_turn` of them, and notes when each began."""

    def __init__(self, rounds_a_turn):
        super().__init__("stepper")
        self.rounds_a_turn = rounds_a_turn
        self.began = []

    async def respond(self, request, listener=None):
        last, done = request.messages[-1], len(self.began)
        if last["role"] == "tool":
            assert mark(done) in last["content"], last
            if done % self.rounds_a_turn == 0:
                return byref.Reply(text="Done.", finish_reason="stop")
        self.began.append(time.process_time())
        call = byref.ToolCall(f"call_{done}", "advance", json.dumps({"step": done + 1, "note": "keep going"}))
        return byref.Reply(tool_calls=[call], finish_reason="tool_calls")


def early_and_late(rounds, rounds_a_turn, record):
    """The CPU milliseconds a round, at the start of a chat and at its end."""
    model = Stepper(rounds_a_turn)
    chat = byref.Chat(model, [advance], tc_refs=True, record=record)
    for _ in range(rounds // rounds_a_turn):
        chat("Go on.", max_steps=rounds + 1)
    began = model.began
    return (began[WINDOW] - began[0]) / WINDOW * 1e3, (began[-1] - began[-1 - WINDOW]) / WINDOW * 1e3


def measure(quick):
    early_and_late(2 * WINDOW, WINDOW, record=True)  # It warms up.
    lines, rows = [["Chat", "Recorded", "At the start", f"At round {ROUNDS:,}", "Ratio"]], []
    for title, rounds_a_turn in (("one turn", ROUNDS), ("turns of ten rounds", 10)):
        for record in False, True:
            runs = [early_and_late(ROUNDS, rounds_a_turn, record) for _ in range(1 if quick else REPEATS)]
            early, late = map(statistics.median, zip(*runs, strict=True))
            recorded = "yes" if record else "no"
            lines.append([title, recorded, amount(early, "ms"), amount(late, "ms"), f"{late / early:.2f}"])
            if record:
                workload = f"CPU per step of a recorded chat at round {ROUNDS:,}, in {title}"
                rows.append(
                    goal_row(workload, "ms", (FLAT, "its start"), {"byref": late, "its start": early})
                )
    return {"lines": lines, "rows": rows}
