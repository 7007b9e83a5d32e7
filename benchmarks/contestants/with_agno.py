from agno.agent import Agent
from agno.models.message import Message
from agno.models.openai import OpenAIChat


class Agno:
    def __init__(self, url, functions, options):
        model = OpenAIChat(id="scripted", base_url=f"{url}/v1", api_key="none")
        self.agent = Agent(model=model, tools=functions, telemetry=False)

    def history(self, messages):
        return [Message(**message) for message in messages]

    def ask(self, prompt, history):
        return self.agent.run([*history, Message(role="user", content=prompt)] if history else prompt).content

    def stream(self, prompt):
        for event in self.agent.run(prompt, stream=True):
            if event.event == "RunContent" and event.content:
                yield event.content

    async def aask(self, prompt):
        return (await self.agent.arun(prompt)).content

    async def astream(self, prompt):
        async for event in self.agent.arun(prompt, stream=True):
            if event.event == "RunContent" and event.content:
                yield event.content
