"""A model's status, with the values that Juju derives."""

from collections.abc import Container, Iterator, Sequence

from charmwire import machine_kinds, names, status_filters
from charmwire.errors import Reason
from charmwire.ports import Span
from charmwire.state import queries, tables
from charmwire.state.snapshot import Snapshot, State
from charmwire.status_filters import StatusFilter
from charmwire.uniter import next_step
from charmwire.v1.charm_pb2 import StorageSpec
from charmwire.v1.common_pb2 import Hint
from charmwire.v1.exposure_pb2 import Publication
from charmwire.v1.records_pb2 import (
    Application,
    Machine,
    Offer,
    PortRange,
    Ports,
    Presence,
    Relation,
    RemoteApplication,
    Storage,
    Unit,
    WorkloadStatus,
)
from charmwire.v1.reports_pb2 import (
    ApplicationStatus,
    MachineStatus,
    ModelStatus,
    RelationStatus,
    StatusValue,
    StorageStatus,
    UnitStatus,
)
from charmwire.v1.steps_pb2 import Progress
from charmwire_controller.model import links
from charmwire_controller.views import conditions, confinement, offers, tied, workload
from charmwire_controller.views.pacing import Slices

_SILENT = "agent is not communicating with the server"

_RESTORED = Hint(text="Hooks are held after a restore", reason=Reason.RESTORE_HOLD)


async def of_live_model(live: Snapshot, now: float, patterns: Sequence[str] = ()) -> ModelStatus:
    """The status as of this moment. For a large model, other calls are served while it is worked out."""
    status, slices = ModelStatus(), Slices()
    with live.pinned() as state:
        for _ in _fill(status, state, now, patterns):
            await slices.pause()
    return status


def of_model(state: State, now: float, patterns: Sequence[str] = ()) -> ModelStatus:
    status = ModelStatus()
    for _ in _fill(status, state, now, patterns):
        pass
    return status


def _fill(status: ModelStatus, state: State, now: float, patterns: Sequence[str]) -> Iterator[None]:
    """Build a status from scratch, yielding after each small piece. `projection` keeps the same up to date."""
    wanted = status_filters.parse(patterns)
    status.CopyFrom(frame(state, wanted))
    status.now = now
    shown: dict[str, list[Unit]] = {}
    worst: dict[int, tuple[int, int, Unit]] = {}
    for unit in sorted(state.all(Unit), key=lambda unit: names.unit_number(unit.name)):
        if shows_unit(wanted, state, unit, now):
            shown.setdefault(names.application_of(unit.name), []).append(unit)
        rank = (workload.STATES.index(workload.unit_status(state, unit).state), unit.id, unit)
        worst[unit.application_id] = min(rank, worst.get(unit.application_id, rank))
        yield
    values = {}
    for each in state.all(Application):
        values[each.id] = workload.application_status(state, each, [worst[each.id][2]] if each.id in worst else [])
        if picks_application(wanted, each, values[each.id]):
            shown.setdefault(each.name, [])
        yield
    for name in sorted(shown, key=names.natural):
        if application := queries.newest_application(state, name):
            entry = status.applications.add()
            for unit in shown[name]:
                entry.units.append(of_unit(state, unit, now))
                yield
            entry.MergeFrom(of_application(state, application, values[application.id], shown[name], entry.units))
    for machine in sorted(state.all(Machine), key=lambda each: int(each.name)):
        if shows_machine(wanted, state, machine, now):
            status.machines.append(of_machine(state, machine))
        yield
    for relation in sorted(state.all(Relation), key=lambda each: each.id):
        if shows_relation(wanted, relation, shown):
            status.relations.append(of_relation(state, relation))
        yield
    for storage in sorted(state.all(Storage), key=lambda each: names.natural(each.name)):
        if shows_storage(wanted, state, storage, now):
            status.storage.append(of_storage(state, storage))
        yield


def frame(state: State, wanted: StatusFilter) -> ModelStatus:
    """All of a status but the time, and its applications, machines, relations and storage. Short lists belong here."""
    model = queries.model(state)
    status = ModelStatus(name=model.name, uuid=model.uuid)
    if queries.is_dying(model):
        status.status.CopyFrom(
            _value("destroying", f"waiting for {conditions.model_blocker(state)}", model.removal.since)
        )
    elif queries.restore_gate(state):
        status.status.CopyFrom(_value("available", _RESTORED.text, model.created))
        status.status.hints.append(_RESTORED)
    else:
        status.status.CopyFrom(_value("available", "", model.created))
    for offer in sorted(state.all(Offer), key=lambda each: names.natural(each.name)):
        if wanted.has_name(offer.name, offer.application):
            status.offers.append(offers.of_offer(state, offer))
    for saas in sorted(state.all(RemoteApplication), key=lambda each: names.natural(each.name)):
        if offers.is_shown(state, saas) and _picks_saas(wanted, state, saas):
            status.saas.append(offers.of_saas(state, saas))
    return status


