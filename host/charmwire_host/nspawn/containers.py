"""A container machine: what its host needs, its directory and files, its control group, and booting it.

    container.json   Settings; written last, so a directory that has it is whole
    image            a link to the image that is its overlay's lower layer
    upper/, work/    the overlay: all that it has changed
    machine/         its agent's directory, which is /var/lib/charmwire/machine inside
    storage/         an empty folder for each of its storage instances, such as data/0, on which that is mounted
    boot.lock        held while it runs
    boot.out         what systemd-nspawn printed

The container can put anything in upper/ and machine/, so nothing here follows a link in them. Every call blocks.
"""

import contextlib
import dataclasses
import os
import re
import time
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import psutil

from charmwire import names
from charmwire.client import private_files
from charmwire.client.home import AccessDir
from charmwire.client.tls import Credentials
from charmwire.errors import Refused
from charmwire_host import files, machine_dir, processes, system
from charmwire_host.home import Home
from charmwire_host.machine_dir import MachineDir
from charmwire_host.nspawn import id_mapping, mirrors, network, publishing
from charmwire_host.nspawn.images import Image
from charmwire_host.nspawn.network import Network

# As the container sees them.
MACHINE_PATH = Path("/var/lib/charmwire/machine")
STORAGE_PATH = Path("/var/lib/charmwire/storage")

# Time for a database to close its files.
SHUTDOWN_GRACE = 30.0

# Where its folders are mounted with their owners mapped, in the mount namespace of boot.sh.
_MAPPED = Path("/run/systemd/nspawn/charmwire")
# The host's user ids for containers start above those of /etc/subuid and LXD, and end within systemd's range for them.
_FIRST_ID, _SLOTS, _HOMES = 2**30, 1024, 12
_LARGEST_HOSTS_FILE = 16 << 20
_AWAIT_NETWORK = """\
[Unit]
Description=Wait until the host has connected this container
DefaultDependencies=no
Before=sysinit.target network-pre.target

[Service]
Type=oneshot
ExecStart=/bin/sh -c 'until grep -q ^eth0.00000000 /proc/net/route; do sleep 0.02; done'
"""

_CGROUP_ROOT = Path("/sys/fs/cgroup")
# The Debian and Ubuntu package of each program.
_PACKAGES = {
    "systemd-nspawn": "systemd-container",
    "ip": "iproute2",
    "nft": "nftables",
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "mount": "mount",
}
_NET_ADMIN, _SYS_ADMIN = 12, 21
# These units would undo our network, wait for an absent cloud, or take apt's lock from under a charm.
_MASKED = (
    *("systemd-networkd.service", "systemd-networkd.socket", "systemd-networkd-wait-online.service"),
    *("systemd-resolved.service", "networking.service", "NetworkManager.service", "console-getty.service"),
    *("apt-daily.timer", "apt-daily-upgrade.timer", "motd-news.timer"),
)


@dataclasses.dataclass(frozen=True)
class Settings:
    # Its place in the home's subnet.
    slot: int


