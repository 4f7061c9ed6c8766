"""Keeps what a provider attaches to a running machine in line with the records: storage, and published ports."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from charmwire.ports import Span
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.exposure_pb2 import Publication, PublishedPort
from charmwire.v1.records_pb2 import Application, Ports, Presence, Storage, Unit
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.model import exposure
from charmwire_controller.providers import host_ports
from charmwire_controller.providers.base import Provider


def storage_on(state: State, machine: str) -> list[str]:
    """The storage instances that the machine's units have."""
    units = state.find(tables.UNITS_ON_MACHINE, machine)
    return sorted(instance.name for unit in units for instance in state.find(tables.STORAGE_OF_UNIT, unit.name))


class Attachments:
    """What all machines' `Attacher`s share."""

    def __init__(self, database: Database) -> None:
        self.database = database
        # Held from choosing a host's port until it is on record.
        self.choosing = asyncio.Lock()
        # By model and machine.
        self._attachers: dict[str, dict[str, Attacher]] = defaultdict(dict)

    @contextlib.contextmanager
    def attacher(self, provider: Provider, model: str, machine: str) -> Iterator["Attacher"]:
        attacher = Attacher(self, provider, model, machine)
        self._attachers[model][machine] = attacher
        try:
            yield attacher
        finally:
            del self._attachers[model][machine]
            if not self._attachers[model]:
                del self._attachers[model]

    def notice(self, changes: Sequence[RecordChange]) -> None:
        for change in changes:
            if change.table in (Application, Ports, Presence, Storage, Unit) and change.partition in self._attachers:
                watched = self._attachers[change.partition]
                for machine in watched.keys() & _machines_of(self.database.partition(change.partition), change):
                    watched[machine].notice()

    def taken(self, model: str, machine: str) -> list[Span]:
        """The host's ports that other machines have, running or not."""
        return [
            host_ports.span(port)
            for other in self.database.models()
            for each in self.database.partition(other).all(Publication)
            if (other, each.machine) != (model, machine)
            for port in each.ports
            if port.host_port
        ]


def _machines_of(state: State, change: RecordChange) -> Iterator[str]:
    for record in (change.old, change.new):
        if isinstance(record, Presence | Storage | Unit):
            yield record.machine
        elif isinstance(record, Ports) and (unit := state.get(Unit, record.unit)):
            yield unit.machine
        elif isinstance(record, Application) and record.exposed:
            yield from (unit.machine for unit in state.find(tables.UNITS_OF_APPLICATION, record.id))


class Attacher:
    """Tells a provider what one machine is to have. It says nothing before the first `start_over`."""

    def __init__(self, attachments: Attachments, provider: Provider, model: str, machine: str) -> None:
        self._attachments = attachments
        self._database = attachments.database
        self._provider = provider
        self._model, self._machine = model, machine
        # Set when there may be something to tell.
        self.changed = asyncio.Event()
        self._starts = 0
        # What the provider has last done in full, and after how many starts. None until then.
        self._storage: tuple[list[str], int] | None = None
        self._ports: tuple[list[PublishedPort], str, int] | None = None

    def start_over(self) -> None:
        """The machine has been started, and may have lost what it had."""
        self._starts += 1
        self.changed.set()

    def notice(self) -> None:
        if self._starts:
            self.changed.set()

    async def share_storage(self) -> None:
        instances = storage_on(self._database.partition(self._model), self._machine)
        if (wanted := (instances, self._starts)) != self._storage:
            self._storage = None
            await self._provider.share_storage(self._model, self._machine, instances)
            self._storage = wanted

    async def publish(self) -> None:
        state = self._database.partition(self._model)
        address = queries.facts(state, self._machine).address
        if (wanted := (exposure.wanted_ports(state, self._machine), address, self._starts)) == self._ports:
            return
        self._ports = None
        earlier = {_key(each): each.host_port for each in self._published()}
        ports = exposure.wanted_ports(state, self._machine)
        for port in ports:
            port.host_port = earlier.get(_key(port), 0)
        async with self._attachments.choosing if ports else contextlib.nullcontext():
            taken = self._attachments.taken(self._model, self._machine) if ports else []
            await self._record(await self._provider.publish(self._model, self._machine, ports, taken))
        self._ports = wanted

    async def report(self, problem: str) -> None:
        """Show that publishing has failed. What was published before may still be."""
        wanted = exposure.wanted_ports(self._database.partition(self._model), self._machine)
        ports = {_key(each): PublishedPort.FromString(each.SerializeToString()) for each in wanted + self._published()}
        for port in ports.values():
            port.problem = problem
        await self._record(list(ports.values()))

    def _published(self) -> list[PublishedPort]:
        return list((self._database.partition(self._model).get(Publication, self._machine) or Publication()).ports)

    async def _record(self, ports: Sequence[PublishedPort]) -> None:
        if list(ports) != self._published():
            await self._database.transact(self._model, lambda txn: exposure.record(txn, self._machine, ports))


def _key(port: PublishedPort) -> tuple[str, str, int, int]:
    return port.unit, port.protocol, port.first, port.last