def _picks_saas(wanted: StatusFilter, state: State, saas: RemoteApplication) -> bool:
    if wanted.has_name(saas.name) or saas.status.state in wanted.states:
        return True
    relations = state.find(tables.RELATIONS_OF_APPLICATION, saas.id)
    return any(wanted.has_name(links.side(each).local.application) for each in relations)


def of_unit(state: State, unit: Unit, now: float) -> UnitStatus:
    progress = queries.progress(state, unit)
    wanted = queries.application_of(state, unit).charm
    charm = progress.charm if progress.HasField("charm") else wanted
    ports = state.get(Ports, unit.name)
    publication = state.get(Publication, unit.machine) or Publication()
    dying = queries.is_dying(unit)
    blocker, hints = conditions.unit_blocker(state, unit, now) if dying else ("", [])
    shown = workload_value(workload.unit_status(state, unit))
    if shown.current == "error":  # Beside the message, which scripts expect to be Juju's.
        shown.hints.extend(confinement.hints(state, unit))
    return UnitStatus(
        name=unit.name,
        workload=shown,
        agent=_agent_value(state, unit, progress, now),
        leader=queries.is_leader(state, unit),
        machine=unit.machine,
        address=queries.facts(state, unit.machine).address,
        ports=_port_names(ports.ranges) if ports else (),
        published=[each for each in publication.ports if each.unit == unit.name],
        principal=unit.principal,
        charm=charm.origin.store.name or charm.name,
        revision=charm.revision,
        store_url=queries.store_url(charm, charm.revision),
        upgrading=charm != wanted,
        workload_version=_workload_version(state, unit.id),
        hook=progress.running.step.hook or progress.pause.step.hook,
        dying=dying,
        waiting_for=blocker,
        hints=hints,
        ties=tied.of_unit(state, unit),
    )


def of_machine(state: State, machine: Machine) -> MachineStatus:
    presence = state.get(Presence, machine.name)
    instance = _value("running", machine.problem, machine.created)
    if presence and presence.connected:
        agent = _value("started", "", presence.since)
    elif presence:
        stopped = queries.is_dying(machine) and not state.has(tables.UNITS_ON_MACHINE, machine.name)
        agent = _value("stopped" if stopped else "down", machine.problem or _SILENT * (not stopped), presence.since)
    else:
        message = machine.problem or machine.progress
        agent = _value("error" if machine.problem else "pending", message, machine.created)
        instance = _value("provisioning error" if machine.problem else "allocating", message, machine.created)
    facts = queries.facts(state, machine.name)
    return MachineStatus(
        name=machine.name,
        agent=agent,
        instance=instance,
        facts=facts,
        connected=bool(presence and presence.connected),
        base=facts.base or machine.base,
        constraints=machine.constraints,
        kind=machine_kinds.api_kind(machine.traits),
        provider=machine.provider,
        traits=machine.traits,
        instance_id=machine.instance_id,
        runs_controller=bool(machine.controller),
        dying=queries.is_dying(machine),
        waiting_for=conditions.machine_blocker(state, machine),
    )


def of_relation(state: State, relation: Relation) -> RelationStatus:
    dying = queries.is_dying(relation)
    return RelationStatus(
        id=relation.id,
        ends=relation.ends,
        container_scope=relation.container_scope,
        status=links.status_of(state, relation),
        message="" if dying else relation.suspension.message,
        offer=relation.link.offer if links.is_offered(relation) else "",
        dying=dying,
        waiting_for=conditions.relation_blocker(state, relation),
    )


def _picks_unit(wanted: StatusFilter, state: State, unit: Unit, now: float) -> bool:
    application = names.application_of(unit.name)
    if wanted.has_name(unit.name, application, unit.machine):
        return True
    if f"{application}/leader" in wanted.words and queries.is_leader(state, unit):
        return True
    if wanted.states and workload.unit_status(state, unit).state in wanted.states:
        return True
    agent_states = wanted.states & status_filters.AGENT_STATES
    if agent_states and _agent_value(state, unit, queries.progress(state, unit), now).current in agent_states:
        return True
    if wanted.exposure and queries.application_of(state, unit).exposed in wanted.exposure:
        return True
    if wanted.ports and wanted.has_port((state.get(Ports, unit.name) or Ports()).ranges):
        return True
    return bool(wanted.networks) and wanted.has_address(queries.facts(state, unit.machine).address)


def picks_application(wanted: StatusFilter, application: Application, value: workload.ShownStatus) -> bool:
    """Whether it is shown even if none of its units is."""
    return wanted.has_name(application.name) or application.exposed in wanted.exposure or value.state in wanted.states


def shows_unit(wanted: StatusFilter, state: State, unit: Unit, now: float) -> bool:
    """A principal and its subordinates are shown together, whichever of them matches."""
    if not wanted.words:
        return True
    principal = unit.principal or unit.name
    family = filter(None, [state.get(Unit, principal), *state.find(tables.SUBORDINATES_OF, principal)])
    return any(_picks_unit(wanted, state, each, now) for each in family)


