"""What every kind of machine must offer."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Protocol

from charmwire.client.home import AccessDir
from charmwire.client.tls import Credentials


@dataclasses.dataclass(frozen=True)
class MachineSpec:
    """A machine to provide."""

    model: str
    name: str
    identity: str
    # Signs a new certificate for the identity.
    issue: Callable[[], Credentials]
    # Renews the certificate there if it is old, as it may be on a machine that has been off.
    renew: Callable[[AccessDir], object]
    # Shows a line of progress in the machine's status.
    report: Callable[[str], Awaitable[None]]
    # Empty for the provider's choice.
    base: str = ""


class Provider(Protocol):
    """Any call may be repeated, or follow one that a crash cut short, and deleting what is gone is success.

    `model` is a UUID. A call that fails raises a CharmwireError or an OSError, and is made again later.
    """

    async def prepare(self, spec: MachineSpec) -> None:
        """Do what is slow and may be cancelled, before each `start`."""
        return

    async def start(self, spec: MachineSpec) -> None:
        """Make the machine if it does not exist, and start its agent if that is not running."""

    async def stopped(self, model: str, name: str) -> str:
        """Wait until the agent is not running, and say in one line what is known about why."""

    async def destroy(self, model: str, name: str) -> None:
        """End everything that runs on the machine, and remove it. Its storage stays."""

    async def destroy_storage(self, model: str, name: str) -> None:
        """Delete a storage instance's files."""
        return

    async def tidy(self, model: str) -> None:
        """Remove what was kept for a model that has gone, apart from released storage."""
        return
