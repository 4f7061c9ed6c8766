"""A model's status in the shape of Juju's JSON and YAML."""

import collections
from typing import TYPE_CHECKING, Any

from charmwire.errors import Reason
from charmwire.ports import Span
from charmwire.v1.exposure_pb2 import PublishedPort
from charmwire.v1.reports_pb2 import (
    ApplicationStatus,
    MachineStatus,
    ModelStatus,
    OfferStatus,
    RelationStatus,
    SaasStatus,
    StatusValue,
    StorageStatus,
    TieStatus,
    UnitStatus,
)
from charmwire.v1.ties_pb2 import Tie
from charmwire.version import JUJU_VERSION
from charmwire_cli import advice
from charmwire_cli.juju import CLOUD
from charmwire_cli.output import without_empty
from charmwire_cli.render import offer_views, times

if TYPE_CHECKING:
    from charmwire_host.home import Home

Document = dict[str, Any]

SUSPENDED = ("suspending", "suspended")


def charm_url(name: str, revision: int, store_url: str = "") -> str:
    return store_url or f"local:{name}-{revision}"


def subordinates_by_principal(status: ModelStatus) -> dict[str, list[UnitStatus]]:
    found = collections.defaultdict(list)
    for application in status.applications:
        for unit in application.units:
            if unit.principal:
                found[unit.principal].append(unit)
    return found


def remedy(unit: UnitStatus) -> str:
    """What to do about a hook that has failed for want of a real machine, if the unit has one."""
    hints = (hint for hint in unit.workload.hints if hint.reason == Reason.NEEDS_REAL_MACHINE)
    return next((advice.render(hint.text, hint.reason, hint.facts) for hint in hints), "")


