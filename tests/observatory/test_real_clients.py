"""Other people's clients, and ours, against a real `byref serve`."""

import json
import subprocess

import anthropic
import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, ModelResponse, ModelRetry, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.providers.anthropic import AnthropicProvider

from byref.record import wire
from support.chats import add
from support.endpoint import eventually, run_program, start_program
from support.observatory import BYREF, Observatory
from support.server import Answer, ModelServer, call


@pytest.fixture
def server():
    with Observatory() as server:
        yield server


def shown(run_id):
    return json.loads(subprocess.check_output([*BYREF, "show", run_id, "--json"]))


@pytest.mark.parametrize("package", ["contextcompany", "byref"])
def test_a_program_written_for_contextcompany(package, server, tmp_path):
    source = f"""
        from {package} import run, submit_feedback
        r = run("run-1", session_id="s", conversational=True).metadata(plan="pro")
        s = r.step("step-1").prompt("p").response("r").model("gpt-4o", "gpt-4o-2024").tokens(10, 5, 2)
        s.cost(0.25).finish_reason("tool_calls").tool_definitions("[]").end()
        tc = s.tool_call("api_request", "call-1").args({{"headers": {{"Authorization": "Bearer abc"}}}})
        tc.result({{"city": "Zürich"}}).status(1, "half").end()
        r.tool_call(tool_call_id="call-2").error("boom")
        r.prompt("Weather?", "Be brief").response("Sunny").end()
        assert r.feedback("thumbs_up") and submit_feedback("run-1", text="nice")
    """
    # TCC_BASE_URL is what keeps the contextcompany package from sending to its vendor.
    output = run_program(source, TCC_BASE_URL=server.url, TCC_API_KEY="any", BYREF_HOME=str(tmp_path))
    assert output == ("", "")
    run = shown("run-1")
    assert run["prompt"] == {"user_prompt": "Weather?", "system_prompt": "Be brief"}
    assert (run["response"], run["session_id"], run["metadata"]) == ("Sunny", "s", {"plan": "pro"})
    (step,), (first, second) = run["steps"], run["tool_calls"]
    assert (step["model_used"], step["prompt_cached_tokens"], step["real_total_cost"]) == (
        "gpt-4o-2024",
        5,
        0.25,
    )
    assert json.loads(first["args"]) == {"headers": {"Authorization": "[REDACTED]"}}
    assert (json.loads(first["result"]), first["status_code"]) == ({"city": "Zürich"}, 1)
    assert (second["tool_name"], second["status_code"], second["status_message"]) == ("unknown", 2, "boom")
    feedback = server.store.run("run-1").feedback
    assert [each.get("score") or each["text"] for each in feedback] == ["thumbs_up", "nice"]


def scripted(*parts):
    replies = iter(parts)
    usage = RequestUsage(input_tokens=100, cache_read_tokens=30, output_tokens=7)
    return FunctionModel(lambda *_: ModelResponse([next(replies)], usage=usage), model_name="scripted")


@pytest.mark.parametrize(
    ("processor", "compression"),
    [(BatchSpanProcessor, Compression.Gzip), (SimpleSpanProcessor, Compression.NoCompression)],
)
async def test_pydantic_ai_under_the_opentelemetry_exporter(processor, compression, server):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(
        processor(OTLPSpanExporter(f"{server.url}/v1/traces", compression=compression))
    )
    calls = [ToolCallPart("divide", {"a": 6, "b": b}, f"call_{b}") for b in (0, 3)]
    agent = Agent(scripted(*calls, TextPart("It is 2")), instructions="Be brief", name="calculator")
    helper = Agent(scripted(TextPart("Looks right")), name="checker")
    agent.instrument = helper.instrument = InstrumentationSettings(tracer_provider=provider)

    @agent.tool_plain
    async def divide(a: int, b: int) -> int:
        """Divide two numbers."""
        if not b:
            raise ModelRetry("not by zero")
        await helper.run("Check it")
        return a // b

    with provider.get_tracer("web").start_as_current_span("POST /ask"):
        await agent.run("6 / 3? My password is hunter2-x")
    provider.shutdown()

    inner, outer = (server.store.run(run.run_id) for run in server.store.runs().runs)
    run = shown(outer.summary.run_id)
    assert run["prompt"] == {"user_prompt": "6 / 3? My password is [REDACTED]", "system_prompt": "Be brief"}
    assert (run["response"], run["status_code"], len(run["steps"])) == ("It is 2", 0, 3)
    summary = outer.summary
    assert (summary.input_tokens, summary.cached_tokens, summary.output_tokens) == (300, 90, 21)
    assert json.loads(run["steps"][0]["tool_definitions"])[0]["description"] == "Divide two numbers."
    failed, done = run["tool_calls"]
    assert (failed["tool_name"], failed["status_code"], "not by zero" in failed["traceback"]) == (
        "divide",
        2,
        True,
    )
    assert (json.loads(done["args"]), done["result"], done["model_call_id"]) == (
        {"a": 6, "b": 3},
        "2",
        "call_3",
    )
    roles = [message["role"] for message in wire.conversation(outer.record, server.store.step)[0]]
    assert roles == ["system", "user", "assistant", "tool", "assistant", "tool", "assistant"]
    assert (inner.record["response"], len(inner.steps)) == ("Looks right", 1)
    if processor is BatchSpanProcessor:  # links are made between spans that come together
        assert done["step_id"] == run["steps"][1]["step_id"]
        assert (inner.summary.parent_run_id, inner.summary.parent_call_id) == (
            run["run_id"],
            done["tool_call_id"],
        )


