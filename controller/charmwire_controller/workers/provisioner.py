"""Keeps the providers' machines and storage in line with the records of every model."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NoReturn

from charmwire import machine_kinds, names
from charmwire.client import tls
from charmwire.errors import CharmwireError, Unavailable
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.state.tables import SHARED
from charmwire.v1.hosts_pb2 import Invitation
from charmwire.v1.records_pb2 import ControllerRun, Identity, Machine, Model, Storage, Unit
from charmwire_controller import certificates
from charmwire_controller.db.database import Database
from charmwire_controller.db.mirror import RecordChange
from charmwire_controller.db.txn import Txn
from charmwire_controller.ha import members
from charmwire_controller.model import machines, storage, tickets
from charmwire_controller.providers.base import BackendDown, Context, MachineSpec, Provider
from charmwire_controller.providers.registry import Providers
from charmwire_controller.workers import attachments
from charmwire_host import ca
from charmwire_host.home import ControllerConfig, ControllerDir
from charmwire_host.supervision import uninterrupted, wait_for_event

logger = logging.getLogger(__name__)

# What decides whether a machine or a storage instance is vacated.
_TABLES = (Model, Machine, Unit, Storage)
# An agent that has run for this long is not in a crash loop.
_STEADY = 5.0
# This many failures in a row are retried at once, and not reported.
_FREE_FAILURES = 2
_MAX_PAUSE = 10.0
_STORAGE_PAUSE = 2.0
_TICKET_LIFETIME = 3600.0
_EXPECTED = (CharmwireError, OSError)

_StorageWork = Callable[[Provider, str, Storage], Awaitable[None]]


async def run(database: Database, this: ControllerRun, directory: ControllerDir, config: ControllerConfig) -> NoReturn:
    providers = Providers(Context(directory.home, config, database))
    await Provisioner(database, this, providers, tls.Credentials.load(directory.authority), config).run()


def pause_after(failures: int) -> float:
    return 0.0 if failures <= _FREE_FAILURES else min(0.25 * 2.0 ** min(failures - _FREE_FAILURES, 10), _MAX_PAUSE)


class Provisioner:
    """One task looks after each machine for its whole life, so its start and its removal never overlap."""

    def __init__(
        self,
        database: Database,
        this: ControllerRun,
        providers: Providers,
        authority: tls.Credentials,
        config: ControllerConfig,
    ) -> None:
        self._database = database
        self._this = this
        self._providers = providers
        self._authority = authority
        self._config = config
        self._attachments = attachments.Attachments(database)
        self._changed = asyncio.Event()
        self._stale: set[str] = set()
        self._tasks = asyncio.TaskGroup()
        # By model and name: set when the machine is to go.
        self._vacated: dict[tuple[str, str], asyncio.Event] = {}
        # The storage that a task is working on, and the volumes that no machine has.
        self._busy_storage: set[tuple[str, str]] = set()
        self._detached: set[tuple[str, str]] = set()

    async def run(self) -> NoReturn:
        with self._database.subscribed(self._notice, _TABLES), self._database.subscribed(self._attachments.notice):
            self._stale.update(self._database.models())
            async with self._tasks:
                while True:
                    stale, self._stale = self._stale, set()
                    for model in sorted(stale):
                        await self._scan(model)
                    await wait_for_event(self._changed, None)
        raise AssertionError("the provisioner runs until it is cancelled")

    def _notice(self, changes: Sequence[RecordChange]) -> None:
        for change in changes:
            if change.partition != SHARED:
                self._stale.add(change.partition)
                self._changed.set()

    async def _scan(self, model: str) -> None:
        state = self._database.partition(model)
        for machine in state.all(Machine):
            key = model, machine.name
            if key not in self._vacated:
                self._vacated[key] = asyncio.Event()
                provisioning = self._provision(machine.provider, *key)
                self._tasks.create_task(provisioning, name=f"machine {machine.name} of {model}")
            if machines.is_vacated(state, machine):
                self._vacated[key].set()
        for instance in state.all(Storage):
            key = model, instance.name
            if key not in self._busy_storage and (work := self._storage_work(model, state, instance)):
                self._busy_storage.add(key)
                working = self._work_on(model, instance, work)
                self._tasks.create_task(working, name=f"storage {instance.name} of {model}")
        if state.get(Model, "model") is None:
            self._tasks.create_task(self._tidy(model), name=f"remains of {model}")

    async def _tidy(self, model: str) -> None:
        for kind, provider in self._providers.all().items():
            try:
                await provider.tidy(model)
            except Exception as error:
                _log_failure(f"cannot remove what the provider {kind} kept for {model}", error)

    async def _provision(self, kind: str, model: str, name: str) -> None:
        provider, can_be_abandoned = self._providers[kind], machine_kinds.can_be_abandoned(kind)
        with self._attachments.attacher(provider, model, name) as attacher:
            running = self._keep_running(provider, model, name, attacher)
            await _until(self._vacated[model, name], running, self._keep_attached(model, name, attacher))

        def forget(txn: Txn) -> None:
            if machine := txn.get(Machine, name):
                machines.forget(txn, machine)

        async def remove() -> None:
            try:
                await provider.destroy(model, name)
            except Exception as error:
                if not can_be_abandoned or self._database.partition(model).get(Machine, name):
                    raise
                _log_failure(f"giving up on machine {name} of {model}", error)
            else:
                await self._database.transact(model, forget)

        async def report(problem: str) -> None:
            await self._report(model, name, _with_way_out(problem) if can_be_abandoned else problem)

        await _retry(f"remove machine {name} of {model}", remove, report)
        del self._vacated[model, name]

    async def _keep_attached(self, model: str, name: str, attacher: attachments.Attacher) -> NoReturn:
        """A failure with the ports does not hold the storage up, nor the other way round."""
        is_failing = has_problem = False
        while True:
            await wait_for_event(attacher.changed, _STORAGE_PAUSE if is_failing else None)
            is_failing = False
            try:
                await uninterrupted(attacher.publish())
            except Exception as error:
                is_failing = True
                _log_failure(f"cannot change the published ports of machine {name} of {model} yet", error)
                with contextlib.suppress(CharmwireError):  # The next failure reports it again.
                    await attacher.report(names.printable(_describe(error))[:500])
            try:
                await uninterrupted(attacher.share_storage())
                if has_problem:
                    await self._set_problem(model, name, "")
                    has_problem = False
            except Exception as error:
                is_failing = has_problem = True
                _log_failure(f"cannot give machine {name} of {model} its storage yet", error)
                await self._report(model, name, f"cannot give it its storage: {_describe(error)}")

    async def _keep_running(
        self, provider: Provider, model: str, name: str, attacher: attachments.Attacher
    ) -> NoReturn:
        failures = 0
        while True:
            try:
                try:
                    await self._start(provider, model, name)
                finally:
                    attacher.start_over()
                try:
                    reason = await asyncio.wait_for(provider.stopped(model, name), _STEADY)
                except TimeoutError:
                    failures = 0
                    clear = functools.partial(self._set_problem, model, name, "")
                    await _retry(f"clear the problem of machine {name} of {model}", clear)
                    reason = await provider.stopped(model, name)
                logger.warning("the agent of machine %s of %s stopped: %s", name, model, reason)
                problem = f"its agent keeps stopping: {reason}"
            except Unavailable:
                await asyncio.sleep(0.2)
                continue
            except Exception as error:
                _log_failure(f"cannot start machine {name} of {model}", error)
                problem = str(error) if isinstance(error, BackendDown) else f"cannot start it: {_describe(error)}"
            failures += 1
            if failures > _FREE_FAILURES:
                await self._report(model, name, problem)
            await asyncio.sleep(pause_after(failures))

    async def _start(self, provider: Provider, model: str, name: str) -> None:
        if members.other_runs(self._database.partition(SHARED), self._this):
            await self._database.sync([model])  # If we were frozen, another may have removed the machine since.
        machine = self._database.partition(model).get(Machine, name)
        identity = (machine and machine.identity) or await self._database.transact(
            model, lambda txn: machines.enrol(txn, name)
        )
        if machine and identity:
            spec = MachineSpec(
                model,
                name,
                identity,
                issue=lambda: ca.issue(self._authority, identity, days=certificates.MACHINE_DAYS),
                renew=lambda access: certificates.renew_in_place(self._authority, access.path),
                addresses=lambda: certificates.addresses(self._config, self._database.partition(SHARED)),
                invite=functools.partial(self._invite, identity),
                report=functools.partial(self._set_progress, model, name),
                base=machine.base,
                constraints=dict(machine.constraints),
                instance_id=machine.instance_id,
                beside=machine.beside,
                storage=attachments.storage_on(self._database.partition(model), name),
            )
            await provider.prepare(spec)
            if (instance_id := await uninterrupted(provider.start(spec))) and instance_id != machine.instance_id:
                await self._database.transact(model, lambda txn: machines.set_instance_id(txn, name, instance_id))
        else:
            self._vacated[model, name].set()

    async def _invite(self, identity: str) -> Invitation:
        def issue(shared: Txn) -> Identity:
            return tickets.issue(shared, queries.need(shared, Identity, identity), _TICKET_LIFETIME)

        ticket = await self._database.transact(SHARED, issue)
        return await certificates.invitation(self._authority, self._config, self._database.partition(SHARED), ticket)

    def _storage_work(self, model: str, state: State, instance: Storage) -> _StorageWork | None:
        if storage.is_vacated(state, instance):
            return self._erase
        if instance.attaching and (state.get(Machine, instance.machine) or Machine()).instance_id:
            return self._attach
        if instance.volume and not instance.unit and (model, instance.name) not in self._detached:
            return self._detach
        return None

    async def _work_on(self, model: str, instance: Storage, work: _StorageWork) -> None:
        """Try once, then look at the records again: by then they may want something else."""
        try:
            await work(self._providers[instance.provider or machine_kinds.LOCAL], model, instance)
        except Exception as error:
            _log_failure(f"cannot attach, detach or remove storage {instance.name} of {model} yet", error)
            if instance.attaching and not isinstance(error, Unavailable):
                problem = names.printable(_describe(error))[:500]
                with contextlib.suppress(CharmwireError):  # The next failure reports it again.
                    await self._database.transact(model, lambda txn: storage.volume_attached(txn, instance, problem))
            await asyncio.sleep(_STORAGE_PAUSE)
        self._busy_storage.remove((model, instance.name))
        self._stale.add(model)
        self._changed.set()

    async def _attach(self, provider: Provider, model: str, instance: Storage) -> None:
        self._detached.discard((model, instance.name))
        await provider.attach_volume(model, instance.name, instance.size_mib, instance.machine)
        await self._database.transact(model, lambda txn: storage.volume_attached(txn, instance))

    async def _detach(self, provider: Provider, model: str, instance: Storage) -> None:
        await provider.detach_volume(model, instance.name)
        self._detached.add((model, instance.name))

    async def _erase(self, provider: Provider, model: str, instance: Storage) -> None:
        try:
            await provider.destroy_storage(model, instance.name)
        except Exception as error:
            if machine_kinds.can_be_abandoned(instance.provider) and not isinstance(error, Unavailable):
                problem = _with_way_out(f"cannot remove it: {_describe(error)}")
                await self._database.transact(model, lambda txn: storage.removal_failed(txn, instance.name, problem))
            raise
        await self._database.transact(model, lambda txn: storage.forget(txn, instance))
        self._detached.discard((model, instance.name))

    async def _report(self, model: str, name: str, problem: str) -> None:
        with contextlib.suppress(CharmwireError):  # The next failure reports it again.
            await self._set_problem(model, name, names.printable(problem)[:500])

    async def _set_progress(self, model: str, name: str, progress: str) -> None:
        def record(txn: Txn) -> None:
            if machine := txn.get(Machine, name):
                with txn.edit(machine) as draft:
                    draft.progress = progress

        with contextlib.suppress(CharmwireError):  # An outage is no reason to give up a long build.
            await self._database.transact(model, record)

    async def _set_problem(self, model: str, name: str, problem: str) -> None:
        def record(txn: Txn) -> None:
            if machine := txn.get(Machine, name):
                with txn.edit(machine) as draft:
                    draft.problem = problem

        machine = self._database.partition(model).get(Machine, name)
        if machine and machine.problem != problem:
            await self._database.transact(model, record)


async def _retry(
    what: str, work: Callable[[], Awaitable[None]], report: Callable[[str], Awaitable[None]] | None = None
) -> None:
    """Repeat the work until it succeeds."""
    failures = _FREE_FAILURES
    while True:
        try:
            return await work()
        except Exception as error:
            _log_failure(f"cannot {what} yet", error)
            if report and not isinstance(error, Unavailable):
                await report(f"cannot remove it: {_describe(error)}")
        failures += 1
        await asyncio.sleep(min(pause_after(failures), 2.0))


def _with_way_out(problem: str) -> str:
    return f"{names.printable(problem)[:400]}; it is tried again until that works, or you remove it with --abandon"


def _describe(error: Exception) -> str:
    """A provider's own bug is named by its type, since its text alone may say nothing."""
    return str(error) if isinstance(error, _EXPECTED) else f"its provider failed with {type(error).__name__}: {error}"


def _log_failure(what: str, error: Exception) -> None:
    logger.warning("%s: %s", what, _describe(error), exc_info=None if isinstance(error, _EXPECTED) else error)


async def _until(event: asyncio.Event, *work: Coroutine[Any, Any, NoReturn]) -> None:
    """Do the work until the event is set, and not at all if it is set already."""
    async with asyncio.TaskGroup() as tasks:
        working = [tasks.create_task(each) for each in work]
        await event.wait()
        for task in working:
            task.cancel()
