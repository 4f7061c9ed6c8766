"""The etcd member that a controller runs for itself: starting it, keeping it alive, and joining it to a cluster.

It starts while the rest of the controller is being imported, so no large library is imported up here.
"""

import concurrent.futures
import contextlib
import dataclasses
import json
import logging
import shutil
import socket
import ssl
import time
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from charmwire.client import private_files, tls
from charmwire.client.tls import STORE_NAME
from charmwire.errors import CharmwireError, Refused, Unavailable
from charmwire_controller.store.base import LARGE_LIMITS, MIB
from charmwire_host import etcd_versions, files, ports, processes
from charmwire_host.home import USUAL_ETCD_QUOTA, ControllerConfig, ControllerDir

logger = logging.getLogger(__name__)

# Between two questions about the version, doubling from the first to the last.
_VERSION_PAUSES = (0.1, 5.0)


# Long enough to replay a large log on a slow disk.
_START_TIMEOUT = 60.0


@dataclasses.dataclass(frozen=True)
class PrivateEtcd:
    """An etcd daemon. Every call blocks. One certificate, naming the host and STORE_NAME, serves it and its client."""

    data_dir: Path
    log_file: Path
    # The member's lock file, as `charmwire_host.processes` knows it.
    pid_file: Path
    client_port: int
    peer_port: int
    ca_file: Path
    certificate_file: Path
    key_file: Path
    binary: str = "etcd"
    quota: int = USUAL_ETCD_QUOTA
    host: str = "127.0.0.1"
    name: str = "charmwire"
    # It has other members, or may get some.
    clustered: bool = False
    # For the first start of one that joins a cluster: every member's peer URL by name, its own included.
    joins: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Keep the data and drop every other member.
    alone: bool = False
    # The version of its cluster, where that is known.
    data_version: etcd_versions.Version | None = None

    @property
    def endpoint(self) -> str:
        return f"https://{self.host}:{self.client_port}"

    @property
    def peer_url(self) -> str:
        return f"https://{self.host}:{self.peer_port}"

    def has_data(self) -> bool:
        return (self.data_dir / "member" / "wal").is_dir()

    def pid(self) -> int | None:
        return processes.holder(self.pid_file)

    def start(self) -> int:
        """Start the member unless it is running, and return its pid once it serves."""
        pid = self.pid() or self.launch()
        context = self._tls_context()
        deadline = time.monotonic() + _START_TIMEOUT
        while not self._serves(context):
            if self.pid() is None:
                raise Unavailable(f"cannot start etcd: {self._last_error()}; see {self.log_file}")
            if time.monotonic() > deadline:
                raise Unavailable(f"cannot start etcd: process {pid} does not answer; see {self.log_file}")
            time.sleep(0.01)
        return pid

    def stop(self) -> None:
        processes.stop([self.pid_file])

    def versions(self) -> tuple[etcd_versions.Version | None, etcd_versions.Version | None]:
        """Its version and its cluster's, if it answers. A cluster's follows its oldest member's within seconds."""
        import http.client

        connection = http.client.HTTPSConnection(self.host, self.client_port, timeout=2, context=self._tls_context())
        try:
            connection.request("GET", "/version")
            said = json.load(connection.getresponse())
            return etcd_versions.parse(said["etcdserver"]), etcd_versions.parse(said["etcdcluster"])
        except (OSError, http.client.HTTPException, ValueError, KeyError):
            return None, None
        finally:
            connection.close()

    def launch(self) -> int:
        """Start it without waiting: a member of a cluster serves only once most of the others are up."""
        binary = shutil.which(self.binary)
        if binary is None:
            raise Refused(
                f"cannot start etcd: {self.binary} is not found; install etcd 3.4 or later and put it on PATH"
            )
        version = etcd_versions.check(binary, self.data_version)
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        for file in (self.log_file, self.pid_file):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        environment = etcd_versions.environment(processes.daemon_environment())
        command = [str(Path(binary).absolute()), *(f"--{flag}={value}" for flag, value in self._flags(version).items())]
        return processes.start(command, self.pid_file, self.log_file, environment)

    def _flags(self, version: etcd_versions.Version) -> dict[str, object]:
        peer = self.peer_url
        tls = {
            "trusted-ca-file": self.ca_file.absolute(),
            "cert-file": self.certificate_file.absolute(),
            "key-file": self.key_file.absolute(),
            "client-cert-auth": "true",
        }
        return {
            "name": self.name,
            "data-dir": self.data_dir.absolute(),
            "listen-client-urls": self.endpoint,
            "advertise-client-urls": self.endpoint,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": ",".join(f"{name}={url}" for name, url in (self.joins or {self.name: peer}).items()),
            "initial-cluster-state": "existing" if self.joins else "new",
            "force-new-cluster": str(self.alone).lower(),
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
            # Machines' and users' certificates come from the same CA, and must not open the store.
            "client-cert-allowed-hostname": STORE_NAME,
            "peer-cert-allowed-hostname": STORE_NAME,
            # That name is what admits a peer. etcd would also want its source address in its certificate, but the
            # kernel chooses that one: 127.0.0.1 for all of loopback, and by the route on a host with several.
            f"{'experimental-' if version < (3, 7) else ''}peer-skip-client-san-verification": "true",
            "enable-grpc-gateway": "false",
            # A lone member has nobody to wait for, and with the defaults takes 1.7 s to elect itself. It wakes for
            # every heartbeat, so a shorter one would cost an idle host more than it saves a start.
            "heartbeat-interval": 100 if self.clustered else 40,
            "election-timeout": 1000 if self.clustered else 200,
            # A member that comes back from a partition then does not depose the leader.
            "pre-vote": "true",
            # It makes each change of members wait 5 s. New ones come as learners, and we count before removing one.
            "strict-reconfig-check": "false",
            "max-txn-ops": LARGE_LIMITS.operations,
            "max-request-bytes": LARGE_LIMITS.size + MIB,
            "quota-backend-bytes": self.quota,
            # Requests stay in memory and in the write-ahead log until a snapshot, by default after 100,000 of them,
            # however large they are. A snapshot is small, since it leaves the keys out.
            "snapshot-count": 200,
            "max-wals": 2,
            "logger": "zap",
            # Why it rejects a peer is only a warning.
            "log-level": "warn",
        }

    def _tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        context.load_cert_chain(self.certificate_file, self.key_file)
        return context

    def _serves(self, context: ssl.SSLContext) -> bool:
        """Whether a TLS handshake works. An open port may be another program's, or etcd's before it is ready."""
        try:
            with (
                socket.create_connection((self.host, self.client_port), timeout=1) as connection,
                context.wrap_socket(connection, server_hostname=self.host),
            ):
                return True
        except OSError:
            return False

    def _last_error(self) -> str:
        line = processes.last_line(self.log_file)
        try:
            entry = json.loads(line)
            return str(entry.get("error") or entry["msg"])
        except (ValueError, KeyError, AttributeError):
            return line or "it ended without a word"


