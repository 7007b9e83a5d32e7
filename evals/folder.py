"""Play the model of a run: read its requests from a folder, and write the replies there.

A run copies this file into its folder as play.py, so it uses only the standard library.
"""

import argparse
import contextlib
import hashlib
import json
import os
import re
import select
import sys
import time
from pathlib import Path

PORTION = 23_000  # with the notes around it, an output stays under 25,000 characters
REPLY_FORM = """Start each part of a reply on a new line, with the chat's number:
@3 call TOOL_NAME {"argument": "value"}
@3 call ANOTHER_TOOL {}
@4 text Your words, on as many lines as you need.
All parts for one chat are one reply. A reply with no call is the chat's final answer."""


def compact(value):
    """The one spelling of JSON in which all systems' characters are counted."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class Folder:
    """Holds run.json, CHAT.STEP.request.json, CHAT.STEP.reply.json, CHAT.end.json and reader.json.

    Neither side polls. The run and the model each sleep on a named pipe, through which the other wakes it.
    """

    def __init__(self, path):
        self.path = path

    def read(self, name):
        file = self.path / f"{name}.json"
        return json.loads(file.read_bytes()) if file.exists() else None

    def write(self, name, value):
        """The file appears whole, since another process is watching for it."""
        draft = self.path / f"{name}.draft"
        draft.write_text(json.dumps(value))
        draft.replace(self.path / f"{name}.json")

    def make_pipes(self):
        for side in ("run", "model"):
            os.mkfifo(self.path / f"{side}.pipe")

    @contextlib.contextmanager
    def listening(self, side):
        """Yields a descriptor that becomes readable whenever this side is woken."""
        # Opened for writing too, the pipe does not report an end each time a writer leaves.
        pipe = os.open(self.path / f"{side}.pipe", os.O_RDWR | os.O_NONBLOCK)
        try:
            yield pipe
        finally:
            os.close(pipe)

    def wake(self, side):
        """Returns whether that side is listening."""
        try:
            pipe = os.open(self.path / f"{side}.pipe", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with contextlib.suppress(BlockingIOError, BrokenPipeError):  # it has yet to wake, or has just left
            os.write(pipe, b".")
        os.close(pipe)
        return True

    def live_chats(self):
        """The step of the open request of each chat that has not ended, or None while its tools run."""
        files, live = {file.stem for file in self.path.glob("*.json")}, {}
        for chat in map(str, range(1, self.read("run")["chats"] + 1)):
            if f"{chat}.end" not in files:
                step = 1
                while f"{chat}.{step}.reply" in files:
                    step += 1
                live[chat] = step if f"{chat}.{step}.request" in files else None
        return live


def _message(message):
    content = message.get("content") or ""
    lines = [content if isinstance(content, str) else compact(content)] if content else []
    for call in message.get("tool_calls") or []:
        lines.append(f"{call['id']}: {call['function']['name']} {call['function']['arguments']}")
    heading = f"result of {message['tool_call_id']}" if message["role"] == "tool" else message["role"]
    return heading, "\n".join(lines)


def _tools(body):
    return {tool["function"]["name"]: tool["function"] for tool in body.get("tools", [])}


def _tool(function):
    text = f"{function.get('description') or ''}\nparameters: {compact(function.get('parameters'))}"
    return f"tool {function['name']}", text


def render(body, before=None, abridge=lambda heading, text: text):
    """A request as text: all of it, or what differs from the request before."""
    before = before or {"messages": []}
    tools, old_tools = _tools(body), _tools(before)
    parts = [_tool(function) for name, function in tools.items() if function != old_tools.get(name)]
    parts += [(f"tool {name} is no longer offered", "") for name in old_tools if name not in tools]
    for place, message in enumerate(body["messages"]):
        heading, text = _message(message)
        if place >= len(before["messages"]):
            parts.append((heading, text))
        elif message != before["messages"][place]:
            parts.append((f"message {place + 1} has changed: {heading}", text))
    if len(body["messages"]) < len(before["messages"]):
        parts.append((f"the messages after number {len(body['messages'])} were dropped", ""))
    if body.get("tool_choice", "auto") != "auto":
        parts.append(("tool_choice", compact(body["tool_choice"])))
    return "".join(f"--- {heading}\n{abridge(heading, text)}\n" for heading, text in parts)


class Reader:
    """Keeps track, from one command to the next, of what the model has been shown."""

    def __init__(self, folder):
        self.folder = folder
        saved = folder.read("reader") or {}
        self.steps = saved.get("steps", {})  # the last request of each chat that was rendered
        self.unread = saved.get("unread", {})  # by chat, rendered text that is still to be printed
        self.first_chats = saved.get("first_chats", {})  # by its hash, where a definition was first shown

    def save(self):
        saved = {"steps": self.steps, "unread": self.unread, "first_chats": self.first_chats}
        self.folder.write("reader", saved)

    def queue(self, chat, step, whole=False):
        def abridge(heading, text):
            if whole or len(text) < 100 or not heading.startswith(("system", "tool ")):
                return text
            first = self.first_chats.setdefault(hashlib.sha256(f"{heading}{text}".encode()).hexdigest(), chat)
            return text if first == chat else f"(the same as in chat {first})"

        before = None if whole else self.folder.read(f"{chat}.{step - 1}.request")
        text = render(self.folder.read(f"{chat}.{step}.request"), before, abridge)
        self.steps[chat], self.unread[chat] = step, f"===== chat {chat}, request {step}\n{text}\n"

    def portion(self):
        """As many whole requests as fit, or else the next piece of one that is too long."""
        output = ""
        for chat, text in list(self.unread.items()):
            if len(output) + len(text) <= PORTION:
                output += self.unread.pop(chat)
                continue
            if not output:
                output = f"{text[:PORTION]}\n"
                self.unread[chat] = f"===== chat {chat}, continued\n{text[PORTION:]}"
            break
        return output

    def has_read(self, chat, step):
        return self.steps.get(chat) == step and chat not in self.unread

    def wait_for_tools(self, seconds):
        """Waiting for the tools of every chat lets the model answer them all in one go."""
        deadline = time.monotonic() + seconds
        with self.folder.listening("model") as pipe:
            while None in self.folder.live_chats().values():
                if not select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
                    break
                os.read(pipe, 4096)

    def next(self, wait):
        running = self.folder.wake("run")
        if running and not self.unread:
            self.wait_for_tools(wait)
        if not (live := self.folder.live_chats()):
            return "All chats have ended. You are done."
        if not running:
            return "The run was stopped before its chats ended. Stop here, and say so."
        for chat, step in live.items():
            if step and self.steps.get(chat) != step:
                self.queue(chat, step)
        output = self.portion()
        self.save()
        if ready := [chat for chat, step in live.items() if step and self.has_read(chat, step)]:
            output += f"===== Waiting for your reply: chat {', '.join(ready)}.\n"
        if self.unread:
            output += f"===== {sum(map(len, self.unread.values())):,} more characters to read: run `next`.\n"
        return output.rstrip() or "No request is open yet: run `next` again."

    def reply(self, text):
        """Pass on each chat's reply if all of it is well formed. Returns a line for each that is not."""
        before, *pieces = re.split(r"^@(\d+)\b", text, flags=re.MULTILINE)
        if before.strip() or not pieces:
            return [f"Refused, and nothing was sent. {REPLY_FORM}"]
        parts, refusals, live = {}, [], self.folder.live_chats()
        for chat, part in zip(pieces[::2], pieces[1::2], strict=True):
            parts.setdefault(chat, []).append(part.strip())
        for chat, written in parts.items():
            try:
                if not live.get(chat):
                    raise ValueError("it has no open request")
                if not self.has_read(chat, live[chat]):
                    raise ValueError("you have not read all of its request")
                self.folder.write(f"{chat}.{live[chat]}.reply", _parse_reply(written))
            except ValueError as error:
                refusals.append(f"Refused for chat {chat}, and none of that reply was sent: {error}.")
        return refusals


