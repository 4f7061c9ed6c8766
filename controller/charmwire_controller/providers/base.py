"""The interface that every kind of machine is provided through."""

import abc
import dataclasses
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import ClassVar

from charmwire.client.home import AccessDir
from charmwire.client.tls import Credentials
from charmwire.errors import Refused
from charmwire.ports import Span
from charmwire.v1.exposure_pb2 import PublishedPort
from charmwire.v1.hosts_pb2 import Invitation
from charmwire.v1.records_pb2 import Bases, MachineTraits
from charmwire_controller.db.database import Database
from charmwire_host.home import ControllerConfig, Home


class BackendDown(Refused):
    """What a provider drives does not answer. That says nothing about its machines, which may be running."""


@dataclasses.dataclass(frozen=True)
class Context:
    """What a provider may use of the controller that runs it."""

    home: Home
    config: ControllerConfig
    database: Database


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
    # Everywhere that the controllers listen.
    addresses: Callable[[], Awaitable[list[str]]]
    # Makes a single-use token with which the agent's installer gets its own certificate. Earlier ones stop working.
    invite: Callable[[], Awaitable[Invitation]]
    # Shows a line of progress in the machine's status.
    report: Callable[[str], Awaitable[None]]
    # Empty for the provider's choice.
    base: str = ""
    constraints: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # What `start` returned, once it has.
    instance_id: str = ""
    # A machine on whose host it is to be, if any.
    beside: str = ""
    # The storage instances that it is to be given, some of which may exist already.
    storage: Sequence[str] = ()


class Provider(abc.ABC):
    """Any call may be repeated, or follow one that a crash cut short, and deleting what is gone is success.

    `model` is a UUID. A call that raises is shown in the machine's status, and made again later.
    """

    traits: ClassVar[MachineTraits]

    def __init__(self, context: Context) -> None:
        self.context = context

    @classmethod
    def problem(cls) -> str:
        """Why this host cannot make such machines, with the remedy; empty if it can. It is asked often."""
        return ""

    @classmethod
    def bases(cls) -> Bases | None:
        """The only bases that it can provide, if it can tell at once. Any other is then refused before a deploy."""
        return None

    async def prepare(self, spec: MachineSpec) -> None:
        """Do what is slow and may be cancelled, before each `start`."""
        return

    @abc.abstractmethod
    async def start(self, spec: MachineSpec) -> str | None:
        """Make the machine if it does not exist, and start its agent if that is not running.

        Returns the instance's id, if it has one apart from the machine's name.
        """

    @abc.abstractmethod
    async def stopped(self, model: str, name: str) -> str:
        """Wait until the agent is not running, and say in one line what is known about why."""

    @abc.abstractmethod
    async def destroy(self, model: str, name: str) -> None:
        """End everything that runs on the machine, and remove it. Its storage stays."""

    @abc.abstractmethod
    async def instances(self, model: str) -> list[str]:
        """The names of the model's machines of which anything exists, whatever the records say."""

    async def publish(
        self, model: str, name: str, wanted: Sequence[PublishedPort], taken: Collection[Span]
    ) -> list[PublishedPort]:
        """Forward these ports, and no others, from the machine's host to the machine, for their `cidrs` alone.

        It is called after each `start`, even one that failed, and whenever `wanted` changes; `destroy` closes them all.
        Each has the `host_port` that it had before, if any, and `taken` are other machines'. Returns what
        `host_ports.assign` made of them. A port that cannot be limited to its `cidrs` stays closed, with a `problem`.
        """
        return []

    async def share_storage(self, model: str, name: str, instances: Sequence[str]) -> None:
        """For the trait IN_HOME: let the machine see these instances and no others. It is called as `publish` is."""
        return

    async def attach_volume(self, model: str, name: str, size_mib: int, machine: str) -> None:
        """For the trait VOLUME: make the volume if it does not exist, and mount it on this machine and no other."""
        raise Refused("its provider has no volumes")

    async def detach_volume(self, model: str, name: str) -> None:
        """For the trait VOLUME: take the volume off any machine that has it. Its files stay."""
        return

    async def destroy_storage(self, model: str, name: str) -> None:
        """Delete a storage instance's files."""
        return

    async def tidy(self, model: str) -> None:
        """Remove what was kept for a model that has gone, apart from released storage."""
        return