def start_in_background(directory: ControllerDir) -> concurrent.futures.Future[None]:
    """Start or adopt the private etcd, if there is one. Read the settings only afterwards: its ports may move."""
    threads = concurrent.futures.ThreadPoolExecutor(1)
    starting = threads.submit(_start, directory)
    threads.shutdown(wait=False)
    return starting


class OwnMember:
    """A running controller's etcd. Its methods start and stop the daemon one at a time."""

    def __init__(self, directory: ControllerDir) -> None:
        import asyncio

        self._directory = directory
        self._lock = asyncio.Lock()
        self._is_wanted = True

    def settings(self) -> PrivateEtcd:
        return _member(self._directory, self._directory.config())

    def exists(self) -> bool:
        """Whether it runs or has data: not before it first joins its cluster, nor after its data has been lost."""
        return bool((member := self.settings()).pid()) or member.has_data()

    async def keep_alive(self) -> NoReturn:
        import asyncio

        while True:
            async with asyncio.TaskGroup() as tasks:
                noting = tasks.create_task(self._note_version(), name="etcd version")
                await processes.exited(self._directory.etcd_lock)
                noting.cancel()
            try:
                async with self._lock:
                    if self._is_wanted and not (member := self.settings()).pid():
                        await asyncio.to_thread(_restart, member)
            except (CharmwireError, OSError) as error:
                logger.error("%s", error)
                await asyncio.sleep(2)
            else:
                await asyncio.sleep(0.5)  # So that one that dies at once does not spin.

    async def _note_version(self) -> None:
        """Keep the cluster's version on disk, until it is the member's own and so can rise no further."""
        import asyncio

        pause, longest = _VERSION_PAUSES
        while True:
            with contextlib.suppress(CharmwireError, OSError):
                own, cluster = await asyncio.to_thread(self.settings().versions)
                # A new cluster has version 3.0 until its members have compared theirs.
                if cluster and cluster >= (self._directory.etcd_version() or etcd_versions.OLDEST):
                    self._directory.save_etcd_version(cluster)
                if own and own == cluster:
                    return
            await asyncio.sleep(pause)
            pause = min(2 * pause, longest)

    def check_program(self) -> None:
        """Raises Refused if its etcd could not join the cluster."""
        etcd_versions.check(self._directory.config().etcd_program, self._directory.etcd_version())

    async def open_up(self) -> None:
        """Restart the lone member so that others can join: with a cluster's timings, on the controller's address."""
        import asyncio

        async with self._lock:
            await asyncio.to_thread(_open_up, self._directory)

    async def join(self, members: Mapping[str, str]) -> None:
        """Start afresh as the member that etcd has been told to expect. `members` are peer URLs by name."""
        async with self._lock:
            member = self.settings()
            files.remove_tree(member.data_dir)
            named = {member.name if url == member.peer_url else name: url for name, url in members.items()}
            dataclasses.replace(member, joins=named).launch()

    async def stop(self) -> None:
        import asyncio

        async with self._lock:
            self._is_wanted = False
            await asyncio.to_thread(self.settings().stop)


