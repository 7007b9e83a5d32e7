"""The Anthropic SDK under a hand-written loop. It uses the raw stream, which is faster than the helper."""

import json

import anthropic

from benchmarks.tools import schema


class Messages:
    def __init__(self, url, functions, options):
        self.create = anthropic.Anthropic(base_url=url, api_key="none").messages.create
        self.functions = {function.__name__: function for function in functions}
        tools = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in map(schema, functions)
        ]
        self.request = {"model": "scripted", "tools": tools, "max_tokens": 4096}

    def ask(self, prompt, history):
        messages = [{"role": "user", "content": prompt}]
        while (reply := self.create(messages=messages, **self.request)).stop_reason == "tool_use":
            messages += self.round([block.to_dict() for block in reply.content])
        return reply.content[0].text

    def stream(self, prompt):
        messages = [{"role": "user", "content": prompt}]
        while True:
            calls = []
            for event in self.create(messages=messages, stream=True, **self.request):
                if event.type == "content_block_delta":
                    if event.delta.type == "text_delta":
                        yield event.delta.text
                    else:
                        calls[-1]["input"].append(event.delta.partial_json)
                elif event.type == "content_block_start" and event.content_block.type == "tool_use":
                    calls.append({**event.content_block.to_dict(), "input": []})
            if not calls:
                return
            messages += self.round([{**call, "input": json.loads("".join(call["input"]))} for call in calls])

    def round(self, calls):
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call["id"],
                "content": self.functions[call["name"]](**call["input"]),
            }
            for call in calls
        ]
        return [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
