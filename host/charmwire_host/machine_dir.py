"""The directory that a provider writes for a machine, and that `python -m charmwire_agent DIR` runs from.

    machine.json   MachineConfig; written last, so a directory that has it is whole
    access/        the agent's credentials and the controllers' addresses
    boot-token     replaced when the machine is powered off or reboots
    agent.lock     held by the running agent
    agent.log      the agent's own log, which it rotates
    agent.out      what the agent's process printed
    kits/, kit     on a container or a remote machine: its agent runtimes, and a link to the one in use
    sockets/       in a container: a socket for each controller of its host, named by the controller's address

The rest is the agent's. Every unit's CHARMWIRE_TOOLS lies inside, which is how its processes are recognised.

A confined machine can put anything in its directory N. So what the controller and `ctl` rely on lies in .N beside it,
which it cannot see: machine.json (the agent has a copy), agent.lock, agent.out, and these:

    access/, tmp/  mounted as its access/ and its /tmp, so that it can change what they hold but cannot replace them
    view.json      what is mounted in its sandbox
    init.lock      held by its init, which listens on init.sock
"""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from charmwire.client import private_files
from charmwire.client.home import AccessDir
from charmwire.client.tls import Credentials
from charmwire.errors import Refused
from charmwire_host import files, system

# The agent exits with this when its machine has been removed, and is then not started again.
EXIT_RETIRED = 3
# Where the installer puts agents as root, and where a provider mounts storage in a machine that it made.
INSTALL_ROOT = Path("/var/lib/charmwire")
GUEST_STORAGE = INSTALL_ROOT / "storage"
_SETTINGS = "machine.json"


@dataclasses.dataclass(frozen=True)
class MachineConfig:
    model_uuid: str
    name: str
    # The id of the Identity that its certificate names.
    identity: str
    # Where its units listen and are reached. A remote machine looks again at each start.
    address: str
    # The storage instance "data/0" is the directory <storage_root>/data/0.
    storage_root: str
    # "local", "container" or "remote".
    provider: str = "local"
    # The agent is root on a system that is the machine's alone, and may write outside its directory.
    owned: bool = False
    # systemd starts the agent, also after a reboot.
    service: bool = False
    # It runs in a sandbox. One whose `provider` is "local" without this is a host machine.
    confined: bool = False


class _MachineAccess(AccessDir):
    """An AccessDir whose files the machine's charms may have replaced."""

    def credentials(self) -> Credentials:
        try:
            return Credentials(*map(files.read_untrusted, Credentials.paths(self.path)))
        except OSError as error:
            raise Refused(f"cannot read the credentials in {error.filename}: {error.strerror}") from None

    def addresses(self) -> list[str]:
        try:
            return files.read_untrusted(self._addresses).decode(errors="replace").split()
        except OSError:
            return []

    def set_addresses(self, addresses: Sequence[str]) -> None:
        with contextlib.suppress(IsADirectoryError, PermissionError):  # It has cut itself off, which stops no other.
            super().set_addresses(addresses)


class MachineDir:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        self.sandbox = self.path.with_name(f".{self.path.name}")
        self.view = self.sandbox / "view.json"
        self.temporary = self.sandbox / "tmp"
        self.init_lock = self.sandbox / "init.lock"
        self.log = self.path / "agent.log"
        self.runtimes = self.path / "kits"
        self.runtime = self.path / "kit"
        self.sockets = self.path / "sockets"
        self._boot_token = self.path / "boot-token"

    @property
    def is_confined(self) -> bool:
        """As seen from outside the machine. Inside, its directory is an ordinary one."""
        return self.sandbox.is_dir()

    @property
    def access(self) -> AccessDir:
        return _MachineAccess(self._trusted / "access")

    @property
    def lock(self) -> Path:
        return self._trusted / "agent.lock"

    @property
    def output(self) -> Path:
        return self._trusted / "agent.out"

    @property
    def settings(self) -> Path:
        return self._trusted / _SETTINGS

    @property
    def _trusted(self) -> Path:
        return self.sandbox if self.is_confined else self.path

    def create(self, config: MachineConfig, credentials: Credentials, addresses: Sequence[str]) -> None:
        if config.confined:
            private_files.make_private_directory(self.sandbox)
            files.save_settings(private_files.make_private_directory(self.path) / _SETTINGS, config)
        private_files.make_private_directory(self.path)
        self.access.create(credentials, addresses)
        self.power_cycle()
        self.save_config(config)

    def save_config(self, config: MachineConfig) -> None:
        files.save_settings(self.settings, config)

    def use_runtime(self, name: str) -> None:
        files.replace_link(self.runtime, Path(self.runtimes.name, name))

    def exists(self) -> bool:
        return self.settings.exists()

    def remove(self) -> None:
        self.settings.unlink(missing_ok=True)  # First, so that what a crash leaves never passes for a machine.
        files.remove_tree(self.path)
        files.remove_tree(self.sandbox)  # Last, so that what the machine left is never trusted.

    def config(self) -> MachineConfig:
        return files.load_settings(self.settings, MachineConfig)

    def boot_id(self) -> str:
        """Changes when the host or this machine restarts, and not when only the agent does."""
        return f"{system.boot_id()}/{self._boot_token.read_text().strip()}"

    def power_cycle(self) -> None:
        """Make the next `boot_id` a new one."""
        private_files.write_private(self._boot_token, os.urandom(8).hex() + "\n")


def installed_path(model: str, name: str, root: Path = INSTALL_ROOT) -> Path:
    """The directory of an agent that came by the installer."""
    return root / f"{model[:8]}-{name}"


def service_name(machine: Path) -> str:
    """The systemd service that runs the agent of a container or a remote machine."""
    return f"charmwire-{machine.name}.service"


def agent_command(machine: Path) -> list[str]:
    return [str(machine / "kit/bin/python"), "-I", "-m", "charmwire_agent", str(machine)]


def service_unit(machine: Path) -> str:
    """The service's unit file, for a machine directory under /var/lib/charmwire, whose path needs no quoting."""
    return f"""\
[Unit]
Description=charmwire machine agent
After=network.target
StartLimitIntervalSec=0

[Service]
ExecStart={" ".join(agent_command(machine))}
Restart=always
RestartSec=500ms
RestartPreventExitStatus={EXIT_RETIRED}
SuccessExitStatus={EXIT_RETIRED}
TimeoutStopSec=10
# What hooks leave running outlives the agent.
KillMode=process

[Install]
WantedBy=multi-user.target
"""
