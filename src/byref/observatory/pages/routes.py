"""The viewer's routes. A view is a plain function of the store and the query, and runs on a reader thread."""

import asyncio
import time
from collections.abc import Callable, Sequence

from aiohttp import web
from aiohttp.typedefs import Handler

from byref.observatory.api import LIST_PARAMETERS, refuse_unknown
from byref.observatory.pages import lists, run_routes
from byref.observatory.pages.rendering import HEADERS, static_files
from byref.record import wire
from byref.record.store.store import Store

View = Callable[[Store, web.Request], web.Response]


def page_routes(store: Store) -> list[web.RouteDef]:
    def on_thread(view: View, parameters: Sequence[str]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            refuse_unknown(request, parameters)
            return await asyncio.to_thread(view, store, request)

        return handle

    async def feedback(request: web.Request) -> web.Response:
        form = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
        return await asyncio.to_thread(run_routes.feedback, store, request, form)

    views = {
        "/": (_live(lists.runs_page), LIST_PARAMETERS),
        "/overview": (_live(lists.overview_page), ("since", "until", "page")),
        "/tools": (_live(lists.tools_page), ("tool", "since", "until", "sort", "page")),
        "/run": (_live(run_routes.run_page), ("id", "failed", "find", "inside", "page", "call")),
        "/session": (_live(run_routes.session_page), ("id", "page", "run")),
        "/run/request": (run_routes.request_page, ("id", "step", "page")),
        "/run/value": (run_routes.value_page, ("id", "at", "page")),
        "/run/raw": (run_routes.raw_value, ("id", "at")),
        "/run/image": (run_routes.image, ("id", "at")),
        "/run/chat": (run_routes.chat_file, ("id",)),
    }
    return [
        *(web.get(path, on_thread(*view)) for path, view in views.items()),
        web.post("/run/feedback", feedback),
        web.get("/static/{name}", _static),
    ]


def _live(view: View) -> View:
    """An open page keeps asking, and gets a 304 unless the store or the clock has moved on."""

    def answer(store: Store, request: web.Request) -> web.Response:
        version = f'"{store.revision()}-{time.time() // wire.HEARTBEAT:.0f}"'
        unchanged = request.headers.get("If-None-Match") == version
        response = web.Response(status=304) if unchanged else view(store, request)
        response.headers.setdefault("ETag", version)
        return response

    return answer


async def _static(request: web.Request) -> web.Response:
    if (found := static_files().get(request.match_info["name"])) is None:
        raise web.HTTPNotFound
    age = 365 * 86400 if request.query_string else 3600  # the query is a hash of the file
    headers = HEADERS | {"Cache-Control": f"max-age={age}"}
    return web.Response(body=found[0], content_type=found[1], charset="utf-8", headers=headers)