@pytest.mark.parametrize("processor", [BatchSpanProcessor, SimpleSpanProcessor])
async def test_pydantic_ai_on_anthropics_sdk_has_the_tokens_of_its_own_usage(processor, server):
    provider, seen = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(processor(OTLPSpanExporter(f"{server.url}/v1/traces")))
    provider.add_span_processor(SimpleSpanProcessor(seen))
    turns = [Answer("", [call("add", a=2, b=3)], "stop", 120, 17), Answer("It is 5.", [], "stop", 150, 6)]
    with ModelServer(turns) as models:
        client = anthropic.AsyncAnthropic(
            base_url=models.url.removesuffix("/v1"), api_key="x", open_telemetry={"tracer_provider": provider}
        )
        agent = Agent(AnthropicModel("claude-haiku-4-5", provider=AnthropicProvider(anthropic_client=client)))
        agent.instrument = InstrumentationSettings(tracer_provider=provider)
        agent.tool_plain(add)
        usage = (await agent.run("2 + 3?")).usage
    provider.shutdown()

    operations = [span.attributes["gen_ai.operation.name"] for span in seen.get_finished_spans()]
    assert operations.count("chat") == 2 * usage.requests == 4  # the framework's and the SDK's
    stats = json.loads(subprocess.check_output([*BYREF, "stats", "--json"]))
    assert (
        (stats["input_tokens"], stats["output_tokens"])
        == (usage.input_tokens, usage.output_tokens)
        == (270, 23)
    )
    assert (stats["runs"], stats["steps"], stats["tool_calls"]) == (1, usage.requests, usage.tool_calls)


def test_a_shipped_chat_is_seen_while_it_runs(server, tmp_path):
    source = """
        import time, byref
        from byref.testing import ScriptedModel, call
        def wait():
            time.sleep(100)
        with byref.run("live"):
            byref.Chat(ScriptedModel([call("wait")]), [wait])("go")
    """
    with start_program(source, TCC_URL=server.url, BYREF_HOME=str(tmp_path)) as program:
        try:
            found = eventually(lambda: (found := server.store.run("live")) and found.tool_calls and found)
        finally:
            program.kill()
    assert (found.summary.status, found.summary.prompt, found.tool_calls[0]["running"]) == (
        "running",
        "go",
        True,
    )


def test_eight_shipping_programs_and_a_server_that_is_killed(server, tmp_path):
    source = """
        import sys, time, byref
        with byref.run(sys.argv[1]) as r:
            for number in range(400):
                r.tool_call("tool", str(number)).end()
                time.sleep(0.002)
        assert byref.flush(60)
    """
    homes = {name: str(tmp_path / str(number % 2)) for number, name in enumerate("abcdefgh")}
    programs = [
        start_program(source, name, TCC_URL=server.url, BYREF_HOME=home) for name, home in homes.items()
    ]
    eventually(lambda: server.store.stats().tool_calls)
    server.kill()
    assert server.store.stats().tool_calls < 3200
    server.start()
    for program in programs:
        errors = program.communicate()[1]
        assert program.returncode == 0, errors
    stats = server.store.stats()
    assert (stats.runs, stats.tool_calls) == (8, 3200)
    assert {(run.status, run.tool_calls) for run in server.store.runs().runs} == {("ok", 400)}
