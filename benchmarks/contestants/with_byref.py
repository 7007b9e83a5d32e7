import byref


async def discard(state):
    """A checkpoint that does nothing, so that only byref's side of it is measured."""


class Byref:
    def __init__(self, url, functions, options):
        self.options = dict(options)
        protocol = self.options.pop("protocol", "openai-chat")
        self.model = byref.Model("scripted", base_url=f"{url}/v1", api_key="none", protocol=protocol)
        if self.options.pop("checkpoint", False):
            self.options["checkpoint"] = discard
        read_only = self.options.pop("read_only", False)
        self.tools = [byref.tool(function, read_only=read_only) for function in functions]

    def history(self, messages):
        return messages

    def ask(self, prompt, history):
        return byref.Chat(self.model, self.tools, hist=history, **self.options)(prompt, max_steps=9999).text

    def stream(self, prompt):
        for event in byref.Chat(self.model, self.tools, **self.options).stream(prompt, max_steps=9999):
            if event.type == "text_delta":
                yield event.text

    async def aask(self, prompt):
        return (await byref.AsyncChat(self.model, self.tools, **self.options)(prompt, max_steps=9999)).text

    async def astream(self, prompt):
        async for event in byref.AsyncChat(self.model, self.tools, **self.options).stream(
            prompt, max_steps=9999
        ):
            if event.type == "text_delta":
                yield event.text
