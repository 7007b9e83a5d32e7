import asyncio
import gc
import json
import multiprocessing
import os
import shlex
import subprocess
import sys
import traceback

import psutil
import pytest

from byref import AsyncChat, Chat, ToolResponse, UsageError, mcp_tools
from byref.sources.mcp import tools_from_config
from byref.testing import ScriptedModel, call
from support.chats import play, ref, shown
from support.mcp_servers import SAMPLE, entry, eventually, has_ended, http_server, write_config
from support.postgres import free_port

PNG = "iVBORw0KGgo="
KEY = {"Authorization": "Bearer secret"}
posix = pytest.mark.skipif(os.name != "posix", reason="uses signals or fork")


def named(tools):
    return {tool.name: tool for tool in tools}


def text(value):
    return {"type": "text", "text": value}


@pytest.fixture(scope="module")
def tools():
    with mcp_tools(SAMPLE) as tools:
        yield named(tools)


def test_a_banner_on_stdout_is_no_error(caplog):
    source = (
        "import runpy, sys; print('Ready!', flush=True); runpy.run_path(sys.argv.pop(), None, '__main__')"
    )
    with mcp_tools([sys.executable, "-c", source, SAMPLE[-1]]) as tools:
        assert "add" in named(tools)
    assert not caplog.records


def test_every_page_is_listed_and_hints_are_not_believed(tools):
    assert list(tools) == ["add", "reply", "big", "pid", "die", "sleep", "wedge", "env", "header", "odd_name"]
    assert (tools["add"].description, tools["add"].read_only) == ("Add two numbers.", False)
    assert tools["odd_name"].invoke() == "odd name"


def test_a_chain_in_a_chat(tools):
    chat = play([tools["add"]], [call("add", a=1, b=2), call("add", a=ref("r1"), b=4), call("add", a="x")])
    assert chat.results["r2"] == 7
    assert "Invalid arguments" in shown(chat)[2]


def test_one_server_serves_async_chats_on_several_loops(tools):
    async def many():
        models = [ScriptedModel([call("add", a=n, b=n), "done"]) for n in range(20)]
        chats = [AsyncChat(model, [tools["add"]]) for model in models]
        await asyncio.gather(*(chat("go") for chat in chats))
        return [shown(chat) for chat in chats]

    assert asyncio.run(many()) == asyncio.run(many()) == [[str(2 * n)] for n in range(20)]


@pytest.mark.parametrize(
    ("content", "structured", "value"),
    [
        ([], None, ""),
        ([text("a"), text("b")], None, "a\nb"),
        ([text('{ "a": 1 }')], None, '{ "a": 1 }'),
        ([text('{"a": 1}')], {"a": 1}, {"a": 1}),
        ([text("file")], {"content": "file"}, "file"),
        ([text("1"), text("2")], {"result": [1, 2]}, [1, 2]),
        ([text('{"result": 3}')], {"result": 3}, {"result": 3}),
        ([], {"rows": []}, {"rows": []}),
        ([text("body")], {"path": "body.txt", "size": 4}, {"path": "body.txt", "size": 4, "text": "body"}),
        ([text("1")], {"path": "a", "size": 1}, {"path": "a", "size": 1, "text": "1"}),
        ([text("body")], {"path": "a", "body": "body"}, {"path": "a", "body": "body"}),
        ([text("Cut off."), text('{"text": "a"}')], {"text": "a"}, {"text": "a", "_text": "Cut off."}),
        ([text("Only 2 of 9.")], {"result": [1, 2]}, {"result": [1, 2], "text": "Only 2 of 9."}),
        (
            [text("a"), text("1"), text("true")],
            {"result": [["a", None], [1, True]]},
            [["a", None], [1, True]],
        ),
        ([text("[1, 2]")], {"rows": [1, 2]}, {"rows": [1, 2]}),
        ([text("body")], {}, "body"),
        ([text('{"rows": [{"a": 1}]}')], {"rows": [{"a": 1, "b": None}]}, {"rows": [{"a": 1, "b": None}]}),
        ([{"type": "audio", "data": "AAE=", "mimeType": "audio/wav"}], {"s": 3}, [b"\0\1", {"s": 3}]),
        ([{"type": "resource", "resource": {"uri": "a://b", "text": "inside"}}], None, "inside"),
        ([{"type": "resource", "resource": {"uri": "a://b", "blob": "AAE="}}], None, b"\0\1"),
        ([text("hear"), {"type": "audio", "data": "AAE=", "mimeType": "audio/wav"}], None, ["hear", b"\0\1"]),
    ],
)
def test_values(tools, content, structured, value):
    assert tools["reply"].invoke({"content": content, "structuredContent": structured}) == value


