"""Drift between the records and the machines: the hold on a restored model, and units whose files are gone.

Machines have moved on since the backup, so a person looks before any hook runs. A unit without its files starts over.
"""

from collections.abc import Iterator

from charmwire import machine_kinds, names
from charmwire.client import compatibility
from charmwire.errors import Reason, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.backups_pb2 import Drift, Inventory, LostFiles, Restore
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.records_pb2 import Bag, Gate, Machine, Ports, Removal, Unit, UnitState, WorkloadStatus
from charmwire.v1.steps_pb2 import OutOfBandWrites, Progress, Step, Wake
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, fencing, tasks, workload
from charmwire_controller.model.secrets import records as secret_records

Finding = Drift.Finding


def hold(txn: Txn, restore: Restore) -> None:
    number = counters.next_number(txn, "gate", first=1)
    txn.put(Gate(id=number, target="*", hook="*", when=Gate.BEFORE, restore=restore, cause=txn.cause))


def lift(txn: Txn) -> bool:
    """Take the gate away, if there is one. What is newer than the backup stays, and paused units stay paused."""
    if gate := queries.restore_gate(txn):
        txn.delete_all([gate])
        with txn.edit(queries.model(txn)) as model:
            model.restore.CopyFrom(gate.restore)
        for progress in txn.all(Progress):
            if progress.files_lost:
                withdraw_lost_unit(txn, queries.need(txn, Unit, progress.unit))
    _forget_if_settled(txn)
    return gate is not None


def newer(state: State) -> list[Finding]:
    """The units and machines that are newer than the backup, and the machines that have not said what they have."""
    if (restore := queries.restore(state)) is None:
        return []
    kinds = (Finding.UNKNOWN, Finding.UNREPORTED)
    return [each for each in _findings(state, restore) if each.kind in kinds and each.machine]


def delete_newer(txn: Txn) -> None:
    """After `lift`. Agents delete the units that they have no record of, as they do in any other model."""
    if (restore := queries.restore(txn)) is None:
        return
    # A dying machine with no units is one that its provider takes down.
    removal = Removal(reason=Removal.UNIT_REMOVED, forced=True, since=txn.now, cause=txn.cause)
    unknown = {machine_kinds.LOCAL: restore.unknown_machines, machine_kinds.CONTAINER: restore.unknown_containers}
    for kind, machines in unknown.items():
        for name in machines:
            txn.put(
                Machine(name=name, provider=kind, traits=machine_kinds.traits(kind), created=txn.now, removal=removal)
            )
    forget(txn)


def forget(txn: Txn) -> None:
    txn.delete_all(txn.all(Inventory))
    with txn.edit(queries.model(txn)) as model:
        model.ClearField("restore")


def report_inventory(txn: Txn, inventory: Inventory) -> Notes:
    """Take an agent's word for what its machine has."""
    if (restore := queries.restore(txn)) and (machine := txn.get(Machine, inventory.machine)):
        txn.put(inventory)
        if any(each.kind == Finding.UNKNOWN for each in _findings_on(txn, machine, restore)):
            with txn.edit(machine) as kept:
                kept.automatic = False  # Or it would go with the last unit that the backup knows.
        _forget_if_settled(txn)
    return Notes()


def refuse_if_agents_would_delete(state: State) -> None:
    """An agent from before 0.2 deletes the units that it has no record of as soon as the gate has gone."""
    for finding in newer(state):
        version = queries.facts(state, finding.machine).version
        if finding.kind == Finding.UNKNOWN and version and compatibility.release(version) < (0, 2, 0):
            raise Refused(
                f"cannot keep {finding.subject}, which is newer than the backup: the agent of machine "
                f"{finding.machine} is charmwire {version}, and would delete it",
                Reason.AGENT_WOULD_DELETE,
                machine=finding.machine,
            )


def drift(state: State) -> Drift.Model | None:
    if (restore := queries.restore(state)) is None:
        return None
    is_held = queries.restore_gate(state) is not None
    return Drift.Model(
        name=queries.model(state).name,
        backup_created=restore.backup_created,
        findings=_findings(state, restore) if is_held else newer(state),
        released=not is_held,
    )


def _forget_if_settled(txn: Txn) -> None:
    model = queries.model(txn)
    if not model.HasField("restore"):
        return
    # The first test is the cheap one, for all but the last of many machines that report.
    machines = (each for each in txn.all(Machine) if each.created <= model.restore.since)
    if all(txn.get(Inventory, each.name) for each in machines) and not newer(txn):
        forget(txn)


