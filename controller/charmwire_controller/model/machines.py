"""Machine records: adding, placing and deleting them, and their agents' presence. Providers make the real ones."""

import time
from collections.abc import Mapping, Sequence

from charmwire import machine_kinds, names, settings
from charmwire.errors import InvalidInput, Reason, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.events_pb2 import Event, PresenceChanged
from charmwire.v1.exposure_pb2 import Publication
from charmwire.v1.hosts_pb2 import InviteRequest
from charmwire.v1.operator_pb2 import Added, AddMachinesRequest, PreviewMachineRequest, RemoveRequest
from charmwire.v1.records_pb2 import (
    AgentFacts,
    Application,
    ControllerRun,
    Identity,
    Machine,
    MachineTraits,
    Presence,
    ProviderInfo,
    Removal,
)
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import bases, controller_settings, counters, lookup, removal, tasks, tickets, tombstones

MAX_AT_ONCE = 500


def add_requested(txn: Txn, request: AddMachinesRequest) -> Added:
    lookup.require_live_model(txn, "add a machine")
    kind = _kind_of(txn, request.placement) if request.placement else ""
    beside, count = _host_in(request.placement), request.count or 1
    added = [add(txn, request.constraints, request.base, kind=kind, beside=beside) for _ in range(count)]
    return Added(names=added, notes=notes_on_new(txn))


def notes_on_new(txn: Txn) -> list[str]:
    """Name the constraints that have no effect on the machines that this transaction has added."""
    ignored: dict[str, set[str]] = {}
    for number in range(counters.peek_number(txn.base, "machine"), counters.peek_number(txn, "machine")):
        machine = queries.need(txn, Machine, str(number))
        if found := machine_kinds.ignored_constraints(machine.provider, machine.constraints):
            ignored.setdefault(machine.provider, set()).update(found)
    return [f"{kind} machines ignore these constraints: {', '.join(sorted(found))}" for kind, found in ignored.items()]


def preview(txn: Txn, request: PreviewMachineRequest) -> Machine:
    """The kind, base and constraints that a new machine for a charm would have. It writes nothing."""
    model = queries.model(txn)
    kind = _kind_of(txn, request.placement or settings.text(model, "default-machine"))
    traits = _traits_of(txn, kind)
    base = bases.choose(txn, kind, traits, request.base, request.charm_bases) or bases.providers_default(txn, kind)
    return Machine(provider=kind, traits=traits, base=base, constraints=model.constraints)


def invite(txn: Txn, request: InviteRequest) -> Identity:
    """Add a remote machine. Returns the ticket with which a host becomes it."""
    lookup.require_live_model(txn, "add a machine")
    name = add(txn, request.constraints, "", kind=machine_kinds.REMOTE)
    ticket = tickets.issue(txn.shared, queries.need(txn.shared, Identity, enrol(txn, name)), request.lifetime)
    with txn.edit(queries.need(txn, Machine, name)) as draft:
        if request.HasField("ssh"):
            draft.ssh.CopyFrom(request.ssh)
            draft.progress = f"installing the agent on {request.ssh.destination}"
        else:
            expiry = time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(ticket.expires))
            draft.progress = f"waiting for a host to run its join command, which expires at {expiry}"
    return ticket


def enrol(txn: Txn, name: str) -> str:
    """The id of the machine's Identity, made if it has none. Empty if the machine has gone."""
    if (machine := txn.get(Machine, name)) is None:
        return ""
    with txn.edit(machine) as draft:
        if not draft.identity:
            draft.identity = f"machine-{txn.change.new_token()}"
            txn.shared.put(Identity(id=draft.identity, kind=Identity.MACHINE, name=name, model=txn.name))
    return draft.identity


