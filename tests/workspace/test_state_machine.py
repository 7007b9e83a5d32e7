"""Any mix of messages, edits, pauses, forks, restores, cancellations and failures.

The model here knows only what its requests say. It works out the names of its calls as a real one has to,
and writes into each call what it means each reference to be. The tools check that.
"""

import asyncio
import contextlib
import itertools
import json
import re
from collections import Counter

from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from byref import Abort, AsyncChat, Model, ProviderError, Reply, ToolCall, Usage, tool
from byref.messages import Chunk
from support.chats import assert_valid

STEPS = st.tuples(
    st.sampled_from(["effect", "effect", "beside", "read", "guarded"]),
    st.none() | st.integers(1, 6),  # how many names back it refers
    st.sampled_from(["short"] * 4 + ["long"] * 3 + ["raises", "aborts"]),
)
REPLIES = st.lists(st.lists(STEPS, min_size=1, max_size=4) | st.sampled_from(["down", "cut"]), max_size=4)
CANCEL_AFTER = st.sampled_from([None] * 4) | st.integers(0, 40)
BUDGET = 5_000


class Reader(Model):
    def __init__(self):
        super().__init__("reader")
        self.replies = []
        self.serials = itertools.count()
        self.meant = {}  # by serial, the name that the model took the call to have

    async def respond(self, request, listener):
        name_number, known = 1, {}
        for message in request.messages[1:]:
            text = message["content"] or ""
            if found := re.search(r"[Yy]our next call is r(\d+)", text):
                name_number = int(found[1])
            if found := re.match(r"\[\$`(r\d+)`, tool_call_id: id_(\d+)", text):
                known[found[1]] = int(found[2])
        planned = self.replies.pop(0) if self.replies else []
        if planned == "down":
            raise ProviderError("down")
        calls = []
        for kind, back, outcome in [("effect", None, "short")] if planned == "cut" else planned:
            serial, target = next(self.serials), f"r{name_number - (back or 0)}"
            arguments = {"serial": serial, "outcome": outcome}
            if back and name_number > back:  # A name that it cannot see means nothing, and has to fail.
                arguments |= {"got": f"$`{target}.serial`", "meant": known.get(target, -1)}
            calls.append(ToolCall(f"id_{serial}", kind, json.dumps(arguments)))
            if listener:
                listener.add([Chunk(tool_calls=(calls[-1],))])
                await asyncio.sleep(0)
            self.meant[serial], known[f"r{name_number}"] = f"r{name_number}", serial
            name_number += 1
        ending = "length" if planned == "cut" else "stop"
        return Reply(text="Hm.", tool_calls=calls, finish_reason=ending, usage=Usage(1_000, 500))


