"""Errors, retries, proxies, certificates and the connection pool."""

import asyncio
import os
import socket
import ssl
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from email.utils import formatdate

import pytest
import trustme
import truststore
from yarl import URL

from byref import (
    AuthError,
    Chat,
    ContextOverflowError,
    Model,
    ModelError,
    ProviderError,
    RateLimitError,
    RequestError,
    UsageError,
)
from byref.models import http
from support.server import ModelServer, Raw, call

AT_ONCE = {"retry-after": "0"}


def failure(status, message="No", headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (failure(400), RequestError),
        (failure(401), AuthError),
        (failure(403), AuthError),
        (failure(400, "API key not valid. No"), AuthError),
        (failure(408), ProviderError),
        (failure(429), RateLimitError),
        (failure(429, code="insufficient_quota"), RequestError),
        (failure(529), ProviderError),
        (Raw({"error": "No"}, 404), RequestError),
        (Raw({"detail": [{"msg": "No"}]}, 422), RequestError),
        (Raw({"object": "error", "message": "No"}, 400), RequestError),
        (Raw('[{"error": {"message": "No"}}]', 500), ProviderError),
        (Raw("No", 503, content_type="text/plain"), ProviderError),
        (Raw({"error": {"message": "No", "code": 401}}), AuthError),
    ],
)
def test_an_error_says_who_is_at_fault(server, protocol, response, kind):
    server.turns.append(response)
    with pytest.raises(ModelError, match=r"scripted at http://127\.0\.0\.1.*No") as caught:
        server.model(protocol=protocol)("Hi")
    assert type(caught.value) is kind
    assert caught.value.retryable == issubclass(kind, ProviderError)