def _parse_reply(parts):
    texts, calls = [], []
    for part in parts:
        if text := re.fullmatch(r"text\s+(.+)", part, re.DOTALL):
            # Taken as text, a call that lacks its number would end the chat for good.
            if re.search(r"^\s*(@\w*\s+)?call\s+[\w.-]+\s*\{", text[1], re.MULTILINE):
                raise ValueError("a call must start its line with `@N call`")
            texts.append(text[1])
        elif call := re.fullmatch(r"call\s+([\w.-]+)\s*(\{.*)", part, re.DOTALL):
            try:
                calls.append({"name": call[1], "arguments": json.loads(call[2], strict=False)})
            except ValueError as error:
                raise ValueError(f"the arguments of {call[1]} are not one JSON object ({error})") from None
        else:
            raise ValueError('each part must be `@N text WORDS` or `@N call TOOL_NAME {"argument": ...}`')
    return {"text": "\n".join(texts), "calls": calls}


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], epilog=REPLY_FORM, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("command", choices=["next", "reply"], help="reply takes replies on stdin; both print open requests")
    add("folder", type=Path, nargs="?", default=Path(__file__).parent, help="default: where this file is")
    add("--again", metavar="CHAT", help="print this chat's open request once more, from its beginning")
    add("--wait", type=float, default=60, metavar="SECONDS", help="for the next requests (default: 60)")
    options = parser.parse_args(arguments)
    folder = Folder(options.folder)
    deadline = time.monotonic() + options.wait
    while folder.read("run") is None:  # a run takes some seconds to start, and has no pipes until then
        if time.monotonic() > deadline:
            sys.exit(f"No run has started in {options.folder}.")
        time.sleep(0.5)
    reader = Reader(folder)
    if options.command == "reply":
        for refusal in reader.reply(sys.stdin.read()):
            print(refusal)
    if options.again:
        if not (step := folder.live_chats().get(options.again)):
            sys.exit(f"Chat {options.again} has no open request.")
        reader.queue(options.again, step, whole=True)
    print(reader.next(options.wait))


if __name__ == "__main__":
    main()
