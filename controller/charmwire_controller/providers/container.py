"""Machines that boot systemd under systemd-nspawn, on the controller's own host."""

import asyncio
import threading
from collections.abc import Collection, Sequence

from charmwire import machine_kinds
from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire.ports import Span
from charmwire.v1.exposure_pb2 import PublishedPort
from charmwire.v1.records_pb2 import Bases
from charmwire_controller.providers import host_ports
from charmwire_controller.providers.base import Context, MachineSpec, Provider
from charmwire_host import agent_runtime, files, interfaces, processes
from charmwire_host.machine_dir import MachineConfig
from charmwire_host.nspawn import containers, images, network, publishing
from charmwire_host.nspawn.containers import Container, Settings


class ContainerProvider(Provider):
    traits = machine_kinds.traits(machine_kinds.CONTAINER)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._home = context.home
        # For the addresses, and for the bridge, which comes with the first container and goes with the last.
        self._lock = threading.Lock()

    @classmethod
    def problem(cls) -> str:
        return containers.host_problem()

    @classmethod
    def bases(cls) -> Bases:
        return Bases(ready=images.bases(), buildable=images.buildable(), default=images.default_base())

    async def prepare(self, spec: MachineSpec) -> None:
        if problem := containers.host_problem():
            raise Refused(problem)
        if not Container(self._home, spec.model, spec.name).exists():
            await images.ensure(spec.base or images.default_base(), spec.report)

    async def start(self, spec: MachineSpec) -> None:
        await asyncio.to_thread(self._start, spec, Container(self._home, spec.model, spec.name))

    async def stopped(self, model: str, name: str) -> str:
        """Its own systemd looks after the agent, so only the end of the whole container concerns us."""
        container = Container(self._home, model, name)
        await processes.exited(container.lock)
        await asyncio.to_thread(container.power_off, 0)
        return processes.last_line(container.output) or "its container was killed"

    async def destroy(self, model: str, name: str) -> None:
        await asyncio.to_thread(self._destroy, Container(self._home, model, name))

    async def instances(self, model: str) -> list[str]:
        return [path.name for path in (self._home.containers_root / "machines" / model).glob("*/")]

    async def publish(
        self, model: str, name: str, wanted: Sequence[PublishedPort], taken: Collection[Span]
    ) -> list[PublishedPort]:
        return await asyncio.to_thread(self._publish, Container(self._home, model, name), wanted, taken)

    async def share_storage(self, model: str, name: str, instances: Sequence[str]) -> None:
        await asyncio.to_thread(self._share_storage, Container(self._home, model, name), instances)

    async def tidy(self, model: str) -> None:
        files.remove_if_empty(self._home.containers_root / "machines" / model)

    def _start(self, spec: MachineSpec, container: Container) -> None:
        runtime = agent_runtime.ensure(self._home)  # For an old container too, whose agent moves to it in an upgrade.
        is_new = not container.exists()
        with self._lock:
            try:
                private_files.make_private_directory(self._home.container_sockets)
                bridged = network.bring_up(self._home)
                self._prune_runtimes(runtime.name)
                if is_new:
                    self._create(spec, container, runtime.name)
                if container.is_running():
                    container.set_access(self._home.client.addresses())
                else:
                    self._boot(spec, container, bridged)
            except BaseException:
                if is_new:
                    container.remove()
                self._release_network()
                raise

    def _create(self, spec: MachineSpec, container: Container, runtime: str) -> None:
        container.remove()  # What a crash left half made.
        base = spec.base or images.default_base()
        if (image := images.find(base)) is None:
            raise Refused(f"the image of {base} has just been removed")
        container.use_image(image)
        containers.before_first_boot(container)
        container.machine.create(_config(spec, ""), spec.issue(), self._home.client.addresses())
        container.machine.use_runtime(runtime)
        taken = {each.settings().slot for each in containers.all_of(self._home) if each.exists()}
        container.save_settings(Settings(network.choose_slot(spec.model, spec.name, taken)))

    def _boot(self, spec: MachineSpec, container: Container, bridged: network.Network) -> None:
        container.power_off(0)  # Whatever is left of one that was killed.
        address = bridged.address(container.settings().slot)
        container.machine.save_config(_config(spec, address))
        # New ones, since renewing would sign whatever it has put in place of its own.
        container.set_access(self._home.client.addresses(), spec.issue())
        container.set_storage(spec.storage)
        containers.before_each_boot(container, address)
        container.output.unlink(missing_ok=True)
        container.boot(bridged)

    def _share_storage(self, container: Container, instances: Sequence[str]) -> None:
        with self._lock:
            if container.exists():
                container.set_storage(instances)

    def _publish(
        self, container: Container, wanted: Sequence[PublishedPort], taken: Collection[Span]
    ) -> list[PublishedPort]:
        with self._lock:
            if not container.exists():
                return []
            with network.host_lock():
                bridged = network.current(self._home)
                host = next(iter(interfaces.own_addresses()), bridged.address(1))
                taken = [*taken, *(publishing.taken_by_others(container.link) if wanted else ())]
                ports = host_ports.assign(wanted, host, taken, host_ports.is_unused_here)
                for port in ports:
                    if not publishing.sources(port):
                        port.host, port.host_port, port.problem = "", 0, "a container has no IPv6 address"
                address = bridged.address(container.settings().slot)
                publishing.publish(container.link, address, [port for port in ports if port.host_port])
        return ports

    def _prune_runtimes(self, current: str) -> None:
        used = (each.runtime() for each in containers.all_of(self._home) if each.exists())
        agent_runtime.prune(self._home.runtimes_root, {current, *used})

    def _destroy(self, container: Container) -> None:
        container.remove()
        with self._lock:
            self._release_network()

    def _release_network(self) -> None:
        if not containers.all_of(self._home):
            network.take_down(self._home)


def _config(spec: MachineSpec, address: str) -> MachineConfig:
    storage = str(containers.STORAGE_PATH)
    return MachineConfig(spec.model, spec.name, spec.identity, address, storage, "container", True, service=True)
