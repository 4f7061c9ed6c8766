"""The layout of $CHARMWIRE_HOME. Every directory in it is private to its owner.

charmwire.json           marks the entries below as ours
builds/<name>/           a copy of charmwire, which daemons run from
client/                  the operator's credentials, the controllers' addresses and the current model
containers/              container machines, their network, and the controllers' sockets for them
controllers/<n>/         a controller that runs on this host: settings, keys, store and logs
kits/<name>/             an agent runtime: a build with its Python, for containers and other hosts
machines/<model>/<n>/    a local or host machine, by its model's UUID
machines/<model>/.<n>/   what that machine, if it is confined, must not change
replaced/<n>/            the controllers that the latest restore replaced, with their stores
storage/<model>/         the storage of that model's local and container machines
upgrade-backups/         the backups that `ctl upgrade` took
"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from charmwire.client import private_files
from charmwire.client.home import ClientHome
from charmwire.errors import Refused, Unavailable
from charmwire_host import files
from charmwire_host.machine_dir import MachineDir

if TYPE_CHECKING:
    from charmwire_host.etcd_versions import Version

METRICS_OFF = "off"
USUAL_ETCD_QUOTA = 8 << 30


@dataclasses.dataclass(frozen=True)
class Marker:
    # Bootstrap made the home's directory, so that goes with the controller.
    made_directory: bool = False


@dataclasses.dataclass(frozen=True)
class EtcdLogin:
    user: str
    password: str = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class ControllerConfig:
    # Of the control plane as a whole, however many controller processes it has.
    uuid: str
    name: str
    # The id of the first operator's Identity.
    operator: str
    host: str
    port: int
    # The loopback addresses that are set aside for its local machines, such as 127.9.4.0/22.
    machine_network: str
    # "etcd" or "embedded".
    store: str
    prefix: str
    etcd_endpoints: list[str] = dataclasses.field(default_factory=list)
    # These two only for a private etcd.
    etcd_program: str = ""
    etcd_peer_port: int = 0
    # "0.0.0.0" if it listens on every address of the host, and not only on `host`.
    listen: str = ""
    # Other hosts have been told the port, so it never moves.
    fixed_port: bool = False
    # There may be other controllers. With a private etcd, the endpoint of its own member comes first.
    seated: bool = False
    other_controllers: list[str] = dataclasses.field(default_factory=list)
    # A machine's agent keeps it, outside any home.
    on_machine: bool = False
    # HOST:PORT or METRICS_OFF. If it is empty, metrics are on loopback at `metrics_port`, which the controller chooses.
    metrics: str = ""
    metrics_port: int = 0
    # In bytes, for a private etcd; 0 for USUAL_ETCD_QUOTA.
    etcd_quota: int = 0
    # The operator lets us compact and defragment another's etcd and clear its alarms, which affects all its users.
    etcd_maintenance: bool = False

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def has_private_etcd(self) -> bool:
        return bool(self.etcd_program)

    @property
    def has_external_etcd(self) -> bool:
        return self.store == "etcd" and not self.has_private_etcd


class ControllerDir:
    """What one controller process runs from: `python -m charmwire_controller run DIR`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.lock = path / "controller.lock"
        self.log = path / "controller.log"
        self.output = path / "controller.out"
        self.secrets_key = path / "secrets.key"
        # Three directories of tls.Credentials. For another's etcd, `store_tls` holds whichever files were given.
        self.authority = path / "authority"
        self.server_tls = path / "server-tls"
        self.store_tls = path / "store-tls"
        self.embedded_store = path / "store.sqlite"
        self.etcd = path / "etcd"
        self.etcd_lock = self.etcd / "etcd.lock"
        # Present from bootstrap until the store has been given its first records.
        self.fresh = path / "fresh"
        # Present from `ctl recover-quorum` until the other controllers have been dropped.
        self.recovering = path / "recovering"
        # Present until a restore has filled the store.
        self.restoring = path / "restoring"
        # Present while a systemd unit is installed for it.
        self.service = path / "service.json"
        self._config = path / "controller.json"
        self._etcd_login = path / "etcd-login.json"
        self._etcd_version = self.etcd / "version"

    @property
    def home(self) -> "Home":
        return Home(self.path.parent.parent)

    def exists(self) -> bool:
        return self._config.exists()

    def remove(self) -> None:
        self._config.unlink(missing_ok=True)  # First, so that what a crash leaves never passes for a controller.
        files.remove_tree(self.path)

    def has_etcd_data(self) -> bool:
        return (self.etcd / "data" / "member" / "wal").is_dir()

    def etcd_login(self) -> EtcdLogin | None:
        return files.load_settings(self._etcd_login, EtcdLogin) if self._etcd_login.exists() else None

    def save_etcd_login(self, login: EtcdLogin | None) -> None:
        if login:
            files.save_settings(self._etcd_login, login)
        else:
            self._etcd_login.unlink(missing_ok=True)

    def etcd_version(self) -> "Version | None":
        """The version that its private etcd's cluster was last seen to have, which an older etcd cannot serve."""
        from charmwire_host import etcd_versions

        return etcd_versions.parse(self._etcd_version.read_text()) if self._etcd_version.exists() else None

    def save_etcd_version(self, version: "Version | None") -> None:
        if version and version != self.etcd_version():
            private_files.make_private_directory(self.etcd)
            private_files.write_private(self._etcd_version, f"{version}\n")

    def choose_etcd(self) -> str:
        """The program that can run its private etcd. Raises Refused if there is none."""
        from charmwire_host import etcd_versions

        return etcd_versions.choose(self.config().etcd_program, self.etcd_version())

    def begin_recovery(self) -> None:
        """Stop the controller. At its next start it drops every other controller and etcd member."""
        from charmwire_host import processes

        if not self.exists() or not self.has_etcd_data():
            raise Refused(f"cannot recover from {self.path}: it has no etcd data; choose another, or restore a backup")
        self.choose_etcd()
        private_files.write_private(self.recovering, "")
        processes.stop([self.lock])

    def take_down(self) -> None:
        """End the controller and its etcd member, and remove both."""
        from charmwire_host import processes

        processes.stop([self.lock])  # First, or it would start the member again.
        processes.stop([self.etcd_lock])
        self.remove()

    def config(self) -> ControllerConfig:
        return files.load_settings(self._config, ControllerConfig)

    def save_config(self, config: ControllerConfig) -> None:
        files.save_settings(self._config, config)

    def has_lost_its_store(self) -> bool:
        """Whether it is alone with a store of its own, whose files have gone. A new member has none at first."""
        config = self.config()
        if self.fresh.exists() or self.restoring.exists() or config.seated or config.has_external_etcd:
            return False
        return not (self.etcd / "data" / "member" if config.has_private_etcd else self.embedded_store).exists()

    def move_if_port_taken(self) -> ControllerConfig:
        """The settings, with a new port if another program has ours. Only for a controller that is not listening."""
        from charmwire_host import ports

        config = self.config()
        if not ports.is_free(config.listen or config.host, config.port):
            if config.fixed_port:
                raise Refused(
                    f"cannot listen on {config.address}: the port is taken, or the address is not this host's"
                )
            self.save_config(config := dataclasses.replace(config, port=ports.pick(config.host)))
        return config


