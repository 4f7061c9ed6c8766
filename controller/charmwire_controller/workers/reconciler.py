"""Running the reconciler whenever a model may have something for it to do."""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

from charmwire.state.tables import SHARED
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import reconcile
from charmwire_controller.model.timing import Timing
from charmwire_controller.workers.watching import Look, watch_models

if TYPE_CHECKING:
    from charmwire_controller.core import Core


async def run(core: "Core") -> NoReturn:
    database = core.database

    def work(txn: Txn) -> None:
        reconcile.reconcile(txn, Timing(txn.now, core.listening_since))

    def look(this: Look) -> Callable[[], Awaitable[None]] | None:
        timing = Timing(database.now(), core.listening_since)
        found = reconcile.has_work(database.partition(this.model), database.partition(SHARED), timing.now, timing)
        this.again_at = timing.now if found else timing.next_look
        return functools.partial(core.change, this.model, work) if found else None

    def matters(change: RecordChange) -> bool:
        return reconcile.may_have_work(database.partition(change.partition), change.old, change.new)

    await watch_models(core, matters, look)
