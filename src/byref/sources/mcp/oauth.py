"""Logins to remote servers. The SDK speaks OAuth, and keeps each token for the exact URL that it is for."""

import re
import sys
import webbrowser
from collections.abc import Sequence

from mcp.client import oauth

from byref.errors import UsageError
from byref.record.store.spool import home
from byref.sources.mcp.config import OAuthSettings, ServerConfig

LOGIN_SECONDS = 300


class _TokenStore:
    """The SDK's private file, which is made only for a login. Other servers need no folder to write to."""

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        try:
            folder = home() / "oauth"
            folder.stat()
        except (UsageError, OSError):
            return None
        return await oauth.FileOAuthStore(folder, encryption_key=None).get(key)

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        store = oauth.FileOAuthStore(home() / "oauth", encryption_key=None)
        return await store.compare_and_set(key, expected, value, ttl)


class ServerLogin:
    """`auth` sends the stored token and refreshes it. It never waits for a person: only `log_in` does."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        self._options = server.oauth if isinstance(server.oauth, OAuthSettings) else OAuthSettings()
        self._issuer = self._options.issuer
        self._without_settings = self._user_of(oauth.OAuthApp("byref", store=_TokenStore()))
        self.auth = self._user_of(
            oauth.OAuthApp("byref", store=_TokenStore(), server_settings=self._settings)
        )

    def _user_of(self, app: oauth.OAuthApp) -> oauth.UserAuth:
        return app.auth(self._server.url, user_id="local")

    async def _settings(self, context: oauth.AuthContext) -> oauth.ServerSettings:
        options, client = self._options, None
        if options.client_id and (issuer := self._issuer or await self._issuer_of_last_login()):
            client = oauth.RegisteredClient(
                issuer=issuer, client_id=options.client_id, client_secret=options.client_secret or None
            )
        address = options.redirect_uri
        if not address and options.client_id:  # the address that other clients have their users register
            address = f"http://localhost:{options.callback_port}/callback"
        return oauth.ServerSettings(
            client=client,
            issuer=options.issuer or None,
            scopes=options.scopes.split() if isinstance(options.scopes, str) else options.scopes,
            redirect_uri=address or f"http://127.0.0.1:{options.callback_port}/{{issuer_hash}}/callback",
            allow_fixed_redirect_uri=bool(address),
        )

    async def _issuer_of_last_login(self) -> str:
        tokens = await self._without_settings.get_tokens()
        return tokens.authorization_server.issuer if tokens else ""

    async def log_in(self, challenge: oauth.Challenge | None = None, scopes: Sequence[str] = ()) -> None:
        """Send the person to the server's login page, and wait for them."""
        if not (is_at_terminal() or _has_browser()):
            raise UsageError(
                f"Nobody can log in to the MCP server {self._server.name} here, since there is neither a "
                "terminal nor a browser. Log in from a terminal, or pass a token in headers."
            )
        if scopes:
            wanted = {"error": "insufficient_scope", "scope": " ".join(scopes)}
            challenge = oauth.Challenge(server_url=self._server.url, params=wanted)
        try:
            if self._options.client_id and not self._issuer:
                self._issuer = (await self._without_settings.discover()).authorization_server.issuer
            await oauth.authorize_in_browser(self.auth, challenge, timeout=LOGIN_SECONDS)
        except oauth.OAuthError as error:
            cause = explain(error, self._server)
            raise UsageError(f"The login to the MCP server {self._server.name} failed: {cause}.") from None

    async def log_out(self) -> None:
        try:
            await self.auth.delete_tokens()
        except oauth.OAuthError as error:
            cause = explain(error, self._server)
            raise UsageError(f"The logout from the MCP server {self._server.name} failed: {cause}.") from None


def is_at_terminal() -> bool:
    return all(stream and not stream.closed and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _has_browser() -> bool:
    try:
        return bool(webbrowser.get())
    except webbrowser.Error:
        return False


def explain(error: oauth.OAuthError, server: ServerConfig) -> str:
    """The cause and what to do about it. It holds no token, and no URL, since that can hold a key."""
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return (
            "it does not let byref register as a client. Register one yourself and give its client_id in "
            "oauth, or pass a key in headers"
        )
    if error.reason == "insecure_server_url":
        return "a login needs an https:// URL"
    if not isinstance(error, oauth.AuthorizationRequiredError) or not server.uses_oauth:
        return repr(str(error)[:500].rstrip("."))[1:-1]
    advice = f"To log in, run `{server.login_command}`"
    if error.challenge is not None and error.challenge.insufficient_scope:
        scopes = [scope for scope in error.challenge.scopes[:20] if re.fullmatch(r"[\w:./-]{1,200}", scope)]
        return f"its login lacks a permission. {advice}, and ask for the scopes {scopes}"
    if error.reason == "no_tokens":
        return f"it needs a login. {advice}"
    return f"its login has expired or was revoked. {advice}"
