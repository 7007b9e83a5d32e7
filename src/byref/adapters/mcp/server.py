"""Serves a gateway to one MCP client, and asks the client's user about calls that need approval."""

import secrets
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Any, TextIO

import anyio
import mcp_types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from byref import bridge
from byref.adapters.mcp.gateway import Gateway, answer
from byref.refs.labels import NOTE_FOR_MCP
from byref.schemas.widening import widen
from byref.sources.mcp.content import to_blocks
from byref.tools.rendering import INLINE_LIMIT, show
from byref.tools.tool import instructions_of
from byref.workspace.hooks import Call, Deny
from byref.workspace.round import Round

MAX_QUESTIONS = 100  # that wait for an answer; a client need not ever give one

_FORM = {
    "type": "object",
    "properties": {"allow": {"type": "boolean", "title": "Allow this call", "default": False}},
    "required": ["allow"],
}
_CAN_ASK = mcp_types.ClientCapabilities(
    elicitation=mcp_types.ElicitationCapability(form=mcp_types.FormElicitationCapability())
)


class _Handlers:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._asked: dict[str, Round] = {}

    async def list_tools(self, context: Any, params: Any) -> mcp_types.ListToolsResult:
        return mcp_types.ListToolsResult(
            tools=[
                mcp_types.Tool(
                    name=tool.name,
                    description=tool.describe(references=True),
                    input_schema=widen(tool.parameters),  # clients hold their models to it
                    annotations=mcp_types.ToolAnnotations(read_only_hint=tool.read_only),
                )
                for tool in self._gateway.tools
            ]
        )

    async def call_tool(
        self, context: ServerRequestContext[Any], params: mcp_types.CallToolRequestParams
    ) -> mcp_types.CallToolResult | mcp_types.InputRequiredResult:
        decision: bool | Deny | None = None
        if params.request_state is None:
            round_ = self._gateway.begin(params.name, params.arguments or {})
        elif params.request_state in self._asked:
            round_ = self._asked.pop(params.request_state)  # what runs is what was shown, and only once
            decision = _allows((params.input_responses or {}).get("approval"))
        else:
            raise MCPError(
                mcp_types.INVALID_PARAMS, "That approval is used or has expired. Call the tool anew."
            )
        while not await self._gateway.run(round_, decision):
            if not context.session.check_client_capability(_CAN_ASK):
                decision = Deny("It needs approval, and this MCP client cannot ask its user for that.")
            elif context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                return self._ask_by_result(round_)
            else:
                decision = await _ask_by_request(context, round_)
        return mcp_types.CallToolResult(
            content=to_blocks(answer(round_)), is_error=round_.calls[0].failure is not None
        )

    def _ask_by_result(self, round_: Round) -> mcp_types.InputRequiredResult:
        """Since protocol 2026-07-28 a server sends no requests. The client calls again, with the answer."""
        if len(self._asked) == MAX_QUESTIONS:
            del self._asked[next(iter(self._asked))]
        token = secrets.token_urlsafe()
        self._asked[token] = round_
        form = mcp_types.ElicitRequestFormParams(message=_question(round_), requested_schema=_FORM)
        return mcp_types.InputRequiredResult(
            input_requests={"approval": mcp_types.ElicitRequest(params=form)}, request_state=token
        )


async def _ask_by_request(context: ServerRequestContext[Any], round_: Round) -> bool:
    try:
        return _allows(await context.session.elicit_form(_question(round_), _FORM, context.request_id))
    except MCPError:
        return False


def _question(round_: Round) -> str:
    pending = round_.pending
    if len({call.name for call in pending}) > 1:  # as in a sub-agent
        named = (f"{call.name}:\n{_arguments_text(call)}" for call in pending)
        return f"Allow these {len(pending)} calls?\n" + "\n\n".join(named)
    calls = "this call" if len(pending) == 1 else f"these {len(pending)} calls"
    return f"Allow {calls} to {pending[0].name}?\n" + "\n\n".join(map(_arguments_text, pending))


def _arguments_text(call: Call) -> str:
    # One by one, so that a long argument's preview cannot hide the others.
    return "\n".join(str(show({name: value}, INLINE_LIMIT).content) for name, value in call.arguments.items())


def _allows(response: object) -> bool:
    if not isinstance(response, mcp_types.ElicitResult) or response.action != "accept":
        return False
    return (response.content or {}).get("allow") is True


async def _lines(file: TextIO) -> AsyncIterator[str]:
    # The SDK's own reader cannot be cancelled, so Ctrl-C would wait for the client's next line.
    while line := await bridge.in_worker(file.readline):
        yield line


async def serve(gateway: Gateway, requests: TextIO, responses: TextIO) -> None:
    """Serve until the client closes `requests`."""
    handlers = _Handlers(gateway)
    server = Server(
        "byref",
        version=version("byref"),
        instructions="\n\n".join([NOTE_FOR_MCP, *instructions_of(gateway.tools)]),
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
    )
    async with stdio_server(_lines(requests), anyio.wrap_file(responses)) as (read, write):  # type: ignore[arg-type]
        await server.run(read, write, server.create_initialization_options())
