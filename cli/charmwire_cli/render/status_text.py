"""A model's status as Juju's tables, as a summary, and as one line a unit."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from charmwire import cidrs, names
from charmwire.errors import NotFound
from charmwire.ports import Span
from charmwire.v1.reports_pb2 import (
    ApplicationStatus,
    ModelStatus,
    RelationStatus,
    StatusValue,
    StorageStatus,
    TieStatus,
    UnitStatus,
)
from charmwire.v1.ties_pb2 import Tie
from charmwire.version import JUJU_VERSION
from charmwire_cli import terminal
from charmwire_cli.juju import CLOUD
from charmwire_cli.render import offer_views, status_document, times

_VERSION_WIDTH = 15
_CONDITION_WIDTH = 60
_MOST_WITHDRAWALS = 10
# The columns that give way to the message when a table must fit a width, the first to go first.
_EXPENDABLE = ("SLA", "Cloud/Region", "AZ", "Channel", "Exposed", "Inst id", "Public address", "Charm", "Ports", "Base")


class _Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def tabular(
    status: ModelStatus, controller: str, *, relations: bool, storage: bool, utc: bool = False, width: int | None = None
) -> str:
    """Juju's status tables. One that is wider than `width` drops its empty and its least telling columns."""
    tables = [_model(status, controller, utc), _saas(status), _applications(status.applications), _units(status)]
    tables += [_machines(status), _ties(status), _offers(status)]
    if relations:
        tables.append(_relations(status.relations))
    if storage:
        tables.append(_storage(status))
    remarks = "\n".join(map(names.printable, (*_published(status), *_remarks(status))))
    return "\n\n".join(filter(None, (*(_text(table, width) for table in tables), remarks)))


def machines(status: ModelStatus) -> str:
    return _text(_machines(status))


def summary(status: ModelStatus) -> str:
    units = [unit for application in status.applications for unit in application.units]
    lines = [
        _tally("Machines", [machine.agent for machine in status.machines]),
        _tally("Units", [unit.workload for unit in units]),
        _tally("Agents", [unit.agent for unit in units]),
        _tally("Applications", [application.status for application in status.applications]),
        *([_tally("SAAS", [each.status for each in status.saas])] if status.saas else []),
    ]
    rows = [(each.name, each.status.current, _scale(each)) for each in status.applications]
    return "\n\n".join(filter(None, ("\n".join(lines), _text(_Table(("App", "Status", "Scale"), rows)))))


def oneline(status: ModelStatus) -> str:
    lines = []
    for unit in _nested_units(status):
        ports = f" {', '.join(unit.ports)}" if unit.ports else ""
        states = f"(agent:{unit.agent.current}, workload:{unit.workload.current})"
        lines.append(f"{'  ' if unit.principal else ''}- {unit.name}: {unit.address} {states}{ports}")
    return "\n".join(map(names.printable, lines))


def endpoint_names(relation: RelationStatus) -> list[str]:
    return [f"{end.application}:{end.endpoint.name}" for end in relation.ends]


def relation_state(relation: RelationStatus) -> str:
    """Such as "joined" or "suspended: over quota"."""
    return f"{relation.status}: {relation.message}" if relation.message else relation.status


def _text(table: _Table, width: int | None = None) -> str:
    if not table.rows:
        return ""
    columns = dict(zip(table.header, zip(*table.rows, strict=True), strict=True))
    if width:
        widths = {title: max(len(str(cell)) for cell in (title, *cells)) + 2 for title, cells in columns.items()}
        for title in (*(title for title, cells in columns.items() if not any(cells)), *_EXPENDABLE):
            if sum(map(widths.__getitem__, columns)) - 2 > width:
                columns.pop(title, None)
    return terminal.table(list(columns), zip(*columns.values(), strict=True))


def _model(status: ModelStatus, controller: str, utc: bool) -> _Table:
    header = ["Model", "Controller", "Cloud/Region", "Version", "SLA", "Timestamp"]
    row = [status.name, controller, CLOUD, JUJU_VERSION, "unsupported", times.clock(status.now, utc)]
    if status.status.current != "available":
        header, row = [*header, "Notes"], [*row, status.status.current]
    return _Table(header, [row])


def _saas(status: ModelStatus) -> _Table:
    rows = []
    for each in status.saas:
        store, _, url = each.url.rpartition(":")
        rows.append((each.name, each.status.current, store, url, each.status.message))
    return _Table(("SAAS", "Status", "Store", "URL", "Message"), rows)


