"""Converting the records of store format 1 to format 2, for a live store and for a backup alike. It does no I/O.

To change how something is stored, write a function of one `Partition` and add it to `_CONVERSIONS`. A conversion must
not make a hook due: whatever a unit had been told, it has still been told afterwards. A field that only format 1 uses
stays in its `.proto` file, marked `deprecated`, so that its conversion can read it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from google.protobuf.message import Message

from charmwire import machine_kinds, names
from charmwire.state import field_paths, format_1, queries, tables
from charmwire.state.tables import R, key_of
from charmwire.v1.access_pb2 import Access, AccessGrant
from charmwire.v1.bundles_pb2 import Bundle, Difference, ModelChange, Undo
from charmwire.v1.charm_pb2 import CharmRef
from charmwire.v1.events_pb2 import JournalEntry, Receipt
from charmwire.v1.records_pb2 import Application, Archive, Identity, Machine, Model, Relation, Storage, Tombstone, Unit
from charmwire.v1.steps_pb2 import OutOfBandWrites, Progress
from charmwire_controller.db import receipts
from charmwire_controller.store.base import Entry

# What the keys of records start with, below a format's root.
RECORDS = "live/records/"


class _Row(NamedTuple):
    value: bytes
    # When it was written, which orders the journal and the log.
    revision: int


class Partition:
    """One model's records, or the shared ones, while they are converted. What no conversion touches stays as it is."""

    def __init__(self, name: str, others: Mapping[str, "Partition"]) -> None:
        # A model's UUID, or SHARED.
        self.name = name
        # Every partition by name, converted as far as the previous conversion at least.
        self.others = others
        self._tables: dict[str, dict[str, _Row]] = {}

    def get(self, table: type[R], key: str | int) -> R | None:
        """A copy of the record, which counts only once it is `put`."""
        row = self._tables.get(table.__name__, {}).get(str(key))
        return table.FromString(row.value) if row else None

    def all(self, table: type[R]) -> list[R]:
        """Copies of the table's records, in the order of their keys."""
        return [table.FromString(row.value) for _, row in sorted(self._tables.get(table.__name__, {}).items())]

    def take(self, table: type[R]) -> list[R]:
        """Remove a whole table and return its records, to `put` them under new keys."""
        rows = self._tables.pop(table.__name__, {})
        return [table.FromString(row.value) for _, row in sorted(rows.items())]

    def put(self, record: Message) -> None:
        """Add or replace a record. One that is replaced keeps its place in the journal or the log."""
        rows = self._tables.setdefault(type(record).__name__, {})
        key = record.id if isinstance(record, JournalEntry) else key_of(record)
        rows[key] = _Row(record.SerializeToString(deterministic=True), rows[key].revision if key in rows else 0)

    def delete(self, table: type[Message], key: str | int) -> None:
        self._tables.get(table.__name__, {}).pop(str(key), None)

    def load(self, table: str, key: str, entry: Entry) -> None:
        self._tables.setdefault(table, {})[key] = _Row(entry.value, entry.revision)

    def entries(self) -> Iterator[Entry]:
        for table, rows in self._tables.items():
            yield from (Entry(f"{RECORDS}{self.name}/{table}/{key}", *row) for key, row in rows.items())


def convert(entries: Iterable[Entry]) -> Iterator[Entry]:
    """All the records of format 1 as those of format 2. Keys are relative to their format's root."""
    partitions: dict[str, Partition] = {}
    for entry in entries:
        name, table, key = entry.key.removeprefix(RECORDS).split("/", 2)
        if name not in partitions:
            partitions[name] = Partition(name, partitions)
        partitions[name].load(format_1.RENAMED_TABLES.get(table, table), key, entry)
    for conversion in _CONVERSIONS:
        for partition in partitions.values():
            conversion(partition)
    for partition in partitions.values():
        yield from partition.entries()


def _digest_overtaken_keys(partition: Partition) -> None:
    for overtakes in partition.all(OutOfBandWrites):
        for key in overtakes.keys:
            overtakes.orders[tables.out_of_band_key(key.endpoint or key.relation, key.application, key.key)] = key.order
        overtakes.ClearField("keys")
        partition.put(overtakes)


