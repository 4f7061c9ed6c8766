"""Creating, configuring and deleting a model."""

import uuid
from collections.abc import Mapping

from charmwire import machine_kinds, names, settings
from charmwire.errors import AlreadyExists, InvalidInput, Reason, Refused
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import TABLES
from charmwire.v1.access_pb2 import Access
from charmwire.v1.bundles_pb2 import ModelChange
from charmwire.v1.common_pb2 import Notes, Value
from charmwire.v1.operator_pb2 import ConfigureModelRequest, DestroyModelRequest, ModelSummary
from charmwire.v1.records_pb2 import (
    Application,
    Archive,
    Machine,
    Model,
    ModelName,
    Relation,
    Removal,
    Storage,
    Tombstone,
    Unit,
)
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import controller_settings, removal, rights, tombstones
from charmwire_controller.model.hooks import breakpoints


def create(shared: Txn, name: str, owner: str, given: Mapping[str, Value]) -> Model:
    """A dying holder of the name shares nothing with the new model, so the new one starts at once."""
    holder = shared.get(ModelName, names.check("model", name))
    if holder and not queries.is_dying(queries.model(shared.change.partition(holder.uuid))):
        raise AlreadyExists(f"model {names.quote(name)} already exists; choose another name")
    model = Model(
        uuid=str(uuid.UUID(shared.change.new_token(), version=4)),
        name=name,
        owner=owner,
        created=shared.now,
        settings=controller_settings.get(shared).model_defaults,
    )
    controller_settings.change(shared, model.settings, given, (), {})
    shared.put(ModelName(name=name, uuid=model.uuid))
    rights.set_level(shared, owner, model.uuid, "", Access.ADMIN)
    txn = shared.change.partition(model.uuid)
    tombstones.emit_life(txn, "model", name, "alive")
    return txn.put(model)


def summary(state: State) -> ModelSummary:
    return ModelSummary(
        model=queries.model(state),
        applications=sorted({each.name for each in state.all(Application)}, key=names.natural),
        machines=sorted((name for name, _ in state.rows(Machine)), key=int),
        units=len(state.all(Unit)),
        storage=sorted((name for name, _ in state.rows(Storage)), key=_storage_order),
    )


def _storage_order(name: str) -> tuple[str, int]:
    kind, _, number = name.partition("/")
    return kind, int(number)


def configure(txn: Txn, request: ConfigureModelRequest) -> Notes:
    remote = settings.text(queries.model(txn), "lxd-remote")
    with txn.edit(queries.model(txn)) as model:
        defaults = controller_settings.get(txn.shared).model_defaults
        controller_settings.change(txn.shared, model.settings, request.set, request.reset, defaults)
        if model.uses_lxd and settings.text(model, "lxd-remote") != remote:
            _require_nothing_on_lxd(txn, remote)
            model.uses_lxd = False
        if request.HasField("constraints"):
            model.constraints.clear()
            model.constraints.update(request.constraints.values)
    return Notes()


def _require_nothing_on_lxd(state: State, remote: str) -> None:
    found = [f"machine {each.name}" for each in state.all(Machine) if each.provider == machine_kinds.LXD]
    found += [f"storage {each.name}" for each in state.all(Storage) if each.provider == machine_kinds.LXD]
    if found:
        raise Refused(
            f"cannot change lxd-remote: {remote} has {names.listing(found)}; remove that first, or use another model"
        )


def begin_using_lxd(txn: Txn, remote: str) -> None:
    with txn.edit(queries.model(txn)) as model:
        if settings.text(model, "lxd-remote") != remote:
            raise Refused("lxd-remote has just changed")
        model.uses_lxd = True


def destroy(txn: Txn, request: DestroyModelRequest) -> list[str]:
    model = queries.model(txn)
    if request.destroy_storage and request.release_storage:
        raise InvalidInput("cannot both destroy and release storage; choose one")
    kept = [each for each in txn.all(Storage) if not queries.is_dying(each)]
    if kept and not (request.destroy_storage or request.release_storage or queries.is_dying(model)):
        raise Refused(
            f"cannot destroy model {names.quote(model.name)}: it has storage ({names.listing(s.name for s in kept)})",
            Reason.MODEL_HAS_STORAGE,
        )
    reason = removal.new_removal(txn, Removal.MODEL_DESTROYED, request.force, request.destroy_storage)
    breakpoints.end_restore(txn)  # Or the teardown hooks would wait at its gate.
    removal.mark_model(txn, reason)
    txn.delete_all(txn.all(ModelChange))
    return [f"model {model.name} is already being destroyed"] if queries.is_dying(model) else []


def forget_if_empty(txn: Txn) -> None:
    """Leave nothing of a dying model but its name on the list of those gone."""
    if any(next(iter(txn.rows(table)), None) for table in (Application, Relation, Machine, Storage, Archive)):
        return
    model = queries.model(txn)
    for table in TABLES.values():
        # A scan guards these deletions: tracking each key as well would only swell the transaction.
        for key in [key for key, _ in txn.rows(table)]:
            txn.set(table, key, None)
    if (named := txn.shared.get(ModelName, model.name)) and named.uuid == model.uuid:
        txn.shared.delete(ModelName, model.name)
    with txn.shared.edit(Tombstone(kind="model", name=model.name)) as gone:
        gone.users[:] = sorted({*gone.users, *rights.forget_model(txn.shared, model.uuid)})