class Home(ClientHome):
    """A whole home: the client's part, and the controllers, machines and builds that run from it."""

    def __init__(self, path: Path | str | None = None) -> None:
        super().__init__(path)
        self.marker = self.path / "charmwire.json"
        self.builds_root = self.path / "builds"
        self.controllers_root = self.path / "controllers"
        self.containers_root = self.path / "containers"
        self.container_sockets = self.containers_root / "sockets"
        self.runtimes_root = self.path / "kits"
        self.machines_root = self.path / "machines"
        self.replaced_root = self.path / "replaced"
        self.backups_root = self.path / "upgrade-backups"
        self.storage_root = self.path / "storage"

    def entries(self) -> list[Path]:
        """All that we ever put in the home, but for the marker. Anything else there is somebody else's."""
        return [
            self.builds_root,
            self.containers_root,
            self.runtimes_root,
            self.client.path,
            self.controllers_root,
            self.machines_root,
            self.replaced_root,
            self.backups_root,
            self.storage_root,
        ]

    def controller(self, name: str = "") -> ControllerDir:
        """By default the first that exists, or else the one that bootstrap makes."""
        name = name or next((each.name for each in self.controllers() if each.exists()), "0")
        return ControllerDir(self.controllers_root / name)

    def controllers(self) -> list[ControllerDir]:
        """Those that run on this host."""
        return [ControllerDir(path) for path in sorted(self.controllers_root.glob("*/"))]

    def replaced_controllers(self) -> list[ControllerDir]:
        return [ControllerDir(path) for path in sorted(self.replaced_root.glob("*/"))]

    def machine(self, model_uuid: str, name: str) -> MachineDir:
        return MachineDir(self.machines_root / model_uuid / name)

    def machines(self) -> list[MachineDir]:
        """The local machines of every model, half-made ones included."""
        return [MachineDir(path) for path in sorted(self.machines_root.glob("*/[!.]*/"))]

    def storage(self, model_uuid: str) -> Path:
        return self.storage_root / model_uuid

    def explain_outage(self) -> None:
        if any(files.is_disk_full(each.path) for each in self.controllers()):
            raise Unavailable(f"the disk of {self.path} is full; free some space, then run `ctl start`")
        if self.is_stopped():
            raise Unavailable(f"the controller of {self.path} is not running; run `ctl start`")

    def is_stopped(self) -> bool:
        """Whether its controllers are all on this host, and none is running."""
        from charmwire_host import processes

        local = self.controllers()
        return len(local) >= len(self.client.addresses()) and not any(processes.holder(each.lock) for each in local)
