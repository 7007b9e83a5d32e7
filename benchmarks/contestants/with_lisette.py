import litellm
from lisette import AsyncChat, Chat, contents

litellm.telemetry = False


class Lisette:
    def __init__(self, url, functions, options):
        # A name that LiteLLM has in its tables, so that it is spared a failed look-up in each step.
        self.options = {"model": "openai/gpt-4o-mini", "api_base": f"{url}/v1", "api_key": "none"}
        self.options |= {"tools": functions, **options}

    def history(self, messages):
        return messages

    def ask(self, prompt, history):
        return contents(Chat(hist=history, **self.options)(prompt, max_steps=9999)).content

    def stream(self, prompt):
        for item in Chat(**self.options)(prompt, max_steps=9999, stream=True):
            if text := text_of(item):
                yield text

    async def aask(self, prompt):
        return contents(await AsyncChat(**self.options)(prompt, max_steps=9999)).content

    async def astream(self, prompt):
        async for item in await AsyncChat(**self.options)(prompt, max_steps=9999, stream=True):
            if text := text_of(item):
                yield text


def text_of(item):
    return isinstance(item, litellm.ModelResponseStream) and item.choices and item.choices[0].delta.content
