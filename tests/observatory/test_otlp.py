"""The translation of spans. Cases run in both encodings, and protobuf's is written by its own library."""

import base64
import json
import random

import pytest
from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from byref.errors import UsageError
from byref.observatory import otlp
from byref.observatory.otlp_spans import error_reply
from byref.record import wire
from byref.record.masking import mask_record
from byref.record.store.results import RunFilter

TRACE = "5b8efff798038103d269b633813fc60c"
IDS = ("traceId", "spanId", "parentSpanId")
ADD = {"name": "add", "description": "Add", "parameters": {"type": "object"}}
ASKED = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}],
}


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    kind = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}[type(value)]
    return {kind: str(value) if kind == "intValue" else value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span_id(number):
    return f"{number:016x}"


def span(number, attributes, parent=None, **more):
    return {
        "traceId": TRACE,
        "spanId": span_id(number),
        "parentSpanId": span_id(parent) if parent else "",
        "name": f"span {number}",
        "startTimeUnixNano": "1772600767089000000",
        "endTimeUnixNano": str(1772600768000000000 + number * 10**9),
        "attributes": pairs(attributes),
        **more,
    }


def request(spans, protobuf):
    if protobuf:
        spans = [s | {name: base64.b64encode(bytes.fromhex(s[name])).decode() for name in IDS} for s in spans]
    resource = {"attributes": pairs({"service.name": "shop"})}
    body = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}
    if protobuf:
        return json_format.ParseDict(body, service.ExportTraceServiceRequest()).SerializeToString()
    return json.dumps(body).encode()


@pytest.fixture(params=[True, False], ids=["protobuf", "json"])
def protobuf(request):
    return request.param


@pytest.fixture
def translate(protobuf):
    def translate(*spans):
        translation = otlp.translate(request(spans, protobuf), protobuf)
        assert (translation.rejected, translation.message) == (0, "")
        return translation.records

    return translate


def has(record, **fields):
    assert {name: record.get(name) for name in fields} == fields


@pytest.mark.parametrize("as_text", [True, False])
def test_the_genai_conventions(translate, as_text):
    content = json.dumps if as_text else lambda value: value
    question = {"role": "user", "parts": [{"type": "text", "content": "1 + 2?"}]}
    asked = {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c1", "name": "add", "arguments": {"a": 1}}],
    }
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": 3}]}
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.system": "openai",
        "gen_ai.request.model": "gpt",
        "gen_ai.response.model": "gpt-1",
        "gen_ai.response.finish_reasons": content(["tool_calls"]),
        "gen_ai.response.time_to_first_chunk": 0.25,
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.cache_write.input_tokens": 10,
        "gen_ai.usage.completion_tokens": 0,
        "gen_ai.system_instructions": content([{"type": "text", "content": "Be brief"}]),
        "gen_ai.tool.definitions": content([{"type": "function", **ADD}]),
        "gen_ai.input.messages": content([question]),
        "gen_ai.output.messages": content([asked]),
        "tenant": "acme",
    }
    again = chat | {
        "gen_ai.input.messages": content([question, asked, result]),
        "gen_ai.output.messages": content(
            [{"role": "assistant", "parts": [{"type": "text", "content": "3"}]}]
        ),
    }
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "add", "gen_ai.tool.call.id": "c1"}
    tool |= {"gen_ai.tool.call.arguments": content({"a": 1}), "gen_ai.tool.call.result": content(3)}
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "s"}
    first, call, second, run = translate(
        span(9, agent), span(1, chat, 9), span(2, tool, 9), span(3, again, 9)
    )

    has(first, run_id=TRACE, step_id=span_id(1), start_time="2026-03-04T05:06:07.089Z", ttft_ms=250)
    has(first, prompt_uncached_tokens=40, prompt_cached_tokens=60, cache_write_tokens=10, completion_tokens=0)
    has(first, provider="openai", model_requested="gpt", model_used="gpt-1", finish_reason="tool_calls")
    has(first, prompt="1 + 2?", response='add({"a": 1})', attributes={"tenant": "acme"})
    has(call, tool_name="add", model_call_id="c1", args='{"a": 1}', result="3")
    has(run, prompt={"user_prompt": "1 + 2?", "system_prompt": "Be brief"}, response="3", session_id="s")
    assert run["metadata"]["service.name"] == "shop"

    def find(run_id, step_id):
        return {span_id(1): first, span_id(3): second}[step_id]

    assert len(second["history"]["messages"]) == 2
    assert json.loads(wire.tool_definitions(second, find)) == [ADD]
    assert wire.conversation(run, find)[0] == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "1 + 2?"},
        ASKED,
        {"role": "tool", "tool_call_id": "c1", "content": "3"},
        {"role": "assistant", "content": "3"},
    ]


