"""What a `Workspace` and each adapter add to a step, which is one request and one call.

Run: python -m benchmarks adapters

The model is a function in this process, so nothing but the framework and byref takes time. "Idle hooks" do
nothing but carry two more tools, as byref does, and so show what the framework itself takes for that.
"""

import asyncio
import json
import os
import statistics
import time
from functools import partial

os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false", LANGCHAIN_TRACING_V2="false")

import pydantic_ai
from langchain import agents
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel

from byref import Workspace
from byref.adapters.langchain import create_agent
from byref.adapters.pydantic_ai import ByReference

STEPS_IN_ALL = 700  # for each contestant and size


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def arguments(step, by_reference):
    return {"a": f"$`r{step}`" if by_reference and step else step, "b": 1}


def check(content, steps):
    assert str(content).split("\n")[-1] == str(steps), content


def own_loop(steps, by_reference, with_byref):
    def run():
        space, messages = Workspace([add]) if with_byref else None, []
        for step in range(steps):
            function = {"name": "add", "arguments": json.dumps(arguments(step, by_reference))}
            reply = {"role": "assistant", "tool_calls": [{"id": f"call_{step}", "function": function}]}
            messages.append(reply)
            if space:
                messages += space.run(reply, history=messages)
            else:
                messages.append({"role": "tool", "content": str(add(**json.loads(function["arguments"])))})
        check(messages[-1]["content"], steps)

    return run


def read_result(reference: str) -> None:
    """Never called."""


def compute(code: str) -> None:
    """Never called."""


class IdleCapability(AbstractCapability):
    def get_instructions(self):
        return "Refer."

    def get_toolset(self):
        return pydantic_ai.FunctionToolset([read_result, compute])

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return await handler(args)


def in_pydantic_ai(steps, by_reference, capability=None):
    async def model(messages, info):
        step = len(messages) // 2
        call = pydantic_ai.ToolCallPart("add", json.dumps(arguments(step, by_reference)), f"call_{step}")
        usage = pydantic_ai.RequestUsage(input_tokens=1)  # Otherwise it would count the history's words.
        return pydantic_ai.ModelResponse([call if step < steps else pydantic_ai.TextPart("ok")], usage=usage)

    agent = pydantic_ai.Agent(
        FunctionModel(model), tools=[add], capabilities=[capability()] if capability else []
    )
    unlimited, loop = pydantic_ai.UsageLimits(request_limit=None), asyncio.new_event_loop()

    def run():
        result = loop.run_until_complete(agent.run("Go.", usage_limits=unlimited))
        check(result.all_messages()[-2].parts[0].content, steps)

    return run


class Scripted(BaseChatModel):
    steps: int
    by_reference: bool

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        step = (len(messages) - 1) // 2
        calls = [{"id": f"call_{step}", "name": "add", "args": arguments(step, self.by_reference)}]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("ok", tool_calls=calls * (step < self.steps)))]
        )


class IdleMiddleware(AgentMiddleware):
    tools = (tool(read_result), tool(compute))

    def wrap_model_call(self, request, handler):
        return handler(request)

    def wrap_tool_call(self, request, handler):
        return handler(request)


def in_langchain(steps, by_reference, make=agents.create_agent):
    agent = make(Scripted(steps=steps, by_reference=by_reference), [add], system_prompt="Add.")
    return lambda: check(agent.invoke({"messages": [("user", "Go.")]})["messages"][-2].content, steps)


def contestants(steps):
    """Each host alone, with idle hooks, with byref, and with a reference in each step."""
    idle = partial(agents.create_agent, middleware=[IdleMiddleware()])
    return {
        "`Workspace.run` with `history`": [
            *[own_loop(steps, False, False)] * 2,
            *(own_loop(steps, refers, True) for refers in (False, True)),
        ],
        "pydantic-ai": [
            in_pydantic_ai(steps, False),
            in_pydantic_ai(steps, False, IdleCapability),
            *(in_pydantic_ai(steps, refers, ByReference) for refers in (False, True)),
        ],
        "LangChain": [
            in_langchain(steps, False),
            in_langchain(steps, False, idle),
            *(in_langchain(steps, refers, create_agent) for refers in (False, True)),
        ],
    }


def take_turns(runs, steps, conversations):
    """The CPU seconds a step of the first, and what each other adds. They take turns."""
    rounds = []
    for _ in range(1 + conversations):
        rounds.append(times := [])
        for run in runs:
            start = time.process_time()
            run()
            times.append((time.process_time() - start) / steps)
    del rounds[0]  # It warms up.
    added = (statistics.median(times[at] - times[0] for times in rounds) for at in range(1, len(runs)))
    return statistics.median(times[0] for times in rounds), *added


def measure(quick):
    lines = [["Host", "Steps", "Alone", "Idle hooks", "byref", "byref, with a reference in each call"]]
    for steps in (10,) if quick else (10, 100):
        for host, runs in contestants(steps).items():
            alone, *added = take_turns(runs, steps, 3 if quick else STEPS_IN_ALL // steps)
            lines.append([host, steps, f"{alone * 1e3:.2f} ms", *(f"{each * 1e3:+.2f} ms" for each in added)])
    return {"lines": lines}
