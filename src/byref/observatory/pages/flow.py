"""The data-flow graph: which result fed which argument, laid out from left to right. No I/O.

A call stands one column right of its last source. An edge that skips a column is given a lane through it,
so that no edge runs under a node. Text is monospaced, which lets sizes be known without a browser.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from byref.observatory.pages.formats import clip, short_name
from byref.observatory.pages.items import ArgumentSource, CallItem, Count
from byref.observatory.pages.run_view import StoryView

CHARACTER = 7.25  # the width of one character, in pixels
HEAD, ROW, LANE = 28, 20, 2  # heights
GAP_X, GAP_Y, MARGIN = 68, 14, 4
MAX_PORTS = 8


class ArgumentLabel(NamedTuple):
    """An argument, with the reference that it was given."""

    argument: str
    reference: str
    source: "Node | None"
    href: str
    via: "Node | None" = None  # the source, or its lane in the column before


@dataclass(eq=False)
class Node:
    ref: str = ""
    name: str = ""
    state: str = "lane"  # a call's, or "outside" for a source that is no call of this page
    href: str = ""
    key: str = ""
    ports: list[ArgumentLabel] = field(default_factory=list)
    counts: list[Count] = field(default_factory=list)  # of its child calls, a row each
    before: "Node | None" = None  # for a lane, the node or lane on its left
    is_source: bool = False
    column: int = 0
    x: float = 0
    y: float = 0
    width: float = 0

    @property
    def height(self) -> float:
        rows = len(self.ports) + len(self.counts)
        return LANE if self.state == "lane" else HEAD + ROW * rows + 6 * bool(rows)

    @property
    def sender(self) -> float:
        return self.y + min(HEAD, self.height) / 2


class Edge(NamedTuple):
    path: str
    source: Node
    target: Node


class Graph(NamedTuple):
    nodes: list[Node]
    edges: list[Edge]
    width: int
    height: int


def port_height(index: int) -> float:
    return HEAD + ROW * (index + 0.5) + 3


def lay_out(calls: list[CallItem], view: StoryView) -> Graph | None:
    """The graph of those calls that took or gave a reference or had child calls, or None if none did."""
    nodes = _nodes(calls, view)
    if not any(node.ports or node.counts for node in nodes):
        return None
    columns: defaultdict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        columns[node.column].append(node)

    lanes: dict[tuple[Node, int], Node] = {}
    for node in nodes:
        for index, port in enumerate(node.ports):
            if (via := port.source) is None:
                continue
            source, via.is_source = via, True
            for column in range(source.column + 1, node.column):
                if (source, column) not in lanes:
                    lanes[source, column] = Node(before=via)
                    columns[column].append(lanes[source, column])
                via = lanes[source, column]
            node.ports[index] = port._replace(via=via)

    x: float = MARGIN
    for number in sorted(columns):
        x += _place(columns[number], x) + GAP_X
    edges = [
        Edge(_path(port.via, node, port_height(index)), port.source, node)
        for node in nodes
        for index, port in enumerate(node.ports)
        if port.via and port.source
    ]
    bottom = max(node.y + node.height for column in columns.values() for node in column)
    return Graph(nodes, edges, round(x - GAP_X + 2 * MARGIN), round(bottom + MARGIN))


def _nodes(calls: list[CallItem], view: StoryView) -> list[Node]:
    nodes: dict[object, Node] = {}
    for call in calls:
        if not (call.sources or call.users or call.children):
            continue
        node = Node(clip(call.ref, 12), short_name(call.name, 28), call.state, view.href(call), call.anchor)
        if call.children:
            node.name = f"{node.name} {short_name(call.child_tool, 28)}".rstrip()
            node.counts = call.counts[:MAX_PORTS]
        shown = call.sources if len(call.sources) <= MAX_PORTS else call.sources[: MAX_PORTS - 1]
        for origin in shown:
            href = view.source_href(origin)
            source = nodes.get(origin.call) or nodes.setdefault(
                (origin.name, href), _outside(origin, href, f"outside-{len(nodes)}")
            )
            node.ports.append(
                ArgumentLabel(clip(origin.argument, 18), clip(origin.reference, 24), source, href)
            )
            node.column = max(node.column, source.column + 1)
        if hidden := len(call.sources) - len(shown):
            node.ports.append(ArgumentLabel(f"and {hidden:,} more", "", None, node.href))
        nodes[call] = node

    # A node without sources moves right, next to the first call that uses it.
    first_use: dict[Node, int] = {}
    for node in nodes.values():
        for port in node.ports:
            if port.source and not port.source.ports:
                first_use[port.source] = min(first_use.get(port.source, node.column), node.column)
    for node, column in first_use.items():
        node.column = column - 1
    return list(nodes.values())


def _outside(origin: ArgumentSource, href: str, key: str) -> Node:
    name = origin.call.name if origin.call else "given value" if origin.is_given else "earlier result"
    return Node(clip(origin.name, 20), short_name(name, 28), "outside", href, key)


def _place(column: list[Node], x: float) -> float:
    """Put each node as level with its sources as the nodes above it allow. Returns the column's width."""

    wishes = {node: node.before.sender - LANE / 2 for node in column if node.before}
    for node in column:
        node.ports.sort(key=lambda port: port.via.sender if port.via else inf)  # so that edges do not cross
        if level := [port.via.sender - port_height(i) for i, port in enumerate(node.ports) if port.via]:
            wishes[node] = sum(level) / len(level)
    lines = [len(node.ref) + len(node.name) + 4 for node in column]
    lines += [len(port.argument) + len(port.reference) + 2 for node in column for port in node.ports]
    lines += [len(count.text) for node in column for count in node.counts]
    width = round(max(*lines, 18) * CHARACTER) + 24
    free: float = MARGIN
    for node in sorted(column, key=lambda node: wishes.get(node, inf) + node.height / 2):
        node.x, node.y, node.width = x, round(max(free, wishes.get(node, free))), width
        free = node.y + node.height + GAP_Y
    return width


def _path(via: Node, target: Node, height: float) -> str:
    """From the target's port leftwards, along the lanes, to the source."""
    x, y = target.x, target.y + height
    path = f"M{x:g} {y:g}"
    node: Node | None = via
    while node:
        right = node.x + node.width
        middle = (x + right) / 2
        path += f"C{middle:g} {y:g} {middle:g} {node.sender:g} {right:g} {node.sender:g}"
        path += f"H{node.x:g}" if node.before else ""
        x, y, node = node.x, node.sender, node.before
    return path