class Conversations(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.model = Reader()
        self.effects = Counter()
        self.approved = set()
        self.faults = []
        self.checkpoint = None
        self.limits = {}  # of the message under way
        self.used = Counter()  # of those

        async def work(serial: int, outcome: str, got: int | None = None, meant: int | None = None):
            if got != meant:
                self.faults.append(f"call {serial} meant {meant} and got {got}")
            await asyncio.sleep(0)
            if outcome in ("raises", "aborts"):
                raise (Abort if outcome == "aborts" else ValueError)("no")
            return {"serial": serial, "filler": "x" * (300 if outcome == "long" else 0)}

        async def effect(serial: int, outcome: str, got: int | None = None, meant: int | None = None):
            self.effects[serial] += 1
            return await work(serial, outcome, got, meant)

        async def guarded(serial: int, outcome: str, got: int | None = None, meant: int | None = None):
            if f"id_{serial}" not in self.approved:
                self.faults.append(f"call {serial} ran unapproved")
            return await effect(serial, outcome, got, meant)

        self.tools = [
            effect,
            tool(effect, name="beside", concurrent=True),
            tool(work, name="read", read_only=True),
            tool(guarded, approve=True),
        ]
        self.chat = self.new_chat()

    def new_chat(self, **options):
        async def checkpoint(state):
            self.checkpoint = json.dumps(state), self.used.copy()
            if self.kill_at is not None and (left := self.kill_at.pop() if self.kill_at else None) == "now":
                raise SystemError(left)

        async def count(request, next):
            reply = await next(request)
            self.used["tokens"] += reply.usage.total_tokens
            self.used["rounds"] += bool(reply.tool_calls) and request.tool_choice is None
            return reply

        self.kill_at = None
        hooks = {"checkpoint": checkpoint, "around_request": count}
        return AsyncChat(self.model, self.tools, tc_refs=True, inline_limit=200, **hooks, **options)

    def teardown(self):
        self.loop.close()

    def drive(self, turn, replies, cancel_after):
        async def go():
            task = asyncio.ensure_future(turn)
            if cancel_after is not None:
                for _ in range(cancel_after + 1):
                    await asyncio.sleep(0)
                task.cancel()
            with contextlib.suppress(ProviderError, Abort, asyncio.CancelledError):
                if (await task).finish_reason != "paused":
                    self.check_limits()
                    self.limits = {}
            assert len(asyncio.all_tasks()) == 1

        self.model.replies = list(replies)
        self.loop.run_until_complete(go())

    def check_limits(self):
        assert self.used["rounds"] <= self.limits.get("max_steps", 99)
        # The last reply's own output is the one thing that cannot be known beforehand.
        assert self.used["tokens"] <= self.limits.get("token_budget", 10**9) + 1_500

    def new_message(self, max_steps, budget):
        self.limits = {"max_steps": max_steps} | ({"token_budget": BUDGET} if budget else {})
        self.used = Counter()
        return self.chat("Go on.", **self.limits)

    @rule(replies=REPLIES, cancel_after=CANCEL_AFTER, max_steps=st.integers(1, 4), budget=st.booleans())
    def send(self, replies, cancel_after, max_steps, budget):
        self.drive(self.new_message(max_steps, budget), replies, cancel_after)

    @precondition(lambda self: self.chat.pending)
    @rule(replies=REPLIES, cancel_after=CANCEL_AFTER, answers=st.lists(st.none() | st.booleans(), min_size=4))
    def decide(self, replies, cancel_after, answers):
        pairs = zip(self.chat.pending, answers, strict=False)
        decisions = {held.id: answer for held, answer in pairs if answer is not None}
        self.approved |= {call_id for call_id, answer in decisions.items() if answer}
        self.drive(self.chat.resume(decisions), replies, cancel_after)

    @rule(replies=REPLIES, checkpoints=st.integers(0, 5), later=REPLIES)
    def crash_and_restore(self, replies, checkpoints, later):
        """The process dies just after a checkpoint was saved, and another goes on from that."""
        self.kill_at = ["now"] + ["later"] * checkpoints
        try:
            self.drive(self.new_message(3, False), replies, None)
        except SystemError:
            state, self.used = self.checkpoint
            self.chat = self.new_chat(state=state)
            self.drive(self.chat(), later, None)
        self.kill_at = None

    @rule(start=st.integers(0, 20), length=st.integers(1, 20))
    def delete_messages(self, start, length):
        hist = self.chat.hist
        cuts = [at for at, message in enumerate(hist) if message["role"] != "tool"] + [len(hist)]
        first = start % len(cuts)
        del hist[cuts[first] : cuts[min(first + length, len(cuts) - 1)]]

    @rule()
    def restore(self):
        self.chat = self.new_chat(state=json.dumps(self.chat.state()))

    @rule(clear_the_other=st.booleans())
    def fork(self, clear_the_other):
        other, self.chat = self.chat, self.chat.fork()
        if clear_the_other:
            other.results.clear()
            other.hist.clear()

    @precondition(lambda self: self.chat.results)
    @rule(which=st.integers(0, 20))
    def drop_a_result(self, which):
        del self.chat.results[list(self.chat.results)[which % len(self.chat.results)]]

    @invariant()
    def all_is_well(self):
        assert self.faults == []
        assert max(self.effects.values(), default=0) <= 1
        self.check_limits()
        assert_valid(self.chat.hist)
        for message in self.chat.hist:
            if name := message.get("byref", {}).get("ref"):
                assert name == self.model.meant[int(message["tool_call_id"][3:])]


TestConversations = Conversations.TestCase
TestConversations.settings = settings(
    derandomize=True, deadline=None, max_examples=150, stateful_step_count=25
)