def test_images_and_links(tools):
    image = {"type": "image", "data": PNG, "mimeType": "image/png"}
    link = {"type": "resource_link", "name": "n", "uri": "a://b"}
    response = tools["reply"].invoke({"content": [image, link], "structuredContent": {"width": 3}})
    assert isinstance(response, ToolResponse)
    assert response.content[0] == {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    assert json.loads(response.content[1]["text"]) == link
    assert response.content[2] == text('{"width": 3}')


def test_an_error_result_fails_the_calls_that_need_it(tools):
    failing = call("reply", content=[text("no such row")], isError=True)
    chat = play(tools.values(), [failing, call("add", a=ref("r1"), b=1)])
    assert shown(chat)[0] == "Error executing reply: no such row"
    assert "Not run" in shown(chat)[1]


def test_text_that_cannot_be_sent_fails_its_call_alone(tools):
    pid = tools["pid"].invoke()
    with pytest.raises(ValueError, match="surrogate"):
        asyncio.run(tools["reply"](content=[text("\ud800")]))
    assert tools["pid"].invoke() == pid


def test_options_and_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    options = {"prefix": "s_", "trusted": True, "approve": ["pid"], "env": {"A": "1"}, "cwd": tmp_path}
    with mcp_tools(SAMPLE, include=["add", "env", "pid", "die"], exclude=["die"], **options) as tools:
        assert [(tool.name, tool.read_only, tool.approve) for tool in tools] == [
            ("s_add", True, False),
            ("s_pid", False, True),
            ("s_env", False, False),
        ]
        seen = tools[2].invoke()
        assert (seen["A"], seen["cwd"]) == ("1", str(tmp_path.resolve()))
        assert "OPENAI_API_KEY" not in seen
    with pytest.raises(UsageError, match="was closed"):
        tools[2].invoke()


def test_a_tool_with_an_unusable_schema_is_left_out():
    with pytest.warns(UserWarning, match="tool bad"), mcp_tools(SAMPLE, env={"BAD_SCHEMA": "1"}) as tools:
        assert len(tools) == 10


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("", {}, "either a command or a URL"),
        ("mcp.json", {}, "use byref.sources.mcp.tools_from_config"),
        ("server 'open", {}, "Give it as a list"),
        ("no-such-program-here --flag", {}, "no-such-program-here"),
        (SAMPLE, {"cwd": "no-such-folder"}, "no-such-folder"),
        (SAMPLE, {"include": "add"}, "Expected `array"),
        (SAMPLE, {"headers": KEY}, "headers are for a URL"),
        (SAMPLE, {"approve": ["remove"]}, "has no tool 'remove'. It has: .'add'"),
        (SAMPLE, {"exclude": ["gone", "sleeep"]}, "has no tool 'sleeep'"),
        (SAMPLE, {"env": {"ENDLESS": "1"}}, "past 1,000 pages"),
        ("http://127.0.0.1/", {"headers": {"X-Key": "secret\nb"}}, "header X-Key holds a line break"),
    ],
)
def test_bad_settings(target, options, message):
    before = set(psutil.Process().children())
    with pytest.raises(UsageError, match=message):
        mcp_tools(target, **options)
    assert set(psutil.Process().children()) <= before


def test_a_failed_start_shows_the_end_of_stderr_and_nothing_that_steers_a_terminal():
    script = r"import sys; sys.exit('noise\n' * 99999 + '\x1b[31mTOKEN is not set\x1b[0m\x1b]0;title\x07')"
    with pytest.raises(UsageError, match=r"(?s)did not start.*TOKEN is not set") as raised:
        mcp_tools([sys.executable, "-c", script])
    assert len(str(raised.value)) < 5000
    assert not {"\x1b", "\x07"} & set(str(raised.value))


