"""Filesystem storage: directories that are attached to a unit and can outlive it."""

from collections.abc import Mapping

from charmwire import names
from charmwire.errors import InvalidInput, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.operator_pb2 import Added, AddStorageRequest, AttachStorageRequest, RemoveRequest, StorageWish
from charmwire.v1.records_pb2 import Application, Machine, Removal, Storage, Unit
from charmwire_controller.database.txn import Txn
from charmwire_controller.model import bookkeeping, lookup, removal

MAX_INSTANCES = 100

_DETACHING = tables.Index(Storage, lambda storage: [True] if storage.detaching else [])


def counts(charm: Charm, wishes: Mapping[str, StorageWish], before: Mapping[str, int]) -> dict[str, int]:
    """How many instances of each of the charm's storages a new unit gets."""
    wanted = {name: max(spec.minimum, before.get(name, 0)) for name, spec in charm.storage.items()}
    for name, wish in wishes.items():
        wanted[name] = wish.count if wish.HasField("count") else max(wanted.get(name, 0), 1)
    for name, count in wanted.items():
        _check_count(charm, name, count)
    return wanted


def match_charm(txn: Txn, unit: Unit, application: Application, charm: Charm) -> None:
    """Give the unit the instances that it lacks. It may hold none that the charm does not know."""
    if queries.is_dying(unit):
        return
    for instance in txn.find(tables.STORAGE_OF_UNIT, unit.name):
        if _kind(instance) not in charm.storage:
            raise Refused(f"the new charm has no storage {_kind(instance)}, but {unit.name} uses it; detach it first")
    is_new = txn.base.get(Unit, unit.name) is None
    for name in sorted(charm.storage):
        wanted = application.storage[name] if is_new else charm.storage[name].minimum
        for _ in range(wanted - len(_instances(txn, unit, name))):
            _create(txn, unit, charm, name)


def add_requested(txn: Txn, request: AddStorageRequest) -> Added:
    unit = lookup.unit(txn, request.unit)
    lookup.require_alive(unit, "it", f"add storage to {unit.name}")
    return Added(names=add(txn, unit, {name: wish.count or 1 for name, wish in request.storage.items()}))


def add(txn: Txn, unit: Unit, wanted: Mapping[str, int]) -> list[str]:
    charm = _charm_of(txn, unit)
    added = []
    for name in sorted(wanted):
        _check_count(charm, name, len(_instances(txn, unit, name)) + wanted[name])
        added += [_create(txn, unit, charm, name) for _ in range(wanted[name])]
    return added


def attach_requested(txn: Txn, request: AttachStorageRequest) -> Notes:
    unit = lookup.unit(txn, request.unit)
    lookup.require_alive(unit, "it", f"attach storage to {unit.name}")
    for name in request.names:
        attach(txn, unit, _charm_of(txn, unit), name)
    return Notes()


def attach(txn: Txn, unit: Unit, charm: Charm, name: str) -> None:
    storage = lookup.storage(txn, name)
    lookup.require_alive(storage, "it", f"attach {name}")
    if storage.unit == unit.name and not storage.detaching:
        return
    if storage.unit:
        raise Refused(f"cannot attach {name}: {storage.unit} still has it; detach it, and wait until it has let go")
    if storage.machine != unit.machine and (storage.remote or _is_remote(txn, unit)):
        where = f"machine {storage.machine}'s own disk" if storage.remote else "the controller's host"
        raise Refused(f"cannot attach {name} to {unit.name}: its files are on {where}; use a unit that is there")
    _check_count(charm, _kind(storage), len(_instances(txn, unit, _kind(storage))) + 1, growing=True)
    with txn.edit(storage) as draft:
        draft.unit, draft.machine, draft.since = unit.name, unit.machine, txn.now


def detach_requested(txn: Txn, request: RemoveRequest) -> Notes:
    for name in request.names:
        _detach(txn, lookup.storage(txn, name))
    return Notes()


