"""The one place where a controller is wired: each service and worker is given the few things that it needs.

It opens no socket. Without a `Host` it needs no directory and starts no process either, which is how it is simulated.
"""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Awaitable, Callable
from typing import NoReturn

from prometheus_client import CollectorRegistry

from charmwire.client.tls import Credentials
from charmwire.errors import TooLarge, Unavailable
from charmwire.state.tables import SHARED
from charmwire.v1.records_pb2 import ControllerRun, Identity
from charmwire_controller import certificates
from charmwire_controller.api import (
    agent,
    archives,
    audit,
    backups,
    bundles,
    controller,
    enrolment,
    gates,
    hosts,
    offered_bases,
    offers,
    operator,
    relation_data,
    reports,
    secrets,
    tasks,
    terminals,
    ties,
    users,
)
from charmwire_controller.api.call import Routes
from charmwire_controller.api.dispatcher import Dispatcher
from charmwire_controller.connections import Connections
from charmwire_controller.db import receipts, versions
from charmwire_controller.db.database import Database
from charmwire_controller.db.txn import Txn
from charmwire_controller.feed import AgentFeed
from charmwire_controller.ha import election
from charmwire_controller.ha.membership import ControllerCluster
from charmwire_controller.model import models
from charmwire_controller.providers import registry
from charmwire_controller.store.base import Store
from charmwire_controller.views.health import Health
from charmwire_controller.views.projection import Projections
from charmwire_controller.workers import (
    metrics,
    presence,
    provisioner,
    reconciler,
    replicator,
    retention,
    revision_updater,
)
from charmwire_host.home import ControllerConfig, ControllerDir
from charmwire_host.supervision import supervise


@dataclasses.dataclass(frozen=True)
class Host:
    """What a real controller has beyond its records: files, a store that it opened, and somewhere to show metrics."""

    directory: ControllerDir
    config: ControllerConfig
    store: Store
    registry: CollectorRegistry


class Core:
    """A whole controller, apart from its process and its gRPC server. Calls come in through `api`."""

    def __init__(self, database: Database, this: ControllerRun, secrets_key: bytes, host: Host | None = None) -> None:
        self.database = database
        self.this = this
        self.feed = AgentFeed(database)
        self.connections = connections = Connections(database)
        self.health = Health(database)
        self.projections = Projections(database)
        # Set once the store has been read, and knows of this run.
        self.ready = asyncio.Event()
        # Set once a controller with a host has finished starting, and may be sent calls.
        self.serving = asyncio.Event()
        self._host = host
        self._cluster = ControllerCluster(database, this, host.directory, host.store) if host else None
        routes = {
            **agent.routes(this, self.feed, connections),
            **archives.routes(host.directory.path if host else None),
            **audit.routes(),
            **bundles.routes(functools.partial(reconciler.finish_changes, database)),
            **gates.routes(this, connections),
            **offers.routes(),
            **operator.routes(self.health),
            **relation_data.routes(),
            **reports.routes(self.projections),
            **secrets.routes(secrets_key),
            **tasks.routes(connections),
            **terminals.routes(this, connections),
            **ties.routes(connections),
            **users.routes(),
            **(self._host_routes(host, self._cluster) if host and self._cluster else {}),
        }
        if host:
            routes |= offered_bases.refreshing(routes, this)
        self.api = Dispatcher(database, this, receipts.Keys(secrets_key), routes)

    def _host_routes(self, host: Host, cluster: ControllerCluster) -> Routes:
        """The services that sign certificates or read the controller's directory."""
        directory, config = host.directory, host.config
        authority = Credentials.load(directory.authority)
        return {
            **backups.routes(directory, host.store, config.prefix),
            **controller.routes(self.this, directory, cluster),
            **enrolment.routes(authority, config.name),
            **hosts.routes(authority, directory.home, config),
        }

    async def run(self) -> NoReturn:
        """Run the database and every worker until cancelled. A failure in any ends them all."""
        with (
            self.database.subscribed(self.feed.notice),
            self.database.subscribed(self.health.notice),
            self.database.subscribed(self.api.end_revoked_streams),
        ):
            async with asyncio.TaskGroup() as group:
                group.create_task(self.database.run(), name="database")
                if self._cluster and self._cluster.member:
                    group.create_task(self._cluster.member.keep_alive(), name="private etcd")
                await self._register()
                self.ready.set()
                for name, worker in self._workers().items():
                    group.create_task(supervise(name, worker), name=name)
                if self._host and self._cluster:
                    await self._run_on_host(group, self._host, self._cluster)
        raise RuntimeError("the controller's tasks ended, but they should run until cancelled")

    def _workers(self) -> dict[str, Callable[[], Awaitable[NoReturn]]]:
        database, this, connections = self.database, self.this, self.connections
        return {
            "model changes": lambda: reconciler.watch_changes(database),
            "audit of refusals": self.api.auditor.run,
            "archive deletion": lambda: retention.delete_archives(database),
            "liveness": lambda: election.track_liveness(database, this, self._end_streams),
            "offers' statuses": lambda: replicator.publish_statuses(database),
            "presence": lambda: presence.PresenceWorker(database, this, self.feed, connections).run(),
            "receipt expiry": lambda: retention.expire_receipts(database, connections),
            "reconciler": lambda: reconciler.reconcile_models(database, connections),
            "replicator": lambda: replicator.Replicator(database).run(),
        }

    async def _run_on_host(self, group: asyncio.TaskGroup, host: Host, cluster: ControllerCluster) -> NoReturn:
        """Finish starting, then run the workers that need files or processes."""
        database, this, directory, config = self.database, self.this, host.directory, host.config
        if directory.fresh.exists():
            await self.initialize(Identity(id=config.operator, kind=Identity.OPERATOR, name="admin"))
            directory.fresh.unlink()
        exporter = metrics.Metrics(database, self.feed, self.health, host.store, host.registry)
        group.create_task(exporter.run(), name="metrics")
        await cluster.start(group)
        await _confirm_migration(host.store, config.prefix)
        self.serving.set()
        group.create_task(certificates.renew_daily(directory), name="certificate renewal")
        group.create_task(registry.watch_problems(database, this), name="providers' problems")
        group.create_task(supervise("revisions", lambda: revision_updater.run(database)), name="revisions")
        await election.while_primary(database, this, lambda: provisioner.run(database, this, directory, config))

    async def initialize(self, operator: Identity) -> None:
        """Store the first operator and the model `default`, unless this store has been set up before."""

        def work(txn: Txn) -> None:
            if not txn.all(Identity):
                txn.put(operator)
                models.create(txn, "default", operator.name, {})

        await self.database.transact(SHARED, work)

    async def _register(self) -> None:
        while True:
            try:
                await self.database.sync()
                with contextlib.suppress(TooLarge):
                    await self.database.lease.hold(self.this.controller, self.this.run)
                await self.database.change(lambda change: change.shared.put(self.this))
            except (Unavailable, TooLarge):
                await asyncio.sleep(0.05)
            else:
                return

    def _end_streams(self) -> None:
        """Send every caller to another controller. That is our doing, so no agent is recorded as lost for it."""
        self.api.end_streams()
        self.feed.forget(self.feed.sessions())


async def _confirm_migration(store: Store, prefix: str) -> None:
    while True:
        try:
            return await versions.confirm_migration(store, prefix)
        except Unavailable:
            await asyncio.sleep(0.1)
