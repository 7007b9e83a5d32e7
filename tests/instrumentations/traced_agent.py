"""A small agent under someone else's instrumentation. It runs in the environment .envs/instrumentations.

    python traced_agent.py NAME MODEL_URL COLLECTOR_URL

Each of them asks the model, runs the tool that it names, and asks again.
"""

import asyncio
import json
import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

NAME, MODEL_URL, COLLECTOR_URL = sys.argv[1:]
SYSTEM, QUESTION = "Be brief.", "What is 2 + 3?"
GPT, CLAUDE = "gpt-4o", "claude-haiku-4-5"
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
ADD = {"name": "add", "description": "Add two numbers."}


def stay_on_loopback(event, arguments):
    """These packages know their vendors' addresses. If a switch is missed, the test fails."""
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        print(f"left loopback for {arguments[0]}", flush=True)
        raise PermissionError(arguments[0])


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def with_chat_completions(create, add):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": ADD | {"parameters": NUMBERS}}]
    while (message := create(model=GPT, messages=messages, tools=tools).choices[0].message).tool_calls:
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = add(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
    return message.content


def with_openai(add):
    import openai

    return with_chat_completions(openai.OpenAI(base_url=MODEL_URL, api_key="x").chat.completions.create, add)


def with_responses(add):
    import openai

    create = openai.OpenAI(base_url=MODEL_URL, api_key="x").responses.create
    items, tools = (
        [{"role": "user", "content": QUESTION}],
        [{"type": "function", **ADD, "parameters": NUMBERS}],
    )
    while not (reply := create(model=GPT, instructions=SYSTEM, input=items, tools=tools)).output_text:
        for call in reply.output:
            result = {"call_id": call.call_id, "output": str(add(**json.loads(call.arguments)))}
            items = [*items, call.model_dump(exclude_none=True), {"type": "function_call_output", **result}]
    return reply.output_text


def with_anthropic(add):
    import anthropic

    create = anthropic.Anthropic(base_url=MODEL_URL.removesuffix("/v1"), api_key="x").messages.create
    messages = [{"role": "user", "content": QUESTION}]
    fixed = {"model": CLAUDE, "system": SYSTEM, "max_tokens": 100, "tools": [ADD | {"input_schema": NUMBERS}]}
    while (reply := create(messages=messages, **fixed)).stop_reason == "tool_use":
        call = reply.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": str(add(**call.input))}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    return reply.content[-1].text


CLIENTS = {"openai": with_openai, "responses": with_responses, "anthropic": with_anthropic}


def exporting(provider):
    """Each span is sent alone, as it ends. That is the harder case for the server."""
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{COLLECTOR_URL}/v1/traces")))
    trace.set_tracer_provider(provider)
    return provider


def openinference(client):
    from openinference.instrumentation import TracerProvider, using_session
    from openinference.instrumentation.anthropic import AnthropicInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    tracer = exporting(TracerProvider()).get_tracer("agent")
    (AnthropicInstrumentor if client == "anthropic" else OpenAIInstrumentor)().instrument()

    @tracer.agent
    def answer(question):
        return CLIENTS[client](tracer.tool(add))

    with using_session("session-1"):
        answer(QUESTION)


def openllmetry(client):
    from traceloop.sdk import Traceloop
    from traceloop.sdk.decorators import agent, tool
    from traceloop.sdk.instruments import Instruments

    Traceloop.init(
        api_endpoint=COLLECTOR_URL,
        exporter=OTLPSpanExporter(f"{COLLECTOR_URL}/v1/traces"),
        disable_batch=True,
        telemetry_enabled=False,
        instruments={Instruments.ANTHROPIC if client == "anthropic" else Instruments.OPENAI},
    )
    Traceloop.set_association_properties({"session_id": "session-1"})

    @agent()
    def answer(question):
        return CLIENTS[client](tool()(add))

    answer(QUESTION)


def litellm(way):
    import litellm

    provider = exporting(TracerProvider())
    litellm.callbacks = ["otel"]
    model, url = f"openai/{GPT}", MODEL_URL
    if way == "anthropic":
        model, url = f"anthropic/{CLAUDE}", MODEL_URL.removesuffix("/v1")
    ended = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(ended))

    async def complete(request):
        reply = await litellm.acompletion(**request | {"model": model}, api_base=url, api_key="x")
        while not any(span.name == "litellm_request" for span in ended.get_finished_spans()):
            await asyncio.sleep(0.01)  # It makes its spans afterwards, in the background.
        ended.clear()
        return reply

    with provider.get_tracer("web").start_as_current_span("POST /ask"), asyncio.Runner() as runner:
        with_chat_completions(lambda **request: runner.run(complete(request)), add)


def strands(_):
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    exporting(TracerProvider())
    model = OpenAIModel(client_args={"base_url": MODEL_URL, "api_key": "x"}, model_id=GPT)
    session = {"session.id": "session-1"}
    Agent(model, tools=[tool(add)], system_prompt=SYSTEM, callback_handler=None, trace_attributes=session)(
        QUESTION
    )


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    instrumentation, _, client = NAME.partition("-")
    globals()[instrumentation](client)
