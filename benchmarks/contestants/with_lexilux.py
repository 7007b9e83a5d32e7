"""lexilux has no loop and validates nothing, so its helpers run inside a loop of ours."""

from lexilux import Chat, FunctionTool
from lexilux.chat.tool_helpers import create_conversation_history, execute_tool_calls

from benchmarks.tools import await_calls, schema


class Lexilux:
    def __init__(self, url, functions, options):
        self.chat = Chat(base_url=f"{url}/v1", api_key="none", model="scripted")
        self.functions = {function.__name__: function for function in functions}
        self.tools = [FunctionTool(**schema(function)) for function in functions]

    def history(self, messages):
        return messages

    def ask(self, prompt, history):
        messages = [*history, {"role": "user", "content": prompt}]
        while (result := self.chat(messages, tools=self.tools)).has_tool_calls:
            messages = create_conversation_history(
                messages, result, execute_tool_calls(result, self.functions)
            )
        return result.text

    def stream(self, prompt):
        messages = [{"role": "user", "content": prompt}]
        while True:
            calls, chunks = [], self.chat.stream(messages, tools=self.tools)
            for chunk in chunks:
                calls += chunk.tool_calls
                if chunk.delta:
                    yield chunk.delta
            if not calls:
                return
            result = gathered(chunks, calls)
            messages = create_conversation_history(
                messages, result, execute_tool_calls(result, self.functions)
            )

    async def aask(self, prompt):
        messages = [{"role": "user", "content": prompt}]
        while (result := await self.chat.acall(messages, tools=self.tools)).has_tool_calls:
            messages = await self.extended(messages, result)
        return result.text

    async def astream(self, prompt):
        messages = [{"role": "user", "content": prompt}]
        while True:
            calls, chunks = [], await self.chat.astream(messages, tools=self.tools)
            async for chunk in chunks:
                calls += chunk.tool_calls
                if chunk.delta:
                    yield chunk.delta
            if not calls:
                return
            messages = await self.extended(messages, gathered(chunks, calls))

    async def extended(self, messages, result):
        outputs = await await_calls(self.functions, [call.to_dict() for call in result.tool_calls])
        return create_conversation_history(messages, result, outputs)


def gathered(chunks, calls):
    """A stream's own result leaves the calls out."""
    result = chunks.result.to_chat_result()
    result.tool_calls = calls
    return result
