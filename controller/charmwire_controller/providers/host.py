"""Host machines: a directory, a loopback address and an unconfined agent process on the controller's own host."""

import asyncio
import contextlib
import functools
import ipaddress
import itertools
import threading
import weakref
import zlib
from collections.abc import Container, Iterator

from charmwire import machine_kinds
from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire_controller.providers.base import Context, MachineSpec, Provider
from charmwire_host import files, fork_server, ports, processes
from charmwire_host.machine_dir import MachineConfig, MachineDir
from charmwire_host.workloads import power_off

AGENT = "charmwire_agent"
_LOOPBACK = ipaddress.IPv4Network("127.0.0.0/8")


class _AddressPool:
    """The loopback addresses of a home's host and local machines."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._taken = {each.path: each.config().address for each in context.home.machines() if each.exists()}

    def take(self, spec: MachineSpec, directory: MachineDir) -> str:
        with self._lock:
            network = self._context.config.machine_network
            address = choose_address(network, spec.model, spec.name, set(self._taken.values()))
            self._taken[directory.path] = address
        return address if ports.is_free(address, 0) else "127.0.0.1"

    def release(self, directory: MachineDir) -> None:
        with self._lock:
            self._taken.pop(directory.path, None)


# By the `id` of the context that the providers of one provisioner share.
_pools: weakref.WeakValueDictionary[int, _AddressPool] = weakref.WeakValueDictionary()


class HostProvider(Provider):
    traits = machine_kinds.traits(machine_kinds.HOST)
    confined = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._home = context.home
        self._fork_server = fork_server.ForkServer(AGENT, self._home.machines_root)
        self._addresses = _pools[id(context)] = _pools.get(id(context)) or _AddressPool(context)

    async def start(self, spec: MachineSpec) -> None:
        with self._preparing(spec):
            directory = await asyncio.to_thread(self._prepare, spec)
        await self._fork_server.start(fork_server.Daemon(directory.path, directory.lock, directory.output))

    async def stopped(self, model: str, name: str) -> str:
        directory = self._home.machine(model, name)
        await processes.exited(directory.lock)
        return processes.last_line(directory.output) or f"see {directory.log}"

    async def destroy(self, model: str, name: str) -> None:
        await asyncio.to_thread(self._destroy, self._home.machine(model, name))

    async def instances(self, model: str) -> list[str]:
        names = {path.name.lstrip(".") for path in (self._home.machines_root / model).glob("*/")}
        return sorted(name for name in names if self._home.machine(model, name).is_confined == self.confined)

    async def destroy_storage(self, model: str, name: str) -> None:
        await asyncio.to_thread(files.remove_tree, self._home.storage(model) / name)

    async def tidy(self, model: str) -> None:
        storage = self._home.storage(model)
        for path in (self._home.machines_root / model, *storage.glob("*/"), storage):
            files.remove_if_empty(path)

    def _preparing(self, spec: MachineSpec) -> contextlib.AbstractContextManager[None]:
        return self._fork_server.preparing(is_new=not self._home.machine(spec.model, spec.name).exists())

    def _prepare(self, spec: MachineSpec) -> MachineDir:
        directory = self._home.machine(spec.model, spec.name)
        if not directory.exists():
            storage = private_files.make_private_directory(self._home.storage(spec.model))
            address = self._addresses.take(spec, directory)
            config = MachineConfig(spec.model, spec.name, spec.identity, address, str(storage), confined=self.confined)
            directory.create(config, spec.issue(), self._home.client.addresses())
        elif directory.is_confined != self.confined:
            raise Refused(f"{directory.path} belongs to another kind of machine; remove this one, and add another")
        elif not processes.holder(directory.lock):
            self._renew(spec, directory)
        return directory

    def _renew(self, spec: MachineSpec, directory: MachineDir) -> None:
        spec.renew(directory.access)

    def _destroy(self, directory: MachineDir) -> None:
        power_off([directory])
        directory.remove()
        self._addresses.release(directory)


def choose_address(network: str, model: str, machine: str, taken: Container[str]) -> str:
    """The first free address from a place in the home's network that depends on the model and the machine's number.

    So a model's machines count upwards, and a new one does not get the address of one that has just gone. A home with
    more machines than its network holds spills into the addresses above it.
    """
    own = ipaddress.IPv4Network(network)
    inside = _usable_in(own)
    start = (zlib.crc32(model.encode()) + int(machine)) % len(inside)
    above = _usable(int(own.broadcast_address), int(_LOOPBACK.broadcast_address))
    candidates = (str(ipaddress.IPv4Address(each)) for each in itertools.chain(inside[start:], inside[:start], above))
    return next((address for address in candidates if address not in taken), "127.0.0.1")


@functools.cache
def _usable_in(network: ipaddress.IPv4Network) -> list[int]:
    return list(_usable(int(network.network_address), int(network.broadcast_address)))


def _usable(first: int, last: int) -> Iterator[int]:
    """Some programs refuse an address that ends like a network's or a broadcast's."""
    return (number for number in range(first, last) if number % 256 not in (0, 255))