def _start(directory: ControllerDir) -> None:
    config = directory.config()
    if not config.has_private_etcd:
        return
    private_files.make_private_directory(directory.etcd)
    if directory.recovering.exists():
        _start_alone(directory, config)
        return
    if processes.holder(directory.etcd_lock):
        with contextlib.suppress(Unavailable):  # It may be on its way out.
            _bring_up(_member(directory, config))
            return
    if not processes.holder(directory.etcd_lock) and (moved := _relocated(directory, config)) != config:
        logger.warning("etcd moves to %s, run by %s", moved.etcd_endpoints[0], moved.etcd_program)
        directory.save_config(config := moved)
    _bring_up(member := _member(directory, config))
    if not member.clustered:  # It has no other member to wait for, so the data is now for its version.
        directory.save_etcd_version(member.versions()[0])


def _bring_up(member: PrivateEtcd) -> None:
    if not member.clustered:
        member.start()
    elif member.has_data() and not member.pid():  # Without data, it would found an empty cluster of its own.
        member.launch()


def _restart(member: PrivateEtcd) -> None:
    if member.has_data() or not member.clustered:
        logger.warning("etcd has stopped; starting it again")
        _bring_up(member)


def _start_alone(directory: ControllerDir, config: ControllerConfig) -> None:
    logger.warning("recovering the quorum: etcd drops every member but this one")
    config = dataclasses.replace(config, etcd_program=directory.choose_etcd())
    member = dataclasses.replace(_member(directory, config), alone=True)
    member.stop()
    directory.save_config(dataclasses.replace(config, etcd_endpoints=[member.endpoint], other_controllers=[]))
    member.start()


def _open_up(directory: ControllerDir) -> None:
    config = directory.config()
    member = _member(directory, config)
    directory.choose_etcd()  # Before we stop the one that works.
    processes.stop([member.pid_file], grace=0.2)  # It would wait 2 s for our own watch to end.
    # The certificate first and for both addresses, so that after a crash it suits whichever the settings name.
    _reissue(directory, [tls.STORE_NAME, *dict.fromkeys([member.host, config.host])])
    config = _relocated(
        directory, dataclasses.replace(config, etcd_endpoints=[f"https://{config.host}:{member.client_port}"])
    )
    directory.save_config(config := dataclasses.replace(config, seated=True))
    _member(directory, config).start()


def _reissue(directory: ControllerDir, hosts: list[str]) -> None:
    """Certify the store for these hosts, with the same key so that only one file changes."""
    from charmwire_host import ca

    key = tls.load_key(tls.Credentials.load(directory.store_tls).key).public_key()
    certificate = ca.certify(tls.Credentials.load(directory.authority), "store", key, hosts)
    private_files.write_private(tls.Credentials.paths(directory.store_tls)[1], certificate)


def _relocated(directory: ControllerDir, config: ControllerConfig) -> ControllerConfig:
    """The settings with whatever has been taken or removed since the last start replaced."""
    program = directory.choose_etcd()
    if config.seated:  # The other members know its ports.
        return dataclasses.replace(config, etcd_program=program)
    (host, client), peer = _own_address(config), config.etcd_peer_port
    if not ports.is_free(host, client):
        client = ports.pick(host, avoid=(config.port, peer))
    if not ports.is_free(host, peer):
        peer = ports.pick(host, avoid=(config.port, client))
    endpoints = [f"https://{host}:{client}"]
    return dataclasses.replace(config, etcd_program=program, etcd_endpoints=endpoints, etcd_peer_port=peer)


def _own_address(config: ControllerConfig) -> tuple[str, int]:
    url = urllib.parse.urlsplit(config.etcd_endpoints[0])
    return url.hostname or "", url.port or 0


def _member(directory: ControllerDir, config: ControllerConfig) -> PrivateEtcd:
    ca_file, certificate, key = tls.Credentials.paths(directory.store_tls)
    host, client_port = _own_address(config)
    return PrivateEtcd(
        data_dir=directory.etcd / "data",
        log_file=directory.etcd / "etcd.log",
        pid_file=directory.etcd_lock,
        client_port=client_port,
        peer_port=config.etcd_peer_port,
        ca_file=ca_file,
        certificate_file=certificate,
        key_file=key,
        binary=config.etcd_program,
        host=host,
        name=f"charmwire-{directory.name}",
        clustered=config.seated,
        data_version=directory.etcd_version(),
        quota=config.etcd_quota or USUAL_ETCD_QUOTA,
    )
