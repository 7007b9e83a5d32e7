"""An MCP server for the tests. Arguments: none for stdio, or a transport and a port."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import mcp_types as types
import uvicorn
from mcp.server import Server
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server

PNG = "iVBORw0KGgo="
ANY = {"type": "object"}
READS = types.ToolAnnotations(read_only_hint=True)
TOOLS = [
    types.Tool(
        name="add",
        description="Add two numbers.",
        input_schema={**ANY, "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}},
        annotations=READS,
    ),
    *(
        types.Tool(name=name, input_schema=ANY)
        for name in ("reply", "big", "pid", "die", "sleep", "wedge", "env", "header", "odd name")
    ),
]
if os.environ.get("BAD_SCHEMA"):
    TOOLS.append(types.Tool(name="bad", input_schema={**ANY, "properties": {"a": {"type": "whatever"}}}))


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    following = "0" if os.environ.get("ENDLESS") else str(start + 3) if start + 3 < len(TOOLS) else None
    return types.ListToolsResult(tools=TOOLS[start : start + 3], next_cursor=following)


async def call_tool(context, params):
    arguments = params.arguments or {}
    match params.name:
        case "reply":
            return types.CallToolResult.model_validate(arguments)
        case "add":
            value = arguments["a"] + arguments["b"]
        case "big":
            await context.session.report_progress(1)  # so that HTTP answers with an event stream
            value = "x" * arguments["size"]
        case "pid":
            value = os.getpid()
        case "die":
            print("the password is swordfish", file=sys.stderr, flush=True)
            os._exit(3)
        case "sleep":
            await context.session.report_progress(1, 4, "Dozing off")
            value = await asyncio.sleep(arguments["seconds"], "awake")
        case "wedge":  # deaf to the end of its input and to SIGTERM, and so is its child
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)", "wedged"])
            time.sleep(100)
        case "env":
            value = {"cwd": os.getcwd(), **os.environ}  # noqa: PTH109
        case "header":
            value = context.request.headers.get("authorization")
        case name:
            value = name
    return types.CallToolResult(
        content=[types.TextContent(text=str(value))], structured_content={"result": value}
    )


server = Server(
    "sample", instructions=os.environ.get("INSTRUCTIONS"), on_list_tools=list_tools, on_call_tool=call_tool
)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http(transport, port):
    streamable, events = server.streamable_http_app(), SseServerTransport("/messages")

    async def app(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        too_new = transport == "legacy" and headers.get(b"mcp-method") == b"server/discover"
        if scope["type"] == "http" and (too_new or b"authorization" not in headers):
            await send({"type": "http.response.start", "status": 400 if too_new else 401})
            await send({"type": "http.response.body"})
        elif transport != "sse" or scope["type"] != "http":
            await streamable(scope, receive, send)
        elif scope["method"] == "POST":
            await events.handle_post_message(scope, receive, send)
        else:
            async with events.connect_sse(scope, receive, send) as streams:
                await server.run(*streams, server.create_initialization_options())

    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error")


if __name__ == "__main__":
    over_http(*sys.argv[1:]) if sys.argv[1:] else asyncio.run(over_stdio())