def add(
    txn: Txn,
    constraints: Mapping[str, str],
    base: str,
    *,
    automatic: bool = False,
    kind: str = "",
    beside: str = "",
    charm_bases: Sequence[str] = (),
) -> str:
    """Without a kind, it is of the model's default-machine."""
    if not kind:
        kind = _kind_of(txn, settings.text(queries.model(txn), "default-machine"))
    traits = _traits_of(txn, kind)
    base = bases.choose(txn, kind, traits, base, charm_bases)
    name = counters.next_number(txn, "machine")
    if name - counters.peek_number(txn.base, "machine") >= MAX_AT_ONCE:
        raise InvalidInput(f"cannot add more than {MAX_AT_ONCE} machines at once", Reason.TOO_MANY_MACHINES)
    constraints = {**queries.model(txn).constraints, **constraints}
    txn.put(
        Machine(
            name=str(name),
            automatic=automatic,
            constraints=constraints,
            base=base,
            created=txn.now,
            provider=kind,
            traits=traits,
            beside=beside,
        )
    )
    tombstones.emit_life(txn, "machine", str(name), "alive")
    return str(name)


def place(txn: Txn, placement: str, application: Application) -> str:
    """The machine that a placement means for a new unit of the application."""
    if not names.is_valid("machine", placement):
        kind = "" if placement in ("", "new") else _kind_of(txn, placement)
        of_charm = queries.charm(txn, application.charm).bases
        return add(
            txn,
            application.constraints,
            application.base,
            automatic=True,
            kind=kind,
            beside=_host_in(placement),
            charm_bases=of_charm,
        )
    lookup.require_alive(machine := lookup.machine(txn, placement), "it", f"place a unit on machine {placement}")
    if machine.provider == machine_kinds.HOST:
        controller_settings.require_host(txn.shared, f"place a unit on machine {placement}, a host machine")
    return placement


def _kind_of(txn: Txn, placement: str) -> str:
    """The kind of the new machine that a placement asks for."""
    prefix, colon, host = placement.partition(":")
    if colon and prefix in ("container", "lxd") and (host in ("", "new") or names.is_valid("machine", host)):
        return _kind_of_container(txn, placement, prefix == "lxd")
    if placement not in (kinds := controller_settings.placeable_kinds(txn.shared)):
        choices = f"a machine's number, new, {', '.join(kinds)} or lxd:MACHINE"
        raise InvalidInput(f"invalid placement {names.quote(placement)}: give {choices}")
    return placement


def _kind_of_container(txn: Txn, placement: str, may_use_lxd: bool) -> str:
    """For lxd:N and lxd:new: LXD's where the model has it, unless the model prefers our own containers."""
    host = Machine()
    if name := _host_in(placement):
        lookup.require_alive(host := lookup.machine(txn, name), "it", f"make a container on machine {name}")
    if host.traits.manual and not (may_use_lxd and _has_lxd_remote(txn)):
        raise Refused(
            f"cannot make a container for {placement}: machine {name} is another host; place the unit on {name} itself "
            "or on lxd:new, or set lxd-remote to an LXD on that host"
        )
    default = settings.text(queries.model(txn), "default-machine")
    if may_use_lxd and (host.traits.outside_home or default == machine_kinds.LXD):
        return machine_kinds.LXD
    has_lxd = _has_lxd_remote(txn) or any(not offer.problem for offer in _offers(txn, machine_kinds.LXD))
    prefers_ours = machine_kinds.CONTAINER in (default, host.provider)
    return machine_kinds.LXD if may_use_lxd and has_lxd and not prefers_ours else machine_kinds.CONTAINER


def _host_in(placement: str) -> str:
    """The N of lxd:N, or "" for any other placement."""
    host = placement.partition(":")[2]
    return host if names.is_valid("machine", host) else ""


def _has_lxd_remote(state: State) -> bool:
    return settings.text(queries.model(state), "lxd-remote") != "local"


def _offers(txn: Txn, kind: str) -> list[ProviderInfo]:
    return [run.providers[kind] for run in txn.shared.all(ControllerRun) if kind in run.providers]


def _traits_of(txn: Txn, kind: str) -> MachineTraits:
    """The traits of a new machine of the kind. Refuses if no controller can make one."""
    if kind == machine_kinds.HOST:
        controller_settings.require_host(txn.shared, "make a host machine")
    # What keeps a controller from its own host's LXD does not matter for a remote's.
    offers = [] if kind == machine_kinds.LXD and _has_lxd_remote(txn) else _offers(txn, kind)
    if usable := [offer for offer in offers if not offer.problem]:
        return usable[0].traits
    if offers:
        what = "a container" if kind == machine_kinds.CONTAINER else f"a machine of kind {kind}"
        refusal = f"cannot make {what}: {min(offer.problem for offer in offers)}"
        raise Refused(refusal, Reason.CANNOT_CONFINE) if kind == machine_kinds.LOCAL else Refused(refusal)
    if kind not in machine_kinds.BUILT_IN:
        raise Refused(f"cannot make a machine of kind {kind}: no controller has its provider")
    return machine_kinds.traits(kind)


