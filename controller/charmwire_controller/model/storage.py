"""Filesystem storage: directories or volumes that are attached to a unit and can outlive it."""

from collections.abc import Container, Mapping, Sequence

from charmwire import machine_kinds, names
from charmwire.errors import InvalidInput, Reason, Refused
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.common_pb2 import Hint, Notes
from charmwire.v1.operator_pb2 import Added, AddStorageRequest, AttachStorageRequest, RemoveRequest, StorageWish
from charmwire.v1.records_pb2 import Application, Machine, MachineTraits, Removal, Storage, Unit
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import counters, lookup, removal, tombstones

MAX_INSTANCES = 100
_NAMED_IN_ADVICE = 100

_DROPPED_BY = tables.Index(Storage, lambda storage: [storage.dropped_by] if storage.dropped_by else [])


def counts(
    charm: Charm, wishes: Mapping[str, StorageWish], before: Mapping[str, int], *, shrink: bool = False
) -> dict[str, int]:
    """How many instances of each of the charm's storages a new unit gets. Only `shrink` lowers an earlier count."""
    wanted = {name: max(spec.minimum, before.get(name, 0)) for name, spec in charm.storage.items()}
    if shrink:
        wanted = {name: min(count, most(charm, name)) for name, count in wanted.items()}
    for name, wish in wishes.items():
        wanted[name] = wish.count if wish.HasField("count") else max(wanted.get(name, 0), 1)
    for name, count in wanted.items():
        if name not in wishes and before.get(name, 0) == count > (limit := most(charm, name)):
            raise Refused(
                f"new units are to have {count} of storage {name}, but the charm takes at most {limit}",
                Reason.STORAGE_COUNT_TOO_HIGH,
                storage=name,
                most=limit,
            )
        _check_count(charm, name, count)
    return wanted


def sizes(wishes: Mapping[str, StorageWish]) -> dict[str, int]:
    """The sizes that the wishes name, in MiB."""
    return {name: wish.size_mib for name, wish in wishes.items() if wish.size_mib}


def match_charm(txn: Txn, unit: Unit, application: Application, charm: Charm, had: Container[str] = ()) -> None:
    """Give the unit the instances that it lacks: of a storage that it `had` before, only those that the charm needs."""
    for name in sorted(charm.storage):
        wanted = charm.storage[name].minimum if name in had else application.storage[name]
        for _ in range(wanted - len(_instances(txn, unit, name))):
            _create(txn, unit, charm, name, application.storage_sizes.get(name, 0))


def follow_refresh(txn: Txn, old: Application, application: Application, *, detach: bool) -> list[str]:
    """Fit each unit's storage to the application's new charm. What has no room is refused, or detached and kept."""
    charm = queries.charm(txn, application.charm)
    units = [unit for unit in txn.find(tables.UNITS_OF_APPLICATION, application.id) if not queries.is_dying(unit)]
    units.sort(key=lambda unit: unit.id)
    surplus = [instance for unit in units for instance in _surplus(txn, unit, charm)]
    if surplus and not detach:
        raise _in_the_way(old, queries.charm(txn, old.charm), surplus)
    for instance in surplus:
        with txn.edit(instance) as draft:
            draft.detaching, draft.dropped_by = True, instance.unit
    for unit in units:
        _take_back(txn, unit, charm)
        match_charm(txn, unit, application, charm, had=old.storage)
    if not surplus:
        return []
    kept = names.listing(instance.name for instance in surplus)
    return [f"that charm has no room for storage {kept}, which is detached and keeps its files"]


def new_units_only(old: Application, new: Application, charm: Charm) -> list[Hint]:
    """Notes for the counts that have been raised, which the units that exist do not follow."""
    return [
        Hint(
            text=f"only new units of {new.name} get {count} of storage {name}",
            reason=Reason.STORAGE_FOR_NEW_UNITS,
            facts={"application": new.name, "storage": name},
        )
        for name, count in sorted(new.storage.items())
        if count > max(old.storage.get(name, count), charm.storage[name].minimum)
    ]


