"""The agent's process: puts the parts together, and takes them down in order."""

import asyncio
import contextlib
import enum
import functools
import logging
import os
import platform
import signal
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, NoReturn

from charmwire.errors import Refused, Unauthenticated
from charmwire.v1.records_pb2 import AgentFacts
from charmwire.version import __version__
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs
from charmwire_agent.connection.transport import GrpcTransport, renew_certificate
from charmwire_agent.connection.view import View
from charmwire_agent.exec.shells import Shells
from charmwire_agent.hooktools import ToolServer
from charmwire_agent.install import ha_controller, system, uninstall, updater
from charmwire_agent.install.mounts import Mounts
from charmwire_agent.runner.archives import ArchiveCache
from charmwire_agent.runner.environment import SearchPath
from charmwire_agent.runner.host import MachineHost
from charmwire_agent.runner.process import Spawner
from charmwire_agent.runner.proxies import MachineProxies
from charmwire_agent.runner.step import Facilities
from charmwire_agent.uniter.machine import Services
from charmwire_agent.uniter.supervisor import Supervisor
from charmwire_host import builds, daemon_log, interfaces
from charmwire_host import system as this_machine
from charmwire_host.machine_dir import MachineConfig, MachineDir

logger = logging.getLogger(__name__)

# Together well under the 5 s after which a provider kills the agent.
TIME_TO_REPORT = 3.5
TIME_TO_FLUSH = 0.5


class Ending(enum.Enum):
    STOPPED = enum.auto()
    # A charm asked for it.
    REBOOT = enum.auto()
    # The controller no longer knows the machine.
    RETIRED = enum.auto()


async def run(machine: MachineDir) -> Ending:
    """Returns after SIGTERM or SIGUSR1, for a reboot, or when the controller no longer knows the machine."""
    config = system.settle_in(machine)
    if not (addresses := machine.access.addresses()):
        raise Refused(f"cannot start the agent: {machine.access.path} names no controller")
    transport = GrpcTransport(machine.access.credentials(), lambda: len(link.addresses) > 1, machine.sockets)
    link: Link = Link(transport, addresses)
    view = View(link, config.name, _facts(machine, config), machine.access)
    logs = Logs(link, view)
    facilities = _facilities(machine, config, link, view, logs)
    services = Services(link, view, logs, MachineHost(facilities))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, services.stop)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, services.leaving.set)
    commands, search_path = machine.path / "commands", facilities.search_path.default
    chores: list[Callable[[], Coroutine[Any, Any, NoReturn]]] = [
        Shells(link, view, commands, search_path, facilities.proxies, is_local=config.provider == "local").run,
        functools.partial(facilities.proxies.follow, view),
        functools.partial(renew_certificate, link, machine.access, transport.use),
        *([] if config.provider == "local" else [updater.Upkeep(services, machine, config).run]),
    ]
    async with contextlib.aclosing(transport):
        with _forwarded_to(logs):
            await facilities.spawner.end_interrupted()
            async with facilities.tools.serving():
                return await _serve(services, machine, config, chores)


def _facts(machine: MachineDir, config: MachineConfig) -> AgentFacts:
    return AgentFacts(
        pid=os.getpid(),
        boot_id=machine.boot_id(),
        address=config.address,
        hostname=platform.node(),
        base=this_machine.base(),
        architecture=this_machine.architecture(),
        version=__version__,
        build=builds.running_name(),
        interfaces=[] if config.provider == "local" else interfaces.survey(),
    )


def _facilities(machine: MachineDir, config: MachineConfig, link: Link, view: View, logs: Logs) -> Facilities:
    return Facilities(
        machine=machine,
        boot_id=view.facts.boot_id,
        mounts=Mounts(machine, config),
        proxies=MachineProxies(machine, config, view.state),
        link=link,
        logs=logs,
        tools=ToolServer(machine.path / "agent.sock", link, view.state, logs.juju_log),
        archives=ArchiveCache(machine.path / "archives", link, config.model_uuid),
        spawner=Spawner(machine.path / "running"),
        search_path=SearchPath(os.environ.get("PATH", ""), machine.path / "python"),
    )


async def _serve(
    services: Services,
    machine: MachineDir,
    config: MachineConfig,
    chores: Sequence[Callable[[], Coroutine[Any, Any, NoReturn]]],
) -> Ending:
    async with asyncio.TaskGroup() as tasks:
        units = tasks.create_task(_run_units(services), name="units")
        following = tasks.create_task(_follow(services, machine), name="view")
        sending = tasks.create_task(services.logs.run(), name="logs")
        leaving = tasks.create_task(_leave_when_asked(services), name="leaving")
        rotating = tasks.create_task(daemon_log.keep_rotating(machine.output), name="output")
        others = [tasks.create_task(chore()) for chore in chores]
        others.append(
            tasks.create_task(ha_controller.Hosting(machine, services.link, services.view).run(), name="hosting")
        )
        await services.stopping.wait()
        logger.info("stopping")
        if services.view.ready.is_set():
            await asyncio.wait([units], timeout=TIME_TO_REPORT)
        units.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TIME_TO_FLUSH if services.view.connected else 0):
                await services.logs.flush()
        for task in (sending, leaving, rotating, *others):
            task.cancel()
        ending = Ending.RETIRED if following.done() else Ending.STOPPED
        if config.provider == "remote" and updater.is_removed(services.view.state, config.name):
            # While still connected, so that the machine is not gone from the model before we are from the host.
            await asyncio.to_thread(uninstall.uninstall, machine)
            ending = Ending.STOPPED  # Nothing is left that would start us again.
        elif config.service and machine.boot_id() != services.view.facts.boot_id:
            ending = Ending.REBOOT
        following.cancel()
    return ending


async def _leave_when_asked(services: Services) -> None:
    await services.leaving.wait()
    logger.info("asked to stop as soon as nothing runs")
    await services.idle()
    services.stop()


async def _run_units(services: Services) -> None:
    await services.view.ready.wait()
    logger.info("agent %s of machine %s is connected", services.view.facts.version, services.view.machine)
    await Supervisor(services).run()


async def _follow(services: Services, machine: MachineDir) -> None:
    try:
        await services.view.run()
    except Unauthenticated as error:
        logger.info("the controller no longer knows this machine: %s", error)
        ha_controller.remove_controllers(machine)
        services.stop()


@contextlib.contextmanager
def _forwarded_to(logs: Logs) -> Iterator[None]:
    """Put the agent's own warnings in the model's log too, except those about sending that log."""
    loop = asyncio.get_running_loop()

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.name != Logs.__module__:
                loop.call_soon_threadsafe(logs.machine, record.levelname, record.getMessage())

    handler = Forwarder(logging.WARNING)
    logging.getLogger(__package__).addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger(__package__).removeHandler(handler)
