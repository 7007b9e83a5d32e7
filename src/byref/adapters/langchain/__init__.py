"""byref inside a LangChain agent: `from byref.adapters.langchain import create_agent`."""

from collections.abc import Callable, Collection, MutableMapping, Sequence
from typing import Any

from langchain import agents
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph

from byref.adapters.conversations import MAX_CONVERSATIONS, Conversations
from byref.adapters.langchain.approvers import Approvers
from byref.adapters.langchain.middleware import ByrefCalls, ByrefRequests
from byref.adapters.langchain.tools import AgentTools
from byref.refs.results import MAX_RESULT_BYTES
from byref.tools.rendering import INLINE_LIMIT
from byref.workspace.options import MAX_ITEMS

__all__ = ["create_agent"]


def create_agent(
    model: str | BaseChatModel,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | None = None,
    *,
    middleware: Sequence[AgentMiddleware[Any, Any]] = (),
    reachable: Collection[str] = (),
    read_only: Collection[str] = (),
    observers: Sequence[AgentMiddleware[Any, Any]] = (),
    compute: bool = True,
    inline_limit: int = INLINE_LIMIT,
    max_items: int = MAX_ITEMS,
    max_conversations: int = MAX_CONVERSATIONS,
    max_result_bytes: int | None = MAX_RESULT_BYTES,
    result_store: MutableMapping[str, bytes] | None = None,
    **options: Any,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """LangChain's `create_agent`, with middleware for previews, references, `compute` and `call_each`.

    LangChain still runs every call, with its own context, validation and approval. One middleware cannot
    see the others, and byref has to know which of them approve calls. That is why it takes the whole list.

    Args:
        model: As for LangChain.
        tools: As for LangChain.
        middleware: As for LangChain.
        reachable: The names of the tools that `call_each` may call.
        read_only: The names of tools without effects. `compute` may call them too, and they run side by side.
        observers: Those of your own `middleware` whose `after_model` neither approves nor blocks calls.
        compute: With False, the model gets neither `compute` nor `call_each`.
        inline_limit: A result of more characters than this is shown as a preview.
        max_items: The most items of one `call_each`.
        max_conversations: The most conversations whose results stay in memory.
        max_result_bytes: The most memory for the results of all conversations.
        result_store: A mapping of names to bytes that keeps the results for other processes.
        **options: LangChain's other options, such as `system_prompt` and `checkpointer`.
    """
    conversations = Conversations(
        "create_agent",
        reachable=reachable,
        read_only=read_only,
        compute=compute,
        inline_limit=inline_limit,
        max_items=max_items,
        max_conversations=max_conversations,
        max_result_bytes=max_result_bytes,
        result_store=result_store,
    )
    known = AgentTools(
        conversations, [*(tools or ()), *(t for m in middleware for t in getattr(m, "tools", ()))]
    )
    approvers = Approvers(middleware, observers, conversations, known)
    # The first wraps all others, and so resolves before any sees a call. The last sees the final request.
    layers = [
        ByrefCalls(conversations, known, approvers),
        *approvers.middleware,
        ByrefRequests(conversations, known),
    ]
    return agents.create_agent(model, tools, middleware=layers, **options)
