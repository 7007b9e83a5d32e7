"""What answers the server's requests: a real model, or whoever watches a folder."""

import asyncio
import contextlib
import os
import shutil

from byref import Reply, ToolCall, UsageError
from evals import folder


class ModelBackEnd:
    def __init__(self, model):
        self.model = model

    def running(self):
        return contextlib.nullcontext()

    async def reply(self, conversation):
        body = conversation.requests[-1]
        # Signed reasoning has no place in Chat Completions, so the model gets its own replies back whole.
        own = {reply.tool_calls[0].id: reply for reply in conversation.replies if reply.tool_calls}
        messages = [
            own.get(message["tool_calls"][0]["id"], message) if message.get("tool_calls") else message
            for message in body["messages"]
        ]
        return await self.model.ainvoke(messages, tools=body.get("tools", []))

    def end(self, conversation):
        """A model need not be told that a conversation is over."""


class FolderBackEnd:
    def __init__(self, path, chats):
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise UsageError(f"{path} is not empty. Name a new folder for each run.")
        self.folder = folder.Folder(path)
        # With its own copy of the command, the model has no reason to look at the project.
        shutil.copy(folder.__file__, path / "play.py")
        self.chats = chats
        self.woken = asyncio.Event()

    @contextlib.contextmanager
    def running(self):
        def wake_all():
            os.read(pipe, 4096)
            self.woken.set()
            self.woken.clear()

        loop = asyncio.get_running_loop()
        self.folder.make_pipes()
        with self.folder.listening("run") as pipe:
            loop.add_reader(pipe, wake_all)
            self.folder.write("run", {"chats": self.chats})
            try:
                yield
            finally:
                loop.remove_reader(pipe)

    async def reply(self, conversation):
        chat, step = conversation.number, len(conversation.requests)
        self.folder.write(f"{chat}.{step}.request", conversation.requests[-1])
        self.folder.wake("model")
        while (reply := self.folder.read(f"{chat}.{step}.reply")) is None:
            await self.woken.wait()
        calls = [
            ToolCall(f"call_{step}_{place}", call["name"], folder.compact(call["arguments"]))
            for place, call in enumerate(reply["calls"], 1)
        ]
        return Reply(text=reply["text"], tool_calls=calls, finish_reason="tool_calls" if calls else "stop")

    def end(self, conversation):
        self.folder.write(f"{conversation.number}.end", {})
        self.folder.wake("model")
