import asyncio
import json
import os
import subprocess
import sys

import aiohttp
import pytest

from byref.testing import ScriptedModel, call, use_model
from evals.__main__ import main
from evals.folder import PORTION, Reader, render
from evals.jobs.back_ends import FolderBackEnd
from evals.jobs.job import load, names
from evals.jobs.server import Conversation, serve
from support.needs import ROOT

needs_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="the folder uses named pipes")


def asking(*texts):
    return {"messages": [{"role": "user", "content": text} for text in texts]}


class Stage:
    """Two chats on a real server, and a model that answers them through the folder."""

    def __init__(self, back_end, conversations, urls, session):
        self.back_end, self.conversations, self.urls, self.session = back_end, conversations, urls, session

    def send(self, chat, body):
        async def post():
            async with self.session.post(f"{self.urls[chat]}/chat/completions", json=body) as response:
                return await response.json()

        return asyncio.create_task(post())

    async def next(self):
        return await asyncio.to_thread(Reader(self.back_end.folder).next, 30)

    def reply(self, text):
        refusals = Reader(self.back_end.folder).reply(text)
        self.back_end.folder.wake("run")
        return refusals


@pytest.fixture
def play(tmp_path):
    async def run(scene):
        back_end, conversations = FolderBackEnd(tmp_path, 2), {n: Conversation(n) for n in (1, 2)}
        with back_end.running():
            async with serve(conversations, back_end, 2) as urls, aiohttp.ClientSession() as session:
                await scene(Stage(back_end, conversations, urls, session))
        return Reader(back_end.folder).next(30)

    return lambda scene: asyncio.run(run(scene))


@needs_pipes
def test_replies_reach_their_chats_and_are_counted(play):
    async def scene(stage):
        first, second = stage.send(1, asking("café")), stage.send(2, asking("tea"))
        assert (await stage.next()).endswith("Waiting for your reply: chat 1, 2.")
        assert stage.reply('@1 text Hm.\n@2 text $HOME\n`x`\n@1 call f {"a": "$`r1`\n"}\n@1 call g {}') == []
        assert (await second)["choices"][0]["message"]["content"] == "$HOME\n`x`"
        assert [one["function"] for one in (await first)["choices"][0]["message"]["tool_calls"]] == [
            {"name": "f", "arguments": '{"a":"$`r1`\\n"}'},
            {"name": "g", "arguments": "{}"},
        ]
        sent = len('{"messages":[{"role":"user","content":"café"}]}')
        assert stage.conversations[1].figures() == {"requests": 1, "sent": sent, "written": 3 + 16 + 3}

        stage.back_end.end(stage.conversations[2])
        again = stage.send(1, asking("café", "milk"))
        shown = await stage.next()
        assert "milk" in shown
        assert "café" not in shown
        stage.reply("@1 text Done.")
        await again
        assert "limit of 2 requests" in (await stage.send(1, asking("more")))["error"]["message"]
        stage.back_end.end(stage.conversations[1])

    assert play(scene) == "All chats have ended. You are done."


@needs_pipes
def test_a_malformed_reply_is_refused_whole_and_can_be_written_again(play):
    async def scene(stage):
        waiting = stage.send(1, asking("x" * PORTION + "end"))
        stage.back_end.end(stage.conversations[2])
        assert "more characters to read" in await stage.next()
        assert "not read all" in stage.reply("@1 text Early.")[0]
        assert "end\n" in await stage.next()
        for text in (
            "",
            "Hello.",
            "@1 Hello.",
            "@2 text Ended.",
            "@1 call f {}\n@1 call g {'a': 1}",
            "@1 call f {}\ncall g {}",
            "@1 text I will look.\ncall f {}",
        ):
            assert stage.reply(text)[0].startswith("Refused")
        assert stage.reply("@1 text Right.") == []
        assert (await waiting)["choices"][0]["message"]["content"] == "Right."

    assert play(scene).startswith("The run was stopped")


def test_a_request_that_rewrites_its_past_says_so():
    before = asking("one", "two", "three") | {"tools": [{"function": {"name": "f"}}]}
    shown = render(asking("one", "TWO"), before)
    assert "message 2 has changed: user\nTWO" in shown
    assert "after number 2 were dropped" in shown
    assert "tool f is no longer offered" in shown


def test_runs_of_a_model_are_scored_saved_and_compared(tmp_path, capsys):
    order = load("tune", "one_call").tools["get_order"]("A-7042")
    saved, wrong = tmp_path / "right.json", tmp_path / "wrong.json"
    with use_model(ScriptedModel([call("get_order", order_id="A-7042"), str(order)])):
        options = ["--jobs", "one_call", "--save", str(saved), "--transcripts", str(tmp_path)]
        main(["jobs", "--model", "local", *options])
    run = json.loads(saved.read_text())
    assert (run["total"]["right"], run["total"]["requests"]) == (1, 2)
    assert order["tracking_number"] in (tmp_path / "one_call.txt").read_text().partition("===== answer")[0]

    run["jobs"]["one_call"] |= {"right": False, "requests": 4}
    wrong.write_text(json.dumps(run))
    main(["compare", str(saved), str(wrong)])
    printed = capsys.readouterr().out
    assert "| one_call | yes / NO | 2 / 4 |" in printed
    assert "on all jobs (1): requests 50%, sent 100%" in printed
    assert "both got right" not in printed


@needs_pipes
@pytest.mark.slow
@pytest.mark.parametrize("split", ["tune", "report"])
@pytest.mark.parametrize("system", ["byref", "pydantic-ai", "code-mode"])
def test_each_system_starts_each_job_and_doing_nothing_is_wrong(system, split, tmp_path):
    jobs = list(names(split))
    folder, saved = tmp_path / "folder", tmp_path / "run.json"
    command = [sys.executable, "-m", "evals", "jobs", "--system", system, "--split", split, "--jobs", *jobs]
    command += ["--model", "nobody", "--folder", folder, "--save", saved, "--transcripts", tmp_path]

    def model(action, text=""):
        play = [sys.executable, "-m", "evals.folder", action, folder]
        return subprocess.run(play, input=text, capture_output=True, text=True, check=True, cwd=ROOT).stdout

    with subprocess.Popen(command, cwd=ROOT) as run:
        try:
            while "more characters to read" in model("next"):
                pass
            replies = "".join(f"@{number} text Done.\n" for number in range(1, len(jobs) + 1))
            assert model("reply", replies) == "All chats have ended. You are done.\n"
            assert run.wait(60) == 0
        finally:
            run.kill()
    total = json.loads(saved.read_text())["total"]
    assert (total["right"], total["requests"]) == (0, len(jobs))
