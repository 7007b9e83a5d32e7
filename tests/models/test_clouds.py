"""Bedrock and Vertex on loopback, with made-up credentials, beside the vendors' own SDKs."""

import asyncio
import base64
import json
import logging
import os
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import anthropic
import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from google import genai
from google.oauth2.credentials import Credentials

from byref import (
    AuthError,
    Bedrock,
    Chat,
    Model,
    ProviderError,
    RateLimitError,
    RequestError,
    UsageError,
    Vertex,
)
from byref.models.remote import open_back_end
from byref.protocols import definitions
from support.aws import bedrock_chunk, frame, signer_of
from support.city import weather
from support.endpoint import stored_runs
from support.server import Raw, call

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"
KEY_ID, SECRET, TOKEN = "AKIDEXAMPLE", "made-up/secret", "made-up-session-token"
MARK = {"cache_control": {"type": "ephemeral"}}
ROUND = [call("weather", city="Oslo") | {"id": "call_1"}, "It rains."]


@pytest.fixture
def root(server, monkeypatch):
    """The scripted server's URL, which stands in for both clouds."""
    url = server.url.removesuffix("/v1")
    monkeypatch.setenv("BEDROCK_BASE_URL", url)
    monkeypatch.setenv("VERTEX_BASE_URL", url)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setattr("byref.models.remote.FIRST_RETRY_WAIT", 0)
    return url