def test_a_server_that_never_answers_is_ended():
    before = set(psutil.Process().children())
    script = "import sys, time; print('waiting for a lock', file=sys.stderr); time.sleep(100)"
    with pytest.raises(UsageError, match=r"(?s)no answer within 0.5 s.*waiting for a lock"):
        mcp_tools([sys.executable, "-c", script], start_timeout=0.5)
    assert set(psutil.Process().children()) <= before


def test_a_call_that_hangs(tools):
    impatient = tools["sleep"].with_options(timeout=0.2)
    chat = play([impatient, tools["add"]], call("sleep", seconds=100), call("add", a=1, b=1))
    assert "timed out after 0.2 s, so its outcome is unknown" in shown(chat)[0]
    assert shown(chat)[1] == "2"
    assert tools["sleep"].timeout == 120


def test_a_server_that_dies_is_started_again(tools, caplog):
    chat = play(tools.values(), call("pid"), call("die"), call("pid"))
    assert "ended during the call, so its outcome is unknown" in shown(chat)[1]
    assert chat.results["r1"] != chat.results["r3"]
    assert "swordfish" in caplog.text
    assert "swordfish" not in json.dumps(chat.hist)


@posix
def test_a_server_that_died_between_calls_costs_no_call(tools):
    server = psutil.Process(tools["pid"].invoke())
    guard = server.parent()
    server.kill()
    eventually(lambda: not guard.is_running())
    assert tools["add"].invoke({"a": 1, "b": 1}) == 2


def test_a_server_lives_as_long_as_any_of_its_tools():
    tool = named(mcp_tools(SAMPLE))["pid"]
    server = psutil.Process(tool.invoke())
    gc.collect()
    assert tool.invoke() == server.pid
    del tool
    gc.collect()
    eventually(lambda: has_ended(server))


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_starts_its_own_server(tools):
    pid = tools["pid"].invoke()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(7 if tools["pid"].invoke() != pid else 1)
    )
    child.start()
    child.join()
    assert (child.exitcode, tools["pid"].invoke()) == (7, pid)