# Format 1 kept this many of a change's differences, and of the names of each kind that had gone.
_LIST_LIMIT = 200
# Stands for the id of an application or a relation that has gone, or that cannot be shown to be the one a change meant.
_UNKNOWN_ID = 2**63


def _keep_only_what_changes_touched(partition: Partition) -> None:
    """Replace each change's copy of the whole model with what undoes its own differences."""
    living = {each.name: each for each in partition.all(Application) if not each.HasField("removal")}
    relations = {(queries.relation_name(each), each.cause.entry): each.id for each in partition.all(Relation)}
    changes = sorted(partition.all(ModelChange), key=lambda each: each.number)
    held_since = _held_since(partition, living, changes) if changes else {}
    for change in changes:
        change.kind = ModelChange.ROLLBACK if change.rollback_of else ModelChange.APPLY
        if len(change.differences) < _LIST_LIMIT:
            same = {name: each for name, each in living.items() if held_since[name] <= change.time}
            change.undo.CopyFrom(_undo_of(partition, change, same, relations))
        change.ClearField("before")
        partition.put(change)


def _held_since(
    partition: Partition, living: Mapping[str, Application], changes: list[ModelChange]
) -> dict[str, float]:
    """For each living application, the earliest time at which its name surely meant it. Format 1 recorded no ids."""
    gone = [entry.name for entry in (partition.get(Tombstone, "application") or Tombstone()).names]
    reused = {*gone, *(each.name for each in partition.all(Application) if each.HasField("removal"))}
    times = {change.cause.entry: change.time for change in changes}
    first_unit: dict[int, float] = {}
    for unit in partition.all(Unit):
        first_unit[unit.application_id] = min(unit.created, first_unit.get(unit.application_id, math.inf))
    since = {}
    for name, each in living.items():
        causes = (times.get(cause.entry, math.inf) for cause in (each.charm_cause, each.config_cause))
        is_first = name not in reused and len(gone) < _LIST_LIMIT
        since[name] = 0 if is_first else min(first_unit.get(each.id, math.inf), *causes)
    return since


def _undo_of(
    partition: Partition, change: ModelChange, same: Mapping[str, Application], relations: Mapping[tuple[str, str], int]
) -> Undo:
    """`same` has the living applications that the change meant, and `relations` has ids by name and journal entry."""
    undo, by_application = Undo(), defaultdict(list)
    for each in change.differences:
        if each.entity == "relation":
            ends = [same.get(end.partition(":")[0]) for end in each.name.split()]
            undo.relations.add(
                kind=each.kind,
                id=relations.get((each.name, change.cause.entry), _UNKNOWN_ID),
                name=each.name,
                application_ids=[end.id if end else _UNKNOWN_ID for end in ends],
            )
        else:
            by_application[names.application_of(each.name.partition(" ")[0])].append(each)
    wanted = {each.name: each for each in change.before.applications}
    for name, differences in by_application.items():
        was, now = wanted.get(name, Bundle.Application(name=name)), same.get(name, Application(id=_UNKNOWN_ID))
        edit = undo.applications.add()
        _describe_edit(edit, differences, was, _as_application(partition, was), now)
        edit.before.id, edit.before.name = now.id, name
    used = {machine for edit in undo.applications for machine in edit.removed_units.values()}
    for machine in change.before.machines:
        if machine.label in used:
            undo.machines.add(name=machine.label, base=machine.base, constraints=machine.constraints)
    return undo


def _describe_edit(
    edit: Undo.OfApplication, differences: list[Difference], was: Bundle.Application, old: Application, now: Application
) -> None:
    edit.kind = next((each.kind for each in differences if each.entity == "application"), Difference.CHANGE)
    if edit.kind == Difference.REMOVE:
        edit.before.CopyFrom(old)
        # The units' names were not recorded.
        edit.removed_units.update({f"{was.name}/lost-{index}": machine for index, machine in enumerate(was.placements)})
    if edit.kind != Difference.CHANGE:
        return
    fields: set[str] = set()
    removed: list[str] = []
    for each in differences:
        detail = each.name.partition(" ")[2]
        if each.entity == "unit":
            (edit.added_units if each.kind == Difference.ADD else removed).append(each.name)
        elif each.entity == "charm":  # The options that it dropped were not among the differences.
            fields |= {"charm", *(f"config.{key}" for key in old.config if key not in now.config)}
        elif each.entity == "option":
            fields.add(f"config.{detail}")
        elif detail in field_paths.MAPS:
            fields |= {f"{detail}.{key}" for key in (*getattr(old, detail), *getattr(now, detail))}
        else:
            fields.add(detail)
    edit.fields.extend(sorted(fields))
    field_paths.copy_fields(old, edit.before, edit.fields)
    edit.removed_units.update(zip(reversed(removed), reversed(was.placements), strict=False))  # The newest went.


