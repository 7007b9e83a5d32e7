"""A help desk's tools, and an agent with them in each framework, behind one way to drive it."""

import asyncio
import dataclasses
import functools
import json
import threading
import time
import uuid

TEXT = "".join(f"Line {n} of the yearly report.\n" for n in range(7_000))  # 200 KB


@dataclasses.dataclass
class Ticket:
    id: int
    assignee: str | None
    subject: str


def help_desk(effects):
    def list_tickets(count: int) -> list[Ticket]:
        """List the open tickets."""
        time.sleep(0.01)  # A later call that did not wait for this one would come first.
        return [
            Ticket(n, "ann" if n % 2 else None, f"Printer {n} is out of paper. " * 8) for n in range(count)
        ]

    def close_ticket(ticket_id: int) -> str:
        """Close a ticket."""
        effects.append(ticket_id)
        return "closed"

    def read_report() -> str:
        """Read the report."""
        return TEXT

    def post(text: str) -> str:
        """Post a text."""
        effects.append(text)
        return "posted"

    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    def pay(amount: int) -> str:
        """Pay an amount."""
        effects.append(f"paid {amount}")
        return f"receipt for {amount}"

    return [list_tickets, close_ticket, read_report, post, add, pay]


def told(server, request=-1):
    """The texts of the results in a request."""
    return [
        message["content"] for message in server.requests[request]["messages"] if message["role"] == "tool"
    ]


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def on_one_loop(coroutine):
    """The SDK's connections stay with the event loop that made them."""
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result()


def pydantic_model(server):
    from httpx2 import AsyncClient
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncClient()  # The SDK's own would close itself on whichever loop runs when it is collected.
    return OpenAIChatModel(
        "m", provider=OpenAIProvider(base_url=server.url, api_key="none", http_client=client)
    )


class PydanticAgent:
    """`pay` needs approval above `unasked`, or always if that is None. With no `options` it has no byref."""

    def __init__(self, server, tools, mode, options, unasked=None, capabilities=()):
        from pydantic_ai import Agent, DeferredToolRequests, FunctionToolset, Tool

        from byref.adapters.pydantic_ai import ByReference

        toolset = FunctionToolset(
            [Tool(one, requires_approval=one.__name__ == "pay" and unasked is None) for one in tools]
        )
        if unasked is not None:
            toolset = toolset.approval_required(
                lambda _, one, args: one.name == "pay" and args["amount"] > unasked
            )
        self.mode = mode
        self.agent = Agent(
            pydantic_model(server),
            toolsets=[toolset],
            output_type=[str, DeferredToolRequests],
            capabilities=[*capabilities, *([] if options is None else [ByReference(**options)])],
        )

    def ask(self, history=None):
        return self._run("Go.", message_history=history)

    def resume(self, history, *approvals):
        from pydantic_ai import DeferredToolResults

        decisions = DeferredToolResults(approvals=dict(zip(self._held_ids(history), approvals, strict=True)))
        return self._run(message_history=history, deferred_tool_results=decisions)

    def _held_ids(self, history):
        calls = next(message.tool_calls for message in reversed(history) if message.kind == "response")
        answered = {
            getattr(part, "tool_call_id", None) for part in history[-1].parts if history[-1].kind == "request"
        }
        return [call.tool_call_id for call in calls if call.tool_call_id not in answered]

    def run_last_calls_again(self, history):
        return self._run(message_history=history[:-2])

    def stored(self, history):
        from pydantic_ai import ModelMessagesTypeAdapter as Messages

        return Messages.validate_json(Messages.dump_json(history))

    def _run(self, *prompt, **options):
        async def streamed():
            async with self.agent.run_stream(*prompt, **options) as result:
                return await result.get_output(), result.all_messages()

        if self.mode == "stream":
            output, history = on_one_loop(streamed())
        else:
            result = on_one_loop(self.agent.run(*prompt, **options))
            output, history = result.output, result.all_messages()
        self.held = [call.args_as_dict() for call in getattr(output, "approvals", ())]
        return history


class LangChainAgent:
    """The same. A history is the list of messages, but a pause is kept by the checkpointer."""

    def __init__(self, server, tools, mode, options, unasked=None, middleware=(), interrupt_mode="batched"):
        from langchain import agents
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langchain_openai import ChatOpenAI
        from langgraph.checkpoint.memory import InMemorySaver

        from byref.adapters.langchain import create_agent

        rule = {"allowed_decisions": ["approve", "edit", "reject"]}
        if unasked is not None:
            rule["when"] = lambda request: request.tool_call["args"]["amount"] > unasked
        if not hasattr(server, "checkpointer"):  # It outlives an agent, as a database would.
            server.checkpointer, server.threads = InMemorySaver(), []
        self.mode, self.threads = mode, server.threads
        self.agent = (agents.create_agent if options is None else create_agent)(
            ChatOpenAI(model="m", base_url=server.url, api_key="none", max_retries=0),
            tools,
            middleware=[HumanInTheLoopMiddleware({"pay": rule}, interrupt_mode=interrupt_mode), *middleware],
            checkpointer=server.checkpointer,
            **(options or {}),
        )

    def ask(self, history=None):
        self.threads.append(config := {"configurable": {"thread_id": uuid.uuid4().hex}})
        return self.run({"messages": [*(history or ()), ("user", "Go.")]}, config)

    def resume(self, history, *approvals):
        from langgraph.types import Command

        decisions = [{"type": "approve" if approval else "reject"} for approval in approvals]
        return self.run(Command(resume={"decisions": decisions}), self.threads[-1])

    def run_last_calls_again(self, history):
        before = next(
            state for state in self.agent.get_state_history(self.threads[-1]) if "tools" in state.next
        )
        return self.run(None, before.config)

    def stored(self, history):
        from langchain_core.messages import messages_from_dict, messages_to_dict

        return messages_from_dict(json.loads(json.dumps(messages_to_dict(history))))

    def run(self, given, config):
        async def streamed():
            events = self.agent.astream(given, config, stream_mode=["messages", "values"])
            return {
                key: value async for kind, state in events if kind == "values" for key, value in state.items()
            }

        state = on_one_loop(streamed()) if self.mode == "stream" else self.agent.invoke(given, config)
        self.interrupts = [interrupt.value for interrupt in state.get("__interrupt__", ())]
        self.held = [
            action["args"] for one in self.interrupts for action in one.get("action_requests", [one])
        ]
        self.answer = state.get("structured_response")
        return state["messages"]
