"""Why a reply ended, what it cost, and which failures are worth a retry."""

import logging
from typing import get_args

import pytest
from anthropic.types.beta import BetaStopReason
from google.genai.types import FinishReason
from openai.types.responses import ResponseError

from byref import Chat, ContextOverflowError, ModelError, RateLimitError, RequestError, Usage
from support.city import now
from support.replies import anthropic_stream
from support.server import Raw, call, sse
from support.vendors import check_request

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rain"}}
BUSY = Raw({"error": {"message": "Busy"}}, 429, {"retry-after": "0", "request-id": "req_7"})


def text(words):
    return {"type": "text", "text": words}


def gemini(parts, reason, **fields):
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason, **fields}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5}
    return Raw(sse({"candidates": [candidate], "usageMetadata": usage}))


@pytest.mark.parametrize(("limit", "streamed"), [(None, True), (21_334, True), (21_333, False)])
def test_a_request_that_anthropic_may_take_long_over_is_streamed(server, limit, streamed):
    server.turns.append("Hello")
    assert server.model(protocol="anthropic", max_tokens=limit)("Hi").text == "Hello"
    assert server.requests[0].get("stream", False) is streamed


@pytest.mark.parametrize("reason", ["pause_turn", "compaction"])
def test_a_paused_turn_is_continued(server, ask, reason):
    paused = anthropic_stream([text("Looking."), SEARCH], reason, container={"id": "box"})
    server.turns += [Raw(paused), BUSY, [" Found.", call("now")], "Done."]
    model = server.model(protocol="anthropic", max_retries=1)
    reply = ask(model, "Hi", tools=[now])
    assert (reply.text, reply.finish_reason) == ("Looking. Found.", "tool_calls")
    assert reply.usage == Usage(20, 10, requests=2)
    assert server.requests[2]["messages"][1:] == [
        {"role": "assistant", "content": [text("Looking."), SEARCH]}
    ]
    assert server.requests[2]["container"] == "box"
    check_request("anthropic", server.requests[2])
    model(["Hi", reply])
    kinds = [block["type"] for block in server.requests[3]["messages"][1]["content"]]
    assert kinds == ["text", "server_tool_use", "text", "tool_use"]


def test_a_paused_turn_with_a_call_of_ours_goes_on_with_its_result(server):
    ours = {"type": "tool_use", "id": "a", "name": "now", "input": {}}
    server.turns += [Raw(anthropic_stream([SEARCH, ours], "pause_turn")), "Done."]
    Chat(server.model(protocol="anthropic"), tools=[now])("Hi")
    assert server.requests[1]["messages"][-1]["content"][0]["content"] == "noon"


def test_the_servers_summary_goes_back_to_it(server):
    summary = {"type": "compaction", "content": "So far: rain.", "encrypted_content": "c2ln"}
    server.turns += [Raw(anthropic_stream([summary], "compaction")), "Done."]
    assert server.model(protocol="anthropic")("Hi").text == "Done."
    assert server.requests[1]["messages"][1]["content"] == [summary]


def test_gemini_is_asked_for_the_rest_with_its_token(server, ask):
    first = [{"text": "Half"}, {"functionCall": {"id": "a", "name": "now"}}]
    server.turns += [gemini(first, "CONTINUATION", continuationToken="dG9r"), [" and half", call("now")]]
    reply = ask(server.model(protocol="gemini"), "Hi", tools=[now])
    assert (reply.text, reply.usage) == ("Half and half", Usage(20, 10, requests=2))
    assert [(each.id, each.problem) for each in reply.tool_calls] == [("a", None), ("call_1", None)]
    assert server.requests[1] == server.requests[0] | {"continuationToken": "dG9r"}


def test_a_reply_that_pauses_for_ever_counts_as_cut_off(server):
    server.turns = lambda body: gemini([{"text": "a"}], "CONTINUATION", continuationToken="dG9r")
    reply = server.model(protocol="gemini")("Hi")
    assert (reply.text, reply.finish_reason) == ("a" * 11, "length")


GEMINI_OUTCOMES = {
    "stop": "STOP",
    "length": "MAX_TOKENS CONTINUATION",
    "refusal": "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION "
    "IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION",
    "retried": "OTHER IMAGE_OTHER NO_IMAGE MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL "
    "TOO_MANY_TOOL_CALLS",
    "raised": "MISSING_THOUGHT_SIGNATURE PUP_LIMITED_DISABLED",
}


@pytest.mark.parametrize("reason", [each.value for each in FinishReason][1:])
def test_each_of_geminis_reasons(server, ask, reason):
    server.turns.append(gemini([], reason, finishMessage="In our words."))
    try:
        reply = ask(server.model(protocol="gemini"), "Hi")
        outcome, words = reply.finish_reason, reply.text
    except ModelError as error:
        outcome, words = "retried" if error.retryable else "raised", str(error)
    assert reason in GEMINI_OUTCOMES[outcome].split()
    assert "In our words." in words or outcome in ("stop", "length")


