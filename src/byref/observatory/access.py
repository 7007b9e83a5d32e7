"""Who may write, who may read, and under which names the server answers."""

import hmac
import ipaddress
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from aiohttp import web


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def host_name(authority: str) -> str:
    """The name in `NAME`, `NAME:PORT` or a URL, in lower case. Empty if there is none."""
    with suppress(ValueError):
        parts = urlsplit(authority if "://" in authority else f"//{authority}")
        return "" if parts.username else (parts.hostname or "").removesuffix(".")
    return ""


def _same(given: str | None, secret: str) -> bool:
    return given is not None and hmac.compare_digest(given.encode("utf-8", "replace"), secret.encode())


def _bearer(request: web.Request) -> str | None:
    scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else None


@dataclass(frozen=True)
class AccessRules:
    token: str  # lets its holder read
    key: str | None  # lets its holder write; None lets anyone write who can connect
    on_network: bool = False  # bound to an address other than loopback
    names: frozenset[str] = frozenset()  # further host names, such as a proxy's

    def knows_host(self, request: web.Request) -> bool:
        """A web page can point its own name at our address, so only names known to be ours will do."""
        name = host_name(request.headers.get("Host", ""))
        if is_loopback(name) or name in self.names:
            return True
        if not self.on_network:
            return False
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        return name == socket.gethostname().lower()

    def knows_origin(self, request: web.Request) -> bool:
        """Browsers say which page sends a request. It must be one of ours: another port is another site."""
        if (origin := request.headers.get("Origin")) is None:
            return True
        authority = origin.partition("://")[2].lower()
        host = request.headers.get("Host", "").lower()
        # A proxy may have replaced the public name in Host with our address.
        return authority == host or (host_name(host) not in self.names and host_name(authority) in self.names)

    def may_write(self, request: web.Request) -> bool:
        return self.key is None or _same(_bearer(request), self.key)

    def may_read(self, request: web.Request) -> bool:
        """No cookie will do, since a browser would send it to the host's other ports too.

        Pages have a header of their own, which leaves Authorization to a proxy that asks for a password.
        """
        credentials = _bearer(request), request.headers.get("Byref-Token"), request.query.get("token")
        return any(_same(credential, self.token) for credential in credentials)


def hand_token_to_page(request: web.Request) -> web.Response:
    """Redirect a link to the same view with its token in the fragment, which only the page's script sees."""
    path = request.rel_url.without_query_params("token").raw_path_qs.lstrip("/\\")
    fragment = urlencode({"token": request.query["token"]}, errors="replace")
    return web.Response(status=303, headers={"Location": f"/{path}#{fragment}"})


ACCESS = web.AppKey("access", AccessRules)
