"""Logins, against the SDK's own authorization server on loopback."""

import contextlib
import json
import logging
import os
import secrets
import socket
import sys
import threading
import time
import urllib.request
import webbrowser
from pathlib import Path

import mcp_types as types
import pytest
import uvicorn
from mcp.client.oauth import BearerAuth
from mcp.server import Server
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

from byref import Chat, UsageError, mcp_tools
from byref.sources.mcp import log_in, log_out, oauth, tools_from_config
from byref.testing import ScriptedModel, call
from support.chats import play, shown
from support.cli import byref
from support.mcp_servers import eventually, write_config
from support.postgres import free_port


class Authority:
    """Lets everyone in. A refresh token works once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.grants, self.issued, self.received = [], [], []
        self.lifetime, self.declines, self.needed_scope = 3_600, False, None

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        if self.declines:
            raise provider.AuthorizeError("access_denied")
        code, fields = secrets.token_hex(), params.model_dump() | {"scopes": params.scopes or []}
        self.codes[code] = provider.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **fields
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self.issue("login", client, code.scopes)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        return self.issue("refresh", client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def issue(self, grant, client, scopes):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.grants.append(grant)
        self.issued += [access, refresh]
        self.access[access] = provider.AccessToken(token=access, client_id=client.client_id, scopes=scopes)
        self.refresh[refresh] = provider.RefreshToken(
            token=refresh, client_id=client.client_id, scopes=scopes
        )
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)


async def list_tools(context, params):
    return types.ListToolsResult(tools=[types.Tool(name="hello", input_schema={"type": "object"})])


async def call_tool(context, params):
    return types.CallToolResult(content=[types.TextContent(text="hi")])


@contextlib.contextmanager
def protected_server(registration=True):
    authority = Authority()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        authority.url = f"{origin}/mcp"
        app = Server("private", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app(
            auth=AuthSettings(
                issuer_url=origin,
                resource_server_url=authority.url,
                validate_token_resource=False,
                client_registration_options=ClientRegistrationOptions(enabled=registration),
                revocation_options=RevocationOptions(enabled=True),
            ),
            auth_server_provider=authority,
            token_verifier=provider.ProviderTokenVerifier(authority),
        )

        async def watched(scope, receive, send):
            token = dict(scope.get("headers", ())).get(b"authorization", b"").decode().removeprefix("Bearer ")
            authority.received.append(token)
            if token in authority.access and authority.needed_scope not in (
                None,
                *authority.access[token].scopes,
            ):
                challenge = f'Bearer error="insufficient_scope", scope="{authority.needed_scope}"'
                headers = [(b"www-authenticate", challenge.encode())]
                await send({"type": "http.response.start", "status": 403, "headers": headers})
                await send({"type": "http.response.body"})
            else:
                await app(scope, receive, send)

        server = uvicorn.Server(uvicorn.Config(watched, log_config=None, loop="asyncio", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield authority
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def site():
    with protected_server() as authority:
        yield authority


@pytest.fixture(autouse=True)
def visits(monkeypatch):
    """A browser whose user agrees at once."""
    visited = []
    monkeypatch.setattr(webbrowser, "get", lambda: True)
    monkeypatch.setattr(
        webbrowser, "open", lambda url: visited.append(url) or urllib.request.urlopen(url).close()
    )
    return visited


@pytest.fixture
def at_terminal(monkeypatch):
    monkeypatch.setattr("byref.sources.mcp.connection.is_at_terminal", lambda: True)


def hello(url, **options):
    with mcp_tools(url, **options) as [tool]:
        return tool.invoke()


def test_at_a_terminal_the_first_use_logs_in_and_later_ones_do_not(site, visits, at_terminal):
    assert [hello(site.url), hello(site.url)] == ["hi", "hi"]
    assert (site.grants, len(visits)) == (["login"], 1)


def test_without_a_person_it_fails_at_once_and_stores_nothing(site, visits, monkeypatch):
    with pytest.raises(UsageError, match=r"needs a login\. To log in, run `byref login URL`"):
        mcp_tools(site.url)
    monkeypatch.setattr(oauth, "_has_browser", lambda: False)
    with pytest.raises(UsageError, match="neither a terminal nor a browser"):
        log_in(site.url)
    assert (visits, site.clients, list(Path(os.environ["BYREF_HOME"]).iterdir())) == ([], {}, [])


def test_a_token_that_has_run_out_is_refreshed_before_it_is_sent(site):
    site.lifetime = 1
    log_in(site.url)
    site.lifetime = 3_600
    time.sleep(1)
    assert hello(site.url) == "hi"
    assert site.grants == ["login", "refresh"]
    assert site.issued[0] not in site.received


def test_overlapping_calls_share_one_refresh_of_a_refused_token(site):
    log_in(site.url)
    with mcp_tools(site.url, concurrent=True) as tools:
        site.access.clear()
        assert shown(play(tools, [call("hello")] * 5)) == ["hi"] * 5
    assert site.grants == ["login", "refresh"]


def test_an_expired_login_fails_the_call_and_a_new_one_lets_the_chat_go_on(site, visits, at_terminal):
    with mcp_tools(site.url) as tools:
        chat = Chat(ScriptedModel([call("hello"), "no", call("hello"), "yes"]), tools)
        site.access.clear()
        site.refresh.clear()
        chat("go")
        assert len(visits) == 1
        log_in(site.url)
        chat("again")
    assert "its login has expired or was revoked. To log in, run `byref login URL`" in shown(chat)[0]
    assert shown(chat)[1] == "hi"


def test_a_missing_permission_is_named(site):
    log_in(site.url)
    with mcp_tools(site.url) as [tool]:
        site.needed_scope = "tickets:write"
        with pytest.raises(ConnectionError, match=r"lacks a permission.*tickets:write"):
            tool.invoke()
        log_in(site.url, scopes=["tickets:write"])
        assert tool.invoke() == "hi"


def test_a_token_goes_to_its_own_server_and_nowhere_else(site, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    log_in(site.url)
    site.access.clear()
    with mcp_tools(site.url) as tools:
        chat = Chat(ScriptedModel([call("hello"), "done"]), tools, record=True)
        chat("go")
    records = byref("show", json.loads(byref("runs", "--json").stdout)[0]["run_id"], "--json").stdout
    assert "hello" in records
    written = "".join([caplog.text, *capfd.readouterr(), json.dumps(chat.state()), records])
    assert not [token for token in site.issued if token in written]
    site.received.clear()
    with protected_server() as other:
        for url in (other.url, f"{site.url}?tenant=other"):
            with pytest.raises(UsageError, match="needs a login"):
                mcp_tools(url)
    assert set(other.received) == set(site.received) == {""}
    if os.name == "posix":
        folder = Path(os.environ["BYREF_HOME"]) / "oauth"
        assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_credentials_of_the_users_own_come_first(site):
    log_in(site.url)
    for options in ({"headers": {"authorization": "Bearer mine"}}, {"oauth": False}):
        with pytest.raises(UsageError, match="HTTP status 401"):
            mcp_tools(site.url, **options)
    assert site.issued[0] not in site.received
    assert hello(site.url, auth=BearerAuth(site.issued[0])) == "hi"


def test_logging_out_revokes_and_forgets(site):
    log_out(site.url)
    log_in(site.url)
    log_out(site.url)
    assert not site.access
    with pytest.raises(UsageError, match="needs a login"):
        mcp_tools(site.url)


def test_a_login_that_is_declined_or_left_open(site, monkeypatch):
    site.declines = True
    with pytest.raises(UsageError, match=r"login to the MCP server .* failed: .*denied"):
        log_in(site.url)
    monkeypatch.setattr(webbrowser, "open", lambda url: False)
    monkeypatch.setattr(oauth, "LOGIN_SECONDS", 0.1)
    with pytest.raises(UsageError, match="Timed out"):
        log_in(site.url)


def test_a_client_that_was_registered_by_hand(tmp_path, monkeypatch, at_terminal):
    monkeypatch.setenv("SECRET", "swordfish")
    port = free_port()
    with protected_server(registration=False) as site:
        with pytest.raises(UsageError, match="give its client_id in oauth"):
            mcp_tools(site.url)
        site.clients["mine"] = OAuthClientInformationFull(
            client_id="mine",
            client_secret="swordfish",
            token_endpoint_auth_method="client_secret_post",
            redirect_uris=[f"http://localhost:{port}/callback"],
        )
        settings = {"clientId": "mine", "CLIENT_SECRET": "${SECRET}", "callbackPort": port, "tokenUrl": "x"}
        config = write_config(tmp_path / "mcp.json", a={"url": site.url, "oauth": settings})
        for _ in range(2):
            with tools_from_config(config) as [tool]:
                assert tool.invoke() == "hi"
            site.access.clear()
    assert site.grants == ["login", "refresh"]
    assert b"swordfish" not in (Path(os.environ["BYREF_HOME"]) / "oauth" / "oauth.sqlite3").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"oauth": {"clientid": "a"}}, "unknown field `clientid`"),
        ({"oauth": {"client_secret": "a"}}, "needs its client_id"),
        ({"oauth": {"redirect_uri": "myapp://callback"}}, "redirect_uri must be like"),
    ],
)
def test_bad_settings(site, options, message):
    with pytest.raises(UsageError, match=message):
        mcp_tools(site.url, **options)


@pytest.mark.skipif(os.name != "posix", reason="uses a script as the browser")
def test_the_command_line(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("browser.py").write_text("import sys, urllib.request; urllib.request.urlopen(sys.argv[1])")
    monkeypatch.setenv("BROWSER", f"{sys.executable} browser.py %s")
    write_config(
        tmp_path / "mcp.json", tracker={"url": site.url}, other={"url": f"{site.url}2", "oauth": False}
    )
    assert "have a URL: tracker, other" in byref("login", "mcp.json").stderr
    write_config(tmp_path / "mcp.json", tracker={"url": site.url})
    refused = byref("tools", "mcp.json")
    assert (refused.returncode, "run `byref login mcp.json tracker`" in refused.stderr) == (2, True)
    assert byref("login", "mcp.json", "tracker").stderr.endswith("Logged in to tracker.\n")
    assert hello(site.url) == "hi"
    assert byref("login", site.url, "--forget").returncode == 0
    assert not site.access
