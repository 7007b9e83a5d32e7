"""The JSON API that reads records back."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, cast, get_args

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from byref.errors import UsageError
from byref.observatory.ingestion import Refusal
from byref.record.store.moments import parse_span, parse_zone
from byref.record.store.results import RunCount, RunFilter, RunPage, Sort
from byref.record.store.store import Store

Parameters = dict[str, str]

METADATA = "metadata."
_FILTERS = [f"{METADATA}KEY" if name == "metadata" else name for name in RunFilter.__struct_fields__]
LIST_PARAMETERS = (*_FILTERS, "sort", "limit", "cursor")


def refuse_unknown(request: web.Request, known: Sequence[str]) -> None:
    """A misspelt filter must not pass for one that every run meets."""
    for name in request.query:
        if (f"{METADATA}KEY" if name.startswith(METADATA) else name) not in ("token", *known):
            raise UsageError(f"There is no parameter {name[:100]!r}. Known: {', '.join(known) or 'none'}.")


def read_parameters(request: web.Request) -> Parameters:
    """Those that have a value."""
    parameters: Parameters = {}
    for name, value in request.query.items():
        if value and name != "token" and parameters.setdefault(name, value) != value:
            raise UsageError(f"The parameter {name[:100]!r} can have only one value.")
    return parameters


def find_runs(store: Store, parameters: Parameters) -> tuple[RunPage, RunCount]:
    since, until = parse_span(parameters)
    metadata = {
        name.removeprefix(METADATA): parameters[name] for name in parameters if name.startswith(METADATA)
    }
    fields = parameters | {"since": since, "until": until, "metadata": metadata}
    try:
        where = msgspec.convert(fields, RunFilter, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"Bad parameter: {error}".replace("`$.", "`")) from None
    if (sort := parameters.get("sort", "newest")) not in get_args(Sort):
        raise UsageError(f"`sort` must be one of {', '.join(get_args(Sort))}.")
    text = parameters.get("limit", "50")
    limit = int(text) if text.isdecimal() and len(text) < 10 else 0
    page = store.runs(where, sort=cast(Sort, sort), limit=limit, cursor=parameters.get("cursor"))
    if page.next is None and "cursor" not in parameters:
        return page, RunCount(len(page.runs), total_is_exact=True)
    count = store.count(where)
    count.total = max(count.total, len(page.runs))  # counting may stop sooner than filling a page does
    return page, count


def _runs(store: Store, parameters: Parameters) -> Any:
    page, count = find_runs(store, parameters)
    return msgspec.structs.asdict(page) | msgspec.structs.asdict(count)


def _run(store: Store, parameters: Parameters) -> Any:
    if (detail := store.run(parameters["run_id"])) is None:
        raise Refusal(404, "There is no run with this id.")
    return detail.to_dict()


def _stats(store: Store, parameters: Parameters) -> Any:
    return store.stats(*parse_span(parameters))


def _tools(store: Store, parameters: Parameters) -> Any:
    return store.tools(*parse_span(parameters), parameters.get("tool"))


def _trends(store: Store, parameters: Parameters) -> Any:
    return store.trends(*parse_span(parameters), parse_zone(parameters.get("zone")))


def api_routes(store: Store) -> list[web.RouteDef]:
    def endpoint(answer: Callable[[Store, Parameters], Any], *names: str) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            refuse_unknown(request, names)
            parameters = read_parameters(request) | request.match_info
            body = await asyncio.to_thread(lambda: msgspec.json.encode(answer(store, parameters)))
            return web.Response(body=body, content_type="application/json")

        return handle

    async def health(request: web.Request) -> web.Response:
        await asyncio.to_thread(store.check)
        return web.json_response({"ok": True})

    return [
        web.get("/api/runs", endpoint(_runs, *LIST_PARAMETERS)),
        web.get(r"/api/runs/{run_id:[\s\S]+}", endpoint(_run)),
        web.get("/api/stats", endpoint(_stats, "since", "until")),
        web.get("/api/trends", endpoint(_trends, "since", "until", "zone")),
        web.get("/api/tools", endpoint(_tools, "since", "until", "tool")),
        web.get("/healthz", health),
    ]
