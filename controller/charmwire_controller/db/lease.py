"""Which controllers are alive. Each keeps a key under a lease, and renewing a lease writes nothing to the store."""

from charmwire.errors import NotFound, Unavailable
from charmwire_controller.db.commit import Writer
from charmwire_controller.db.keys import Layout
from charmwire_controller.store.base import Put, Store

SECONDS = 5


class Lease:
    def __init__(self, store: Store, layout: Layout, writer: Writer) -> None:
        self._store = store
        self._prefix = layout.alive
        self._writer = writer
        self._id = 0

    async def hold(self, controller: str, run: str) -> None:
        """Renew our lease, or take one if it has ended. The key of a controller's new run replaces the old one's."""
        with self._writer.reporting_failures():
            if self._id and await self._store.renew_lease(self._id):
                return
            lease = await self._store.grant_lease(SECONDS)
            try:
                await self._store.transact([], [Put(self._prefix + controller, run.encode(), lease)])
            except NotFound:
                raise Unavailable("the store took longer to answer than a lease lasts") from None
            self._id = lease

    async def live_runs(self) -> set[str]:
        return {entry.value.decode() async for page in self._store.range(self._prefix) for entry in page.entries}
