"""`byref mcp`, as a process, driven by the official SDK's client."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import jsonschema_rs
import psutil
import pytest
from mcp import MCPError
from mcp_types import ElicitResult

from support.endpoint import stored_runs
from support.mcp_servers import (
    ALLOW,
    SAMPLE,
    TOOLS,
    byref_mcp,
    connect,
    entry,
    eventually,
    has_ended,
    use,
    write_config,
)
from support.server import ModelServer


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_previews_and_references(mode):
    async with connect(TOOLS, mode=mode) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert listed["rows"].description == "Make rows.\nReturns [dict]"
        assert listed["rows"].annotations.read_only_hint
        assert not listed["total"].annotations.read_only_hint
        assert "Do not retype" in client.instructions
        assert "Do not retype" in listed["read_result"].description

        rows, preview = await use(client, "rows", count=100_000)
        assert len(preview) < 3000
        column = rows[:-1] + "[*].n`"
        jsonschema_rs.validate(listed["total"].input_schema, {"numbers": column})
        assert not jsonschema_rs.is_valid(listed["total"].input_schema, {"numbers": "one"})
        assert (await use(client, "total", numbers=column))[1] == str(sum(range(100_000)))
        assert "77777" in (await use(client, "read_result", reference=rows, offset=77_777))[1]

        basket, _ = await use(client, "pack", items=["egg"])
        assert json.loads((await use(client, "unpack", basket=basket))[1]) == ["egg"]

        _, caption, image = (await client.call_tool("picture")).content
        assert (caption.text, image.mime_type, image.data) == ("a dot", "image/png", "iVBORw0KGgo=")


async def test_tools_that_fail_print_or_read_leave_the_server_whole():
    strays = []

    async def note(message):
        strays.append(message)

    async with connect(TOOLS, message_handler=note) as client:
        assert await use(client, "fail", how="error") == (None, "Error executing fail: disk full")
        assert "sys.exit(1)" in (await use(client, "fail", how="exit"))[1]
        assert "aborted" in (await use(client, "fail", how="abort"))[1]
        assert "no such tool" in (await use(client, "nothing"))[1]
        assert "- count: " in (await use(client, "rows", count="many"))[1]
        assert (await use(client, "noisy"))[1] == "42"
    assert not strays


async def test_a_name_from_before_a_restart_fails():
    async with connect(TOOLS) as client:
        old, _ = await use(client, "total", numbers=[1])
    async with connect(TOOLS) as client:
        await use(client, "total", numbers=[2])
        for item in (old, f"The total is {old}."):
            reference, text = await use(client, "pack", items=[item])
            assert reference is None
            assert "not found" in text


async def test_overlapping_calls_keep_the_rules_of_a_chat():
    async with connect(TOOLS) as client:
        met = await asyncio.gather(*(use(client, "meet") for _ in range(3)))
        assert sorted(text for _, text in met) == ["0", "1", "2"]
        assert len({reference for reference, _ in met}) == 3
        *_, (_, order) = await asyncio.gather(
            *(use(client, "edit", mark=m) for m in "abc"), use(client, "edits")
        )
        assert order == "+a-a+b-b+c-c"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_approval_is_asked_of_the_clients_user(mode, tmp_path):
    sent, questions = tmp_path / "sent", []
    answers = [
        ElicitResult(action="decline"),
        ElicitResult(action="cancel"),
        ElicitResult(action="accept", content={"allow": False}),
        ALLOW,
    ]

    async def ask(context, params):
        questions.append(params.message)
        return answers.pop(0)

    async with connect(TOOLS, mode=mode, elicitation_callback=ask) as client:
        amount, _ = await use(client, "total", numbers=[40, 2])
        for _ in range(3):
            assert "denied" in (await use(client, "send", path=str(sent), text=f"pay {amount}"))[1]
        assert not sent.exists()
        await use(client, "send", path=str(sent), text=f"pay {amount}")
        await use(client, "send", path=str(sent), text="harmless")
    assert sent.read_text() == "pay 42harmless"
    assert ["pay 42" in question for question in questions] == [True] * 4
    runs = [(run.summary.status, [call.get("failure") for call in run.tool_calls]) for run in stored_runs()]
    assert runs == [("ok", [None]), *[("error", ["denied"])] * 3, ("ok", [None]), ("ok", [None])]


async def test_an_approval_holds_once_and_for_what_was_shown(tmp_path):
    sent = tmp_path / "sent"
    async with connect(TOOLS, elicitation_callback=lambda *_: None) as client:
        shown, other = ({"path": str(sent), "text": text} for text in ("shown", "other"))
        options = {"input_responses": {"approval": ALLOW}, "allow_input_required": True}
        asked = await client.session.call_tool("send", shown, **options)  # an answer ahead of its question
        assert not sent.exists()
        assert [run.summary.status for run in stored_runs()] == ["partial"]
        await client.session.call_tool("send", other, request_state=asked.request_state, **options)
        with pytest.raises(MCPError, match="used or has expired"):
            await client.session.call_tool("send", shown, request_state=asked.request_state, **options)
    assert sent.read_text() == "shown"


async def test_a_client_that_cannot_ask_is_denied(tmp_path):
    async with connect(TOOLS) as client:
        _, text = await use(client, "send", path=str(tmp_path / "sent"), text="x")
    assert "cannot ask its user" in text
    assert not (tmp_path / "sent").exists()


async def test_python_tools_file_tools_and_fronted_servers_share_references(tmp_path):
    config = write_config(tmp_path / "mcp.json", sample=entry(SAMPLE, approve=["wedge"]))
    (tmp_path / "double.tool.py").write_text("def main(params):\n    return params['n'] * 2\n")
    schema = {
        "description": "Double.",
        "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}},
    }
    (tmp_path / "double.schema.json").write_text(json.dumps(schema))
    async with connect(TOOLS, config, tmp_path / "double.tool.py") as client:
        three, _ = await use(client, "sample__add", a=1, b=2)
        assert "outcome is unknown" in (await use(client, "sample__die"))[1]
        six, _ = await use(client, "double", n=three)
        nine, _ = await use(client, "total", numbers=[three, six])
        assert (await use(client, "sample__add", a=nine, b=1))[1] == "10"
        assert "denied" in (await use(client, "sample__wedge"))[1]


async def test_a_chat_file_as_a_tool(tmp_path):
    (tmp_path / "greet.tool.chat").write_text("user: Greet @name\n")
    schema = {"description": "Greet.", "parameters": {"properties": {"name": {"type": "string"}}}}
    (tmp_path / "greet.schema.json").write_text(json.dumps(schema))
    with ModelServer(["Hello, Ada"]) as model:
        async with connect(tmp_path, "--model", "any", "--base-url", model.url) as client:
            assert (await use(client, "greet", name="Ada"))[1] == "Hello, Ada"
    assert model.requests[0]["messages"][-1]["content"] == "Greet Ada"


@pytest.mark.parametrize(("options", "calls"), [((), 2), (("--no-record",), 0)])
async def test_calls_are_recorded(options, calls):
    async with connect(TOOLS, *options) as client:
        one, _ = await use(client, "total", numbers=[1])
        await use(client, "total", numbers=[one])
    printed = subprocess.check_output([sys.executable, "-m", "byref", "stats", "--json"])
    assert json.loads(printed)["tool_calls"] == calls


def test_a_file_that_starts_byref_mcp_on_itself_is_refused(tmp_path):
    config = write_config(tmp_path / "mcp.json", byref=entry(byref_mcp("mcp.json")))
    done = subprocess.run(byref_mcp(config), capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (2, "")
    assert "starts a server that reads it again" in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("ending", ["kill", "interrupt", pytest.param("close", marks=pytest.mark.slow)])
def test_nothing_is_left_when_it_ends_during_a_hung_tool(ending, tmp_path):
    config = write_config(tmp_path / "mcp.json", sample=entry(SAMPLE))
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    hang = {"name": "hang", "arguments": {"marker": str(tmp_path / "hung")}}
    with subprocess.Popen(byref_mcp(TOOLS, config), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def send(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        send(id=1, method="initialize", params=hello)
        assert json.loads(server.stdout.readline())["id"] == 1
        send(method="notifications/initialized")
        send(id=2, method="tools/call", params=hang)
        eventually((tmp_path / "hung").exists)
        process = psutil.Process(server.pid)
        family = [process, *process.children(recursive=True)]
        if ending == "close":
            server.stdin.close()
        else:
            server.send_signal(signal.SIGKILL if ending == "kill" else signal.SIGINT)
        eventually(lambda: all(map(has_ended, family)))
