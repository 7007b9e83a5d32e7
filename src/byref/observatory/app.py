"""The web application: its routes, behind one guard."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from byref.errors import ByrefError, UsageError
from byref.observatory.access import ACCESS, AccessRules, hand_token_to_page
from byref.observatory.api import api_routes
from byref.observatory.ingestion import PATHS, Ingestion, Refusal, error_response
from byref.observatory.pages.rendering import error_page, page
from byref.observatory.pages.routes import page_routes
from byref.record.store.database import StoreUnavailable
from byref.record.store.store import Store

READERS = 4  # threads, and so database connections, that answer queries
_SAFE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

logger = logging.getLogger("byref.observatory")
_next_outage_log = 0.0


def make_app(store: Store, access: AccessRules) -> web.Application:
    ingestion = Ingestion(store)

    async def background(app: web.Application) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(READERS, "byref-reader"))
        task = asyncio.create_task(_keep_up(store))
        yield
        task.cancel()
        ingestion.close()

    # Bodies are decompressed by `ingestion`, within its limits and off the event loop.
    app = web.Application(middlewares=[_errors, _guard], handler_args={"auto_decompress": False})
    app[ACCESS] = access
    app.add_routes([*ingestion.routes(), *api_routes(store), *page_routes(store)])
    app.cleanup_ctx.append(background)
    app.on_response_prepare.append(_add_safe_headers)
    return app


async def _keep_up(store: Store) -> None:
    """Index what local programs record as it comes, so that no query has a backlog to wait for."""
    while True:
        try:
            await asyncio.to_thread(store.catch_up)
        except ByrefError as error:
            _log_outage(error)
        await asyncio.sleep(0.5)


def _log_outage(error: ByrefError) -> None:
    """Once a minute, since every retry of every client meets the same error."""
    global _next_outage_log
    if time.monotonic() >= _next_outage_log:
        _next_outage_log = time.monotonic() + 60
        logger.warning("byref: %s", error)


async def _add_safe_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name, value in _SAFE_HEADERS.items():
        response.headers.setdefault(name, value)


def _is_ingestion(request: web.Request) -> bool:
    return request.path.startswith("/v1/") or (request.method == "POST" and request.path in PATHS)


def _is_page(request: web.Request) -> bool:
    return not (_is_ingestion(request) or request.path.startswith("/api/") or request.path == "/healthz")


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    access = request.app[ACCESS]
    # Load balancers ask this under any name, and it tells nothing.
    if request.path != "/healthz" and not access.knows_host(request):
        raise Refusal(403, "The Host header is not a name of this server. Allow it with --allow-host NAME.")
    if not access.knows_origin(request):
        raise Refusal(403, "The Origin header names another site, whose pages may not use this server.")
    if _is_ingestion(request):
        if not access.may_write(request):
            raise Refusal(401, "Sending records needs the header `Authorization: Bearer KEY` (TCC_API_KEY).")
    elif request.method == "GET" and _is_page(request) and "token" in request.query:
        return hand_token_to_page(request)
    elif not (request.path == "/healthz" or request.path.startswith("/static/") or access.may_read(request)):
        if _is_page(request):
            # Each link that a browser follows comes here first, so for a browser this is no error.
            is_browsing = request.method == "GET" and "text/html" in request.headers.get("Accept", "")
            return page("sign_in.html", 200 if is_browsing else 401)
        advice = "Send `Authorization: Bearer TOKEN`, from the link that `byref serve` printed."
        raise Refusal(401, f"Reading needs a token. {advice}")
    return await handler(request)


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as error:
        status, message = error.status, str(error)
    except UsageError as error:
        status, message = 400, str(error)
    except StoreUnavailable as error:
        _log_outage(error)  # its text names paths and hosts, which a sender need not learn
        status, message = 503, "The database is unavailable. Try again shortly; the server's log says why."
    except web.HTTPNotFound:
        where = f"Records go to {', '.join(PATHS[1:])}." if _is_ingestion(request) else ""
        status, message = 404, f"There is nothing at this address. {where}".strip()
    if _is_page(request):
        return error_page(status, HTTPStatus(status).phrase, message)
    return error_response(request, status, message)
