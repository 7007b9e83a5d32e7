"""A step is priced by who served it, and the provider's own figure comes first."""

import time

import genai_prices
import pytest

from byref import Chat, Model
from byref.messages import Reply, Usage
from byref.record.store.store import Store
from byref.testing import ScriptedModel, use_model
from support.endpoint import stored_runs
from support.observatory import step_record
from support.server import ModelServer, Raw, sse
from support.spans import request, span, translated

OPEN = "openai/gpt-oss-120b"


def listed(model, provider):
    if provider is None:
        return None
    usage = genai_prices.Usage(input_tokens=1000)
    return pytest.approx(float(genai_prices.calc_price(usage, model, provider_id=provider).total_price))


@pytest.mark.parametrize(
    ("model", "used", "provider"),
    [
        (Model(f"groq/{OPEN}"), OPEN, "groq"),
        (Model(OPEN, base_url="https://api.groq.com/openai/v1"), OPEN, "groq"),
        (Model("gpt-oss-120b", base_url="https://api.cerebras.ai/v1"), "gpt-oss-120b", "cerebras"),
        (Model(f"vllm/{OPEN}"), OPEN, None),
        (Model(OPEN, base_url="http://127.0.0.1:9/v1"), OPEN, None),
        (Model("mistral-small", base_url="http://127.0.0.1:9/v1"), "mistral-small", None),
        (Model("gpt-4o", base_url="http://me:tulip-77@127.0.0.1:9/v1"), "gpt-4o", "openai"),  # a gateway
        (Model("gpt-4o"), "gpt-4o", "openai"),
        (Model("ollama/gpt-4o"), "gpt-4o", None),
    ],
)
def test_a_chat_is_priced_by_its_provider(model, used, provider):
    with use_model(ScriptedModel([Reply(text="Hi", model=used, usage=Usage(1000))])):  # so nothing is sent
        Chat(model, record=True)("Hello")
    (found,) = stored_runs()
    assert found.summary.cost == listed(used, provider)
    assert "tulip" not in str(found.steps)


@pytest.mark.parametrize(
    ("requested", "provider"), [(f"groq/{OPEN}", "groq"), (OPEN, None), (f"vllm/{OPEN}", None)]
)
def test_a_step_recorded_by_hand_is_too(requested, provider):
    with Store() as store:
        store.add([step_record(model_requested=requested, model_used=OPEN, prompt_uncached_tokens=1000)])
        assert store.stats().cost == listed(OPEN, provider)


@pytest.mark.parametrize(("host", "provider"), [("api.groq.com", "groq"), ("127.0.0.1", None)])
def test_a_span_from_openais_sdk_is_priced_by_its_server(host, provider):
    attributes = {"gen_ai.request.model": OPEN, "gen_ai.system": "openai", "server.address": host}
    attributes["gen_ai.usage.input_tokens"] = 1000
    body = request([span(1, attributes, startTimeUnixNano=time.time_ns())], False)
    with Store() as store:
        store.add(translated(body, False).records)
        assert store.stats().cost == listed(OPEN, provider)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("said", "cost"),
    [
        ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0}, 0),
        ({"cost": {"unit": "credits"}}, None),
    ],
)
def test_openrouters_own_figure_counts(said, cost, streamed):
    choice = {"index": 0, "delta" if streamed else "message": {"content": "Hi"}, "finish_reason": "stop"}
    body = {"model": "maker/new", "choices": [choice], "usage": {"prompt_tokens": 1000} | said}
    response = Raw(sse(body, "[DONE]"), content_type="text/event-stream") if streamed else Raw(body)
    with ModelServer([response]) as server:
        chat = Chat(server.model("maker/new", provider="openrouter"), record=True)
        list(chat.stream("Hello")) if streamed else chat("Hello")
    assert stored_runs()[0].summary.cost == cost
