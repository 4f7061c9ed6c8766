"""The hold on a restored model. Its machines have moved on since the backup, so a person looks before any hook runs."""

from collections.abc import Iterator

from charmwire import names
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.backups_pb2 import Drift, Inventory, Restore
from charmwire.v1.records_pb2 import Gate, Machine, Removal
from charmwire_controller.database.txn import Txn
from charmwire_controller.model import bookkeeping

Finding = Drift.Finding


def hold(txn: Txn, restore: Restore) -> None:
    number = bookkeeping.next_number(txn, "gate", first=1)
    txn.put(Gate(id=number, target="*", hook="*", when=Gate.BEFORE, restore=restore, cause=txn.cause))


def lift(txn: Txn) -> bool:
    """Take the gate away, if there is one, and let go of what the backup does not know. Paused units stay paused."""
    if (gate := queries.restore_gate(txn)) is None:
        return False
    txn.delete_all([gate, *txn.all(Inventory)])
    # A dying machine with no units is one that its provider takes down.
    removal = Removal(reason=Removal.UNIT_REMOVED, forced=True, since=txn.now, cause=txn.cause)
    unknown = {Machine.LOCAL: gate.restore.unknown_machines, Machine.CONTAINER: gate.restore.unknown_containers}
    for kind, machines in unknown.items():
        for name in machines:
            txn.put(Machine(name=name, kind=kind, created=txn.now, removal=removal))
    return True


def drift(state: State) -> Drift.Model | None:
    if (gate := queries.restore_gate(state)) is None:
        return None
    machines = sorted(state.all(Machine), key=lambda each: names.natural(each.name))
    findings = [finding for machine in machines for finding in _of(state, machine, gate)]
    return Drift.Model(
        name=queries.model(state).name,
        backup_created=gate.restore.backup_created,
        findings=[*findings, *gate.restore.findings],
    )


def _of(state: State, machine: Machine, gate: Gate) -> Iterator[Finding]:
    def finding(kind: Finding.Kind.ValueType, subject: str, text: str) -> Finding:
        return Finding(kind=kind, subject=subject, machine=machine.name, text=text)

    if (inventory := state.get(Inventory, machine.name)) is None:
        yield finding(Finding.UNREPORTED, f"machine {machine.name}", "its agent has not reported since the restore")
        return
    known = {unit.name: unit for unit in state.find(tables.UNITS_ON_MACHINE, machine.name)}
    found = {unit.name: unit for unit in inventory.units}
    for name in sorted(known.keys() | found.keys(), key=names.natural):
        unit, files = known.get(name), found.get(name)
        if unit is None or (files and files.id not in (0, unit.id)):
            text = "the backup does not know it; continuing ends its workload and deletes its files, with no hook"
            yield finding(Finding.UNKNOWN, f"unit {name}", text)
        elif unit.created <= gate.restore.since and (progress := queries.progress(state, unit)).installed:
            if not (files and files.charm):
                text = "its files are gone, and its install hook does not run again; replace the unit if it needs that"
                yield finding(Finding.MISSING, f"unit {name}", text)
            elif files.charm != progress.charm.digest:
                text = "it has another charm than the backup says; its next hook puts the backup's charm back"
                yield finding(Finding.DIFFERENT, f"unit {name}", text)
