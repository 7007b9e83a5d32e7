"""The OpenAI SDK under hand-written loops. They use its raw streams, which are faster than its helpers."""

import json
from functools import cached_property

import openai

from benchmarks.tools import await_calls, run_calls, schema


class ChatCompletions:
    def __init__(self, url, functions, options):
        self.access = {"base_url": f"{url}/v1", "api_key": "none"}
        self.functions = {function.__name__: function for function in functions}
        tools = [{"type": "function", "function": schema(function)} for function in functions]
        self.request = {"model": "scripted", "tools": tools}

    @cached_property
    def create(self):
        return openai.OpenAI(**self.access).chat.completions.create

    @cached_property
    def acreate(self):
        return openai.AsyncOpenAI(**self.access).chat.completions.create

    def history(self, messages):
        return messages

    def ask(self, prompt, history):
        messages = [*history, {"role": "user", "content": prompt}]
        while (message := self.create(messages=messages, **self.request).choices[0].message).tool_calls:
            messages.append(message.to_dict())
            messages += run_calls(self.functions, messages[-1]["tool_calls"])
        return message.content

    async def aask(self, prompt):
        messages = [{"role": "user", "content": prompt}]
        while (
            message := (await self.acreate(messages=messages, **self.request)).choices[0].message
        ).tool_calls:
            messages.append(message.to_dict())
            messages += await await_calls(self.functions, messages[-1]["tool_calls"])
        return message.content

    def stream(self, prompt):
        messages = [{"role": "user", "content": prompt}]
        while True:
            calls = []
            for chunk in self.create(messages=messages, stream=True, **self.request):
                if text := take(chunk, calls):
                    yield text
            if not calls:
                return
            messages += [assistant(calls), *run_calls(self.functions, calls)]

    async def astream(self, prompt):
        messages = [{"role": "user", "content": prompt}]
        while True:
            calls = []
            async for chunk in await self.acreate(messages=messages, stream=True, **self.request):
                if text := take(chunk, calls):
                    yield text
            if not calls:
                return
            messages += [assistant(calls), *await await_calls(self.functions, calls)]


def take(chunk, calls):
    """Add the chunk's pieces of calls to `calls`, and return its text."""
    if not chunk.choices:
        return None
    delta = chunk.choices[0].delta
    for piece in delta.tool_calls or ():
        if piece.id:
            function = {"name": piece.function.name, "arguments": []}
            calls.append({"id": piece.id, "type": "function", "function": function})
        calls[piece.index]["function"]["arguments"].append(piece.function.arguments)
    return delta.content


def assistant(calls):
    for call in calls:
        call["function"]["arguments"] = "".join(call["function"]["arguments"])
    return {"role": "assistant", "tool_calls": calls}


class Responses:
    def __init__(self, url, functions, options):
        self.create = openai.OpenAI(base_url=f"{url}/v1", api_key="none").responses.create
        self.functions = {function.__name__: function for function in functions}
        tools = [{"type": "function", **schema(function)} for function in functions]
        self.request = {"model": "scripted", "tools": tools, "store": False}

    def ask(self, prompt, history):
        items = [{"role": "user", "content": prompt}]
        while self.extend(items, response := self.create(input=items, **self.request)):
            pass
        return response.output_text

    def stream(self, prompt):
        items = [{"role": "user", "content": prompt}]
        while True:
            for event in self.create(input=items, stream=True, **self.request):
                if event.type == "response.output_text.delta":
                    yield event.delta
            if not self.extend(items, event.response):
                return

    def extend(self, items, response):
        calls = [item for item in response.output if item.type == "function_call"]
        for call in calls:
            output = self.functions[call.name](**json.loads(call.arguments))
            items += [
                call.to_dict(),
                {"type": "function_call_output", "call_id": call.call_id, "output": output},
            ]
        return bool(calls)
