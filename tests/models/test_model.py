"""`Model` itself: its calling forms, names and keys, and back ends of one's own."""

import copy
import pickle

import pytest

from byref import AuthError, Chunk, Model, Provider, Reply, ToolCall, UsageError, add_provider
from byref.models.model import overrides
from byref.models.providers import PROVIDERS, locate
from support.city import now, weather
from support.server import call


async def test_all_calling_forms_give_the_same_reply(server, protocol):
    server.turns = lambda body: ["Good day.", {**call("now"), "id": "a"}]
    model = server.model(protocol=protocol)
    stream, async_stream = model.stream("Hi"), model.astream("Hi")
    assert list(stream) == [chunk async for chunk in async_stream]
    assert (
        model("Hi") == model.invoke("Hi") == await model.ainvoke("Hi") == stream.result == async_stream.result
    )


def test_bind_tools_returns_a_new_model(server):
    server.turns = lambda body: call("now")
    model = server.model()
    bound = model.bind_tools([weather, now], tool_choice="required")
    for each in (model, bound, copy.deepcopy(model)):
        each("Hi")
    assert [(len(body.get("tools", ())), body.get("tool_choice")) for body in server.requests] == [
        (0, None),
        (2, "required"),
        (0, None),
    ]


ROWS = [
    ("claude-sonnet-4-5", "ANTHROPIC", "/v1/messages", "x-api-key"),
    ("gpt-5.5", "OPENAI", "/v1/responses", "authorization"),
    ("gemini-4-neon", "GEMINI", "/v1/models/gemini-4-neon:generateContent", "x-goog-api-key"),
    ("azure/my-deployment", "AZURE", "/v1/responses", "api-key"),
    *[
        (name, prefix, "/v1/chat/completions", "authorization")
        for name, prefix in {
            "openrouter/openai/gpt-5.5": "OPENROUTER",
            "groq/llama": "GROQ",
            "mistral-large-latest": "MISTRAL",
            "deepseek-flash": "DEEPSEEK",
            "ollama-cloud/gpt-oss:20b": "OLLAMA_CLOUD",
            "vllm/Qwen/Qwen3": "VLLM",
            "llamacpp/any": "LLAMACPP",
        }.items()
    ],
]


@pytest.mark.parametrize(("name", "prefix", "path", "header"), ROWS)
def test_the_name_picks_the_protocol_and_the_key(server, monkeypatch, name, prefix, path, header):
    for row in PROVIDERS.values():
        for variable in row.key_variables[:1]:
            monkeypatch.setenv(variable, f" key-of-{row.name}\n")
    monkeypatch.setenv(f"{prefix}_BASE_URL", server.url)
    server.turns.append("Hello")
    assert Model(name)("Hi").text == "Hello"
    assert server.paths == [path]
    assert server.headers[0][header].removeprefix("Bearer ") == f"key-of-{prefix.lower().replace('_', '-')}"
    model = name.split("/", 1)[-1]
    assert server.requests[0].get("model", model) == model


def test_ollama_needs_no_key(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", server.url)
    monkeypatch.setenv("OLLAMA_API_KEY", "for the cloud")
    server.turns.append("Hello")
    Model("ollama/qwen3:8b")("Hi", tools=[now.with_options(strict=True)])
    assert "authorization" not in server.headers[0]
    assert server.requests[0]["model"] == "qwen3:8b"
    assert "strict" not in server.requests[0]["tools"][0]["function"]


def test_a_base_url_gets_no_key_from_the_environment(server, protocol, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "GROQ_API_KEY"):
        monkeypatch.setenv(variable, "secret")
    server.turns = lambda body: "Hello"
    server.model("openai/gpt-5.5", protocol=protocol)("Hi")
    server.model("claude-sonnet-4-5", protocol=protocol, provider="groq")("Hi")
    assert "secret" not in str(server.headers)
    assert "openai/gpt-5.5" in str([server.requests[0], server.paths[0]])


def test_a_missing_key_names_its_variable(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    model = Model("claude-sonnet-4-5")
    with pytest.raises(AuthError, match="ANTHROPIC_API_KEY"):
        model("Hi")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "token")
    server.turns.append("Hello")
    model("Hi")
    assert [headers["authorization"] for headers in server.headers] == ["Bearer token"]


def test_a_key_function_is_asked_for_each_request(server):
    async def later():
        return "three"

    server.turns = lambda body: "Hello"
    model = server.model(api_key=iter(["one", "two"]).__next__)
    for each in (model, model, server.model(api_key=later)):
        each("Hi")
    assert [headers["authorization"] for headers in server.headers] == [
        "Bearer one",
        "Bearer two",
        "Bearer three",
    ]


@pytest.mark.parametrize("name", ["llama3", "deepseek-ai/DeepSeek-V3", "mistral-small:24b", "opnai/gpt-5.5"])
def test_a_name_that_names_no_provider(name):
    with pytest.raises(UsageError, match="PROVIDER/MODEL"):
        Model(name)("Hi")


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "hunter22"},
        {"headers": {"X-Gateway-Token": "hunter22"}},
        {"base_url": "http://me:hunter22@localhost/v1"},
        {"base_url": "http://localhost/v1?key=hunter22"},
    ],
)
def test_a_key_is_in_no_pickle_and_no_dump(options):
    model = copy.deepcopy(Model("gpt-5.5", **options))
    assert "hunter22" not in repr(vars(model))
    with pytest.raises(UsageError, match="cannot be pickled"):
        pickle.dumps(model)


