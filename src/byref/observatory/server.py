"""Runs the application as a process of its own."""

import gc
import os
import re
import socket
import sys
from collections.abc import Sequence

from aiohttp import web

from byref.errors import UsageError
from byref.observatory.access import AccessRules, host_name, is_loopback
from byref.observatory.app import make_app
from byref.record.store.store import Store

_SECRET = re.compile(r"[\w.~-]{16,200}", re.ASCII)


def serve(store: Store, host: str, port: int, names: Sequence[str] = (), new_secrets: bool = False) -> None:
    """Serve until SIGINT or SIGTERM, and finish the requests under way."""
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        access = access_for(store, address, names, new_secrets)
        shown = socket.gethostname() if address in ("0.0.0.0", "::") else address
        url = f"http://[{shown}]:{port}" if ":" in shown else f"http://{shown}:{port}"
        app = make_app(store, access)
        # A query gives up the GIL at each row. By default it would then wait 5 ms for the decoder.
        sys.setswitchinterval(0.0003)
        gc.freeze()
        gc.set_threshold(20_000)  # a batch is many objects and no cycles
        web.run_app(
            app,
            sock=listener,
            access_log=None,  # it would hold the link's token
            backlog=1024,
            shutdown_timeout=10,
            print=lambda _: print(_welcome(store, access, url), flush=True),
        )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except (OSError, TypeError) as error:
        reason = str(error).partition(" (while")[0].rpartition("] ")[2]
        raise UsageError(
            f"Cannot listen on {host} port {port}: {reason}. Try another --port or --host."
        ) from None


def access_for(store: Store, address: str, names: Sequence[str] = (), renew: bool = False) -> AccessRules:
    """The rules for a server that is bound to this address."""
    on_network = not is_loopback(address)
    if unfit := [name for name in names if not re.fullmatch(r"[\w.:-]+", host_name(name))]:
        raise UsageError(f"--allow-host takes one exact name, such as traces.example.com, not {unfit[0]!r}.")
    stored_token, stored_key = (store.secret(name, renew=renew) for name in ("token", "key"))
    token = _secret_setting("BYREF_READ_TOKEN") or stored_token
    # A further name means a proxy in front, through which others reach even a loopback address.
    key = _secret_setting("BYREF_INGEST_KEY") or (stored_key if on_network or names else None)
    if key == token:
        raise UsageError("BYREF_INGEST_KEY and BYREF_READ_TOKEN must differ, or every sender could read.")
    return AccessRules(token, key, on_network, frozenset(map(host_name, names)))


def _secret_setting(name: str) -> str | None:
    secret = os.environ.get(name, "").strip()
    if secret and not _SECRET.fullmatch(secret):
        raise UsageError(f"{name} must be 16 to 200 letters, digits, dots, dashes or underscores.")
    return secret or None


def _welcome(store: Store, access: AccessRules, url: str) -> str:
    """Secrets that came from the environment are named, not printed: this text often ends up in a log."""
    token = "$BYREF_READ_TOKEN" if _secret_setting("BYREF_READ_TOKEN") else access.token
    key = "$BYREF_INGEST_KEY" if _secret_setting("BYREF_INGEST_KEY") else access.key
    lines = [
        f"Observatory:  {url}/?token={token}",
        f"Store:        {store.name}",
        f"Send records: TCC_BASE_URL={url}" + (f" TCC_API_KEY={key}" if key else ""),
        f"Send spans:   OTEL_EXPORTER_OTLP_TRACES_ENDPOINT={url}/v1/traces"
        + (f" OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20{key}" if key else ""),
    ]
    return "\n".join(lines)