def test_a_blocked_prompt_is_explained(server, ask):
    server.turns.append(
        Raw({"promptFeedback": {"blockReason": "JAILBREAK", "blockReasonMessage": "Not so."}})
    )
    with pytest.raises(RequestError, match=r"JAILBREAK.*Not so\."):
        ask(server.model(protocol="gemini"), "Hi")


@pytest.mark.parametrize("reason", get_args(BetaStopReason))
def test_only_a_finished_anthropic_reply_runs_its_call(server, reason):
    ours = {"type": "tool_use", "id": "a", "name": "now", "input": {}}
    server.turns.append(Raw(anthropic_stream([ours], reason)))
    try:
        runs = [not each.problem for each in server.model(protocol="anthropic")("Hi").tool_calls] == [True]
    except ModelError:
        runs = False
    assert runs is (reason in ("end_turn", "stop_sequence", "tool_use", "pause_turn", "compaction"))


def test_anthropics_refusal_is_explained(server, ask):
    details = {"type": "refusal", "explanation": "Not allowed."}
    server.turns.append(Raw(anthropic_stream([text("Well")], "refusal", stop_details=details)))
    assert ask(server.model(protocol="anthropic"), "Hi").text == "Well\n\nNot allowed."


@pytest.mark.parametrize("code", get_args(ResponseError.model_fields["code"].annotation))
def test_a_failed_response_is_retried_only_if_the_fault_is_openais(server, ask, code):
    response = {"status": "failed", "error": {"code": code, "message": "In our words."}}
    server.turns.append(Raw(sse({"type": "response.failed", "response": response})))
    with pytest.raises(ModelError, match="In our words") as caught:
        ask(server.model(protocol="openai-responses"), "Hi")
    passes = code in ("server_error", "rate_limit_exceeded", "vector_store_timeout")
    assert (caught.value.retryable, isinstance(caught.value, RequestError)) == (passes, not passes)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ({"message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}, RequestError),
        ({"message": "No.", "error_code": "contract_spend_limit_reached"}, RequestError),
        ({"message": "This is past your monthly spend limit."}, RequestError),
        (
            {"message": "No.", "details": [{"violations": [{"quotaId": "RequestsPerDayPerModel"}]}]},
            RequestError,
        ),
        ({"message": "Request too large for it on tokens per min (TPM)"}, ContextOverflowError),
        ({"message": "No.", "details": {"error_code": "ramp_limit_exceeded"}}, RateLimitError),
        ({"message": "No.", "details": [{"violations": [{"quotaId": "RequestsPerMinute"}]}]}, RateLimitError),
    ],
)
def test_a_429_is_retried_only_if_waiting_helps(server, error, expected):
    headers = {"retry-after": "0", "x-should-retry": "true"}
    server.turns = lambda body: Raw({"error": {"type": "rate_limit_error", **error}}, 429, headers)
    with pytest.raises(ModelError) as caught:
        server.model(protocol="anthropic", max_retries=1)("Hi")
    assert (type(caught.value), len(server.requests)) == (expected, 2 if expected is RateLimitError else 1)


def counts(given, written, **others):
    return {"input_tokens": given, "output_tokens": written, **others}


@pytest.mark.parametrize(
    ("final", "expected"),
    [
        (counts(0, 5, cache_read_input_tokens=10), (10, 5)),
        (counts(10, 0), (10, 0)),
        (counts(0, 5, cache_read_input_tokens=0), (10, 5)),
        (counts(None, 5, output_tokens_details=[]), (10, 5)),
        (
            counts(10, 5, iterations=[counts(900, 70, type="compaction"), counts(10, 5, type="message")]),
            (910, 75),
        ),
        (counts(10, 5, iterations=[counts(300, 20, type="advisor_message")]), (310, 25)),
        (
            counts(10, 5, iterations=[counts(8, 2, type="message"), counts(10, 5, type="fallback_message")]),
            (18, 7),
        ),
    ],
)
def test_anthropics_usage_is_what_it_bills(server, final, expected):
    server.turns.append(Raw(anthropic_stream([text("Hello")], usage=final)))
    usage = server.model(protocol="anthropic")("Hi").usage
    assert (usage.input_tokens, usage.output_tokens) == expected


def test_the_debug_log_tells_of_requests_and_retries_but_of_no_credential(server, caplog):
    echo = Raw({"error": {"message": "Busy: key-one, key-two, key-three"}}, 429, BUSY.headers)
    server.turns += [echo, "Hello", "Hello"]
    options = {"api_key": "key-one", "headers": {"x-token": "key-two"}, "max_retries": 1}
    model = server.model(base_url=f"{server.url}?key=key-three", **options)
    with caplog.at_level(logging.DEBUG, "byref"):
        model("A private question")
    starts = [
        f"POST {server.url}/chat/completions for",
        "HTTP 429",
        "RateLimitError",
        "Retry 1 of 1",
        "POST",
        "HTTP 200",
    ]
    assert [line[: len(start)] for line, start in zip(caplog.messages, starts, strict=True)] == starts
    assert "req_7" in caplog.text and "key-" not in caplog.text and "private" not in caplog.text
    caplog.clear()
    model("Hi")
    assert not caplog.records
