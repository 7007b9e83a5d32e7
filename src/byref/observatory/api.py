"""The JSON API that reads records back."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from byref.errors import UsageError
from byref.observatory.ingestion import Refusal
from byref.record.store.moments import parse_moment
from byref.record.store.results import RunFilter
from byref.record.store.store import Store

Parameters = dict[str, str]


def time_span(parameters: Parameters) -> tuple[datetime | None, datetime | None]:
    since, until = (parse_moment(parameters.get(name), f"`{name}`") for name in ("since", "until"))
    return since, until


def find_runs(store: Store, parameters: Parameters) -> Any:
    since, until = time_span(parameters)
    try:
        where = msgspec.convert(parameters | {"since": since, "until": until}, RunFilter, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"Bad parameter: {error}".replace("`$.", "`")) from None
    limit = parameters.get("limit", "50")
    is_number = limit.isdecimal() and len(limit) < 10
    return store.runs(where, limit=int(limit) if is_number else 0, cursor=parameters.get("cursor"))


def _run(store: Store, parameters: Parameters) -> Any:
    if (detail := store.run(parameters["run_id"])) is None:
        raise Refusal(404, "There is no run with this id.")
    return detail.to_dict()


def _stats(store: Store, parameters: Parameters) -> Any:
    return store.stats(*time_span(parameters))


def _tools(store: Store, parameters: Parameters) -> Any:
    return store.tools(*time_span(parameters), parameters.get("tool"))


def api_routes(store: Store) -> list[web.RouteDef]:
    def endpoint(answer: Callable[[Store, Parameters], Any], *names: str) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            # A misspelt filter must not pass for one that every run meets.
            if unknown := sorted(request.query.keys() - {"token", *names}):
                raise UsageError(
                    f"There is no parameter {unknown[0]!r}. Known: {', '.join(names) or 'none'}."
                )
            parameters = {name: value for name, value in request.query.items() if value} | request.match_info
            body = await asyncio.to_thread(lambda: msgspec.json.encode(answer(store, parameters)))
            return web.Response(body=body, content_type="application/json")

        return handle

    async def health(request: web.Request) -> web.Response:
        await asyncio.to_thread(store.check)
        return web.json_response({"ok": True})

    return [
        web.get("/api/runs", endpoint(find_runs, *RunFilter.__struct_fields__, "limit", "cursor")),
        web.get(r"/api/runs/{run_id:[\s\S]+}", endpoint(_run)),
        web.get("/api/stats", endpoint(_stats, "since", "until")),
        web.get("/api/tools", endpoint(_tools, "since", "until", "tool")),
        web.get("/healthz", health),
    ]