class Container:
    def __init__(self, home: Home, model: str, name: str) -> None:
        self._home = home
        self._model = model
        self.path = home.containers_root / "machines" / model / name
        self.hostname = f"charmwire-{model[-6:]}-{name}"
        self.machine = MachineDir(self.path / "machine")
        self.upper = self.path / "upper"
        self.lock = self.path / "boot.lock"
        self.output = self.path / "boot.out"
        self._mount_points = self.path / "storage"
        self._image = self.path / "image"
        self._settings = self.path / "container.json"
        self.link = f"cv-{network.short_id(self.path)}"
        self._group = _Cgroup(f"charmwire-{network.short_id(self.path)}")

    def exists(self) -> bool:
        return self._settings.exists()

    def settings(self) -> Settings:
        return files.load_settings(self._settings, Settings)

    def save_settings(self, settings: Settings) -> None:
        files.save_settings(self._settings, settings)

    def use_image(self, image: Image) -> None:
        for folder in ("upper", "work"):
            private_files.make_private_directory(self.path / folder).chmod(0o755)
        files.replace_link(self._image, image.path)
        image.add_user(self.path)

    def is_running(self) -> bool:
        return processes.holder(self.lock) is not None

    def is_privileged(self) -> bool:
        """Whether it runs with no user namespace, as one does that charmwire 0.1 booted."""
        with contextlib.suppress(psutil.Error):
            if pid := processes.holder(self.lock):
                commands = [child.cmdline() for child in psutil.Process(pid).children()]
                booted = [each for each in commands if f"--machine={self.hostname}" in each]
                return any(not any(word.startswith("--private-users=") for word in each) for each in booted)
        return False

    def boot(self, bridged: Network) -> None:
        slot = self.settings().slot
        storage = private_files.make_private_directory(self._home.storage(self._model))
        self._mount_points.mkdir(0o755, exist_ok=True)
        places = (self.path, self.hostname, self._home.runtimes_root, self._home.container_sockets, storage)
        wiring = (bridged.bridge, self.link, bridged.mac_address(slot), bridged.interface(slot), bridged.address(1))
        mapping = (system.base_interpreter(), self._first_id(), id_mapping.IDS, _MAPPED)
        script = ("/bin/sh", Path(__file__).with_name("boot.sh"), *places, *wiring, bridged.mtu, *mapping)
        command = self._group.enter(["unshare", "--mount", "--propagation=slave", *map(str, script)])
        processes.start(command, self.lock, self.output, {"PATH": system.environment()["PATH"]})

    def _first_id(self) -> int:
        """The host's id for its root. Nothing on disk depends on it."""
        group = zlib.crc32(os.fsencode(self._home.path)) % _HOMES
        return _FIRST_ID + (group * _SLOTS + self.settings().slot) * id_mapping.IDS

    def set_storage(self, instances: Collection[str]) -> None:
        """Give it these storage instances and no others: now if it runs, and at each boot."""
        sources = private_files.make_private_directory(self._home.storage(self._model))
        held = {f"{path.parent.name}/{path.name}" for path in self._mount_points.glob("*/*")}
        for instance in held - set(instances):
            (self._mount_points / instance).rmdir()  # Which unmounts it in every other mount namespace.
        for instance in instances:
            parts = instance.split("/")
            with _entered(sources, *parts), _entered(self.path, self._mount_points.name, *parts):
                pass
        if instances and (pid := processes.holder(self.lock)):
            script = (system.base_interpreter(), "-IS", id_mapping.__file__, str(self._first_id()))
            system.run("nsenter", f"--target={pid}", "--mount", *script, "storage", sources, _MAPPED / "storage")

    def set_access(self, addresses: Sequence[str], credentials: Credentials | None = None) -> None:
        """Tell its agent where the controllers are. Give it new credentials only while it is off."""
        draft = AccessDir(private_files.make_private_directory(self.path / "access"))
        if credentials:
            credentials.save(draft.path)
        draft.set_addresses(addresses)
        with _entered(self.machine.path, self.machine.access.path.name) as folder:
            for path in list(draft.path.iterdir()):
                path.replace(folder / path.name)

    def runtime(self) -> str:
        """The name of the agent runtime that it says it uses."""
        with contextlib.suppress(OSError):
            return self.machine.runtime.readlink().name
        return ""

    def ask_to_power_off(self) -> None:
        for pid in self._group.members():
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(pid)).name() == "systemd-nspawn":
                    process.terminate()

    def power_off(self, grace: float) -> None:
        """Wait that long for it to go by itself, then end it, and clear its link, ports and group away."""
        deadline = time.monotonic() + grace
        while self.is_running() and time.monotonic() < deadline:
            time.sleep(0.02)
        processes.terminate(self._group.members, 0)
        processes.stop([self.lock], 0)  # In its first moments it is not in the group yet.
        processes.terminate(self._group.members, 0)
        self._group.remove()
        publishing.withdraw(self.link)
        system.run("ip", "link", "delete", self.link, check=False)  # The kernel would, but only later.

    def remove(self) -> None:
        self.power_off(0)
        self._settings.unlink(missing_ok=True)
        if self._image.exists():
            Image(self._image.resolve()).drop_user(self.path)
        files.remove_tree(self.path)


def all_of(home: Home) -> list[Container]:
    """The home's containers, half-made ones included."""
    found = sorted((home.containers_root / "machines").glob("*/*/"))
    return [Container(home, path.parent.name, path.name) for path in found]


def power_off_all(home: Home, grace: float = SHUTDOWN_GRACE) -> int:
    """Shut the home's containers down and undo its changes to the host's network. Returns how many were running."""
    containers = all_of(home)
    running = [each for each in containers if each.is_running()]
    for container in running:
        container.ask_to_power_off()
    deadline = time.monotonic() + grace
    for container in containers:
        container.power_off(deadline - time.monotonic())
    network.take_down(home)
    return len(running)


def remove_all(home: Home) -> None:
    for container in all_of(home):
        container.remove()
    network.take_down(home)
    files.remove_tree(home.containers_root)


def host_problem() -> str:
    """Why this process cannot run containers, and the remedy. Empty if it can."""
    reasons = []
    if missing := [program for program in _PACKAGES if not system.exists(program)]:
        packages = " ".join(dict.fromkeys(_PACKAGES[program] for program in missing))
        reasons.append(f"the controller's host lacks {names.listing(missing)}; install the package {packages}")
    if os.geteuid() != 0:
        reasons.append("systemd-nspawn (package systemd-container) needs root; bootstrap the controller as root")
    elif not _has_capabilities(_NET_ADMIN, _SYS_ADMIN):
        reasons.append("root lacks CAP_SYS_ADMIN or CAP_NET_ADMIN here; use a host, a VM or a privileged container")
    return ", and ".join(reasons)


