"""Machines that boot systemd under systemd-nspawn, on the controller's own host."""

import asyncio
import threading

from charmwire import machine_kinds
from charmwire.client import private_files
from charmwire.errors import Refused
from charmwire_controller.providers.base import Context, MachineSpec, Provider
from charmwire_host import agent_runtime, files, processes
from charmwire_host.machine_dir import MachineConfig
from charmwire_host.nspawn import containers, images, network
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

    async def tidy(self, model: str) -> None:
        files.remove_if_empty(self._home.containers_root / "machines" / model)

    def _start(self, spec: MachineSpec, container: Container) -> None:
        runtime = agent_runtime.ensure(self._home)  # For an old container too, whose agent moves to it in an upgrade.
        if not (is_new := not container.exists()):
            container.machine.access.set_addresses(self._home.client.addresses())
            spec.renew(container.machine.access)
        with self._lock:
            try:
                private_files.make_private_directory(self._home.container_sockets)
                bridged = network.bring_up(self._home)
                self._prune_runtimes(runtime.name)
                if is_new:
                    self._create(spec, container, runtime.name)
                if not container.is_running():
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
        containers.before_each_boot(container, address)
        container.output.unlink(missing_ok=True)
        container.boot(bridged)

    def _prune_runtimes(self, current: str) -> None:
        used = (each.machine.runtime.resolve().name for each in containers.all_of(self._home) if each.exists())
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