def test_openinference(translate):
    asked = "llm.input_messages.2.message.tool_calls.0.tool_call"
    llm = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "gpt",
        "llm.token_count.prompt": 9,
        "llm.token_count.completion": 2,
        "llm.cost.total": 0.5,
        "llm.input_messages.10.message.role": "tool",
        "llm.input_messages.10.message.content": "3",
        "llm.input_messages.10.message.tool_call_id": "c1",
        "llm.input_messages.2.message.role": "assistant",
        f"{asked}.id": "c1",
        f"{asked}.function.name": "add",
        f"{asked}.function.arguments": '{"a": 1}',
        "llm.output_messages.0.message.contents.0.message_content.text": "It is 3",
        "llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": ADD}),
    }
    tool = {"openinference.span.kind": "TOOL", "tool.name": "add", "input.value": "{}", "output.value": "3"}
    chain = {
        "openinference.span.kind": "CHAIN",
        "input.value": "1 + 2?",
        "output.value": "3",
        "session.id": "s",
    }
    step, call, run = translate(span(1, llm, 3), span(2, tool, 3), span(3, chain, 4), span(4, chain))
    has(step, model_used="gpt", prompt_uncached_tokens=9, completion_tokens=2, real_total_cost=0.5)
    has(step, response="It is 3", tool_definitions=json.dumps([ADD]))
    assert step["history"]["messages"] == [ASKED, {"role": "tool", "content": "3", "tool_call_id": "c1"}]
    has(call, tool_name="add", args="{}", result="3")
    has(run, type="run", prompt={"user_prompt": "1 + 2?"}, response="3", session_id="s")


def test_the_ai_sdk(translate):
    own = {"ai.telemetry.metadata.tcc.runId": "mine", "ai.telemetry.metadata.plan": "pro"}
    model = {"ai.operationId": "ai.streamText.doStream", "ai.model.id": "gpt", "ai.usage.promptTokens": 4}
    model["ai.response.toolCalls"] = '[{"toolCallId": "c1", "toolName": "add", "input": "{}"}]'
    tool = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "add", "ai.toolCall.id": "c1"}
    tool |= {"ai.toolCall.args": "{}", "ai.toolCall.result": "3"}
    outer = {"ai.operationId": "ai.streamText", "ai.prompt": '{"prompt": "hi"}', "ai.response.text": "3"}
    step, call, run = translate(span(1, own | model, 3), span(2, own | tool, 3), span(3, own | outer, 4))
    has(step, run_id="mine", model_requested="gpt", prompt_uncached_tokens=4, response="add({})")
    has(call, run_id="mine", model_call_id="c1", args="{}", result="3")
    has(run, run_id="mine", prompt={"user_prompt": "hi"}, response="3")
    assert run["metadata"]["plan"] == "pro"


def test_litellm_adds_steps_to_a_run_that_its_sender_records(translate):
    attributes = {
        "metadata.tcc.runId": "mine",
        "gen_ai.input.messages": '[{"role": "user", "content": "hi"}]',
    }
    (step,) = translate(span(1, attributes, name="litellm_request"))
    has(step, type="step", run_id="mine", prompt="hi")


def test_a_lone_request_in_traceloops_convention_is_a_run_too(translate):
    attributes = {
        "llm.request.type": "chat",
        "gen_ai.prompt.0.content": "hi",
        "gen_ai.completion.0.content": "yo",
    }
    step, run = translate(span(1, attributes))
    has(step, prompt="hi", response="yo")
    has(run, run_id=TRACE, prompt={"user_prompt": "hi"}, response="yo")


def test_a_web_request_is_a_run_only_if_nothing_else_is(translate):
    web, chat = span(9, {"http.route": "/"}), span(1, {"gen_ai.operation.name": "chat"}, 9)
    agent = span(2, {"gen_ai.operation.name": "invoke_agent"}, 9)
    assert translate(web) == []
    assert translate(chat, web)[1]["metadata"]["span"] == "span 9"
    assert [record["metadata"]["span"] for record in translate(chat, agent, web)[1:]] == ["span 2"]


