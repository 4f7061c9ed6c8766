"""Bringing one controller, and etcd's list of members, in line with the seats. Every step may be repeated."""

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
_LOOK_AGAIN = 2.0


class Unseated(Refused):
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
        member: OwnMember | None,
    ) -> None:
        """`member` is None on another's etcd."""
        self._database = database
        self._this = this
        self._directory = directory
        self._store = store
        self._member = member
        self._name = directory.name

    @property
    def _shared(self) -> Snapshot:
        return self._database.partition(SHARED)

    async def finish_recovery(self) -> None:
        """After `ctl recover-quorum` etcd has only our member, and now the records say so too."""
        await self._database.transact(SHARED, functools.partial(members.release_others, survivor=self._name))
        self._directory.recovering.unlink()

    async def run(self) -> NoReturn:
        """Raises Unseated."""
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
                except Unseated:
                    raise
                except (CharmwireError, OSError) as error:
                    if trouble != (trouble := str(error)):
                        logger.warning("a change of controllers is not finished yet: %s", error)
                    await asyncio.sleep(_RETRY_PAUSE)
                else:
                    trouble = ""
                    await wait_for_event(changed, _LOOK_AGAIN if self._shared.count(ControllerMember) else None)

    async def _follow(self) -> None:
        """Keep the others' addresses on disk, since we need them to start."""
        if self._shared.get(ControllerMember, self._name) is None:
            await self._database.transact(SHARED, functools.partial(members.release, name=self._name))
            if self._member:
                await self._member.stop()
            raise Unseated(f"controller {self._name} has been replaced; `ctl enable-ha` removes what is left of it")
        before = self._directory.config()
        config = dataclasses.replace(
            before, other_controllers=sorted(x.address for x in members.other_runs(self._shared, self._this))
        )
        if self._member:
            others = [seat.store_url for seat in members.in_order(self._shared) if seat.name != self._name]
            config = dataclasses.replace(config, etcd_endpoints=[before.etcd_endpoints[0], *filter(None, others)])
        try:
            if config != before:
                self._directory.save_config(config)
        finally:
            await self._store.use(config.etcd_endpoints)

    async def _join(self) -> None:
        if (seat := self._shared.get(ControllerMember, self._name)) is None or seat.retiring:
            return
        if self._member is None:
            if not (config := self._directory.config()).seated:
                self._directory.save_config(dataclasses.replace(config, seated=True))
        elif not self._member.settings().clustered:
            await self._member.open_up()
            await self._store.use(self._directory.config().etcd_endpoints)
        if self._member and not (seat.joined and self._member.exists()):
            await self._join_etcd(self._member)
        await self._update(joined=True, problem="")

    async def _join_etcd(self, own: OwnMember) -> None:
        cluster, settings = self._store.cluster, own.settings()
        await self._update(store_url=settings.endpoint, peer_url=settings.peer_url, joined=False)
        members = await cluster.members()
        if own.exists() and len(members) == 1 and not any(seat.joined for seat in self._shared.all(ControllerMember)):
            return await cluster.move(members[0], settings.peer_url)  # The first, which may have left loopback.
        if not own.exists():
            await asyncio.to_thread(own.check_program)
            await self._database.sync()
            if not any(seat.joined for seat in self._shared.all(ControllerMember)):
                raise Refused("the first controller's member is not ready for others")
            # Our own earlier member goes too: without its data it could take back its votes.
            wanted = {seat.peer_url for seat in self._shared.all(ControllerMember)} - {settings.peer_url}
            for member in (each for each in members if each.peer_url not in wanted):
                await cluster.remove(member)
            members = await cluster.add_learner(settings.peer_url)
            await own.join({each.name or str(each.id): each.peer_url for each in members})
        for member in (each for each in members if each.peer_url == settings.peer_url):
            return await cluster.promote(member) if member.is_learner else None
        raise Refused("etcd does not list this controller's member")

    async def _update(self, **fields: object) -> None:
        def work(shared: Txn) -> None:
            if seat := shared.get(ControllerMember, self._name):
                with shared.edit(seat) as draft:
                    for name, value in fields.items():
                        setattr(draft, name, value)

        if any(
            getattr(self._shared.get(ControllerMember, self._name), name, value) != value
            for name, value in fields.items()
        ):
            await self._database.transact(SHARED, work)

    async def _retire(self) -> None:
        """One at a time, by any controller but its own, and never at the cost of the quorum."""
        down = members.down(self._shared, self._store.healthy_endpoints())
        unwell = down if self._member else set()
        for seat in members.leaving(self._database.partition):
            if members.awaits_successor(self._shared, seat, down):
                continue
            if seat.name != self._name and members.can_go(self._shared, seat, unwell):
                for member in await self._store.cluster.members() if self._member else ():
                    if member.peer_url == seat.peer_url:
                        await self._store.cluster.remove(member)
                await self._database.transact(SHARED, functools.partial(members.release, name=seat.name))
                logger.info("controller %s has left", seat.name)
                return


def _is_host(record: object) -> bool:
    return isinstance(record, Machine) and bool(record.controller)
