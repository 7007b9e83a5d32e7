from pydantic_ai import (
    Agent,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    UsageLimits,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

UNLIMITED = UsageLimits(request_limit=None)


class PydanticAI:
    def __init__(self, url, functions, options):
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=f"{url}/v1", api_key="none"))
        self.agent = Agent(model, tools=functions, capabilities=self.capabilities())

    def capabilities(self):
        return []

    def history(self, messages):
        return [
            ModelRequest.user_text_prompt(message["content"])
            if message["role"] == "user"
            else ModelResponse([TextPart(message["content"])])
            for message in messages
        ]

    def ask(self, prompt, history):
        return self.agent.run_sync(prompt, message_history=history, usage_limits=UNLIMITED).output

    async def aask(self, prompt):
        return (await self.agent.run(prompt, usage_limits=UNLIMITED)).output

    async def astream(self, prompt):
        async with self.agent.run_stream_events(prompt, usage_limits=UNLIMITED) as events:
            async for event in events:
                if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    yield event.delta.content_delta
                elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    yield event.part.content