@pytest.mark.parametrize("killed", [True, False])
def test_no_process_outlives_its_owner(killed):
    script = f"""
import threading, byref
[wedge] = byref.mcp_tools({SAMPLE!r}, include=["wedge"])
threading.Thread(target=wedge.invoke, daemon=True).start()
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as owner:
        process = psutil.Process(owner.pid)
        eventually(lambda: any("wedged" in child.cmdline() for child in process.children(recursive=True)))
        family = process.children(recursive=True)
        owner.kill() if killed else owner.communicate(b"\n")
    eventually(lambda: all(map(has_ended, family)))


@pytest.mark.parametrize("transport", ["streamable", "legacy"])
def test_http_through_a_restart(transport):
    port = free_port()
    with http_server(transport, port) as url:
        with pytest.raises(UsageError, match=r"HTTP status 401\. Pass its key in headers") as raised:
            mcp_tools(f"{url}?key={'hidden'.upper()}")
        assert "HIDDEN" not in "".join(traceback.format_exception(raised.value))
        tools = mcp_tools(url, headers=KEY)
        assert named(tools)["header"].invoke() == "Bearer secret"
        assert len(named(tools)["big"].invoke({"size": 3_000_000})) == 3_000_000
        chat = Chat(
            ScriptedModel([call("die"), "one", call("pid"), "two", call("add", a=1, b=1), "3"]), tools
        )
        chat("go")
    chat("go")
    with http_server(transport, port), tools:
        chat("go")
    assert "outcome is unknown" in shown(chat)[0]
    assert "cannot be reached, so the call did not run" in shown(chat)[1]
    assert shown(chat)[2] == "2"


async def test_overlapping_calls_all_find_a_restarted_server():
    port = free_port()
    with http_server("legacy", port) as url:
        tools = mcp_tools(url, headers=KEY, include=["add"])
    with http_server("legacy", port), tools as [add]:
        assert await asyncio.gather(*(add.ainvoke({"a": n, "b": 0}) for n in range(10))) == list(range(10))


def test_the_older_sse_transport_needs_no_type(tmp_path):
    with http_server("sse", free_port()) as url:
        config = write_config(
            tmp_path / "mcp.json",
            typed={"type": "sse", "url": url, "headers": KEY},
            untyped={"url": url, "headers": KEY},
            mistyped={"type": "http", "url": url, "headers": KEY},
        )
        with tools_from_config(config) as tools:
            assert [tool.invoke() for tool in tools if "header" in tool.name] == ["Bearer secret"] * 3


def test_a_url_that_speaks_neither_transport():
    with http_server("streamable", free_port()) as url, pytest.raises(UsageError, match="HTTP status 404"):
        mcp_tools(f"{url}/nothing", headers=KEY)


def test_settings_as_editors_spell_them(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0")
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfKEY='a ${b}'\r\n# note\r\nexport PORT=1\r\n")
    env = {"PORT": 2, "ON": True, "NONE": None, "AT": "${workspaceFolderBasename}${/}x"}
    server = {
        "command": shlex.join(SAMPLE),
        "envFile": "${workspaceFolder}/.env",
        "env": env | {"BARE": "Bearer $TOKEN", "PASSWORD": "pa$TOKEN", "UNSET": "$UNSET"},
        "timeout": 30_000,
        "include": ["env"],
    }
    path = tmp_path / ".vscode" / "settings.json"
    path.parent.mkdir()
    path.write_text(json.dumps({"mcp": {"servers": {"a": server}}}))
    with tools_from_config(path) as [tool]:
        seen = tool.invoke()
    assert tool.timeout == 30
    assert [seen.get(key) for key in ("KEY", *env)] == [
        "a ${b}",
        "2",
        "true",
        None,
        f"{tmp_path.name}{os.sep}x",
    ]
    assert [seen[key] for key in ("BARE", "PASSWORD", "UNSET")] == ["Bearer t0", "pa$TOKEN", "$UNSET"]


def test_a_config_file_as_people_save_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0")
    env = {"A": "${TOKEN}", "B": "${env:TOKEN}/${UNSET:-x}", "PORT": 80}
    servers = {
        "my server": entry(
            SAMPLE, env=env, includeTools=["env", "die"], disabledTools=["die"], autoApprove=[]
        ),
        "off": {"command": "${UNSET}", "disabled": True},
    }
    path = tmp_path / "mcp.json"
    path.write_bytes(f'\ufeff// mine\r\n{{"servers": {json.dumps(servers)},\r\n}}\r\n'.encode())
    with tools_from_config(path) as [tool]:
        seen = tool.invoke()
    assert tool.name == "my_server__env"
    assert [seen[key] for key in ("A", "B", "PORT", "cwd")] == ["t0", "t0/x", "80", str(tmp_path.resolve())]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"mcpServers":\n {]', "not valid JSON: line 2"),
        (b"", "not valid JSON"),
        (b"[]", "lists no MCP servers"),
        ("{}".encode("utf-16"), "Save it as UTF-8"),
        (b'{"mcpServers": {"a": "npx"}}', "server a: expected an object"),
        (b'{"mcpServers": {"a": {}}}', "server a: give either a command or a URL"),
        (b'{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "server a: Expected `array`.*`args`"),
        (b'{"mcpServers": {"a": {"command": "x", "trusted": "no"}}}', "server a: Expected `bool`"),
        (b'{"mcpServers": {"a": {"command": "x", "envFile": "no.env"}}}', "envFile: .*no.env does not exist"),
        (b'{"mcpServers": {"a": {"command": "${config:python.path}"}}}', "python.path. has no value"),
        (b'{"mcpServers": {"a": {"url": "${UNSET}"}}}', r"server a: \$\{UNSET\} has no value"),
    ],
)
def test_bad_config_files(tmp_path, content, message):
    (tmp_path / "mcp.json").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        tools_from_config(tmp_path / "mcp.json")


def test_when_one_server_of_a_file_fails_none_is_left(tmp_path):
    before = set(psutil.Process().children())
    failing = entry([sys.executable, "-c", "raise SystemExit('no licence')"])
    with pytest.raises(UsageError, match=r"(?s)MCP server second did not start.*no licence"):
        tools_from_config(write_config(tmp_path / "mcp.json", first=entry(SAMPLE), second=failing))
    assert set(psutil.Process().children()) <= before
