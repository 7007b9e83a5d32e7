"""One bad character, block, tool or schema costs nothing else."""

import asyncio
import json
import random

import pytest

from byref import Chat, UsageError, mcp_tools
from byref.sources.mcp import lines
from byref.testing import ScriptedModel
from support.mcp_servers import RAW, http_server
from support.postgres import free_port

ANY = {"type": "object"}
GOOD = {"name": "good", "inputSchema": ANY}


def line_of(result):
    return f'{{"jsonrpc": "2.0", "id": ID, "result": {result}}}'


def saying(text):
    return line_of(f'{{"content": [{{"type": "text", "text": "{text}"}}]}}')


def text(value):
    return {"type": "text", "text": value}


def server_with(answers, **options):
    return mcp_tools(RAW, env={"ANSWERS": json.dumps(answers)}, **options)


@pytest.fixture(scope="module")
def say():
    with mcp_tools(RAW, timeout=30) as [tool]:
        yield tool


@pytest.fixture(scope="module", params=["stdio", "json", "gzip", "events"])
def say_anyhow(request, say):
    if request.param == "stdio":
        yield say
        return
    with http_server(request.param, free_port(), RAW) as url, mcp_tools(url) as [tool]:
        yield tool


@pytest.mark.parametrize(
    ("sent", "value"),
    [
        (r"cut \ud83d", "cut \ufffd"),
        (r"\uDE00 \ud83d\ud83d\ude00", "\ufffd \ufffd\U0001f600"),
        (r"C:\\ud83d \\\ud83d", "C:\\ud83d \\\ufffd"),
        ("caf\xe9 caf\xc3\xa9", "caf\ufffd café"),
        ("a\xe2\x80\xa8b\xc2\x85c", "a\u2028b\x85c"),
    ],
)
def test_a_bad_character_costs_only_itself(say_anyhow, sent, value):
    assert say_anyhow.invoke({"line": saying(sent)}) == value


def test_a_message_over_the_limit_is_refused_and_the_next_call_works(say_anyhow, monkeypatch):
    monkeypatch.setattr(lines, "MAX_MESSAGE_BYTES", 3_000_000)
    assert len(say_anyhow.invoke({"line": saying("FILL"), "megabytes": 2})) == 2_000_000
    with pytest.raises(Exception, match="over the limit of 3,000,000 bytes"):
        say_anyhow.invoke({"line": saying("FILL"), "megabytes": 20})
    assert say_anyhow.invoke({"line": saying("ok")}) == "ok"


def test_lines_are_mended_alike_wherever_the_bytes_are_cut():
    async def mended(chunks):
        async def source():
            for chunk in chunks:
                yield chunk

        return b"".join([piece async for piece in lines.whole_lines(source())])

    chance = random.Random(1)
    for _ in range(200):
        texts = ["".join(chance.choices(["\ud83d", "\ude00", "\\", "ud83d", "é"], k=8)) for _ in range(3)]
        data = "é\r\n".join(map(json.dumps, texts)).encode()
        cuts = sorted(chance.sample(range(len(data)), 10))
        chunks = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        expected = [each.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for each in texts]
        assert list(map(json.loads, asyncio.run(mended(chunks)).decode().split("é\r\n"))) == expected


@pytest.mark.parametrize("before", ["", "\xef\xbb\xbf", "Loading...", '{"id": ID, "error": "a log line"}\n'])
def test_what_surrounds_an_answer_on_stdout(say, before):
    assert say.invoke({"line": before + saying("a\tb")}) == "a\tb"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (line_of("null"), "no valid MCP message"),
        ('{"jsonrpc": "2.0", "id": ID, "error": "no such row"}', "no such row"),
        pytest.param(line_of("[" * 100_000 + "]" * 100_000), "nests too deeply", id="deep"),
        (
            line_of('{"isError": true, "content": "failed", "structuredContent": {"row": 7}}'),
            'failed\n{"row": 7}',
        ),
    ],
)
def test_an_unusable_answer_fails_its_call_at_once(say, line, message):
    with pytest.raises(Exception, match=message):
        say.invoke({"line": line})