def _offers(status: ModelStatus) -> _Table:
    rows = []
    for each in status.offers:
        cells = (each.name, each.application, each.charm, f"{each.revision:>3}", f"{each.active}/{each.connected}")
        rows += offer_views.endpoint_rows(cells, each.endpoints)
    return _Table(("Offer", "Application", "Charm", "Rev", "Connected", *offer_views.ENDPOINT_COLUMNS), rows)


def _applications(applications: Iterable[ApplicationStatus]) -> _Table:
    rows = []
    for each in applications:
        version = _clipped(each.workload_version, _VERSION_WIDTH)
        scale, revision, exposed = f"{_scale(each):>5}", f"{each.revision:>3}", "yes" if each.exposed else "no"
        state, message = each.status.current, each.status.message
        rows.append((each.name, version, state, scale, each.charm, each.channel, revision, exposed, message))
    return _Table(("App", "Version", "Status", "Scale", "Charm", "Channel", "Rev", "Exposed", "Message"), rows)


def _clipped(text: str, width: int) -> str:
    return f"{text[: width - 3]}..." if len(text) > width else text


def _scale(application: ApplicationStatus) -> str:
    ready = sum(unit.agent.current not in ("allocating", "lost") for unit in application.units)
    return str(ready) if ready == len(application.units) else f"{ready}/{len(application.units)}"


def _nested_units(status: ModelStatus) -> Iterator[UnitStatus]:
    subordinates = status_document.subordinates_by_principal(status)
    for application in status.applications:
        for unit in application.units:
            if not unit.principal:
                yield from (unit, *subordinates.get(unit.name, ()))


def _units(status: ModelStatus) -> _Table:
    units = list(_nested_units(status))
    # Each unit's own revision says something new only during a refresh.
    refreshing = any(unit.upgrading for unit in units)
    rows = [
        (
            f"{'  ' if unit.principal else ''}{unit.name}{'*' if unit.leader else ''}",
            unit.workload.current,
            unit.agent.current,
            "" if unit.principal else unit.machine,
            unit.address,
            _grouped_ports(unit.ports),
            *([f"{unit.revision:>3}"] if refreshing else []),
            _unit_message(unit),
        )
        for unit in units
    ]
    header = (
        "Unit",
        "Workload",
        "Agent",
        "Machine",
        "Public address",
        "Ports",
        *(["Rev"] if refreshing else []),
        "Message",
    )
    return _Table(header, rows)


def _unit_message(unit: UnitStatus) -> str:
    step = unit.agent.message.removesuffix(" hook") if unit.agent.current == "paused" else unit.hook
    return f"({step}) {unit.workload.message}" if step else unit.workload.message


def _grouped_ports(ports: Iterable[str]) -> str:
    by_protocol = collections.defaultdict(list)
    for port in ports:
        numbers, _, protocol = port.rpartition("/")
        by_protocol[protocol].append(numbers)
    return " ".join(f"{','.join(numbers)}/{protocol}".lstrip("/") for protocol, numbers in by_protocol.items())


def _machines(status: ModelStatus) -> _Table:
    rows = []
    for each in status.machines:
        instance, message = status_document.instance_id(each), each.agent.message or each.instance.message
        rows.append((each.name, each.agent.current, each.facts.address, instance, each.base, "", message))
    return _Table(("Machine", "State", "Address", "Inst id", "Base", "AZ", "Message"), rows)


def _ties(status: ModelStatus) -> _Table:
    rows = [
        (
            tie.unit,
            names.listing(tie.relations, 4),
            names.listing(tie.keys, 4),
            _clipped(tie.condition, _CONDITION_WIDTH),
            {Tie.HOLDING: "published", Tie.UNCHECKED: "unchecked"}.get(tie.state, "withdrawn"),
        )
        for unit in _nested_units(status)
        for tie in unit.ties
    ]
    return _Table(("Tied data of", "Relation", "Keys", "While", "State"), rows)


def _relations(relations: Iterable[RelationStatus]) -> _Table:
    rows = []
    for relation in relations:
        ends = endpoint_names(relation)
        kind = "peer" if len(ends) == 1 else "subordinate" if relation.container_scope else "regular"
        message = "" if relation.status == "joined" else relation_state(relation)
        rows.append((ends[0], ends[-1], relation.ends[0].endpoint.interface, kind, message))
    rows.sort(key=lambda row: names.natural(f"{row[0]} {row[1]}"))
    return _Table(("Integration provider", "Requirer", "Interface", "Type", "Message"), rows)


