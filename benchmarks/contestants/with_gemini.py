"""The Google Gen AI SDK under a hand-written loop."""

from google import genai
from google.genai import types

from benchmarks.tools import schema


class Gemini:
    def __init__(self, url, functions, options):
        self.client = genai.Client(api_key="none", vertexai=False, http_options={"base_url": url})
        self.functions = {function.__name__: function for function in functions}
        config = types.GenerateContentConfig(
            tools=[types.Tool(function_declarations=[schema(function) for function in functions])],
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        )
        self.request = {"model": "scripted", "config": config}

    def ask(self, prompt, history):
        contents = [types.UserContent(prompt)]
        while (
            reply := self.client.models.generate_content(contents=contents, **self.request)
        ).function_calls:
            contents += self.round(reply.candidates[0].content.parts)
        return reply.text

    def stream(self, prompt):
        contents = [types.UserContent(prompt)]
        while True:
            calls = []
            for chunk in self.client.models.generate_content_stream(contents=contents, **self.request):
                for part in chunk.candidates[0].content.parts:
                    if part.function_call:
                        calls.append(part)
                    else:
                        yield part.text
            if not calls:
                return
            contents += self.round(calls)

    def round(self, parts):
        results = [
            types.Part.from_function_response(
                name=call.name, response={"output": self.functions[call.name](**call.args)}
            )
            for call in (part.function_call for part in parts)
        ]
        return [types.Content(role="model", parts=parts), types.Content(role="user", parts=results)]
