"""Middleware that approves calls in `after_model`, and so before any call of the reply has run.

Such a hook is shown the values of references. A call whose values do not exist yet is refused.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.types import Command

from byref.adapters.conversation import AgentConversation
from byref.adapters.conversations import Conversations
from byref.adapters.langchain.history import last_reply
from byref.adapters.langchain.tools import AgentTools
from byref.errors import CallError, UsageError
from byref.values.jsonform import NoJsonForm, to_plain

Middleware = AgentMiddleware[Any, Any]

TOO_EARLY = (
    "Not run: it needs approval, which cannot be asked for before the results that it uses exist. "
    "Make this call again."
)
_NO_APPROVERS = (ModelCallLimitMiddleware, PIIMiddleware, TodoListMiddleware, ToolCallLimitMiddleware)
_HOOKS = ("before_agent", "before_model", "after_model", "after_agent", "wrap_model_call", "wrap_tool_call")


class Approvers:
    """`middleware` is the user's, with each approver adapted."""

    def __init__(
        self,
        middleware: Sequence[Middleware],
        observers: Sequence[Middleware],
        conversations: Conversations,
        tools: AgentTools,
    ) -> None:
        self._conversations, self._tools = conversations, tools
        self._humans: list[HumanInTheLoopMiddleware[Any, Any, Any]] = []
        self.middleware = [m if any(m is o for o in observers) else self._adapted(m) for m in middleware]

    def would_hold(self, request: ToolCallRequest) -> bool:
        """Whether a person would be asked about this child call, if the model had made it."""
        rules = (human.interrupt_on.get(request.tool_call["name"]) for human in self._humans)
        return any(rule and ("when" not in rule or rule["when"](request)) for rule in rules)

    def _adapted(self, middleware: Middleware) -> Middleware:
        kind, reachable = type(middleware), self._conversations.reachable
        if isinstance(middleware, ToolCallLimitMiddleware) and middleware.tool_name in reachable:
            raise UsageError(
                f"{middleware.name} would not count the calls that call_each or compute make. "
                f"Take {middleware.tool_name} out of reachable and read_only."
            )
        if kind in _NO_APPROVERS or not _has_own(kind, "after_model"):
            return middleware
        if isinstance(middleware, HumanInTheLoopMiddleware) and not _has_own(
            kind, "after_model", HumanInTheLoopMiddleware
        ):
            if middleware.interrupt_mode == "per_call":  # It asks in `wrap_tool_call`, when all is resolved.
                return middleware
            self._humans.append(middleware)
            return self._seeing_values(middleware, middleware.interrupt_on.__contains__)
        if reachable:
            raise UsageError(
                f"The middleware {middleware.name} may approve or block calls in after_model, where it would "
                "not see those that call_each or compute make. If it does neither, list it in observers too. "
                "Otherwise decide in wrap_tool_call, or leave out reachable and read_only."
            )
        return self._seeing_values(middleware, lambda name: True)

    def _seeing_values(self, middleware: Middleware, may_hold: Callable[[str], bool]) -> Middleware:
        hook, async_hook = middleware.after_model, middleware.aafter_model

        @functools.wraps(hook)
        def after_model(state: Any, **context: Any) -> Any:
            view = self._view(state, may_hold)
            return view.undone(hook(view.state, **context)) if view else hook(state, **context)

        @functools.wraps(async_hook)
        async def aafter_model(state: Any, **context: Any) -> Any:
            view = self._view(state, may_hold)
            return (
                view.undone(await async_hook(view.state, **context))
                if view
                else await async_hook(state, **context)
            )

        adapted = copy.copy(middleware)  # The user's own object may serve other agents too.
        for name in _HOOKS:
            vars(adapted).update({each: getattr(middleware, each) for each in (name, f"a{name}")})
        vars(adapted).update(after_model=after_model, aafter_model=aafter_model)
        return adapted

    def _view(self, state: Any, may_hold: Callable[[str], bool]) -> "ResolvedView | None":
        messages = state["messages"]
        reply = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
        calls = [call for call in (reply.tool_calls if reply else ()) if may_hold(call["name"])]
        if not reply or not calls or not (last := last_reply(messages)):
            return None
        conversation = self._conversations.find(last, self._tools.stand_ins())
        calls = [
            call
            for call in calls
            if call["id"] in conversation and conversation.has_references(call["id"] or "")
        ]
        return ResolvedView(state, reply, calls, conversation) if calls else None


class ResolvedView:
    """An agent's state in which these calls of the reply are resolved, or else left out."""

    def __init__(
        self, state: Any, reply: AIMessage, calls: list[ToolCall], conversation: AgentConversation
    ) -> None:
        self._reply = reply
        self._resolved: dict[str | None, dict[str, Any]] = {}
        self._left_out: set[str | None] = set()
        self._refusals: list[ToolMessage] = []
        for call in calls:
            self._resolve(call, conversation)
        shown = [
            {**call, "args": dict(self._resolved.get(call["id"], call["args"]))}
            for call in reply.tool_calls
            if call["id"] not in self._left_out
        ]
        self._shown = reply.model_copy(update={"tool_calls": shown})
        self.state = {**state, "messages": [self._shown if m is reply else m for m in state["messages"]]}

    def _resolve(self, call: ToolCall, conversation: AgentConversation) -> None:
        call_id = call["id"] or ""
        if conversation.outcome(call_id):
            self._left_out.add(call_id)
            return
        try:
            if conversation.unfinished_sources(call_id) and not conversation.only_reads(call_id):
                raise CallError(TOO_EARLY)
            self._resolved[call_id] = to_plain(conversation.resolve(call_id, call["args"]))
        except (CallError, NoJsonForm) as error:
            text = (
                str(error)
                if isinstance(error, CallError)
                else f"Not run: its approver needs JSON, and {error}."
            )
            self._left_out.add(call_id)
            self._refusals.append(ToolMessage(text, tool_call_id=call_id, name=call["name"], status="error"))

    def undone(self, update: Any) -> Any:
        """The hook's update of the state, with the references back in the reply, and with the refusals."""
        if isinstance(update, Command):
            return dataclasses.replace(update, update=self.undone(update.update))
        given = (update or {}).get("messages", [])
        messages = given if isinstance(given, list) else [given]
        is_reply = [isinstance(m, AIMessage) and m.id == self._reply.id for m in messages]
        decided = messages[is_reply.index(True)] if any(is_reply) else self._shown
        reply = decided.model_copy(update={"tool_calls": self._as_typed(decided.tool_calls)})
        messages = [reply if same else m for m, same in zip(messages, is_reply, strict=True)]
        return {
            **(update or {}),
            "messages": [*([] if any(is_reply) else [reply]), *messages, *self._refusals],
        }

    def _as_typed(self, decided: list[ToolCall]) -> list[ToolCall]:
        """What the hook has removed, added or changed stays so."""
        remaining = {call["id"]: call for call in decided}
        calls = []
        for typed in self._reply.tool_calls:
            if typed["id"] in self._left_out:
                calls.append(typed)
            elif call := remaining.pop(typed["id"], None):
                resolved = self._resolved.get(typed["id"], {})
                same = {
                    key
                    for key, value in resolved.items()
                    if key in call["args"] and call["args"][key] == value
                }
                calls.append(
                    {**call, "args": call["args"] | {k: v for k, v in typed["args"].items() if k in same}}
                )
        return [*calls, *remaining.values()]


def _has_own(kind: type, hook: str, base: type = AgentMiddleware) -> bool:
    return any(getattr(kind, name) is not getattr(base, name) for name in (hook, f"a{hook}"))
