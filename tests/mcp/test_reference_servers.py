"""The protocol's own filesystem and git servers."""

import random
import re
import subprocess
import sys
from base64 import b64encode

import pytest
from mcp import Client, StdioServerParameters

from byref import AsyncChat, Chat, mcp_tools, run_chat
from byref.testing import ScriptedModel, call, use_model
from support.chats import play, ref, shown
from support.mcp_servers import byref_mcp, entry, filesystem_server, git_server, write_config

pytestmark = pytest.mark.slow


@pytest.fixture
def megabyte(tmp_path):
    words = [
        "plain",
        "naïve",
        "日本語",
        '"quoted"',
        "back\\slash",
        "\r\n",
        "\n",
        "\t",
        "$`r1`",
        "🙂",
        "\u2028",
    ]
    path = tmp_path / "large.txt"
    path.write_bytes(" ".join(random.Random(1).choices(words, k=170_000)).encode())
    assert path.stat().st_size > 1_000_000
    return path


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "notes.txt").write_text("".join(f"line {n}\n" for n in range(3000)))
    author = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Plant the tulips"]):
        subprocess.run(["git", *arguments], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path


def test_a_chat_passes_one_servers_result_to_another(repository):
    with mcp_tools(git_server()) as git, mcp_tools(filesystem_server(repository)) as files:
        show = call("git_show", repo_path=str(repository), revision="HEAD")
        save = call("write_file", path=str(repository / "head.patch"), content=ref("r1"))
        chat = play([git, files], [show, save, call("read_text_file", path=str(repository / "absent"))])
    patch = (repository / "head.patch").read_text()
    assert patch == chat.results["r1"]
    assert "Plant the tulips" in patch
    assert "+line 1500\n" in patch
    assert "+line 1500" not in shown(chat)[0]
    assert shown(chat)[2].startswith("Error executing read_text_file: ENOENT")


async def test_an_async_chat_gets_an_image(tmp_path):
    png = b"\x89PNG\r\n\x1a\n"
    (tmp_path / "dot.png").write_bytes(png)
    with mcp_tools(filesystem_server(tmp_path), include=["read_media_file"], trusted=True) as tools:
        chat = AsyncChat(
            ScriptedModel([call("read_media_file", path=str(tmp_path / "dot.png")), "A dot"]), tools
        )
        await chat("Look")
    assert tools[0].read_only
    assert shown(chat)[0][0]["image_url"]["url"] == f"data:image/png;base64,{b64encode(png).decode()}"


def test_the_config_file_in_the_tools_option_and_as_a_mention(megabyte, tmp_path):
    config = write_config(tmp_path / "mcp.json", files=entry(filesystem_server(".")))
    assert b"files__write_file" in subprocess.check_output([sys.executable, "-m", "byref", "tools", config])

    (tmp_path / "copy.chat").write_text("system: @mcp.json\nuser: Copy the file.\n")
    read = call("files__read_text_file", path=str(megabyte))
    write = call("files__write_file", path=str(tmp_path / "copy.txt"), content=ref("r1"))
    with use_model(ScriptedModel([[read, write], "Copied."])):
        run_chat(tmp_path / "copy.chat")
    assert (tmp_path / "copy.txt").read_bytes() == megabyte.read_bytes()


# Runs a command, and copies all that it writes to stdout into a file as well.
TAP = """
import subprocess, sys
with open(sys.argv[1], "wb", 0) as log:
    for line in subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE).stdout:
        log.write(line), sys.stdout.buffer.write(line), sys.stdout.flush()
"""


async def test_a_client_copies_a_megabyte_between_servers_and_receives_under_10_kb(megabyte, tmp_path):
    (target := tmp_path / "target").mkdir()
    config = write_config(
        tmp_path / "mcp.json",
        source=entry(filesystem_server(tmp_path), include=["read_text_file"]),
        target=entry(filesystem_server(target), include=["write_file"]),
    )
    args = ["-c", TAP, str(tmp_path / "received"), *byref_mcp(config, "--no-record")]
    async with Client(StdioServerParameters(command=sys.executable, args=args)) as client:
        await client.list_tools()
        read = await client.call_tool("source__read_text_file", {"path": str(megabyte)})
        reference = re.match(r"\[(\$`\w+`)\]", read.content[0].text)[1]
        await client.call_tool("target__write_file", {"path": str(target / "copy.txt"), "content": reference})
    assert (target / "copy.txt").read_bytes() == megabyte.read_bytes()
    assert 1000 < (tmp_path / "received").stat().st_size < 10_000


@pytest.mark.real_model
@pytest.mark.timeout(900)
def test_the_local_model_uses_both_servers(repository):
    (repository / "door.txt").write_text("The door code is 4711.")
    with (
        mcp_tools(filesystem_server(repository), include=["read_text_file"], cwd=repository) as files,
        mcp_tools(git_server(), include=["git_status"], cwd=repository) as git,
    ):
        reply = Chat("local", files)("Read the file door.txt. What is the door code?", temperature=0)
        assert "4711" in reply.text
        reply = Chat("local", git)(
            "Get the git status of the repo at '.'. Which file is untracked?", temperature=0
        )
        assert "door.txt" in reply.text