def _has_capabilities(*numbers: int) -> bool:
    with open("/proc/self/status") as status:
        effective = next(int(line.split()[1], 16) for line in status if line.startswith("CapEff:"))
    return all(effective >> number & 1 for number in numbers)


def before_first_boot(container: Container) -> None:
    """Write the files that make a machine of an image, in the overlay's upper layer while it is not mounted."""
    unit = machine_dir.service_name(MACHINE_PATH)
    contents = {
        "etc/hostname": f"{container.hostname}\n",
        "etc/machine-id": f"{os.urandom(16).hex()}\n",
        "etc/hosts": f"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n{mirrors.named_hosts()}",
        "etc/cloud/cloud-init.disabled": "",
        f"etc/systemd/system/{unit}": machine_dir.service_unit(MACHINE_PATH),
        f"etc/systemd/system/multi-user.target.wants/{unit}": "",
        **mirrors.trust(),
        **mirrors.settings(),
    }
    for path, text in contents.items():
        files.write_public(container.upper / path, text)
    units = container.upper / "etc/systemd/system"
    files.replace_link(units / "multi-user.target.wants" / unit, f"../{unit}")
    for masked in _MASKED:
        files.replace_link(units / masked, os.devnull)


def before_each_boot(container: Container, address: str) -> None:
    """Write its resolvers and address again, since the host may have moved to another network."""
    with _entered(container.upper, "etc") as etc:
        files.write_public(etc / "resolv.conf", mirrors.resolvers())
        hosts = etc / "hosts"
        is_plain = hosts.is_file() and not hosts.is_symlink()
        if not is_plain or hosts.stat().st_size <= _LARGEST_HOSTS_FILE:
            earlier = hosts.read_text(errors="replace") if is_plain else ""
            others = re.sub(rf"(?m)^\S+ {re.escape(container.hostname)}\n", "", earlier)
            files.write_public(hosts, f"{address} {container.hostname}\n{others}")
    unit = "charmwire-network.service"
    with _entered(container.upper, "etc", "systemd", "system") as units:
        files.write_public(units / unit, _AWAIT_NETWORK)
    with _entered(container.upper, "etc", "systemd", "system", "sysinit.target.wants") as wanted:
        files.replace_link(wanted / unit, f"../{unit}")


@contextlib.contextmanager
def _entered(root: Path, *parts: str) -> Iterator[Path]:
    """A path to a folder below `root` that no link leads astray, now or later. Missing folders are made."""
    with contextlib.ExitStack() as undo:
        folder = root
        for depth, part in enumerate(parts, 1):
            with contextlib.suppress(FileExistsError):
                (folder / part).mkdir(0o755)
            try:
                descriptor = os.open(folder / part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            except NotADirectoryError:
                raise Refused(f"{root.joinpath(*parts[:depth])} is a link or a file; make it a folder again") from None
            undo.callback(os.close, descriptor)
            folder = Path(f"/proc/self/fd/{descriptor}")
        yield folder


class _Cgroup:
    """A container's control group: its systemd needs one of its own, and it names every process that is left."""

    def __init__(self, name: str) -> None:
        self._name = name
        trees = [
            each
            for each in (_CGROUP_ROOT, _CGROUP_ROOT / "unified", _CGROUP_ROOT / "systemd")
            if (each / "cgroup.procs").exists()
        ]
        self._folders = [tree / (f"machine.slice/{name}.scope" if system.has_systemd() else name) for tree in trees]

    def enter(self, command: list[str]) -> list[str]:
        """The command, made to run inside the group. Where there is a systemd, the groups are its to make."""
        if system.has_systemd():
            scope = ("--scope", "--quiet", "--collect", "--slice=machine.slice", "--property=Delegate=yes")
            return ["systemd-run", *scope, f"--unit={self._name}", *command]
        if not self._folders:
            raise Refused(f"containers need control groups; mount cgroup2 on {_CGROUP_ROOT}")
        for folder in self._folders:
            folder.mkdir(exist_ok=True)
            command = ["/bin/sh", "-c", 'echo $$ >"$0" && exec "$@"', str(folder / "cgroup.procs"), *command]
        return command

    def members(self) -> list[int]:
        found: set[int] = set()
        for folder in self._folders:
            for path, _, _ in os.walk(folder):
                with contextlib.suppress(OSError):
                    found.update(map(int, Path(path, "cgroup.procs").read_text().split()))
        return sorted(found - {0})

    def remove(self) -> None:
        """Remove the group, once it has no members."""
        if system.has_systemd():
            system.run("systemctl", "stop", f"{self._name}.scope", check=False)
            return
        for folder in self._folders:
            for path, _, _ in os.walk(folder, topdown=False):
                with contextlib.suppress(OSError):  # One that is still busy is used again by the next boot.
                    os.rmdir(path)
