"""A controller process among the others: its etcd member, its seat, and what it can say about them all."""

import asyncio

from charmwire.errors import Unavailable
from charmwire.state.tables import SHARED
from charmwire.v1.controller_pb2 import ControllerDetails
from charmwire_controller.core import Core
from charmwire_controller.ha import members
from charmwire_controller.ha.membership import Membership
from charmwire_controller.ha.private_etcd import OwnMember
from charmwire_controller.store.base import Store
from charmwire_host import processes
from charmwire_host.home import ControllerDir


class Clustering:
    def __init__(self, core: Core, directory: ControllerDir, store: Store) -> None:
        self._core = core
        self._directory = directory
        config = directory.config()
        self.member = OwnMember(directory) if config.has_private_etcd else None
        self._etcd = None
        if config.store == "etcd":
            from charmwire_controller.store.etcd import EtcdStore

            assert isinstance(store, EtcdStore)
            self._etcd = store

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Once the core is ready, and before any call is served. The embedded store has only ever one controller."""
        if self._etcd is None:
            return
        membership = Membership(self._core, self._directory, self._etcd, self.member)
        while self._directory.recovering.exists():
            try:
                await membership.finish_recovery()
            except Unavailable:
                await asyncio.sleep(0.1)
        tasks.create_task(membership.run(), name="membership")

    def down(self) -> set[str]:
        return members.down(self._core.database.partition(SHARED), self._healthy())

    def describe(self) -> ControllerDetails:
        config = self._directory.config()
        store = ControllerDetails.Store(
            kind=config.store,
            endpoints=config.etcd_endpoints,
            prefix=config.prefix,
            pid=processes.holder(self._directory.etcd_lock) or 0,
            healthy=self._healthy(),
            leader=next((each.endpoint for each in self._etcd.members if each.leads), "") if self._etcd else "",
        )
        return ControllerDetails(name=config.name, uuid=config.uuid, store=store)

    def _healthy(self) -> list[str]:
        return self._etcd.healthy_endpoints() if self._etcd else []