def _surplus(state: State, unit: Unit, charm: Charm) -> list[Storage]:
    """The unit's newest instances beyond what the charm takes."""
    kinds = sorted({kind_of(instance) for instance in state.find(tables.STORAGE_OF_UNIT, unit.name)})
    return [instance for kind in kinds for instance in _instances(state, unit, kind)[most(charm, kind) :]]


def _in_the_way(application: Application, charm: Charm, surplus: Sequence[Storage]) -> Refused:
    named = " ".join(instance.name for instance in surplus[:_NAMED_IN_ADVICE])
    required = any(charm.storage[kind].minimum for kind in {*map(kind_of, surplus)} & {*charm.storage})
    rest = {"more": len(surplus) - _NAMED_IN_ADVICE} if len(surplus) > _NAMED_IN_ADVICE else {}
    return Refused(
        f"cannot refresh {application.name}: the new charm has no room for storage that is in use",
        Reason.STORAGE_IN_THE_WAY,
        storage=named,
        required=str(required).lower(),
        **rest,
    )


def _take_back(txn: Txn, unit: Unit, charm: Charm) -> None:
    """Return to the unit what an earlier charm had no room for, so that undoing a rollback finds its files again."""
    for instance in sorted(txn.find(_DROPPED_BY, unit.name), key=lambda each: names.natural(each.name)):
        kind = kind_of(instance)
        if not queries.is_dying(instance) and len(_instances(txn, unit, kind)) < most(charm, kind):
            with txn.edit(instance) as draft:
                draft.unit, draft.detaching, draft.dropped_by, draft.since = unit.name, False, "", txn.now
                draft.last_unit, draft.attaching = "", draft.volume


def add_requested(txn: Txn, request: AddStorageRequest) -> Added:
    unit = lookup.unit(txn, request.unit)
    lookup.require_alive(unit, "it", f"add storage to {unit.name}")
    wanted = {name: wish.count or 1 for name, wish in request.storage.items()}
    return Added(names=add(txn, unit, wanted, sizes(request.storage)))


def add(txn: Txn, unit: Unit, wanted: Mapping[str, int], own_sizes: Mapping[str, int] | None = None) -> list[str]:
    charm = _charm_of(txn, unit)
    size_of = {**queries.application_of(txn, unit).storage_sizes, **(own_sizes or {})}
    added = []
    for name in sorted(wanted):
        _check_count(charm, name, len(_instances(txn, unit, name)) + wanted[name])
        added += [_create(txn, unit, charm, name, size_of.get(name, 0)) for _ in range(wanted[name])]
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
        problem = f"cannot attach {name}: {storage.unit} still has it"
        if storage.detaching:
            raise Refused(f"{problem}; wait until it has let go")
        raise Refused(problem, Reason.STORAGE_TAKEN, **_facts_for_detaching(txn, storage))
    if storage.machine != unit.machine and (storage.remote or storage.provider != holder(_machine_of(txn, unit))):
        raise Refused(f"cannot attach {name} to {unit.name}: {_whereabouts(storage)}; use a unit that is there")
    _check_count(charm, kind_of(storage), len(_instances(txn, unit, kind_of(storage))) + 1, growing=True)
    with txn.edit(storage) as draft:
        draft.unit, draft.machine, draft.since = unit.name, unit.machine, txn.now
        draft.dropped_by, draft.last_unit, draft.attaching = "", "", draft.volume


def detach_requested(txn: Txn, request: RemoveRequest) -> Notes:
    notes = []
    for name in request.names:
        if tombstones.has_gone(txn, "storage", name):
            notes.append(f"storage {name} has already been removed")
            continue
        storage = _to_take_away(txn, name)
        if not storage.unit:
            notes.append(f"storage {name} is already detached")
        if _is_required(txn, storage) and not request.force:
            raise Refused(
                f"cannot detach {name}: the charm of {storage.unit} requires it", Reason.STORAGE_REQUIRED, storage=name
            )
        _detach(txn, storage)
    return Notes(notes=notes)