@pytest.fixture
def aws(root, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_SESSION_TOKEN", TOKEN)


class TokenServer(ThreadingHTTPServer):
    """Gives out the tokens "token-1", "token-2" and so on, as Google's OAuth server would."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), TokenHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.assertions, self.lifetime, self.refusal = [], 3600, None
        self.asked, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        tokens = self.server
        tokens.assertions += parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())[
            "assertion"
        ]
        tokens.asked.set()
        tokens.may_answer.wait()
        answer = {"access_token": f"token-{len(tokens.assertions)}", "expires_in": tokens.lifetime}
        self.send_response(400 if tokens.refusal else 200)
        self.end_headers()
        self.wfile.write(json.dumps(tokens.refusal or answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def private_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture
def tokens(root, private_key, tmp_path, monkeypatch):
    """A service account of the project "shop", whose tokens come from loopback."""
    pem = private_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with TokenServer() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        account = {"type": "service_account", "project_id": "shop", "client_email": "bot@shop.example"}
        account |= {"private_key": pem.decode(), "token_uri": running.url}
        (tmp_path / "account.json").write_text(json.dumps(account))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        yield running
        running.may_answer.set()
        running.shutdown()


def signers(server, secret=SECRET):
    return [
        signer_of(*sent, secret) for sent in zip(server.paths, server.headers, server.bodies, strict=True)
    ]


def bearers(server):
    return [headers.get("authorization", "").removeprefix("Bearer ") for headers in server.headers]


def with_byref(server, model, streamed):
    server.turns += ROUND
    chat = Chat(model, tools=[weather], system="Be brief.")
    if streamed:
        events = list(chat.stream("Oslo?"))
        assert len(events) > 4
    else:
        chat("Oslo?")
    assert chat.hist[-1]["content"] == "It rains."
    server.turns += ROUND
    return chat.hist[-2]["content"]


def with_anthropic(client, name, streamed, result, version, top_mark, block_mark):
    """The conversation of `with_byref`, as a user of the SDK would write it, with caching switched on."""

    def ask(*messages, last):
        options = {"model": name, "max_tokens": 900, "extra_body": {"anthropic_version": version}, **top_mark}
        options["system"] = [{"type": "text", "text": "Be brief.", **MARK}]
        options["tools"] = definitions([weather], "anthropic", references=False)
        options["messages"] = [*messages, {"role": "user", "content": [last | block_mark]}]
        if not streamed:
            return client.messages.create(**options).content
        with client.messages.stream(**options) as stream:
            return stream.get_final_message().content

    question = {"type": "text", "text": "Oslo?"}
    with client:
        (use,) = ask(last=question)
        said = {"type": "tool_use", "id": use.id, "name": use.name, "input": use.input}
        earlier = {"role": "user", "content": [question]}, {"role": "assistant", "content": [said]}
        (answer,) = ask(*earlier, last={"type": "tool_result", "tool_use_id": use.id, "content": result})
    assert answer.text == "It rains."


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", [CLAUDE, ARN])
def test_bedrock_gets_what_anthropics_sdk_would_send(server, root, aws, name, streamed):
    result = with_byref(server, Model(f"bedrock/{name}", max_tokens=900), streamed)
    client = anthropic.AnthropicBedrock(base_url=root, max_retries=0, open_telemetry=False)
    with_anthropic(client, name, streamed, result, "bedrock-2023-05-31", {}, MARK)
    assert server.paths[:2] == server.paths[2:] and server.requests[:2] == server.requests[2:]
    assert signers(server) == [(KEY_ID, "eu-west-1", "bedrock")] * 4
    assert signers(server, "another secret") == [None] * 4
    assert {headers["x-amz-security-token"] for headers in server.headers} == {TOKEN}


@pytest.mark.parametrize("streamed", [False, True])
def test_claude_on_vertex_gets_what_anthropics_sdk_would_send(server, root, tokens, monkeypatch, streamed):
    monkeypatch.setenv("CLOUD_ML_REGION", "europe-west1")
    name = "claude-sonnet-4-5@20250929"
    result = with_byref(server, Model(f"vertex/{name}", max_tokens=900), streamed)
    client = anthropic.AnthropicVertex(
        base_url=f"{root}/v1", project_id="shop", access_token="token-1", max_retries=0, open_telemetry=False
    )
    with_anthropic(client, name, streamed, result, "vertex-2023-10-16", MARK, {})
    assert server.paths[:2] == server.paths[2:] and server.requests[:2] == server.requests[2:]
    assert bearers(server) == ["token-1"] * 4


def as_gemini_reads(body):
    """Google takes each field in two spellings, and ignores the role of the system text."""
    rest = dict(body)
    contents, config = rest.pop("contents"), rest.pop("generationConfig")
    rest["systemInstruction"] = {"parts": rest["systemInstruction"]["parts"]}
    read = [genai.types.Content.model_validate_json(json.dumps(content)) for content in contents]
    return read, genai.types.GenerateContentConfig.model_validate_json(json.dumps(rest | config))


@pytest.mark.parametrize("streamed", [False, True])
def test_gemini_on_vertex_gets_what_googles_sdk_would_send(server, root, tokens, streamed):
    name, place = "gemini-2.0-flash", {"project": "shop", "location": "europe-west1"}
    result = with_byref(server, Model(name, provider=Vertex(**place), max_tokens=900), streamed)
    config = {"system_instruction": "Be brief.", "max_output_tokens": 900}
    config["tools"] = definitions([weather], "gemini", references=False)
    options = {"credentials": Credentials("token-1"), "http_options": {"base_url": root}}
    with genai.Client(vertexai=True, **place, **options) as client:
        history, ask = (
            [],
            client.models.generate_content_stream if streamed else client.models.generate_content,
        )
        answer = {"id": "call_1", "name": "weather", "response": {"output": result}}
        for message in "Oslo?", genai.types.Part(function_response=answer):
            history.append(genai.types.UserContent(message))
            responses = ask(model=name, contents=history, config=config)
            history.append((list(responses) if streamed else [responses])[0].candidates[0].content)
    assert server.paths[:2] == server.paths[2:]
    assert [*map(as_gemini_reads, server.requests[:2])] == [*map(as_gemini_reads, server.requests[2:])]
    assert bearers(server) == ["token-1"] * 4


def test_a_service_accounts_signature_verifies(server, tokens, private_key):
    server.turns.append("Hello")
    Model("vertex/gemini-2.5-pro")("Hi")
    (assertion,) = tokens.assertions
    signed, _, signature = assertion.rpartition(".")
    key = private_key.public_key()
    key.verify(
        base64.urlsafe_b64decode(f"{signature}=="), signed.encode(), padding.PKCS1v15(), hashes.SHA256()
    )
    assert server.paths[0].startswith("/v1beta1/projects/shop/locations/global/")


async def host_of(name, provider):
    """Where requests would go. None is made."""
    options = {"api_key": "key", "headers": {}, "timeout": 1, "max_retries": 0}
    back_end = await open_back_end(name, base_url=None, protocol=None, provider=provider, **options)
    return back_end._urls[0].host


@pytest.mark.parametrize("location", ["global", "us", "eu", "asia-east1"])
async def test_the_hosts_are_those_of_the_sdks(location):
    with anthropic.AnthropicVertex(region=location, project_id="shop", access_token="key") as client:
        for name in "claude-sonnet-5-6", "gemini-2.5-pro":
            assert await host_of(name, Vertex(project="shop", location=location)) == client.base_url.host
    with anthropic.AnthropicBedrock(aws_region="us-east-2", api_key="key") as client:
        assert await host_of(CLAUDE, Bedrock(region="us-east-2")) == client.base_url.host


def test_a_profile_gives_the_region_and_the_keys(server, root, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "of-another-account")
    keys = f"aws_access_key_id = AKIDPROD\naws_secret_access_key = {SECRET}"
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(f"[profile prod]\nregion = ap-south-1\n{keys}")
    server.turns.append("Hello")
    assert Model(CLAUDE, provider=Bedrock(profile="prod"))("Hi").text == "Hello"
    assert signers(server) == [("AKIDPROD", "ap-south-1", "bedrock")]
    assert server.paths[0].endswith("/invoke-with-response-stream")  # since the reply may be long


def test_a_key_takes_the_place_of_the_credentials(server, aws, tokens, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    server.turns += ["Hello"] * 2
    Model(f"bedrock/{CLAUDE}")("Hi")
    Model("vertex/gemini-2.5-pro", api_key=lambda: "my-token")("Hi")
    assert bearers(server) == ["bedrock-key", "my-token"] and not tokens.assertions
    assert TOKEN not in str(server.headers)


def test_credentials_do_not_go_to_a_base_url(server, root, aws, tokens, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "bedrock-key")
    server.turns += ["Hello"] * 2
    Model(CLAUDE, base_url=root, provider="bedrock")("Hi")
    Model("gemini-2.5-pro", base_url=root, provider=Vertex(project="shop"))("Hi")
    assert bearers(server) == ["", ""] and TOKEN not in str(server.headers) and not tokens.assertions


def test_no_credential_is_logged_or_recorded(server, aws, tokens, caplog):
    caplog.set_level(logging.DEBUG)
    server.turns = lambda body: Raw({"message": f"Refused: {server.headers[-1]}"}, 403)
    errors = []
    for name in f"bedrock/{CLAUDE}", "vertex/gemini-2.5-pro":
        with pytest.raises(AuthError, match="Refused") as caught:
            Chat(Model(name), record=True)("Hi")
        errors.append(caught.value)
    signature = server.headers[0]["authorization"].rpartition("=")[2]
    assert len(runs := stored_runs()) == 2
    for secret in KEY_ID, SECRET, TOKEN, signature, *bearers(server)[1:]:
        assert secret not in f"{errors} {caplog.text} {runs}"


def write_keys(key_id):
    keys = f"[default]\naws_access_key_id = {key_id}\naws_secret_access_key = {SECRET}"
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(keys)


def test_a_chat_goes_on_once_there_are_aws_credentials(server, root):
    chat = Chat(Model(f"bedrock/{CLAUDE}"))
    with pytest.raises(AuthError, match=r"no AWS credentials.*aws sso login"):
        chat("Hi")
    assert not server.requests
    write_keys("AKIDFIRST")
    expired = Raw({"message": "The security token included in the request is expired"}, 403)
    server.turns += ["One", expired, "Two", expired, expired, "Three"]
    assert chat("Hi").text == "One"
    write_keys("AKIDSECOND")
    assert chat("Hi").text == "Two"
    with pytest.raises(AuthError, match=r"is expired.*aws sso login"):
        chat("Hi")
    assert chat("Hi").text == "Three"
    assert [signer[0] for signer in signers(server)][:3] == ["AKIDFIRST", "AKIDFIRST", "AKIDSECOND"]


def test_aws_credentials_are_renewed_before_they_expire(server, aws, monkeypatch):
    def expire_in(**time):
        monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", (datetime.now(UTC) + timedelta(**time)).isoformat())

    model = Model(f"bedrock/{CLAUDE}")
    expire_in(minutes=-1)
    with pytest.raises(AuthError, match="expired"):
        model("Hi")
    server.turns += ["Hello"] * 2
    expire_in(minutes=5)
    model("Hi")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDLATER")
    model("Hi")
    assert [signer[0] for signer in signers(server)] == [KEY_ID, "AKIDLATER"]


def test_a_chat_goes_on_once_there_are_google_credentials(server, tokens, monkeypatch, tmp_path):
    chat = Chat(Model("vertex/gemini-2.5-pro"))
    (tmp_path / "cut.json").write_text('{"type": "serv')
    for file, cause in (
        (None, "were not found"),
        ("gone.json", "gone.json was not found"),
        ("cut.json", "json"),
    ):
        with monkeypatch.context() as changed, pytest.raises(AuthError, match=f"{cause}.*gcloud auth"):
            changed.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / file) if file else "")
            chat("Hi")
    tokens.refusal = {"error": "invalid_grant", "error_description": "Token has been expired or revoked."}
    with pytest.raises(AuthError, match=r"expired or revoked.*gcloud auth"):
        chat("Hi")
    tokens.refusal, tokens.lifetime = None, 60
    server.turns += ["One", "Two"]
    assert [chat("Hi").text, chat("Hi").text] == ["One", "Two"]
    assert len(set(bearers(server))) == 2  # a token with a minute to live is not used again


async def test_all_requests_share_one_renewal_and_the_loop_goes_on(server, tokens, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "shop")
    server.turns = lambda body: "Hello"
    tokens.may_answer.clear()
    first, *others = [asyncio.create_task(Model("vertex/gemini-2.5-pro").ainvoke("Hi")) for _ in range(20)]
    await asyncio.to_thread(tokens.asked.wait)
    assert (await server.model().ainvoke("Hi")).text == "Hello"
    first.cancel()
    tokens.may_answer.set()
    await asyncio.gather(*others)
    assert bearers(server)[1:] == ["token-1"] * 19 and len(tokens.assertions) == 1


def test_a_renewal_that_hangs_times_out(server, tokens):
    tokens.may_answer.clear()
    with pytest.raises(ProviderError, match="no credentials came"):
        Model("gemini-2.5-pro", provider=Vertex(project="shop"), timeout=0.05, max_retries=0)("Hi")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        (CLAUDE, {"provider": Bedrock()}, "needs a region"),
        (CLAUDE, {"provider": Bedrock(region="EU (Ireland)")}, "not the name of a region"),
        (CLAUDE, {"provider": Bedrock(profile="prdo")}, "prdo"),
        (CLAUDE, {"provider": "bedrock", "protocol": "gemini"}, "speaks anthropic"),
        (CLAUDE, {"provider": "bedrock", "headers": {"Anthropic-Beta": "x"}}, "anthropic_beta"),
        ("bedrock/amazon.nova-pro-v1:0", {}, "Claude models only"),
        ("vertex/gemini-2.5-pro", {"api_key": "key"}, "needs a project"),
        ("gemini-2.5-pro", {"provider": Vertex(project="p", location="a.b/")}, "not the name of a region"),
    ],
)
def test_a_mistake_is_named_before_any_request(server, aws, monkeypatch, name, options, words):
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(UsageError, match=words):
        Model(name, **options)("Hi")
    assert not server.requests


@pytest.mark.parametrize(
    ("cloud", "package"), [("bedrock", "botocore.eventstream"), ("vertex", "google.auth")]
)
def test_a_missing_extra_is_named(root, monkeypatch, cloud, package):
    for name in "bedrock", "vertex", "google":
        monkeypatch.delitem(sys.modules, f"byref.models.clouds.{name}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=rf"\[{cloud}\]"):
        Model(f"{cloud}/claude-sonnet-5-6")("Hi")


EVENTS = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 3}}},
    {"type": "content_block_delta", "index": 0, "delta": {"text": "Grüße"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
]
STREAM = b"".join(map(bedrock_chunk, EVENTS))


def exception(kind):
    return frame({":message-type": "exception", ":exception-type": kind}, b'{"message": "Not now."}')


def test_frames_may_arrive_byte_by_byte(server, aws, ask):
    server.turns.append(Raw([STREAM[at : at + 1] for at in range(len(STREAM))]))
    assert ask(Model(f"bedrock/{CLAUDE}"), "Hi").text == "Grüße"


@pytest.mark.parametrize(
    ("stream", "kind", "words"),
    [
        (exception("throttlingException"), RateLimitError, "Not now"),
        (exception("validationException"), RequestError, "Not now"),
        (bedrock_chunk(EVENTS[0]) + exception("modelStreamErrorException"), ProviderError, "Not now"),
        (STREAM[:-9], ProviderError, "ended before"),
        (STREAM.replace(b"padding", b"pudding"), ProviderError, "damaged"),
    ],
    ids=["throttled", "refused", "failed", "cut", "damaged"],
)
def test_a_fault_in_a_stream_is_sorted(server, aws, stream, kind, words):
    server.turns.append(Raw(stream))
    with pytest.raises(kind, match=words):
        Model(f"bedrock/{CLAUDE}", max_retries=0)("Hi")


def test_betas_go_into_bedrocks_body(server, aws):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    server.turns += [Raw({"content": [thinking, {"type": "text", "text": "Hello"}]}), "Bye"]
    chat = Chat(Model("bedrock/anthropic.claude-sonnet-5-6", extra_body={"anthropic_beta": ["mine"]}))
    chat("Hi")
    chat.hist[0]["content"] = "Good day"
    chat("Bye")
    betas = [body["anthropic_beta"] for body in server.requests]
    assert betas == [["mine"], ["thinking-binding-controls-2026-08-01", "mine"]]
    assert "anthropic-beta" not in server.headers[1]
