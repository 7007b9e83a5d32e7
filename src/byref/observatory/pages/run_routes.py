"""The views of one run and its parts. Each is a plain function of the store and the request."""

import base64
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from aiohttp import web

from byref.errors import UsageError
from byref.observatory.ingestion import Refusal
from byref.observatory.pages import download, flow, links, timeline, values
from byref.observatory.pages.finding import cards_that_hold
from byref.observatory.pages.items import CallItem, StepItem
from byref.observatory.pages.messages import ContentPart, field, read_message, text_or_empty
from byref.observatory.pages.rendering import HEADERS, page
from byref.observatory.pages.run_view import PAGE_SIZE, Pagination, RunView, value_limit
from byref.observatory.pages.session_view import SessionTotals, SessionView
from byref.observatory.pages.stories import Stories
from byref.observatory.pages.story import Story
from byref.record import wire
from byref.record.masking import mask_record
from byref.record.requests import sent_messages
from byref.record.store.results import RelatedRuns, RunSummary
from byref.record.store.store import Store

VALUE_A_PAGE = 100_000  # characters
NEIGHBOURS = 5  # runs of its session that a run's page lists on each side of it

_NO_RUN = "There is no run with this id. It may have been pruned, or not have arrived yet."


def run_page(store: Store, request: web.Request) -> web.Response:
    query = links.picked(request.query, "id", "failed", "find", "inside")
    stories = Stories(store, time.time())
    if (story := stories.get(query.get("id", ""))) is None:
        raise Refusal(404, _NO_RUN)
    run, summary = story.run, story.summary
    view = RunView(story, query | links.picked(request.query, "page", "call"), _nested_runs(store, story))
    if view.inside:
        query["inside"] = view.inside.id
    drawn = list(dict.fromkeys(call.parent or call for call in view.calls))
    stories.look_up_sources(story, drawn)
    parent_id, definitions = summary.parent_run_id, _definitions(store, run.steps)
    response = page(
        "run.html",
        query=query,
        story=story,
        view=view,
        graph=flow.lay_out(drawn, view),
        timeline=timeline.lay_out(view.items, view.children),
        can_download=download.holder_of_history(run) is not None,
        has_parent=bool(parent_id) and parent_id in store.run_ids(parent_id or "", limit=1),
        session=_neighbours(store, summary),
        definitions=definitions,
        found_in=cards_that_hold(run, definitions[0].text if definitions else "", query.get("find", "")),
    )
    return _ticking(response, [story])


def _nested_runs(store: Store, story: Story) -> list[RunSummary]:
    runs: list[RunSummary] = []
    while True:
        found = store.nested_runs([story.summary.run_id], len(runs))
        runs += found.runs
        if len(runs) >= found.total or not found.runs:
            return runs


def _neighbours(store: Store, run: RunSummary) -> RelatedRuns | None:
    if not run.session_id:
        return None
    position = store.position_in_session(run.session_id, run.run_id)
    return store.session(run.session_id, max(position - NEIGHBOURS, 0), 2 * NEIGHBOURS + 1)


def _ticking(response: web.Response, stories: Iterable[Story]) -> web.Response:
    """A page that shows how long a run has been running is never the same twice."""
    if any(story.summary.status == "running" for story in stories):
        response.headers["ETag"] = f'"{time.time_ns()}"'
    return response


def session_page(store: Store, request: web.Request) -> web.Response:
    query = links.picked(request.query, "id", "page", "run")
    totals = SessionTotals(store, query.get("id", ""))
    if not totals.runs:
        raise Refusal(
            404, "There is no session with this id. It may have been pruned, or not have arrived yet."
        )
    view = SessionView(store, totals.runs, query, time.time())
    response = page("session.html", session_id=query["id"], totals=totals, view=view)
    return _ticking(response, (told.story for told in view.runs))


def _definitions(store: Store, steps: list[wire.Record]) -> tuple[ContentPart, list[Any]] | None:
    """The tool definitions of the first step that has any, and the tools in them, if they are a list."""
    step = next((step for step in steps if step.get("tools_from") or step.get("tool_definitions")), None)
    if step is None or not (text := wire.tool_definitions(step, store.step)):
        return None
    holder = step.get("tools_from") or step
    piece = ContentPart(text, (holder["run_id"], "step", holder["step_id"], "tool_definitions"))
    with suppress(ValueError, RecursionError):
        tools = [tool.get("function", tool) for tool in msgspec.json.decode(text, type=list[dict[str, Any]])]
        if len(text) <= VALUE_A_PAGE and all(isinstance(field(tool, "name"), str) for tool in tools):
            return piece, tools
    return piece, []