def remove_requested(txn: Txn, request: RemoveRequest) -> Notes:
    take_back = txn.savepoint()
    reply = _remove(txn, request)
    if not request.dry_run:
        return reply
    take_back()
    found = filter(None, (txn.get(Storage, name) for name in dict.fromkeys(request.names)))
    return Notes(notes=[_describe(each) for each in found if request.abandon or not queries.is_dying(each)])


def _describe(storage: Storage) -> str:
    if storage.unit:
        return f"{storage.name}, attached to {storage.unit}"
    return f"{storage.name}, last used by {storage.last_unit}" if storage.last_unit else storage.name


def _remove(txn: Txn, request: RemoveRequest) -> Notes:
    if request.abandon:
        return Notes(notes=[_abandon(txn, name) for name in dict.fromkeys(request.names)])
    notes = []
    for name in request.names:
        if tombstones.has_gone(txn, "storage", name):
            notes.append(f"storage {name} has already been removed")
            continue
        storage = _to_take_away(txn, name)
        if storage.unit and not (storage.detaching or request.force):
            raise Refused(
                f"cannot remove {name}: it is attached to {storage.unit}",
                Reason.STORAGE_ATTACHED,
                **_facts_for_detaching(txn, storage),
            )
        _detach(txn, storage)
        removal.mark(txn, storage, removal.new_removal(txn, Removal.REASON_UNSPECIFIED))
    return Notes(notes=notes)


def _abandon(txn: Txn, name: str) -> str:
    storage = _to_take_away(txn, name)
    if not (machine_kinds.can_be_abandoned(storage.provider) and is_vacated(txn, storage) and storage.problem):
        raise Refused(f"cannot abandon storage {name}: {removal.NOT_STUCK}")
    forget(txn, storage)
    return f"abandoned storage {name}; its volume may still be on {storage.provider}"


def removal_failed(txn: Txn, name: str, problem: str) -> None:
    if storage := txn.get(Storage, name):
        with txn.edit(storage) as draft:
            draft.problem = problem


def detach_or_destroy(txn: Txn, unit: Unit) -> None:
    """Detach a removed unit's storage and keep it, or mark it as dying if the removal had `destroy_storage`."""
    for storage in txn.find(tables.STORAGE_OF_UNIT, unit.name):
        _set_detached(txn, storage)
        # What the operator was detaching, to keep it, is no longer the unit's to take along.
        if unit.removal.destroy_storage and not storage.detaching:
            removal.mark(txn, storage, unit.removal)


def reconcile(txn: Txn, storage: Storage) -> None:
    """Finish detaching it once its unit's hooks are done with it. A dying model lets go of what is detached."""
    if storage.detaching:
        progress = queries.progress(txn, queries.need(txn, Unit, storage.unit))
        in_use = (progress.running.step.storage, progress.unfinished.storage, progress.pause.step.storage)
        if storage.name not in (*progress.attached_storage, *in_use):
            _set_detached(txn, storage)
    elif not (storage.unit or queries.is_dying(storage)) and queries.is_dying(queries.model(txn)):
        txn.delete(Storage, storage.name)


def is_vacated(state: State, storage: Storage) -> bool:
    """Whether its directory may be deleted. Once true, this stays true."""
    return queries.is_dying(storage) and not storage.unit


def volume_attached(txn: Txn, tried: Storage, problem: str = "") -> None:
    """Record how the provider's try went, unless the volume has been meant for another unit since."""
    storage = txn.get(Storage, tried.name)
    if storage and storage.attaching and (storage.unit, storage.machine) == (tried.unit, tried.machine):
        with txn.edit(storage) as draft:
            draft.attaching, draft.problem = bool(problem), problem


def forget(txn: Txn, storage: Storage) -> None:
    if txn.get(Storage, storage.name):
        txn.delete(Storage, storage.name)
        tombstones.note_gone(txn, "storage", storage.name)


