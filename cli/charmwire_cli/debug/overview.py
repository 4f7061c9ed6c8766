"""A model in the user's terms: applications with their units, then relations."""

from collections.abc import Iterator

from charmwire import names
from charmwire.v1.reports_pb2 import ModelStatus, UnitStatus
from charmwire_cli.render.status_text import endpoint_names


def lines(status: ModelStatus) -> list[str]:
    return [*map(names.printable, _lines(status))] or ["The model is empty."]


def _lines(status: ModelStatus) -> Iterator[str]:
    width = max((len(unit.name) + 1 for application in status.applications for unit in application.units), default=0)
    for application in status.applications:
        dying = ", dying" * application.dying
        yield f"{application.name}  (charm {application.charm}, revision {application.revision}{dying})"
        for unit in application.units:
            yield f"  {unit.name + '*' * unit.leader:{width}}  {unit.workload.current:11}  {_doing(unit)}".rstrip()
    for relation in status.relations:
        ends = endpoint_names(relation)
        joined = f"{ends[1]} -> {ends[0]}" if len(ends) > 1 else f"{ends[0]} (peers)"
        yield f"relation {relation.id}  {joined}{'' if relation.status == 'joined' else f'  {relation.status}'}"


def _doing(unit: UnitStatus) -> str:
    match unit.agent.current:
        case "idle" | "error":
            return unit.workload.message
        case "paused":
            return f"PAUSED {unit.agent.message}"
    return unit.agent.message or unit.agent.current