def request_page(store: Store, request: web.Request) -> web.Response:
    """All that one request to the model held."""
    run_id, step_id = request.query.get("id", ""), request.query.get("step", "")
    if (step := store.step(run_id, step_id)) is None:
        raise Refusal(404, "This run has no such request. It may have been pruned.")
    messages, missing = sent_messages(step, store.step)
    paged = Pagination(len(messages), PAGE_SIZE, request.query.get("page"))
    shown = [
        read_message(messages[index], (run_id, "request", step_id, index))
        for index in range(len(messages))[paged.part]
    ]
    return page(
        "request.html",
        step=StepItem(step),
        messages=shown,
        missing=missing,
        paged=paged,
        limit=value_limit(sum(len(said.pieces) + len(said.calls) for said in shown)),
        definitions=_definitions(store, [step]),
    )


def _stored(store: Store, request: web.Request) -> ContentPart:
    """The value at a `links.ValueAddress`."""
    run_id, path = request.query.get("id", ""), request.query.getall("at", [])
    with suppress(LookupError, TypeError, ValueError):
        kind, own_id, *keys = path
        value: Any = store.record("step" if kind == "request" else kind, run_id, own_id)
        if kind == "request" and value:
            value = sent_messages(value, store.step)[0]
        for key in keys:
            value = value[int(key)] if isinstance(value, list) else value[key]
        if value is not None:
            return ContentPart(text_or_empty(value), (run_id, *path))
    raise Refusal(404, "There is no such value. Its run may have been pruned.")


def value_page(store: Store, request: web.Request) -> web.Response:
    piece = _stored(store, request)
    paged = Pagination(len(piece.text), VALUE_A_PAGE, request.query.get("page"))
    run_id, kind, own_id, *keys = map(str, piece.place)
    call = store.record(kind, run_id, own_id) if (kind, keys) == ("tool_call", ["result"]) else None
    return page("value.html", piece=piece, paged=paged, call=call and CallItem(call))


def _attachment(text: str, stem: str, suffix: str) -> web.Response:
    name = re.sub(r"[^A-Za-z0-9]+", "-", stem)[:60].strip("-")
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{name}{suffix}"'}
    return web.Response(text=text, content_type="text/plain", headers=headers)


def raw_value(store: Store, request: web.Request) -> web.Response:
    piece = _stored(store, request)
    return _attachment(piece.text, f"{piece.place[-1]}-{piece.place[2]}-value", ".txt")


def image(store: Store, request: web.Request) -> web.Response:
    url = _stored(store, request).text
    if media_type := values.image_type(url):
        with suppress(ValueError):
            body = base64.b64decode(url.partition(",")[2])
            return web.Response(body=body, content_type=media_type, headers=HEADERS)
    raise Refusal(404, "This value is not a PNG, JPEG, GIF or WebP image.")


def chat_file(store: Store, request: web.Request) -> web.Response:
    if (run := store.run(request.query.get("id", ""))) is None:
        raise Refusal(404, _NO_RUN)
    if (text := download.chat_text(run, store.step)) is None:
        raise Refusal(404, "The sender of this run recorded no conversation, so it has no chat file.")
    return _attachment(text, f"run-{run.summary.run_id[:8]}", ".chat")


def feedback(store: Store, request: web.Request, form: Mapping[str, str]) -> web.Response:
    run_id = request.query.get("id", "")
    if run_id not in store.run_ids(run_id, limit=1):
        raise Refusal(404, _NO_RUN)
    score, text = form.get("score"), form.get("text", "").replace("\r\n", "\n").strip()
    if score not in (None, "thumbs_up", "thumbs_down"):
        raise UsageError("`score` must be thumbs_up or thumbs_down.")
    # A change of mind replaces the thumb, and a note that is sent twice is stored once.
    thumb = {"type": "feedback", "run_id": run_id, "feedback_id": "viewer"}
    thumb["start_time"] = wire.format_time(time.time())
    records = [thumb | {"score": score}] if score else []
    if text or not score:
        text = mask_record(wire.check(thumb | {"text": text}))["text"]
        records.append(thumb | {"feedback_id": links.anchor("note", text), "text": text})
    store.add(records)
    back = links.url("/run", links.picked(request.query, "id", "failed", "find", "inside", "page"))
    return web.Response(status=303, headers={"Location": back + "#feedback" * bool(text)})
