"""`instrument_otel`, with a real OpenTelemetry SDK, and its spans in a real `byref serve`."""

import asyncio
import json
import threading

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import SpanKind, StatusCode

from byref import AsyncChat, Chat, flush, instrument_otel, tool
from byref.errors import ProviderError, UsageError
from byref.messages import Chunk, ToolCall
from byref.record import wire
from byref.record.store.store import Store
from byref.testing import ScriptedModel, call
from support import server as scripted
from support.chats import add, multiply, ref
from support.endpoint import stored_runs
from support.observatory import Observatory


class Traces:
    def __init__(self):
        self.provider, self._ended = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._ended))
        self.span = self.provider.get_tracer("program").start_as_current_span

    @property
    def spans(self):
        return self._ended.get_finished_spans()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def paths(self):
        """For each span, the names from the root down to it."""
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, self.spans))

    def text(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def traces(caplog):
    traces = Traces()
    with instrument_otel(tracer_provider=traces.provider):
        yield traces
    # The SDK logs a bad attribute or context, and byref a fault of its own.
    logged = [record for record in caplog.get_records("call") if record.name != "byref"]
    assert not [record.getMessage() for record in logged if record.levelname in ("WARNING", "ERROR")]


@pytest.fixture
def with_content(traces):
    with instrument_otel(True, tracer_provider=traces.provider):
        yield traces


def login(password: str) -> str:
    """Log in."""
    raise PermissionError(f"{password} is wrong")


def test_spans_have_the_attributes_of_the_conventions_and_no_content(traces):
    turns = [scripted.call("add", a=2, b=3), scripted.Answer("It is 5.", input_tokens=30)]
    with scripted.ModelServer(turns) as server:
        Chat(server.model("small", provider="mistral", temperature=0), [add], system="Be brief")("Add these")
    first, second = traces.named("chat small")
    [turn], [added] = traces.named("invoke_agent"), traces.named("execute_tool add")
    model = {"gen_ai.provider.name": "mistral_ai", "gen_ai.request.model": "small"}
    assert turn.attributes.items() >= (model | {"gen_ai.operation.name": "invoke_agent"}).items()
    assert (
        second.attributes.items()
        >= (
            model
            | {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.temperature": 0,
                "gen_ai.response.id": "reply_1",
                "gen_ai.response.model": "scripted",
                "gen_ai.response.finish_reasons": ("stop",),
                "gen_ai.usage.input_tokens": 30,
                "gen_ai.usage.output_tokens": 5,
                "server.address": "127.0.0.1",
                "server.port": int(server.url.split(":")[2].removesuffix("/v1")),
            }
        ).items()
    )
    assert (
        added.attributes.items()
        >= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "add",
            "gen_ai.tool.call.id": "call_1",
        }.items()
    )
    assert [span.kind for span in (turn, first, added)] == [
        SpanKind.INTERNAL,
        SpanKind.CLIENT,
        SpanKind.INTERNAL,
    ]
    assert first.end_time <= added.start_time <= added.end_time <= second.start_time
    assert len({span.attributes["gen_ai.conversation.id"] for span in traces.spans}) == 1
    assert not any(word in traces.text() for word in ("Be brief", "Add these", "It is 5", "messages"))
    assert not stored_runs()


@pytest.mark.parametrize("way", ["call", "stream", "await", "async stream"])
@pytest.mark.parametrize("options", [{}, {"concurrent": True}, {"timeout": 30}], ids=str)
@pytest.mark.parametrize("is_async", [False, True], ids=["plain tool", "async tool"])
def test_spans_nest_under_the_programs_own(traces, way, options, is_async):
    def query():
        with traces.span("SELECT"):
            return 1

    async def async_query():
        return query()

    def respond(request):
        with traces.span("POST"):
            return "Done"

    tools = [tool(async_query if is_async else query, name="query", **options)]
    model = ScriptedModel([call("query"), respond])

    async def in_a_loop():
        chat = AsyncChat(model, tools)
        return await chat("Go") if way == "await" else [event async for event in chat.stream("Go")]

    with traces.span("web"):
        if way in ("await", "async stream"):
            asyncio.run(in_a_loop())
        else:
            list(Chat(model, tools).stream("Go")) if way == "stream" else Chat(model, tools)("Go")
        with traces.span("after"):
            pass
    turn = "web > invoke_agent"
    assert traces.paths() == [
        "web",
        "web > after",
        turn,
        *[f"{turn} > chat scripted"] * 2,
        f"{turn} > chat scripted > POST",
        f"{turn} > execute_tool query",
        f"{turn} > execute_tool query > SELECT",
    ]


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_call_that_starts_before_its_reply_is_complete(traces, is_kept):
    ran, asked = threading.Event(), ToolCall("early", "query")

    @tool(read_only=True)
    def query():
        with traces.span("SELECT"):
            ran.set()

    class Streaming(ScriptedModel):
        async def respond(self, request, listener=None):
            if not ran.is_set():
                listener.add([Chunk(tool_calls=(asked,))])
                await asyncio.to_thread(ran.wait)
            return await super().respond(request, listener)

    Chat(Streaming([asked, "Done"] if is_kept else ["Done"]), [query])("Go")
    assert "invoke_agent > execute_tool query > SELECT" in traces.paths()
    [span] = traces.named("execute_tool query")
    assert ("byref.discarded" in span.attributes) != is_kept


