"""What a finished step changes in the record of what its unit has been told."""

from charmwire.secrets import parse_uri
from charmwire.state import queries
from charmwire.uniter import relations
from charmwire.uniter.unit_view import UnitView
from charmwire.v1.records_pb2 import Unit
from charmwire.v1.steps_pb2 import Progress, Scope, SeenRemoteUnit, Step
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import databags
from charmwire_controller.model.hooks import workload
from charmwire_controller.model.secrets import hooks as secret_hooks


def record_done(txn: Txn, unit: Unit, progress: Progress, step: Step) -> None:
    progress.ClearField("unfinished")
    progress.ClearField("failure")
    match step.kind:
        case Step.INSTALL:
            progress.installed = True
        case Step.START:
            progress.started, progress.boot_id, progress.status_checked = True, step.digest, txn.now
        case Step.STOP:
            progress.stopped = True
        case Step.REMOVE:
            progress.removed = True
        case Step.UPDATE_STATUS:
            progress.status_checked = txn.now
        case Step.UPGRADE_CHARM:
            progress.ClearField("config")  # So that config-changed follows.
            progress.upgraded_since_config = True
            progress.steps_since_upgrade = 0
        case Step.CONFIG_CHANGED:
            if progress.address not in ("", step.config.address):
                for side, _ in UnitView(txn, unit).entered:
                    databags.write_addresses(txn, side, unit)
            progress.config.CopyFrom(step.config)
            progress.address, progress.upgraded_since_config = step.config.address, False
        case Step.LEADER_ELECTED:
            progress.leader_epoch = step.version
        case Step.LEADER_SETTINGS_CHANGED:
            progress.leader_settings_version = step.version
            if progress.deposed_epoch == step.deposed_epoch:
                progress.deposed_epoch = 0
        case Step.SECRET_CHANGED:
            progress.last_secret = parse_uri(step.secret)[1]
        case Step.STORAGE_ATTACHED:
            progress.attached_storage.append(step.storage)
        case Step.STORAGE_DETACHING:
            progress.attached_storage[:] = [name for name in progress.attached_storage if name != step.storage]
        case Step.ENTER_RELATIONS:
            _enter(txn, unit)
            if not (progress.address or progress.HasField("config")):
                # The bags hold this address now, and the first config-changed must notice if it moves.
                progress.address = queries.facts(txn, unit.machine).address
    if step.secret:
        secret_hooks.hook_done(txn, unit, step)
    if step.HasField("relation") and (scope := txn.get(Scope, f"{unit.name}/{step.relation}")):
        _record_told(txn, scope, step, progress.version)
    workload.after(txn, unit, step)


def _enter(txn: Txn, unit: Unit) -> None:
    for side in relations.to_enter(UnitView(txn, unit)):
        txn.put(Scope(relation=side.id, unit=unit.name, created=side.is_implicit))
        databags.write_addresses(txn, side, unit, keep_own=True)
        with txn.edit(queries.bag(txn, side.id, unit.name)) as bag:
            bag.present = True


def _record_told(txn: Txn, scope: Scope, step: Step, turn: int) -> None:
    told = SeenRemoteUnit(
        unit=scope.unit, relation=scope.relation, remote_unit=step.remote_unit, version=step.version, turn=turn
    )
    if step.kind == Step.RELATION_BROKEN:
        txn.delete_all([scope])
        with txn.edit(queries.bag(txn, scope.relation, scope.unit)) as bag:
            bag.present = False
        return
    with txn.edit(scope) as draft:
        match step.kind:
            case Step.RELATION_CREATED:
                draft.created = True
            case Step.RELATION_JOINED:
                txn.put(told)
                draft.owed = step.remote_unit
            case Step.RELATION_CHANGED if step.remote_unit:
                txn.put(told)
                draft.owed = ""
            case Step.RELATION_CHANGED:
                draft.application_version = step.version
            case Step.RELATION_DEPARTED:
                txn.delete_all([told])
