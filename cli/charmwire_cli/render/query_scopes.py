"""The fields that a `wait-for` query can name, under Juju's names."""

import json
from collections.abc import Iterable

from charmwire import names
from charmwire.v1.reports_pb2 import ApplicationStatus, MachineStatus, ModelStatus, UnitStatus
from charmwire_cli.render.query import Fields, Scope
from charmwire_cli.render.status_document import charm_url

GOALS = {
    "application": 'life=="alive" && status=="active"',
    "unit": 'life=="alive" && workload-status=="active"',
    "machine": 'life=="alive" && status=="started"',
    "model": 'life=="alive" && status=="available"',
}


def _life(is_dying: bool) -> str:
    return "dying" if is_dying else "alive"


def _unit(unit: UnitStatus) -> Scope:
    return {
        "name": unit.name,
        "life": _life(unit.dying),
        "workload-status": unit.workload.current,
        "workload-message": unit.workload.message,
        "agent-status": unit.agent.current,
        "application": names.application_of(unit.name),
        "charm-url": charm_url(unit.charm, unit.revision),
        "public-address": unit.address,
        "private-address": unit.address,
        "machine-id": unit.machine,
        "principal": unit.principal,
        "subordinate": bool(unit.principal),
        "leader": unit.leader,
    }


def _machine(machine: MachineStatus) -> Scope:
    return {
        "id": machine.name,
        "life": _life(machine.dying),
        "status": machine.agent.current,
        "agent-status": machine.agent.current,
        "instance-status": machine.instance.current,
        "base": machine.base,
    }


def _application(application: ApplicationStatus, machines: Iterable[MachineStatus]) -> Scope:
    hosts = {unit.machine for unit in application.units}
    return {
        "name": application.name,
        "life": _life(application.dying),
        "status": application.status.current,
        "exposed": application.exposed,
        "charm-url": charm_url(application.charm, application.revision),
        "subordinate": application.subordinate,
        "workload-version": application.workload_version,
        "units": [_unit(unit) for unit in application.units],
        "machines": [_machine(machine) for machine in machines if machine.name in hosts],
    }


def _model(model: ModelStatus) -> Scope:
    applications = [_application(application, model.machines) for application in model.applications]
    return {
        "name": model.name,
        "life": _life(model.status.current == "destroying"),
        "status": model.status.current,
        "is-controller": False,
        "applications": applications,
        "units": [unit for application in applications for unit in application["units"]],
        "machines": [_machine(machine) for machine in model.machines],
    }


_BLANKS = {
    "application": _application(ApplicationStatus(), ()),
    "unit": _unit(UnitStatus()),
    "machine": _machine(MachineStatus()),
    "model": _model(ModelStatus()),
}
FIELDS: Fields = {
    kind: {field: {str: "text", bool: "boolean"}.get(type(value), f"[{field[:-1]}]") for field, value in blank.items()}
    for kind, blank in _BLANKS.items()
}


def find(status: ModelStatus, kind: str, name: str) -> Scope | None:
    match kind:
        case "application":
            found = (_application(each, status.machines) for each in status.applications if each.name == name)
        case "unit":
            found = (_unit(unit) for each in status.applications for unit in each.units if unit.name == name)
        case "machine":
            found = (_machine(each) for each in status.machines if each.name == name)
        case _:
            return _model(status)
    return next(found, None)


def absent(kind: str, name: str) -> Scope:
    """What a query sees of a thing that has gone, or is yet to come."""
    return {**_BLANKS[kind], "name": name, "id": name, "life": "dead"}


def describe(scope: Scope) -> str:
    if scope["life"] == "dead":
        return "it does not exist"
    fields = (field for field in scope if field == "life" or field.endswith(("status", "message")))
    return names.printable(" ".join(f"{field}={json.dumps(scope[field], ensure_ascii=False)}" for field in fields))
