"""Turning a backup's records into those of a controller that has just come back. It does no I/O."""

import dataclasses
from collections.abc import Mapping, Sequence

from charmwire import names
from charmwire.state import queries, tables
from charmwire.v1.backups_pb2 import BackupManifest, Drift, Inventory, Restore
from charmwire.v1.records_pb2 import (
    Application,
    Bag,
    ControllerMember,
    ControllerRun,
    Counter,
    DebuggerSession,
    Gate,
    Identity,
    LeaderSettings,
    Leadership,
    Machine,
    Presence,
    Storage,
    Task,
)
from charmwire.v1.secrets_pb2 import Secret
from charmwire.v1.steps_pb2 import OutOfBandWrites, Progress, Scope, SeenRemoteUnit, Step
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, restores, rights, tasks, tombstones, users
from charmwire_controller.model.hooks import breakpoints

_OVERTAKEN = "the controller was restored from a backup, so it is not known whether this ran"
_NAME_STEP = 1000
# Faster than any one record can change.
_VERSIONS_A_SECOND = 1000
_NAMED_COUNTERS = ("machine", "relation", "storage", "task", "gate", "change")
_VERSIONED_STEPS = (Step.RELATION_CHANGED, Step.LEADER_ELECTED, Step.LEADER_SETTINGS_CHANGED)


@dataclasses.dataclass(frozen=True)
class HomeContents:
    """What the home has of one model."""

    machines: Mapping[str, Inventory] = dataclasses.field(default_factory=dict)
    # Those of the machines that are containers.
    containers: Sequence[str] = ()
    storage: Sequence[str] = ()

    def highest_number(self) -> int:
        units = [unit.name for each in self.machines.values() for unit in each.units]
        numbers = (name.rpartition("/")[2] for name in (*self.machines, *units, *self.storage))
        return max((int(number) for number in numbers if number.isdecimal()), default=0)


def restore_shared(txn: Txn, manifest: BackupManifest) -> None:
    """Forget the old controllers, since one starts afresh, and every token, since it may have been spent."""
    txn.delete_all([*txn.all(ControllerRun), *txn.all(ControllerMember)])
    txn.delete_all(identity for identity in txn.all(Identity) if identity.kind == Identity.TICKET)
    if txn.get(Identity, manifest.operator) is None:
        # Their key was replaced while the backup was taken, and the home is given a certificate for this id.
        txn.delete_all(each for each in rights.users(txn) if each.name == users.FIRST_USER)
    txn.put(Identity(id=manifest.operator, kind=Identity.OPERATOR, name=users.FIRST_USER))


def restore_model(txn: Txn, manifest: BackupManifest, at_home: HomeContents) -> None:
    _end_streams(txn)
    _end_work(txn)
    _bump_counters(txn, CounterBump.after(txn.now - manifest.created, at_home.highest_number()))
    # The backup may itself be of a model that a restore was holding.
    txn.delete_all(gate for gate in txn.all(Gate) if gate.HasField("restore"))
    restores.forget(txn)
    _note_lost_machines(txn, at_home)
    restores.hold(txn, _compare(txn, manifest, at_home))


def _note_lost_machines(txn: Txn, at_home: HomeContents) -> None:
    """Those that the home does not have are made anew, empty. A remote host's agent speaks for it."""
    for machine in txn.all(Machine):
        if not machine.traits.outside_home and machine.name not in at_home.machines:
            txn.delete(Presence, machine.name)
            for unit in txn.find(tables.UNITS_ON_MACHINE, machine.name):
                restores.mark_files_lost(txn, unit)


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


def _compare(txn: Txn, manifest: BackupManifest, at_home: HomeContents) -> Restore:
    """The drift that no agent can report: an unknown machine has no identity, and storage has no agent."""
    restore = Restore(backup_created=manifest.created, since=txn.now)
    for name, inventory in at_home.machines.items():
        if txn.get(Machine, name) is None:
            (restore.unknown_containers if name in at_home.containers else restore.unknown_machines).append(name)
            units = f", with {names.listing(unit.name for unit in inventory.units)}" if inventory.units else ""
            text = f"the backup does not know it{units}; it stays"
            restore.findings.add(kind=Drift.Finding.UNKNOWN, subject=f"machine {name}", machine=name, text=text)
    for name in at_home.storage:
        if txn.get(Storage, name) is None:
            text = "the backup does not know it; its files stay where they are"
            restore.findings.add(kind=Drift.Finding.UNKNOWN, subject=f"storage {name}", text=text)
    for storage in sorted(txn.all(Storage), key=lambda each: names.natural(each.name)):
        if storage.machine and not (storage.provider or queries.is_dying(storage) or storage.name in at_home.storage):
            text = "its files are not in this home, and a backup does not hold them; copy them in before continuing"
            restore.findings.add(kind=Drift.Finding.MISSING, subject=f"storage {storage.name}", text=text)
    return restore


@dataclasses.dataclass(frozen=True)
class CounterBump:
    # For the numbers that people type: of units, machines, relations, storage, tasks and secrets' revisions.
    names: int
    # For ids, attempts, epochs and versions.
    versions: int

    @classmethod
    def after(cls, seconds: float, highest_name: int) -> "CounterBump":
        """Past the highest number that is seen in use, and past an earlier restore of the same backup."""
        return cls((highest_name // _NAME_STEP + 1) * _NAME_STEP, int((max(seconds, 0) + 1000) * _VERSIONS_A_SECOND))

    def version(self, number: int) -> int:
        """The bumped version. 0 stands for "never", and stays."""
        return number + self.versions if number else 0


def _bump_counters(txn: Txn, bump: CounterBump) -> None:
    """Move the model's numbers ahead, so that nothing from after the backup passes for something new.

    A version and every note of having seen it move by the same amount, so no hook becomes due.
    """
    _bump_names(txn, bump)
    for table, field in (
        (Bag, "version"),
        (SeenRemoteUnit, "version"),
        (Scope, "application_version"),
        (Leadership, "epoch"),
        (LeaderSettings, "version"),
    ):
        for record in txn.all(table):
            with txn.edit(record) as draft:
                setattr(draft, field, bump.version(getattr(record, field)))
    for progress in txn.all(Progress):
        with txn.edit(progress) as moved:
            _bump_progress(moved, bump)


def _bump_names(txn: Txn, bump: CounterBump) -> None:
    for counter, amount in {**dict.fromkeys(_NAMED_COUNTERS, bump.names), "id": bump.versions}.items():
        txn.put(Counter(name=counter, next=counters.peek_number(txn, counter) + amount))
    for application in txn.all(Application):
        with txn.edit(application) as moved_application:
            moved_application.next_unit += bump.names
    for gone in tombstones.gone(txn, "application"):
        with txn.edit(gone) as moved_gone:
            moved_gone.next_unit += bump.names
    for secret in txn.all(Secret):
        with txn.edit(secret) as moved_secret:
            moved_secret.highest += bump.names


def _bump_progress(progress: Progress, bump: CounterBump) -> None:
    progress.version += bump.versions  # And with it every later attempt.
    progress.leader_epoch = bump.version(progress.leader_epoch)
    if progress.HasField("leader_settings_version"):
        progress.leader_settings_version = bump.version(progress.leader_settings_version)
    for step in (progress.unfinished, progress.pause.step, progress.pause.run.step):
        if step.kind in _VERSIONED_STEPS:
            step.version = bump.version(step.version)
    if progress.pause.writes.leader_epoch:
        progress.pause.writes.leader_epoch += bump.versions