def storage_message(storage: StorageStatus) -> str:
    return "dying" if storage.dying else f"last used by {storage.last_unit}" if storage.last_unit else ""


def _storage(status: ModelStatus) -> _Table:
    rows = [
        (
            each.unit,
            each.name,
            "filesystem",
            each.location,
            f"{each.size_mib} MiB" if each.size_mib else "",
            each.status.current,
            storage_message(each),
        )
        for each in status.storage
    ]
    return _Table(("Storage Unit", "Storage ID", "Type", "Mountpoint", "Size", "Status", "Message"), rows)


def _published(status: ModelStatus) -> Iterator[str]:
    """Where exposed ports are reached, or why they are not."""
    for application in status.applications:
        if application.exposed and not application.exposed_endpoints:
            name = application.name
            yield f"{name} was only marked as exposed; `ctl expose {name}` publishes its ports"
    for unit in _nested_units(status):
        for port in unit.published:
            address = status_document.published_address(port)
            where = f"is published at {address}" if address else "is not published"
            whom = f" for {', '.join(port.cidrs)}" if address and tuple(port.cidrs) != cidrs.EVERYBODY else ""
            problem = f"{', and cannot be changed' if address else ''}: {port.problem}" if port.problem else ""
            yield f"{unit.name} {Span(port.protocol, port.first, port.last)} {where}{whom}{problem}"


def _remarks(status: ModelStatus) -> Iterator[str]:
    """What dying and waiting things wait for, why values are withdrawn, and where a failed hook's output is."""
    if status.status.message:
        prefix = "The model is being destroyed, " if status.status.current == "destroying" else ""
        yield prefix + status.status.message
    units = list(_nested_units(status))
    for subject, is_dying, blocker in (
        *((each.name, each.dying, each.waiting_for) for each in status.applications),
        *((each.name, each.dying, each.waiting_for) for each in status.saas),
        *((each.name, each.dying, each.waiting_for) for each in units),
        *((f"Relation {' '.join(endpoint_names(each))}", each.dying, each.waiting_for) for each in status.relations),
        *((f"Machine {each.name}", each.dying, each.waiting_for) for each in status.machines),
    ):
        if blocker:
            yield f"{subject} is {'dying, ' if is_dying else ''}waiting for {blocker}"
    for relation in status.relations:
        if relation.status in status_document.SUSPENDED:
            yield f"Relation {relation.id} ({' '.join(endpoint_names(relation))}) is {relation_state(relation)}"
    if ties := [tie for unit in units for tie in unit.ties]:
        yield from _withdrawals(ties, status.now)
    # One unit stands for its application, whose other units fail alike.
    remedies = {
        names.application_of(unit.name): text for unit in reversed(units) if (text := status_document.remedy(unit))
    }
    yield from sorted(remedies.values())
    if failed := next((unit for unit in units if unit.workload.current == "error"), None):
        yield f"`ctl why {failed.name}` shows the end of its failed hook's stderr"


def _withdrawals(ties: Sequence[TieStatus], now: float) -> Iterator[str]:
    from charmwire import conditions

    withdrawn = [tie for tie in ties if conditions.is_withdrawn(tie)]
    yield from (f"{tie.unit}: {conditions.summary(tie, now)}" for tie in withdrawn[:_MOST_WITHDRAWALS])
    if len(withdrawn) > _MOST_WITHDRAWALS:
        yield f"{len(withdrawn) - _MOST_WITHDRAWALS} more conditions do not hold; `ctl why UNIT` says why"


def _tally(title: str, values: Sequence[StatusValue]) -> str:
    counts = collections.Counter(value.current for value in values)
    parts = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    return f"{title + ':':13} {len(values)}" + (f" ({parts})" if parts else "")


def require_names(found: ModelStatus, patterns: Sequence[str]) -> None:
    """Raise if a name matched nothing. A mistyped one must not read as all clear, as an empty state does."""
    from charmwire import status_filters

    units = [unit for application in found.applications for unit in application.units]
    shown = [
        *(each.name for each in found.applications),
        *(each.name for each in found.machines),
        *(each.name for each in found.saas),
        *(each.name for each in found.offers),
        *(unit.name for unit in units),
        *(f"{names.application_of(unit.name)}/leader" for unit in units if unit.leader),
    ]
    wanted = status_filters.parse(patterns).names
    if unknown := [name for name in wanted if not status_filters.parse([name]).has_name(*shown)]:
        raise NotFound(f"nothing matches {names.listing(map(names.quote, unknown))}; `ctl status` shows what there is")
