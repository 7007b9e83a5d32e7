from langchain.agents import create_agent
from langchain_core.messages import convert_to_messages
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

UNLIMITED = {"recursion_limit": 9999}


class LangChain:
    def __init__(self, url, functions, options):
        model = ChatOpenAI(model="scripted", base_url=f"{url}/v1", api_key="none", use_responses_api=False)
        self.agent = create_agent(model, [tool(function, parse_docstring=True) for function in functions])

    def history(self, messages):
        return convert_to_messages(messages)

    def ask(self, prompt, history):
        return self.agent.invoke({"messages": [*history, prompt]}, UNLIMITED)["messages"][-1].content

    def stream(self, prompt):
        for chunk, origin in self.agent.stream({"messages": [prompt]}, UNLIMITED, stream_mode="messages"):
            if origin["langgraph_node"] == "model" and chunk.content:
                yield chunk.content

    async def aask(self, prompt):
        return (await self.agent.ainvoke({"messages": [prompt]}, UNLIMITED))["messages"][-1].content

    async def astream(self, prompt):
        async for chunk, origin in self.agent.astream(
            {"messages": [prompt]}, UNLIMITED, stream_mode="messages"
        ):
            if origin["langgraph_node"] == "model" and chunk.content:
                yield chunk.content