@pytest.mark.parametrize("outer_id", [{"gen_ai.agent.call.id": "outer"}, {}])
@pytest.mark.parametrize("order", ["together", "as they end", "backwards"])
def test_links_do_not_depend_on_how_spans_are_batched(store, order, outer_id):
    asks = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "add"}]}
    chat = outer_id | {"gen_ai.operation.name": "chat", "gen_ai.output.messages": [asks]}
    tool = outer_id | {"gen_ai.tool.name": "add", "gen_ai.tool.call.id": "c1"}
    agent = {"gen_ai.operation.name": "invoke_agent"}
    spans = [
        span(1, chat, 9),
        span(2, agent | {"gen_ai.agent.call.id": "inner"}, 3),
        span(3, tool, 9),
        span(4, chat, 9),  # the model repeats its id
        span(5, tool, 9),
        span(9, outer_id | agent, 10),
    ]
    for each in spans[:-1]:
        each["startTimeUnixNano"] = str(int(each["endTimeUnixNano"]) - 10**8)
    batches = {
        "together": [spans],
        "as they end": [[s] for s in spans],
        "backwards": [[s] for s in spans[::-1]],
    }
    for batch in batches[order] * 2:  # an exporter may send everything again
        store.add(otlp.translate(request(batch, False), False).records)

    outer = store.run("outer" if outer_id else TRACE)
    assert [call["step_id"] for call in outer.tool_calls] == [span_id(1), span_id(4)]
    assert outer.summary.parent_run_id is None
    [inner] = store.runs(RunFilter(parent=outer.summary.run_id)).runs
    assert (inner.run_id, inner.parent_call_id, store.stats().runs) == ("inner", span_id(3), 2)


def test_failures_and_calls_that_share_an_id(translate):
    tool = {"gen_ai.tool.name": "add", "gen_ai.tool.call.id": "call_0"}
    exception = {"exception.type": "KeyError", "exception.message": "a", "exception.stacktrace": "Traceback"}
    failure = {"status": {"code": 2}, "events": [{"name": "exception", "attributes": pairs(exception)}]}
    failed, timed_out = translate(span(1, tool, 9, **failure), span(2, tool | {"error.type": "timeout"}, 9))
    has(failed, status_code=2, status_message="KeyError: a", traceback="Traceback", failure="error")
    has(timed_out, status_code=2, status_message="timeout")
    assert wire.key(failed) != wire.key(timed_out)


def test_json_as_other_exporters_write_it():
    loose = span(0xAB, {"gen_ai.operation.name": "chat"}, 9, futureField=1, status=None)
    loose |= {
        "traceId": TRACE.upper(),
        "spanId": span_id(0xAB).upper(),
        "endTimeUnixNano": 1772600768000000000,
    }
    loose["attributes"] += [{"key": "gen_ai.usage.output_tokens", "value": {"intValue": 5}}, {"key": "empty"}]
    (step,) = otlp.translate(request([loose], False), False).records
    has(step, run_id=TRACE, step_id=span_id(0xAB), end_time="2026-03-04T05:06:08.000Z", completion_tokens=5)


def test_a_bad_span_costs_no_other_and_is_reported(protobuf):
    good = span(1, {"gen_ai.operation.name": "chat"}, 9)
    translation = otlp.translate(request([good | {"spanId": ""}] * 200 + [good], protobuf), protobuf)
    body, answer = otlp.reply(translation, protobuf), service.ExportTraceServiceResponse()
    answer.ParseFromString(body) if protobuf else json_format.Parse(body, answer)
    assert (len(translation.records), answer.partial_success.rejected_spans) == (1, 200)
    assert "`spanId`" in answer.partial_success.error_message


def test_empty_and_undecodable_bodies(protobuf):
    assert otlp.reply(otlp.translate(b"", protobuf), protobuf) == (b"" if protobuf else b"{}")
    with pytest.raises(UsageError, match="The body is not"):
        otlp.translate(b"\xff\xff\xff", protobuf)
    assert Status.FromString(error_reply("é" * 200)).message == "é" * 200


def test_attributes_of_any_shape_give_valid_records(protobuf):
    rng = random.Random(11)
    names = """gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions gen_ai.tool.definitions
        gen_ai.usage.input_tokens gen_ai.response.finish_reasons gen_ai.request.model ai.prompt metadata
        ai.response.toolCalls llm.input_messages.0.message.content llm.tools.0.tool.json_schema input.value
        llm.output_messages.0.message.tool_calls.0.tool_call.id gen_ai.tool.name session.id llm.cost.total"""
    words = "role parts type content text tool_call tool_call_response function name tool_calls image_url url"

    def anything(depth):
        match rng.randrange(7 if depth else 3):
            case 0 | 1:
                return rng.choice(words.split())
            case 2:
                return rng.choice([0, -1, 2**62, 1e300, True, "", "[", "NaN"])
            case 3:
                return json.dumps(anything(depth - 1))
            case 4:
                return [anything(depth - 1) for _ in range(rng.randrange(3))]
        return {word: anything(depth - 1) for word in rng.sample(words.split(), 4)}

    for _ in range(400):
        attributes = {name: anything(4) for name in rng.sample(names.split(), 4)}
        attributes["gen_ai.operation.name"] = rng.choice(["chat", "execute_tool", "invoke_agent"])
        translation = otlp.translate(request([span(1, attributes)], protobuf), protobuf)
        assert not translation.rejected
        assert wire.check(mask_record(translation.records[-1]))["type"] == "run"
