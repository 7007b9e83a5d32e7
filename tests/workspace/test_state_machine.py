"""Any mix of messages, edits, pauses, forks, restores, cancellations and failures.

The model here knows only what its requests say. It works out the names of its calls as a real one has to,
and writes into each call what it means each reference to be. The tools check that. It calls them directly,
from code, through `call_each` and through a sub-agent.
"""

import asyncio
import contextlib
import itertools
import json
import re
from collections import Counter

from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from byref import Abort, AsyncChat, Model, ProviderError, Reply, ToolCall, Usage, tool
from byref.messages import Chunk
from byref.testing import ScriptedModel, call
from support.chats import assert_valid, ref

STEPS = st.tuples(
    st.sampled_from(["direct"] * 4 + ["each", "each", "agent", "agents", "code"]),
    st.sampled_from(["effect", "effect", "beside", "read", "guarded", "guarded", "some_guarded"]),
    st.none() | st.integers(1, 6),  # how many names back it refers
    st.sampled_from(["short"] * 4 + ["long"] * 3 + ["raises", "aborts"]),
)
REPLIES = st.lists(st.lists(STEPS, min_size=1, max_size=4) | st.sampled_from(["down", "cut"]), max_size=4)
CANCEL_AFTER = st.sampled_from([None] * 4) | st.integers(0, 60)
ANSWERS = st.lists(st.sampled_from([True, True, False, None]), min_size=4)
BUDGET = 5_000


def written(way, name, arguments):
    """A call that has the tool run with these arguments, once for each of its parts."""
    if way == "direct":
        return call(name, **arguments)
    if way == "each":
        return call("call_each", tool=name, arguments=[{"part": n} for n in range(3)], shared=arguments)
    values = {"got": arguments.pop("got")} if "got" in arguments else {}
    if way == "code":
        got = re.sub(r"\.(\w+)", r"['\1']", values.get("got", "None").strip("$`"))
        return call("compute", code=f"read(got={got}, **{arguments})")
    tasks = [json.dumps([name, arguments | dict.fromkeys(values, ref("got")), n]) for n in (0, 2)]
    if way == "agent":
        return call("agent", task=tasks[0], values=values)
    return call("call_each", tool="agent", arguments=[{"task": task, "values": values} for task in tasks])


def do_the_task(request):
    """The sub-agent's model makes two calls, one after the other."""
    name, arguments, part = json.loads(next(m for m in request.messages if m["role"] == "user")["content"])
    made = sum(message["role"] == "assistant" for message in request.messages)
    if made == 2:
        return json.dumps(arguments)
    return call(name if made else "effect", part=part + made, **arguments)


class Reader(Model):
    def __init__(self):
        super().__init__("reader")
        self.replies = []
        self.serials = itertools.count()
        self.meant = {}  # by serial, the name that the model took the call to have
        self.paths = {}  # by serial, where that is in the call's result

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
        for way, name, back, outcome in (
            [("direct", "effect", None, "short")] if planned == "cut" else planned
        ):
            serial, target = next(self.serials), f"r{name_number - (back or 0)}"
            arguments = {"serial": serial, "outcome": outcome}
            if back and name_number > back:  # A name that it cannot see means nothing, and has to fail.
                meant = known.get(target, -1)
                arguments |= {"got": ref(target + self.paths.get(meant, ".serial")), "meant": meant}
            self.paths[serial] = ".done[0].result.serial" if way in ("each", "agents") else ".serial"
            made = written(way, name, arguments)
            calls.append(ToolCall(f"id_{serial}", made.name, made.arguments))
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

        async def work(serial, outcome, part=0, got=None, meant=None):
            if got != meant:
                self.faults.append(f"call {serial} meant {meant} and got {got}")
            await asyncio.sleep(0)
            if outcome in ("raises", "aborts"):
                raise (Abort if outcome == "aborts" else ValueError)("no")
            return {"serial": serial, "filler": "x" * (300 if outcome == "long" else 0)}

        async def effect(serial, outcome, part=0, got=None, meant=None):
            self.effects[serial, part] += 1
            return await work(serial, outcome, part, got, meant)

        async def guarded(serial, outcome, part=0, got=None, meant=None):
            if (serial, part) not in self.approved:
                self.faults.append(f"part {part} of call {serial} ran unapproved")
            return await effect(serial, outcome, part, got, meant)

        async def some_guarded(serial, outcome, part=0, got=None, meant=None):
            return await (guarded if part == 1 else effect)(serial, outcome, part, got, meant)

        async def is_part_1(arguments):
            return arguments["part"] == 1

        self.tools = [
            effect,
            tool(effect, name="beside", concurrent=True),
            tool(work, name="read", read_only=True),
            tool(guarded, approve=True),
            tool(some_guarded, approve=is_part_1, concurrent=True),
        ]
        agent = AsyncChat(ScriptedModel([do_the_task] * 10_000), self.tools, tc_refs=True)
        self.tools.append(agent.as_tool("agent", "").with_options(concurrent=True))
        self.chat = self.new_chat()

    def new_chat(self, **options):
        async def checkpoint(state):
            if self.kill_at == []:  # A process that has died saves no more.
                raise SystemError
            self.checkpoint = json.dumps(state), self.used.copy()
            if self.kill_at is not None and self.kill_at.pop() == "now":
                raise SystemError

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

    # No rule has a precondition. Code runs in another process, so where a turn is cancelled can vary.

    @rule(replies=REPLIES, cancel_after=CANCEL_AFTER, answers=ANSWERS, crash=st.none() | st.integers(0, 5))
    def decide(self, replies, cancel_after, answers, crash):
        if not self.chat.pending:
            self.drive(self.new_message(4, False), replies, None)
        if not self.chat.pending:
            return
        pairs = zip(self.chat.pending, answers, strict=False)
        decided = [(held, answer) for held, answer in pairs if answer is not None]
        decisions = {held.id: answer for held, answer in decided}
        self.approved |= {
            (held.arguments["serial"], held.arguments.get("part", 0)) for held, answer in decided if answer
        }
        if crash is None:
            self.drive(self.chat.resume(decisions), replies, cancel_after)
        else:
            self.crash_in(self.chat.resume(decisions), replies, crash, [])

    @rule(replies=REPLIES, checkpoints=st.integers(0, 12), later=REPLIES)
    def crash_and_restore(self, replies, checkpoints, later):
        self.crash_in(self.new_message(3, False), replies, checkpoints, later)

    def crash_in(self, turn, replies, checkpoints, later):
        """The process dies just after a checkpoint was saved, and another goes on from that."""
        self.kill_at = ["now"] + ["later"] * checkpoints
        try:
            self.drive(turn, replies, None)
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

    @rule(which=st.integers(0, 20))
    def drop_a_result(self, which):
        if names := list(self.chat.results):
            del self.chat.results[names[which % len(names)]]

    @invariant()
    def all_is_well(self):
        assert self.faults == []
        assert max(self.effects.values(), default=0) <= 1
        self.check_limits()
        assert_valid(self.chat.hist)
        for message in self.chat.hist:
            assert "bug in byref" not in str(message["content"])
            if name := message.get("byref", {}).get("ref"):
                assert name == self.model.meant[int(message["tool_call_id"][3:])]


TestConversations = Conversations.TestCase
TestConversations.settings = settings(
    derandomize=True, deadline=None, max_examples=60, stateful_step_count=25
)
