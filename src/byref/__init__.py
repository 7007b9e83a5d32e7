"""Tool calling in which results travel by reference.

Each name loads its module on first use, so a program pays only for what it uses.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from byref import forks

forks.make_forks_wait_for_imports()

__version__ = "0.1.0"

_EXPORTS = {
    "chat": "AsyncChat Chat",
    "chatfile.session": "run_chat",
    "errors": "Abort AuthError ByrefError CallError ContextOverflowError ModelError ProviderError "
    "RateLimitError ReplyError RequestError UsageError",
    "events": "Event",
    "files": "File",
    "workspace.hooks": "Call Deny Stop",
    "chat.manual": "ToolCallHelper aexecute_tool_calls create_conversation_history execute_tool_calls",
    "workspace.ray_executor": "RayExecutor",
    "workspace.workspace": "Workspace",
    "values.codecs": "register_type",
    "messages": "Chunk Citation HumanMessage Reply SystemMessage ToolCall ToolChoice ToolMessage "
    "ToolResponse Usage",
    "models.model": "Model",
    "models.providers": "Bedrock Provider Vertex add_provider",
    "models.request": "Listener Request",
    "models.settings": "Settings",
    "record.api": "flush run step submit_feedback tool_call",
    "record.otel": "OtelExport instrument_otel",
    "chatfile.context": "make_context",
    "sources.mcp": "mcp_tools",
    "tools.signature": "CallContext",
    "tools.making": "tool",
    "tools.tool": "FunctionTool Tool ToolLike",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_MODULE_OF)

if TYPE_CHECKING:
    from byref.chat import AsyncChat as AsyncChat, Chat as Chat
    from byref.chat.manual import (
        ToolCallHelper as ToolCallHelper,
        aexecute_tool_calls as aexecute_tool_calls,
        create_conversation_history as create_conversation_history,
        execute_tool_calls as execute_tool_calls,
    )
    from byref.chatfile.context import make_context as make_context
    from byref.chatfile.session import run_chat as run_chat
    from byref.errors import (
        Abort as Abort,
        AuthError as AuthError,
        ByrefError as ByrefError,
        CallError as CallError,
        ContextOverflowError as ContextOverflowError,
        ModelError as ModelError,
        ProviderError as ProviderError,
        RateLimitError as RateLimitError,
        ReplyError as ReplyError,
        RequestError as RequestError,
        UsageError as UsageError,
    )
    from byref.events import Event as Event
    from byref.files import File as File
    from byref.messages import (
        Chunk as Chunk,
        Citation as Citation,
        HumanMessage as HumanMessage,
        Reply as Reply,
        SystemMessage as SystemMessage,
        ToolCall as ToolCall,
        ToolChoice as ToolChoice,
        ToolMessage as ToolMessage,
        ToolResponse as ToolResponse,
        Usage as Usage,
    )
    from byref.models.model import Model as Model
    from byref.models.providers import (
        Bedrock as Bedrock,
        Provider as Provider,
        Vertex as Vertex,
        add_provider as add_provider,
    )
    from byref.models.request import Listener as Listener, Request as Request
    from byref.models.settings import Settings as Settings
    from byref.record.api import (
        flush as flush,
        run as run,
        step as step,
        submit_feedback as submit_feedback,
        tool_call as tool_call,
    )
    from byref.record.otel import OtelExport as OtelExport, instrument_otel as instrument_otel
    from byref.sources.mcp import mcp_tools as mcp_tools
    from byref.tools.making import tool as tool
    from byref.tools.signature import CallContext as CallContext
    from byref.tools.tool import FunctionTool as FunctionTool, Tool as Tool, ToolLike as ToolLike
    from byref.values.codecs import register_type as register_type
    from byref.workspace.hooks import Call as Call, Deny as Deny, Stop as Stop
    from byref.workspace.ray_executor import RayExecutor as RayExecutor
    from byref.workspace.workspace import Workspace as Workspace
else:

    def __getattr__(name: str) -> Any:
        if name in ("events", "testing"):
            return import_module(f"byref.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'byref' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"byref.{_MODULE_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "events", "testing"]