def set_instance_id(txn: Txn, name: str, instance_id: str) -> None:
    if machine := txn.get(Machine, name):
        with txn.edit(machine) as draft:
            draft.instance_id = instance_id


def remove_if_unused(txn: Txn, name: str) -> None:
    machine = queries.need(txn, Machine, name)
    if machine.automatic and not txn.has(tables.UNITS_ON_MACHINE, name):
        removal.mark(txn, machine, removal.new_removal(txn, Removal.UNIT_REMOVED))


def is_vacated(state: State, machine: Machine) -> bool:
    """Whether its provider may take it down. Once true, this stays true."""
    return queries.is_dying(machine) and not machine.controller and not state.has(tables.UNITS_ON_MACHINE, machine.name)


def remove_requested(txn: Txn, request: RemoveRequest) -> Notes:
    if not request.abandon:
        return removal.remove_machines(txn, request)
    stuck = [lookup.machine(txn, name) for name in dict.fromkeys(request.names)]
    for machine in stuck:
        if not (machine_kinds.can_be_abandoned(machine.provider) and is_vacated(txn, machine) and machine.problem):
            raise Refused(f"cannot abandon machine {machine.name}: {removal.NOT_STUCK}")
    if request.dry_run:
        return Notes(notes=[f"will abandon machine {machine.name}" for machine in stuck])
    for machine in stuck:
        forget(txn, machine)
    return Notes(
        notes=[f"abandoned machine {each.name}; its instance may still be on {each.provider}" for each in stuck]
    )


def forget(txn: Txn, machine: Machine) -> None:
    """The provider has taken it down. Its certificate stops working with this transaction."""
    if stored := txn.get(Machine, machine.name):
        txn.delete(Machine, stored.name)
        txn.delete(Presence, stored.name)
        txn.delete(Publication, stored.name)
        if stored.identity:
            txn.shared.delete(Identity, stored.identity)
        if stored.traits.outside_home:
            tickets.withdraw(txn.shared, stored.identity)
        tasks.end_all(txn, stored.name, f"machine {stored.name} was removed")
        tombstones.note_gone(txn, "machine", stored.name)


def agent_connected(txn: Txn, machine: str, session: str, controller: ControllerRun, facts: AgentFacts) -> Presence:
    lookup.machine(txn, machine)
    before = txn.get(Presence, machine) or Presence()
    if not before.connected:
        txn.emit(Event(machine=machine, presence_changed=PresenceChanged(connected=True)))
    return txn.put(
        Presence(
            machine=machine,
            connected=True,
            since=before.since if before.connected else txn.now,
            session=session,
            controller=controller.controller,
            run=controller.run,
            facts=facts,
        )
    )


def agent_lost(txn: Txn, machine: str, session: str, last_heard: float) -> None:
    """The end of an old stream says nothing about a newer one."""
    presence = txn.get(Presence, machine)
    if presence and presence.connected and presence.session == session:
        with txn.edit(presence) as draft:
            draft.connected, draft.since = False, last_heard
        txn.emit(Event(machine=machine, presence_changed=PresenceChanged(connected=False)))


def offer_shell(txn: Txn, machine: str, offer: Presence.ShellOffer) -> Presence:
    presence = txn.get(Presence, lookup.machine(txn, machine).name)
    if not (presence and presence.connected):
        raise Refused(
            f"cannot open a shell on machine {machine}: its agent is not connected",
            Reason.MACHINE_DISCONNECTED,
            machine=machine,
        )
    with txn.edit(presence) as draft:
        draft.shells.append(offer)
    return draft


def withdraw_shell(txn: Txn, machine: str, offer: Presence.ShellOffer) -> None:
    if (presence := txn.get(Presence, machine)) and offer in presence.shells:
        with txn.edit(presence) as draft:
            draft.shells.remove(offer)