@pytest.mark.parametrize(
    "response",
    [
        failure(400, "Too much", code="context_length_exceeded"),
        failure(400, "This model's maximum context length is 8192 tokens."),
        failure(400, "Your input exceeds the context window of this model."),
        failure(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        failure(400, "input length and `max_tokens` exceed context limit"),
        failure(
            400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
        ),
        failure(400, "the request exceeds the available context size", type="exceed_context_size_error"),
        failure(400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"),
        failure(400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        failure(400, "Provider returned error", metadata={"raw": "prompt is too long"}),
        failure(413, "Request Entity Too Large"),
    ],
)
def test_context_overflow_in_each_providers_words(server, response):
    server.turns.append(response)
    with pytest.raises(ContextOverflowError):
        server.model()("Hi")


@pytest.mark.parametrize("status", [200, 502])
def test_an_html_page_is_named_by_its_title(server, protocol, status):
    page = "<!DOCTYPE html><html><title>Bad\n gateway</title>" + "<p>filler</p>" * 9000
    server.turns.append(Raw(page, status, content_type="text/html"))
    with pytest.raises(ProviderError, match=r"HTML page.*Bad gateway") as caught:
        server.model(protocol=protocol)("Hi")
    assert len(str(caught.value)) < 250


@pytest.mark.parametrize(
    ("start", "status", "kind", "words"),
    [
        ("<html><TITLE>Sign in</TITLE>", 200, ProviderError, "HTML page.*Sign in"),
        ('{"error": {"message": "Bad key"}}', 401, AuthError, "Bad key"),
    ],
)
def test_an_error_page_that_stalls_is_not_waited_for(server, monkeypatch, start, status, kind, words):
    monkeypatch.setattr("byref.models.remote.ERROR_BODY_WAIT", 0.2)
    server.turns.append(Raw([start, threading.Event()], status))
    with pytest.raises(kind, match=words):
        server.model(timeout=10)("Hi")


@pytest.mark.parametrize(
    ("body", "advises"),
    [("404 page not found", True), ("<title>Not Found</title>", True), ({"error": "no such model"}, False)],
)
def test_a_path_that_the_server_lacks_points_to_the_url_and_the_protocol(server, body, advises):
    server.turns.append(Raw(body, 404))
    with pytest.raises(RequestError) as caught:
        server.model()("Hi")
    assert ("ends in /v1, and that the server speaks openai-chat" in str(caught.value)) == advises


def test_secrets_never_show_in_an_error(server):
    key, other = "sk-" + "k" * 20, "h" * 20
    server.turns.append(failure(401, f"Bad key {key}, {other}"))
    model = server.model(api_key=key, headers={"X-Gateway-Token": other})
    with pytest.raises(AuthError, match=r"Bad key \*\*\*, \*\*\*") as caught:
        model("Hi")
    with pytest.raises(AuthError, match="line break") as pasted:
        server.model(api_key=f"{key}\nmore")("Hi")
    shown = (
        "".join(traceback.format_exception(caught.value))
        + repr(caught.value)
        + repr(model)
        + str(pasted.value)
    )
    assert key not in shown and other not in shown


def test_a_dead_server_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        with pytest.raises(ProviderError, match=f"{url}.*cannot connect"):
            Model("m", base_url=url, max_retries=0, timeout=2)("Hi")


def test_a_password_in_the_url_is_sent_and_never_shown(server):
    server.turns.append(failure(400))
    url = server.url.replace("//", "//me:hunter22@")
    with pytest.raises(RequestError) as caught:
        server.model(base_url=url)("Hi")
    assert "hunter22" not in str(caught.value)
    assert server.headers[0]["authorization"].startswith("Basic ")
    with pytest.raises(UsageError, match="password"):
        server.model(base_url=url, api_key="k")("Hi")


def test_no_redirects_cookies_or_netrc(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with ModelServer() as elsewhere:
        server.turns += [Raw("", 307, {"location": elsewhere.url, "set-cookie": "a=b"}), "Hello"]
        model = server.model(protocol="anthropic", api_key="k")
        with pytest.raises(RequestError, match="redirects"):
            model("Hi")
        model("Hi")
    assert not elsewhere.connections
    assert not server.headers[1].keys() & {"cookie", "authorization"}


def test_a_retry_repeats_the_request_and_never_a_tool(server, protocol):
    ran = []

    def pay() -> None:
        ran.append(1)

    server.turns += [call("pay"), failure(429, headers=AT_ONCE), failure(500, headers=AT_ONCE), "Paid."]
    assert Chat(server.model(protocol=protocol, max_retries=2), tools=[pay])("Pay").text == "Paid."
    assert ran == [1]
    assert server.requests[1] == server.requests[2] == server.requests[3]


@pytest.mark.parametrize(
    ("response", "attempts"),
    [
        (failure(500, headers=AT_ONCE), 3),
        (failure(400, headers=AT_ONCE), 1),
        (failure(400, headers=AT_ONCE | {"x-should-retry": "true"}), 3),
        (failure(500, headers={"x-should-retry": "false"}), 1),
        (failure(429, headers={"retry-after": "3600"}), 1),
    ],
)
def test_retries_are_bounded(server, response, attempts):
    server.turns = lambda body: response
    with pytest.raises(ModelError):
        server.model(max_retries=2)("Hi")
    assert len(server.requests) == attempts


def test_the_wait_that_a_provider_asks_for(server):
    server.turns += [
        failure(429, headers={"retry-after": "7.5"}),
        failure(429, headers={"retry-after-ms": "7500", "retry-after": "1"}),
        failure(429, details=[{"retryDelay": "7.5s"}]),
        failure(429, headers={"retry-after": "soon"}),
        failure(429, headers={"retry-after": formatdate(time.time() + 1000, usegmt=True)}),
    ]
    waits = []
    while server.turns:
        with pytest.raises(RateLimitError) as caught:
            server.model()("Hi")
        waits.append(caught.value.retry_after)
    assert waits == [7.5, 7.5, 7.5, None, pytest.approx(1000, abs=100)]

    server.turns += [failure(429, headers={"retry-after": "0.7"}), "Hello"]
    start = time.monotonic()
    server.model(max_retries=1)("Hi")
    assert time.monotonic() - start > 0.65


def test_the_proxy_of_the_environment(server, monkeypatch):
    server.turns.append("Direct")
    with ModelServer(["By proxy"]) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1").replace("//", "//me:pw@"))
        assert server.model()("Hi").text == "By proxy"
        assert proxy.paths == [f"{server.url}/chat/completions"]
        assert proxy.headers[0]["proxy-authorization"] == "Basic bWU6cHc="
        monkeypatch.setenv("NO_PROXY", "example.org, 127.0.0.1")
        assert server.model()("Hi").text == "Direct"


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:1080", "127.0.0.1:port"])
def test_a_proxy_that_cannot_be_used(server, monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    with pytest.raises(UsageError, match="proxy"):
        server.model()("Hi")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_the_ca_bundle_of_the_environment(tmp_path, monkeypatch, variable):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with ModelServer(["Hello"], ssl=context) as server:
        with pytest.raises(RequestError, match="SSL_CERT_FILE"):
            server.model()("Hi")
        monkeypatch.setenv(variable, str(tmp_path / "missing.pem"))
        with pytest.raises(UsageError, match=r"missing\.pem"):
            server.model()("Hi")
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        assert server.model()("Hi").text == "Hello"


def test_the_systems_trust_store_decides_where_openssl_has_none(monkeypatch):
    """This is so on macOS and Windows. truststore is told of the authority, as their stores would be."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    for variable in "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(http, "HAS_OWN_TRUST_STORE", True)
    with ModelServer(["Hello"], ssl=context) as server:
        with pytest.raises(RequestError, match="not trusted"):
            server.model()("Hi")
        trust = http.trust_for(URL(server.url))
        assert isinstance(trust, truststore.SSLContext)
        trust.load_verify_locations(cadata=authority.cert_pem.bytes().decode())
        assert server.model()("Hi").text == "Hello"


def test_models_share_one_connection(server, protocol, ask):
    server.turns = lambda body: "Hello"
    for _ in range(3):
        ask(server.model(protocol=protocol), "Hi")
    assert server.connections == 1


async def test_more_requests_at_once_than_aiohttps_default_pool(server):
    everyone = asyncio.Barrier(120)

    async def answer(body):
        await everyone.wait()
        return "Hello"

    server.turns = answer
    model = server.model(timeout=30)
    replies = await asyncio.gather(*[model.ainvoke("Hi") for _ in range(120)])
    assert {reply.text for reply in replies} == {"Hello"}


async def test_each_of_several_requests_has_its_own_timeout(server):
    server.turns = lambda body: Raw([threading.Event()])
    patient, *hasty = [
        asyncio.ensure_future(server.model(timeout=seconds, max_retries=0).ainvoke("Hi"))
        for seconds in (600, 0.3, 0.1)
    ]
    for request, seconds in zip(hasty, (0.3, 0.1), strict=True):
        with pytest.raises(ProviderError, match=f"nothing came for {seconds} s"):
            await request
    assert not patient.done()
    patient.cancel()


async def test_a_cancelled_request_is_no_timeout_and_the_next_one_works(server):
    server.turns += [Raw([threading.Event()]), "Hello"]
    model = server.model()
    task = asyncio.ensure_future(model.ainvoke("Hi"))
    while not server.requests:
        await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await model.ainvoke("Hi")).text == "Hello"


def run_program(server, code, *flags):
    server.turns = lambda body: "Hello"
    head = (
        f"import asyncio, gc, os, sys, byref\nmodel = byref.Model('m', base_url={server.url!r}, timeout=20)\n"
    )
    command = [sys.executable, *flags, "-c", head + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_pools_close_with_their_loops_in_silence(server):
    code = """
        print(model("x" * 2_000_000), asyncio.run(model.ainvoke("Hi")), asyncio.run(model.ainvoke("Hi")))
        gc.collect()
        print(*sorted(name.rpartition(".")[2] for name in sys.modules if name.endswith((".chat", ".gemini"))))
    """
    assert run_program(server, code, "-W", "error") == ["Hello", "Hello", "Hello", "chat"]


def test_loops_that_are_closed_by_hand_or_never(server):
    code = """
        for closes in (True, True, False):
            loop = asyncio.new_event_loop()
            print(loop.run_until_complete(model.ainvoke("Hi")))
            if closes:
                loop.close()
            gc.collect()
    """
    assert run_program(server, code) == ["Hello"] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_its_parents_connection_alone(server):
    code = """
        model("Hi")
        if not os.fork():
            gc.collect()
            sys.exit(model("Hi").text != "Hello")
        print(os.wait()[1], model("Hi"))
    """
    assert run_program(server, code, "-W", "ignore::DeprecationWarning") == ["0", "Hello"]
    assert server.connections == 2