class StatusDocument:
    def __init__(self, status: ModelStatus, controller: str, utc: bool = False, home: "Home | None" = None) -> None:
        self._home = home
        self._status = status
        self._controller = controller
        self._utc = utc
        self._subordinates = subordinates_by_principal(status)
        self._applications = {application.name for application in status.applications}
        self._local = {machine.name for machine in status.machines if not machine.traits.own_system}
        self._relations: dict[str, dict[str, list[Document]]] = collections.defaultdict(dict)
        for relation in status.relations:
            self._note(relation)

    def build(self) -> Document:
        status = self._status
        document = {
            "model": {
                "name": status.name,
                "type": "iaas",
                "controller": self._controller,
                "cloud": CLOUD,
                "version": JUJU_VERSION,
                "model-status": self._value(status.status),
                "sla": "unsupported",
            },
            "machines": {machine.name: self._machine(machine) for machine in status.machines},
            "applications": {each.name: self._application(each) for each in status.applications},
        }
        if status.saas:
            document["application-endpoints"] = {each.name: self._saas(each) for each in status.saas}
        if status.offers:
            document["offers"] = {each.name: _offer(each) for each in status.offers}
        if status.storage:
            document["storage"] = {"storage": self.storage()}
        document["controller"] = {"timestamp": times.clock(status.now, self._utc)}
        return document

    def storage(self) -> Document:
        return {each.name: self._storage(each) for each in self._status.storage}

    def _note(self, relation: RelationStatus) -> None:
        for end, other in zip(relation.ends, reversed(relation.ends), strict=True):
            entry = {
                "related-application": other.application,
                "interface": end.endpoint.interface,
                "scope": "container" if relation.container_scope else "global",
                "relation-id": relation.id,
                **without_empty({"status": relation.status if relation.status in SUSPENDED else ""}),
                **_life(relation),
            }
            self._relations[end.application].setdefault(end.endpoint.name, []).append(entry)

    def _value(self, value: StatusValue, **more: str) -> Document:
        since = times.since(value.since, self._utc)
        return without_empty({"current": value.current, "message": value.message, "since": since, **more})

    def _machine(self, machine: MachineStatus) -> Document:
        facts = machine.facts
        return without_empty(
            {
                "juju-status": self._value(machine.agent, version=JUJU_VERSION, life="dying" if machine.dying else ""),
                "hostname": facts.hostname,
                "dns-name": facts.address,
                "ip-addresses": [facts.address] if facts.address else None,
                "instance-id": instance_id(machine),
                "machine-status": self._value(machine.instance),
                "base": _base(machine.base),
                "constraints": " ".join(f"{key}={value}" for key, value in sorted(machine.constraints.items())),
                "hardware": f"arch={facts.architecture}" if facts.architecture else None,
                # Elsewhere the number would name some other process of this host.
                "agent-pid": facts.pid if machine.connected and not machine.traits.own_system else None,
                "network-interfaces": {
                    each.name: {
                        "ip-addresses": [address.partition("/")[0] for address in each.addresses],
                        "mac-address": each.mac_address,
                        "is-up": True,
                    }
                    for each in facts.interfaces
                },
                **_life(machine),
            }
        )

    def _application(self, application: ApplicationStatus) -> Document:
        return without_empty(
            {
                "charm": application.charm
                if application.store_url
                else charm_url(application.charm, application.revision),
                "base": _base(application.base),
                "charm-origin": "charmhub" if application.store_url else "local",
                "charm-name": application.charm,
                "charm-rev": application.revision,
                "charm-channel": application.channel,
                "charm-version": application.charm_version,
                "can-upgrade-to": application.can_upgrade_to,
                "exposed": application.exposed,
                "exposed-endpoints": {
                    name: {"expose-to-cidrs": list(each.cidrs)}
                    for name, each in sorted(application.exposed_endpoints.items())
                },
                **_life(application),
                "application-status": self._value(application.status),
                "relations": self._relations.get(application.name),
                "subordinate-to": [name for name in application.subordinate_to if name in self._applications],
                "units": {unit.name: self._unit(unit) for unit in application.units if not unit.principal},
                "version": application.workload_version,
                "endpoint-bindings": dict.fromkeys(("", *application.bindings), "alpha"),
            }
        )

    def _saas(self, saas: SaasStatus) -> Document:
        related = self._relations.get(saas.name, {})
        return without_empty(
            {
                "url": saas.url,
                "endpoints": offer_views.endpoints_document(saas.endpoints),
                "life": "alive",
                **_life(saas),
                "application-status": self._value(saas.status),
                "relations": {
                    endpoint: list(dict.fromkeys(each["related-application"] for each in entries))
                    for endpoint, entries in related.items()
                },
            }
        )

    def _unit(self, unit: UnitStatus) -> Document:
        return without_empty(
            {
                "workload-status": self._value(unit.workload, remedy=remedy(unit)),
                "juju-status": self._value(unit.agent, version=JUJU_VERSION, life="dying" if unit.dying else ""),
                "leader": unit.leader or None,
                "charm-rev": unit.revision,
                "upgrading-from": charm_url(unit.charm, unit.revision, unit.store_url) if unit.upgrading else None,
                "machine": None if unit.principal else unit.machine,
                "open-ports": list(unit.ports),
                "published-ports": {
                    str(Span(each.protocol, each.first, each.last)): without_empty(
                        {"address": published_address(each), "cidrs": list(each.cidrs), "message": each.problem}
                    )
                    for each in unit.published
                },
                "public-address": unit.address,
                **_life(unit),
                "tied-data": [tie_document(tie, self._utc) for tie in unit.ties],
                "subordinates": {each.name: self._unit(each) for each in self._subordinates.get(unit.name, ())},
            }
        )

    def _storage(self, storage: StorageStatus) -> Document:
        attachment = without_empty({"machine": storage.machine, "location": self._location(storage), "life": "alive"})
        return without_empty(
            {
                "kind": "filesystem",
                "life": "dying" if storage.dying else "alive",
                "status": self._value(storage.status),
                "persistent": False,
                "attachments": {"units": {storage.unit: attachment}} if storage.unit else None,
                "last-unit": storage.last_unit,
            }
        )

    def _location(self, storage: StorageStatus) -> str:
        """A local machine mounts nothing, so its storage stays in the home whatever the charm asks."""
        is_local = storage.machine in self._local
        if is_local and self._home and (path := self._home.storage(self._status.uuid) / storage.name).is_dir():
            return str(path)
        return storage.location


def _offer(offer: OfferStatus) -> Document:
    return {
        "application": offer.application,
        "charm": charm_url(offer.charm, offer.revision, offer.store_url),
        "total-connected-count": offer.connected,
        "active-connected-count": offer.active,
        "endpoints": offer_views.endpoints_document(offer.endpoints),
    }


def tie_document(tie: TieStatus, utc: bool = False) -> Document:
    return without_empty(
        {
            "keys": list(tie.keys),
            "relations": list(tie.relations),
            "condition": tie.condition,
            "state": Tie.State.Name(tie.state).lower(),
            "since": times.since(tie.since, utc),
            "reason": tie.reason,
        }
    )


def published_address(port: PublishedPort) -> str:
    """Such as 192.0.2.7:80, or 192.0.2.7:8000-8010 for a range. Empty if it has none."""
    host = f"[{port.host}]" if ":" in port.host else port.host
    last = f"-{port.host_port + port.last - port.first}" if port.last > port.first else ""
    return f"{host}:{port.host_port}{last}" if port.host_port else ""


def instance_id(machine: MachineStatus) -> str:
    return machine.instance_id or (f"{machine.provider}-{machine.name}" if machine.facts.address else "pending")


def _life(thing: ApplicationStatus | UnitStatus | MachineStatus | RelationStatus | SaasStatus) -> Document:
    return without_empty({"life": "dying" if thing.dying else "", "waiting-for": thing.waiting_for})


def _base(base: str) -> Document | None:
    name, _, channel = base.partition("@")
    return {"name": name, "channel": channel} if base else None
