"""Running the reconciler whenever a model may have something for it to do."""

from typing import NoReturn

from charmwire.state.tables import SHARED
from charmwire_controller.connections import Connections
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import reconcile
from charmwire_controller.model.timing import Timing
from charmwire_controller.workers.watching import Pass, watch_models


async def reconcile_models(database: Database, connections: Connections) -> NoReturn:
    """Run the reconciler whenever a model may have something for it to do."""

    def work(txn: Txn) -> None:
        reconcile.reconcile(txn, Timing(txn.now, connections.listening_since))

    def plan(model: str) -> Pass:
        timing = Timing(database.now(), connections.listening_since)
        found = reconcile.has_work(database.partition(model), database.partition(SHARED), timing.now, timing)
        return Pass(work, timing.now) if found else Pass(again_at=timing.next_look)

    def matters(change: RecordChange) -> bool:
        return reconcile.may_have_work(database.partition(change.partition), change.old, change.new)

    await watch_models(database, matters, plan)
