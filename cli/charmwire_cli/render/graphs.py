"""A model's applications and relations as a picture. Arrows go from the requirer to the provider."""

from collections.abc import Iterator
from typing import NamedTuple

from charmwire import names
from charmwire.v1.reports_pb2 import ModelStatus, RelationStatus, StatusValue
from charmwire_cli import terminal
from charmwire_cli.render.status_text import endpoint_names

_FILLS = {
    "active": "#c8e6c9",
    "waiting": "#fff9c4",
    "maintenance": "#bbdefb",
    "blocked": "#ffe0b2",
    "error": "#ffcdd2",
}
_OTHER_FILL = "#eeeeee"
_LONGEST_MESSAGE = 60


class _Node(NamedTuple):
    name: str
    label: list[str]
    fill: str
    # It stands in for an application of another model.
    is_remote: bool


def text(status: ModelStatus) -> str:
    blocks = []
    for node in _nodes(status):
        edges = [edge for relation in status.relations for edge in _edges(relation, node.name)]
        width = max((len(endpoint) for endpoint, _ in edges), default=0)
        lines = ["  ".join(node.label)]
        for index, (endpoint, rest) in enumerate(edges, 1):
            lines.append(f"  {'└─' if index == len(edges) else '├─'} {endpoint:{width}} {rest}")
        blocks.append("\n".join(map(names.printable, lines)))
    return "\n\n".join(blocks)


def mermaid(status: ModelStatus) -> str:
    # An application may be called "end" or "graph", so ids are made up.
    nodes = _nodes(status)
    ids = {node.name: f"app{index}" for index, node in enumerate(nodes)}
    lines = ["flowchart LR"]
    for node in nodes:
        label = "<br/>".join(map(_for_mermaid, node.label))
        outline = ",stroke-dasharray:4" if node.is_remote else ""
        lines.append(f'  {ids[node.name]}["{label}"]')
        lines.append(f"  style {ids[node.name]} fill:{node.fill},color:#000000{outline}")
    for relation in _drawable(status, nodes):
        requirer, provider = (ids[relation.ends[index].application] for index in (-1, 0))
        arrow = "-->" if relation.status == "joined" else "-.->"
        lines.append(f'  {requirer} {arrow}|"{_for_mermaid(_edge_label(relation))}"| {provider}')
    return "\n".join(lines)


def dot(status: ModelStatus) -> str:
    lines = [f'digraph "{_for_dot(status.name)}" {{', "  rankdir=LR;", '  node [shape=box, style="rounded,filled"];']
    nodes = _nodes(status)
    for node in nodes:
        label = "\\n".join(map(_for_dot, node.label))
        outline = ', style="rounded,filled,dashed"' if node.is_remote else ""
        lines.append(f'  "{node.name}" [label="{label}", fillcolor="{node.fill}"{outline}];')
    for relation in _drawable(status, nodes):
        style = "" if relation.status == "joined" else ", style=dashed"
        edge = f'"{relation.ends[-1].application}" -> "{relation.ends[0].application}"'
        lines.append(f'  {edge} [label="{_for_dot(_edge_label(relation))}"{style}];')
    return "\n".join((*lines, "}"))


def _nodes(status: ModelStatus) -> list[_Node]:
    """The applications, the offers that the model consumes, and the consumers of its own."""
    nodes = [
        _node(each.name, each.status, terminal.count(len(each.units), "unit"), each.dying)
        for each in status.applications
    ]
    nodes += [_node(each.name, each.status, each.url, each.dying, is_remote=True) for each in status.saas]
    consumers = {
        end.application: each.offer for each in status.relations for end in each.ends if end.remote and each.offer
    }
    return nodes + [
        _Node(name, [name, f"[consumer of {offer}]"], _OTHER_FILL, True) for name, offer in consumers.items()
    ]


def _node(name: str, status: StatusValue, detail: str, dying: bool, is_remote: bool = False) -> _Node:
    message = status.message
    message = f"{message[: _LONGEST_MESSAGE - 3]}..." if len(message) > _LONGEST_MESSAGE else message
    label = [name, f"[{status.current}, {detail}{', dying' if dying else ''}]", *filter(None, [message])]
    return _Node(name, label, _FILLS.get(status.current, _OTHER_FILL), is_remote)


def _edges(relation: RelationStatus, application: str) -> Iterator[tuple[str, str]]:
    ends = endpoint_names(relation)
    for index, end in enumerate(relation.ends):
        if end.application == application:
            target = "<─> its peers" if len(ends) == 1 else f"──> {ends[0]}" if index else f"<── {ends[1]}"
            yield end.endpoint.name, f"{target}  ({_about(relation)})"


def _about(relation: RelationStatus) -> str:
    return relation.ends[0].endpoint.interface + ("" if relation.status == "joined" else f", {relation.status}")


def _edge_label(relation: RelationStatus) -> str:
    endpoints = dict.fromkeys(end.endpoint.name for end in reversed(relation.ends))
    return f"{' to '.join(endpoints)} ({_about(relation)})"


def _drawable(status: ModelStatus, nodes: list[_Node]) -> list[RelationStatus]:
    shown = {node.name for node in nodes}
    return [relation for relation in status.relations if all(end.application in shown for end in relation.ends)]


def _for_mermaid(label: str) -> str:
    return "".join(
        char if char.isalnum() or char in " ,.-_/()[]" else f"#{ord(char)};" for char in names.printable(label)
    )


def _for_dot(label: str) -> str:
    return names.printable(label).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