def shows_machine(wanted: StatusFilter, state: State, machine: Machine, now: float) -> bool:
    if wanted.has_name(machine.name) or wanted.has_address(queries.facts(state, machine.name).address):
        return True
    if wanted.states and of_machine(state, machine).agent.current in wanted.states:
        return True
    return any(shows_unit(wanted, state, unit, now) for unit in state.find(tables.UNITS_ON_MACHINE, machine.name))


def shows_relation(wanted: StatusFilter, relation: Relation, applications: Container[str]) -> bool:
    return not relation.removal.forced and any(
        wanted.has_name(end.application) if end.remote else end.application in applications for end in relation.ends
    )


def shows_storage(wanted: StatusFilter, state: State, storage: Storage, now: float) -> bool:
    if not wanted.words:
        return True
    unit = state.get(Unit, storage.unit)
    return unit is not None and shows_unit(wanted, state, unit, now)


def of_application(
    state: State,
    application: Application,
    value: workload.ShownStatus,
    units: list[Unit],
    statuses: Sequence[UnitStatus],
) -> ApplicationStatus:
    """All but its units. A field derived from them needs a ranking in `projection`, which passes only the firsts."""
    charm = queries.charm(state, application.charm)
    versions = [each.workload_version for each in sorted(statuses, key=lambda each: not each.leader)]
    host_bases = (queries.facts(state, unit.machine).base for unit in units)
    return ApplicationStatus(
        name=application.name,
        charm=application.charm.origin.store.name or application.charm.name,
        revision=application.charm.revision,
        store_url=queries.store_url(application.charm, application.charm.revision),
        can_upgrade_to=_can_upgrade_to(application),
        charm_version=charm.version,
        channel=application.channel,
        base=application.base or next(filter(None, host_bases), ""),
        exposed=application.exposed,
        exposed_endpoints=application.exposed_endpoints if application.exposed else None,
        subordinate=application.subordinate,
        subordinate_to=_principals(state, application, units),
        status=workload_value(value),
        workload_version=_workload_version(state, application.id) or next(filter(None, versions), ""),
        bindings=[*(endpoint.name for endpoint in charm.endpoints), *charm.extra_bindings],
        dying=queries.is_dying(application),
        waiting_for=conditions.application_blocker(state, application),
    )


def _can_upgrade_to(application: Application) -> str:
    charm, store, head = application.charm, application.charm.origin.store, application.channel_head
    is_followed = (head.id, head.channel, head.base) == (store.id, application.channel, store.base)
    return queries.store_url(charm, head.revision) if is_followed and head.revision > charm.revision else ""


def _principals(state: State, application: Application, units: list[Unit]) -> list[str]:
    found = {names.application_of(unit.principal) for unit in units if unit.principal}
    for relation in state.find(tables.RELATIONS_OF_APPLICATION, application.id) if application.subordinate else ():
        remote = queries.newest_application(state, queries.side(relation, application.id).remote.application)
        if relation.container_scope and not queries.is_dying(relation) and remote and not remote.subordinate:
            found.add(remote.name)
    return sorted(found)


def _agent_value(state: State, unit: Unit, progress: Progress, now: float) -> StatusValue:
    presence = state.get(Presence, unit.machine)
    if presence and not presence.connected:
        return _value("lost", _SILENT, presence.since)
    if progress.HasField("running"):
        return _value("executing", f"running {conditions.step_name(progress.running.step)}", progress.running.started)
    if progress.HasField("pause"):
        return _value("paused", conditions.pause_position(progress.pause), progress.pause.since)
    if not progress.version:
        return _value("allocating", "", unit.created)
    # Between two hooks a unit is not idle, or a caller that polls for idle agents would stop too soon.
    if step := next_step(state, unit, now):
        return _value("executing", conditions.about_to(step), progress.since)
    return _value("idle", "", progress.since)


def of_storage(state: State, storage: Storage) -> StorageStatus:
    unit = state.get(Unit, storage.unit)
    current, spec = "detached", StorageSpec()
    if unit:
        attached = storage.name in queries.progress(state, unit).attached_storage
        current = "detaching" if storage.detaching else "attached" if attached else "attaching"
        specs = queries.charm(state, queries.application_of(state, unit).charm).storage
        spec = specs.get(storage.name.partition("/")[0], spec)
    return StorageStatus(
        name=storage.name,
        status=_value(current, storage.problem, storage.since),
        unit=storage.unit,
        last_unit=storage.last_unit,
        machine=unit.machine if unit else storage.machine,
        size_mib=storage.size_mib,
        location=spec.location,
        read_only=spec.read_only,
        dying=queries.is_dying(storage),
    )


def _port_names(ranges: Sequence[PortRange]) -> list[str]:
    return [str(span) for span in sorted(set(map(Span.of, ranges)))]


def _workload_version(state: State, owner_id: int) -> str:
    stored = state.get(WorkloadStatus, owner_id)
    return stored.workload_version if stored else ""


def workload_value(status: workload.ShownStatus) -> StatusValue:
    return StatusValue(current=status.state, message=status.message, since=status.since, hints=status.hints)


def _value(current: str, message: str, since: float) -> StatusValue:
    return StatusValue(current=current, message=message, since=since)
