"""Templates, static files, and the headers that go with them."""

import re
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

import jinja2
from aiohttp import web

from byref.observatory.pages import call_inputs, flow, formats, links, markdown, values
from byref.record.store import metadata
from byref.record.store.entries import UNNAMED
from byref.record.values import as_text

_FOLDER = Path(__file__).parent
_STATIC_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' blob:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types page",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

# These would hide text or reorder it: control characters, overrides of direction, and Unicode's tags.
_INVISIBLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]")


@cache
def static_files() -> dict[str, tuple[bytes, str]]:
    """The body and the media type, by name."""
    paths = [path for path in (_FOLDER / "static").iterdir() if path.suffix in _STATIC_TYPES]
    return {path.name: (path.read_bytes(), _STATIC_TYPES[path.suffix]) for path in paths}


@cache
def _static_url(name: str) -> str:
    """It changes with the file, so that a browser may keep each for good."""
    return f"/static/{name}?{blake2b(static_files()[name][0], digest_size=6).hexdigest()}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (
        formats.ago,
        formats.clip,
        formats.dollars,
        formats.duration,
        formats.exact_dollars,
        formats.failure_share,
        formats.headline,
        formats.iso,
        formats.name_list,
        formats.short_name,
    ):
        environment.filters[function.__name__] = function
    environment.filters |= {"amount": formats.count, "plural": formats.plural, "percent": formats.percent}
    environment.filters["as_text"] = as_text
    environment.globals |= {"static": _static_url, "links": links, "url": links.url}
    environment.globals |= {"values": values, "flow": flow, "markdown": markdown.render}
    environment.globals |= {"metadata_pairs": metadata.pairs, "UNNAMED": UNNAMED}
    environment.globals["inputs_of"] = call_inputs.inputs_of
    return environment


def page(template: str, /, http_status: int = 200, **context: Any) -> web.Response:
    html = _environment().get_template(template).render(context)
    html = _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], html)
    body = html.encode("utf-8", "backslashreplace")
    return web.Response(
        body=body, status=http_status, content_type="text/html", charset="utf-8", headers=HEADERS
    )


def error_page(status: int, title: str, text: str) -> web.Response:
    return page("error.html", status, status=status, title=title, text=text)
