"""Starting and stopping a home's processes. A controller starts its own etcd and agents."""

import math
import time
from typing import TYPE_CHECKING

from charmwire import builds, names, ports, processes
from charmwire.errors import Refused, TimedOut, Unavailable
from charmwire.home import ControllerDir, Home
from charmwire.leftovers import power_off
from charmwire.v1.controller_pb2 import ControllerDetails, ShowControllerRequest
from charmwire_cli.lifecycle import service

if TYPE_CHECKING:
    from charmwire.connection import Connection

DEFAULT_TIMEOUT = 60.0


def start_controllers(home: Home, timeout: float = DEFAULT_TIMEOUT) -> ControllerDetails:
    """Start those that are not running, and return once one answers."""
    home.require_controller()
    local = [each for each in home.controllers() if each.exists()]
    if not local:
        raise Refused(f"cannot start: {home.path} has no controller of its own; run `ctl bootstrap`")
    deadline = time.monotonic() + timeout
    launched: set[str] = set()

    def keep_trying() -> None:
        # One that was running at first may have been on its way out, so each gets one launch whenever it needs it.
        for each in (each for each in local if not processes.holder(each.lock)):
            if each.name in launched:
                reason = processes.last_words(each.output) or f"it was killed; see {each.log}"
                raise Refused(f"cannot start the controller: {reason}")
            launched.add(each.name)
            each.move_if_port_taken()  # It would itself, but by then we might be waiting on the other program.
            command = builds.current(home).command("charmwire_controller", "run", each.path)
            if not service.start(each):
                processes.start(command, each.lock, each.output)
        if time.monotonic() > deadline:
            raise TimedOut(f"the controller or its store has not answered in {timeout:g}s; see {local[0].log}")

    keep_trying()
    from charmwire.connection import Connection  # Only now, so that the controller's imports overlap with ours.

    while not _listens(local[0]):  # gRPC would wait out a back-off after each refused connection.
        keep_trying()
        time.sleep(0.01)
    with Connection(
        home.client.credentials(),
        lambda: [each.config().address for each in local],
        patience=math.inf,
        on_outage=keep_trying,
    ) as connection:
        return show(connection)


def wait_for_agents(home: Home, timeout: float) -> int:
    """Return the number of machines once each one's present agent is connected."""
    from charmwire.connection import Connection

    deadline = time.monotonic() + timeout
    with Connection.open(home) as connection:
        while True:
            agents = show(connection).agents
            missing = [agent for agent in agents if not _is_connected(home, agent)]
            if not missing:
                return len(agents)
            # A problem may date from before the stop, so it ends the wait no sooner than the time-out does.
            if time.monotonic() > deadline:
                machines = names.listing(f"{agent.model}:{agent.machine}" for agent in missing)
                why = next((agent.problem for agent in missing if agent.problem), "see `ctl status`")
                raise Unavailable(f"the controller runs, but these machines have not connected: {machines}; {why}")
            time.sleep(0.05)


def stop(home: Home, *, workloads: bool) -> int:
    """Returns how many processes there were to end."""
    # The controllers first, or they would start the others again.
    count = processes.stop(each.lock for each in home.controllers())
    machines = home.machines()
    if workloads:
        count += sum(1 for each in machines if processes.holder(each.lock)) + power_off(machines)
    else:
        count += processes.stop(each.lock for each in machines)
    return count + processes.stop(each.etcd_lock for each in home.controllers())


def show(connection: "Connection") -> ControllerDetails:
    from charmwire.v1.controller_pb2_grpc import ControllersStub

    return ControllersStub(connection).Show(ShowControllerRequest())


def _listens(directory: ControllerDir) -> bool:
    config = directory.config()
    return ports.is_open(config.host, config.port)


def _is_connected(home: Home, agent: ControllerDetails.Agent) -> bool:
    local = home.machine(agent.model_uuid, agent.machine)
    return bool(agent.pid) and (not local.exists() or processes.holder(local.lock) == agent.pid)
