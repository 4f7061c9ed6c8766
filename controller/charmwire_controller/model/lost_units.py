"""Units whose files are gone, after a restore onto a new machine or the loss of a folder. They start over."""

from charmwire.state import queries, tables
from charmwire.v1.backups_pb2 import LostFiles
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.records_pb2 import Bag, Ports, Unit, UnitState, WorkloadStatus
from charmwire.v1.steps_pb2 import OutOfBandWrites, Progress, Step, Wake
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import fencing, tasks, workload

NOT_RUNNING = "not running: its files are gone, so it will be installed again"


def report(txn: Txn, lost: LostFiles) -> Notes:
    """An agent's word, which counts only if the unit has done nothing since the agent looked."""
    unit = fencing.working_unit(txn, lost.unit, lost.unit_id)
    if queries.progress(txn, unit).version == lost.progress_version:
        mark(txn, unit)
        if not queries.restore_gate(txn):
            withdraw(txn, unit)
    return Notes()


def mark(txn: Txn, unit: Unit) -> None:
    """Forget how far the unit had come. What it has published stays until `withdraw`, for the operator to look at."""
    before = queries.progress(txn, unit)
    if not before.HasField("charm"):
        return
    tasks.end_all(txn, unit.name, f"the files of unit {unit.name} were lost")
    txn.put(Progress(unit=unit.name, version=before.version + 1, since=txn.now, files_lost=True))
    for table in (Wake, OutOfBandWrites, Ports):
        txn.delete(table, unit.name)
    txn.delete(WorkloadStatus, unit.id)
    workload.set_status(txn, unit.name, unit.id, "waiting", NOT_RUNNING)


def withdraw(txn: Txn, unit: Unit) -> None:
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
    txn.delete_all(txn.find(tables.ENDPOINT_DEFAULTS_OF, unit.id))
    txn.delete(UnitState, unit.name)
