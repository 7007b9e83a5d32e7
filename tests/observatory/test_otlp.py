"""The translation of spans. Cases run in both encodings, and protobuf's is written by its own library."""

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
from byref.record.store.store import Store
from support.spans import TRACE, pairs, request, span, span_id, translated

ADD = {"name": "add", "description": "Add", "parameters": {"type": "object"}}
ASKED = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}],
}


@pytest.fixture(params=[True, False], ids=["protobuf", "json"])
def protobuf(request):
    return request.param


@pytest.fixture
def translate(protobuf):
    def translate(*spans):
        translation = translated(request(spans, protobuf), protobuf)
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
    assert translate(web)[0]["is_tentative"]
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
        store.add(translated(request(batch, False), False).records)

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
    (step,) = translated(request([loose], False), False).records
    has(step, run_id=TRACE, step_id=span_id(0xAB), end_time="2026-03-04T05:06:08.000Z", completion_tokens=5)


def test_a_bad_span_costs_no_other_and_is_reported(protobuf):
    good = span(1, {"gen_ai.operation.name": "chat"}, 9)
    translation = translated(request([good | {"spanId": ""}] * 200 + [good], protobuf), protobuf)
    body, answer = otlp.reply(translation, protobuf), service.ExportTraceServiceResponse()
    answer.ParseFromString(body) if protobuf else json_format.Parse(body, answer)
    assert (len(translation.records), answer.partial_success.rejected_spans) == (1, 200)
    assert "`spanId`" in answer.partial_success.error_message


def test_empty_and_undecodable_bodies(protobuf):
    empty = b"" if protobuf else b"{}"
    assert otlp.reply(translated(empty, protobuf), protobuf) == empty
    with pytest.raises(UsageError, match="The body is not"):
        translated(b"\xff\xff\xff", protobuf)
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
        translation = translated(request([span(1, attributes)], protobuf), protobuf)
        assert not translation.rejected
        assert wire.check(mask_record(translation.records[-1]))["type"] == "run"


CHAT = {"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": 5}


def deeply(levels):
    value = {"stringValue": "x"}
    for _ in range(levels):
        value = {"kvlistValue": {"values": [{"key": "k", "value": value}]}}
    return value


@pytest.mark.parametrize(
    "damage",
    [
        *(
            lambda span, value=value: span["attributes"].append({"key": "odd", "value": value})
            for value in [
                {"stringValue": "half \ud83d"},
                {"stringValue": 5},
                {"intValue": "many"},
                {"intValue": 1.5},
                {"doubleValue": float("nan")},
                {"arrayValue": {"values": [None, 3]}},
                "plain",
                deeply(150),
            ]
        ),
        lambda span: span["attributes"].extend([None, {"key": 5}, {"key": "\udc00"}]),
        lambda span: span["attributes"].extend(pairs({"tcc.runId": "r" * 5000})),
        lambda span: span.update(name=None, events="none", status="ok", parentSpanId=7),
        lambda span: span.update(startTimeUnixNano="noon"),
        lambda span: span.update(endTimeUnixNano=-1),
        lambda span: span.update(spanId="AAAAAAAAAAE="),
    ],
)
def test_one_bad_value_in_json_costs_no_span(damage, tmp_path):
    damage(damaged := span(1, CHAT, 9))
    body = request([damaged, span(2, CHAT, 9)], False).replace(
        b'"stringValue": "shop"', b'"intValue": "\xff"'
    )
    translation = translated(body, False)
    with Store(tmp_path) as store:
        store.add(map(mask_record, translation.records))
        assert (translation.rejected, store.stats().output_tokens) == (0, 10)
    assert {record["start_time"][:4] for record in translation.records} == {"2026"}


def test_one_bad_value_in_protobuf_costs_no_span():
    message = service.ExportTraceServiceRequest.FromString(
        request([span(1, CHAT | {"cut": "café"}, 9)], True)
    )
    value = message.resource_spans[0].scope_spans[0].spans[0].attributes.add(key="deep").value
    for _ in range(60):
        value = value.array_value.values.add()
    (step,) = translated(message.SerializeToString().replace("é".encode(), b"\xc3!"), True).records
    assert (step["completion_tokens"], step["attributes"]["cut"]) == (5, "caf?!")


def test_half_a_character_inside_a_conversation_costs_no_message(translate):
    messages = json.dumps([{"role": "system", "content": "Hi"}, {"role": "user", "content": "half \ud83d"}])
    (step,) = translate(span(1, CHAT | {"gen_ai.input.messages": messages}, 9))
    assert [message["role"] for message in step["history"]["messages"]] == ["system", "user"]


@pytest.mark.parametrize(
    "named",
    [
        [
            ("gen_ai.user.message", {"content": '[{"text": "Hi"}]'}),
            (
                "gen_ai.choice",
                {"message": '[{"reasoningContent": {"reasoningText": {"text": "Hm"}}}, {"text": "Yo"}]'},
            ),
        ],
        [
            ("gen_ai.user.message", {"gen_ai.event.content": '{"role": "user", "content": "Hi"}'}),
            ("gen_ai.choice", {"message": {"content": [{"type": "thinking", "thinking": "Hm"}, "Yo"]}}),
        ],
        [
            ("gen_ai.content.prompt", {"gen_ai.prompt": "Hi"}),
            (
                "gen_ai.content.completion",
                {"gen_ai.completion": '{"content": "Yo", "reasoning_content": "Hm"}'},
            ),
        ],
        [
            ("gen_ai.client.inference.operation.details", {"gen_ai.input.messages": [{"parts": ["Hi"]}]}),
            (
                "gen_ai.client.inference.operation.details",
                {"gen_ai.output.messages": [{"parts": [{"type": "thinking", "content": "Hm"}, "Yo"]}]},
            ),
        ],
    ],
)
def test_content_in_events_and_reasoning_are_kept(translate, named):
    events = [{"name": name, "attributes": pairs(fields)} for name, fields in named]
    (step,) = translate(span(1, CHAT, 9, events=events))
    has(step, prompt="Hi", response="Yo", reasoning="Hm")


@pytest.mark.parametrize("given", [1305, 5], ids=["with the cache", "without it"])
def test_input_tokens_with_or_without_the_cache(translate, given):
    cache = {"gen_ai.usage.cache_read_input_tokens": 1000, "gen_ai.usage.cache_creation_input_tokens": 300}
    (step,) = translate(span(1, CHAT | cache | {"gen_ai.usage.input_tokens": given}, 9))
    has(step, prompt_uncached_tokens=305, prompt_cached_tokens=1000, cache_write_tokens=300)
