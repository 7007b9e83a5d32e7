"""The pages that are about many runs: their list, the Overview and the tools."""

from contextlib import suppress
from datetime import UTC

from aiohttp import web

from byref.errors import UsageError
from byref.models import prices
from byref.observatory.access import ACCESS
from byref.observatory.api import METADATA, Parameters, find_runs, read_parameters
from byref.observatory.pages import tools_view
from byref.observatory.pages.charts import Plot
from byref.observatory.pages.overview_view import OverviewCharts
from byref.observatory.pages.period import Period
from byref.observatory.pages.rendering import page
from byref.observatory.pages.run_view import Pagination
from byref.record.store.moments import parse_zone
from byref.record.store.results import RunFilter
from byref.record.store.store import Store

ROWS_A_PAGE = 50  # of tools or of models
TOP_RUNS = 5


def _period(request: web.Request, query: Parameters) -> Period:
    """In the reader's time zone, which the page's script sends."""
    zone = None
    with suppress(UsageError):  # a browser may know a zone that we do not
        zone = parse_zone(request.headers.get("Byref-Time-Zone"))
    return Period(query, zone or UTC)


def runs_page(store: Store, request: web.Request) -> web.Response:
    query = read_parameters(request)
    found, count = find_runs(store, query)
    if not found.runs and not store.runs(limit=1).runs:
        needs_key = request.app[ACCESS].key is not None
        # Behind a proxy, only the browser knows the address that senders have to use.
        origin = request.headers.get("Byref-Origin") or f"{request.scheme}://{request.host}"
        return page("welcome.html", origin=origin, needs_key=needs_key)
    query.pop("cursor", None)
    return page(
        "runs.html",
        query=query,
        period=_period(request, query),
        found=found,
        count=count,
        names=store.names(),
        metadata={name: name.removeprefix(METADATA) for name in query if name.startswith(METADATA)},
    )


def overview_page(store: Store, request: web.Request) -> web.Response:
    query = read_parameters(request)
    period = _period(request, query)
    since, until = period.in_whole_minutes()
    stats, started = store.stats(since, until), RunFilter(since=since, until=until)
    costliest = store.runs(started, sort="cost", limit=TOP_RUNS).runs
    return page(
        "overview.html",
        paged=Pagination(len(stats.models), ROWS_A_PAGE, query.pop("page", None)),
        query=query,
        period=period,
        stats=stats,
        crashed=store.count(RunFilter(status="crashed", since=since, until=until)),
        charts=OverviewCharts(store.trends(since, until, period.zone), stats.models),
        costliest=[run for run in costliest if run.cost is not None],
        slowest=store.runs(started, sort="duration", limit=TOP_RUNS).runs,
        has_prices=prices.installed(),
    )


def tools_page(store: Store, request: web.Request) -> web.Response:
    query = read_parameters(request)
    period = _period(request, query)
    report = store.tools(period.since, period.until, query.get("tool"))
    paged, plot = Pagination(len(report.tools), ROWS_A_PAGE, query.pop("page", None)), Plot(report)
    return page(
        "tools.html",
        query=query,
        period=period,
        report=report,
        paged=paged,
        plot=plot,
        total=tools_view.CallTotals(report.tools),
        charts=tools_view.ToolCharts(plot, report.tools),
        rows=tools_view.sorted_tools(report.tools, query.get("sort", "calls"))[paged.part],
        tools_view=tools_view,
    )
