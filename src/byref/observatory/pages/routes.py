"""The viewer's routes. A view is a plain function of the store and the query, and runs on a reader thread."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from byref.observatory.access import ACCESS
from byref.observatory.api import find_runs, time_span
from byref.observatory.pages import links, run_routes
from byref.observatory.pages.charts import Series
from byref.observatory.pages.rendering import HEADERS, page, static_files
from byref.observatory.pages.run_view import Pagination
from byref.record import wire
from byref.record.store.results import RunFilter
from byref.record.store.store import Store

TOOLS_A_PAGE = 50

View = Callable[[Store, web.Request], web.Response]


def page_routes(store: Store) -> list[web.RouteDef]:
    def on_thread(view: View) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            return await asyncio.to_thread(view, store, request)

        return handle

    async def feedback(request: web.Request) -> web.Response:
        form = {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
        return await asyncio.to_thread(run_routes.feedback, store, request, form)

    views = {
        "/": _live(_runs),
        "/tools": _live(_tools),
        "/run": _live(run_routes.run_page),
        "/session": _live(run_routes.session_page),
        "/run/request": run_routes.request_page,
        "/run/value": run_routes.value_page,
        "/run/raw": run_routes.raw_value,
        "/run/image": run_routes.image,
        "/run/chat": run_routes.chat_file,
    }
    return [
        *(web.get(path, on_thread(view)) for path, view in views.items()),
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


def _runs(store: Store, request: web.Request) -> web.Response:
    query = links.picked(request.query, *RunFilter.__struct_fields__)
    cursor = links.picked(request.query, "cursor")
    found = find_runs(store, query | cursor)
    if not found.runs and not store.runs(limit=1).runs:
        needs_key = request.app[ACCESS].key is not None
        scheme = "https" if request.headers.get("X-Forwarded-Proto") == "https" else request.scheme
        return page("welcome.html", origin=f"{scheme}://{request.host}", needs_key=needs_key)
    return page("runs.html", query=query, found=found, is_first=not cursor, names=store.names())


def _tools(store: Store, request: web.Request) -> web.Response:
    query = links.picked(request.query, "tool", "since", "until")
    report = store.tools(*time_span(query), query.get("tool"))
    paged = Pagination(len(report.tools), TOOLS_A_PAGE, request.query.get("page"))
    return page(
        "tools.html",
        query=query,
        report=report,
        paged=paged,
        total=Series(report, report.tools),
        rows=[(tool, Series(report, [tool])) for tool in report.tools[paged.part]],
    )