@pytest.mark.parametrize(
    ("result", "value"),
    [
        ({"structuredContent": {"rows": 3}}, {"rows": 3}),
        ({"content": None, "structuredContent": [1, 2], "isError": None}, [1, 2]),
        ({"success": True}, {"success": True}),
        ({"content": "plain"}, "plain"),
        ({"content": [text("a"), {"type": "widget", "n": 1}]}, 'a\n{"type": "widget", "n": 1}'),
        ({"content": [text({"n": 1}), text("b") | {"annotations": {"priority": 9}}]}, '{"n": 1}\nb'),
        ({"content": [{"type": "resource", "resource": {"text": "no URI"}}]}, "no URI"),
        ({"content": [{"type": "audio", "data": "data:audio/wav;base64,-_8"}]}, b"\xfb\xff"),
        ({"content": [{"type": "image", "data": "PHN2Zz4=", "mimeType": "image/png"}]}, b"<svg>"),
        (
            {"content": [text("a"), {"type": "audio", "data": "A"}]},
            "a\n[1 characters of binary data that are no valid Base64]",
        ),
    ],
)
def test_a_bad_block_costs_no_other(say, result, value):
    assert say.invoke({"line": line_of(json.dumps(result))}) == value


def test_tools_that_break_the_rules_but_can_be_used():
    flaws = [
        {"inputSchema": {"properties": {"a": {"type": "string"}}}},
        {"inputSchema": {"$schema": "http://json-schema.org/draft-07/schema#"}},
        {"inputSchema": {"anyOf": [ANY, ANY]}},
        {"inputSchema": {"title": "Nothing"}},
        {"inputSchema": ANY | {"properties": [], "required": None}},
        {"inputSchema": ANY | {"properties": {"a": True}}},
        {"inputSchema": None},
        {"outputSchema": {"type": "array"}},
        {"outputSchema": {"type": "whatever", "properties": 1}},
        {"outputSchema": "text"},
        {"description": ["a"], "icons": [1], "execution": "no", "_meta": []},
        {"description": "cut \ud83d"},
        {"annotations": {"readOnlyHint": "false"}},
    ]
    listed = [GOOD | {"name": f"t{index}"} | flaw for index, flaw in enumerate(flaws)]
    with server_with({"tools/list": {"tools": listed, "nextCursor": None}}, trusted=True) as tools:
        assert [tool.invoke() for tool in tools] == [entry["name"] for entry in listed]
        assert not any(tool.read_only for tool in tools)
        assert Chat(ScriptedModel(["fine"]), tools, tc_refs=True)("go").text == "fine"


def test_tools_that_cannot_be_used_are_left_out(caplog):
    schemas = [
        {"type": "string"},
        ANY | {"properties": {"a": {"type": "string"}, "required": ["a"]}},
        ANY | {"properties": {"a": {"$ref": "#/$defs/gone"}}},
        ANY | {"properties": {"a": {"pattern": "("}}},
        ANY | {"properties": "a"},
        7,
    ]
    listed = [{"name": f"t{index}", "inputSchema": schema} for index, schema in enumerate(schemas)]
    answers = {"tools/list": {"tools": [*listed, None, {"inputSchema": ANY}, GOOD]}}
    with pytest.warns(UserWarning, match="is left out") as warned, server_with(answers) as tools:
        assert [tool.name for tool in tools] == ["good"]
    assert (len(warned), caplog.text.count("has no name")) == (len(schemas), 2)
    with pytest.raises(UsageError, match="tool t0"):
        server_with(answers, include=["t0"])


def test_names_that_would_become_one_stay_apart():
    names = ["a b", "a_b", "a/b", "a_b_2", "x" * 200, "x" * 201]
    with server_with({"tools/list": {"tools": [GOOD | {"name": name} for name in names]}}) as tools:
        assert [tool.name for tool in tools][:4] == ["a_b_3", "a_b", "a_b_4", "a_b_2"]
        assert len({tool.name for tool in tools}) == len(names)
        assert [tool.invoke() for tool in tools] == names


def test_a_faulty_greeting():
    greeting = {
        "protocolVersion": "2024-11-05",
        "capabilities": {"tools": [], "logging": True},
        "instructions": 1,
    }
    with server_with({"initialize": greeting}) as [tool]:
        assert tool.invoke() == "say"
