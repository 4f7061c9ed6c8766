"""Which providers a controller has: its own, and those that other packages add by an entry point."""

import asyncio
import contextlib
import functools
import importlib.metadata
import logging
from collections.abc import Mapping

from charmwire import machine_kinds, names
from charmwire.errors import Refused, TooLarge, Unavailable
from charmwire.v1.records_pb2 import ControllerRun, MachineTraits, ProviderInfo
from charmwire_controller.db.database import Database
from charmwire_controller.providers.base import Context, MachineSpec, Provider
from charmwire_controller.providers.container import ContainerProvider
from charmwire_controller.providers.host import HostProvider
from charmwire_controller.providers.local import LocalProvider
from charmwire_controller.providers.lxd.provider import LxdProvider
from charmwire_controller.providers.remote import RemoteProvider, UnreachableProvider
from charmwire_host import installation

logger = logging.getLogger(__name__)

_BUILT_IN: dict[str, type[Provider]] = {
    machine_kinds.LOCAL: LocalProvider,
    machine_kinds.HOST: HostProvider,
    machine_kinds.CONTAINER: ContainerProvider,
    machine_kinds.LXD: LxdProvider,
    machine_kinds.REMOTE: RemoteProvider,
}
_PROBLEM_POLL = 2.0


class MissingProvider(Provider):
    """Stands for a provider that is not installed or does not load. Its machines wait, with the reason in status."""

    traits = MachineTraits()

    def __init__(self, context: Context, reason: str) -> None:
        super().__init__(context)
        self._reason = reason

    async def start(self, spec: MachineSpec) -> None:
        raise Refused(self._reason)

    async def stopped(self, model: str, name: str) -> str:
        return self._reason

    async def destroy(self, model: str, name: str) -> None:
        raise Refused(self._reason)

    async def destroy_storage(self, model: str, name: str) -> None:
        raise Refused(self._reason)

    async def instances(self, model: str) -> list[str]:
        return []


class Providers:
    """The providers of one provisioner, by kind."""

    def __init__(self, context: Context, classes: Mapping[str, type[Provider] | str] | None = None) -> None:
        self._context = context
        self._made = {kind: self._make(kind, found) for kind, found in (classes or installed()).items()}

    def __getitem__(self, kind: str) -> Provider:
        reason = f"this controller has no provider {names.quote(kind)}; install its package and upgrade the controller"
        return self._made.get(kind) or MissingProvider(self._context, reason)

    def all(self) -> Mapping[str, Provider]:
        return self._made

    def _make(self, kind: str, found: type[Provider] | str) -> Provider:
        if isinstance(found, str):
            return MissingProvider(self._context, found)
        if self._context.config.on_machine and not found.traits.manual:
            return UnreachableProvider(self._context)
        try:
            return found(self._context)
        except Exception as error:
            return MissingProvider(self._context, _failure(kind, error))


@functools.cache
def installed() -> Mapping[str, type[Provider] | str]:
    """Each kind's class, or else why it does not load. An entry point cannot take a built-in kind's name."""
    added = importlib.metadata.entry_points(group=installation.PROVIDERS)
    return {each.name: _load(each) for each in added if each.name not in _BUILT_IN} | _BUILT_IN


def describe() -> dict[str, ProviderInfo]:
    """What the model needs to know of this host's providers."""
    return {kind: _describe(kind, found) for kind, found in installed().items()}


async def watch_problems(database: Database, this: ControllerRun) -> None:
    """Keep the problems in the run's record current, so that doing what one says is enough."""
    recorded = dict(this.providers)
    while any(each.problem for each in recorded.values()):
        await asyncio.sleep(_PROBLEM_POLL)
        if (described := await asyncio.to_thread(describe)) != recorded:
            run = ControllerRun()
            run.CopyFrom(this)
            for kind, info in described.items():
                run.providers[kind].CopyFrom(info)
            with contextlib.suppress(Unavailable, TooLarge):
                await database.change(lambda change: change.shared.put(run))  # noqa: B023
                recorded = described


def _load(entry: importlib.metadata.EntryPoint) -> type[Provider] | str:
    try:
        found = entry.load()
        if not (isinstance(found, type) and issubclass(found, Provider) and isinstance(found.traits, MachineTraits)):
            raise TypeError(f"{entry.value} is not a subclass of Provider with traits")
    except Exception as error:
        logger.exception("cannot load the provider %s", entry.name)
        return _failure(entry.name, error)
    return found


def _describe(kind: str, found: type[Provider] | str) -> ProviderInfo:
    if isinstance(found, str):
        return ProviderInfo(problem=found)
    try:
        return ProviderInfo(traits=found.traits, problem=found.problem())
    except Exception as error:
        return ProviderInfo(traits=found.traits, problem=_failure(kind, error))


def _failure(kind: str, error: Exception) -> str:
    return names.printable(f"the provider {kind} failed with {type(error).__name__}: {error}")[:500]