def _as_application(partition: Partition, was: Bundle.Application) -> Application:
    archive = (partition.get(Archive, was.charm) if was.charm else None) or Archive()
    return Application(
        charm=CharmRef(digest=was.charm, name=archive.charm.name, revision=was.revision, resources=was.resources),
        config=was.options,
        trusted=was.trust,
        exposed=was.expose,
        constraints=was.constraints,
        storage={name: spec.minimum for name, spec in archive.charm.storage.items()}
        | {name: wish.count for name, wish in was.storage.items()},
        channel=was.channel,
        base=was.base,
        annotations=was.annotations,
    )


def _give_each_gone_name_a_record(partition: Partition) -> None:
    """Units and machines need none, and storage needs one for each name without its number."""
    for listed in partition.take(Tombstone):
        for each in listed.names if listed.kind not in ("unit", "machine") else ():
            name = names.application_of(each.name) if listed.kind == "storage" else each.name
            partition.put(Tombstone(kind=listed.kind, name=name, next_unit=each.next_unit))


def _move_request_ids_out_of_the_journal(partition: Partition) -> None:
    """The replies are dropped, being in plain and tied to no caller. The latest ids stay, so no retry applies twice."""
    entries = [entry for entry in partition.all(JournalEntry) if entry.HasField("reply")]
    for entry in sorted(entries, key=lambda each: each.time)[-1000:]:
        partition.put(Receipt(id=receipts.FORMAT_1 + entry.id, time=entry.time))
    for entry in entries:
        entry.ClearField("reply")
        partition.put(entry)


def _unpack_config_digests(partition: Partition) -> None:
    for progress in partition.all(Progress):
        format_1.upgrade_progress(progress)
        partition.put(progress)


_KINDS = {
    Machine.LOCAL: machine_kinds.HOST,
    Machine.CONTAINER: machine_kinds.CONTAINER,
    Machine.REMOTE: machine_kinds.REMOTE,
}


def _name_providers(partition: Partition) -> None:
    for machine in partition.all(Machine):
        machine.provider = _KINDS[machine.kind]
        machine.traits.CopyFrom(machine_kinds.traits(machine.provider))
        machine.ClearField("kind")
        partition.put(machine)
    for storage in partition.all(Storage):
        if storage.remote:
            storage.provider = machine_kinds.REMOTE
            partition.put(storage)


def _remember_machine_kinds(partition: Partition) -> None:
    """An application's later units go where its present ones are; into containers, if only some are in one."""
    providers = {machine.name: machine.provider for machine in partition.all(Machine)}
    used = {(unit.application_id, providers.get(unit.machine)) for unit in partition.all(Unit) if not unit.principal}
    for application in partition.all(Application):
        if kinds := [kind for kind in (machine_kinds.CONTAINER, machine_kinds.HOST) if (application.id, kind) in used]:
            application.machine_kind = kinds[0]
            partition.put(application)


def _make_owners_admins(partition: Partition) -> None:
    """They are superusers, as every user was who could add a model. This is what they keep if that is revoked."""
    if model := partition.get(Model, "model"):
        shared = partition.others.get(tables.SHARED) or Partition(tables.SHARED, {})
        if any((each.kind, each.name) == (Identity.OPERATOR, model.owner) for each in shared.all(Identity)):
            shared.put(AccessGrant(user=model.owner, model=model.uuid, level=Access.ADMIN))


# In order. Each is called for every partition, the shared one included.
_CONVERSIONS: list[Callable[[Partition], None]] = [
    _digest_overtaken_keys,
    _keep_only_what_changes_touched,
    _give_each_gone_name_a_record,
    _unpack_config_digests,
    _move_request_ids_out_of_the_journal,
    _name_providers,
    _remember_machine_kinds,
    _make_owners_admins,
]