def test_a_pickled_model_finds_its_key_in_the_environment(server, monkeypatch):
    monkeypatch.setenv("GROQ_BASE_URL", server.url)
    monkeypatch.setenv("GROQ_API_KEY", "hunter22")
    server.turns = lambda body: "Hello"
    model = Model("groq/llama")
    model("Hi")
    assert b"hunter22" not in (data := pickle.dumps(model))
    assert pickle.loads(data)("Hi").text == "Hello"
    assert server.headers[1]["authorization"] == "Bearer hunter22"


def test_a_rows_key_header_holds_whatever_its_variable_is_called(server, monkeypatch):
    monkeypatch.setenv("GATE_TOKEN", "k")
    server.turns.append("Hello")
    Model("m", provider=Provider("gate", server.url, key_variables=("GATE_TOKEN",), key_header="Api-Key"))(
        "Hi"
    )
    assert (server.headers[0]["api-key"], server.headers[0].get("authorization")) == ("k", None)


@pytest.mark.parametrize(
    ("url", "row"),
    [
        ("https://api.deepseek.com/v1/", "deepseek"),
        ("http://127.0.0.1:11434/v1", "ollama"),
        ("http://gpu-box:11434", "ollama"),
        ("https://api.mistral.ai/v1/chat/completions", "mistral"),
        ("https://api.deepseek.com.example/v1", ""),
    ],
)
def test_a_known_base_url_gets_its_rows_deviations_and_no_key(url, row):
    provider, _ = locate("m", url, None, None)
    assert (provider.name, provider.base_url, provider.key_variables) == (row, url, ())


def test_azure_needs_a_url():
    with pytest.raises(UsageError, match="AZURE_BASE_URL"):
        Model("azure/mine")("Hi")


def test_users_can_add_a_row(server, monkeypatch):
    monkeypatch.setitem(PROVIDERS, "acme", None)
    monkeypatch.setenv("ACME_KEY", "k")
    add_provider(Provider("acme", f"{server.url}/?v=2", key_variables=("ACME_KEY",), key_header="X-Key"))
    server.turns.append("Hello")
    Model("acme/big")("Hi")
    assert (server.paths, server.headers[0]["x-key"]) == (["/v1/chat/completions?v=2"], "k")


class Canned(Model):
    def __init__(self, streams=False):
        super().__init__("any name", temperature=0.5)
        self.streams = streams

    async def respond(self, request, listener):
        calls = [ToolCall("", "now"), ToolCall("", "weather")]
        if self.streams:
            listener.add([Chunk("0."), Chunk("5", tool_calls=(calls[0],))])
        return Reply(text=str(request.settings["temperature"]), tool_calls=calls)


@pytest.mark.parametrize("streams", [False, True])
def test_a_back_end_of_ones_own_writes_one_method(streams):
    stream = Canned(streams).stream("Hi")
    chunks, reply = list(stream), stream.result
    assert "".join(chunk.delta for chunk in chunks) == reply.text == "0.5"
    assert [each for chunk in chunks for each in chunk.tool_calls] == reply.tool_calls
    assert len({each.id for each in reply.tool_calls} - {""}) == 2
    assert (reply.finish_reason, reply.usage.requests) == ("tool_calls", 1)


def test_the_switches_for_tests(server, monkeypatch):
    monkeypatch.setattr(overrides, "forbid", True)
    for model in (server.model(), Model("local")):
        with pytest.raises(UsageError, match="forbidden"):
            model("Hi")
    monkeypatch.setattr(overrides, "model", Canned())
    assert server.model(temperature=1)("Hi").text == "1"
    assert not server.requests
