"""Options are checked by name and by type."""

from byref import AsyncChat, Chat, FunctionTool, Model, Workspace, tool


def add(a: int, b: int) -> int:
    return a + b


chat = Chat("m", [add], system="Be brief.", tc_refs=True, temperature=0, inline_limit=100, compact_at=None)
Chat("m", tc_ref=True)  # wrong
Chat("m", temprature=0)  # wrong
Chat("m", max_steps=3)  # wrong
Chat("m", inline_limit="100")  # wrong
AsyncChat("m", sytem="Be brief.")  # wrong
Chat.load("a.chat", tools=[add], max_concurrency=2)
Chat.load("a.chat", concurent=True)  # wrong

chat("Hi", max_steps=3, token_budget=1000, tool_choice="add", values={"a": 1}, max_tokens=9)
chat("Hi", max_step=3)  # wrong
chat("Hi", max_steps="3")  # wrong
chat("Hi", output=int, max_step=3)  # wrong
chat.stream("Hi", token_buget=3)  # wrong
chat.resume({"id": True}, maxsteps=3)  # wrong
chat.resume({"id": "yes"})  # wrong
chat.stream_resume(outptu=int)  # wrong


async def talk(chat: AsyncChat) -> None:
    await chat("Hi", max_steps=3)
    await chat("Hi", max_step=3)  # wrong
    await chat.resume(max_step=3)  # wrong
    chat.stream("Hi", max_step=3)  # wrong
    chat.stream_resume(max_step=3)  # wrong


space = Workspace([add], tc_refs=False, concurrent=True, max_result_bytes=None, blobs={})
Workspace([add], inline_limt=100)  # wrong
Workspace([add], system="Be brief.")  # wrong
space.definitions("anthropic")
space.definitions("antropic")  # wrong
space.run({}, histroy=[])  # wrong

tool(add, name="plus", read_only=True, timeout=1.5, approve=lambda arguments: arguments["a"] > 1)
tool(add, readonly=True)  # wrong
tool(add, timeout="1")  # wrong
tool("plus", aprove=True)  # wrong
tool(add).with_options(concurent=True)  # wrong
FunctionTool("plus", function=add, aprove=True)  # wrong

model = Model("m", max_tokens=9, reasoning_effort="low", extra_body={"a": 1}, protocol="gemini")
model("Hi", tools=[len], tool_choice="auto", system="Be brief.", stop=["."], temperature=None)
Model("m", max_token=9)  # wrong
Model("m", protocol="openai")  # wrong
Model("m", reasoning_effort="lots")  # wrong
model("Hi", temprature=0)  # wrong
model.invoke("Hi", max_tokens="9")  # wrong
model.stream("Hi", sytem="Be brief.")  # wrong
model.astream("Hi", tool=[len])  # wrong
coroutine = model.ainvoke("Hi", timeout=1)  # wrong
