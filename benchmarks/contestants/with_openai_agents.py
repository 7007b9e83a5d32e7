from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)


class OpenAIAgents:
    def __init__(self, url, functions, options):
        model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=f"{url}/v1", api_key="none"))
        self.agent = Agent(
            name="agent", model=model, tools=[function_tool(function) for function in functions]
        )

    def history(self, messages):
        return messages

    def ask(self, prompt, history):
        messages = [*history, {"role": "user", "content": prompt}]
        return Runner.run_sync(self.agent, messages, max_turns=9999).final_output

    async def aask(self, prompt):
        return (await Runner.run(self.agent, prompt, max_turns=9999)).final_output

    async def astream(self, prompt):
        async for event in Runner.run_streamed(self.agent, prompt, max_turns=9999).stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta
