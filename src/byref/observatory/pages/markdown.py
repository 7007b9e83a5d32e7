"""A model's answer as HTML. HTML in it stays text, and nothing in it makes a browser load anything."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from markupsafe import Markup

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_CELLS = 20_000  # Short rows are filled up, so a small text can describe a huge table.

_SIGNS = re.compile(r"[*_`|~]|\]\(|<(?:http|mailto)|^\s*(?:[-+#>=]|\d+[.)]\s)", re.MULTILINE)
_FULL_URL = re.compile(r"(?i)https?://|mailto:")
_PLAIN_TOKENS = {"paragraph_open", "paragraph_close", "inline", "text", "softbreak"}


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    class WithFullLinksOnly(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return bool(_FULL_URL.match(url))

    # Without its rule, an image is a link. A link's definition would be text that the page does not show.
    parser = WithFullLinksOnly("commonmark", {"html": False, "breaks": True})
    return parser.enable(["table", "strikethrough"]).disable(["image", "reference"])


@lru_cache(maxsize=256)  # An open page asks again and again.
def render(text: str) -> Markup | None:
    """None if the text has no formatting, or too large a table."""
    lines = text.splitlines()
    if not _SIGNS.search(text) or len(lines) * max(line.count("|") for line in lines) > MAX_CELLS:
        return None
    parser = _parser()
    blocks = parser.parse(text)
    tokens = [token for block in blocks for token in (block, *(block.children or ()))]
    if all(token.type in _PLAIN_TOKENS for token in tokens):
        return None
    for token in tokens:
        _fit_to_the_page(token)
    return Markup(parser.renderer.render(blocks, parser.options, {}))


def _fit_to_the_page(token: "Token") -> None:
    if token.type.startswith("heading_"):  # The page has its own headings, down to the third level.
        token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
    elif token.type == "link_open":
        href = token.attrs["href"]
        token.attrs = {"href": href, "title": href, "rel": "noreferrer", "target": "_blank"} if href else {}
    elif style := token.attrs.pop("style", None):  # The content security policy admits none.
        token.attrs["class"] = str(style).replace("text-align:", "align-")