def _to_take_away(state: State, name: str) -> Storage:
    if names.is_valid("storage instance", name) and (storage := state.get(Storage, name)):
        return storage
    raise lookup.never_existed("storage", name)


def _detach(txn: Txn, storage: Storage) -> None:
    if storage.unit:
        with txn.edit(storage) as draft:
            draft.detaching = True


def _is_required(state: State, storage: Storage) -> bool:
    """Whether detaching it would leave a living unit with fewer instances than its charm needs."""
    if not storage.unit or storage.detaching:
        return False
    unit = queries.need(state, Unit, storage.unit)
    spec = _charm_of(state, unit).storage.get(kind_of(storage))
    return bool(spec and len(_instances(state, unit, kind_of(storage))) <= spec.minimum and not queries.is_dying(unit))


def _facts_for_detaching(state: State, storage: Storage) -> dict[str, str]:
    return {"storage": storage.name, "required": str(_is_required(state, storage)).lower()}


def _set_detached(txn: Txn, storage: Storage) -> None:
    with txn.edit(storage) as draft:
        draft.last_unit = draft.unit
        draft.unit, draft.detaching, draft.since = "", False, txn.now
        draft.attaching, draft.problem = False, ""


def _create(txn: Txn, unit: Unit, charm: Charm, kind: str, size_mib: int) -> str:
    name = f"{kind}/{counters.next_number(txn, 'storage')}"
    machine = _machine_of(txn, unit)
    is_volume = machine.traits.storage == MachineTraits.VOLUME
    txn.put(
        Storage(
            name=name,
            unit=unit.name,
            machine=unit.machine,
            size_mib=max(size_mib, charm.storage[kind].minimum_size_mib),
            since=txn.now,
            remote=machine.traits.storage == MachineTraits.ON_MACHINE,
            provider=holder(machine),
            volume=is_volume,
            attaching=is_volume,
        )
    )
    tombstones.emit_life(txn, "storage", name, "alive")
    return name


def _check_count(charm: Charm, name: str, count: int, growing: bool = False) -> None:
    if name not in charm.storage:
        raise names.not_found("storage", name, charm.storage)
    spec = charm.storage[name]
    if spec.block and count:
        raise InvalidInput(f"storage {name} is a block device, which is not supported; declare it as a filesystem")
    limit = most(charm, name)
    if count > limit or (count < spec.minimum and not growing):
        raise InvalidInput(f"a unit cannot have {count} of storage {name}: the charm takes {spec.minimum} to {limit}")


def most(charm: Charm, name: str) -> int:
    """How many instances of that storage a unit of the charm may have."""
    if name not in charm.storage:
        return 0
    spec = charm.storage[name]
    return min(spec.maximum, MAX_INSTANCES) if spec.HasField("maximum") else MAX_INSTANCES


def _instances(state: State, unit: Unit, kind: str) -> list[Storage]:
    """Those that the unit is to keep, oldest first."""
    found = [each for each in state.find(tables.STORAGE_OF_UNIT, unit.name) if kind_of(each) == kind]
    return sorted((each for each in found if not each.detaching), key=lambda each: names.natural(each.name))


def _machine_of(state: State, unit: Unit) -> Machine:
    return state.get(Machine, unit.machine) or Machine()


def holder(machine: Machine) -> str:
    """The `provider` of the storage that is made on the machine."""
    return "" if machine.traits.storage == MachineTraits.IN_HOME else machine.provider


def _whereabouts(storage: Storage) -> str:
    if storage.remote:
        return f"its files are on machine {storage.machine}'s own disk"
    return f"it is a volume of {storage.provider}" if storage.provider else "its files are on the controller's host"


def kind_of(storage: Storage) -> str:
    return storage.name.partition("/")[0]


def _charm_of(state: State, unit: Unit) -> Charm:
    return queries.charm(state, queries.application_of(state, unit).charm)
