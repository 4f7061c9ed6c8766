"""A model's applications and relations as a picture. Arrows go from the requirer to the provider."""

from collections.abc import Iterator

from charmwire import names
from charmwire.v1.reports_pb2 import ApplicationStatus, ModelStatus, RelationStatus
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


def text(status: ModelStatus) -> str:
    blocks = []
    for application in status.applications:
        edges = [edge for relation in status.relations for edge in _edges(relation, application.name)]
        width = max((len(endpoint) for endpoint, _ in edges), default=0)
        lines = ["  ".join(_label(application))]
        for index, (endpoint, rest) in enumerate(edges, 1):
            lines.append(f"  {'└─' if index == len(edges) else '├─'} {endpoint:{width}} {rest}")
        blocks.append("\n".join(map(names.printable, lines)))
    return "\n\n".join(blocks)


def mermaid(status: ModelStatus) -> str:
    # An application may be called "end" or "graph", so ids are made up.
    ids = {application.name: f"app{index}" for index, application in enumerate(status.applications)}
    lines = ["flowchart LR"]
    for application in status.applications:
        label = "<br/>".join(map(_for_mermaid, _label(application)))
        lines.append(f'  {ids[application.name]}["{label}"]')
        lines.append(f"  style {ids[application.name]} fill:{_fill(application)},color:#000000")
    for relation in _drawable(status):
        requirer, provider = (ids[relation.ends[index].application] for index in (-1, 0))
        arrow = "-->" if relation.status == "joined" else "-.->"
        lines.append(f'  {requirer} {arrow}|"{_for_mermaid(_edge_label(relation))}"| {provider}')
    return "\n".join(lines)


def dot(status: ModelStatus) -> str:
    lines = [f'digraph "{_for_dot(status.name)}" {{', "  rankdir=LR;", '  node [shape=box, style="rounded,filled"];']
    for application in status.applications:
        label = "\\n".join(map(_for_dot, _label(application)))
        lines.append(f'  "{application.name}" [label="{label}", fillcolor="{_fill(application)}"];')
    for relation in _drawable(status):
        style = "" if relation.status == "joined" else ", style=dashed"
        edge = f'"{relation.ends[-1].application}" -> "{relation.ends[0].application}"'
        lines.append(f'  {edge} [label="{_for_dot(_edge_label(relation))}"{style}];')
    return "\n".join((*lines, "}"))


def _label(application: ApplicationStatus) -> list[str]:
    message = application.status.message
    message = f"{message[: _LONGEST_MESSAGE - 3]}..." if len(message) > _LONGEST_MESSAGE else message
    state = f"{application.status.current}, {terminal.count(len(application.units), 'unit')}"
    return [application.name, f"[{state}{', dying' if application.dying else ''}]", *filter(None, [message])]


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


def _drawable(status: ModelStatus) -> list[RelationStatus]:
    shown = {application.name for application in status.applications}
    return [relation for relation in status.relations if all(end.application in shown for end in relation.ends)]


def _fill(application: ApplicationStatus) -> str:
    return _FILLS.get(application.status.current, _OTHER_FILL)


def _for_mermaid(label: str) -> str:
    return "".join(
        char if char.isalnum() or char in " ,.-_/()[]" else f"#{ord(char)};" for char in names.printable(label)
    )


def _for_dot(label: str) -> str:
    return names.printable(label).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
