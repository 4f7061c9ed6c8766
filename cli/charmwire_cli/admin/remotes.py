"""Other hosts, when their controller is destroyed by force."""

import contextlib
import time

from charmwire.client.connection import Connection
from charmwire.errors import CharmwireError
from charmwire.v1.controller_pb2 import ControllerDetails, ShowControllerRequest
from charmwire.v1.controller_pb2_grpc import ControllersStub
from charmwire.v1.operator_pb2 import RemoveRequest
from charmwire.v1.operator_pb2_grpc import MachinesStub
from charmwire.v1.records_pb2 import Machine
from charmwire_cli import terminal
from charmwire_host.home import Home

_PATIENCE = 5.0
# Controllers on machines leave the quorum one by one, with an election each.
_PATIENCE_WITH_CONTROLLERS = 30.0
_BY_HAND = "run /var/lib/charmwire/*/uninstall"


def dismiss(home: Home) -> None:
    """Tell the agents that can still be told to uninstall themselves, and name the others. It never waits for long."""
    if not any(home.kits_root.glob("*.sh")) and len(home.client.addresses()) <= 1:
        return  # No host has ever been given an installer.
    patience = _PATIENCE_WITH_CONTROLLERS if len(home.client.addresses()) > len(home.controllers()) else _PATIENCE
    try:
        with Connection.open(home) as connection:
            agents = _remote_agents(connection)
            for agent in agents:
                request = RemoveRequest(model=agent.model_uuid, names=[agent.machine], force=True)
                with contextlib.suppress(CharmwireError):
                    MachinesStub(connection).Remove(request, timeout=2)
                if not agent.pid:
                    terminal.warn(
                        f"machine {agent.model}:{agent.machine} is out of reach; if it joined, {_BY_HAND} there"
                    )
            deadline = time.monotonic() + patience
            while agents and time.monotonic() < deadline:
                time.sleep(0.05)
                agents = _remote_agents(connection, patience)
            for agent in (agent for agent in agents if agent.pid):
                terminal.warn(f"machine {agent.model}:{agent.machine} has not left yet; if it stays, {_BY_HAND} there")
    except CharmwireError:
        terminal.warn(f"the controller does not answer, so any other hosts keep their agents; {_BY_HAND} on each")


def _remote_agents(connection: Connection, timeout: float = _PATIENCE) -> list[ControllerDetails.Agent]:
    details = ControllersStub(connection).Show(ShowControllerRequest(), timeout=timeout)
    return [agent for agent in details.agents if agent.kind == Machine.REMOTE]
