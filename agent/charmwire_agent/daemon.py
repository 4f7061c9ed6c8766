"""The agent's process: starts its workers, and stops them in order."""

import asyncio
import codecs
import contextlib
import enum
import functools
import logging
import os
import platform
import signal
from collections.abc import Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from charmwire import durations, names
from charmwire.charm import metadata
from charmwire.errors import Refused, Unauthenticated
from charmwire.v1.records_pb2 import AgentFacts
from charmwire.version import __version__
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs
from charmwire_agent.connection.transport import GrpcTransport, renew_certificate
from charmwire_agent.connection.view import View
from charmwire_agent.exec import port_gate
from charmwire_agent.exec.shells import Shells
from charmwire_agent.hooktools import launchers
from charmwire_agent.install import guest, ha_controller, system, uninstall, updater
from charmwire_agent.runner.host import MachineHost
from charmwire_agent.uniter import ties
from charmwire_agent.uniter.machine import MachineAgent
from charmwire_agent.uniter.supervisor import Supervisor
from charmwire_host import builds, interfaces, processes
from charmwire_host import system as host_system
from charmwire_host.machine_dir import MachineConfig, MachineDir

logger = logging.getLogger(__name__)

# Together well under the 5 s after which a provider kills the agent.
TIME_TO_REPORT = 3.5
TIME_TO_FLUSH = 0.5


class ExitReason(enum.Enum):
    STOPPED = enum.auto()
    # A charm asked for it.
    REBOOT = enum.auto()
    # The controller no longer knows the machine.
    RETIRED = enum.auto()


def preload() -> None:
    """Do once, in a fork server, what each agent would do on first use: compile patterns, and try the tool client."""
    durations.parse("5m")
    metadata.parse({"metadata.yaml": b"{name: a, summary: a, description: a, requires: {a: {interface: a}}}"})
    names.is_valid("unit", "a/0")
    for pattern in ("*/", "*.part", "*.run"):
        list(Path(os.devnull).glob(pattern))
    codecs.lookup("cp437")  # Of the names in a zip.
    host_system.base()
    launchers.best_client()


async def run(machine: MachineDir) -> ExitReason:
    """Returns after SIGTERM or SIGUSR1, for a reboot, or when the controller no longer knows the machine."""
    config = system.prepare(machine)
    if guest.is_guest(config):
        guest.prepare(machine)
    if not (addresses := machine.access.addresses()):
        raise Refused(f"cannot start the agent: {machine.access.path} names no controller")
    transport = GrpcTransport(machine.access.credentials(), lambda: len(link.addresses) > 1, machine.sockets)
    link: Link = Link(transport, addresses)
    view = View(link, config.name, _facts(machine, config), machine.access)
    logs = Logs(link, view)
    host = MachineHost(machine, config, link, view, logs)
    agent = MachineAgent(link, view, logs, host)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, agent.stop)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, agent.draining.set)
    traits = system.traits(config)
    workers: list[Callable[[], Coroutine[Any, Any, NoReturn]]] = [
        Shells(
            link,
            view,
            host.commands,
            host.search_path.default,
            host.proxies,
            is_local=not traits.own_system,
            is_guest=guest.is_guest(config),
        ).run,
        functools.partial(host.proxies.follow, view),
        functools.partial(ties.monitor, agent),
        functools.partial(renew_certificate, link, machine.access, transport.use),
        *([updater.MachineUpdater(agent, machine, config).run] if traits.own_system else []),
        *([functools.partial(port_gate.serve, view)] if traits.outside_home and not traits.manual else []),
    ]
    async with contextlib.aclosing(transport):
        with _forwarded_to(logs), contextlib.closing(host):
            await host.spawner.end_interrupted()
            async with host.tools.serving():
                return await _serve(agent, machine, config, workers)


def _facts(machine: MachineDir, config: MachineConfig) -> AgentFacts:
    return AgentFacts(
        pid=os.getpid(),
        boot_id=machine.boot_id(),
        address=config.address,
        hostname=platform.node(),
        base=host_system.base(),
        architecture=host_system.architecture(),
        version=__version__,
        build=builds.running_name(),
        interfaces=interfaces.survey() if system.traits(config).own_system else [],
    )


async def _serve(
    agent: MachineAgent,
    machine: MachineDir,
    config: MachineConfig,
    workers: Sequence[Callable[[], Coroutine[Any, Any, NoReturn]]],
) -> ExitReason:
    async with asyncio.TaskGroup() as tasks:
        units = tasks.create_task(_run_units(agent), name="units")
        following = tasks.create_task(_follow(agent, machine), name="view")
        sending = tasks.create_task(agent.logs.run(), name="logs")
        draining = tasks.create_task(_stop_when_drained(agent), name="draining")
        rotating = tasks.create_task(processes.keep_rotating(machine.output), name="output")
        others = [tasks.create_task(worker()) for worker in workers]
        others.append(
            tasks.create_task(
                ha_controller.ControllerSupervisor(machine, agent.link, agent.view).run(), name="controller"
            )
        )
        await agent.stopping.wait()
        logger.info("stopping")
        if agent.view.ready.is_set():
            await asyncio.wait([units], timeout=TIME_TO_REPORT)
        units.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TIME_TO_FLUSH if agent.view.connected else 0):
                await agent.logs.flush()
        for task in (sending, draining, rotating, *others):
            task.cancel()
        reason = ExitReason.RETIRED if following.done() else ExitReason.STOPPED
        if system.traits(config).manual and updater.is_removed(agent.view.state, config.name):
            # While still connected, so that the machine is not gone from the model before we are from the host.
            await asyncio.to_thread(uninstall.uninstall, machine)
            reason = ExitReason.STOPPED  # Nothing is left that would start us again.
        elif config.service and machine.boot_id() != agent.view.facts.boot_id:
            reason = ExitReason.REBOOT
        following.cancel()
    return reason


async def _stop_when_drained(agent: MachineAgent) -> None:
    await agent.draining.wait()
    logger.info("asked to stop as soon as nothing runs")
    await agent.idle()
    agent.stop()


async def _run_units(agent: MachineAgent) -> None:
    await agent.view.ready.wait()
    logger.info("agent %s of machine %s is connected", agent.view.facts.version, agent.view.machine)
    await Supervisor(agent).run()


async def _follow(agent: MachineAgent, machine: MachineDir) -> None:
    try:
        await agent.view.run()
    except Unauthenticated as error:
        logger.info("the controller no longer knows this machine: %s", error)
        ha_controller.remove_controllers(machine)
        agent.stop()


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
