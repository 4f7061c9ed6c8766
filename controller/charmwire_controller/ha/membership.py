"""Bringing this controller, and etcd's members, in line with the ControllerMember records. Any step may be repeated."""

import asyncio
import dataclasses
import functools
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from charmwire.errors import CharmwireError, Refused, Unavailable
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire.v1.controller_pb2 import ControllerDetails
from charmwire.v1.records_pb2 import ControllerMember, ControllerRun, Machine
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_controller.ha import members
from charmwire_controller.ha.private_etcd import OwnMember
from charmwire_controller.store.base import Store
from charmwire_host import processes
from charmwire_host.home import ControllerDir
from charmwire_host.supervision import wait_for_event

if TYPE_CHECKING:
    from charmwire_controller.store.etcd import EtcdStore

logger = logging.getLogger(__name__)

_RETRY_PAUSE = 0.25
# Some things change with no record, such as a member's health.
_POLL = 2.0


class MemberRemoved(Refused):
    """This controller has been replaced."""


class ControllerCluster:
    """One controller's view of them all, and its own etcd member if the store is private."""

    def __init__(self, database: Database, this: ControllerRun, directory: ControllerDir, store: Store) -> None:
        self._database = database
        self._this = this
        self._directory = directory
        config = directory.config()
        self.member = OwnMember(directory) if config.has_private_etcd else None
        self._etcd = None
        if config.store == "etcd":
            from charmwire_controller.store.etcd import EtcdStore

            assert isinstance(store, EtcdStore)
            self._etcd = store

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Follow the members, from before any call is served. The embedded store only ever has one controller."""
        if self._etcd is None:
            return
        membership = Membership(self._database, self._this, self._directory, self._etcd, self.member)
        while self._directory.recovering.exists():
            try:
                await membership.finish_recovery()
            except Unavailable:
                await asyncio.sleep(0.1)
        tasks.create_task(membership.run(), name="membership")

    def down(self) -> set[str]:
        return members.down(self._database.partition(SHARED), self._healthy())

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


class Membership:
    def __init__(
        self,
        database: Database,
        this: ControllerRun,
        directory: ControllerDir,
        store: "EtcdStore",
        own_etcd: OwnMember | None,
    ) -> None:
        """`own_etcd` is None if the store is an external etcd."""
        from charmwire_controller.ha.etcd_cluster import EtcdCluster  # The embedded store needs no etcd client.

        self._database = database
        self._this = this
        self._directory = directory
        self._store = store
        self._own_etcd = own_etcd
        self._etcd_cluster = EtcdCluster(store.call_cluster)
        self._name = directory.name

    @property
    def _shared(self) -> Snapshot:
        return self._database.partition(SHARED)

    async def finish_recovery(self) -> None:
        """Forget the other controllers, since after `ctl recover-quorum` etcd has only our member."""
        await self._database.transact(SHARED, functools.partial(members.release_others, survivor=self._name))
        self._directory.recovering.unlink()

    async def run(self) -> NoReturn:
        """Follow, join and retire members. Raises MemberRemoved once this controller has been replaced."""
        async with asyncio.TaskGroup() as tasks:
            for step in (self._follow, self._join, self._retire):
                tasks.create_task(self._repeat(step), name=f"membership{step.__name__}")
        raise AssertionError("membership runs until it is cancelled")

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> NoReturn:
        changed, trouble = asyncio.Event(), ""

        def notice(changes: Sequence[RecordChange]) -> None:
            if any(each.table in (ControllerMember, ControllerRun) or _is_host(each.new) for each in changes):
                changed.set()

        with self._database.subscribed(notice):
            while True:
                try:
                    if self._shared.count(ControllerMember):
                        await step()
                except MemberRemoved:
                    raise
                except (CharmwireError, OSError) as error:
                    if str(error) != trouble:
                        logger.warning("a change of controllers is not finished yet: %s", error)
                    trouble = str(error)
                    await asyncio.sleep(_RETRY_PAUSE)
                else:
                    trouble = ""
                    await wait_for_event(changed, _POLL if self._shared.count(ControllerMember) else None)

    async def _follow(self) -> None:
        """Keep the others' addresses on disk, since we need them to start."""
        if self._shared.get(ControllerMember, self._name) is None:
            await self._database.transact(SHARED, functools.partial(members.release, name=self._name))
            if self._own_etcd:
                await self._own_etcd.stop()
            raise MemberRemoved(
                f"controller {self._name} has been replaced; `ctl enable-ha` removes what is left of it"
            )
        before = self._directory.config()
        config = dataclasses.replace(
            before, other_controllers=sorted(x.address for x in members.other_runs(self._shared, self._this))
        )
        if self._own_etcd:
            others = [member.store_url for member in members.in_order(self._shared) if member.name != self._name]
            config = dataclasses.replace(config, etcd_endpoints=[before.etcd_endpoints[0], *filter(None, others)])
        try:
            if config != before:
                self._directory.save_config(config)
        finally:
            await self._store.use(config.etcd_endpoints)

    async def _join(self) -> None:
        if (member := self._shared.get(ControllerMember, self._name)) is None or member.retiring:
            return
        if self._own_etcd is None:
            if not (config := self._directory.config()).seated:
                self._directory.save_config(dataclasses.replace(config, seated=True))
        elif not self._own_etcd.settings().clustered:
            await self._own_etcd.open_up()
            await self._store.use(self._directory.config().etcd_endpoints)
        if self._own_etcd and not (member.joined and self._own_etcd.exists()):
            await self._join_etcd(self._own_etcd)
        await self._update(joined=True, problem="")

    async def _join_etcd(self, own: OwnMember) -> None:
        cluster, settings = self._etcd_cluster, own.settings()
        await self._update(store_url=settings.endpoint, peer_url=settings.peer_url, joined=False)
        listed = await cluster.members()
        if (
            own.exists()
            and len(listed) == 1
            and not any(member.joined for member in self._shared.all(ControllerMember))
        ):
            await cluster.move(listed[0], settings.peer_url)  # The first, which may have left loopback.
            return
        if not own.exists():
            await asyncio.to_thread(own.check_program)
            await self._database.sync([SHARED])
            if not any(member.joined for member in self._shared.all(ControllerMember)):
                raise Refused("the first controller's member is not ready for others")
            # Our own earlier member goes too: without its data it could take back its votes.
            wanted = {member.peer_url for member in self._shared.all(ControllerMember)} - {settings.peer_url}
            for etcd_member in (each for each in listed if each.peer_url not in wanted):
                await cluster.remove(etcd_member)
            listed = await cluster.add_learner(settings.peer_url)
            await own.join({each.name or str(each.id): each.peer_url for each in listed})
        ours = next((each for each in listed if each.peer_url == settings.peer_url), None)
        if ours is None:
            raise Refused("etcd does not list this controller's member")
        if ours.is_learner:
            await cluster.promote(ours)

    async def _update(self, **fields: object) -> None:
        def work(shared: Txn) -> None:
            if member := shared.get(ControllerMember, self._name):
                with shared.edit(member) as draft:
                    for name, value in fields.items():
                        setattr(draft, name, value)

        if any(
            getattr(self._shared.get(ControllerMember, self._name), name, value) != value
            for name, value in fields.items()
        ):
            await self._database.transact(SHARED, work)

    async def _retire(self) -> None:
        """Remove one other controller that is leaving, unless that would cost the quorum."""
        down = members.down(self._shared, self._store.healthy_endpoints())
        unwell = down if self._own_etcd else set()
        for member in members.leaving(self._database.partition):
            if members.awaits_successor(self._shared, member, down):
                continue
            if member.name != self._name and members.can_go(self._shared, member, unwell):
                for etcd_member in await self._etcd_cluster.members() if self._own_etcd else ():
                    if etcd_member.peer_url == member.peer_url:
                        await self._etcd_cluster.remove(etcd_member)
                await self._database.transact(SHARED, functools.partial(members.release, name=member.name))
                logger.info("controller %s has left", member.name)
                return


def _is_host(record: object) -> bool:
    return isinstance(record, Machine) and bool(record.controller)