def remove_requested(txn: Txn, request: RemoveRequest) -> Notes:
    notes = []
    for name in request.names:
        if name in bookkeeping.gone(txn, "storage"):
            notes.append(f"storage {name} has already been removed")
            continue
        storage = lookup.storage(txn, name)
        if storage.unit and not (storage.detaching or request.force):
            raise Refused(f"cannot remove {name}: it is attached to {storage.unit}; detach it first, or pass --force")
        _detach(txn, storage)
        removal.mark(txn, storage, removal.wish(txn, Removal.REASON_UNSPECIFIED))
    return Notes(notes=notes)


def release(txn: Txn, unit: Unit) -> None:
    """The unit has gone. Its storage stays, unless the operator said otherwise."""
    for storage in txn.find(tables.STORAGE_OF_UNIT, unit.name):
        _set_detached(txn, storage)
        if unit.removal.destroy_storage:
            removal.mark(txn, storage, unit.removal)


def reconcile(txn: Txn) -> None:
    for storage in txn.find(_DETACHING, True):
        progress = queries.progress(txn, queries.need(txn, Unit, storage.unit))
        in_use = (progress.running.step.storage, progress.unfinished.storage, progress.pause.step.storage)
        if storage.name not in (*progress.attached_storage, *in_use):
            _set_detached(txn, storage)
    if queries.is_dying(queries.model(txn)):
        txn.delete_all(each for each in txn.find(tables.STORAGE_OF_UNIT, "") if not queries.is_dying(each))


def is_vacated(state: State, storage: Storage) -> bool:
    """Whether its directory may be deleted. Once true, this stays true."""
    return queries.is_dying(storage) and not storage.unit


def forget(txn: Txn, storage: Storage) -> None:
    if txn.get(Storage, storage.name):
        txn.delete(Storage, storage.name)
        bookkeeping.note_gone(txn, "storage", storage.name)


def _detach(txn: Txn, storage: Storage) -> None:
    if not storage.unit or storage.detaching:
        return
    unit = queries.need(txn, Unit, storage.unit)
    spec = _charm_of(txn, unit).storage.get(_kind(storage))
    if spec and len(_instances(txn, unit, _kind(storage))) <= spec.minimum and not queries.is_dying(unit):
        raise Refused(f"cannot detach {storage.name}: the charm of {unit.name} needs at least {spec.minimum}")
    with txn.edit(storage) as draft:
        draft.detaching = True


def _set_detached(txn: Txn, storage: Storage) -> None:
    with txn.edit(storage) as draft:
        draft.unit, draft.detaching, draft.since = "", False, txn.now


def _create(txn: Txn, unit: Unit, charm: Charm, kind: str) -> str:
    name = f"{kind}/{bookkeeping.next_number(txn, 'storage')}"
    size, remote = charm.storage[kind].minimum_size_mib, _is_remote(txn, unit)
    txn.put(Storage(name=name, unit=unit.name, machine=unit.machine, size_mib=size, since=txn.now, remote=remote))
    bookkeeping.emit_life(txn, "storage", name, "alive")
    return name


def _check_count(charm: Charm, name: str, count: int, growing: bool = False) -> None:
    if name not in charm.storage:
        raise names.not_found("storage", name, charm.storage)
    spec = charm.storage[name]
    if spec.block and count:
        raise InvalidInput(f"storage {name} is a block device, which is not supported; declare it as a filesystem")
    most = min(spec.maximum, MAX_INSTANCES) if spec.HasField("maximum") else MAX_INSTANCES
    if count > most or (count < spec.minimum and not growing):
        raise InvalidInput(f"a unit cannot have {count} of storage {name}: the charm takes {spec.minimum} to {most}")


def _instances(state: State, unit: Unit, kind: str) -> list[Storage]:
    return [
        each for each in state.find(tables.STORAGE_OF_UNIT, unit.name) if _kind(each) == kind and not each.detaching
    ]


def _is_remote(state: State, unit: Unit) -> bool:
    return (state.get(Machine, unit.machine) or Machine()).kind == Machine.REMOTE


def _kind(storage: Storage) -> str:
    return storage.name.partition("/")[0]


def _charm_of(state: State, unit: Unit) -> Charm:
    return queries.charm(state, queries.application_of(state, unit).charm)