def _findings(state: State, restore: Restore) -> list[Finding]:
    machines = sorted(state.all(Machine), key=lambda each: names.natural(each.name))
    return [*(finding for machine in machines for finding in _findings_on(state, machine, restore)), *restore.findings]


def _findings_on(state: State, machine: Machine, restore: Restore) -> Iterator[Finding]:
    def finding(kind: Finding.Kind.ValueType, subject: str, text: str) -> Finding:
        return Finding(kind=kind, subject=subject, machine=machine.name, text=text)

    if (inventory := state.get(Inventory, machine.name)) is None:
        if machine.created <= restore.since:
            text = "its agent has not reported since the restore"
            yield finding(Finding.UNREPORTED, f"machine {machine.name}", text)
        return
    known = {unit.name: unit for unit in state.find(tables.UNITS_ON_MACHINE, machine.name)}
    found = {unit.name: unit for unit in inventory.units}
    for name in sorted(known.keys() | found.keys(), key=names.natural):
        unit, files = known.get(name), found.get(name)
        if unit is None or (files and files.id not in (0, unit.id)):
            text = "the backup does not know it; its workload and files stay"
            yield finding(Finding.UNKNOWN, f"unit {name}", text)
            continue
        progress = queries.progress(state, unit)
        was_installed = progress.installed and unit.created <= restore.since
        if progress.files_lost or (was_installed and not files):
            text = "its files are gone, so it is not running; continuing starts it over from its install hook"
            yield finding(Finding.MISSING, f"unit {name}", text)
        elif was_installed and files and files.charm != progress.charm.digest:
            text = "it has another charm than the backup says; its next hook puts the backup's charm back"
            yield finding(Finding.DIFFERENT, f"unit {name}", text)


NOT_RUNNING = "not running: its files are gone, so it will be installed again"


def report_lost_files(txn: Txn, lost: LostFiles) -> Notes:
    """Take an agent's report of lost files, unless the unit has moved on since the agent looked."""
    unit = fencing.working_unit(txn, lost.unit, lost.unit_id)
    if queries.progress(txn, unit).version == lost.progress_version:
        mark_files_lost(txn, unit)
        if not queries.restore_gate(txn):
            withdraw_lost_unit(txn, unit)
    return Notes()


def mark_files_lost(txn: Txn, unit: Unit) -> None:
    """Forget how far the unit had come. What it has published stays until `withdraw_lost_unit`."""
    before = queries.progress(txn, unit)
    if not before.HasField("charm"):
        return
    tasks.end_all(txn, unit.name, f"the files of unit {unit.name} were lost")
    txn.put(
        Progress(
            unit=unit.name, version=before.version + 1, steps_begun=before.steps_begun, since=txn.now, files_lost=True
        )
    )
    for table in (Wake, OutOfBandWrites, Ports):
        txn.delete(table, unit.name)
    txn.delete(WorkloadStatus, unit.id)
    workload.set_status(txn, unit.name, unit.id, "waiting", NOT_RUNNING)


def withdraw_lost_unit(txn: Txn, unit: Unit) -> None:
    """Take a marked unit out of its relations, which it enters again as a new unit would.

    Its secrets and storage stay, and so does all that is its application's.
    """
    if not queries.progress(txn, unit).files_lost:
        return
    with fencing.advancing(txn, unit) as progress:
        progress.files_lost = False
        if progress.pause.step.kind not in (Step.INSTALL, Step.STORAGE_ATTACHED):
            progress.ClearField("pause")
    for scope in txn.find(tables.SCOPES_OF_UNIT, unit.name):
        txn.delete_all([scope, *txn.find(tables.SEEN_IN_SCOPE, f"{unit.name}/{scope.relation}")])
    for side in queries.sides(txn, unit):
        if bag := txn.get(Bag, f"{side.id}/{unit.name}"):
            txn.put(Bag(relation=bag.relation, owner=bag.owner, version=bag.version + 1, cause=txn.cause))
    txn.delete_all([*txn.find(tables.ENDPOINT_DEFAULTS_OF, unit.id), *txn.find(tables.TIES_OF_UNIT, unit.name)])
    txn.delete(UnitState, unit.name)
    secret_records.mark_inherited(txn, unit)
