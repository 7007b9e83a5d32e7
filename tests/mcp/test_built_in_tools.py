"""`compute`, `call_each` and deferred tools, served by `byref mcp` and used on an MCP server's tools."""

import json

import pytest
from mcp_types import ElicitResult

from byref import mcp_tools
from byref.sources.mcp import tools_from_config
from byref.testing import call
from support.chats import each, play, ref
from support.mcp_servers import ALLOW, SAMPLE, TOOLS, connect, entry, use, write_config

AGENT = """
from byref import Chat, tool
from byref.testing import ScriptedModel, call

_tools = [tool(lambda path: None, name=name, approve=True) for name in ("read", "delete")]
_model = ScriptedModel([[call("read", path="a"), call("delete", path="b")], "Done."])
tidy = Chat(_model, _tools).as_tool("tidy", "Tidies up.")
"""


def name_of(reference):
    return reference.strip("$`")


async def test_built_in_tools_reach_only_listed_and_read_only_tools(tmp_path):
    config = write_config(tmp_path / "mcp.json", sample=entry(SAMPLE))
    async with connect(TOOLS, config, "--reach", "tot*", "--defer", "*") as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert {"pack", "sample__add"} <= listed.keys() and not {"rows", "total"} & listed.keys()
        assert not any(listed[name].annotations.read_only_hint for name in ("call_each", "call_tool"))
        assert json.loads((await use(client, "find_tools", query="total"))[1])[0]["name"] == "total"
        assert '"pack"' not in (await use(client, "find_tools", query="pack"))[1]

        rows, _ = await use(client, "call_tool", tool="rows", arguments={"count": 3})
        code = f"[{{'numbers': [row['n'], len(rows(4))]}} for row in {name_of(rows)}]"
        items, _ = await use(client, "compute", code=code)
        totals, _ = await use(client, "call_each", tool="total", arguments=items)
        assert (await use(client, "compute", code=f"{name_of(totals)}['done'][2]['result']"))[1] == "6"

        for name in "pack", "sample__add":  # The server's own hint that it only reads does not count.
            assert "directly" in (await use(client, "call_each", tool=name, arguments=[{}]))[1]
            assert "directly" in (await use(client, "call_tool", tool=name))[1]
        for name in "pack", "total", "sample__add":
            assert "Code cannot call" in (await use(client, "compute", code=f"{name}([])"))[1]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_one_question_covers_the_held_items(mode, tmp_path):
    sent, questions, answers = tmp_path / "sent", [], [ElicitResult(action="decline"), ALLOW]

    async def ask(context, params):
        questions.append(params.message)
        return answers.pop(0)

    items = [{"text": text} for text in ("<1>", "harmless", "<2>")]
    async with connect(TOOLS, "--reach", "send", mode=mode, elicitation_callback=ask) as client:
        for told in "denied: 2", "done: 3":
            _, text = await use(client, "call_each", tool="send", arguments=items, shared={"path": str(sent)})
            assert told in text
    assert sent.read_text() == "harmless<1>harmless<2>"
    assert len(questions) == 2 and "these 2 calls to send" in questions[1]
    assert [item["text"] in questions[1] for item in items] == [True, False, True]


async def test_a_question_names_the_tool_of_each_call(tmp_path):
    questions = []

    async def ask(context, params):
        questions.append(params.message)
        return ALLOW

    (tmp_path / "agent.py").write_text(AGENT)
    async with connect(tmp_path / "agent.py", elicitation_callback=ask) as client:
        assert (await use(client, "tidy", task="Go."))[1] == "Done."
    assert questions == ['Allow these 2 calls?\nread:\n{"path": "a"}\n\ndelete:\n{"path": "b"}']


@pytest.mark.parametrize("source", ["mcp_tools", "mcp.json"])
def test_a_servers_tools_can_be_deferred(source, tmp_path):
    config = write_config(tmp_path / "mcp.json", sample=entry(SAMPLE, defer=True))
    prefix = "" if source == "mcp_tools" else "sample__"
    turn = [
        call("call_tool", tool=f"{prefix}add", arguments={"a": 1, "b": 2}),
        call("compute", code="[{'a': n} for n in range(r2)]"),
        each(f"{prefix}add", ref("r3"), shared={"b": ref("r2")}),
        each(f"{prefix}die", [{}, {}]),
    ]
    with tools_from_config(config) if prefix else mcp_tools(SAMPLE, defer=True) as tools:
        chat = play(tools, call("find_tools", query="add numbers"), turn)
    offered = {tool.name for tool in chat.model.requests[0].tools}
    assert offered == {"find_tools", "call_tool", "read_result", "compute", "call_each"}
    assert chat.results["r1"][0]["name"] == f"{prefix}add"
    assert [entry["result"] for entry in chat.results["r4"]["done"]] == [3, 4, 5]
    # The server may have done the work before it died, so that item is none to retry.
    assert [name for name, entries in chat.results["r5"].items() if entries] == ["not_run", "unknown"]
