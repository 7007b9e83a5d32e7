"""Reads the viewer's pages without a browser."""

from html.parser import HTMLParser
from urllib.parse import urlencode

from yarl import URL

from byref.record.store.store import Store


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, attributes, []

    def __getitem__(self, name):
        return self.attributes[name]

    @property
    def raw_text(self):
        return "".join(child if isinstance(child, str) else child.raw_text for child in self.children)

    @property
    def text(self):
        return " ".join(self.raw_text.split())

    def walk(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.walk()

    def all(self, selector):
        """Descendants by a selector such as `#flow g.node.error a`."""
        first, _, rest = selector.partition(" ")
        tag, *classes = first.split(".")
        found = [
            element
            for element in self.walk()
            if tag in ("", element.tag, f"#{element.attributes.get('id')}")
            and set(classes) <= set(element.attributes.get("class", "").split())
        ]
        return [*dict.fromkeys(inner for each in found for inner in each.all(rest))] if rest else found

    def one(self, selector):
        [element] = self.all(selector)
        return element

    def texts(self, selector):
        return [element.text for element in self.all(selector)]

    def link(self, text):
        return next(a["href"] for a in self.all("a") if text in a.text and "href" in a.attributes)


class _Parser(HTMLParser):
    """Stricter than a browser: each element has to be closed, and in order."""

    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_startendtag(self, tag, attributes):
        self.open[-1].children.append(Element(tag, dict(attributes)))

    def handle_starttag(self, tag, attributes):
        self.handle_startendtag(tag, attributes)
        if tag not in ("meta", "link", "img", "input"):
            self.open.append(self.open[-1].children[-1])

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(html):
    parser = _Parser()
    parser.feed(html)
    [document] = parser.open
    return document


class Site:
    def __init__(self, client, store):
        self.client, self.store = client, store

    def take_local_records(self):
        """What this process has recorded, which a store on PostgreSQL does not see by itself."""
        with Store() as local:
            if local.name != self.store.name:
                local.copy_to(self.store)

    async def fetch(self, target, status=200, /, **query):
        target = f"{target}?{urlencode(query, doseq=True)}" if query else target.partition("#")[0]
        response = await self.client.get(URL(target, encoded=True))
        await response.read()
        assert response.status == status, target
        return response

    async def page(self, target, status=200, /, **query):
        return parse(await (await self.fetch(target, status, **query)).text())

    def newest_id(self):
        self.take_local_records()
        return next(run.run_id for run in self.store.runs().runs if not run.parent_run_id)

    async def newest(self):
        return await self.page("/run", id=self.newest_id())

    async def crawl(self, start):
        """Every page that links lead to. All of them, and all images and downloads, have to answer."""
        pages, waiting, seen = {}, [start], {start}
        while waiting:
            response = await self.fetch(target := waiting.pop())
            if response.content_type == "text/html":
                page = pages[target] = parse(await response.text())
                # Each order and each period of each list would multiply the pages.
                variations = {*page.all(".period a"), *page.all("th a")}
                for element in page.walk():
                    found = (element.attributes.get("href") or element.attributes.get("src") or "").split(
                        "#"
                    )[0]
                    assert found == "" or (found[0] == "/" and found[1:2] != "/"), found
                    if found and found not in seen and element not in variations:
                        seen.add(found)
                        waiting.append(found)
        return pages
