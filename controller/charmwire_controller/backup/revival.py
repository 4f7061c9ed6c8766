"""From a backup's records to those of a controller that has just come back. It does no I/O."""

import dataclasses
from collections.abc import Mapping, Sequence

from charmwire import names
from charmwire.state import queries, tables
from charmwire.v1.backups_pb2 import BackupManifest, Drift, Inventory, Restore
from charmwire.v1.records_pb2 import (
    ControllerMember,
    ControllerRun,
    DebuggerSession,
    Gate,
    Identity,
    Leadership,
    Machine,
    Presence,
    Storage,
    Task,
)
from charmwire.v1.steps_pb2 import OutOfBandWrites, Progress
from charmwire_controller.backup.skipping import Skip, skip_ahead
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import lost_units, restores, tasks
from charmwire_controller.model.hooks import breakpoints

_OVERTAKEN = "the controller was restored from a backup, so it is not known whether this ran"


@dataclasses.dataclass(frozen=True)
class Survivors:
    """What the home has of one model."""

    machines: Mapping[str, Inventory] = dataclasses.field(default_factory=dict)
    # Those of the machines that are containers.
    containers: Sequence[str] = ()
    storage: Sequence[str] = ()

    def highest_number(self) -> int:
        units = [unit.name for each in self.machines.values() for unit in each.units]
        numbers = (name.rpartition("/")[2] for name in (*self.machines, *units, *self.storage))
        return max((int(number) for number in numbers if number.isdecimal()), default=0)


def revive_shared(txn: Txn, manifest: BackupManifest) -> None:
    """One controller starts from it. A token may have been spent since, so none is valid."""
    txn.delete_all([*txn.all(ControllerRun), *txn.all(ControllerMember)])
    txn.delete_all(identity for identity in txn.all(Identity) if identity.kind == Identity.TICKET)
    if txn.get(Identity, manifest.operator) is None:
        txn.put(Identity(id=manifest.operator, kind=Identity.OPERATOR, name="admin"))


def revive_model(txn: Txn, manifest: BackupManifest, survivors: Survivors) -> None:
    _end_streams(txn)
    _end_work(txn)
    skip_ahead(txn, Skip.after(txn.now - manifest.created, survivors.highest_number()))
    # The backup may itself be of a model that a restore was holding.
    txn.delete_all(gate for gate in txn.all(Gate) if gate.HasField("restore"))
    restores.forget(txn)
    _note_lost_machines(txn, survivors)
    restores.hold(txn, _compare(txn, manifest, survivors))


def _note_lost_machines(txn: Txn, survivors: Survivors) -> None:
    """Those that the home does not have are made anew, empty. A remote host's agent speaks for it."""
    for machine in txn.all(Machine):
        if machine.kind != Machine.REMOTE and machine.name not in survivors.machines:
            txn.delete(Presence, machine.name)
            for unit in txn.find(tables.UNITS_ON_MACHINE, machine.name):
                lost_units.mark(txn, unit)


def _end_streams(txn: Txn) -> None:
    for presence in txn.all(Presence):
        txn.put(Presence(machine=presence.machine, since=txn.now, facts=presence.facts))
    for machine in txn.all(Machine):
        with txn.edit(machine) as draft:
            draft.controller = draft.build = ""
    for attachment in txn.all(DebuggerSession):
        breakpoints.detach(txn, attachment.id)


def _end_work(txn: Txn) -> None:
    """A hook that was running stays unfinished, and runs again. An action never does; a pending one may have run."""
    for task in txn.all(Task):
        if tasks.is_open(task):
            tasks.end_all(txn, task.unit or task.machine, _OVERTAKEN)
    for progress in txn.all(Progress):
        with txn.edit(progress) as draft:
            draft.ClearField("running")
            draft.released = ""
        if not progress.pause.HasField("writes"):
            txn.delete(OutOfBandWrites, progress.unit)
    for leadership in txn.all(Leadership):
        with txn.edit(leadership) as unheld:
            unheld.hold_until = 0


def _compare(txn: Txn, manifest: BackupManifest, survivors: Survivors) -> Restore:
    """What no agent can report: a machine that the backup does not know has no identity, and storage has no agent."""
    restore = Restore(backup_created=manifest.created, since=txn.now)
    for name, inventory in survivors.machines.items():
        if txn.get(Machine, name) is None:
            (restore.unknown_containers if name in survivors.containers else restore.unknown_machines).append(name)
            units = f", with {names.listing(unit.name for unit in inventory.units)}" if inventory.units else ""
            text = f"the backup does not know it{units}; it stays, unless you pass --delete-newer"
            restore.findings.add(kind=Drift.Finding.UNKNOWN, subject=f"machine {name}", machine=name, text=text)
    for name in survivors.storage:
        if txn.get(Storage, name) is None:
            text = "the backup does not know it; its files stay where they are"
            restore.findings.add(kind=Drift.Finding.UNKNOWN, subject=f"storage {name}", text=text)
    for storage in sorted(txn.all(Storage), key=lambda each: names.natural(each.name)):
        if storage.machine and not (storage.remote or queries.is_dying(storage) or storage.name in survivors.storage):
            text = "its files are not in this home, and a backup does not hold them; copy them in before continuing"
            restore.findings.add(kind=Drift.Finding.MISSING, subject=f"storage {storage.name}", text=text)
    return restore