def test_child_calls_and_inner_chats_lie_under_their_call(traces):
    def ask(number: int) -> str:
        """Ask another model."""
        return Chat(ScriptedModel(["Yes"]))("Well?").text

    each = call("call_each", tool="ask", arguments=[{"number": 1}, {"number": 2}])
    Chat(ScriptedModel([each, "Done"]), [ask], tc_refs=True)("Go")
    inner = "invoke_agent > execute_tool call_each > execute_tool ask > invoke_agent > chat scripted"
    assert traces.paths().count(inner) == 2
    assert [span.attributes["gen_ai.tool.call.id"] for span in traces.named("execute_tool ask")] == [
        "call_1/0",
        "call_1/1",
    ]


def test_failures_have_a_type_and_no_text(traces):
    turns = [[call("login", password="tulip-77"), call("add", a="x")], ProviderError("About tulips")]
    with pytest.raises(ProviderError):
        Chat(ScriptedModel(turns), [login, add])("Go")
    failed = [span for span in traces.spans if span.status.status_code is StatusCode.ERROR]
    assert [(span.name, span.attributes["error.type"]) for span in failed] == [
        ("execute_tool login", "error"),
        ("execute_tool add", "invalid"),
        ("chat scripted", "ProviderError"),
        ("invoke_agent", "ProviderError"),
    ]
    assert "tulip" not in traces.text()


async def test_a_cancelled_turn_ends_all_its_spans(traces):
    started = asyncio.Event()

    async def wait():
        started.set()
        await asyncio.Event().wait()

    task = asyncio.ensure_future(AsyncChat(ScriptedModel([call("wait")]), [wait])("Go"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert [span.attributes.get("error.type") for span in traces.spans] == [None, "unknown", "CancelledError"]


def test_content_is_in_the_conventions_shape_and_masked(with_content):
    turns = [call("login", password="tulip-77"), "So tulip-77 is wrong", ProviderError("No tulip-77")]
    chat = Chat(ScriptedModel(turns), [login], system="Be brief")
    chat("Log in with tulip-77 \ud83d")
    restored = Chat(chat.model, [login], state=chat.state())
    with pytest.raises(ProviderError):
        restored("Is it tulip-77?")
    assert "tulip" not in with_content.text()
    second = {
        name.removeprefix("gen_ai."): json.loads(value)
        for name, value in with_content.named("chat scripted")[1].attributes.items()
        if str(value).startswith("[{")
    }
    asked, answered = second["input.messages"][1:]
    assert second["system_instructions"] == [{"type": "text", "content": "Be brief"}]
    assert asked["parts"] == [
        {"type": "tool_call", "id": "call_1", "name": "login", "arguments": {"password": "[REDACTED]"}}
    ]
    assert (answered["role"], answered["parts"][0]["type"]) == ("tool", "tool_call_response")
    said = [{"type": "text", "content": "So [REDACTED] is wrong"}]
    assert second["output.messages"] == [{"role": "assistant", "parts": said, "finish_reason": "stop"}]
    assert second["tool.definitions"][0]["parameters"]["properties"]["password"]["type"] == "string"


def test_a_secret_that_code_takes_from_its_field_is_masked(with_content):
    users = tool(lambda: [{"password": f"tulip-{n}-Zq9"} for n in range(900)], name="users")
    code = "[{'note': user['password']} for user in r1[700:702]]"
    turn = [call("users"), call("compute", code=code), call("call_each", tool="use", arguments=ref("r2"))]
    Chat(ScriptedModel([turn, "ok"]), [users, tool(lambda note: None, name="use")], tc_refs=True)("Go.")
    assert len(with_content.named("execute_tool use")) == 2
    assert "Zq9" not in with_content.text()


def test_switching_it_off_and_an_sdk_that_samples_nothing(traces):
    for export in instrument_otel(True, tracer_provider=TracerProvider(ALWAYS_OFF)), instrument_otel(True):
        with export:
            assert Chat(ScriptedModel([call("add", a=1, b=2), "3"]), [add], record=True)("Go").text == "3"
    Chat(ScriptedModel(["Hi"]))("Go")
    assert not traces.spans
    assert not any("span_id" in step for found in stored_runs() for step in found.steps)
    with pytest.raises(UsageError, match="tracer_provider="):
        instrument_otel(traces.provider)


def job(traces, record):
    """A chain, a failure, child calls, an inner chat, a span of an MCP client's, and a pause."""

    def ask(question: str) -> str:
        """Ask another model."""
        return Chat(ScriptedModel(["Yes"]), record=record)(question).text

    def search() -> str:
        """Search."""
        with traces.span("tools/call search", attributes={"gen_ai.tool.name": "search"}):
            return "Found"

    @tool(approve=True)
    def pay(amount: int) -> str:
        """Pay."""
        return "Paid"

    turns = [
        [
            scripted.call("add", a=1, b=2),
            scripted.call("multiply", x=ref("r1"), y=4),
            scripted.call("search"),
        ],
        [scripted.call("login", password="tulip-77"), scripted.call("ask", question="Well?")],
        scripted.call("call_each", tool="add", arguments=[{"a": 1, "b": 1}, {"a": 2, "b": 2}]),
        scripted.call("pay", amount=ref("r2")),
        scripted.call("call_each", tool="pay", arguments=[{"amount": 1}]),
        "All done",
    ]
    with scripted.ModelServer(turns) as server, traces.span("web"):
        tools = [add, multiply, search, login, ask, pay]
        chat = Chat(server.model(provider="groq"), tools, system="Be brief", tc_refs=True, record=record)
        chat("Do the job")
        chat.resume({chat.pending[0].id: True})
        chat.resume({chat.pending[0].id: True})
    assert flush()


def shown(store):
    """What a reader sees of the runs, apart from ids and times."""
    runs = []
    for summary in store.runs().runs:
        run = store.run(summary.run_id)
        step_numbers = {step["step_id"]: number for number, step in enumerate(run.steps)}
        names = {each["tool_call_id"]: each["tool_name"] for each in run.tool_calls}
        figures = (
            "status",
            "prompt",
            "response",
            "tools",
            "models",
            "failed_calls",
            "input_tokens",
            "output_tokens",
        )
        steps = [
            (
                *map(step.get, ("model_requested", "provider", "finish_reason", "completion_tokens")),
                [(m["role"], m.get("content") or "") for m in wire.conversation(step, store.step)[0]],
            )
            for step in run.steps
        ]
        calls = [
            (
                *map(each.get, ("tool_name", "args", "result", "ref", "failure", "status_code")),
                step_numbers.get(each.get("step_id")),
                names.get(each.get("parent_call_id")),
                [
                    (source["argument"], names.get(source["tool_call_id"]))
                    for source in each.get("sources", ())
                ]
                if each.get("failure") != "held"
                else [],
            )
            for each in run.tool_calls
        ]
        parent = summary.parent_run_id and store.record(
            "tool_call", summary.parent_run_id, summary.parent_call_id
        )
        system = run.record["prompt"].get("system_prompt")
        facts = [getattr(summary, name) for name in figures]
        runs.append([facts, system, steps, sorted(calls, key=str), parent and parent["tool_name"]])
    return sorted(runs, key=str)


@pytest.fixture(scope="module")
def own_records(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BYREF_HOME", str(tmp_path_factory.mktemp("own")))
        job(Traces(), record=True)
        with Store() as store:
            runs = shown(store)
    assert [run[0][0] for run in runs] == ["ok", "ok", "partial", "partial"]
    return runs


@pytest.mark.parametrize("records", ["off", "elsewhere", "in the same store", "shipped to the server"])
def test_byref_serve_shows_the_spans_as_the_records_and_once(
    records, own_records, with_content, tmp_path, monkeypatch
):
    with Observatory(None if records == "in the same store" else tmp_path) as server:
        if records == "shipped to the server":
            monkeypatch.setenv("TCC_BASE_URL", server.url)
        with_content.provider.add_span_processor(
            SimpleSpanProcessor(OTLPSpanExporter(f"{server.url}/v1/traces"))
        )
        job(with_content, record=records != "off")
        assert shown(server.store) == own_records
        stats = server.store.stats()
        assert (stats.runs, stats.steps, stats.input_tokens) == (4, 7, 60)
        assert len({run.session_id for run in server.store.runs().runs}) == 2
